//! Reads a service in windows of time, with no gap or repeat between runs.
//!
//! Each series of windows stores a watermark, before which nothing is asked for again, and the ids of the
//! delivered records that lie after it.

use std::ops::Range;
use std::time::Duration;

use fishweir_event::{Fault, NoticeKind, Timestamp};
use serde::{Deserialize, Serialize};

use super::cursor::{self, decode, encode};
use super::seen::SeenIds;
use super::{Output, Run};

const POSITIONS: &str = "window/";
const HOUR_NS: i64 = 3_600_000_000_000;
/// A position this far ahead of the clock was saved while the clock was wrong.
const CLOCK_TOLERANCE: Duration = Duration::from_mins(10);
/// How long a series that is no longer listed is remembered, if the service keeps its records for ever.
const STALE_AFTER: Duration = Duration::from_hours(90 * 24);

/// How a service is read by time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Windows {
    /// How far behind the present a run stops, since the newest records are missing or may still change. Five
    /// minutes by default.
    pub lag: Duration,
    /// How far back each run looks again for records that came late. Fifteen minutes by default.
    pub overlap: Duration,
    /// How far back one run in each hour looks again, for records that came later still. Zero, the default, turns
    /// this off. Any other value is raised to at least three steps.
    pub recheck: Duration,
    /// How far back the first run begins. An hour by default.
    pub backfill: Duration,
    /// The longest window, which bounds the ids that are held. An hour by default.
    pub slice: Duration,
    /// Each window begins and ends at a multiple of this. A second by default.
    pub step: Duration,
    /// How long the service keeps records. Older time that was never read is reported as a gap. By default, for ever.
    pub retention: Option<Duration>,
}

impl Default for Windows {
    fn default() -> Self {
        let (lag, overlap, hour) = (Duration::from_mins(5), Duration::from_mins(15), Duration::from_hours(1));
        let (recheck, step) = (Duration::ZERO, Duration::from_secs(1));
        Self { lag, overlap, recheck, backfill: hour, slice: hour, step, retention: None }
    }
}

/// In nanoseconds since the epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Position {
    /// Nothing before this time is asked for again.
    watermark: i64,
    /// Everything before this time has been asked for at least once.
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

impl Windows {
    /// The defaults for a service that returns metrics. They recheck three hours, because a point can be written
    /// hours late and nothing shows that it was.
    pub fn for_metrics() -> Self {
        Self { recheck: Duration::from_hours(3), ..Self::default() }
    }

    fn floor(&self, time: i64) -> i64 {
        time - time.rem_euclid(nanos(self.step).max(1))
    }

    fn plan(&self, saved: Option<Position>, previous: i64, now: i64) -> Plan {
        let end = self.floor(before(now, self.lag));
        let first = self.floor(before(before(previous.min(now), self.lag), self.backfill));
        let from = saved.unwrap_or(Position { watermark: first, read: first });
        let kept = |retention| self.floor(before(now, retention).saturating_add(nanos(self.step) - 1));
        let oldest = self.retention.map_or(0, kept);
        let gap = Some(from.read..oldest).filter(|gap| saved.is_some() && !gap.is_empty());
        let from = Position { watermark: from.watermark.max(oldest), read: from.read.max(oldest) };
        Plan { from, end, gap }
    }

    /// Each window of `plan`, with the position once it has been read.
    fn slices(&self, plan: &Plan) -> impl Iterator<Item = (Range<i64>, Position)> {
        let Plan { from, end, .. } = *plan;
        let recheck =
            if self.recheck.is_zero() { self.recheck } else { self.recheck.max(self.step.saturating_mul(3)) };
        let open = self.floor(before(end, self.overlap.max(recheck))).max(from.watermark);
        // The watermark passes a time only in a run that has asked for that time once more.
        let is_full_recheck = recheck <= self.overlap || from.read / HOUR_NS != end / HOUR_NS;
        let (mut next, open) = match is_full_recheck {
            true => (from.watermark, open),
            false => (self.floor(before(from.read, self.overlap)).max(from.watermark), from.watermark),
        };
        let length = nanos(self.slice.max(self.step)).max(1);
        std::iter::from_fn(move || {
            let start = Some(next).filter(|start| *start < end)?;
            next = self.floor(start.saturating_add(length)).min(end);
            Some((start..next, Position { watermark: next.min(open), read: next.max(from.read) }))
        })
    }

