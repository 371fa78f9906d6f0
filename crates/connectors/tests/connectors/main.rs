//! Whole pipelines into servers on the loopback interface that fail on request.
#![allow(clippy::unwrap_used, clippy::panic)]

mod clickhouse;
mod fake;
mod hec;
#[cfg(feature = "kafka")]
mod kafka;
mod server;
mod site;
