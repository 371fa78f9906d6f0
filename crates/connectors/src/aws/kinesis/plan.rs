//! Which shard is asked next. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use fishweir_event::{TimeState, Timestamp};

use super::cursor::{Cursor, shard_key, stream_prefix};
use crate::stream::Retries;

/// Reading that has just begun at the oldest record is this close to it, and has lost nothing.
const EDGE: Duration = Duration::from_mins(1);
/// Reading that stays there for this long is no faster than records age out.
const EDGE_PATIENCE: Duration = Duration::from_mins(10);

pub(super) struct Listed {
    pub(super) id: String,
    pub(super) parents: Vec<String>,
    pub(super) is_closed: bool,
    pub(super) hash_keys: Option<RangeInclusive<u128>>,
}

pub(super) struct Survey {
    pub(super) created: Timestamp,
    pub(super) retention: Duration,
    pub(super) shards: Vec<Listed>,
}

/// What a reader needs for one call, and gives back after it.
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
    /// A run to the end wants no more of it, unless it is closed.
    pub(super) is_caught_up: bool,
    at_edge_since: Option<Timestamp>,
}

fn before(time: Timestamp, duration: Duration) -> Timestamp {
    Timestamp::from_nanos(time.as_nanos().saturating_sub(duration.as_nanos().try_into().unwrap_or(i64::MAX)))
}

impl Shard {
    /// Words for the time that has aged out unread, if any has since the last call.
    pub(super) fn take_gap(&mut self, now: Timestamp) -> Option<String> {
        let (read_until, oldest, id) = (self.cursor.read_until?, before(now, self.retention), &self.id);
        if oldest.since(read_until) > EDGE {
            (self.cursor.read_until, self.at_edge_since) = (Some(oldest), None);
            return Some(format!(
                "a gap in {id}: whatever arrived from {read_until} to {oldest} aged out unread"
            ));
        }
        let is_at_edge = read_until.since(oldest) < EDGE;
        self.at_edge_since = is_at_edge.then(|| self.at_edge_since.unwrap_or(now));
        let since = self.at_edge_since.take_if(|since| now.since(*since) >= EDGE_PATIENCE)?;
        Some(format!("gaps in {id}: since {since} it has been read no faster than its records age out"))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    /// For its parents, or to be listed.
    #[default]
    Waiting,
    Queued,
    Lent,
    CaughtUp,
    Ended,
}

#[derive(Default)]
struct Known {
    shard: Shard,
    stage: Stage,
    /// Their keys.
    parents: Vec<String>,
    is_listed: bool,
    is_closed: bool,
}

/// What a survey changes in the saved state.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Findings {
    pub(super) forgotten: Vec<String>,
    pub(super) gaps: Vec<String>,
}

pub(super) struct Plan {
    known: BTreeMap<String, Known>,
    queue: BTreeSet<(Instant, String)>,
    start: Option<Timestamp>,
    /// A shard has ended, and its children are not known.
    pub(super) wants_survey: bool,
}

impl Plan {
    pub(super) fn new(start: Option<Timestamp>, cursors: Vec<(String, Cursor)>) -> Self {
        let known = |(key, cursor): (String, Cursor)| {
            let stage = if cursor.is_ended { Stage::Ended } else { Stage::Waiting };
            let id = key.rsplit('/').next().unwrap_or_default().to_owned();
            (
                key.clone(),
                Known { shard: Shard { key, id, cursor, ..Shard::default() }, stage, ..Known::default() },
            )
        };
        Self {
            known: cursors.into_iter().map(known).collect(),
            queue: BTreeSet::new(),
            start,
            wants_survey: true,
        }
    }

    pub(super) fn learn(&mut self, survey: Survey, now: Instant, wall: Timestamp) -> Findings {
        self.known.values_mut().for_each(|known| known.is_listed = false);
        for Listed { id, parents, is_closed, hash_keys } in survey.shards {
            let key = shard_key(survey.created, &id);
            let known = self.known.entry(key.clone()).or_default();
            known.parents = parents.iter().map(|id| shard_key(survey.created, id)).collect();
            (known.is_listed, known.is_closed) = (true, is_closed);
            (known.shard.key, known.shard.id, known.shard.retention) = (key, id, survey.retention);
            known.shard.hash_keys = hash_keys;
        }
        self.wants_survey = false;
        self.release(now);

        // A listing can lag, so a shard is forgotten only once it is old enough to have expired.
        let (mut findings, prefix) = (Findings::default(), stream_prefix(survey.created));
        self.known.retain(|key, Known { shard: Shard { id, cursor, .. }, stage, is_listed, .. }| {
            let (is_current, oldest) = (key.starts_with(&prefix), before(wall, survey.retention));
            if *is_listed
                || *stage == Stage::Lent
                || is_current && cursor.read_until.is_some_and(|it| it >= oldest)
            {
                return true;
            }
            findings.forgotten.push(key.clone());
            if let Some(read_until) = cursor.read_until.filter(|_| !cursor.is_ended) {
                let fate = if is_current { "the shard has expired" } else { "the stream was made anew" };
                findings.gaps.push(format!(
                    "a gap in {id}: {fate}, and whatever arrived after {read_until} was not read"
                ));
            }
            false
        });
        self.queue.retain(|(_, key)| self.known.get(key).is_some_and(|known| known.is_listed));
        let unlisted = self.known.values_mut().filter(|it| !it.is_listed && it.stage == Stage::Queued);
        unlisted.for_each(|known| known.stage = Stage::Waiting);
        findings
    }

