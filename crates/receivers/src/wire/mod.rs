//! The wire decoders: bytes in, events and replies out. Nothing here touches a socket or reads a clock.

mod carry;
mod collector;
mod epoch;
pub(crate) mod hec;
pub(crate) mod http;
pub(crate) mod ingest;
mod labels;
mod metric;
pub(crate) mod s2s;
pub(crate) mod syslog;

use std::time::Duration;

pub(crate) use carry::grow;
pub(crate) use collector::{Collector, Load};

/// What a sender did that ends its connection. It never quotes what was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Violation(pub(crate) &'static str);

/// What is owed to a sender.
#[derive(Debug, Default)]
pub(crate) struct Replies {
    pub(crate) at_once: Vec<u8>,
    /// To be sent once everything decoded so far is committed.
    pub(crate) once_stored: Vec<u8>,
}

/// Why a [`Session`] should let go of unfinished events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flush {
    /// The sender has been silent for this long.
    Silence(Duration),
    /// Memory is short.
    Pressure,
    /// Nothing more will come.
    End,
}

/// One connection's side of a stream protocol. Its events do not depend on where the input is cut.
pub(crate) trait Session: Send {
    /// Takes all of `input`, and decodes as much as suits one batch.
    fn feed(&mut self, input: &[u8], out: &mut Collector, replies: &mut Replies) -> Result<(), Violation>;

    /// Whether it must be fed, with nothing, before it is given more.
    fn has_backlog(&self) -> bool {
        false
    }

    fn flush(&mut self, why: Flush, out: &mut Collector, replies: &mut Replies);

    /// The memory that it holds for unfinished input.
    fn held_bytes(&self) -> usize;

    /// Whether the protocol has anything to say to a sender.
    fn replies(&self) -> bool;
}
