//! An event's fields, without duplicate names, for a destination to send.

use std::collections::HashSet;

use fishweir_event::{Event, Value};
use xxhash_rust::xxh3::xxh3_64;

pub(crate) type Field<'a> = (&'a [u8], Value<'a>);

/// Buffers that are reused for each event of one batch.
#[derive(Default)]
pub(crate) struct Fields<'a> {
    fields: Vec<Field<'a>>,
    hashes: Vec<u64>,
}

impl<'a> Fields<'a> {
    /// The fields of the event and of its metadata. If several have the same name, only the one that
    /// [`Event::field`] returns is kept.
    #[inline]
    #[allow(dead_code, reason = "a build may have only OTLP, which sends some of those fields apart")]
    pub(crate) fn of(&mut self, event: Event<'a>) -> &[Field<'a>] {
        let shared = event.metadata().fields.iter().rev();
        self.with_shared(event, shared.map(|(name, value)| (name.as_bytes(), Value::Text(value.as_bytes()))))
    }

    /// The same, with `shared` in place of the metadata's fields. Of those with one name, the last is kept.
    #[inline]
    pub(crate) fn with_shared(
        &mut self,
        event: Event<'a>,
        shared: impl Iterator<Item = Field<'a>>,
    ) -> &[Field<'a>] {
        self.fields.clear();
        self.fields.extend(event.fields());
        self.fields.extend(shared);
        if self.fields.len() > 1 {
            self.keep_last_of_each_name();
        }
        &self.fields
    }

    fn keep_last_of_each_name(&mut self) {
        self.hashes.clear();
        self.hashes.extend(self.fields.iter().map(|(name, _)| xxh3_64(name)));
        self.hashes.sort_unstable();
        if self.hashes.windows(2).any(|pair| pair[0] == pair[1]) {
            let mut seen = HashSet::new();
            self.fields.reverse();
            self.fields.retain(|(name, _)| seen.insert(*name));
            self.fields.reverse();
        }
    }
}

/// Appends each field as a member of a JSON object, with a comma after it. A JSON value for which `is_kept` is
/// false is written as a string.
#[cfg(any(feature = "elasticsearch", feature = "hec", feature = "kafka"))]
pub(crate) fn append_members(fields: &[Field<'_>], is_kept: impl Fn(&[u8]) -> bool, out: &mut Vec<u8>) {
    for (name, value) in fields {
        json_escape_simd::escape_into(String::from_utf8_lossy(name), out);
        out.push(b':');
        match value {
            Value::Json(json) if is_kept(json) => out.extend_from_slice(value.text().as_bytes()),
            _ => json_escape_simd::escape_into(value.text(), out),
        }
        out.push(b',');
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use fishweir_event::{Batch, FieldEntry, Metadata, StreamId, Timestamp};

    use super::*;

    #[test]
    fn only_the_effective_field_of_each_name_is_sent() {
        let mut batch = Batch::new();
        let fields = vec![("env".into(), "prod".into()), ("env".into(), "second".into())];
        batch.begin_run(StreamId(1), Arc::new(Metadata { fields, ..Metadata::default() }));
        batch.push(0, Timestamp::default(), b"text");
        for (name, value) in [("a", "1"), ("env", "own"), ("b", "2"), ("a", "3")] {
            let (name, value) = (batch.append(name.as_bytes()), batch.append(value.as_bytes()));
            batch.push_field(FieldEntry { name, value, is_json: false });
        }
        let (event, mut fields) = (batch.events().next().unwrap(), Fields::default());
        let show = |(name, value): &Field<'_>| format!("{}={}", name.escape_ascii(), value.text());
        assert_eq!(fields.of(event).iter().map(show).collect::<Vec<_>>(), ["b=2", "a=3", "env=prod"]);
    }
}
