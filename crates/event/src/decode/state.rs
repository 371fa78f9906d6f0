//! What a stream needs from one read to the next, and its stored forms.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::charset::Mark;
use super::join::LaneState;
use crate::time::FirstTimeState;
use crate::{ParserState, TimeState};

/// What one stream needs from one read to the next, and across restarts. It holds no event text.
///
/// Save it together with the cursor that the same call gave: one without the other can repeat or skip events.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DecodeState {
    pub(super) mark: Option<Mark>,
    /// Whether the cursor is between two parts of a long line.
    pub(super) in_line: bool,
    pub(super) time: TimeState,
    pub(super) lanes: [LaneState; 3],
    pub(super) parser: ParserState,
}

/// The first byte says which this is. The first format had no version, and began with whether there was a mark.
#[derive(Serialize, Deserialize)]
enum Stored<'a> {
    First(First),
    FirstWithMark(Mark, First),
    Second(Option<Mark>, bool, TimeState, [LaneState; 3], Cow<'a, ParserState>),
}

#[derive(Serialize, Deserialize)]
struct First {
    in_line: bool,
    time: FirstTimeState,
    lanes: [LaneState; 3],
    parser: FirstParser,
}

#[derive(Serialize, Deserialize)]
struct FirstParser {
    columns: String,
}

/// In a text such as JSON, the first format has no tag: it is known by the names of its fields.
#[derive(Deserialize)]
#[serde(untagged)]
enum Named<'a> {
    Tagged(Stored<'a>),
    First {
        mark: Option<Mark>,
        #[serde(flatten)]
        rest: First,
    },
}

impl Serialize for DecodeState {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        Stored::Second(self.mark, self.in_line, self.time, self.lanes, Cow::Borrowed(&self.parser))
            .serialize(to)
    }
}

impl<'de> Deserialize<'de> for DecodeState {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let named = if from.is_human_readable() {
            Named::deserialize(from)?
        } else {
            Named::Tagged(Stored::deserialize(from)?)
        };
        let (mark, First { in_line, time, lanes, parser }) = match named {
            Named::Tagged(Stored::Second(mark, in_line, time, lanes, parser)) => {
                return Ok(Self { mark, in_line, time, lanes, parser: parser.into_owned() });
            }
            Named::Tagged(Stored::First(first)) => (None, first),
            Named::Tagged(Stored::FirstWithMark(mark, first)) => (Some(mark), first),
            Named::First { mark, rest } => (mark, rest),
        };
        Ok(Self { mark, in_line, time: time.into(), lanes, parser: ParserState::of_columns(parser.columns) })
    }
}
