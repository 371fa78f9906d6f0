//! Adds and removes patterns between turns. What that changes is committed with the next turn.

use std::path::{Path, PathBuf};

use fishweir_event::{Now, Timestamp};

use super::Tracker;
use crate::source::cursors;
use crate::source::pattern::{Pattern, PatternKey};
use crate::source::saved_settings::SavedSettings;

impl Tracker {
    pub(in crate::source) fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// The error names the first of `paths` that is not valid.
    pub(in crate::source) fn add_patterns(&mut self, input: usize, paths: &[PathBuf]) -> Result<(), String> {
        let (archives, volume) = (self.cx.inputs[input].description.archives, &mut *self.cx.pool.volume);
        let added = paths.iter().map(|path| Pattern::on_volume(path, input, archives, volume));
        let added: Vec<_> = added.collect::<Result<_, _>>()?;
        if !added.is_empty() {
            self.scanner.add_patterns(added);
            self.save_settings();
            self.scan_now();
        }
        Ok(())
    }

    /// `path` is absolute.
    pub(in crate::source) fn remove_pattern(&mut self, input: usize, path: &Path) {
        self.read_clock();
        let id = self.key(input, path).id;
        let Some(released) = self.scanner.remove_pattern(&mut self.cx, input, id) else { return };
        self.save_settings();
        self.scan_now();
        released.into_iter().for_each(|id| self.reader.close_if_unfollowed(&mut self.cx, id));
    }

    /// `path` is absolute.
    pub(in crate::source) fn forget_pattern(&mut self, input: usize, path: &Path) {
        self.remove_pattern(input, path);
        if !self.scanner.has_scanned() {
            // Only a scan shows which of its files another pattern covers.
            self.scan_now();
        }
        let key = self.key(input, path);
        self.scanner.forget_pattern(&mut self.cx, &key);
        self.scanner.wake();
    }

    /// Scans everything, which fixes where the files of a new pattern start. A node that cannot be reached is
    /// scanned as soon as it can.
    pub(in crate::source) fn scan_now(&mut self) {
        self.read_clock();
        self.scanner.rescan_now();
        if self.connection.connect(&mut self.cx) {
            self.scanner.scan_and_search(&mut self.cx, true);
            self.schedule_updates();
            self.reader.close_unused(&mut self.cx);
        }
        self.scanner.wake();
    }

    pub(super) fn save_settings(&mut self) {
        let present = || SavedSettings::new(self.cx.is_remote(), self.scanner.scope(), &self.cx.inputs);
        let settings = self.state_dir.is_some().then(present);
        if settings != self.saved_settings {
            self.cx.changes.cursors.extend(settings.as_ref().map(cursors::settings));
            self.saved_settings = settings;
        }
    }

    fn key(&self, input: usize, path: &Path) -> PatternKey {
        PatternKey::new(path, self.cx.inputs[input].description.archives)
    }

    /// The turns may have a clock of their own, so this goes on from the last of them.
    fn read_clock(&mut self) {
        self.cx.now = self.last_turn.map_or_else(Now::system, |(monotonic, at)| Now {
            monotonic: monotonic + at.elapsed(),
            wall: Timestamp::now(),
        });
        self.cx.catalog.set_uptime(self.cx.now.monotonic);
    }
}
