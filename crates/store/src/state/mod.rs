//! The state database. [`writer`] and [`reader`] open it, [`commit`] is the transaction that stores a
//! [`group`], and most other modules read and write the table that they are named after.

pub(crate) mod commit;
pub(crate) mod cursors;
pub(crate) mod database;
pub(crate) mod feeds;
pub(crate) mod folder;
pub(crate) mod group;
pub(crate) mod handler_events;
pub(crate) mod journal;
pub(crate) mod ledger;
mod marks;
pub(crate) mod memory;
pub(crate) mod nodes;
pub(crate) mod notices;
pub(crate) mod offset_requests;
pub(crate) mod reader;
mod row;
pub(crate) mod schema;
pub(crate) mod streams;
mod value;
pub(crate) mod writer;