    /// Queues each shard whose parents have ended or expired, and each that must now be read to its end.
    fn release(&mut self, now: Instant) {
        let mut released = Vec::new();
        for (key, known) in self.known.iter().filter(|(_, known)| known.is_listed) {
            let parents = known.parents.iter().filter_map(|key| self.known.get(key));
            let is_free = parents.clone().all(|it| it.stage == Stage::Ended || !it.is_listed);
            if known.stage == Stage::Waiting && is_free || known.stage == Stage::CaughtUp && known.is_closed {
                // A child holds nothing from before its parents' last records.
                released.push((key.clone(), parents.filter_map(|it| it.shard.cursor.read_until).max()));
            }
        }
        for (key, inherited) in released {
            let Some(known) = self.known.get_mut(&key) else { continue };
            let read_until = &mut known.shard.cursor.read_until;
            (*read_until, known.stage) = (read_until.or(inherited).or(self.start), Stage::Queued);
            self.queue.insert((now, key));
        }
    }

    /// Lends out a shard that is due, or says when one will be.
    pub(super) fn lend(&mut self, now: Instant) -> Result<Shard, Option<Instant>> {
        match self.queue.first() {
            Some((due, _)) if *due <= now => {}
            next => return Err(next.map(|(due, _)| *due)),
        }
        let known = self.queue.pop_first().and_then(|(_, key)| self.known.get_mut(&key)).ok_or(Some(now))?;
        known.stage = Stage::Lent;
        Ok(known.shard.clone())
    }

    /// Takes a shard back, to be asked again after `rest`.
    pub(super) fn take_back(&mut self, shard: Shard, now: Instant, rest: Duration) {
        let Some(known) = self.known.get_mut(&shard.key) else { return };
        let key = shard.key.clone();
        known.shard = Shard { retention: known.shard.retention, ..shard };
        if known.shard.cursor.is_ended {
            known.stage = Stage::Ended;
            self.wants_survey |= !self.known.values().any(|it| it.parents.contains(&key));
            self.release(now);
        } else if known.shard.is_caught_up && !known.is_closed {
            known.stage = Stage::CaughtUp;
        } else {
            known.stage = Stage::Queued;
            self.queue.insert((now + rest, key));
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.known.values().all(|known| known.stage != Stage::Lent)
    }

    /// Whether a run to the end has nothing left to read.
    pub(super) fn is_done(&self) -> bool {
        !self.wants_survey && self.is_idle()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_hours(24);

    fn at(minutes: i64) -> Timestamp {
        Timestamp::from_nanos(minutes * 60_000_000_000)
    }

    fn survey(created: i64, shards: &[(&str, &[&str])]) -> Survey {
        let listed = |(id, parents): &(&str, &[&str])| Listed {
            hash_keys: None,
            id: (*id).to_owned(),
            parents: parents.iter().map(|id| (*id).to_owned()).collect(),
            is_closed: shards.iter().any(|(_, parents)| parents.contains(id)),
        };
        Survey { created: at(created), retention: DAY, shards: shards.iter().map(listed).collect() }
    }

    fn saved(id: &str, read_until: i64, is_ended: bool) -> (String, Cursor) {
        (shard_key(at(0), id), Cursor { read_until: Some(at(read_until)), is_ended, ..Cursor::default() })
    }

    #[test]
    fn a_merged_shard_waits_for_both_parents_but_not_for_one_that_has_expired() {
        let (mut plan, now) = (Plan::new(None, Vec::new()), Instant::now());
        plan.learn(survey(0, &[("a", &["gone"]), ("b", &[]), ("c", &["a", "b"])]), now, at(1));
        let parents = [(); 2].map(|()| plan.lend(now).unwrap());
        for mut parent in parents {
            assert!(plan.lend(now).is_err());
            (parent.cursor.is_ended, parent.cursor.read_until) = (true, Some(at(5)));
            plan.take_back(parent, now, Duration::ZERO);
        }
        let child = plan.lend(now).unwrap();
        assert_eq!((child.id.as_str(), child.cursor.read_until, plan.is_done()), ("c", Some(at(5)), false));
        plan.take_back(Shard { is_caught_up: true, ..child }, now, Duration::ZERO);
        assert!(plan.is_done());
    }

    #[test]
    fn only_shards_that_are_old_enough_to_have_expired_are_forgotten_and_unfinished_ones_are_gaps() {
        let cursors = vec![saved("a", 10, true), saved("b", 10, false), saved("c", 1000, false)];
        let (mut plan, now) = (Plan::new(None, cursors), Instant::now());
        let Findings { forgotten, gaps } = plan.learn(survey(0, &[]), now, at(1500));
        assert_eq!(forgotten, ["shard/0/a", "shard/0/b"]);
        assert!(
            matches!(&gaps[..], [gap] if gap.starts_with("a gap in b: the shard has expired")),
            "{gaps:?}"
        );
        let Findings { forgotten, gaps } = plan.learn(survey(1400, &[("c", &[])]), now, at(1500));
        assert!(forgotten == ["shard/0/c"] && gaps[0].contains("made anew"));
        assert_eq!(plan.lend(now).unwrap().cursor, Cursor::default());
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
