//! Log files as a fishweir source and destination.

mod destination;

pub use destination::{FileSink, StdoutSink};
