//! An event that is not borrowed from a batch.

mod serialized;

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;

use crate::{Batch, DeserializeError, Entry, Event, EventId, Flags, Metadata, Run, Timestamp, Value};

/// A copy of an [`Event`], to keep, send to another thread or serialise. [`Event::to_owned_event`] makes one.
///
/// In a text format it is serialised as a line of [`Format::Json`](crate::Format::Json) is, and it can be read from
/// such a line. There the metadata's fields become the event's own, numbers in fields have 64 bits, and text that is
/// not UTF-8 is an array of bytes. A binary format keeps everything as it is.
#[derive(Clone)]
pub struct OwnedEvent {
    /// Holds the text and the fields.
    batch: Batch,
    run: Run,
    entry: Entry,
}

impl Event<'_> {
    /// A copy that outlives the batch. It shares the metadata, and holds nothing of the batch's other events.
    pub fn to_owned_event(&self) -> OwnedEvent {
        let field_bytes: usize =
            self.batch.fields_of(self.entry).iter().map(|it| it.name.len() + it.value.len()).sum();
        let mut batch = Batch::new();
        batch.spare(self.bytes().len() + 1 + field_bytes);
        batch.push_event(*self);
        OwnedEvent::only_one_of(batch)
    }
}

impl OwnedEvent {
    fn only_one_of(mut batch: Batch) -> Self {
        let (run, entry) = (std::mem::take(&mut batch.runs).remove(0), std::mem::take(&mut batch.entries)[0]);
        Self { batch, run, entry }
    }

    /// Borrows it, for whatever takes an [`Event`], such as a condition or [`Batch::push_event`].
    pub fn as_event(&self) -> Event<'_> {
        Event { batch: &self.batch, run: &self.run, entry: &self.entry }
    }

    /// As [`Event::bytes`].
    pub fn bytes(&self) -> &[u8] {
        self.as_event().bytes()
    }

    /// As [`Event::text`].
    pub fn text(&self) -> Cow<'_, str> {
        self.as_event().text()
    }

    /// As [`Event::time`].
    pub fn time(&self) -> Timestamp {
        self.as_event().time()
    }

    /// As [`Event::received`].
    pub fn received(&self) -> Timestamp {
        self.as_event().received()
    }

    /// As [`Event::metadata`].
    pub fn metadata(&self) -> &Metadata {
        self.as_event().metadata()
    }

    /// As [`Event::flags`].
    pub fn flags(&self) -> Flags {
        self.as_event().flags()
    }

    /// As [`Event::id`].
    pub fn id(&self) -> EventId {
        self.as_event().id()
    }

    /// As [`Event::fields`].
    pub fn fields(&self) -> impl Iterator<Item = (&[u8], Value<'_>)> {
        self.as_event().fields()
    }

    /// As [`Event::field`].
    pub fn field(&self, name: &str) -> Option<Value<'_>> {
        self.as_event().field(name)
    }

    /// As [`Event::deserialize`]. To read an `OwnedEvent` itself, use a format's own function, such as
    /// `serde_json::from_str`.
    ///
    /// # Errors
    ///
    /// If a field is missing or does not fit.
    pub fn deserialize<'a, T: Deserialize<'a>>(&'a self) -> Result<T, DeserializeError> {
        self.as_event().deserialize()
    }
}

impl From<Event<'_>> for OwnedEvent {
    fn from(event: Event<'_>) -> Self {
        event.to_owned_event()
    }
}

/// Two events are equal if they have the same id, times, labels, text and flags, and the same value for each field.
impl PartialEq for OwnedEvent {
    fn eq(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|it| {
            let (Metadata { host, source, sourcetype, index, .. }, mut fields) =
                (it.metadata(), it.as_event().visible_fields());
            fields.sort_unstable_by_key(|(name, _)| *name);
            (
                it.id(),
                it.time(),
                it.received(),
                it.flags(),
                it.bytes(),
                [host, source, sourcetype, index],
                fields,
            )
        });
        own == other
    }
}

impl Eq for OwnedEvent {}

impl fmt::Debug for OwnedEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_event().fmt(f)
    }
}
