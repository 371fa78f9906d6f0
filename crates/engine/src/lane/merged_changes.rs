//! Merges the changes of polls without events, so that they stay small however long a sink is down.

use std::collections::{BTreeMap, BTreeSet};

use fishweir_event::{Changes, Checkpoint, Notice, StreamId};
use fishweir_offsets::Node;

use super::MAX_WAITING_NOTICES;

#[derive(Debug, Default)]
pub(crate) struct MergedChanges {
    checkpoints: BTreeMap<StreamId, Checkpoint>,
    forgotten: BTreeSet<StreamId>,
    cursors: BTreeMap<String, Option<Vec<u8>>>,
    node: Option<Node>,
    notices: Vec<Notice>,
}

impl MergedChanges {
    /// Whether `changes` can be merged: they count nothing in the ledger, and no sender waits for them.
    pub(crate) fn can_merge(changes: &Changes) -> bool {
        let counts =
            (changes.read_bytes, changes.filtered, changes.dropped, changes.unparsed, changes.lost_bytes);
        changes.receipts.is_empty() && counts == (0, 0, 0, 0, 0)
    }

    pub(crate) fn merge(&mut self, changes: Changes) {
        for mut checkpoint in changes.checkpoints {
            self.forgotten.remove(&checkpoint.stream);
            if let Some(earlier) = self.checkpoints.get(&checkpoint.stream) {
                checkpoint.range.start = checkpoint.range.start.min(earlier.range.start);
            }
            self.checkpoints.insert(checkpoint.stream, checkpoint);
        }
        for stream in changes.forgotten {
            self.checkpoints.remove(&stream);
            self.forgotten.insert(stream);
        }
        self.cursors.extend(changes.cursors);
        self.node = changes.node.or(self.node.take());
        let room = MAX_WAITING_NOTICES.saturating_sub(self.notices.len());
        self.notices.extend(changes.notices.into_iter().take(room));
    }

    /// Takes the merged changes, if there are any.
    pub(crate) fn take(&mut self) -> Option<Changes> {
        let Self { checkpoints, forgotten, cursors, node, notices } = std::mem::take(self);
        let mut changes = Changes::default();
        changes.checkpoints.extend(checkpoints.into_values());
        changes.forgotten.extend(forgotten);
        changes.cursors.extend(cursors);
        (changes.node, changes.notices) = (node, notices);
        (!changes.is_empty()).then_some(changes)
    }
}
