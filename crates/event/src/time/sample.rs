//! Learns from a sample of a stream's first lines, before any of them is given its time.

use std::cmp::Reverse;

use super::calendar::{DATELESS_AHEAD_S, day_of, latest_day, seconds};
use super::learner::{
    CLOSE_STEP_S, CONFIRMED_LINES, Candidate, Context, Learner, PLAUSIBLE_STEP_S, Placement, PlacementCount,
    ZONE_ERROR_S,
};
use super::search::{is_indented, is_json, may_count_from_start};
use super::stamp::{DAY_S, Date, Offset, SECOND_NS, Stamp};
use super::state::TimeState;
use super::{CLOCK_ERROR_S, TimeFinder, keys};
use crate::Timestamp;

/// How many lines a placement is chosen from.
const SAMPLE_LINES: usize = 64;

/// The dates that the sample has in one placement.
struct Series {
    first: Candidate,
    last: Candidate,
    lines: usize,
    /// How many dates follow the previous one plausibly, and how many of those differ from it.
    steady: usize,
    moved: usize,
    /// How many dates are over a minute earlier than the previous one.
    backward: usize,
    fit_alone: usize,
    fit_with_others: usize,
    /// The age of the newest.
    min_age_s: i64,
}

impl Series {
    fn new(first: Candidate) -> Self {
        let (fit_alone, fit_with_others) = (first.fits_alone().into(), first.fits_with_others().into());
        let (last, min_age_s) = (first, first.age_s);
        Self {
            first,
            last,
            lines: 1,
            steady: 0,
            moved: 0,
            backward: 0,
            fit_alone,
            fit_with_others,
            min_age_s,
        }
    }

    /// Adds `next` to the series of its placement.
    fn add(all: &mut Vec<Self>, next: Candidate) {
        let Some(series) = all.iter_mut().find(|series| series.first.placement == next.placement) else {
            return all.push(Self::new(next));
        };
        let step_s = next.time_s - series.last.time_s;
        (series.last, series.lines) = (next, series.lines + 1);
        series.steady += usize::from(PLAUSIBLE_STEP_S.contains(&step_s));
        series.moved += usize::from(PLAUSIBLE_STEP_S.contains(&step_s) && step_s != 0);
        series.backward += usize::from(step_s < *CLOSE_STEP_S.start());
        series.fit_alone += usize::from(next.fits_alone());
        series.fit_with_others += usize::from(next.fits_with_others());
        series.min_age_s = series.min_age_s.min(next.age_s);
    }

    fn is_steady(&self) -> bool {
        self.steady * 4 >= (self.lines - 1) * 3
    }

    /// Whether these dates are the timestamps of a sample of `lines` lines.
    fn is_line_time(&self, lines: usize) -> bool {
        let (is_usual, fits_alone) = (self.lines * 2 >= lines, self.fit_alone * 2 > self.lines);
        // In a log that is sorted by something else, every line has a date, and the newest is near the mtime.
        let is_everywhere = self.lines >= SAMPLE_LINES / 4 && self.lines * 10 >= lines * 9;
        let ends_with_file = Candidate { age_s: self.min_age_s, ..self.last }.is_recent();
        if is_everywhere && ends_with_file && self.first.context != Context::Sentence {
            true
        } else if self.moved > 0 && self.is_steady() {
            let is_repeated = self.lines >= CONFIRMED_LINES.into() || is_usual || fits_alone;
            // Multi-line records have one timestamp each, but a few dates in a long text prove nothing.
            is_repeated && self.lines * 16 >= lines && self.fit_with_others * 4 > self.lines * 3
        } else {
            // Lines merged from several logs are out of order, but only real timestamps have fractions.
            let is_exact = self.moved > 0 && self.first.has_fraction && self.last.has_fraction;
            is_usual && fits_alone && (self.is_steady() || self.last.is_recent() || is_exact)
        }
    }
}

impl TimeFinder {
    /// Whether [`learn_from_sample`](Self::learn_from_sample) has anything to learn.
    #[inline]
    pub(crate) fn needs_sample(&self, state: &TimeState, modified: Timestamp) -> bool {
        match state.last {
            None => state.learner.misses == 0 || state.awaits_day(),
            Some(last) => state.is_dateless() && seconds(last) + DAY_S < seconds(modified) + DATELESS_AHEAD_S,
        }
    }

