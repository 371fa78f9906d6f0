//! Learns, a line at a time, where a stream's lines have their timestamp. That tells a line's own time from a
//! date that its message only mentions.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::stamp::{DAY_S, Style};

/// How many lines must have a timestamp in one placement to confirm that placement.
pub(super) const CONFIRMED_LINES: u8 = 3;
/// How many lines in a row must use another placement to replace a confirmed one. This is larger because a
/// message can quote a few rows that have dates.
const REPLACING_LINES: u8 = 8;
/// The most lines between two timestamps that count as evidence for the same placement.
const GAP_LINES: u8 = 32;
/// The most lines, such as a title and a header, before a first timestamp that is accepted on its own.
const HEADER_LINES: u8 = 3;
/// After this many lines with no timestamp, the slow search for every format is given up.
const SEARCHED_LINES: u8 = 8;
/// The largest error that reading a timestamp in the wrong zone can cause.
pub(super) const ZONE_ERROR_S: i64 = 26 * 3600;
/// The plausible differences between one timestamp of a log and the next.
pub(super) const PLAUSIBLE_STEP_S: RangeInclusive<i64> = -DAY_S..=92 * DAY_S;
/// The differences in a busy, ordered log. Dates in messages are seldom this close by chance.
pub(super) const CLOSE_STEP_S: RangeInclusive<i64> = -60..=3600;
/// The plausible ages of a line, before its file's last change, if the file is not an old log or a copy.
pub(super) const RECENT_AGE_S: RangeInclusive<i64> = -ZONE_ERROR_S..=7 * DAY_S;

/// Where in a line a timestamp is. Stored in a stream's state: add variants only at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Location {
    /// After nothing but a priority, a level, a process id, colours and bracketed tags.
    Head,
    /// In an access log's brackets.
    Bracket,
    /// Under one of the usual time keys, or in W3C columns.
    TimeKey,
    /// Under the key with this hash.
    Key(u16),
    /// After `index` words, and after the punctuation in `after` if that is not zero.
    Word { index: u8, after: u8 },
    /// After this many commas, semicolons, tabs or bars.
    Column(u8),
    /// Anywhere in an indented line, with no key.
    Indented,
}

impl Location {
    pub(super) fn key(name: &[u8], is_nested: bool) -> Self {
        Self::Key(xxh3_64(name) as u16 ^ u16::from(is_nested))
    }
}

/// The format of a timestamp, and where in the line it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Placement {
    pub(super) style: Style,
    #[serde(rename = "site")]
    pub(super) location: Location,
}

/// A placement, and how many lines have had their timestamp there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct PlacementCount {
    #[serde(rename = "place")]
    pub(super) placement: Option<Placement>,
    pub(super) lines: u8,
}

/// What precedes a date, from the most to the least likely to mean that the date is the line's own time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Context {
    /// What a log line's header has, such as hosts and ids, or a key that contains `timestamp`.
    Header,
    /// One plain word or some other key. A bare number is ranked here too.
    Label,
    /// What reads as a sentence.
    Sentence,
}

/// A date in a line, with the evidence that it is the line's own time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub(super) placement: Placement,
    pub(super) time_s: i64,
    /// How long before the file's last change it is.
    pub(super) age_s: i64,
    pub(super) context: Context,
    pub(super) is_nested: bool,
    pub(super) may_be_id: bool,
    pub(super) has_fraction: bool,
}

impl Candidate {
    pub(super) fn is_recent(&self) -> bool {
        RECENT_AGE_S.contains(&self.age_s)
    }

    /// Whether the date is within five minutes of the file's last change.
    fn is_current(&self) -> bool {
        self.age_s.abs() <= 300
    }

    /// A line that is read alone was written at the file's last change, so the nearer date is the better one.
    /// Beyond five minutes, nearness is no evidence.
    fn minutes_from_last_change(&self) -> i64 {
        if self.is_current() { self.age_s.abs() / 60 } else { i64::MAX }
    }

