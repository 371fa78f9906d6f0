//! Whole pipelines, with sources and sinks that fail on request.
#![allow(clippy::unwrap_used, clippy::panic)]

mod alerts;
#[cfg(feature = "async")]
mod asynchronous;
mod direct;
mod fakes;
mod fan_out;
mod faults;
mod feeds;
mod files;
mod health;
mod keys;
#[cfg(feature = "tracing")]
mod layer;
mod limits;
mod preview;
mod pull;
mod push;
mod push_events;
mod push_loops;
mod queued;
mod rates;
mod rejects;
mod remote;
mod routes;
mod rule_counts;
mod steady;
mod stepped;
mod transforms;
