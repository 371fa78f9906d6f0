//! Sources in Amazon Web Services. Each takes an [`Aws`], which says where the service is and who is asking.
#![allow(dead_code, unused_imports, reason = "each connector uses a part, and any may be built alone")]

mod client;
mod credentials;
mod platform;
mod session;
mod xml;

pub(crate) use client::{Api, Client, error_code};
pub(crate) use session::Session;
pub use session::{Aws, Keys};
