//! Where a stream keeps its stamps, learned a line at a time, and so which date in a line is its own.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::stamp::{DAY_S, Style};

/// How many lines must have a stamp in one place for that place to be trusted over others.
pub(super) const CONFIRMED_LINES: u8 = 3;
/// How many it takes, with no stamp in the trusted place between them, to trust another instead. A message
/// can hold a few rows with dates.
const DISPLACING_LINES: u8 = 8;
/// The most lines between two stamps that vouch for each other.
const GAP_LINES: u8 = 32;
/// The most lines, such as a title and a header, before a stamp that is believed with no other to vouch for it.
const HEADER_LINES: u8 = 3;
/// How many lines with no stamp are searched for every spelling.
const SEARCHED_LINES: u8 = 8;
/// How far from the truth a stamp can be by being read in the wrong zone.
pub(super) const ZONE_ERROR_S: i64 = 26 * 3600;
/// The steps from one stamp of a log to the next.
pub(super) const STEADY_S: RangeInclusive<i64> = -DAY_S..=92 * DAY_S;
/// The steps of a log that is in order and busy, which dates in messages seldom take by chance.
pub(super) const CLOSE_S: RangeInclusive<i64> = -60..=3600;
/// How long before a file's last change its lines are if it has not been copied or kept for long.
pub(super) const RECENT_S: RangeInclusive<i64> = -ZONE_ERROR_S..=7 * DAY_S;

/// Stored in a stream's state: add only at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Site {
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

impl Site {
    pub(super) fn key(name: &[u8], is_nested: bool) -> Self {
        Self::Key(xxh3_64(name) as u16 ^ u16::from(is_nested))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Place {
    pub(super) style: Style,
    pub(super) site: Site,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Tally {
    pub(super) place: Option<Place>,
    pub(super) lines: u8,
}

/// How likely the text around a date makes it that it is the line's own, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Context {
    /// After what a header holds, such as hosts and ids, or under a key that says `timestamp`.
    Header,
    /// After one plain word or another key, or a bare number.
    Label,
    /// In what reads as a sentence.
    Sentence,
}

/// A date in a line, with what speaks for its being the line's own.
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub(super) place: Place,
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
        RECENT_S.contains(&self.age_s)
    }

    /// Whether it is the moment of the file's last change.
    fn is_current(&self) -> bool {
        self.age_s.abs() <= 300
    }

    /// A line that comes alone was written at the file's last change. Further off, nearness shows nothing.
    fn minutes_from_last_change(&self) -> i64 {
        if self.is_current() { self.age_s.abs() / 60 } else { i64::MAX }
    }

    /// Whether it fits the file's age well enough to be believed with no other line to vouch for it.
    pub(super) fn fits_alone(&self) -> bool {
        match self.context {
            Context::Header => self.age_s >= -ZONE_ERROR_S,
            Context::Label => self.is_recent(),
            Context::Sentence => self.is_current(),
        }
    }

    /// Whether it fits well enough to be believed if other lines do. A copied log is much newer than its lines,
    /// but ids count up as steadily as epochs do, and so do the dates that a list is sorted by.
    pub(super) fn fits_with_others(&self) -> bool {
        let is_doubtful = self.context == Context::Sentence || self.may_be_id;
        self.age_s >= -ZONE_ERROR_S && (!is_doubtful || self.age_s <= 366 * DAY_S)
    }

