//! Reading one log group: by windows of the events' own times, and by searches for those that came too late for them.
//!
//! Only a late event can be missed by the windows. So the ids of the late events that have come since the group's
//! horizon are kept, and a search backwards delivers each such event whose id is not there. A sweep searches every
//! stream that has taken events in since the horizon, and then moves that on. Times are in milliseconds.

use std::collections::{BTreeMap, BTreeSet};

use fishweir_event::{Fault, Timestamp};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::CloudWatchLogs;
use super::api::{LogEvent, Logs, Streams};
use crate::jobs::seen::Seen;
use crate::jobs::{Output, Window, cursor};

const MINUTE_MS: i64 = 60_000;
/// Before a group's name, the key of the time at which its last window was asked for.
const ASKED: &str = "asked/";
/// Before a group's name, the key of its [`Sweep`].
const SWEPT: &str = "swept/";
/// An event that took longer to come is late. So is one that the windows are set too short for.
const LATE_MS: i64 = 5 * MINUTE_MS;
/// The service takes no event that is older, or further ahead.
const OLDEST_MS: i64 = 14 * 24 * 60 * MINUTE_MS;
const FURTHEST_AHEAD_MS: i64 = 120 * MINUTE_MS;
/// How old a stream's `lastIngestionTime` may be: twice what AWS calls typical.
const LISTING_DELAY_MS: i64 = 120 * MINUTE_MS;
/// A sweep reads events from before the horizon only to find late ones among them, and these bound what that costs.
const SWEEP_DEPTH: Depth = Depth { in_all: 20_000, in_each: 1000 };
/// A writer that catches up sends its events in order.
const BACKLOG_DEPTH: Depth = Depth { in_all: 1, in_each: 1 };
const STREAMS_IN_A_REQUEST: usize = 100;

#[derive(Serialize, Deserialize)]
struct Sweep {
    /// Whatever came up to this time has been looked for.
    horizon: i64,
    /// When the last sweep began.
    began: i64,
}

/// A search leaves a stream once it has met this many old events in all its streams, and in that one.
#[derive(Clone, Copy)]
struct Depth {
    in_all: usize,
    in_each: usize,
}

/// A stream that is being searched backwards.
#[derive(Default)]
struct Search {
    old_events: usize,
    /// When it last took events in, until one of those is met.
    unmet: Option<i64>,
}

pub(super) struct Reader<'a> {
    job: &'a CloudWatchLogs,
    logs: &'a Logs<'a>,
    group: &'a str,
    sweep: Sweep,
    late: Seen,
    late_ms: i64,
}

fn millis(time: Timestamp) -> i64 {
    time.as_nanos() / 1_000_000
}

fn time(millis: i64) -> Timestamp {
    Timestamp::from_nanos(millis.saturating_mul(1_000_000))
}

/// No group has a colon in its name.
fn late_series(group: &str) -> String {
    format!("late:{group}")
}

fn id(event: &LogEvent<'_>) -> u64 {
    xxh3_64_with_seed(event.event_id.as_bytes(), xxh3_64(event.log_stream_name.as_bytes()))
}

fn output(event: &LogEvent<'_>, out: &mut Output<'_>) {
    let text = event.message.trim_end_matches(['\r', '\n']);
    if !text.is_empty() {
        out.push(id(event), time(event.timestamp), text.as_bytes());
        out.push_field("log_stream", &event.log_stream_name);
    }
}

/// Removes the cursors of this module for each group that is not `is_listed`.
pub(super) fn forget_unless(is_listed: impl Fn(&str) -> bool, out: &mut Output<'_>) {
    for prefix in [ASKED, SWEPT] {
        for (key, _) in out.run().cursors(prefix).into_iter().filter(|it| !is_listed(&it.0[prefix.len()..])) {
            if prefix == SWEPT {
                Seen::remove(&late_series(&key[prefix.len()..]), out);
            }
            out.remove_cursor(key);
        }
    }
}

