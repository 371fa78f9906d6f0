//! The time that a line says it was written.

mod calendar;
mod cursor;
mod format;
mod keys;
mod layout;
mod locate;
mod months;
mod stamp;
mod state;
mod study;
mod syntax;
#[cfg(test)]
mod tests;
mod w3c;
mod words;
mod zone;

use calendar::{Calendar, seconds};
use cursor::require;
use format::Format;
use layout::{CLOSE_S, Candidate, Context, Place, RECENT_S, Site, ZONE_ERROR_S};
use locate::{Found, Search};
use stamp::{DAY_S, Date, Offset, Stamp, Style};
use state::Doubt;
pub(crate) use state::FirstTimeState;
pub use state::TimeState;
pub(crate) use syntax::Reader;
use zone::Zone;

use crate::{DecodingError, Timestamp};

/// How far a writer's clock can be ahead of its file system's.
const CLOCK_ERROR_S: i64 = 900;
const BRACKETED_BYTES: usize = 27;

/// Finds the timestamp in a line. One finder serves many streams, each with its own [`TimeState`].
///
/// ```
/// use fishweir_event::{TimeFinder, TimeState, Timestamp};
///
/// let mut finder = TimeFinder::new(None, Some("Europe/Paris"))?;
/// let time = finder.find(&mut TimeState::default(), b"2026-12-30 11:15:02 INFO up", Timestamp::now());
/// assert_eq!(time.unwrap().to_string(), "2026-12-30T10:15:02Z");
/// # Ok::<(), fishweir_event::DecodingError>(())
/// ```
#[derive(Debug)]
pub struct TimeFinder {
    format: Option<Box<Format>>,
    reader: Reader,
    calendar: Calendar,
    /// The last stamp such as `30/Dec/2026:10:15:02 +0100]`. A busy server writes each one many times.
    last_bracketed: Option<([u8; BRACKETED_BYTES], Timestamp)>,
    /// The dates of the latest line that may be only mentioned, and what speaks for each.
    others: Vec<Found>,
    candidates: Vec<Candidate>,
    /// Whether the latest line that was searched has a stamp that cannot be read.
    is_unreadable: bool,
}

impl TimeFinder {
    /// A finder for the strftime `format`, or else for the usual formats. Stamps that state no zone are
    /// in the IANA `zone`, or else in the system's.
    ///
    /// # Errors
    ///
    /// If the format or the zone is not valid.
    pub fn new(format: Option<&str>, zone: Option<&str>) -> Result<Self, DecodingError> {
        let format =
            format.map(Format::new).transpose().map_err(|why| DecodingError::new("time_format", why))?;
        let zone = Zone::new(zone).map_err(|why| DecodingError::new("time_zone", why))?;
        Ok(Self {
            format: format.map(Box::new),
            reader: Reader::default(),
            calendar: Calendar::new(zone),
            last_bracketed: None,
            others: Vec::new(),
            candidates: Vec::new(),
            is_unreadable: false,
        })
    }

    /// The time of `line`, if it has one of its own. `modified` is a moment soon after it was written,
    /// such as its file's mtime or when it was received; it supplies a missing year.
    ///
    /// The result depends only on the arguments, never on other streams' lines.
    #[inline]
    pub fn find(&mut self, state: &mut TimeState, line: &[u8], modified: Timestamp) -> Option<Timestamp> {
        let confirmed = state.layout.confirmed();
        let time = match (confirmed, &self.format) {
            (Some(Place { site: Site::Head, style }), None) => match self.reader.read(line) {
                Some(stamp) if stamp.style == style && style != Style::Clock => {
                    self.calendar.resolve(state, &stamp, modified)
                }
                _ => None,
            },
            (Some(Place { site: Site::Bracket, .. }), None) => self.bracketed(state, line, modified),
            (Some(place), _) => self.in_place(state, place, line, modified),
            _ => None,
        };
        if time.is_some() {
            (state.last, state.has_lapsed, state.layout.rival) = (time, false, None);
            return time;
        }
        // The frames of a stack trace can be most of a log.
        if line.starts_with(b"\t")
            && self.format.is_none()
            && confirmed.is_some_and(|it| it.site == Site::Head)
        {
            state.layout.miss();
            return None;
        }
        self.search(state, line, modified)
    }

