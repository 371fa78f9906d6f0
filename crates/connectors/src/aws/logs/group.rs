//! Reads one log group in windows of event time, and searches for events that arrived too late for their window.
//!
//! The windows can miss only an event that arrives late. Each group has a horizon, up to which every arrival has
//! been looked for. The ids of the late events that arrived after it are stored, and a backward search delivers
//! each late event whose id is not among them. A sweep searches every stream that has received events since the
//! horizon, and then advances the horizon. Times are in milliseconds.

use std::collections::{BTreeMap, BTreeSet};

use fishweir_event::{Fault, Timestamp};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::CloudWatchLogs;
use super::api::{LogEvent, Logs, Streams};
use crate::jobs::seen::SeenIds;
use crate::jobs::{Output, Window, cursor};

const MINUTE_MS: i64 = 60_000;
/// The key prefix of the time at which a group's last window was requested.
const REQUESTED_KEY: &str = "asked/";
/// The key prefix of a group's [`Sweep`].
const SWEEP_KEY: &str = "swept/";
/// An event that took longer than this to arrive is late. The limit is lower if the windows look back less far.
const LATE_MS: i64 = 5 * MINUTE_MS;
/// The service accepts no event that is older than the first of these, or further ahead than the second.
const OLDEST_MS: i64 = 14 * 24 * 60 * MINUTE_MS;
const FURTHEST_AHEAD_MS: i64 = 120 * MINUTE_MS;
/// How out of date a stream's `lastIngestionTime` may be: twice what AWS calls typical.
const LISTING_DELAY_MS: i64 = 120 * MINUTE_MS;
/// A sweep reads old events only to find late ones among them. This bounds the cost.
const SWEEP_DEPTH: Depth = Depth { in_all: 20_000, in_each: 1000 };
/// A writer that is catching up sends its events in order, so the first old event ends the search.
const BACKLOG_DEPTH: Depth = Depth { in_all: 1, in_each: 1 };
const STREAMS_IN_A_REQUEST: usize = 100;

#[derive(Serialize, Deserialize)]
struct Sweep {
    /// Every event that arrived up to this time has been looked for.
    horizon: i64,
    /// When the last sweep began.
    began: i64,
}

/// A search drops a stream once it has met `in_all` old events in total, and `in_each` in that stream.
#[derive(Clone, Copy)]
struct Depth {
    in_all: usize,
    in_each: usize,
}

/// A stream that is being searched backwards.
#[derive(Clone, Default)]
struct Search {
    old_events: usize,
    /// When the stream last received events. It is cleared once one of those events is found.
    unfound_arrival: Option<i64>,
}

pub(super) struct Reader<'a> {
    job: &'a CloudWatchLogs,
    logs: &'a Logs<'a>,
    group: &'a str,
    sweep: Sweep,
    late: SeenIds,
    late_ms: i64,
}

fn millis(time: Timestamp) -> i64 {
    time.as_nanos() / 1_000_000
}

fn time(millis: i64) -> Timestamp {
    Timestamp::from_nanos(millis.saturating_mul(1_000_000))
}

