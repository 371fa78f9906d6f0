//! Decides which shard is read next, so that parents are read before their children. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use fishweir_event::{TimeState, Timestamp};

use super::cursor::{Cursor, shard_key, stream_prefix};
use crate::stream::retries::Retries;

/// A reader that has just begun at the oldest record is within this of the retention limit, and has lost nothing.
const RETENTION_MARGIN: Duration = Duration::from_mins(1);
/// A reader that stays at the limit for this long is no faster than the records expire, and is losing some.
const MAX_TIME_AT_LIMIT: Duration = Duration::from_mins(10);

pub(super) struct ListedShard {
    pub(super) id: String,
    pub(super) parents: Vec<String>,
    pub(super) is_closed: bool,
    pub(super) hash_keys: Option<RangeInclusive<u128>>,
}

pub(super) struct Listing {
    pub(super) created: Timestamp,
    pub(super) retention: Duration,
    pub(super) shards: Vec<ListedShard>,
}

/// The state that a reader checks out for one call, and checks in after it.
#[derive(Clone, Default)]
pub(super) struct Shard {
    pub(super) key: String,
    pub(super) id: String,
    pub(super) retention: Duration,
    pub(super) hash_keys: Option<RangeInclusive<u128>>,
    pub(super) cursor: Cursor,
    pub(super) iterator: Option<String>,
    pub(super) times: TimeState,
    pub(super) retries: Retries,
    pub(super) saved_at: Option<Instant>,
    /// A run to the end has read enough of it, unless it is closed.
    pub(super) is_caught_up: bool,
    at_limit_since: Option<Timestamp>,
}

fn before(time: Timestamp, duration: Duration) -> Timestamp {
    Timestamp::from_nanos(time.as_nanos().saturating_sub(duration.as_nanos().try_into().unwrap_or(i64::MAX)))
}

impl Shard {
    /// Describes the period whose records have expired unread since the last call, if there is one.
    pub(super) fn take_gap(&mut self, now: Timestamp) -> Option<String> {
        let (read_until, oldest, id) = (self.cursor.read_until?, before(now, self.retention), &self.id);
        if oldest.since(read_until) > RETENTION_MARGIN {
            (self.cursor.read_until, self.at_limit_since) = (Some(oldest), None);
            return Some(format!(
                "a gap in {id}: whatever arrived from {read_until} to {oldest} aged out unread"
            ));
        }
        let is_at_limit = read_until.since(oldest) < RETENTION_MARGIN;
        self.at_limit_since = is_at_limit.then(|| self.at_limit_since.unwrap_or(now));
        let since = self.at_limit_since.take_if(|since| now.since(*since) >= MAX_TIME_AT_LIMIT)?;
        Some(format!("gaps in {id}: since {since} it has been read no faster than its records age out"))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    /// Waiting for its parents to end, or to appear in a listing.
    #[default]
    Waiting,
    Queued,
    CheckedOut,
    CaughtUp,
    Ended,
}

#[derive(Default)]
struct TrackedShard {
    shard: Shard,
    stage: Stage,
    /// The cursor keys of its parents.
    parents: Vec<String>,
    is_listed: bool,
    is_closed: bool,
}

/// What a listing changes in the saved state.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct StateChanges {
    pub(super) forgotten: Vec<String>,
    pub(super) gaps: Vec<String>,
}

pub(super) struct ShardTracker {
    tracked: BTreeMap<String, TrackedShard>,
    queue: BTreeSet<(Instant, String)>,
    start: Option<Timestamp>,
    /// A shard has ended and its children are not known, so the shards should be listed again.
    pub(super) needs_listing: bool,
}

impl ShardTracker {
    pub(super) fn new(start: Option<Timestamp>, cursors: Vec<(String, Cursor)>) -> Self {
        let tracked = |(key, cursor): (String, Cursor)| {
            let stage = if cursor.is_ended { Stage::Ended } else { Stage::Waiting };
            let id = key.rsplit('/').next().unwrap_or_default().to_owned();
            let shard = Shard { key: key.clone(), id, cursor, ..Shard::default() };
            (key, TrackedShard { shard, stage, ..TrackedShard::default() })
        };
        let tracked = cursors.into_iter().map(tracked).collect();
        Self { tracked, queue: BTreeSet::new(), start, needs_listing: true }
    }

