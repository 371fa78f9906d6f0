//! A file, or standard output, as a destination.

mod claim;
mod file;
mod output;
mod stream;
#[cfg(test)]
mod tests;

pub use file::FileSink;
pub use stream::StdoutSink;
