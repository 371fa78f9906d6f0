//! What one commit holds.

use std::collections::BTreeMap;
use std::sync::Arc;

use fishweir_entities::Time;
use fishweir_event::source::{Rewind, RewindRequest};
use fishweir_event::{Changes, Checkpoint, Notice};
use fishweir_offsets::Node;
use indexmap::IndexMap;

use super::ledger::{DestinationCounts, InputCounts, Ledger};

/// Everything that one [`StateWriter::commit`](crate::StateWriter::commit) stores. Add to it in the order in
/// which things happened, because only the last value of each stream, cursor and mark is kept.
#[derive(Debug, Default)]
pub struct CommitGroup {
    /// In the order in which they were first added, which is the order in which new rows are inserted. `None`
    /// deletes the stream's row.
    pub(crate) streams: IndexMap<i64, Option<(Arc<str>, Checkpoint)>>,
    pub(crate) cursors: BTreeMap<(Arc<str>, String), Option<Vec<u8>>>,
    /// By source.
    pub(crate) nodes: BTreeMap<Arc<str>, Node>,
    /// The ids of offset requests that their sources have carried out.
    pub(crate) acknowledged: Vec<u64>,
    pub(crate) marks: BTreeMap<String, Vec<u8>>,
    pub(crate) counts: Ledger,
    pub(crate) notices: Vec<Notice>,
    pub(crate) taken_feed_commands: Vec<i64>,
    pub(crate) handler_events_since: Option<Time>,
    pub(crate) handler_events_expire_before: Option<Time>,
}

impl CommitGroup {
    /// An empty group.
    pub fn new() -> Self {
        Self::default()
    }

    /// Moves in the `changes` of one batch of `events` events, leaving only their receipts. The input's
    /// `read` grows by `events` and by those that were filtered or dropped.
    pub fn add(&mut self, source: &str, input: &str, events: u64, changes: &mut Changes) {
        let owner = Arc::<str>::from(source);
        changes.rewound.drain(..).for_each(|request| self.acknowledge(source, request));
        self.nodes.extend(changes.node.take().map(|node| (owner.clone(), node)));
        for checkpoint in changes.checkpoints.drain(..) {
            self.streams.insert(checkpoint.stream.0 as i64, Some((owner.clone(), checkpoint)));
        }
        self.streams.extend(changes.forgotten.drain(..).map(|stream| (stream.0 as i64, None)));
        self.cursors.extend(changes.cursors.drain(..).map(|(key, value)| ((owner.clone(), key), value)));
        self.notices.append(&mut changes.notices);
        let counts = InputCounts {
            read: events.saturating_add(changes.filtered).saturating_add(changes.dropped),
            filtered: std::mem::take(&mut changes.filtered),
            unparsed: std::mem::take(&mut changes.unparsed),
            dropped: std::mem::take(&mut changes.dropped),
            read_bytes: std::mem::take(&mut changes.read_bytes),
            lost_bytes: std::mem::take(&mut changes.lost_bytes),
        };
        self.count_input(source, input, counts);
    }

    /// Notes that `source` has carried out `request`, and drops its earlier changes to the rows concerned.
    fn acknowledge(&mut self, source: &str, request: RewindRequest) {
        match request.rewind {
            Rewind::Stream { stream, .. } => drop(self.streams.swap_remove(&(stream.0 as i64))),
            Rewind::Everything => {
                self.streams.retain(|_, entry| entry.as_ref().is_none_or(|(owner, _)| **owner != *source));
                self.cursors.retain(|(owner, _), _| **owner != *source);
                self.nodes.remove(source);
            }
        }
        self.acknowledged.push(request.id);
    }

    /// Adds to an input's counts, as for events that a safeguard dropped.
    pub fn count_input(&mut self, source: &str, input: &str, counts: InputCounts) {
        if counts != InputCounts::default() {
            self.counts.inputs.entry((source.to_owned(), input.to_owned())).or_default().add(&counts);
        }
    }

    /// Adds to a destination's counts.
    pub fn count_destination(&mut self, name: &str, counts: DestinationCounts) {
        if counts != DestinationCounts::default() {
            self.counts.destinations.entry(name.to_owned()).or_default().add(&counts);
        }
    }

    /// Adds to [`Ledger::overall`], which counts each event once.
    pub fn count_overall(&mut self, counts: DestinationCounts) {
        self.counts.overall.add(&counts);
    }

    /// Adds to [`Ledger::unrouted`]. The events must also count as read.
    pub fn count_unrouted(&mut self, events: u64) {
        self.counts.unrouted = self.counts.unrouted.saturating_add(events);
    }

    /// Counts `events` that went straight to `name`, their only destination, and so were never queued.
    pub fn deliver(&mut self, name: &str, events: u64) {
        let counts = DestinationCounts { accepted: events, delivered: events, dropped: 0 };
        self.count_destination(name, counts);
        self.count_overall(counts);
    }

    /// Sets the mark of the sink `name`.
    pub fn set_mark(&mut self, name: &str, mark: Vec<u8>) {
        self.marks.insert(name.to_owned(), mark);
    }

    /// Adds a notice that came with no batch.
    pub fn notice(&mut self, notice: Notice) {
        self.notices.push(notice);
    }

    /// Deletes a command that [`StateWriter::feed_commands`](crate::StateWriter::feed_commands) returned. Commit
    /// its effect in the same transaction.
    pub fn take_feed_command(&mut self, id: i64) {
        self.taken_feed_commands.push(id);
    }

    /// Has the commit log the handler events, from `time` on, of the feeds that it saves.
    pub fn log_handler_events(&mut self, time: Time) {
        self.handler_events_since = Some(time);
    }

    /// Deletes the logged handler events from before `time`.
    pub fn expire_handler_events(&mut self, time: Time) {
        self.handler_events_expire_before = Some(time);
    }

    /// The notices added so far.
    pub fn notices(&self) -> &[Notice] {
        &self.notices
    }

    pub(crate) fn has_only_marks(&self) -> bool {
        self.streams.is_empty()
            && self.nodes.is_empty()
            && self.acknowledged.is_empty()
            && self.cursors.is_empty()
            && self.notices.is_empty()
            && self.taken_feed_commands.is_empty()
            && self.handler_events_expire_before.is_none()
            && self.counts == Ledger::default()
    }
}