impl<'a> Reader<'a> {
    pub(super) fn new(
        job: &'a CloudWatchLogs,
        logs: &'a Logs<'a>,
        group: &'a str,
        out: &mut Output<'_>,
    ) -> Result<Self, Fault> {
        let (run, key) = (out.run(), format!("{SWEPT}{group}"));
        // A horizon in the future was saved by a clock that was ahead.
        let saved = cursor::load(run, &key)?.filter(|it: &Sweep| it.horizon <= millis(run.started()));
        let sweep = match saved {
            Some(sweep) => sweep,
            None => {
                let asked = cursor::load(run, &format!("{ASKED}{group}"))?;
                let horizon = asked.unwrap_or(millis(run.previous())).min(millis(run.started()));
                let sweep = Sweep { horizon, began: 0 };
                out.set_cursor(key, cursor::encode(&sweep)?);
                sweep
            }
        };
        // An event can be searched for only a while after it has come.
        let reach_ms = i64::try_from(job.windows.lag.saturating_add(job.windows.overlap).as_millis());
        let late_ms = LATE_MS.min(reach_ms.unwrap_or(i64::MAX) - MINUTE_MS);
        Ok(Self { job, logs, group, sweep, late: Seen::load(run, &late_series(group))?, late_ms })
    }

    /// Whether a search backwards is to deliver it, unless that has been done.
    fn is_sought(&self, event: &LogEvent<'_>) -> bool {
        event.ingestion_time > self.sweep.horizon.max(event.timestamp.saturating_add(self.late_ms))
    }

    fn is_unseen(&mut self, event: &LogEvent<'_>) -> bool {
        self.late.insert(
            time(event.timestamp),
            &id(event).to_le_bytes(),
            time(event.ingestion_time).as_nanos(),
        )
    }

    /// A stream with a new event that is late may be catching up, so it is searched at once for older ones.
    pub(super) fn read_window(&mut self, window: &mut Window, out: &mut Output<'_>) -> Result<(), Fault> {
        let (key, now) = (format!("{ASKED}{}", self.group), millis(Timestamp::now()));
        let asked = cursor::load(out.run(), &key)?.unwrap_or(i64::MAX);
        let streams = Streams::WithPrefix(self.job.stream_prefix.as_deref().unwrap_or_default());
        let (span, mut behind) = (millis(window.start())..millis(window.end()), BTreeSet::new());
        self.logs.search(self.group, streams, span.clone(), |events| {
            for event in events {
                let is_behind = event.ingestion_time > asked.max(event.timestamp.saturating_add(LATE_MS));
                if is_behind && !behind.contains(&*event.log_stream_name) {
                    behind.insert(event.log_stream_name.to_string());
                }
                if window.is_new(time(event.timestamp), &id(event).to_le_bytes())
                    && (!self.is_sought(event) || self.is_unseen(event))
                {
                    output(event, out);
                }
            }
            self.late.save(out)?;
            window.checkpoint(out)
        })?;
        for names in Vec::from_iter(behind).chunks(STREAMS_IN_A_REQUEST) {
            let streams = names.iter().map(|name| (name.clone(), Search::default()));
            self.search_back(&mut streams.collect(), (asked, BACKLOG_DEPTH), span.start, span.start, out)?;
        }
        out.set_cursor(key, cursor::encode(&now)?);
        Ok(())
    }

    /// Searches `streams` backwards from `end` in doubling steps, and outputs the events that are sought and lie before
    /// the windows' `start`. An event that came by `since` is an old one. The streams that are left have been searched
    /// to the end.
    fn search_back(
        &mut self,
        streams: &mut BTreeMap<String, Search>,
        (since, depth): (i64, Depth),
        start: i64,
        mut end: i64,
        out: &mut Output<'_>,
    ) -> Result<(), Fault> {
        let (oldest, mut step) = (since.saturating_sub(OLDEST_MS).max(0), LATE_MS);
        // No old event is expected before then.
        let (mut from, mut old_events) = (since.min(start) - step, 0);
        while !streams.is_empty() && end > oldest {
            let names = Streams::Named(streams.keys().cloned().collect());
            self.logs.search(self.group, names, from.max(oldest)..end, |events| {
                for event in events {
                    if let Some(search) = streams.get_mut(&*event.log_stream_name) {
                        let is_old = usize::from(event.ingestion_time <= since);
                        (search.old_events, old_events) = (search.old_events + is_old, old_events + is_old);
                        search.unmet.take_if(|last| event.ingestion_time >= *last - MINUTE_MS);
                    }
                    if event.timestamp < start && self.is_sought(event) && self.is_unseen(event) {
                        output(event, out);
                    }
                }
                self.late.save(out)?;
                out.checkpoint()
            })?;
            streams.retain(|_, search| {
                old_events < depth.in_all || search.old_events < depth.in_each || search.unmet.is_some()
            });
            (end, step) = (from, step * 2);
            from -= step;
        }
        Ok(())
    }

