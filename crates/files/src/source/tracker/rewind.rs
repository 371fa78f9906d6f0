//! Reads files again because an operator has cleared or reset their offsets.
//!
//! A cleared stream keeps its record, so it is followed through renames and compression like any other. Once
//! its file is found, a new stream takes over at the first byte. Nothing decides again whether that file is
//! history, too old or a copy.

use std::path::Path;

use fishweir_event::StreamId;
use fishweir_event::source::Start;
use fishweir_offsets::{Status, Step};

use super::Tracker;
use crate::source::offline;
use crate::source::stream::{Saved, Unsaved};
use crate::volume::{Hints, Volume};

impl Tracker {
    /// Has `id` read again. `file` is where the operator saw it.
    pub(in crate::source) fn reset(&mut self, mut id: StreamId, file: &Path) {
        if !self.streams.contains_key(&id) {
            if self.ownerless.row_of(file) == Some(id) {
                // It shows why the file cannot be read, which the next scan finds out afresh.
                self.ownerless.restore(file, id);
            } else {
                // Another stream has taken over since.
                self.changes.forgotten.push(id);
            }
            self.revisit(file.into());
            let Some((successor, _)) = self.catalog.at(file) else { return };
            id = successor;
        }
        self.dequeue(id);
        let Some(stream) = self.streams.get_mut(&id) else { return };
        stream.row.clear(self.now.wall.as_nanos());
        if stream.input.is_some() {
            let id = self.restart_if_cleared(id);
            self.enqueue(id);
        } else {
            // No pattern of this run leads to it, so it waits for one that does.
            self.touch(id, Unsaved::Now);
        }
    }

    /// If `id` is cleared, puts a stream at the first byte in its place. Returns the one to read.
    pub(super) fn restart_if_cleared(&mut self, id: StreamId) -> StreamId {
        let cleared = self.streams.get(&id).filter(|stream| stream.row.status == Status::Cleared);
        let Some(input) = cleared.map(|stream| stream.input) else { return id };
        let Some(restarted) = self.catalog.restart(id) else { return id };
        let (Some(mut stream), Some(record)) = (self.forget(id), self.catalog.get(restarted)) else {
            return restarted;
        };
        stream.step(Step::Restart, self.now);
        let Saved { pattern, known_bytes, was_renamed, .. } = stream.saved;
        stream.start_over(record.start(), Saved { pattern, known_bytes, was_renamed, ..Saved::default() });
        if record.displaced_ns().is_some() {
            self.detached.insert(restarted, *record.stat());
        }
        self.streams.insert(restarted, stream);
        self.assign(restarted, input);
        self.touch(restarted, Unsaved::Now);
        restarted
    }

    /// Forgets everything, and gives what a new tracker needs. The volume still reports to these hints.
    pub(in crate::source) fn dismantle(self) -> (Box<dyn Volume>, Start, Hints) {
        let mut start = Start::new(self.mode, std::task::Waker::noop().clone());
        let streams =
            self.catalog.iter().filter_map(|(id, record)| Some((&**self.streams.get(&id)?, record)));
        // The wall clock may stand still or go back, but this never returns to an earlier epoch.
        let epoch = StreamId(self.epoch.0).derive(&self.now.wall.as_nanos().to_le_bytes());
        start.cursors = offline::after_clear(streams, self.catalog.shapes(), self.cleared, epoch.0);
        (start.own_paths, start.stop) = (self.own_paths, self.link.stop);
        (self.pool.volume, start, self.hints)
    }

    /// Takes over from a tracker that was [dismantled](Self::dismantle), and saves the cursors that it `kept`.
    pub(in crate::source) fn after_clear(mut self, hints: Hints, kept: Vec<(String, Vec<u8>)>) -> Self {
        self.changes.cursors.splice(..0, kept.into_iter().map(|(key, value)| (key, Some(value))));
        Self { hints, ..self }
    }
}
