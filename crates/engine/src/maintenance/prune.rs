//! Frees space in the store at an operator's request.

use std::path::Path;

use fishweir_event::{Notice, NoticeKind, Now};
use fishweir_governor::Retention;
use fishweir_store::{CommitGroup, Position, Segments, StateError, StateReader, StateWriter, StoreSink};

use super::cleaner::{SegmentList, StoreCleaner};
use crate::error::Error;
use crate::queue::{QUEUE, Queue, Queues};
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
    let queues = Queues::load(saved, &marks, &ledger, Segments::new(reader.dir()))?;
    let (now, mut pruned) = (Now::system(), Pruned::default());
    let mut cleaners: Vec<_> = queues.all().iter().map(|it| StoreCleaner::new(it, retention, None)).collect();
    let mut apply_retention = |pruned: &mut Pruned| {
        let mut must_seal = false;
        (pruned.stored_events, pruned.waiting) = (0, queues.waiting());
        for cleaner in &mut cleaners {
            let mut list = SegmentList::of(&cleaner.queue)?;
            let removed = cleaner.apply_retention(&mut list, now)?;
            pruned.removed_events += removed.kept.events;
            pruned.freed_bytes += removed.freed_bytes;
            pruned.stored_events += list.stored().events;
            must_seal |= removed.active.is_some();
        }
        Ok::<_, StateError>(must_seal)
    };
    if let Some(name) = forgotten.iter().find(|name| !queues.waiting().iter().any(|it| it.0 == **name)) {
        return Err(Error::config(name, "no events wait for a destination of this name"));
    }
    // Opening the database for writing takes space, so some is freed first.
    let must_seal = apply_retention(&mut pruned)?;
    if forgotten.is_empty() && (reader.is_running() || !(must_seal || pruned.freed_bytes > 0)) {
        return Ok(pruned);
    }
    let mut state = StateWriter::open(reader.dir())?;
    if *state.marks() != marks || *state.ledger() != ledger {
        return Err(Error::failure("store", "a pipeline has changed it meanwhile; prune it again"));
    }
    let mut group = CommitGroup::new();
    for name in forgotten {
        let events = queues.forget(name, &mut group).map_err(|fault| Error::from_fault(name, fault))?;
        pruned.dropped_events += events;
        let message = format!("its {events} queued events were given up");
        group.notice(Notice::new(NoticeKind::Safeguard, name, message));
    }
    let sealed = |queue: &Queue| Position::start_of(queue.committed_end().events).to_bytes();
    queues.all().iter().for_each(|queue| group.set_mark(&queue.mark_name(), sealed(queue)));
    state.commit(&group, now.wall)?;
    queues.all().iter().for_each(|queue| queue.stored(Some(&sealed(queue)), false));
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
