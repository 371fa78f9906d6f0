//! The segment log: files of checksummed, compressed frames, one frame for each batch.

pub(crate) mod columns;
mod compression;
pub(crate) mod frame;
pub(crate) mod layout;
pub(crate) mod reader;
pub(crate) mod recovery;
pub(crate) mod search;
mod summary;
pub(crate) mod upkeep;
pub(crate) mod walk;
pub(crate) mod writer;
