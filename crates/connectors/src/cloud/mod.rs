//! The HTTP client that the cloud sources share: signing, retries, paging and tokens.

#[cfg(any(feature = "google", feature = "microsoft"))]
mod bearer;
mod expiring;
#[cfg(any(feature = "aws", feature = "microsoft", feature = "google-monitoring"))]
mod paging;
mod protocol;
#[cfg(feature = "reqsign")]
pub(crate) mod reqsign;
mod request;
mod retry;
mod service;

#[cfg(any(feature = "google", feature = "microsoft"))]
pub(crate) use bearer::Bearer;
pub(crate) use expiring::Expiring;
#[cfg(any(feature = "aws", feature = "microsoft", feature = "google-monitoring"))]
pub(crate) use paging::each_page;
pub(crate) use protocol::{Anonymous, ErrorFormat, ReplyKind, Signer};
pub(crate) use request::{Request, encode};
pub(crate) use retry::{backoff, check_stop, pause};
pub(crate) use service::{RequestError, Service};

pub(crate) use crate::http::Reply;
