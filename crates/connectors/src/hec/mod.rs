//! Splunk's HTTP Event Collector as a destination. It is also how one fishweir forwards to another.

mod channels;
mod collector;
mod envelope;
mod sink;

pub use sink::HecSink;