    pub(super) fn apply_listing(&mut self, listing: Listing, now: Instant, wall: Timestamp) -> StateChanges {
        self.tracked.values_mut().for_each(|tracked| tracked.is_listed = false);
        for ListedShard { id, parents, is_closed, hash_keys } in listing.shards {
            let key = shard_key(listing.created, &id);
            let tracked = self.tracked.entry(key.clone()).or_default();
            tracked.parents = parents.iter().map(|id| shard_key(listing.created, id)).collect();
            (tracked.is_listed, tracked.is_closed) = (true, is_closed);
            (tracked.shard.key, tracked.shard.id, tracked.shard.retention) = (key, id, listing.retention);
            tracked.shard.hash_keys = hash_keys;
        }
        self.needs_listing = false;
        self.queue_ready(now);

        // A listing can lag, so a shard is forgotten only once it is old enough to have expired.
        let (mut changes, prefix) = (StateChanges::default(), stream_prefix(listing.created));
        self.tracked.retain(|key, TrackedShard { shard: Shard { id, cursor, .. }, stage, is_listed, .. }| {
            let (is_current, oldest) = (key.starts_with(&prefix), before(wall, listing.retention));
            if *is_listed
                || *stage == Stage::CheckedOut
                || is_current && cursor.read_until.is_some_and(|it| it >= oldest)
            {
                return true;
            }
            changes.forgotten.push(key.clone());
            if let Some(read_until) = cursor.read_until.filter(|_| !cursor.is_ended) {
                let cause = if is_current { "the shard has expired" } else { "the stream was made anew" };
                changes.gaps.push(format!(
                    "a gap in {id}: {cause}, and whatever arrived after {read_until} was not read"
                ));
            }
            false
        });
        self.queue.retain(|(_, key)| self.tracked.get(key).is_some_and(|tracked| tracked.is_listed));
        let unlisted = self.tracked.values_mut().filter(|it| !it.is_listed && it.stage == Stage::Queued);
        unlisted.for_each(|tracked| tracked.stage = Stage::Waiting);
        changes
    }

    /// Queues each shard whose parents have ended or expired, and each that must now be read to its end.
    fn queue_ready(&mut self, now: Instant) {
        let mut ready = Vec::new();
        for (key, it) in self.tracked.iter().filter(|(_, it)| it.is_listed) {
            let parents = it.parents.iter().filter_map(|key| self.tracked.get(key));
            let is_free = parents.clone().all(|it| it.stage == Stage::Ended || !it.is_listed);
            if it.stage == Stage::Waiting && is_free || it.stage == Stage::CaughtUp && it.is_closed {
                // A child holds nothing from before its parents' last records.
                ready.push((key.clone(), parents.filter_map(|it| it.shard.cursor.read_until).max()));
            }
        }
        for (key, inherited) in ready {
            let Some(tracked) = self.tracked.get_mut(&key) else { continue };
            let read_until = &mut tracked.shard.cursor.read_until;
            (*read_until, tracked.stage) = (read_until.or(inherited).or(self.start), Stage::Queued);
            self.queue.insert((now, key));
        }
    }

    /// Checks out a shard that is due, or returns when the next one will be.
    pub(super) fn check_out(&mut self, now: Instant) -> Result<Shard, Option<Instant>> {
        match self.queue.first() {
            Some((due, _)) if *due <= now => {}
            next => return Err(next.map(|(due, _)| *due)),
        }
        let tracked =
            self.queue.pop_first().and_then(|(_, key)| self.tracked.get_mut(&key)).ok_or(Some(now))?;
        tracked.stage = Stage::CheckedOut;
        Ok(tracked.shard.clone())
    }

