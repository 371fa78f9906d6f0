use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use fishweir_event::{Event, Metadata};
use serde::{Deserialize, Deserializer, de};

use crate::error::Place;
use crate::name::{self, Kind};
use crate::time_format::TimeFormat;
use crate::{ConditionError, Name, Scalar};

const MAX_BYTES: usize = 64 << 10;
const BRACES: &str = "write a value as {host}, and a brace itself as {'{'} or {'}'}";

/// Text with an event's values in it, such as `{host}/{time:%Y-%m-%d}.log`.
///
/// `{name}` is any [`Name`]. `{time:FORMAT}` and `{received:FORMAT}` take strftime's codes, in UTC. `{'text'}` is
/// that text itself, which is how to write a brace, or a percent sign that would look like a time code.
#[derive(Clone)]
pub struct Template {
    text: String,
    /// No two literals are neighbours.
    parts: Vec<Part>,
}

#[derive(Clone)]
enum Part {
    Literal(String),
    Value(Name),
    Time(Name, TimeFormat),
}

impl Template {
    /// The text that it always gives, if it has no values.
    pub fn literal(&self) -> Option<&str> {
        self.names().next().is_none().then(|| self.prefix())
    }

    /// The text before the first value.
    pub fn prefix(&self) -> &str {
        if let Some(Part::Literal(text)) = self.parts.first() { text } else { "" }
    }

    /// The text after the last value.
    pub fn suffix(&self) -> &str {
        if let Some(Part::Literal(text)) = self.parts.last() { text } else { "" }
    }

    /// Appends the text for `event` to `out`. `escape` appends each `{name}`, even if it is null, and can use
    /// [`Scalar::write`]. The template's own text and formatted times are appended as they are, so
    /// `{time:%Y/%m}` keeps its slash.
    pub fn render(
        &self,
        event: &Event<'_>,
        out: &mut Vec<u8>,
        mut escape: impl FnMut(Scalar<'_>, &mut Vec<u8>),
    ) {
        for part in &self.parts {
            match part {
                Part::Literal(text) => out.extend_from_slice(text.as_bytes()),
                Part::Value(name) => {
                    let value = name.value(event);
                    escape(value.borrowed(), out);
                    value.recycle();
                }
                Part::Time(name, format) => {
                    format.write(name.value(event).to_time().unwrap_or_default(), out)
                }
            }
        }
    }

    /// The names that it reads, in order.
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.parts.iter().filter_map(|part| match part {
            Part::Literal(_) => None,
            Part::Value(name) | Part::Time(name, _) => Some(name),
        })
    }

    /// Whether it reads nothing but labels, so that it gives one text for each [`Metadata`].
    pub fn depends_only_on_labels(&self) -> bool {
        self.names().all(Name::is_label)
    }

    /// Whether the events of one run with `metadata` give the same text as long as their times are in the same
    /// [`time_unit`](Self::time_unit). A run has one time of receipt, but two runs with equal metadata may not.
    pub fn depends_only_on_run_and_time(&self, metadata: &Metadata) -> bool {
        self.names().all(|name| {
            matches!(name.kind(), Kind::Time | Kind::Received) || name.value_for_labels(metadata).is_some()
        })
    }

    /// The finest unit of `time` that it shows, if any: a nanosecond, a second, a minute, an hour or a day. Times
    /// with the same count of whole units since the epoch give the same text.
    pub fn time_unit(&self) -> Option<Duration> {
        let units = self.parts.iter().filter_map(|part| match part {
            Part::Value(name) if name.kind() == Kind::Time => Some(Duration::from_nanos(1)),
            Part::Time(name, format) if name.kind() == Kind::Time => format.unit(),
            _ => None,
        });
        units.min()
    }

    fn push_literal(&mut self, text: &str) {
        match self.parts.last_mut() {
            Some(Part::Literal(last)) => last.push_str(text),
            _ if text.is_empty() => {}
            _ => self.parts.push(Part::Literal(text.to_owned())),
        }
    }

