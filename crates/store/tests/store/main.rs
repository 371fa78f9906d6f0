//! The state folder, through the crate's public interface.
#![allow(clippy::unwrap_used)]

mod damage;
mod filters;
mod golden;
mod harness;
mod journal;
mod log;
mod offsets;
mod search;
mod state;
mod tail;
