//! What the streaming sources share. A service's threads gather messages into parcels, the pipeline takes
//! those, and the service hears of a message only once its parcel is safe.

#![allow(dead_code, unused_imports, reason = "each service uses a part, and any may be built alone")]

mod gather;
mod handover;
mod lull;
#[cfg(feature = "jobs")]
mod retries;
mod source;

pub(crate) use gather::{Gatherer, MESSAGE_LIMIT_BYTES, Message, inflate, line};
pub(crate) use handover::{Desk, Handover};
pub(crate) use lull::{LULL, Lull};
#[cfg(feature = "jobs")]
pub(crate) use retries::{Retries, Setback};
pub(crate) use source::Link;
pub use source::{CommitAfter, StreamSource};
