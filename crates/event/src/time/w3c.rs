//! The directives of a W3C extended log, and the time in its rows' columns.

use super::learner::Learner;
use super::scanner::Scanner;
use super::stamp::{Offset, Stamp};
use super::state::{StatedZone, TimeState};
use super::syntax::StampParser;
use super::zone;
use crate::fields::columns;

/// Learns what a line that begins with `#` says of the rows after it. `#Date` also gives their day.
pub(super) fn directive(parser: &mut StampParser, state: &mut TimeState, line: &[u8]) -> Option<Stamp> {
    let (name, value) = line.split_at(memchr::memchr(b':', line)?);
    let (is, value) = (|known: &str| name.eq_ignore_ascii_case(known.as_bytes()), value[1..].trim_ascii());
    if is("#Version") && value == b"1.0" && state.zone == StatedZone::None {
        state.zone = StatedZone::UsuallyUtc;
    } else if is("#GMT-Offset") {
        if let Some(Offset::Seconds(east)) = zone::offset(&mut Scanner(value)) {
            state.zone = StatedZone::East(east);
        }
    } else if is("#Fields") {
        let column = |name: &[u8]| {
            let index = columns::values(value).position(|(column, _)| column.eq_ignore_ascii_case(name))?;
            u8::try_from(index).ok()
        };
        let found = column(b"time").map(|time| (column(b"date"), time));
        state.columns = found.filter(|columns| *columns != (Some(0), 1));
        if state.columns.is_some() {
            state.learner = Learner::default();
        }
    } else if is("#Date") || is("#Start-Date") {
        return parser.read(value).filter(|stamp| !stamp.style.is_ambiguous());
    }
    None
}

pub(super) fn row(parser: &mut StampParser, (date, time): (Option<u8>, u8), row: &[u8]) -> Option<Stamp> {
    let value = |index: u8| Some(columns::values(row).nth(index.into())?.0);
    let Some(date) = date else { return parser.read(value(time)?) };
    let mut text = [b' '; 64];
    let pieces = [value(date)?, b" ", value(time)?];
    text.iter_mut().zip(pieces.into_iter().flatten()).for_each(|(to, from)| *to = *from);
    parser.read(&text)
}