    /// Whether `line` has a stamp of its own, even one that cannot be read. It learns as [`find`](Self::find) does.
    #[inline]
    pub(crate) fn is_stamped(&mut self, state: &mut TimeState, line: &[u8], modified: Timestamp) -> bool {
        self.is_unreadable = false;
        self.find(state, line, modified).is_some() || self.is_unreadable
    }

    /// The time of a line that has a dated stamp in the stream's `place`, if that takes no search.
    #[inline(never)]
    fn in_place(
        &mut self,
        state: &mut TimeState,
        place: Place,
        line: &[u8],
        modified: Timestamp,
    ) -> Option<Timestamp> {
        let stamp = match (place.site, &self.format) {
            (Site::Head, Some(format)) if !locate::is_indented(line) => format.read(line)?,
            (Site::TimeKey, None) => keys::usual_json(&mut self.reader, state.json_key, line, modified)?,
            (Site::Word { index, after: 0 }, None) => {
                let stamp = self.reader.read(locate::after_words(line, index)?)?;
                Some(stamp).filter(|stamp| !self.is_ahead(state, stamp, modified))?
            }
            _ => return None,
        };
        require(stamp.style == place.style && stamp.style != Style::Clock)?;
        self.calendar.resolve(state, &stamp, modified)
    }

    /// The time of a line that is like the access-log line before it.
    #[inline]
    fn bracketed(&mut self, state: &mut TimeState, line: &[u8], modified: Timestamp) -> Option<Timestamp> {
        let text = locate::after_bracket(line)?;
        let whole = text.first_chunk::<BRACKETED_BYTES>();
        if let Some((last, time)) = &self.last_bracketed
            && Some(last) == whole
        {
            return Some(*time);
        }
        let stamp = self.reader.read(text).filter(|stamp| stamp.style == Style::AccessLog)?;
        let time = self.calendar.resolve(state, &stamp, modified)?;
        // Only a stamp that leaves nothing open means the same in every stream.
        if let (
            Date::Days(_),
            Offset::Seconds(_),
            Some(whole @ [.., b'+' | b'-', _, _, _, b'0'..=b'9', b']']),
        ) = (stamp.date, stamp.offset, whole)
        {
            self.last_bracketed = Some((*whole, time));
        }
        Some(time)
    }

    /// The time of the stamp that `text` begins with, whatever follows it. A configured format is not used.
    /// What could be something else, such as a whole number, has to be within a day of `modified`.
    #[inline]
    pub fn read(&mut self, state: &mut TimeState, text: &[u8], modified: Timestamp) -> Option<Timestamp> {
        let (stamp, is_plain) = match self.reader.read(text) {
            Some(stamp) if stamp.date == Date::Missing => return None,
            Some(stamp) => (stamp, !stamp.style.is_weak()),
            None => syntax::epoch(text).and_then(|it| Some((Stamp::from_epoch(it.0, it.1)?, it.2)))?,
        };
        let time = self.calendar.resolve(state, &stamp, modified)?;
        (is_plain || (seconds(time) - seconds(modified)).abs() <= ZONE_ERROR_S).then_some(time)
    }

    fn search(&mut self, state: &mut TimeState, line: &[u8], modified: Timestamp) -> Option<Timestamp> {
        if let Some(stamp) = self.directive(state, line) {
            return self.accept(state, &stamp, modified);
        }
        let (found, has_bad_value) = self.locate(state, line, modified);
        match found {
            Some(usual) if Some(usual.place()) == state.layout.learned.place => {
                if !usual.is_own && state.awaits_day() {
                    state.doubt(Doubt::Dateless);
                    self.is_unreadable = true;
                    return None;
                }
                if !usual.is_own && self.refutes_place(state, &usual.stamp, modified) {
                    return self.go_without(state, line, false, false);
                }
                let last = state.last;
                if (usual.is_own || !self.is_ahead(state, &usual.stamp, modified))
                    && let Some(time) = self.accept(state, &usual.stamp, modified)
                {
                    // Asking afterwards costs an ordinary line one comparison.
                    if time > modified
                        && self.is_yet_to_come(&TimeState { last, ..*state }, line, usual, modified)
                    {
                        state.last = last;
                        return self.go_without(state, line, true, false);
                    }
                    state.layout.hit();
                    return Some(time);
                }
            }
            None if self.others.is_empty() => return self.go_without(state, line, has_bad_value, false),
            _ => {}
        }
        self.judge(state, line, modified, found, has_bad_value)
    }

