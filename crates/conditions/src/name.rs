use std::fmt;
use std::str::FromStr;

use fishweir_event::{Event, Metadata};
use serde::{Deserialize, Deserializer, de};

use crate::error::Place;
use crate::{ConditionError, Scalar, lookup};

const FIELDS: &str = "fields.";
const MAX_BYTES: usize = 1024;

/// One of an event's values: `time`, `received`, `message`, a label (`host`, `source`, `sourcetype` or `index`),
/// or a field.
///
/// Dots reach into JSON, and a field whose own name has dots is found too. `fields.host` is the field that the
/// label hides. The fields of the event's [`Metadata`] count, and win over its own. Letter case matters, and
/// backticks may quote any part.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    text: Box<str>,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Time,
    Received,
    Message,
    Host,
    Source,
    Sourcetype,
    Index,
    Field {
        /// The length of the leading `fields.`, or zero.
        prefix: usize,
        has_dots: bool,
    },
}

impl Name {
    /// Its value in `event`. This allocates only for a string within JSON that has escapes.
    #[inline]
    pub fn value<'a>(&self, event: &Event<'a>) -> Scalar<'a> {
        match self.kind {
            Kind::Time => Scalar::Time(event.time()),
            Kind::Received => Scalar::Time(event.received()),
            Kind::Message => Scalar::text(event.bytes()),
            _ => self
                .value_for_labels(event.metadata())
                .or_else(|| self.own_field(event))
                .unwrap_or(Scalar::Null),
        }
    }

    /// Its value in every event that has `metadata`, if that decides it.
    #[inline]
    pub fn value_for_labels<'a>(&self, metadata: &'a Metadata) -> Option<Scalar<'a>> {
        let text = match self.kind {
            Kind::Time | Kind::Received | Kind::Message => return None,
            Kind::Host => &metadata.host,
            Kind::Source => &metadata.source,
            Kind::Sourcetype => &metadata.sourcetype,
            Kind::Index => &metadata.index,
            Kind::Field { prefix, .. } => return shared_field(metadata, &self.text[prefix..]),
        };
        Some(Scalar::text(text.as_bytes()))
    }

    /// Whether it is `host`, `source`, `sourcetype` or `index`.
    pub fn is_label(&self) -> bool {
        matches!(self.kind, Kind::Host | Kind::Source | Kind::Sourcetype | Kind::Index)
    }

    /// The field's name without a leading `fields.`, if this is a field.
    pub fn field(&self) -> Option<&str> {
        let Kind::Field { prefix, .. } = self.kind else { return None };
        Some(&self.text[prefix..])
    }

    /// The name without backticks.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// `text` has no backticks that quote.
    pub(crate) fn new(text: &str, place: Place) -> Result<Self, ConditionError> {
        if text.is_empty() {
            return Err(place.error("the name is empty", "name a label or a field, such as host"));
        }
        if text.len() > MAX_BYTES {
            return Err(place.error(format!("the name is longer than {MAX_BYTES} bytes"), "shorten it"));
        }
        let kind = match text {
            "time" => Kind::Time,
            "received" => Kind::Received,
            "message" => Kind::Message,
            "host" => Kind::Host,
            "source" => Kind::Source,
            "sourcetype" => Kind::Sourcetype,
            "index" => Kind::Index,
            _ => {
                let field = text.strip_prefix(FIELDS).filter(|field| !field.is_empty()).unwrap_or(text);
                Kind::Field { prefix: text.len() - field.len(), has_dots: field.contains('.') }
            }
        };
        Ok(Self { text: text.into(), kind })
    }

    pub(crate) fn kind(&self) -> Kind {
        self.kind
    }

    #[inline]
    fn own_field<'a>(&self, event: &Event<'a>) -> Option<Scalar<'a>> {
        let Kind::Field { prefix, has_dots } = self.kind else { return None };
        let path = &self.text.as_bytes()[prefix..];
        let found =
            if has_dots { lookup::dotted_field(event, path) } else { lookup::plain_field(event, path) };
        if found.is_some() || prefix == 0 {
            return found;
        }
        // Filebeat and Rust's `tracing` write an object that is itself called `fields`.
        shared_field(event.metadata(), &self.text)
            .or_else(|| lookup::dotted_field(event, self.text.as_bytes()))
    }
}

#[inline]
fn shared_field<'a>(metadata: &'a Metadata, name: &str) -> Option<Scalar<'a>> {
    metadata.fields.iter().find(|(key, _)| key == name).map(|(_, value)| Scalar::text(value.as_bytes()))
}

/// Reads up to the first character outside backticks for which `ends` is true. Returns the name without its
/// backticks, and the rest. Returns `None` if a backtick is not closed.
pub(crate) fn unquote(text: &str, ends: impl Fn(char) -> bool) -> Option<(String, &str)> {
    let (mut name, mut is_quoted) = (String::new(), false);
    let mut letters = text.char_indices().peekable();
    while let Some((at, letter)) = letters.next() {
        match letter {
            '`' if is_quoted && letters.next_if(|(_, next)| *next == '`').is_some() => name.push('`'),
            '`' => is_quoted = !is_quoted,
            _ if !is_quoted && ends(letter) => return Some((name, &text[at..])),
            _ => name.push(letter),
        }
    }
    (!is_quoted).then_some((name, ""))
}

impl FromStr for Name {
    type Err = ConditionError;

    fn from_str(text: &str) -> Result<Self, ConditionError> {
        let read = || match unquote(text.trim(), |letter| matches!(letter, '{' | '}')) {
            Some((name, "")) => Self::new(&name, Place::START),
            Some(_) => Err(Place::START.error("a name has no braces", "write it bare, or in backticks")),
            None => Err(Place::after(text).error("a backtick is not closed", "add a ` after the name")),
        };
        read().map_err(|error| error.of("name"))
    }
}

/// Writes text that parses as the same name.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.text.contains(['`', '{', '}']) || self.text.trim().len() < self.text.len() {
            write!(f, "`{}`", self.text.replace('`', "``"))
        } else {
            f.pad(&self.text)
        }
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
