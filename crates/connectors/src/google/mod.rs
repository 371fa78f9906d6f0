//! Sources in Google Cloud. Each takes a [`Google`], which holds the endpoint and the credentials.

#[cfg(any(feature = "google-monitoring", feature = "google-pubsub"))]
mod credentials;
#[cfg(feature = "google-monitoring")]
mod monitoring;
#[cfg(feature = "google-pubsub")]
mod pubsub;
mod settings;

#[cfg(feature = "google-monitoring")]
pub use monitoring::Monitoring;
#[cfg(feature = "google-pubsub")]
pub use pubsub::PubSub;
pub use settings::Google;
