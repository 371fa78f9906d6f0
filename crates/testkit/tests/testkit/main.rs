//! The kit, used as a program's tests would use it.
#![allow(clippy::unwrap_used)]

mod runs;
mod sinks;
mod sources;
