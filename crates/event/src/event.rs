use std::borrow::Cow;
use std::fmt;
use std::ops::BitOr;

use serde::{Deserialize, Serialize};

use crate::{Batch, Entry, EventId, Run, Timestamp};

/// What a run of events has in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Metadata {
    /// The machine that made the events.
    pub host: String,
    /// Where they were read, such as a path.
    pub source: String,
    /// The kind of log.
    pub sourcetype: String,
    /// Where they are to be filed.
    pub index: String,
    /// Fields that every event of the run has.
    pub fields: Vec<(String, String)>,
}

impl Metadata {
    /// The longest host, source, sourcetype or index that a sender or a rule can give, which is as long as a path
    /// can be. A label is stored with any number of events, so a long one would amplify its input.
    pub const MAX_LABEL_BYTES: usize = 4096;

    /// Metadata for the index `main`, with no fields.
    pub fn new(host: impl Into<String>, source: impl Into<String>, sourcetype: impl Into<String>) -> Self {
        let (host, source, sourcetype) = (host.into(), source.into(), sourcetype.into());
        Self { host, source, sourcetype, index: "main".to_owned(), fields: Vec::new() }
    }
}

/// What is unusual about an event. Flags combine with `|`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags(u8);

impl Flags {
    /// Nothing.
    pub const NONE: Self = Self(0);
    /// One part of an event that was over the size limit.
    pub const SPLIT: Self = Self(1);
    /// A last line that had no newline.
    pub const UNTERMINATED: Self = Self(2);
    /// The source's parser could not read it, so it has no parsed fields.
    pub const UNPARSED: Self = Self(4);
    /// The whole of a line whose first part was delivered before, as [`UNTERMINATED`](Self::UNTERMINATED).
    pub const COMPLETED: Self = Self(8);

    /// The flags that [`bits`](Self::bits) gave.
    #[inline]
    pub const fn from_bits(bits: u8) -> Self {
        Self(bits)
    }

    /// The stored form.
    #[inline]
    pub const fn bits(self) -> u8 {
        self.0
    }

    /// Whether every flag of `other` is set.
    #[inline]
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// The names of the flags that are set, as JSON output has them.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        [
            (Self::SPLIT, "split"),
            (Self::UNTERMINATED, "unterminated"),
            (Self::UNPARSED, "unparsed"),
            (Self::COMPLETED, "completed"),
        ]
        .into_iter()
        .filter_map(move |(flag, name)| self.contains(flag).then_some(name))
    }
}

impl BitOr for Flags {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The value of a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    /// Text, usually UTF-8.
    Text(&'a [u8]),
    /// Valid JSON for a number, a boolean, null, an array or an object.
    Json(&'a [u8]),
}

impl<'a> Value<'a> {
    /// The value as text, with U+FFFD for invalid UTF-8.
    pub fn text(self) -> Cow<'a, str> {
        let (Self::Text(bytes) | Self::Json(bytes)) = self;
        crate::text::lossy(bytes)
    }
}

/// One event of a [`Batch`].
#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub(crate) batch: &'a Batch,
    pub(crate) run: &'a Run,
    pub(crate) entry: &'a Entry,
}

impl<'a> Event<'a> {
    /// The event as it was read, without its line ending.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.batch.slice(self.entry.span)
    }

    /// The event as text, with U+FFFD for invalid UTF-8.
    #[inline]
    pub fn text(&self) -> Cow<'a, str> {
        crate::text::lossy(self.bytes())
    }

    /// When it happened.
    #[inline]
    pub fn time(&self) -> Timestamp {
        self.entry.time
    }

    /// When it was read.
    #[inline]
    pub fn received(&self) -> Timestamp {
        self.batch.received_of(self.run)
    }

    /// Its host, source, sourcetype and index.
    #[inline]
    pub fn metadata(&self) -> &'a Metadata {
        &self.run.metadata
    }

    /// What is unusual about it.
    #[inline]
    pub fn flags(&self) -> Flags {
        self.entry.flags
    }

    /// Its id.
    #[inline]
    pub fn id(&self) -> EventId {
        EventId { stream: self.run.stream, position: self.entry.position }
    }

    /// Its own fields by name, without those of its [`Metadata`].
    pub fn fields(&self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> + use<'a> {
        let batch = self.batch;
        batch.fields_of(self.entry).iter().map(move |field| {
            let value = batch.slice(field.value);
            (batch.slice(field.name), if field.is_json { Value::Json(value) } else { Value::Text(value) })
        })
    }

    /// The field called `name`. A field of the event's [`Metadata`] wins over the event's own.
    pub fn field(&self, name: &str) -> Option<Value<'a>> {
        match self.metadata().fields.iter().find(|(key, _)| key == name) {
            Some((_, value)) => Some(Value::Text(value.as_bytes())),
            None => self.fields().filter(|(key, _)| *key == name.as_bytes()).last().map(|(_, value)| value),
        }
    }
}

impl fmt::Debug for Event<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {:?}", self.id(), self.time(), self.text())
    }
}