    /// Of a line's candidates the least is the best, and of equal ones the first.
    pub(super) fn rank(&self) -> impl Ord + use<> {
        (!self.is_recent(), self.is_nested, self.context)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Layout {
    pub(super) learned: Tally,
    /// Another place, which takes over if it goes on appearing while no stamp in the learned one does.
    pub(super) rival: Option<Rival>,
    /// The lines with no stamp so far, up to 255, not counting comments.
    pub(super) misses: u8,
    /// Whether the first lines were seen together, so that one date alone is no longer evidence.
    pub(super) is_studied: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Rival {
    place: Place,
    lines: u8,
    time_s: i64,
    /// The lines since its last stamp.
    gap: u8,
}

impl Layout {
    #[inline]
    pub(super) fn confirmed(&self) -> Option<Place> {
        self.learned.place.filter(|_| self.learned.lines >= CONFIRMED_LINES)
    }

    /// Whether it is worth looking for the spellings that have no colon, which takes many times longer.
    #[inline]
    pub(super) fn needs_deep_search(&self) -> bool {
        match self.confirmed() {
            Some(Place { site: Site::Head | Site::Bracket | Site::TimeKey, .. }) => false,
            Some(_) => true,
            None => self.misses < SEARCHED_LINES,
        }
    }

    /// Counts a stamp in the learned place.
    #[inline]
    pub(super) fn hit(&mut self) {
        (self.learned.lines, self.rival) = (CONFIRMED_LINES.min(self.learned.lines.saturating_add(1)), None);
    }

    /// Forgets the learned place, whose dates have turned out to be no clock.
    pub(super) fn give_up(&mut self) {
        *self = Self { misses: self.misses.max(SEARCHED_LINES), is_studied: true, ..Self::default() };
    }

    /// Counts a line with no stamp.
    #[inline]
    pub(super) fn miss(&mut self) {
        self.misses = self.misses.saturating_add(1);
        if let Some(rival) = &mut self.rival {
            rival.gap = rival.gap.saturating_add(1);
        }
    }

    /// Whether a stamp where no message could put one, but not in the learned place, is the line's own. It is,
    /// so that a file can mix formats, unless it is out of step and `may_be_quoted`: then it is in a row or a
    /// document that the line before quotes.
    pub(super) fn accepts_own(
        &mut self,
        candidate: Candidate,
        last_s: Option<i64>,
        may_be_quoted: bool,
    ) -> bool {
        let Candidate { place, time_s, age_s, .. } = candidate;
        let is_out_of_step = last_s.filter(|_| may_be_quoted).is_some_and(|last_s| {
            time_s < last_s - ZONE_ERROR_S || age_s < -ZONE_ERROR_S && time_s > last_s + ZONE_ERROR_S
        });
        let is_document = place.site == Site::TimeKey
            && self.learned.place.is_some_and(|learned| learned.site != Site::TimeKey);
        if self.confirmed().is_none() && !(is_document && is_out_of_step) {
            (self.learned, self.rival) = (Tally { place: Some(place), lines: 1 }, None);
            return true;
        }
        self.challenge(candidate, true) || !is_out_of_step
    }

    /// Which of the dates in the middle of a line is its own, if none of them is in the learned place.
    pub(super) fn choose(&mut self, candidates: &[Candidate], last_s: Option<i64>) -> Option<usize> {
        let best = |test: &dyn Fn(&Candidate) -> bool| {
            let passing = candidates.iter().enumerate().filter(|(_, candidate)| test(candidate));
            passing.min_by_key(|(_, candidate)| candidate.rank()).map(|(index, _)| index)
        };
        if self.learned.lines == 0
            && !self.is_studied
            && self.misses <= HEADER_LINES
            && let Some((index, _)) = (candidates.iter().enumerate())
                .filter(|(_, it)| it.fits_alone())
                .min_by_key(|(_, it)| (it.rank(), it.minutes_from_last_change()))
        {
            (self.learned, self.rival) = (Tally { place: Some(candidates[index].place), lines: 1 }, None);
            return Some(index);
        }
        if let Some(index) = best(&|candidate| self.has_shifted(candidate, last_s)) {
            self.rival = None;
            return Some(index);
        }
        let is_onward = |it: &Candidate| {
            let earliest_s =
                last_s.filter(|_| self.confirmed().is_some()).map(|last_s| last_s - ZONE_ERROR_S);
            it.fits_with_others() && earliest_s.is_none_or(|earliest_s| it.time_s >= earliest_s)
        };
        let is_rival = |it: &Candidate| self.rival.is_some_and(|rival| rival.place == it.place);
        let index = best(&|it| is_onward(it) && is_rival(it)).or_else(|| best(&is_onward))?;
        self.challenge(candidates[index], false).then_some(index)
    }

    /// The words before a stamp can vary in number, but then it looks the same and follows the one before.
    fn has_shifted(&self, candidate: &Candidate, last_s: Option<i64>) -> bool {
        let (Some(learned), Some(last_s)) = (self.learned.place, last_s) else { return false };
        let is_alike = match (learned.site, candidate.place.site) {
            (Site::Word { index, after }, Site::Word { index: now, after: now_after }) => {
                after == now_after && index.abs_diff(now) <= 4
            }
            (Site::Column(_), Site::Column(_)) => true,
            // Another logger that writes to the same stream may leave out the date.
            (_, Site::Head) => return CLOSE_S.contains(&(candidate.time_s - last_s)),
            _ => false,
        };
        let most_s = if candidate.context == Context::Sentence { 3600 } else { *STEADY_S.end() };
        is_alike
            && learned.style == candidate.place.style
            && (-60..most_s).contains(&(candidate.time_s - last_s))
            && candidate.age_s >= -ZONE_ERROR_S
    }

    /// Counts a stamp for the rival place, and returns whether that has now taken over.
    fn challenge(&mut self, candidate: Candidate, is_own: bool) -> bool {
        let Candidate { place, time_s, .. } = candidate;
        let is_doubtful = !is_own && !candidate.is_current();
        let steps_s = if is_doubtful { CLOSE_S } else { STEADY_S };
        // In a long stream, some three dates will be in order sooner or later.
        let may_be_chance = is_doubtful && self.misses >= SEARCHED_LINES;
        let before = self.rival.filter(|rival| {
            rival.place == place && rival.gap <= GAP_LINES && steps_s.contains(&(time_s - rival.time_s))
        });
        // A date that never moves, such as that of a build, is no clock.
        let counts = |rival: Rival| is_own || rival.time_s != time_s || candidate.fits_alone();
        let lines = before.map_or(1, |rival| rival.lines.saturating_add(counts(rival).into()));
        let has_won = lines
            >= if self.confirmed().is_some() || may_be_chance { DISPLACING_LINES } else { CONFIRMED_LINES };
        self.rival = (!has_won).then_some(Rival { place, lines, time_s, gap: 0 });
        if has_won {
            self.learned = Tally { place: Some(place), lines: CONFIRMED_LINES };
        }
        has_won
    }
}
