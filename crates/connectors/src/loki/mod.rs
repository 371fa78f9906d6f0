//! Grafana Loki as a destination, through its push API.

mod entry;
mod push;
mod refusals;
mod sink;
mod streams;

pub use sink::LokiSink;