    /// Checks a shard in, to be read again after `delay`.
    pub(super) fn check_in(&mut self, shard: Shard, now: Instant, delay: Duration) {
        let Some(tracked) = self.tracked.get_mut(&shard.key) else { return };
        let key = shard.key.clone();
        tracked.shard = Shard { retention: tracked.shard.retention, ..shard };
        if tracked.shard.cursor.is_ended {
            tracked.stage = Stage::Ended;
            self.needs_listing |= !self.tracked.values().any(|it| it.parents.contains(&key));
            self.queue_ready(now);
        } else if tracked.shard.is_caught_up && !tracked.is_closed {
            tracked.stage = Stage::CaughtUp;
        } else {
            tracked.stage = Stage::Queued;
            self.queue.insert((now + delay, key));
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.tracked.values().all(|tracked| tracked.stage != Stage::CheckedOut)
    }

    /// Whether a run to the end has nothing left to read.
    pub(super) fn is_done(&self) -> bool {
        !self.needs_listing && self.is_idle()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_hours(24);

    fn at(minutes: i64) -> Timestamp {
        Timestamp::from_nanos(minutes * 60_000_000_000)
    }

    fn listing(created: i64, shards: &[(&str, &[&str])]) -> Listing {
        let listed = |(id, parents): &(&str, &[&str])| ListedShard {
            hash_keys: None,
            id: (*id).to_owned(),
            parents: parents.iter().map(|id| (*id).to_owned()).collect(),
            is_closed: shards.iter().any(|(_, parents)| parents.contains(id)),
        };
        Listing { created: at(created), retention: DAY, shards: shards.iter().map(listed).collect() }
    }

    fn saved(id: &str, read_until: i64, is_ended: bool) -> (String, Cursor) {
        (shard_key(at(0), id), Cursor { read_until: Some(at(read_until)), is_ended, ..Cursor::default() })
    }

    #[test]
    fn a_merged_shard_waits_for_both_parents_but_not_for_one_that_has_expired() {
        let (mut shards, now) = (ShardTracker::new(None, Vec::new()), Instant::now());
        shards.apply_listing(listing(0, &[("a", &["gone"]), ("b", &[]), ("c", &["a", "b"])]), now, at(1));
        let parents = [(); 2].map(|()| shards.check_out(now).unwrap());
        for mut parent in parents {
            assert!(shards.check_out(now).is_err());
            (parent.cursor.is_ended, parent.cursor.read_until) = (true, Some(at(5)));
            shards.check_in(parent, now, Duration::ZERO);
        }
        let child = shards.check_out(now).unwrap();
        assert_eq!((child.id.as_str(), child.cursor.read_until, shards.is_done()), ("c", Some(at(5)), false));
        shards.check_in(Shard { is_caught_up: true, ..child }, now, Duration::ZERO);
        assert!(shards.is_done());
    }

    #[test]
    fn only_shards_that_are_old_enough_to_have_expired_are_forgotten_and_unfinished_ones_are_gaps() {
        let cursors = vec![saved("a", 10, true), saved("b", 10, false), saved("c", 1000, false)];
        let (mut shards, now) = (ShardTracker::new(None, cursors), Instant::now());
        let StateChanges { forgotten, gaps } = shards.apply_listing(listing(0, &[]), now, at(1500));
        assert_eq!(forgotten, ["shard/0/a", "shard/0/b"]);
        assert!(gaps.len() == 1 && gaps[0].starts_with("a gap in b: the shard has expired"), "{gaps:?}");
        let StateChanges { forgotten, gaps } =
            shards.apply_listing(listing(1400, &[("c", &[])]), now, at(1500));
        assert!(forgotten == ["shard/0/c"] && gaps[0].contains("made anew"));
        assert_eq!(shards.check_out(now).unwrap().cursor, Cursor::default());
    }

    #[test]
    fn time_that_aged_out_is_one_gap_and_so_is_a_long_stay_at_the_oldest_record() {
        let mut shard = Shard { retention: DAY, cursor: saved("a", 10, false).1, ..Shard::default() };
        assert_eq!(shard.take_gap(at(1450)), None);
        assert!(
            shard.take_gap(at(1500)).unwrap().contains("from 1970-01-01T00:10:00Z to 1970-01-01T01:00:00Z")
        );
        let gaps = (0..=10).map(|minute| {
            shard.cursor.read_until = Some(at(60 + minute));
            shard.take_gap(at(1500 + minute)).is_some()
        });
        assert!(gaps.eq([false; 10].into_iter().chain([true])));
    }
}