    /// Learns from the stream's next `lines` what one line cannot show: the placement, the order of day and
    /// month, and the day of times with no date. `may_go_on` says that the source may have more lines.
    pub(crate) fn learn_from_sample(
        &mut self,
        state: &mut TimeState,
        lines: impl Iterator<Item = impl AsRef<[u8]>> + Clone,
        may_go_on: bool,
        modified: Timestamp,
    ) {
        let is_new = state.last.is_none();
        // A sample of one line shows no more than reading that line will.
        if is_new && !state.awaits_day() && lines.clone().nth(1).is_none() {
            return;
        }
        if is_new && !state.awaits_day() && state.learner.confirmed().is_none() {
            self.choose_placement(state, lines.clone().take(SAMPLE_LINES), modified);
            // Times in hour zero may count from a program's start. Later lines show if they are times of day.
            if !state.has_stamps() && lines.clone().take(4).any(|line| may_count_from_start(line.as_ref())) {
                let later = lines.clone().filter(|line| !may_count_from_start(line.as_ref()));
                self.choose_placement(state, later.take(SAMPLE_LINES), modified);
            }
        }
        let Some(placement) = state.learner.learned.placement else { return };
        let mut trial = *state;
        // The last line alone rejects most reads, which saves parsing every timestamp twice.
        if state.awaits_day()
            && let Some(line) = lines.clone().last()
            && let Some(stamp) = self.stamp_in(placement, &mut trial, line.as_ref(), modified)
            && self
                .try_resolve(state, &stamp, modified)
                .is_some_and(|time_s| seconds(modified) - time_s > CLOCK_ERROR_S)
        {
            return;
        }
        let mut stamps =
            lines.filter_map(|line| self.stamp_in(placement, &mut trial, line.as_ref(), modified));
        let Some(first) = stamps.next() else { return };
        let most = match first.date {
            Date::Unordered { .. } | Date::Missing => usize::MAX,
            _ if first.may_have_column => SAMPLE_LINES,
            _ => return,
        };
        let mut stamps: Vec<_> = [first].into_iter().chain(stamps.take(most)).collect();
        stamps.dedup();
        state.has_columns |= is_new && first.may_have_column && repeat_their_fractions(&stamps);
        match first.date {
            Date::Missing if state.is_dateless() => self.count_days_back(state, &stamps, may_go_on, modified),
            Date::Unordered { .. } if is_new => self.choose_order(state, &stamps, modified),
            _ => {}
        }
    }

    /// Chooses the placement whose dates are on most lines, move forward, and fit the file's age.
    fn choose_placement(
        &mut self,
        state: &mut TimeState,
        sample: impl Iterator<Item = impl AsRef<[u8]>>,
        modified: Timestamp,
    ) {
        let (mut trial, mut all, mut lines) =
            (TimeState { learner: Learner::default(), ..*state }, Vec::new(), 0);
        let (mut certain, mut certain_s) = (PlacementCount::default(), None);
        for line in sample {
            let line = line.as_ref();
            if let Some(stamp) = self.directive(&mut trial, line) {
                certain_s = self.calendar.resolve(&mut trial, &stamp, modified).map(seconds);
                state.has_had_date = true;
                continue;
            }
            lines += usize::from(!is_indented(line) && !line.starts_with(b"#"));
            match self.search_line(&mut trial, line, modified).0 {
                Some(found) if self.is_future_mention(&trial, line, found, modified) => {}
                Some(found) if found.is_certain => {
                    certain.lines +=
                        u8::from(*certain.placement.get_or_insert(found.placement()) == found.placement());
                    certain_s = certain_s
                        .or_else(|| self.calendar.resolve(&mut trial, &found.stamp, modified).map(seconds));
                    if certain.lines == CONFIRMED_LINES {
                        all.clear();
                        break;
                    }
                }
                _ => {
                    self.rate_candidates(&trial, line, modified);
                    self.candidates.iter().for_each(|candidate| Series::add(&mut all, *candidate));
                }
            }
        }
        // The rows that a log line quotes can outnumber the log lines, but their dates are earlier.
        let follows_certain = |series: &Series| {
            let is_after = certain_s.is_none_or(|certain_s| series.first.time_s >= certain_s - ZONE_ERROR_S);
            certain.lines == 0 || series.lines > usize::from(certain.lines) + 1 && is_after
        };
        let plausible = all.iter().filter(|series| series.is_line_time(lines) && follows_certain(series));
        let most = plausible.clone().map(|series| series.lines).max().unwrap_or(0);
        let best = plausible.min_by_key(|it| {
            (
                it.lines * 4 < most * 3,
                it.moved == 0,
                it.last.rank(),
                Reverse(it.is_steady()),
                it.backward * 8 > it.lines,
            )
        });
        state.learner.learned = best.map_or(certain, |series| PlacementCount {
            placement: Some(series.first.placement),
            lines: if series.lines > 1 { CONFIRMED_LINES } else { 0 },
        });
        state.learner.is_sampled = !all.is_empty();
        if state.learner.learned.placement.is_none()
            && all.iter().any(|series| series.lines >= SAMPLE_LINES / 4)
        {
            state.learner.give_up();
        }
    }

