//! Offsets as an operator sees and changes them.

mod backlog;
pub(crate) mod listing;
pub(crate) mod nodes;
pub(crate) mod query;
pub(crate) mod requests;
pub(crate) mod view;