    /// Reads the part that `text` begins with, and returns the rest. An error's place is set by the caller.
    fn read_part<'t>(&mut self, text: &'t str) -> Result<&'t str, ConditionError> {
        let refuse = |cause, hint| Err(Place::START.error(cause, hint));
        match text.as_bytes() {
            [b'{', b'{', ..] => refuse("double braces are not a value", BRACES),
            [b'}', ..] => refuse("this } closes nothing", BRACES),
            [b'{', b'\'', ..] => {
                let Some((literal, rest)) = text[2..].split_once("'}") else {
                    return refuse("this {' is not closed", "end it with '}");
                };
                self.push_literal(literal);
                Ok(rest)
            }
            [b'{', ..] => self.read_value(&text[1..]),
            [b'%', b'{', next, ..] if *next != b'\'' => {
                refuse("a value has no % before it", "write {host}, or {'%'}{host} to keep the percent sign")
            }
            [b'$', b'{', next, ..] if *next != b'\'' => refuse(
                "a value has no $ before it, and environment variables are not read",
                "write {host}, or {'$'}{host} to keep the dollar sign",
            ),
            [b'%', rest @ ..] if is_time_code(rest) => refuse(
                "a time code is outside braces",
                "write {time:%Y-%m-%d}, or {'%'} for the percent sign itself",
            ),
            _ => {
                let special =
                    text.char_indices().skip(1).find(|(_, letter)| matches!(letter, '{' | '}' | '%' | '$'));
                let (literal, rest) = text.split_at(special.map_or(text.len(), |(at, _)| at));
                self.push_literal(literal);
                Ok(rest)
            }
        }
    }

    /// Reads what follows an opening brace.
    fn read_value<'t>(&mut self, text: &'t str) -> Result<&'t str, ConditionError> {
        let refuse = |cause, hint| Err(Place::START.error(cause, hint));
        let ends = |letter: char| !letter.is_alphanumeric() && !"_.-@$/".contains(letter);
        let Some((name, rest)) = name::unquote(text.trim_start(), ends) else {
            return refuse("a backtick is not closed", "add a ` after the name");
        };
        let Some((inside, rest)) = rest.split_once('}') else {
            return refuse("this { is not closed", BRACES);
        };
        let format = inside.trim_start().strip_prefix(':');
        if name.is_empty() && inside.starts_with('%') {
            return refuse("a time format has no name before it", "write {time:%Y-%m-%d}");
        }
        if name.starts_with('.') || format.is_none() && !inside.trim().is_empty() {
            let hint = "write {host}, an odd name as {`user agent`}, and a brace itself as {'{'} or {'}'}";
            return refuse("these braces do not hold a name", hint);
        }
        let name = Name::new(&name, Place::START)?;
        self.parts.push(match format.map(TimeFormat::new) {
            None => Part::Value(name),
            Some(_) if !matches!(name.kind(), Kind::Time | Kind::Received) => {
                return refuse(
                    "only time and received take a format",
                    "put a name with a colon in backticks",
                );
            }
            Some(None) => {
                return refuse("the time format is wrong", "use strftime's codes, as in {time:%Y-%m-%d}");
            }
            Some(Some(format)) => Part::Time(name, format),
        });
        Ok(rest)
    }
}

/// Whether the text after a `%` was probably meant for strftime. Percent-encoding, such as `%d0`, was not.
fn is_time_code(text: &[u8]) -> bool {
    let is_encoded = text.get(..2).is_some_and(|pair| pair.iter().all(u8::is_ascii_hexdigit));
    !is_encoded && text.first().is_some_and(|code| b"YyGmbBdejVFDHMST".contains(code))
}

impl FromStr for Template {
    type Err = ConditionError;

    fn from_str(text: &str) -> Result<Self, ConditionError> {
        if text.len() > MAX_BYTES {
            return Err(Place::START.error("the text is longer than 64 KiB", "shorten it").of("template"));
        }
        let (mut template, mut rest) = (Self { text: text.to_owned(), parts: Vec::new() }, text);
        while !rest.is_empty() {
            let before = &text[..text.len() - rest.len()];
            rest = template.read_part(rest).map_err(|error| error.at(Place::after(before)).of("template"))?;
        }
        Ok(template)
    }
}

/// Writes it as it was written.
impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Template").field(&self.text).finish()
    }
}

/// Templates are equal if they were written alike.
impl PartialEq for Template {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Template {}

impl<'de> Deserialize<'de> for Template {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