    /// Whether the date fits the file's age well enough to be accepted with no evidence from other lines.
    pub(super) fn fits_alone(&self) -> bool {
        match self.context {
            Context::Header => self.age_s >= -ZONE_ERROR_S,
            Context::Label => self.is_recent(),
            Context::Sentence => self.is_current(),
        }
    }

    /// Whether the date can be accepted if other lines agree. It may be old, as in a copied log. But ids and
    /// the dates of a sorted list rise steadily too, so those must be under a year old.
    pub(super) fn fits_with_others(&self) -> bool {
        let is_uncertain = self.context == Context::Sentence || self.may_be_id;
        self.age_s >= -ZONE_ERROR_S && (!is_uncertain || self.age_s <= 366 * DAY_S)
    }

    /// The sort key of a line's candidates. The least is the best, and of equal ones the first.
    pub(super) fn rank(&self) -> impl Ord + use<> {
        (!self.is_recent(), self.is_nested, self.context)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Learner {
    pub(super) learned: PlacementCount,
    /// Another placement, which takes over if it keeps appearing while the learned one does not.
    #[serde(rename = "rival")]
    pub(super) challenger: Option<Challenger>,
    /// The lines with no timestamp so far, up to 255, not counting comments.
    pub(super) misses: u8,
    /// Whether the first lines were sampled together, after which a single date is no longer enough evidence.
    #[serde(rename = "is_studied")]
    pub(super) is_sampled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Challenger {
    #[serde(rename = "place")]
    placement: Placement,
    lines: u8,
    time_s: i64,
    /// The lines since its last timestamp.
    gap: u8,
}

impl Learner {
    #[inline]
    pub(super) fn confirmed(&self) -> Option<Placement> {
        self.learned.placement.filter(|_| self.learned.lines >= CONFIRMED_LINES)
    }

    /// Whether to look for the formats that have no colon, which takes many times longer.
    #[inline]
    pub(super) fn needs_deep_search(&self) -> bool {
        match self.confirmed() {
            Some(Placement { location: Location::Head | Location::Bracket | Location::TimeKey, .. }) => false,
            Some(_) => true,
            None => self.misses < SEARCHED_LINES,
        }
    }

    /// Counts a timestamp in the learned placement.
    #[inline]
    pub(super) fn hit(&mut self) {
        (self.learned.lines, self.challenger) =
            (CONFIRMED_LINES.min(self.learned.lines.saturating_add(1)), None);
    }

    /// Forgets the learned placement, whose dates have turned out not to be the lines' times.
    pub(super) fn give_up(&mut self) {
        *self = Self { misses: self.misses.max(SEARCHED_LINES), is_sampled: true, ..Self::default() };
    }

    /// Counts a line with no timestamp.
    #[inline]
    pub(super) fn miss(&mut self) {
        self.misses = self.misses.saturating_add(1);
        if let Some(challenger) = &mut self.challenger {
            challenger.gap = challenger.gap.saturating_add(1);
        }
    }

    /// Whether to accept a [certain](super::search::DateMatch::is_certain) timestamp that is not in the
    /// learned placement. It is accepted, so that a file can mix formats, unless it is out of sequence and
    /// `may_be_quoted`. Then it belongs to a row or a document that the previous line quotes.
    pub(super) fn accepts_certain(
        &mut self,
        candidate: Candidate,
        last_s: Option<i64>,
        may_be_quoted: bool,
    ) -> bool {
        let Candidate { placement, time_s, age_s, .. } = candidate;
        let is_out_of_step = last_s.filter(|_| may_be_quoted).is_some_and(|last_s| {
            time_s < last_s - ZONE_ERROR_S || age_s < -ZONE_ERROR_S && time_s > last_s + ZONE_ERROR_S
        });
        let is_document = placement.location == Location::TimeKey
            && self.learned.placement.is_some_and(|learned| learned.location != Location::TimeKey);
        if self.confirmed().is_none() && !(is_document && is_out_of_step) {
            (self.learned, self.challenger) = (PlacementCount { placement: Some(placement), lines: 1 }, None);
            return true;
        }
        self.challenge(candidate, true) || !is_out_of_step
    }

    /// Chooses the line's time among the dates in its middle, when none of them is in the learned placement.
    pub(super) fn choose(&mut self, candidates: &[Candidate], last_s: Option<i64>) -> Option<usize> {
        let best = |test: &dyn Fn(&Candidate) -> bool| {
            let passing = candidates.iter().enumerate().filter(|(_, candidate)| test(candidate));
            passing.min_by_key(|(_, candidate)| candidate.rank()).map(|(index, _)| index)
        };
        if self.learned.lines == 0
            && !self.is_sampled
            && self.misses <= HEADER_LINES
            && let Some((index, _)) = (candidates.iter().enumerate())
                .filter(|(_, it)| it.fits_alone())
                .min_by_key(|(_, it)| (it.rank(), it.minutes_from_last_change()))
        {
            (self.learned, self.challenger) =
                (PlacementCount { placement: Some(candidates[index].placement), lines: 1 }, None);
            return Some(index);
        }
        if let Some(index) = best(&|candidate| self.has_shifted(candidate, last_s)) {
            self.challenger = None;
            return Some(index);
        }
        let is_onward = |it: &Candidate| {
            let earliest_s =
                last_s.filter(|_| self.confirmed().is_some()).map(|last_s| last_s - ZONE_ERROR_S);
            it.fits_with_others() && earliest_s.is_none_or(|earliest_s| it.time_s >= earliest_s)
        };
        let is_challenger =
            |it: &Candidate| self.challenger.is_some_and(|challenger| challenger.placement == it.placement);
        let index = best(&|it| is_onward(it) && is_challenger(it)).or_else(|| best(&is_onward))?;
        self.challenge(candidates[index], false).then_some(index)
    }

    /// Whether `candidate` is the usual timestamp after a different number of words or columns. It then has
    /// the same format, and follows the previous timestamp.
    fn has_shifted(&self, candidate: &Candidate, last_s: Option<i64>) -> bool {
        let (Some(learned), Some(last_s)) = (self.learned.placement, last_s) else { return false };
        let is_alike = match (learned.location, candidate.placement.location) {
            (Location::Word { index, after }, Location::Word { index: now, after: now_after }) => {
                after == now_after && index.abs_diff(now) <= 4
            }
            (Location::Column(_), Location::Column(_)) => true,
            // Another logger that writes to the same stream may leave out the date.
            (_, Location::Head) => return CLOSE_STEP_S.contains(&(candidate.time_s - last_s)),
            _ => false,
        };
        let most_s = if candidate.context == Context::Sentence { 3600 } else { *PLAUSIBLE_STEP_S.end() };
        is_alike
            && learned.style == candidate.placement.style
            && (-60..most_s).contains(&(candidate.time_s - last_s))
            && candidate.age_s >= -ZONE_ERROR_S
    }

    /// Counts a timestamp for the challenger, and returns whether that has replaced the learned placement.
    fn challenge(&mut self, candidate: Candidate, is_certain: bool) -> bool {
        let Candidate { placement, time_s, .. } = candidate;
        let is_uncertain = !is_certain && !candidate.is_current();
        let steps_s = if is_uncertain { CLOSE_STEP_S } else { PLAUSIBLE_STEP_S };
        // In a long stream, three unrelated dates will sooner or later be in order by chance.
        let may_be_chance = is_uncertain && self.misses >= SEARCHED_LINES;
        let before = self.challenger.filter(|challenger| {
            challenger.placement == placement
                && challenger.gap <= GAP_LINES
                && steps_s.contains(&(time_s - challenger.time_s))
        });
        // A date that never changes, such as that of a build, is not the lines' time.
        let counts =
            |challenger: Challenger| is_certain || challenger.time_s != time_s || candidate.fits_alone();
        let lines = before.map_or(1, |challenger| challenger.lines.saturating_add(counts(challenger).into()));
        let has_won = lines
            >= if self.confirmed().is_some() || may_be_chance { REPLACING_LINES } else { CONFIRMED_LINES };
        self.challenger = (!has_won).then_some(Challenger { placement, lines, time_s, gap: 0 });
        if has_won {
            self.learned = PlacementCount { placement: Some(placement), lines: CONFIRMED_LINES };
        }
        has_won
    }
}
