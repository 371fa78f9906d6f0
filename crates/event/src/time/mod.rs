//! The time that a line says it was written.

mod calendar;
mod cursor;
mod format;
mod keys;
mod locate;
mod stamp;
mod syntax;
#[cfg(test)]
mod tests;
mod words;
mod zone;

use serde::{Deserialize, Serialize};

use calendar::{Calendar, seconds};
use format::Format;
use locate::{Found, INDENTED, Site};
use stamp::{Date, Offset, Style};
pub(crate) use syntax::Reader;
use zone::Zone;

use crate::{DecodingError, Timestamp};

/// How many lines must have a stamp in one place for that place to be trusted over others.
const CONFIRMED_LINES: u8 = 3;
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
        })
    }

    /// The time of `line`, if it has one of its own. `modified` is a moment soon after it was written,
    /// such as its file's mtime or when it was received; it supplies a missing year.
    ///
    /// The result depends only on the arguments, never on other streams' lines.
    #[inline]
    pub fn find(&mut self, state: &mut TimeState, line: &[u8], modified: Timestamp) -> Option<Timestamp> {
        if self.format.is_none() {
            if state.style == Some(Style::AccessLog) {
                if let Some(time) = self.bracketed(state, line, modified) {
                    state.accept_own(Style::AccessLog, time);
                    return Some(time);
                }
            } else if let Some(stamp) = self.reader.read(line) {
                let time = self.calendar.resolve(state, &stamp, modified)?;
                state.accept_own(stamp.style, time);
                return Some(time);
            }
        }
        self.search(state, line, modified)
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

    /// The time of the stamp that `text` begins with, whatever follows it. A configured format is not
    /// used, and neither are epochs.
    pub fn read(&mut self, state: &mut TimeState, text: &[u8], modified: Timestamp) -> Option<Timestamp> {
        let stamp = self.reader.read(text)?;
        let time = self.calendar.resolve(state, &stamp, modified)?;
        state.accept_own(stamp.style, time);
        Some(time)
    }

    fn search(&mut self, state: &mut TimeState, line: &[u8], modified: Timestamp) -> Option<Timestamp> {
        let found = match &self.format {
            Some(format) => format.locate(line),
            None => locate::search(&mut self.reader, state, line, modified),
        };
        let Some(Found { stamp, site }) = found else {
            if self.format.is_some() && state.style.is_none() && !line.starts_with(b"#") {
                state.doubt(Doubt::Format);
            }
            return None;
        };
        // A date that turns out to be only mentioned must teach the stream nothing.
        let mut trial = *state;
        let time = self.calendar.resolve(&mut trial, &stamp, modified)?;
        match site {
            Site::Own => trial.accept_own(stamp.style, time),
            Site::Loose { words } if trial.accept_loose(Place { style: stamp.style, words }, time) => {}
            Site::Loose { .. } => {
                state.rival = trial.rival;
                return None;
            }
        }
        *state = trial;
        Some(time)
    }
}

/// What a stream's lines so far have shown about its timestamps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeState {
    last: Option<Timestamp>,
    style: Option<Style>,
    /// Where the stream keeps its stamps, if that is in the middle of its lines.
    learned: Tally,
    /// Another such place, which takes over if it goes on appearing while no accepted stamp does.
    rival: Tally,
    json_key: u8,
    /// A bit each for day-month-year, month-day-year and year-month-day.
    orders_ruled_out: u8,
    is_utc: bool,
    /// A bit for each [`Doubt`] that has arisen, and for each that has been reported.
    doubts: u8,
    noted: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Place {
    style: Style,
    words: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Tally {
    place: Option<Place>,
    lines: u8,
}

impl Tally {
    fn add(&mut self, place: Place) {
        let before = if self.place == Some(place) { self.lines } else { 0 };
        *self = Self { place: Some(place), lines: before.saturating_add(1).min(CONFIRMED_LINES) };
    }
}

#[derive(Clone, Copy)]
enum Doubt {
    Order,
    Abbreviation,
    Format,
    UnknownZone,
}

impl Doubt {
    fn note(self) -> &'static str {
        match self {
            Self::Order => {
                "its dates do not show whether the day or the month comes first, so the reading nearest to \
                 the file's modification time was taken; set time_format to settle it"
            }
            Self::Abbreviation => {
                "its times name a zone that has several meanings, such as CST or IST, so they were read in the \
                 source's zone; set time_zone to settle it"
            }
            Self::UnknownZone => {
                "its times seem to name a zone that is not known, so they were read in the system's zone; set \
                 time_zone to settle it"
            }
            Self::Format => {
                "time_format does not match its first line, so events have the file's modification time \
                 until a line does"
            }
        }
    }
}

impl TimeState {
    /// The time of the last line that had one.
    #[inline]
    pub fn last(&self) -> Option<Timestamp> {
        self.last
    }

    /// What the user should know about guesses made since the last call. Each kind is given once.
    pub fn take_note(&mut self) -> Option<String> {
        let fresh = self.doubts & !self.noted;
        if fresh == 0 {
            return None;
        }
        self.noted |= fresh;
        let doubts = [Doubt::Order, Doubt::Abbreviation, Doubt::Format, Doubt::UnknownZone].into_iter();
        let notes: Vec<_> = doubts.filter(|&doubt| fresh & 1 << doubt as u8 != 0).map(Doubt::note).collect();
        Some(notes.join("; also, "))
    }

    /// Takes over the guesses that `other` has made, so that lines which share no state share their notes.
    #[inline]
    pub fn add_notes_of(&mut self, other: &Self) {
        self.doubts |= other.doubts;
    }

    /// Records a time that came from outside the line.
    pub fn set_last(&mut self, time: Timestamp) {
        self.last = Some(time);
    }

    /// What still holds further on in the stream.
    pub(crate) fn format_only(self) -> Self {
        Self { last: None, rival: Tally::default(), doubts: 0, noted: 0, ..self }
    }

    fn doubt(&mut self, doubt: Doubt) {
        self.doubts |= 1 << doubt as u8;
    }

    #[inline]
    fn accept_own(&mut self, style: Style, time: Timestamp) {
        (self.last, self.style, self.rival) = (Some(time), Some(style), Tally::default());
        if self.learned.lines < CONFIRMED_LINES {
            self.learned = Tally::default();
        }
    }

    /// Whether a stamp in the middle of a line is the line's own.
    fn accept_loose(&mut self, place: Place, time: Timestamp) -> bool {
        let step_s = self.last.map(|last| seconds(time) - seconds(last));
        // The words before a stamp can vary in number, but then it stays close to the one before.
        let has_shifted = self.learned.place.is_some_and(|learned| learned.style == place.style)
            && step_s.is_some_and(|step_s| (-60..3600).contains(&step_s));
        if self.style.is_none() || self.learned.place == Some(place) {
            self.learned.add(place);
        } else if !has_shifted {
            if place.words != INDENTED && step_s.is_none_or(|step_s| step_s >= 0) {
                self.rival.add(place);
            }
            if self.rival.lines < CONFIRMED_LINES {
                return false;
            }
            self.learned = self.rival;
        }
        (self.last, self.style, self.rival) = (Some(time), Some(place.style), Tally::default());
        true
    }
}
