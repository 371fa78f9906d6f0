//! Syslog messages that come from another source, and not from a socket.

use fishweir_event::source::{Flow, Start, Turn};
use fishweir_event::{Batch, Changes, Decoding, DecodingError, Fault, Labels, Metadata, Source, StreamId};

use crate::wire::Collector;
use crate::wire::syslog::{self, Origin};

/// Decodes each event of another source as a syslog [`Receiver`](crate::Receiver) would a message from 127.0.0.1. It
/// is for trying settings on sample lines, and saves no position.
pub struct SyslogLines<S> {
    lines: S,
    source_label: String,
    collector: Collector,
}

impl<S: Source> SyslogLines<S> {
    /// `source_label` is what the receiver would give as its events' source, such as `udp:514`.
    ///
    /// # Errors
    ///
    /// If a setting of `decoding` is invalid.
    pub fn new(
        lines: S,
        source_label: String,
        decoding: &Decoding,
        labels: &Labels,
    ) -> Result<Self, DecodingError> {
        let (defaults, stream) = (labels.applied_to(Metadata::default()), StreamId::from_name(lines.name()));
        Ok(Self { lines, source_label, collector: Collector::new(decoding, &defaults, stream)? })
    }
}

impl<S: Source> Source for SyslogLines<S> {
    fn name(&self) -> &str {
        self.lines.name()
    }

    fn can_preview(&self) -> bool {
        self.lines.can_preview()
    }

    fn can_wait(&self, input: usize) -> bool {
        self.lines.can_wait(input)
    }

    fn is_replayable(&self) -> bool {
        false
    }

    fn open(&mut self, start: Start) -> Result<(), Fault> {
        self.lines.open(start)
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        let (mut lines, mut changes) = (Batch::new(), Changes::default());
        let mut inner = Turn::new(turn.now, &mut lines, &mut changes);
        (inner.allowance, inner.stopping) = (turn.allowance, turn.stopping);
        let flow = self.lines.poll(inner);
        self.collector.set_now(turn.now.wall);
        for line in lines.events() {
            let origin = Origin { peer: "127.0.0.1", source: &self.source_label };
            syslog::add_datagram(line.bytes(), origin, &mut self.collector);
        }
        let collected = self.collector.take(Batch::new);
        turn.batch.extend(&collected.batch);
        (turn.changes.filtered, turn.changes.unparsed) = (collected.filtered, collected.unparsed);
        turn.changes.read_bytes = changes.read_bytes;
        flow
    }
}
