//! Frees space in the store at an operator's request.

use std::path::Path;
use std::sync::Arc;

use fishweir_event::{Notice, NoticeKind, Now};
use fishweir_governor::Retention;
use fishweir_store::{CommitGroup, Position, Segments, StateError, StateReader, StateWriter, StoreSink};

use super::cleaner::{SegmentList, StoreCleaner};
use crate::error::Error;
use crate::queue::{QUEUE, Queue};
use crate::safeguards::{SAFEGUARDS, SavedSafeguards};

/// What [`prune`] did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pruned {
    /// The kept events that were removed.
    pub removed_events: u64,
    /// The events that waited for a forgotten destination, and now count as dropped.
    pub dropped_events: u64,
    /// The size of the segments that were deleted.
    pub freed_bytes: u64,
    /// The events that are still stored.
    pub stored_events: u64,
    /// The destinations that have events waiting, which stay whatever their age.
    pub waiting: Vec<(String, u64)>,
}

/// Deletes the segments of the store in `state_dir` that `retention` does not keep, and gives up the events
/// that wait for the `forgotten` destinations. Events that wait for any other stay.
///
/// It needs no free space, and works beside a running pipeline, whose newest segment then stays.
///
/// # Errors
///
/// If there is no state or it cannot be changed. Forgetting also fails while a pipeline is running, and
/// for a destination that has nothing waiting.
pub fn prune(
    state_dir: impl AsRef<Path>,
    retention: Retention,
    forgotten: &[String],
) -> Result<Pruned, Error> {
    let reader = StateReader::open(state_dir)?;
    // Read the cursors first. If a pipeline commits in between, an older cursor or a later end only keeps more.
    let saved = reader.load_cursors(QUEUE)?;
    let marks = reader.marks()?;
    let ledger = reader.ledger()?;
    let mark = marks.get(StoreSink::NAME).map(Vec::as_slice);
    let queue = Arc::new(Queue::load(saved, mark, &ledger, Segments::new(reader.dir()))?);
    let (now, mut pruned) = (Now::system(), Pruned::default());
    let mut cleaner = StoreCleaner::new(&queue, retention, None);
    let mut apply_retention = |pruned: &mut Pruned| {
        let mut list = SegmentList::of(&queue)?;
        let removed = cleaner.apply_retention(&mut list, now)?;
        pruned.removed_events += removed.kept.events;
        pruned.freed_bytes += removed.freed_bytes;
        (pruned.stored_events, pruned.waiting) = (list.stored().events, queue.waiting());
        Ok::<_, StateError>(removed.active.is_some())
    };
    if let Some(name) = forgotten.iter().find(|name| !queue.waiting().iter().any(|it| it.0 == **name)) {
        return Err(Error::config(name, "no events wait for a destination of this name"));
    }
    // Opening the database for writing takes space, so some is freed first.
    let must_seal = apply_retention(&mut pruned)?;
    if forgotten.is_empty() && (reader.is_running() || !(must_seal || pruned.freed_bytes > 0)) {
        return Ok(pruned);
    }
    let mut state = StateWriter::open(reader.dir())?;
    if state.mark(StoreSink::NAME) != mark || *state.ledger() != ledger {
        return Err(Error::failure("store", "a pipeline has changed it meanwhile; prune it again"));
    }
    let mut group = CommitGroup::new();
    for name in forgotten {
        let events = queue.forget(name, &mut group);
        pruned.dropped_events += events;
        let message = format!("its {events} queued events were given up");
        group.notice(Notice::new(NoticeKind::Safeguard, name, message));
    }
    let sealed = Position::start_of(queue.committed_end().events).to_bytes();
    group.set_mark(StoreSink::NAME, sealed.clone());
    state.commit(&group, now.wall)?;
    queue.stored(Some(&sealed), false);
    apply_retention(&mut pruned)?;
    let (mut group, events) = (CommitGroup::new(), pruned.removed_events);
    if events > 0 {
        let message = format!("pruning removed {events} events");
        group.notice(Notice::new(NoticeKind::Safeguard, StoreSink::NAME, message));
    }
    // The last run's record of what is full is now out of date.
    if let Some(mut record) = SavedSafeguards::find(&state.load(SAFEGUARDS)?) {
        record.status.queue.iter_mut().for_each(|queue| queue.shortage = None);
        record.status.transfer_caches.retain(|name, _| !forgotten.contains(name));
        record.add_to(&mut group);
    }
    state.commit(&group, now.wall)?;
    Ok(pruned)
}
