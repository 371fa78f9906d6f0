//! The decoders on their own, and then whole receivers on loopback.
#![allow(clippy::unwrap_used, reason = "these are tests")]

mod forwarder;
mod hec;
mod ingest;
mod pressure;
mod rig;
mod sockets;
mod syslog;
mod wire;