    /// `start` is that of the run's first window.
    pub(super) fn sweep_if_due(&mut self, start: Timestamp, out: &mut Output<'_>) -> Result<(), Fault> {
        let (Self { job, logs, group, .. }, now) = (&*self, millis(out.run().started()));
        let (job, logs, group, horizon) = (*job, *logs, *group, self.sweep.horizon);
        if now <= horizon || u128::from(now.abs_diff(self.sweep.began)) < job.sweep_every.as_millis() {
            return Ok(());
        }
        let (prefix, mut moved) = (job.stream_prefix.as_deref().unwrap_or_default(), Vec::new());
        let listed = logs.streams(group, |streams| {
            let is_past = streams
                .last()
                .and_then(|it| it.last_event_timestamp)
                .is_some_and(|it| it < horizon - OLDEST_MS);
            for stream in streams.into_iter().filter(|it| it.log_stream_name.starts_with(prefix)) {
                let Some(last) = stream.last_ingestion_time.filter(|last| *last > horizon) else { continue };
                // A pattern can hide the events, and the newest may not show yet.
                let must_show =
                    logs.filter_pattern.is_none() && time(now).since(time(last)) >= job.windows.lag;
                moved.push((stream.log_stream_name, must_show.then_some(last)));
                if moved.len() == STREAMS_IN_A_REQUEST {
                    self.sweep_streams(&std::mem::take(&mut moved), start, out)?;
                }
            }
            Ok(!is_past)
        })?;
        self.sweep_streams(&moved, start, out)?;
        if let Err(denial) = listed {
            let message =
                format!("events that come late can be missed without logs:DescribeLogStreams ({denial})");
            job.note_once(group, "permission", message, out)?;
        }
        self.sweep = Sweep { horizon: horizon.max(now - LISTING_DELAY_MS), began: now };
        out.set_cursor(format!("{SWEPT}{group}"), cursor::encode(&self.sweep)?);
        self.late.forget_before(time(self.sweep.horizon).as_nanos(), out)
    }

    /// Each of `moved` is a name, and the time of an arrival that must be met.
    fn sweep_streams(
        &mut self,
        moved: &[(String, Option<i64>)],
        start: Timestamp,
        out: &mut Output<'_>,
    ) -> Result<(), Fault> {
        let mut streams =
            moved.iter().cloned().map(|(name, unmet)| (name, Search { old_events: 0, unmet })).collect();
        let end = millis(Timestamp::now()) + FURTHEST_AHEAD_MS;
        self.search_back(&mut streams, (self.sweep.horizon, SWEEP_DEPTH), millis(start), end, out)?;
        if let Some((long, _)) = moved.iter().find(|(name, _)| !streams.contains_key(name)) {
            let message = format!(
                "a long stream such as {long} is not searched to its end for late events, so one that is dated over \
                 {} events back in it can be missed",
                SWEEP_DEPTH.in_each
            );
            self.job.note_once(self.group, "length", message, out)?;
        }
        for (name, last) in streams.iter().filter_map(|(name, search)| Some((name, time(search.unmet?)))) {
            // The next sweeps meet it again.
            if self.late.insert(last, name.as_bytes(), last.as_nanos()) {
                let cause = "they have expired, or were deleted";
                out.gap(
                    self.group,
                    format_args!("the stream {name} took events in at {last} that are not there: {cause}"),
                );
            }
        }
        self.late.save(out)?;
        out.checkpoint()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_stable() {
        let asked = cursor::encode(&millis(Timestamp::from_nanos(3_000_000))).unwrap();
        assert_eq!((ASKED, &asked[..]), ("asked/", &[1, 6][..]));
        let swept = cursor::encode(&Sweep { horizon: 3, began: 4 }).unwrap();
        assert_eq!((SWEPT, &swept[..], &*late_series("app")), ("swept/", &[1, 6, 8][..], "late:app"));
    }
}
