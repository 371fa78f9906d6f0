//! What a closure asks for. It is only recorded, so the event stays borrowed, and a panic leaves the batch whole.

use fishweir_event::{Json, Span, Timestamp};
use serde::Serialize;

use crate::assign::Stored;
use crate::metadata_cache::Label;

/// A batch's spans have 32 bits, so its buffer and all that is recorded for it stay below this.
pub(super) const MAX_BATCH_BYTES: usize = 1 << 30;
/// About what an emitted event takes in the batch's index and here.
const EMITTED_BYTES: usize = 128;

/// One change to one event. Its spans are of [`Recording::bytes`].
#[derive(Clone, Copy)]
pub(super) enum Action {
    Text(Span),
    Time(Timestamp),
    Label(Label, Span),
    Field {
        name: Span,
        value: Stored,
    },
    Remove(Span),
    ClearFields,
    Drop,
    /// A value could not be written as JSON.
    Unconverted,
}

/// An emitted event: the index of the event that it came from, and its text.
pub(super) struct Emitted {
    pub(super) origin: usize,
    pub(super) text: Span,
}

/// All that a closure has asked for in one batch.
#[derive(Default)]
pub(super) struct Recording {
    pub(super) bytes: Vec<u8>,
    /// By the index of the event in the batch.
    pub(super) actions: Vec<(usize, Action)>,
    pub(super) emitted: Vec<Emitted>,
    /// By the index of the event in `emitted`.
    pub(super) emitted_actions: Vec<(usize, Action)>,
    /// The size of the batch's own buffer.
    pub(super) batch_bytes: usize,
    /// Whether something was left out, because the batch would have passed its limit.
    pub(super) is_too_large: bool,
    unescaped: Vec<u8>,
}

/// The length of each list of a [`Recording`].
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Lengths([usize; 4]);

impl Recording {
    #[inline]
    pub(super) fn lengths(&self) -> Lengths {
        Lengths([self.bytes.len(), self.actions.len(), self.emitted.len(), self.emitted_actions.len()])
    }

    pub(super) fn truncate(&mut self, Lengths([bytes, actions, emitted, emitted_actions]): Lengths) {
        self.bytes.truncate(bytes);
        self.actions.truncate(actions);
        self.emitted.truncate(emitted);
        self.emitted_actions.truncate(emitted_actions);
        self.is_too_large = false;
    }

    pub(super) fn memory_bytes(&self) -> usize {
        let actions = self.actions.len() + self.emitted_actions.len();
        self.bytes.len() + actions * size_of::<(usize, Action)>() + self.emitted.len() * EMITTED_BYTES
    }

    #[inline]
    fn has_room(&mut self, bytes: usize) -> bool {
        self.is_too_large |= bytes.saturating_add(self.batch_bytes + self.memory_bytes()) > MAX_BATCH_BYTES;
        !self.is_too_large
    }

    #[inline]
    fn add(&mut self, bytes: &[u8]) -> Span {
        let start = self.bytes.len();
        if self.has_room(bytes.len()) {
            self.bytes.extend_from_slice(bytes);
        }
        Span::new(start..self.bytes.len())
    }

    /// With a newline after each text, raw output can write neighbours in one piece.
    fn add_line(&mut self, text: &[u8]) -> Span {
        let span = self.add(text);
        self.add(b"\n");
        span
    }

    /// A string is stored as its text, and anything else as JSON.
    fn add_value(&mut self, value: &impl Serialize) -> Option<Stored> {
        let start = self.bytes.len();
        if !self.has_room(0) || serde_json::to_writer(&mut self.bytes, value).is_err() {
            return None;
        }
        let (json, _) = Json::read(&self.bytes[start..])?;
        let (end, written) = (self.bytes.len(), json.as_bytes().len());
        Some(match json.string(&mut self.unescaped).map(<[u8]>::len) {
            None => Stored { span: Span::new(start..end), is_json: true },
            // Every escape is longer than what it stands for.
            Some(len) if len + 2 == written => Stored { span: Span::new(start + 1..end - 1), is_json: false },
            Some(_) => {
                self.bytes.truncate(start);
                self.bytes.extend_from_slice(&self.unescaped);
                Stored { span: Span::new(start..self.bytes.len()), is_json: false }
            }
        })
    }
}