/// No group has a colon in its name, so this cannot collide with a group's own series.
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
    for prefix in [REQUESTED_KEY, SWEEP_KEY] {
        for (key, _) in out.run().cursors(prefix).into_iter().filter(|it| !is_listed(&it.0[prefix.len()..])) {
            if prefix == SWEEP_KEY {
                SeenIds::remove(&late_series(&key[prefix.len()..]), out);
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
        let (run, key) = (out.run(), format!("{SWEEP_KEY}{group}"));
        // A horizon in the future was saved by a clock that was ahead.
        let saved = cursor::load(run, &key)?.filter(|it: &Sweep| it.horizon <= millis(run.started()));
        let sweep = match saved {
            Some(sweep) => sweep,
            None => {
                let requested_at = cursor::load(run, &format!("{REQUESTED_KEY}{group}"))?;
                let horizon = requested_at.unwrap_or(millis(run.previous())).min(millis(run.started()));
                let sweep = Sweep { horizon, began: 0 };
                out.set_cursor(key, cursor::encode(&sweep)?);
                sweep
            }
        };
        // An event becomes searchable only a while after it arrives, so a minute is left as a margin.
        let reach_ms = i64::try_from(job.windows.lag.saturating_add(job.windows.overlap).as_millis());
        let late_ms = LATE_MS.min(reach_ms.unwrap_or(i64::MAX) - MINUTE_MS);
        Ok(Self { job, logs, group, sweep, late: SeenIds::load(run, &late_series(group))?, late_ms })
    }

    /// Whether the event is late and arrived after the horizon, so that a backward search would deliver it.
    fn is_late_after_horizon(&self, event: &LogEvent<'_>) -> bool {
        event.ingestion_time > self.sweep.horizon.max(event.timestamp.saturating_add(self.late_ms))
    }

    fn is_unseen(&mut self, event: &LogEvent<'_>) -> bool {
        let until = time(event.ingestion_time).as_nanos();
        self.late.insert(time(event.timestamp), &id(event).to_le_bytes(), until)
    }

    /// A stream with a new late event may be catching up, so it is searched at once for older ones.
    pub(super) fn read_window(&mut self, window: &mut Window, out: &mut Output<'_>) -> Result<(), Fault> {
        let (key, now) = (format!("{REQUESTED_KEY}{}", self.group), millis(Timestamp::now()));
        let requested_at = cursor::load(out.run(), &key)?.unwrap_or(i64::MAX);
        let streams = Streams::WithPrefix(self.job.stream_prefix.as_deref().unwrap_or_default());
        let (span, mut behind) = (millis(window.start())..millis(window.end()), BTreeSet::new());
        self.logs.search(self.group, streams, span.clone(), |events| {
            for event in events {
                let is_behind =
                    event.ingestion_time > requested_at.max(event.timestamp.saturating_add(LATE_MS));
                if is_behind && !behind.contains(&*event.log_stream_name) {
                    behind.insert(event.log_stream_name.to_string());
                }
                if window.is_new(time(event.timestamp), &id(event).to_le_bytes())
                    && (!self.is_late_after_horizon(event) || self.is_unseen(event))
                {
                    output(event, out);
                }
            }
            self.late.save(out)?;
            window.checkpoint(out)
        })?;
        for names in Vec::from_iter(behind).chunks(STREAMS_IN_A_REQUEST) {
            let mut streams = names.iter().map(|name| (name.clone(), Search::default())).collect();
            self.search_back(&mut streams, (requested_at, BACKLOG_DEPTH), span.start, span.start, out)?;
        }
        out.set_cursor(key, cursor::encode(&now)?);
        Ok(())
    }

    /// Searches `streams` backwards from `end` in doubling steps, and outputs the late events that lie before the
    /// windows' `start`. An event that arrived by `since` is old. The streams that remain in `streams` have been
    /// searched to the end.
    fn search_back(
        &mut self,
        streams: &mut BTreeMap<String, Search>,
        (since, depth): (i64, Depth),
        start: i64,
        mut end: i64,
        out: &mut Output<'_>,
    ) -> Result<(), Fault> {
        let (oldest, mut step) = (since.saturating_sub(OLDEST_MS).max(0), LATE_MS);
        // The first step reaches back to where old events should begin.
        let (mut from, mut old_events) = (since.min(start) - step, 0);
        while !streams.is_empty() && end > oldest {
            let names = Streams::Named(streams.keys().cloned().collect());
            self.logs.search(self.group, names, from.max(oldest)..end, |events| {
                for event in events {
                    if let Some(search) = streams.get_mut(&*event.log_stream_name) {
                        let is_old = usize::from(event.ingestion_time <= since);
                        (search.old_events, old_events) = (search.old_events + is_old, old_events + is_old);
                        search.unfound_arrival.take_if(|last| event.ingestion_time >= *last - MINUTE_MS);
                    }
                    if event.timestamp < start && self.is_late_after_horizon(event) && self.is_unseen(event) {
                        output(event, out);
                    }
                }
                self.late.save(out)?;
                out.checkpoint()
            })?;
            streams.retain(|_, search| {
                old_events < depth.in_all
                    || search.old_events < depth.in_each
                    || search.unfound_arrival.is_some()
            });
            (end, step) = (from, step * 2);
            from -= step;
        }
        Ok(())
    }

    /// `start` is the start of the run's first window.
    pub(super) fn sweep_if_due(&mut self, start: Timestamp, out: &mut Output<'_>) -> Result<(), Fault> {
        let (job, logs, group, horizon) = (self.job, self.logs, self.group, self.sweep.horizon);
        let now = millis(out.run().started());
        if now <= horizon || u128::from(now.abs_diff(self.sweep.began)) < job.sweep_every.as_millis() {
            return Ok(());
        }
        let (prefix, mut active) = (job.stream_prefix.as_deref().unwrap_or_default(), Vec::new());
        let listed = logs.streams(group, |streams| {
            let oldest = streams.last().and_then(|it| it.last_event_timestamp);
            let is_past = oldest.is_some_and(|it| it < horizon - OLDEST_MS);
            for stream in streams.into_iter().filter(|it| it.log_stream_name.starts_with(prefix)) {
                let Some(last) = stream.last_ingestion_time.filter(|last| *last > horizon) else { continue };
                // A filter pattern can hide the events, and the newest may not be searchable yet.
                let must_show =
                    logs.filter_pattern.is_none() && time(now).since(time(last)) >= job.windows.lag;
                active.push((
                    stream.log_stream_name,
                    Search { old_events: 0, unfound_arrival: must_show.then_some(last) },
                ));
                if active.len() == STREAMS_IN_A_REQUEST {
                    self.sweep_streams(&std::mem::take(&mut active), start, out)?;
                }
            }
            Ok(!is_past)
        })?;
        self.sweep_streams(&active, start, out)?;
        if let Err(denial) = listed {
            let message =
                format!("events that come late can be missed without logs:DescribeLogStreams ({denial})");
            job.note_once(group, "permission", message, out)?;
        }
        self.sweep = Sweep { horizon: horizon.max(now - LISTING_DELAY_MS), began: now };
        out.set_cursor(format!("{SWEEP_KEY}{group}"), cursor::encode(&self.sweep)?);
        self.late.forget_before(time(self.sweep.horizon).as_nanos(), out)
    }

    fn sweep_streams(
        &mut self,
        active: &[(String, Search)],
        start: Timestamp,
        out: &mut Output<'_>,
    ) -> Result<(), Fault> {
        let mut streams = active.iter().cloned().collect();
        let end = millis(Timestamp::now()) + FURTHEST_AHEAD_MS;
        self.search_back(&mut streams, (self.sweep.horizon, SWEEP_DEPTH), millis(start), end, out)?;
        if let Some((long, _)) = active.iter().find(|(name, _)| !streams.contains_key(name)) {
            let message = format!(
                "a long stream such as {long} is not searched to its end for late events, so one that is dated over \
                 {} events back in it can be missed",
                SWEEP_DEPTH.in_each
            );
            self.job.note_once(self.group, "length", message, out)?;
        }
        for (name, search) in &streams {
            let Some(last) = search.unfound_arrival.map(time) else { continue };
            // Later sweeps find the same gap, so it is remembered and reported once.
            if self.late.insert(last, name.as_bytes(), last.as_nanos()) {
                let cause = "they have expired, or were deleted";
                let message =
                    format!("the stream {name} took events in at {last} that are not there: {cause}");
                out.gap(self.group, message);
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
        let requested_at = cursor::encode(&millis(Timestamp::from_nanos(3_000_000))).unwrap();
        assert_eq!((REQUESTED_KEY, &requested_at[..]), ("asked/", &[1, 6][..]));
        let swept = cursor::encode(&Sweep { horizon: 3, began: 4 }).unwrap();
        assert_eq!((SWEEP_KEY, &swept[..], &*late_series("app")), ("swept/", &[1, 6, 8][..], "late:app"));
    }
}