    /// The time of a line whose dates, `found` and `others`, are not simply what the stream's lines have.
    #[inline(never)]
    fn judge(
        &mut self,
        state: &mut TimeState,
        line: &[u8],
        modified: Timestamp,
        found: Option<Found>,
        has_bad_value: bool,
    ) -> Option<Timestamp> {
        if let Some(found) = found
            && self.is_yet_to_come(state, line, found, modified)
        {
            return self.go_without(state, line, false, true);
        }
        let learned = state.layout.learned.place;
        let usual = found.iter().chain(&self.others).find(|found| Some(found.place()) == learned).copied();
        let stamp = match (found, usual) {
            (Some(own @ Found { is_own: true, .. }), _) => self.judge_own(state, own, modified),
            (None, Some(usual)) if self.refutes_place(state, &usual.stamp, modified) => {
                return self.go_without(state, line, false, false);
            }
            (_, Some(usual)) if !self.is_ahead(state, &usual.stamp, modified) => {
                Some(usual.stamp).inspect(|_| state.layout.hit())
            }
            _ if self.others.is_empty() => None,
            _ if state.is_received => self.format.as_ref().map(|_| self.others[0].stamp),
            _ => {
                self.weigh(state, line, modified);
                let chosen = state.layout.choose(&self.candidates, state.last.map(seconds));
                chosen.map(|index| self.others[index].stamp)
            }
        };
        let has_bad_stamp = has_bad_value || stamp.is_some() || usual.is_some();
        let time = stamp.and_then(|stamp| self.accept(state, &stamp, modified));
        time.or_else(|| self.go_without(state, line, has_bad_stamp, found.is_some()))
    }

    #[inline]
    fn directive(&mut self, state: &mut TimeState, line: &[u8]) -> Option<Stamp> {
        (line.starts_with(b"#") && self.format.is_none())
            .then(|| w3c::directive(&mut self.reader, state, line))?
    }

    /// The stamp that is plainly the line's own or lies in the learned place, and whether a time key has
    /// something else under it. The line's other dates are left in `others`.
    #[inline(always)]
    fn locate(&mut self, state: &mut TimeState, line: &[u8], modified: Timestamp) -> (Option<Found>, bool) {
        self.others.clear();
        if let Some(format) = &self.format {
            return match format.locate(line) {
                Some(loose) if !loose.is_own => {
                    self.others.push(loose);
                    (None, false)
                }
                own => (own, false),
            };
        }
        let (reader, others) = (&mut self.reader, &mut self.others);
        let mut search = Search { reader, line, modified, others, is_unreadable: false };
        let found = search.run(state);
        // In a document that a line quotes, `time` may as well be a duration.
        let has_time_key = || state.layout.learned.place.is_some_and(|place| place.site == Site::TimeKey);
        (found, search.is_unreadable && has_time_key())
    }

    /// Whether a date after a level or a tag is too late to be the line's own, and so begins its message.
    #[inline(never)]
    fn is_yet_to_come(&mut self, state: &TimeState, line: &[u8], found: Found, modified: Timestamp) -> bool {
        found.is_own
            && found.site == Site::Head
            && locate::follows_tag(line, &found)
            && self.is_ahead(state, &found.stamp, modified)
    }

    #[inline(always)]
    fn accept(&mut self, state: &mut TimeState, stamp: &Stamp, modified: Timestamp) -> Option<Timestamp> {
        let time = self.calendar.resolve(state, stamp, modified)?;
        state.has_had_date |= stamp.date != Date::Missing;
        if !state.has_had_date && self.format.is_none() {
            state.doubt(Doubt::Dateless);
        }
        state.set_last(time);
        Some(time)
    }

    /// A date that turns out to be only mentioned must teach the stream nothing, so this works on a copy.
    fn try_out(&mut self, state: &TimeState, stamp: &Stamp, modified: Timestamp) -> Option<i64> {
        self.calendar.resolve(&mut { *state }, stamp, modified).map(seconds)
    }

    /// Whether `stamp` is later than both the file's last change and the stamp before it.
    fn is_ahead(&mut self, state: &TimeState, stamp: &Stamp, modified: Timestamp) -> bool {
        let latest_s = seconds(state.last.map_or(modified, |last| last.max(modified))) + ZONE_ERROR_S;
        let may_be = !matches!(stamp.date, Date::Days(day) if i64::from(day) < latest_s.div_euclid(DAY_S));
        may_be
            && self.format.is_none()
            && self.try_out(state, stamp, modified).is_some_and(|time_s| time_s > latest_s)
    }

