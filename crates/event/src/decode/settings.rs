use std::time::Duration;

use crate::{Parser, ParserError, PatternError, Redaction};

/// The most that [`Decoding::max_event_bytes`] may be.
const EVENT_LIMIT_BYTES: usize = 64 << 20;
/// Below this, a part could be too small for one character.
const EVENT_FLOOR_BYTES: usize = 16;

/// How a source's bytes become events. By default each line is an event, with the time found in it.
#[derive(Clone, Debug)]
pub struct Decoding {
    /// A WHATWG encoding label, such as `utf-16le`, `latin1` or `shift_jis`; the text is converted to
    /// UTF-8. A byte-order mark wins over it. With neither, bytes are kept as they are.
    pub encoding: Option<String>,
    /// A longer event is split into flagged parts. 1 MiB by default; from 16 bytes to 64 MiB.
    pub max_event_bytes: usize,
    /// Joins lines into events.
    pub multiline: Option<Multiline>,
    /// Unwraps CRI and Docker JSON lines and rejoins partial ones. The event gets the runtime's time and
    /// a `stream` field, and the other settings apply to the text inside.
    pub container: bool,
    /// With `container`, also gives the event the `attrs` of its Docker record, as a JSON field of that name.
    pub container_attrs: bool,
    /// A strftime format for the time in each line. By default the format is recognised.
    pub time_format: Option<String>,
    /// The IANA zone of times that name none. By default the system's, which `TZ` sets.
    pub time_zone: Option<String>,
    /// Gives events fields.
    pub parser: Option<Parser>,
    /// Events that match any of these regular expressions are dropped, and counted.
    pub drop: Vec<String>,
    /// Replacements, made after the time is read and before fields are parsed. In a multi-line event, `^`
    /// and `$` match at each line.
    pub redact: Vec<Redaction>,
}

impl Default for Decoding {
    fn default() -> Self {
        Self {
            encoding: None,
            max_event_bytes: 1 << 20,
            multiline: None,
            container: false,
            container_attrs: false,
            time_format: None,
            time_zone: None,
            parser: None,
            drop: Vec::new(),
            redact: Vec::new(),
        }
    }
}

impl Decoding {
    /// These settings for the logs of containers: lines are unwrapped, and stack traces are joined unless
    /// `multiline` is set.
    #[must_use]
    pub fn for_containers(self) -> Self {
        let multiline = self.multiline.or(Some(Multiline::new(EventStart::Auto)));
        Self { container: true, container_attrs: true, multiline, ..self }
    }

    /// Whether the parser reads CSV, in which a quoted value can span lines.
    pub(super) fn is_csv(&self) -> bool {
        matches!(self.parser, Some(Parser::Csv | Parser::Tsv | Parser::CsvColumns(_)))
    }

    pub(super) fn event_limit(&self) -> Result<usize, DecodingError> {
        let bytes = self.max_event_bytes;
        if (EVENT_FLOOR_BYTES..=EVENT_LIMIT_BYTES).contains(&bytes) {
            return Ok(bytes);
        }
        Err(DecodingError::new("max_event_bytes", format!("{bytes} is not between 16 bytes and 64 MiB")))
    }
}

/// How lines are joined into events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Multiline {
    /// Which lines begin an event. Every other line continues the one before.
    pub start: EventStart,
    /// How long the last event waits for more lines.
    pub timeout: Duration,
}

impl Multiline {
    /// Events that begin at `start`, with a timeout of two seconds.
    pub fn new(start: EventStart) -> Self {
        Self { start, timeout: Duration::from_secs(2) }
    }
}

/// Which lines begin a multi-line event.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventStart {
    /// Lines with a timestamp of their own. In a stream with no timestamps, lines that are not indented.
    Timestamp,
    /// Lines that are not indented, except Java's `Caused by:` and the end of a Python traceback.
    Indent,
    /// Lines that match this regular expression.
    Pattern(String),
    /// Lines that do not continue a stack trace of Java, .NET, Node, Python, Ruby, Go or Rust.
    Auto,
}

/// A [`Decoding`] setting that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{setting}: {cause}")]
#[non_exhaustive]
pub struct DecodingError {
    /// The setting's name.
    pub setting: &'static str,
    /// What is wrong with it.
    pub cause: String,
}

impl DecodingError {
    pub(crate) fn new(setting: &'static str, cause: impl ToString) -> Self {
        Self { setting, cause: cause.to_string() }
    }
}

impl From<PatternError> for DecodingError {
    fn from(error: PatternError) -> Self {
        Self::new(error.kind, error)
    }
}

impl From<ParserError> for DecodingError {
    fn from(error: ParserError) -> Self {
        Self::new("parser", error)
    }
}
