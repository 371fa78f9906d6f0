//! What is remembered of a stream's timestamps, and what the user is told of the guesses made.

use serde::{Deserialize, Serialize};

use super::layout::{Layout, Place, Site, Tally};
use super::stamp::Style;
use crate::Timestamp;

/// What a stream's lines so far have shown about its timestamps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeState {
    pub(super) last: Option<Timestamp>,
    /// Whether a line has come since that cannot be taken to share its time.
    pub(super) has_lapsed: bool,
    pub(super) layout: Layout,
    pub(super) json_key: u8,
    /// A bit each for day-month-year, month-day-year and year-month-day.
    pub(super) orders_ruled_out: u8,
    pub(super) likeliest_order: Option<u8>,
    pub(super) zone: StatedZone,
    /// The W3C columns of the date, if there is one, and of the time, unless they begin each row.
    pub(super) columns: Option<(Option<u8>, u8)>,
    /// Whether a comma after the seconds begins a column, and not their fraction.
    pub(super) has_columns: bool,
    pub(super) has_had_date: bool,
    #[serde(skip)]
    pub(super) is_received: bool,
    /// A bit for each [`Doubt`] that has arisen, and for each that has been reported.
    pub(super) doubts: u8,
    pub(super) noted: u8,
}

/// What a stream's header says of the zone of its stamps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum StatedZone {
    #[default]
    None,
    /// Its format calls for UTC, which a configured zone overrides.
    UsuallyUtc,
    /// Seconds east of UTC.
    East(i32),
}

/// Stored as bit numbers: add only at the end.
#[derive(Clone, Copy)]
pub(super) enum Doubt {
    Order,
    Abbreviation,
    Format,
    UnknownZone,
    Unreadable,
    Stray,
    Dateless,
    NoTime,
}

/// In the order of [`Doubt`].
const NOTES: [&str; 8] = [
    "its dates do not show whether the day or the month comes first, so the reading nearest to the file's \
     modification time was taken; set time_format to settle it",
    "its times name a zone that has several meanings, such as CST or IST, so they were read in the source's \
     zone; set time_zone to settle it",
    "time_format does not match its first line, so events have the file's modification time until a line does",
    "its times seem to name a zone that is not known, so they were read in the system's zone; set time_zone \
     to settle it",
    "some lines have a timestamp that cannot be read, so they have the file's modification time; if it is a \
     valid time, set time_format",
    "some lines begin with a date that is far from its other times and in another format, so they were taken \
     for part of the line before; if those are their times, set time_format",
    "its times have no date, so the days were counted back from the file's modification time, and lines that \
     could not be placed so have that time itself; if they are all from its last day, set time_format",
    "no time was found in its first lines, so events have the file's modification time until one is; if they \
     do have times, set time_format",
];

impl TimeState {
    /// The state for one message that has just been received. Its year is the one nearest to `now`, and with
    /// no other lines to learn from, a date in the middle of it is never its time.
    #[inline]
    pub fn received(now: Timestamp) -> Self {
        let layout = Layout { misses: u8::MAX, ..Layout::default() };
        Self { last: Some(now), layout, is_received: true, ..Self::default() }
    }

    /// The time that a line with none of its own takes: that of the last line with one.
    #[inline]
    pub fn last(&self) -> Option<Timestamp> {
        self.last.filter(|_| !self.has_lapsed)
    }

    /// What the user should know about guesses made since the last call. Each kind is given once.
    pub fn take_note(&mut self) -> Option<String> {
        let fresh = self.doubts & !self.noted;
        if fresh == 0 {
            return None;
        }
        self.noted |= fresh;
        let notes: Vec<_> =
            (0..).zip(NOTES).filter(|(bit, _)| fresh & 1 << bit != 0).map(|it| it.1).collect();
        Some(notes.join("; also, "))
    }

    /// Takes over the guesses that `other` has made, so that lines which share no state share their notes.
    #[inline]
    pub fn add_notes_of(&mut self, other: &Self) {
        self.doubts |= other.doubts;
    }

    /// Records a time that came from outside the line.
    pub fn set_last(&mut self, time: Timestamp) {
        (self.last, self.has_lapsed) = (Some(time), false);
    }

    /// Whether the stream is known to have stamps.
    #[inline]
    pub(crate) fn has_stamps(&self) -> bool {
        self.layout.learned.place.is_some()
    }

    /// Whether its stamps have no date, and give no time until a read ends at the file's last change.
    #[inline]
    pub(super) fn awaits_day(&self) -> bool {
        self.last.is_none() && self.has_lapsed && self.is_dateless()
    }

    #[inline]
    pub(super) fn is_dateless(&self) -> bool {
        !self.has_had_date && self.layout.learned.place.is_some_and(|place| place.style == Style::Clock)
    }

    /// Whether several lines have had their stamps in one place.
    pub(crate) fn has_settled_stamps(&self) -> bool {
        self.layout.confirmed().is_some()
    }

    /// Says that the stream's lines are columns between commas.
    pub(crate) fn expect_columns(&mut self) {
        self.has_columns = true;
    }

    /// Has a note given if lines have gone by, and none of them or of those in sight has a time.
    pub(crate) fn note_if_timeless(&mut self) {
        let has_format_note = self.doubts & 1 << Doubt::Format as u8 != 0;
        if self.last.is_none() && !self.has_stamps() && self.layout.misses > 0 && !has_format_note {
            self.doubt(Doubt::NoTime);
        }
    }

    /// What still holds further on in the stream.
    pub(crate) fn format_only(self) -> Self {
        let layout = Layout { learned: self.layout.learned, ..Layout::default() };
        Self {
            last: None,
            has_lapsed: false,
            layout,
            likeliest_order: None,
            has_had_date: false,
            doubts: 0,
            noted: 0,
            ..self
        }
    }

    pub(super) fn doubt(&mut self, doubt: Doubt) {
        self.doubts |= 1 << doubt as u8;
    }
}

/// A [`TimeState`] as the first format of the decoder's state has it.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct FirstTimeState {
    last: Option<Timestamp>,
    style: Option<Style>,
    learned: FirstTally,
    rival: FirstTally,
    json_key: u8,
    orders_ruled_out: u8,
    is_utc: bool,
    doubts: u8,
    noted: u8,
}

#[derive(Clone, Deserialize, Serialize)]
struct FirstTally {
    place: Option<FirstPlace>,
    lines: u8,
}

#[derive(Clone, Deserialize, Serialize)]
struct FirstPlace {
    style: Style,
    words: u8,
}

impl From<FirstTimeState> for TimeState {
    fn from(first: FirstTimeState) -> Self {
        // The place is known only roughly, so it is left for the next stamp to confirm or replace.
        let site = first.learned.place.map_or(Site::Head, |it| Site::Word { index: it.words, after: 0 });
        let place = first.style.map(|style| Place { style, site });
        let learned = Tally { place, lines: (place.is_some() && site == Site::Head).into() };
        Self {
            last: first.last,
            layout: Layout { learned, ..Layout::default() },
            json_key: first.json_key,
            orders_ruled_out: first.orders_ruled_out,
            zone: if first.is_utc { StatedZone::UsuallyUtc } else { StatedZone::None },
            doubts: first.doubts,
            noted: first.noted,
            ..Self::default()
        }
    }
}
