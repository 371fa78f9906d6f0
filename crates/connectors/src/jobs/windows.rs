//! Reading a service by time, with no gap or repeat between runs.
//!
//! Each series of windows has a position, before which everything is settled, and the ids of the records that
//! were delivered after it. The ids are stored a page to a cursor, so that saving them never rewrites any.

use std::collections::HashSet;
use std::ops::Range;
use std::time::Duration;

use fishweir_event::{Fault, NoticeKind, Timestamp, codec};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Output, Run};

const VERSION: u8 = 1;
const POSITIONS: &str = "window/";
const IDS: &str = "seen/";
/// A position this far ahead of the clock was saved while the clock was wrong.
const CLOCK_TOLERANCE: Duration = Duration::from_mins(10);
/// How long a series that is no longer listed is remembered, if the service keeps its records for ever.
const MEMORY: Duration = Duration::from_hours(90 * 24);

/// How a service is read by time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Windows {
    /// How far behind the present a run stops, since the newest records are missing or may still change. Five
    /// minutes by default.
    pub lag: Duration,
    /// How far back each run looks again for records that came late. Fifteen minutes by default.
    pub overlap: Duration,
    /// How far back the first run begins. An hour by default.
    pub backfill: Duration,
    /// The longest window, which bounds the ids that are held. An hour by default.
    pub slice: Duration,
    /// Each window begins and ends at a multiple of this. A second by default.
    pub step: Duration,
    /// How long the service keeps records. Older time that was never read is reported as a gap. By default, for
    /// ever.
    pub retention: Option<Duration>,
}

impl Default for Windows {
    fn default() -> Self {
        let (lag, overlap, hour) = (Duration::from_mins(5), Duration::from_mins(15), Duration::from_hours(1));
        Self { lag, overlap, backfill: hour, slice: hour, step: Duration::from_secs(1), retention: None }
    }
}

/// In nanoseconds since the epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Position {
    /// Nothing before this is asked for again.
    settled: i64,
    /// Everything before this has been asked for.
    read: i64,
}

/// What one run does with one series.
#[derive(Debug, PartialEq, Eq)]
struct Plan {
    from: Position,
    end: i64,
    gap: Option<Range<i64>>,
}

fn nanos(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX)
}

