//! The decoders on their own, and then whole receivers on loopback.
#![allow(clippy::unwrap_used, reason = "these are tests")]

mod backpressure;
mod fluent;
mod forwarder;
mod harness;
mod hec;
mod ingest;
mod otlp;
mod otlp_sockets;
mod s2s;
mod shares;
mod sockets;
mod syslog;
