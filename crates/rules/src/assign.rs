//! Reading a named value as a span, and giving a value to a field, a label, the message or the time.

use std::borrow::Cow;
use std::sync::Arc;

use fishweir_conditions::{Name, Scalar};
use fishweir_event::{EventMut, FieldEntry, Metadata, Span, TimeFinder, TimeState, Timestamp};

use crate::metadata_cache::{Change, Label, MetadataCache};
use crate::{former, json};

/// A value in the batch's buffer.
#[derive(Clone, Copy)]
pub(crate) struct Stored {
    pub(crate) span: Span,
    pub(crate) is_json: bool,
}

impl Stored {
    /// The value of `name`, copied to the buffer only if it is not there. It is `None` if the event has none.
    pub(crate) fn read(event: &mut EventMut<'_>, name: &Name, scratch: &mut Vec<u8>) -> Option<Self> {
        // A `Scalar` would not keep a number's digits as they were written, nor its place in the text.
        if let Some(field) = name.field().filter(|field| !has_shared_field(event.metadata(), field))
            && let Some(own) = event.fields().iter().rfind(|own| event.slice(own.name) == field.as_bytes())
        {
            return Some(Self { span: own.value, is_json: own.is_json });
        }
        let value = name.value(&event.event());
        let is_json = !matches!(value, Scalar::Text(_) | Scalar::Time(_));
        let in_place = match &value {
            Scalar::Null => return None,
            Scalar::Text(Cow::Borrowed(bytes)) | Scalar::Json(bytes) => event.span_of(bytes),
            _ => None,
        };
        if let Some(span) = in_place {
            return Some(Self { span, is_json });
        }
        scratch.clear();
        value.write(scratch);
        Some(Self { span: event.append(scratch), is_json })
    }

    pub(crate) fn is_null(self, event: &EventMut<'_>) -> bool {
        self.is_json && event.slice(self.span) == b"null"
    }
}

pub(crate) fn has_shared_field(metadata: &Metadata, name: &str) -> bool {
    metadata.fields.iter().any(|(key, _)| key == name)
}

/// Something that a rule can give a value to.
#[derive(Clone, PartialEq)]
pub(crate) enum Target {
    Time,
    Message,
    Label(Label),
    Field(Arc<str>),
}

impl Target {
    pub(crate) fn new(name: &Name) -> Result<Self, String> {
        Ok(match (name.field(), name.as_str()) {
            (Some(field), _) => Self::Field(field.into()),
            (_, "time") => Self::Time,
            (_, "message") => Self::Message,
            (_, "host") => Self::Label(Label::Host),
            (_, "source") => Self::Label(Label::Source),
            (_, "sourcetype") => Self::Label(Label::Sourcetype),
            (_, "index") => Self::Label(Label::Index),
            (_, other) => {
                return Err(format!("`{other}` cannot be changed; write `fields.{other}` for a field"));
            }
        })
    }
}

pub(crate) fn fits_label(text: &str) -> bool {
    (1..=Metadata::MAX_LABEL_BYTES).contains(&text.len())
}

#[derive(Default)]
pub(crate) struct Assigner {
    pub(crate) metadata: MetadataCache,
    /// Whether a later step may remove or redact, and so needs the [`former`] values.
    pub(crate) keeps_former: bool,
    /// The span of each field name that the current step has put in the buffer.
    names: Vec<Option<Span>>,
    times: Option<TimeFinder>,
    label: String,
}

impl Assigner {
    pub(crate) fn begin_step(&mut self) {
        self.names.clear();
    }

    /// Returns false, and changes nothing, if `value` does not fit. `slot` tells the step's targets apart.
    #[inline]
    pub(crate) fn assign(
        &mut self,
        event: &mut EventMut<'_>,
        slot: usize,
        target: &Target,
        value: Stored,
    ) -> bool {
        match target {
            Target::Field(name) => {
                if self.keeps_former {
                    former::replace(event, name);
                }
                self.delete(event, name);
                self.names.resize(self.names.len().max(slot + 1), None);
                let name = *self.names[slot].get_or_insert_with(|| event.append(name.as_bytes()));
                return event.push_field(FieldEntry { name, value: value.span, is_json: value.is_json });
            }
            Target::Message => event.set_text(value.span),
            Target::Time => match self.time(event.slice(value.span), event.event().received()) {
                Some(time) => event.set_time(time),
                None => return false,
            },
            Target::Label(label) => {
                self.label.clear();
                self.label.push_str(&String::from_utf8_lossy(event.slice(value.span)));
                if !fits_label(&self.label) {
                    return false;
                }
                self.metadata.change(event, Change::Label(*label, &self.label));
            }
        }
        true
    }

    /// Takes away every field called `name`, the event's own and its run's. The text stays.
    #[inline]
    pub(crate) fn delete(&mut self, event: &mut EventMut<'_>, name: &str) {
        if has_shared_field(event.metadata(), name) {
            self.metadata.change(event, Change::RemoveField(name));
        }
        let is_named =
            |own: &FieldEntry| own.name.len() == name.len() && event.slice(own.name) == name.as_bytes();
        if event.fields().iter().any(is_named) {
            event.retain_fields(|own, _| own != name.as_bytes());
        }
    }

    /// Reads a count since the epoch, or a timestamp in any format that a source would recognise.
    pub(crate) fn time(&mut self, text: &[u8], received: Timestamp) -> Option<Timestamp> {
        // A count is in the largest unit, from seconds to nanoseconds, that puts it before the year 2128.
        let unit_nanos = |count: f64| {
            [1_000_000_000_i64, 1_000_000, 1000, 1]
                .into_iter()
                .find(|unit| (count * *unit as f64).abs() < 5e18)
        };
        let text = Scalar::Text(text.into());
        match (text.to_number(), &text) {
            (Scalar::Integer(count), _) => Some(Timestamp::from_nanos(count * unit_nanos(count as f64)?)),
            (Scalar::Real(count), _) => {
                // A float has no room for the nanoseconds of a date.
                let micros = (count * unit_nanos(count)? as f64 / 1e3).round();
                Some(Timestamp::from_nanos(micros as i64 * 1000))
            }
            (_, Scalar::Text(bytes)) => {
                let exact = text.to_time().filter(|time| ![Timestamp::MIN, Timestamp::MAX].contains(time));
                exact.or_else(|| {
                    self.times = self.times.take().or_else(|| TimeFinder::new(None, None).ok());
                    self.times.as_mut()?.read_received(
                        &mut TimeState::default(),
                        bytes.trim_ascii(),
                        received,
                    )
                })
            }
            _ => None,
        }
    }
}

/// Gives the member at `path` of a JSON field the value `new`. Returns whether there is one.
pub(crate) fn replace_nested(event: &mut EventMut<'_>, path: &str, new: Stored, out: &mut Vec<u8>) -> bool {
    for at in (0..event.fields().len()).rev() {
        let field = event.fields()[at];
        let Some(rest) = json::below(path.as_bytes(), event.slice(field.name)).filter(|_| field.is_json)
        else {
            continue;
        };
        let (parent, mut last) = (event.slice(field.value), None);
        json::find(parent, 0, rest, &mut |member| last = Some(member.value));
        let Some(old) = last else { continue };
        out.clear();
        out.extend_from_slice(&parent[..old.start]);
        match new.is_json {
            true => out.extend_from_slice(event.slice(new.span)),
            false => json::quote(event.slice(new.span), out),
        }
        out.extend_from_slice(&parent[old.end..]);
        event.fields_mut()[at].value = event.append(out);
        return true;
    }
    false
}
