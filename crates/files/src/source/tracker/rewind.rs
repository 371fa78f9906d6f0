//! Reads files again because an operator has cleared or reset their offsets.
//!
//! A cleared stream keeps its record, so it is followed through renames and compression like any other. Once
//! its file is found, a new stream takes over at the first byte. Nothing decides again whether that file is
//! history, too old or a copy.

use std::path::Path;

use fishweir_event::StreamId;
use fishweir_event::source::Start;

use super::Tracker;
use crate::source::checkpointer::SaveDue;
use crate::source::saved_state;
use crate::source::scanner::Update;
use crate::volume::{Hints, Volume};

impl Tracker {
    /// Has `id` read again. `file` is where the operator saw it.
    pub(in crate::source) fn reset(&mut self, mut id: StreamId, file: &Path) {
        if !self.cx.streams.contains_key(&id) {
            if !self.scanner.retry(file, id) {
                // Another stream has replaced it since the operator saw it.
                self.cx.changes.forgotten.push(id);
            }
            let Some((successor, _)) = self.cx.catalog.at(file) else { return };
            id = successor;
        }
        let Some(stream) = self.cx.streams.get_mut(&id) else { return };
        stream.row.clear(self.cx.now.wall.as_nanos());
        if stream.input.is_some() {
            let id = self.cx.restart_if_cleared(id);
            self.reader.schedule(&mut self.cx, &self.scanner, id, Update::Written);
        } else {
            // No pattern of this run covers it, so it stays cleared until one does.
            self.cx.mark_changed(id, SaveDue::Now);
        }
    }

    /// Forgets everything, and gives what a new tracker needs. The volume still reports to these hints.
    pub(in crate::source) fn dismantle(self) -> (Box<dyn Volume>, Start, Hints) {
        let mut start = Start::new(self.cx.mode, std::task::Waker::noop().clone());
        let streams =
            self.cx.catalog.iter().filter_map(|(id, record)| Some((&**self.cx.streams.get(&id)?, record)));
        // The wall clock may stand still or go back, so it is mixed with the last epoch.
        let epoch = StreamId(self.cx.checkpointer.epoch()).derive(&self.cx.now.wall.as_nanos().to_le_bytes());
        let (scope, hints) = self.scanner.into_parts();
        start.cursors = saved_state::after_clear(streams, self.cx.catalog.logs(), scope.cleared, epoch.0);
        (start.own_paths, start.stop, start.threads) =
            (scope.own_paths, self.connection.stop, self.cx.threads);
        (start.own_files, start.name, start.state_dir) =
            (scope.own_files, self.separate_name, self.state_dir);
        (self.cx.pool.volume, start, hints)
    }

    /// Takes over from a tracker that was [dismantled](Self::dismantle), and saves the cursors that it `kept`.
    pub(in crate::source) fn after_clear(mut self, hints: Hints, kept: Vec<(String, Vec<u8>)>) -> Self {
        self.cx.changes.cursors.splice(..0, kept.into_iter().map(|(key, value)| (key, Some(value))));
        self.scanner.set_hints(hints);
        self
    }
}
