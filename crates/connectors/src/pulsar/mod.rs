//! Apache Pulsar as a source.
//!
//! The `pulsar` crate supplies the protocol's commands. Its consumer is not used, because it stops permanently at
//! a message that it cannot decompress, such as Snappy from Apache's own clients. It also does not join chunks,
//! and has no client certificates.
//!
//! ```
//! use fishweir_connectors::pulsar::{Subscription, SubscriptionType};
//! use fishweir_event::Source;
//!
//! let mut subscription = Subscription::new("localhost:6650", "logs");
//! subscription.subscription_type = SubscriptionType::Shared;
//! assert_eq!(subscription.source()?.name(), "pulsar://localhost:6650/public/default/logs");
//! # Ok::<(), fishweir_event::Fault>(())
//! ```

mod cluster;
mod connection;
mod entry;
mod frame;
mod lookup;
mod partition;
mod session;
mod subscription;

pub use subscription::{Subscription, SubscriptionType};
