//! One structured event, as an embedder describes it.

use fishweir_event::{Batch, FieldEntry, Json, Span, Timestamp};
use serde::Serialize;

use super::CALL_LIMIT_BYTES;

/// As many as a parser gives one event.
const MAX_FIELDS: usize = 4096;

/// Builds one event for [`Pusher::send_event`](super::Pusher::send_event), which gives it its id.
///
/// ```
/// use fishweir_engine::NewEvent;
///
/// #[derive(serde::Serialize)]
/// struct Order {
///     id: u64,
///     items: Vec<&'static str>,
/// }
///
/// let event = NewEvent::new("order placed")
///     .index("shop")
///     .field("user", "ana")?
///     .fields(&Order { id: 17, items: vec!["tea"] })?;
/// # Ok::<(), fishweir_engine::FieldError>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "an event does nothing until it is sent"]
pub struct NewEvent {
    pub(super) text: Vec<u8>,
    pub(super) time: Option<Timestamp>,
    /// The host, source, sourcetype and index.
    pub(super) labels: [Option<String>; 4],
    pub(super) fields: Fields,
}

/// Why a value cannot be among the fields of a [`NewEvent`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct FieldError {
    place: String,
    cause: String,
}

const TOO_DEEP: &str = "it is nested 100 deep or more";

impl NewEvent {
    /// An event with this text and no fields. It has the labels of its pusher, and the time at which it is sent.
    pub fn new(text: impl Into<Vec<u8>>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Sets when it happened, as a [`Timestamp`] or a `SystemTime`.
    pub fn time(self, time: impl Into<Timestamp>) -> Self {
        Self { time: Some(time.into()), ..self }
    }

    /// Sets the machine that made it.
    pub fn host(self, host: impl Into<String>) -> Self {
        self.label(0, host.into())
    }

    /// Sets where it comes from.
    pub fn source(self, source: impl Into<String>) -> Self {
        self.label(1, source.into())
    }

    /// Sets the kind of log.
    pub fn sourcetype(self, sourcetype: impl Into<String>) -> Self {
        self.label(2, sourcetype.into())
    }

    /// Sets where it is to be filed.
    pub fn index(self, index: impl Into<String>) -> Self {
        self.label(3, index.into())
    }

    /// Adds a field. A string becomes text, and any other value JSON, in which a float that is not finite is `null`.
    /// Of several fields with one name, the last counts.
    ///
    /// # Errors
    ///
    /// If `value` cannot be written as JSON or is nested 100 deep, or the event would have more than 4,096 fields
    /// or 32 MiB of them.
    pub fn field(mut self, name: &str, value: impl Serialize) -> Result<Self, FieldError> {
        let add = || {
            let json = serde_json::to_vec(&value).map_err(|error| error.to_string())?;
            self.fields.add_json(name.as_bytes(), Json::read(&json).ok_or(TOO_DEEP)?.0);
            self.fields.check_limits()
        };
        checked(add, || format!("the field {name:?}")).map(|()| self)
    }

    /// Adds each member of a struct or a map, as [`field`](Self::field) does.
    ///
    /// # Errors
    ///
    /// As for `field`, and if `value` is not written as a JSON object.
    pub fn fields<T: Serialize>(mut self, value: T) -> Result<Self, FieldError> {
        let add = || {
            let json = serde_json::to_vec(&value).map_err(|error| error.to_string())?;
            if !json.starts_with(b"{") {
                return Err("it is not a struct or a map; give it a name with `field`".to_owned());
            }
            let mut scratch = Vec::new();
            let add = |name: Json<'_>, value: Json<'_>| {
                self.fields.add_json(name.string(&mut scratch).unwrap_or_default(), value);
            };
            Json::read_object(&json, add).ok_or(TOO_DEEP)?;
            self.fields.check_limits()
        };
        checked(add, || format!("the fields of {}", std::any::type_name::<T>())).map(|()| self)
    }

    fn label(mut self, index: usize, value: String) -> Self {
        self.labels[index] = Some(value);
        self
    }
}

fn checked(
    add: impl FnOnce() -> Result<(), String>,
    place: impl FnOnce() -> String,
) -> Result<(), FieldError> {
    add().map_err(|cause| FieldError { place: place(), cause })
}

/// Names and values in one buffer, as a batch holds them.
#[derive(Clone, Debug, Default)]
pub(super) struct Fields {
    buffer: Vec<u8>,
    entries: Vec<FieldEntry>,
}

impl Fields {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.buffer.len()
    }

    /// Adds a field whose value is what `write` appends.
    pub(super) fn add(&mut self, name: &[u8], is_json: bool, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.buffer.len();
        self.buffer.extend_from_slice(name);
        let middle = self.buffer.len();
        write(&mut self.buffer);
        let (name, value) = (Span::new(start..middle), Span::new(middle..self.buffer.len()));
        self.entries.push(FieldEntry { name, value, is_json });
    }

    pub(super) fn add_to_last_event(&self, batch: &mut Batch) {
        let start = batch.append(&self.buffer).start;
        let moved = |span: Span| Span { start: start + span.start, end: start + span.end };
        for field in &self.entries {
            batch.push_field(FieldEntry { name: moved(field.name), value: moved(field.value), ..*field });
        }
    }

    fn add_json(&mut self, name: &[u8], value: Json<'_>) {
        let mut scratch = Vec::new();
        let text = value.string(&mut scratch);
        self.add(name, text.is_none(), |out| out.extend_from_slice(text.unwrap_or(value.as_bytes())));
    }

    fn check_limits(&self) -> Result<(), String> {
        if self.len() > MAX_FIELDS || self.bytes() > CALL_LIMIT_BYTES {
            return Err("the event would have more than 4,096 fields, or 32 MiB of them".to_owned());
        }
        Ok(())
    }
}

#[cfg(feature = "tracing")]
impl Fields {
    pub(super) fn clear(&mut self) {
        self.buffer.clear();
        self.entries.clear();
    }

    /// Adds the fields of `other` whose names are not taken, as far as there is room.
    pub(super) fn add_missing(&mut self, other: &Self) {
        let own = self.len();
        for field in &other.entries {
            let name = other.slice(field.name);
            if self.len() < MAX_FIELDS && !self.entries[..own].iter().any(|own| self.slice(own.name) == name)
            {
                self.add(name, field.is_json, |out| out.extend_from_slice(other.slice(field.value)));
            }
        }
    }

    fn slice(&self, span: Span) -> &[u8] {
        self.buffer.get(span.range()).unwrap_or_default()
    }
}
