//! Reads files again because an operator has cleared or reset their offsets.
//!
//! A cleared stream keeps its record, so it is followed through renames and compression like any other. Once
//! its file is found, a new stream takes over at the first byte. Nothing decides again whether that file is
//! history, too old or a copy.

use std::path::Path;

use fishweir_event::StreamId;
use fishweir_event::source::Start;

use super::Tracker;
use crate::source::offline;
use crate::source::scanner::News;
use crate::source::stream::Unsaved;
use crate::volume::{Hints, Volume};

impl Tracker {
    /// Has `id` read again. `file` is where the operator saw it.
    pub(in crate::source) fn reset(&mut self, mut id: StreamId, file: &Path) {
        if !self.cx.streams.contains_key(&id) {
            if self.scanner.ownerless.row_of(file) == Some(id) {
                // It shows why the file cannot be read, which the next scan finds out afresh.
                self.scanner.ownerless.restore(file, id);
            } else {
                // Another stream has taken over since.
                self.cx.checkpointer.changes.forgotten.push(id);
            }
            self.scanner.revisit(file.into());
            let Some((successor, _)) = self.cx.catalog.at(file) else { return };
            id = successor;
        }
        let Some(stream) = self.cx.streams.get_mut(&id) else { return };
        stream.row.clear(self.cx.now.wall.as_nanos());
        if stream.input.is_some() {
            let id = self.cx.restart_if_cleared(id);
            self.reader.take_up(&mut self.cx, &self.scanner, id, News::Written);
        } else {
            // No pattern of this run leads to it, so it waits for one that does.
            self.cx.touch(id, Unsaved::Now);
        }
    }

    /// Forgets everything, and gives what a new tracker needs. The volume still reports to these hints.
    pub(in crate::source) fn dismantle(self) -> (Box<dyn Volume>, Start, Hints) {
        let mut start = Start::new(self.cx.mode, std::task::Waker::noop().clone());
        let streams =
            self.cx.catalog.iter().filter_map(|(id, record)| Some((&**self.cx.streams.get(&id)?, record)));
        // The wall clock may stand still or go back, but this never returns to an earlier epoch.
        let epoch = StreamId(self.cx.checkpointer.epoch()).derive(&self.cx.now.wall.as_nanos().to_le_bytes());
        start.cursors =
            offline::after_clear(streams, self.cx.catalog.shapes(), self.scanner.scope.cleared, epoch.0);
        (start.own_paths, start.stop) = (self.scanner.scope.own_paths, self.link.stop);
        (self.cx.pool.volume, start, self.scanner.hints)
    }

    /// Takes over from a tracker that was [dismantled](Self::dismantle), and saves the cursors that it `kept`.
    pub(in crate::source) fn after_clear(mut self, hints: Hints, kept: Vec<(String, Vec<u8>)>) -> Self {
        self.cx
            .checkpointer
            .changes
            .cursors
            .splice(..0, kept.into_iter().map(|(key, value)| (key, Some(value))));
        self.scanner.hints = hints;
        self
    }
}
