//! Destinations and sources on other machines. Each is a module, behind the cargo feature of its name.
//!
//! Delivery is at least once, and each event keeps its id. Nothing connects before its pipeline starts, and
//! no name, error or notice holds a secret.
//!
//! ```
//! use fishweir_connectors::Endpoint;
//! use fishweir_connectors::clickhouse::{ClickHouseSink, Table};
//! use fishweir_event::Sink;
//!
//! let table = Table::new(Endpoint::new("localhost", 8123), "logs");
//! let sink = ClickHouseSink::new(table)?.create_table(true);
//! assert_eq!(sink.name(), "clickhouse://localhost:8123/logs");
//! # Ok::<(), fishweir_event::Fault>(())
//! ```

#[cfg(feature = "aws")]
pub mod aws;
#[cfg(feature = "bulk")]
mod bulk;
#[cfg(feature = "clickhouse")]
pub mod clickhouse;
#[cfg(cloud_source)]
mod cloud;
#[cfg(feature = "elasticsearch")]
pub mod elasticsearch;
#[cfg(any(feature = "http-client", feature = "syslog"))]
mod endpoint;
#[cfg(any(
    feature = "bulk",
    feature = "clickhouse",
    feature = "jobs",
    feature = "kafka",
    feature = "kubernetes",
    feature = "pulsar",
    feature = "syslog"
))]
mod fault;
#[cfg(any(
    feature = "clickhouse",
    feature = "elasticsearch",
    feature = "hec",
    feature = "kafka",
    feature = "loki",
    feature = "otlp",
    feature = "syslog"
))]
mod fields;
#[cfg(feature = "google")]
pub mod google;
#[cfg(feature = "hec")]
pub mod hec;
#[cfg(any(cloud_source, feature = "bulk", feature = "clickhouse", feature = "kubernetes"))]
pub mod http;
#[cfg(feature = "jobs")]
pub mod jobs;
#[cfg(feature = "kafka")]
pub mod kafka;
#[cfg(feature = "kubernetes")]
pub mod kubernetes;
#[cfg(feature = "loki")]
pub mod loki;
#[cfg(any(feature = "azure-monitor", feature = "microsoft-365"))]
pub mod microsoft;
#[cfg(feature = "otlp")]
pub mod otlp;
#[cfg(feature = "pulsar")]
pub mod pulsar;
#[cfg(any(feature = "aws-s3", feature = "bulk"))]
mod rendered;
#[cfg(any(
    cloud_source,
    feature = "bulk",
    feature = "clickhouse",
    feature = "kubernetes",
    feature = "pulsar",
    feature = "syslog"
))]
mod roots;
#[cfg(stream_source)]
mod stream;
#[cfg(feature = "stream")]
mod stream_source;
#[cfg(feature = "syslog")]
pub mod syslog;

#[cfg(feature = "bulk")]
pub use bulk::HttpServer;
#[cfg(any(feature = "http-client", feature = "syslog"))]
pub use endpoint::Endpoint;
pub use fishweir_net::{Fingerprint, Secret, SecretSource, Tls};
#[cfg(feature = "stream")]
pub use stream_source::{CommitAfter, StreamSource};