fn before(time: i64, duration: Duration) -> i64 {
    time.saturating_sub(nanos(duration)).max(0)
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>, Fault> {
    Ok(codec::encode_versioned(VERSION, value)?)
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Fault> {
    codec::decode_versioned(VERSION, bytes).map_err(codec::CodecError::into_fault)
}

/// What the keys of the ids of the series `key` begin with. No other series' keys do.
fn ids_prefix(key: &str) -> String {
    format!("{IDS}{}/{key}/", key.len())
}

impl Windows {
    fn floor(&self, time: i64) -> i64 {
        time - time.rem_euclid(nanos(self.step).max(1))
    }

    fn plan(&self, saved: Option<Position>, previous: i64, now: i64) -> Plan {
        let end = self.floor(before(now, self.lag));
        let first = self.floor(before(before(previous.min(now), self.lag), self.backfill));
        let from = saved.unwrap_or(Position { settled: first, read: first });
        let kept = |retention| self.floor(before(now, retention).saturating_add(nanos(self.step) - 1));
        let oldest = self.retention.map_or(0, kept);
        let gap = Some(from.read..oldest).filter(|gap| saved.is_some() && !gap.is_empty());
        Plan { from: Position { settled: from.settled.max(oldest), read: from.read.max(oldest) }, end, gap }
    }

    /// Each window of `plan`, with the position once it has been read.
    fn slices(&self, plan: &Plan) -> impl Iterator<Item = (Range<i64>, Position)> {
        let Plan { from, end, .. } = *plan;
        let open = self.floor(before(end, self.overlap)).max(from.settled);
        let length = nanos(self.slice.max(self.step)).max(1);
        let mut next = from.settled;
        std::iter::from_fn(move || {
            let start = Some(next).filter(|start| *start < end)?;
            next = self.floor(start.saturating_add(length)).min(end);
            Some((start..next, Position { settled: next.min(open), read: next.max(from.read) }))
        })
    }

    /// Calls `read` for each window of the series `key` that is due, oldest first, and commits the position after
    /// each. `read` fetches at least the window, and outputs the records of which [`Window::is_new`] is true.
    ///
    /// A series that is new to a job which has run before begins at [`Run::previous`], less the backfill.
    ///
    /// # Errors
    ///
    /// The first of `read`, or of [`Output::commit`]. The next run goes on from the last [`Window::checkpoint`].
    pub fn read(
        &self,
        key: &str,
        out: &mut Output<'_>,
        mut read: impl FnMut(&mut Window, &mut Output<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let (run, position_key) = (out.run(), format!("{POSITIONS}{key}"));
        let now = run.started().as_nanos();
        let mut saved: Option<Position> = run.cursor(&position_key).as_deref().map(decode).transpose()?;
        if let Some(ahead) = saved.take_if(|it| before(it.settled, CLOCK_TOLERANCE) > now) {
            let ahead = Timestamp::from_nanos(ahead.read);
            let message = format!(
                "it was read up to {ahead} by a clock that was ahead, so it begins anew, and records may repeat or be missing"
            );
            out.notice(NoticeKind::Note, key, message);
        }
        let plan = self.plan(saved, run.previous().as_nanos(), now);
        if let Some(Range { start, end }) = plan.gap {
            let [start, end] = [start, end].map(Timestamp::from_nanos);
            out.gap(key, format_args!("{start} to {end} was never read, and the service no longer keeps it"));
        }
        if saved != Some(plan.from) {
            out.set_cursor(&position_key, encode(&plan.from)?);
            out.checkpoint()?;
        }
        let mut window = Window::load(run, key)?;
        for (span, position) in self.slices(&plan) {
            window.span = span;
            read(&mut window, out)?;
            window.settle(position.settled, out)?;
            out.set_cursor(&position_key, encode(&position)?);
            out.commit()?;
        }
        Ok(())
    }

    /// Forgets each series that has not been read for as long as the service keeps records, or for 90 days. Call
    /// it after a run has read every series that there is.
    ///
    /// # Errors
    ///
    /// As for [`Run::task`].
    pub fn forget_stale(&self, run: &Run) -> Result<(), Fault> {
        let memory = self.retention.unwrap_or(MEMORY).saturating_add(self.lag).saturating_add(self.step);
        let oldest = before(run.started().as_nanos(), memory);
        run.task(|out| {
            for (key, value) in run.cursors(POSITIONS) {
                if decode::<Position>(&value)?.read < oldest {
                    let ids = run.cursors(&ids_prefix(&key[POSITIONS.len()..]));
                    ids.into_iter().map(|(key, _)| key).chain([key]).for_each(|key| out.remove_cursor(key));
                }
            }
            Ok(())
        })
    }
}

/// The ids of one page, and the time of the latest of them.
#[derive(Default, Serialize, Deserialize)]
struct Page {
    latest: i64,
    ids: Vec<u64>,
}

/// A span of time to fetch, from its [`start`](Self::start) up to but not including its [`end`](Self::end).
pub struct Window {
    span: Range<i64>,
    prefix: String,
    seen: HashSet<u64>,
    /// By their keys.
    saved: Vec<(String, Page)>,
    unsaved: Page,
}

impl Window {
    fn load(run: &Run, key: &str) -> Result<Self, Fault> {
        let prefix = ids_prefix(key);
        let pages = run.cursors(&prefix).into_iter().map(|(key, value)| Ok((key, decode(&value)?)));
        let saved = pages.collect::<Result<Vec<(String, Page)>, Fault>>()?;
        let seen = saved.iter().flat_map(|(_, page)| &page.ids).copied().collect();
        Ok(Self { span: 0..0, prefix, seen, saved, unsaved: Page::default() })
    }

    /// Its first moment.
    pub fn start(&self) -> Timestamp {
        Timestamp::from_nanos(self.span.start)
    }

    /// The moment after its last. A service that takes its end in can be given this too, since
    /// [`is_new`](Self::is_new) drops what lies beyond.
    pub fn end(&self) -> Timestamp {
        Timestamp::from_nanos(self.span.end)
    }

    /// The start to give a service that leaves its start out, and counts time in `unit`s.
    pub fn exclusive_start(&self, unit: Duration) -> Timestamp {
        Timestamp::from_nanos(before(self.span.start, unit))
    }

    /// Whether a record lies in the window and has not been delivered. If so it now counts as delivered, and the
    /// caller must output it. `id` tells it from the series' other records of that time.
    pub fn is_new(&mut self, time: Timestamp, id: &[u8]) -> bool {
        self.span.contains(&time.as_nanos()) && self.remember(time, id, time.as_nanos())
    }

    /// Like [`is_new`](Self::is_new), for a record that the service chose by some other time than `time`. It is
    /// remembered until the window is settled.
    pub fn is_unseen(&mut self, time: Timestamp, id: &[u8]) -> bool {
        self.remember(time, id, self.span.end - 1)
    }

    /// Says whether a record is new, and keeps its id until the time `until` is settled.
    fn remember(&mut self, time: Timestamp, id: &[u8], until: i64) -> bool {
        let hash = xxh3_64_with_seed(id, time.as_nanos().cast_unsigned());
        let is_new = self.seen.insert(hash);
        if is_new {
            self.unsaved.latest = self.unsaved.latest.max(until);
            self.unsaved.ids.push(hash);
        }
        is_new
    }

    /// Saves which records have been output, and calls [`Output::checkpoint`]. Call this one in its place, after
    /// each page.
    ///
    /// # Errors
    ///
    /// As for `Output::checkpoint`.
    pub fn checkpoint(&mut self, out: &mut Output<'_>) -> Result<(), Fault> {
        self.save(out)?;
        out.checkpoint()
    }

    fn save(&mut self, out: &mut Output<'_>) -> Result<(), Fault> {
        let page = std::mem::take(&mut self.unsaved);
        // No id is on two pages.
        if let Some(key) = page.ids.first().map(|first| format!("{}{first:016x}", self.prefix)) {
            out.set_cursor(&key, encode(&page)?);
            self.saved.push((key, page));
        }
        Ok(())
    }

    /// Forgets the pages that lie wholly before `settled`.
    fn settle(&mut self, settled: i64, out: &mut Output<'_>) -> Result<(), Fault> {
        self.save(out)?;
        for (key, page) in self.saved.extract_if(.., |(_, page)| page.latest < settled) {
            page.ids.iter().for_each(|id| _ = self.seen.remove(id));
            out.remove_cursor(key);
        }
        Ok(())
    }
}

#[cfg(test)]
#[path = "windows_tests.rs"]
mod tests;
