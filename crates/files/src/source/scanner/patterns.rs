//! Changes the patterns of a run. A full scan has to follow.

use std::path::PathBuf;

use fishweir_event::StreamId;

use super::{Scanner, Update};
use crate::source::context::Context;
use crate::source::cursors;
use crate::source::pattern::{Pattern, PatternKey};

impl Scanner {
    pub(in crate::source) fn has_scanned(&self) -> bool {
        !self.schedule.is_first
    }

    pub(in crate::source) fn add_patterns(&mut self, added: Vec<Pattern>) {
        for mut pattern in added {
            pattern.is_synced = self.scope.first_sync.is_done(&pattern.key);
            self.scope.patterns.push(pattern);
        }
        // Of the inputs that cover a file, the first reads it.
        self.scope.patterns.sort_by_key(|pattern| pattern.input);
        self.scope.has_new_patterns = true;
        self.tree.clear_rules();
    }

    /// Removes the pattern `id` of `input`, if there is one. Its streams go to other patterns that cover them, and
    /// the rest are returned.
    pub(in crate::source) fn remove_pattern(
        &mut self,
        cx: &mut Context,
        input: usize,
        id: u64,
    ) -> Option<Vec<StreamId>> {
        let is_removed = |pattern: &Pattern| (pattern.input, pattern.id) == (input, id);
        self.scope.patterns.iter().find(|pattern| is_removed(pattern))?;
        let streams = cx.catalog.iter().filter(|(stream, _)| {
            cx.streams.get(stream).is_some_and(|it| (it.input, it.saved.pattern) == (Some(input), id))
        });
        let streams: Vec<_> = streams.map(|(stream, record)| (stream, record.path().clone())).collect();
        let mut released = Vec::new();
        for (stream, path) in streams {
            let mut covers = self.tree.covers(&path, &self.scope.patterns, &cx.inputs).into_vec();
            covers.retain(|(_, pattern)| !is_removed(&self.scope.patterns[*pattern]));
            if let Some(&(_, pattern)) = covers.first() {
                self.follow(cx, stream, pattern, &covers);
                self.updates.push((stream, Update::Written));
            } else {
                cx.assign(stream, None);
                released.push(stream);
            }
        }
        self.scope.patterns.retain(|pattern| !is_removed(pattern));
        self.tree.clear_rules();
        Some(released)
    }

    /// Deletes what is saved about a pattern, unless another input has the same one.
    pub(in crate::source) fn forget_pattern(&mut self, cx: &mut Context, key: &PatternKey) {
        if self.scope.patterns.iter().any(|pattern| pattern.id == key.id) {
            return;
        }
        let streams = cx.streams.iter().filter(|(_, it)| it.input.is_none() && it.saved.pattern == key.id);
        let mut streams: Vec<_> = streams.map(|(id, _)| *id).collect();
        streams.sort_unstable();
        for id in streams {
            cx.forget(id);
        }
        let logs = cx.catalog.logs().iter().filter(|(path, log)| {
            log.pattern() == key.id && self.tree.covers(path, &self.scope.patterns, &cx.inputs).is_empty()
        });
        for path in logs.map(|(path, _)| path.into()).collect::<Vec<PathBuf>>() {
            cx.catalog.logs_mut().forget(&path);
        }
        if self.scope.first_sync.forget(&key.name) {
            cx.changes.cursors.push((cursors::first_sync(&key.name).0, None));
        }
    }
}
