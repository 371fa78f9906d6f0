//! The state database: checkpoints, cursors, marks, the ledger and notices.

pub(crate) mod feed_tables;
pub(crate) mod folder;
pub(crate) mod group;
pub(crate) mod journal;
pub(crate) mod ledger;
pub(crate) mod reader;
pub(crate) mod schema;
pub(crate) mod tables;
pub(crate) mod value;
pub(crate) mod writer;