    /// Gives up a place that only a line or two vouch for, if its next date neither follows theirs nor fits the
    /// file's age.
    #[inline]
    fn refutes_place(&mut self, state: &mut TimeState, stamp: &Stamp, modified: Timestamp) -> bool {
        let is_tentative = state.layout.confirmed().is_none() && self.format.is_none();
        let Some(last_s) = state.last.filter(|_| is_tentative).map(seconds) else { return false };
        let is_stray = self.try_out(state, stamp, modified).is_some_and(|time_s| {
            !CLOSE_S.contains(&(time_s - last_s)) && !RECENT_S.contains(&(seconds(modified) - time_s))
        });
        if is_stray {
            state.layout.give_up();
            state.has_lapsed = true;
        }
        is_stray
    }

    fn judge_own(&mut self, state: &mut TimeState, found: Found, modified: Timestamp) -> Option<Stamp> {
        // What no calendar has is refused later, as unreadable.
        let Some(time_s) = self.try_out(state, &found.stamp, modified) else { return Some(found.stamp) };
        let (place, age_s) = (found.place(), seconds(modified) - time_s);
        let candidate = Candidate {
            place,
            time_s,
            age_s,
            context: Context::Header,
            is_nested: false,
            may_be_id: false,
            has_fraction: false,
        };
        // Brackets, a priority or a level before a stamp show a log's line, and no row.
        let is_accepted = state.layout.accepts_own(candidate, state.last.map(seconds), found.at == 0);
        if !is_accepted && found.site != Site::TimeKey {
            state.doubt(Doubt::Stray);
        }
        is_accepted.then_some(found.stamp)
    }

    /// Makes a candidate of each of `others`, and leaves out those that cannot be the time.
    fn weigh(&mut self, state: &TimeState, line: &[u8], modified: Timestamp) {
        self.candidates.clear();
        let mut others = std::mem::take(&mut self.others);
        others.retain(|found| {
            let Some(time_s) = self.try_out(state, &found.stamp, modified) else { return false };
            let (age_s, context) = match self.format {
                // The user has said what a stamp looks like.
                Some(_) => (0, Context::Header),
                None => (seconds(modified) - time_s, locate::context(line, found)),
            };
            // With its zone stated, only a wrong clock could put a line's own time after the file's.
            if age_s < -CLOCK_ERROR_S && matches!(found.stamp.offset, Offset::Seconds(_))
                || self.format.is_none() && locate::is_in_query(line, found)
            {
                return false;
            }
            // `00:00:07` is as often the time since a program's start, so it cannot show where stamps are.
            // Nor can `01:00:07`, after lines that were passed over.
            let may_be_elapsed = found.stamp.style == Style::Clock
                && (found.stamp.second_of_day < 3600 || state.layout.misses > 0);
            if may_be_elapsed && !state.has_stamps() && age_s.abs() > CLOCK_ERROR_S {
                return false;
            }
            self.candidates.push(Candidate {
                place: found.place(),
                time_s,
                age_s,
                context,
                is_nested: found.is_nested,
                may_be_id: locate::may_be_id(line, found),
                has_fraction: found.stamp.nanos != 0,
            });
            true
        });
        self.others = others;
    }

    /// Settles whether a line with no time can take that of the line before. It always returns `None`.
    #[inline]
    fn go_without(
        &mut self,
        state: &mut TimeState,
        line: &[u8],
        has_bad_stamp: bool,
        has_stray: bool,
    ) -> Option<Timestamp> {
        require(!line.starts_with(b"#"))?;
        state.layout.miss();
        let Some(place) = state.layout.learned.place else {
            if self.format.is_some() {
                state.doubt(Doubt::Format);
            }
            return None;
        };
        require(!locate::is_indented(line))?;
        let readable = self.others.first().map(|found| found.at);
        let looks_stamped =
            || !has_stray && !locate::is_json(line) && locate::has_unreadable_stamp(line, place, readable);
        self.is_unreadable = has_bad_stamp || looks_stamped();
        if self.is_unreadable {
            state.doubt(Doubt::Unreadable);
        }
        // One date in mid-line may have been only mentioned, and must not spread.
        let is_tentative = state.layout.learned.lines == 1
            && !matches!(place.site, Site::Head | Site::Bracket | Site::TimeKey);
        state.has_lapsed |= self.is_unreadable || is_tentative && self.format.is_none();
        None
    }
}
