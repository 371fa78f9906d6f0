//! Folds the changes of many turns without events into one, so that they stay small however long a
//! sink is down.

use std::collections::{BTreeMap, BTreeSet};

use fishweir_event::{Changes, Checkpoint, Notice, StreamId};
use fishweir_offsets::Node;

/// The most notices that wait to be stored. Later ones have still been logged and counted.
pub(crate) const WAITING_NOTICES: usize = 1000;

#[derive(Debug, Default)]
pub(crate) struct Upkeep {
    checkpoints: BTreeMap<StreamId, Checkpoint>,
    forgotten: BTreeSet<StreamId>,
    cursors: BTreeMap<String, Option<Vec<u8>>>,
    node: Option<Node>,
    notices: Vec<Notice>,
}

impl Upkeep {
    /// Whether `changes` can be folded: they have nothing for a ledger, and nobody waits for them.
    pub(crate) fn can_hold(changes: &Changes) -> bool {
        let counts =
            (changes.read_bytes, changes.filtered, changes.dropped, changes.unparsed, changes.lost_bytes);
        changes.receipts.is_empty() && counts == (0, 0, 0, 0, 0)
    }

    pub(crate) fn hold(&mut self, changes: Changes) {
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
        let room = WAITING_NOTICES.saturating_sub(self.notices.len());
        self.notices.extend(changes.notices.into_iter().take(room));
    }

    /// Everything held, if there is anything.
    pub(crate) fn release(&mut self) -> Option<Changes> {
        let Self { checkpoints, forgotten, cursors, node, notices } = std::mem::take(self);
        let mut changes = Changes::default();
        changes.checkpoints.extend(checkpoints.into_values());
        changes.forgotten.extend(forgotten);
        changes.cursors.extend(cursors);
        (changes.node, changes.notices) = (node, notices);
        (!changes.is_empty()).then_some(changes)
    }
}
