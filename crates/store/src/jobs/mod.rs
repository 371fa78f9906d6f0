//! What scheduled jobs have done, and asking one to run.

pub(crate) mod history;
pub(crate) mod inbox;
pub(crate) mod record;
pub(crate) mod view;
