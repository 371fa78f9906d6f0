//! Sources in Google Cloud. Each takes a [`Google`], which says where the service is and who is asking.
#![cfg_attr(not(any(feature = "google-monitoring", feature = "google-pubsub")), allow(dead_code))]

mod access;
#[cfg(feature = "google-monitoring")]
mod monitoring;
#[cfg(feature = "google-pubsub")]
mod pubsub;

pub use access::Google;
#[cfg(feature = "google-monitoring")]
pub use monitoring::Monitoring;
#[cfg(feature = "google-pubsub")]
pub use pubsub::PubSub;