    /// Calls `read` for each window of the series `key` that is due, oldest first, and commits the position after
    /// each. `read` fetches at least the window, and outputs the records of which [`Window::is_new`] is true.
    ///
    /// A series that is new to a job that has run before begins at [`Run::previous`], minus the backfill.
    ///
    /// # Errors
    ///
    /// The first error of `read` or of [`Output::commit`]. The next run resumes from the last [`Window::checkpoint`].
    pub fn read(
        &self,
        key: &str,
        out: &mut Output<'_>,
        mut read: impl FnMut(&mut Window, &mut Output<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let (run, position_key) = (out.run(), format!("{POSITIONS}{key}"));
        let now = run.started().as_nanos();
        let mut saved: Option<Position> = cursor::load(run, &position_key)?;
        if let Some(ahead) =
            saved.take_if(|it| before(it.watermark.max(before(it.read, self.overlap)), CLOCK_TOLERANCE) > now)
        {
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
        let mut window = Window { span: 0..0, unread: plan.from.read, seen: SeenIds::load(run, key)? };
        for (span, position) in self.slices(&plan) {
            window.span = span;
            read(&mut window, out)?;
            window.seen.forget_before(position.watermark, out)?;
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
        let stale_after =
            self.retention.unwrap_or(STALE_AFTER).saturating_add(self.lag).saturating_add(self.step);
        let oldest = before(run.started().as_nanos(), stale_after);
        run.task(|out| {
            for (key, value) in run.cursors(POSITIONS) {
                if decode::<Position>(&value)?.read < oldest {
                    SeenIds::remove(&key[POSITIONS.len()..], out);
                    out.remove_cursor(key);
                }
            }
            Ok(())
        })
    }
}

/// A span of time to fetch, from its [`start`](Self::start) up to but not including its [`end`](Self::end).
pub struct Window {
    span: Range<i64>,
    unread: i64,
    seen: SeenIds,
}

impl Window {
    /// The start of the time that no earlier run has asked for.
    pub fn first_unread(&self) -> Timestamp {
        Timestamp::from_nanos(self.unread)
    }

    /// The start, inclusive.
    pub fn start(&self) -> Timestamp {
        Timestamp::from_nanos(self.span.start)
    }

    /// The end, exclusive. It can also be given to a service whose end is inclusive, because
    /// [`is_new`](Self::is_new) drops the extra records.
    pub fn end(&self) -> Timestamp {
        Timestamp::from_nanos(self.span.end)
    }

    /// The start to give a service whose start is exclusive, and which counts time in `unit`s.
    pub fn exclusive_start(&self, unit: Duration) -> Timestamp {
        Timestamp::from_nanos(before(self.span.start, unit))
    }

    /// Whether a record lies in the window and has not been delivered. If so it now counts as delivered, and the
    /// caller must output it. `id` distinguishes it from the series' other records with the same time.
    pub fn is_new(&mut self, time: Timestamp, id: &[u8]) -> bool {
        self.span.contains(&time.as_nanos()) && self.seen.insert(time, id, time.as_nanos())
    }

    /// Like [`is_new`](Self::is_new), for a record that the service selected by some other time than `time`. It
    /// is remembered for as long as the window can be asked for again.
    pub fn is_unseen(&mut self, time: Timestamp, id: &[u8]) -> bool {
        self.seen.insert(time, id, self.span.end - 1)
    }

    /// Saves which records have been output, and calls [`Output::checkpoint`]. Use it instead of that, after each page.
    ///
    /// # Errors
    ///
    /// As for `Output::checkpoint`.
    pub fn checkpoint(&mut self, out: &mut Output<'_>) -> Result<(), Fault> {
        self.seen.save(out)?;
        out.checkpoint()
    }
}

#[cfg(test)]
mod tests;
