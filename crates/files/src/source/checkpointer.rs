//! Says what each turn has to commit, and restores what earlier runs did.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::{Changes, Checkpoint, Fault, FaultKind, Metadata, Notice, NoticeKind, Now, StreamId};
use fishweir_offsets::{Row, Status};
use fishweir_seekstate::Catalog;

use super::context::Streams;
use super::cursors;
use super::stream::{Stream, Unsaved};

/// How long news of a file waits for the read that would commit it anyway.
const SAVE_DELAY: Duration = Duration::from_secs(1);
const MAX_DELAYED_SAVES_A_TURN: usize = 2000;

pub(super) struct Checkpointer {
    /// What this turn has to commit, besides checkpoints.
    pub(super) changes: Changes,
    node: Arc<str>,
    /// The sourcetype, index and host of the latest row, for the next to share.
    last_labels: [Arc<str>; 3],
    /// By input, the unread bytes of its streams.
    backlog_bytes: Vec<u64>,
    /// What keeps new streams from getting the ids of forgotten ones.
    epoch: u64,
    saved_epoch: u64,
    save_now: Vec<StreamId>,
    save_soon: Vec<StreamId>,
    save_soon_at: Duration,
}

impl Checkpointer {
    pub(super) fn new(node: &str, inputs: usize, epoch: u64) -> Self {
        Self {
            changes: Changes::default(),
            node: node.into(),
            last_labels: Default::default(),
            backlog_bytes: vec![0; inputs],
            epoch,
            saved_epoch: epoch,
            save_now: Vec::new(),
            save_soon: Vec::new(),
            save_soon_at: Duration::ZERO,
        }
    }

    /// Decodes `saved`. The rows that only show why a file could not be read go to `unreadable`.
    pub(super) fn restore(
        &mut self,
        mut saved: Vec<Checkpoint>,
        mut unreadable: impl FnMut(&Path, StreamId),
    ) -> (Streams, Catalog) {
        let mut streams = Streams::with_capacity(saved.len());
        let restore = |checkpoint: Checkpoint| {
            let (id, file) = (checkpoint.stream, checkpoint.row.file.clone());
            if checkpoint.state.is_empty() {
                unreadable(Path::new(&*file), id);
                return None;
            }
            let restored = Stream::restore(checkpoint).inspect_err(|cause| {
                let message = format!("{cause}; it is read again from its start, which repeats its lines");
                self.changes.notices.push(Notice::new(NoticeKind::Failed, file, message));
                self.forget(id);
            });
            let (stream, record) = restored.ok()?;
            streams.insert(id, Box::new(stream));
            Some((id, record))
        };
        saved.reverse();
        let mut catalog: Catalog = fishweir_event::pop_shrinking(saved).filter_map(restore).collect();
        catalog.set_epoch(self.epoch);
        (streams, catalog)
    }

    pub(super) fn node(&self) -> &str {
        &self.node
    }

    pub(super) fn epoch(&self) -> u64 {
        self.epoch
    }

    pub(super) fn backlog_bytes(&self, input: usize) -> Option<u64> {
        self.backlog_bytes.get(input).copied()
    }

    /// A row at the start of the file whose events have `metadata`.
    pub(super) fn new_row(&mut self, metadata: Metadata, status: Status, now: Now) -> Row {
        let names = [&metadata.sourcetype, &metadata.index, &metadata.host];
        for (last, name) in self.last_labels.iter_mut().zip(names).filter(|(last, name)| ***last != ***name) {
            *last = name.as_str().into();
        }
        let [kind, index, host] = self.last_labels.clone();
        Row { index, host, ..Row::new(self.node.clone(), kind, metadata.source, status, now.wall.as_nanos()) }
    }

    /// Notes that `stream` has changed at the monotonic time `now`.
    pub(super) fn touch(&mut self, id: StreamId, stream: &mut Stream, how_soon: Unsaved, now: Duration) {
        self.uncount(stream);
        if let Some(input) = stream.input.filter(|_| stream.is_in_progress()) {
            stream.backlog_bytes = stream.row.unread_bytes();
            self.backlog_bytes[input] = self.backlog_bytes[input].saturating_add(stream.backlog_bytes);
        }
        if how_soon > stream.unsaved {
            stream.unsaved = how_soon;
            if how_soon == Unsaved::Soon && self.save_soon.is_empty() {
                self.save_soon_at = now + SAVE_DELAY;
            }
            if how_soon == Unsaved::Now { &mut self.save_now } else { &mut self.save_soon }.push(id);
        }
    }

    /// Takes `stream` out of its input's backlog.
    pub(super) fn uncount(&mut self, stream: &mut Stream) {
        if let Some(backlog_bytes) = stream.input.map(|input| &mut self.backlog_bytes[input]) {
            *backlog_bytes = backlog_bytes.saturating_sub(std::mem::take(&mut stream.backlog_bytes));
        }
    }

    /// Deletes the row of `id`, and returns the epoch for new streams from now on.
    pub(super) fn forget(&mut self, id: StreamId) -> u64 {
        self.changes.forgotten.push(id);
        self.epoch = self.epoch.wrapping_add(1);
        self.epoch
    }

    /// When the checkpoints that are waiting are due.
    pub(super) fn next_save(&self) -> Option<Duration> {
        (!self.save_soon.is_empty()).then_some(self.save_soon_at)
    }

    /// The changes of a turn of `input`, with the checkpoints that are due by the monotonic time `by`.
    pub(super) fn take_changes(
        &mut self,
        streams: &mut Streams,
        catalog: &mut Catalog,
        input: usize,
        by: Duration,
    ) -> Result<Changes, Fault> {
        if std::mem::replace(&mut self.saved_epoch, self.epoch) != self.epoch {
            self.changes.cursors.push(cursors::epoch(self.epoch));
        }
        let logs = catalog.shapes_mut().take_unsaved();
        self.changes.cursors.extend(logs.map(|(path, log)| cursors::log(&path, log)));
        let mut taken = 0;
        while by >= self.save_soon_at
            && taken < MAX_DELAYED_SAVES_A_TURN
            && let Some(id) = self.save_soon.pop()
        {
            taken += usize::from(streams.get(&id).is_some_and(|stream| stream.unsaved != Unsaved::No));
            self.save_now.push(id);
        }
        for id in std::mem::take(&mut self.save_now) {
            let unsaved = streams.get_mut(&id).filter(|stream| stream.unsaved != Unsaved::No);
            let (Some(stream), Some(record)) = (unsaved, catalog.get(id)) else { continue };
            if stream.input == Some(input) {
                let counted =
                    std::mem::replace(&mut stream.saved.counted_lost_bytes, stream.saved.lost_bytes);
                self.changes.lost_bytes += stream.saved.lost_bytes.wrapping_sub(counted).cast_signed();
            }
            let checkpoint =
                stream.checkpoint(id, record).map_err(|error| Fault::new(FaultKind::Fatal, error))?;
            self.changes.checkpoints.push(checkpoint);
        }
        Ok(std::mem::take(&mut self.changes))
    }
}
