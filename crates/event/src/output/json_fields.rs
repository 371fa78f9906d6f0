use std::ops::Range;

use json_escape_simd::escape_into;

use crate::text::Texts;
use crate::{Batch, FieldEntry, Span};

/// Encodes the `fields` object. Of fields with one name it writes the one that [`Event::field`] gives.
///
/// Most events have the same names as the one before, so the encoded keys, and which of them are hidden
/// by another, are kept from one event to the next.
///
/// [`Event::field`]: crate::Event::field
#[derive(Default)]
pub(super) struct FieldsObject {
    /// The run's own members, each with a comma after it.
    shared: Vec<u8>,
    /// The encoded keys: first those of `shared`, then those of `own`.
    keys: Vec<u8>,
    shared_keys: Vec<Range<usize>>,
    /// The name of each of the last event's fields, and its key, which is empty if the field is hidden.
    own: Vec<(Span, Range<usize>)>,
    order: Vec<usize>,
}

impl FieldsObject {
    pub(super) fn begin_run(&mut self, fields: &[(String, String)]) {
        self.shared.clear();
        self.keys.clear();
        self.shared_keys.clear();
        self.own.clear();
        for (name, value) in fields {
            let key = push_key(name, &mut self.keys);
            if self.is_shared(&key) {
                self.keys.truncate(key.start);
                continue;
            }
            self.shared.extend_from_slice(&self.keys[key.clone()]);
            escape_into(value, &mut self.shared);
            self.shared.push(b',');
            self.shared_keys.push(key);
        }
    }

    /// Appends a comma and the member `fields`. The event or its run has at least one field.
    pub(super) fn append(
        &mut self,
        batch: &Batch,
        texts: &Texts<'_>,
        fields: &[FieldEntry],
        out: &mut Vec<u8>,
    ) {
        let same_name = |(known, _): &(Span, _), field: &FieldEntry| {
            *known == field.name || batch.slice(*known) == batch.slice(field.name)
        };
        if self.own.len() != fields.len() || !self.own.iter().zip(fields).all(|(a, b)| same_name(a, b)) {
            self.learn_names(texts, fields);
        }
        out.extend_from_slice(br#","fields":{"#);
        out.extend_from_slice(&self.shared);
        for ((_, key), field) in self.own.iter().zip(fields).filter(|((_, key), _)| !key.is_empty()) {
            out.extend_from_slice(&self.keys[key.clone()]);
            let value = texts.get(field.value);
            if field.is_json {
                // Valid JSON has line breaks only between tokens, where a space means the same.
                out.extend(value.bytes().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }));
            } else {
                escape_into(&value, out);
            }
            out.push(b',');
        }
        out.pop_if(|last| *last == b',');
        out.push(b'}');
    }

    fn learn_names(&mut self, texts: &Texts<'_>, fields: &[FieldEntry]) {
        self.keys.truncate(self.shared_keys.last().map_or(0, |key| key.end));
        self.own.clear();
        for field in fields {
            let key = push_key(&texts.get(field.name), &mut self.keys);
            self.own.push((field.name, if self.is_shared(&key) { 0..0 } else { key }));
        }
        // Sorting brings equal keys together, in time that suits thousands of fields too.
        let Self { keys, own, order, .. } = self;
        order.clear();
        order.extend(0..own.len());
        order.sort_unstable_by_key(|&at| (own[at].1.len(), &keys[own[at].1.clone()], at));
        for pair in order.windows(2) {
            if keys[own[pair[0]].1.clone()] == keys[own[pair[1]].1.clone()] {
                own[pair[0]].1 = 0..0;
            }
        }
    }

    fn is_shared(&self, key: &Range<usize>) -> bool {
        self.shared_keys.iter().any(|shared| self.keys[shared.clone()] == self.keys[key.clone()])
    }
}

fn push_key(name: &str, keys: &mut Vec<u8>) -> Range<usize> {
    let start = keys.len();
    escape_into(name, keys);
    keys.push(b':');
    start..keys.len()
}