    /// Decides whether a JSON key such as `timezone` gives the timestamp's zone, and not a user's. It does if
    /// every line has it, and the times fit each other and the file's mtime no worse with it.
    #[inline(never)]
    pub(crate) fn detect_zone_key(
        &mut self,
        state: &mut TimeState,
        lines: impl Iterator<Item = impl AsRef<[u8]>> + Clone,
        modified: Timestamp,
    ) {
        if state.last.is_some() || !lines.clone().take(2).any(|line| is_json(line.as_ref())) {
            return;
        }
        let (mut trial, mut times) = (TimeState { json_key: 0, ..*state }, Vec::new());
        for line in lines.take(SAMPLE_LINES).filter(|line| is_json(line.as_ref())) {
            let line = line.as_ref();
            let Some(offset) = keys::json_zone(line) else { return };
            let Some(found) = self.search_line(&mut trial, line, modified).0 else { continue };
            if found.stamp.offset != Offset::Unstated {
                return;
            }
            let without = self.try_resolve(&trial, &found.stamp, modified);
            let with = self.try_resolve(&trial, &Stamp { offset, ..found.stamp }, modified);
            times.extend(without.zip(with).map(<[i64; 2]>::from));
        }
        let Some(last) = times.last() else { return };
        let [without, with] = [0, 1].map(|reading| {
            let is_backward =
                |pair: &&[[i64; 2]]| pair[1][reading] - pair[0][reading] < *CLOSE_STEP_S.start();
            let age_s = seconds(modified) - last[reading];
            let ends_with_file = times.len() < SAMPLE_LINES && age_s.abs() <= 60;
            (times.windows(2).filter(is_backward).count(), !ends_with_file, age_s < -CLOCK_ERROR_S)
        });
        if with <= without {
            state.json_key |= keys::WITH_ZONE_KEY;
        }
    }

    fn stamp_in(
        &mut self,
        placement: Placement,
        state: &mut TimeState,
        line: &[u8],
        modified: Timestamp,
    ) -> Option<Stamp> {
        self.directive(state, line);
        let found = self.search_line(state, line, modified).0;
        Some(found.iter().chain(&self.other_dates).find(|found| found.placement() == placement)?.stamp)
    }

    /// Rules out the orders of day, month and year that a later date cannot have. The likeliest of the others
    /// is the one in which the dates take the smallest steps, and end nearest to the file's last change.
    fn choose_order(&mut self, state: &mut TimeState, stamps: &[Stamp], modified: Timestamp) {
        let latest = latest_day(state, modified);
        let dates: Vec<_> = stamps
            .chunk_by(|a, b| a.date == b.date)
            .map(|same_day| self.calendar.readings(same_day[0].date, latest))
            .filter(|readings| readings.iter().any(Option::is_some))
            .collect();
        // A step counts by its size in bits, so that one long gap does not outweigh many short steps.
        let bits =
            |days: i32| (days.unsigned_abs().saturating_add(1)).ilog2() + if days < -1 { 16 } else { 0 };
        let costs = [0, 1, 2].map(|order| {
            let days: Vec<_> = dates.iter().map(|readings| readings[order]).collect::<Option<_>>()?;
            let steps: u32 = days.windows(2).map(|pair| bits(pair[1] - pair[0])).sum();
            let age = day_of(modified) - days.last()?;
            Some((steps + 2 * bits(age), age.abs()))
        });
        if let Some((_, order)) = (0..).zip(costs).filter_map(|(order, cost)| Some((cost?, order))).min() {
            state.likeliest_order = Some(order);
            state.orders_ruled_out =
                (0..3).filter(|&order| costs[order].is_none()).map(|order| 1 << order).sum();
        }
    }

    /// Chooses the day of times with no date, so that the last is in the 24 hours before the file's mtime.
    fn count_days_back(
        &mut self,
        state: &mut TimeState,
        stamps: &[Stamp],
        may_go_on: bool,
        modified: Timestamp,
    ) {
        let is_new = state.last.is_none();
        let Some(first) = self.calendar.resolve(&mut { *state }, &stamps[0], modified) else { return };
        let mut trial = TimeState { last: Some(first), has_had_date: true, ..*state };
        for stamp in stamps {
            trial.last = self.calendar.resolve(&mut trial, stamp, modified).or(trial.last);
        }
        let behind_s = seconds(modified) + DATELESS_AHEAD_S - trial.last.map_or(0, seconds);
        let (days, age_s) = (behind_s.div_euclid(DAY_S), behind_s.rem_euclid(DAY_S) - DATELESS_AHEAD_S);
        // The day is unsafe to guess after a long read, which any number of days may follow, and for times
        // that begin in hour zero, which may count from a program's start. Ending at the file's last change
        // rules out both. A long file passes that time of day daily, so a long read has to end very near it.
        let is_uncertain = may_go_on || state.awaits_day() || stamps[0].second_of_day < 3600;
        if is_new && is_uncertain && age_s.abs() > if may_go_on { 5 } else { CLOCK_ERROR_S } {
            state.is_last_stale = true;
            return;
        }
        if days > 0 || is_new {
            let first_ns = first.as_nanos().saturating_add(days.saturating_mul(DAY_S * SECOND_NS));
            (state.last, state.is_last_stale) = (Some(Timestamp::from_nanos(first_ns)), true);
        }
    }
}

/// Whether the digits after the seconds' comma take so few values that they are a column, such as a status.
fn repeat_their_fractions(stamps: &[Stamp]) -> bool {
    let mut fractions: Vec<_> = stamps.iter().take(SAMPLE_LINES).map(|stamp| stamp.nanos).collect();
    let count = fractions.len();
    fractions.sort_unstable();
    fractions.dedup();
    fractions.len() * 2 <= count || stamps.iter().any(|stamp| !stamp.may_have_column && stamp.nanos == 0)
}