/// Changes one event of a [`Transform`](crate::Transform), drops it, or emits more.
///
/// The changes take effect after the closure returns, so the event that it was given does not show them. A new text
/// comes first, and the rest in the order of the calls.
pub struct EventEditor<'a> {
    pub(super) recording: &'a mut Recording,
    /// The index of the event that the closure was given.
    pub(super) origin: usize,
    /// The index of the emitted event that this edits, if it edits one.
    pub(super) emitted: Option<usize>,
}

impl EventEditor<'_> {
    /// Gives the event a field, in place of any of that name. A string becomes text, and any other value JSON. A value
    /// that JSON cannot hold, or that is nested 100 deep, is left out and counted as unconverted.
    pub fn set_field(&mut self, name: &str, value: impl Serialize) -> &mut Self {
        let (name, value) = (self.recording.add(name.as_bytes()), self.recording.add_value(&value));
        self.record(value.map_or(Action::Unconverted, |value| Action::Field { name, value }))
    }

    /// Removes a field as [`Rule::remove`](crate::Rule::remove) does: dots reach into JSON, and the value leaves the
    /// text too. Copies of it in other fields stay.
    pub fn remove_field(&mut self, name: &str) -> &mut Self {
        let name = self.recording.add(name.as_bytes());
        self.record(Action::Remove(name))
    }

    /// Removes all of the event's own fields. Its text, and the fields of its metadata, stay.
    pub fn clear_fields(&mut self) -> &mut Self {
        self.record(Action::ClearFields)
    }

    /// Replaces the text. The fields stay as they are, even those that were parsed from the old text.
    pub fn set_text(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        let text = self.recording.add_line(text.as_ref());
        self.record(Action::Text(text))
    }

    /// Sets when the event happened, from a [`Timestamp`] or a `SystemTime`.
    pub fn set_time(&mut self, time: impl Into<Timestamp>) -> &mut Self {
        self.record(Action::Time(time.into()))
    }

    /// Sets the label `host`. A label has 1 to 4,096 bytes: any other is left out and counted as unconverted.
    pub fn set_host(&mut self, host: &str) -> &mut Self {
        self.set_label(Label::Host, host)
    }

    /// Like [`set_host`](Self::set_host), for the label `source`.
    pub fn set_source(&mut self, source: &str) -> &mut Self {
        self.set_label(Label::Source, source)
    }

    /// Like [`set_host`](Self::set_host), for the label `sourcetype`.
    pub fn set_sourcetype(&mut self, sourcetype: &str) -> &mut Self {
        self.set_label(Label::Sourcetype, sourcetype)
    }

    /// Like [`set_host`](Self::set_host), for the label `index`.
    pub fn set_index(&mut self, index: &str) -> &mut Self {
        self.set_label(Label::Index, index)
    }

    /// Drops the event, which then counts as filtered. The events that were emitted from it stay.
    pub fn drop_event(&mut self) {
        self.record(Action::Drop);
    }

    /// Adds an event after the one that the closure was given, and returns its editor. It has that event's time and
    /// metadata, with this closure's changes, and no fields of its own.
    ///
    /// Its id is derived from that event's id, the transform's name, and how many were emitted from that event before
    /// it. So an event that is read again gives the same ids, provided that the closure emits in the same order.
    pub fn emit(&mut self, text: impl AsRef<[u8]>) -> EventEditor<'_> {
        let (text, emitted) = (self.recording.add_line(text.as_ref()), self.recording.emitted.len());
        if self.recording.has_room(EMITTED_BYTES) {
            self.recording.emitted.push(Emitted { origin: self.origin, text });
        }
        EventEditor { recording: self.recording, origin: self.origin, emitted: Some(emitted) }
    }

    fn set_label(&mut self, label: Label, value: &str) -> &mut Self {
        let value = self.recording.add(value.as_bytes());
        self.record(Action::Label(label, value))
    }

    #[inline]
    fn record(&mut self, action: Action) -> &mut Self {
        match self.emitted {
            _ if !matches!((action, self.emitted), (Action::Drop, None)) && !self.recording.has_room(0) => {}
            Some(index) => self.recording.emitted_actions.push((index, action)),
            None => self.recording.actions.push((self.origin, action)),
        }
        self
    }
}

impl std::fmt::Debug for EventEditor<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("EventEditor").finish_non_exhaustive()
    }
}
