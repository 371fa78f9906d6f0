//! Which log file is this, and where does reading resume.

mod id;

pub use id::StreamId;
