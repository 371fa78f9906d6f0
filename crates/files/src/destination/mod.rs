//! A file, or standard output, as a destination.

mod compress;
mod file;
mod intent;
mod locked_file;
mod regular;
mod rolling;
#[cfg(test)]
mod rolling_tests;
mod stream;
mod templated;
#[cfg(test)]
mod tests;

pub use compress::{Compression, UnknownCompression};
pub use file::FileSink;
pub use rolling::Rolling;
pub(crate) use rolling::parse_rolled;
pub use stream::StdoutSink;
pub use templated::TemplatedFileSink;
