use std::ops::Range;

use json_escape_simd::escape_into;
use xxhash_rust::xxh3::xxh3_64;

use crate::text::Texts;
use crate::{Batch, FieldEntry, Span};

/// Encodes the `fields` object. Where several fields have one name, only that of [`Event::field`] is written.
///
/// Most events have the same field names as the previous event, so the encoded keys, and which of them are
/// hidden by a duplicate, are cached from one event to the next.
///
/// [`Event::field`]: crate::Event::field
#[derive(Default)]
pub(super) struct FieldsObject {
    /// The run's own members, each with a comma after it.
    shared: Vec<u8>,
    /// The encoded keys: first those of `shared`, then those of `own`.
    keys: Vec<u8>,
    shared_keys: Vec<Range<usize>>,
    /// One for each of the last event's fields.
    own: Vec<OwnKey>,
    order: Vec<usize>,
}

struct OwnKey {
    name: Span,
    key: Range<usize>,
    hash: u64,
    /// Whether the run has a field of this name.
    is_shared: bool,
    /// Whether the run, or a later field of the event, has this name.
    hidden: bool,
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
        let same_name = |(own, field): &(&OwnKey, &FieldEntry)| {
            own.name == field.name || batch.slice(own.name) == batch.slice(field.name)
        };
        let known = self.own.iter().zip(fields).take_while(same_name).count();
        if known != self.own.len() || known != fields.len() {
            self.learn_names(known, texts, fields);
        }
        out.extend_from_slice(br#","fields":{"#);
        out.extend_from_slice(&self.shared);
        for (own, field) in self.own.iter().zip(fields).filter(|(own, _)| !own.hidden) {
            out.extend_from_slice(&self.keys[own.key.clone()]);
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

    /// Encodes the names after the first `known`, and works out again which fields are hidden.
    fn learn_names(&mut self, known: usize, texts: &Texts<'_>, fields: &[FieldEntry]) {
        self.own.truncate(known);
        let last_key = self.own.last().map(|own| &own.key).or(self.shared_keys.last());
        self.keys.truncate(last_key.map_or(0, |key| key.end));
        for field in &fields[known..] {
            let key = push_key(&texts.get(field.name), &mut self.keys);
            let (hash, is_shared) = (xxh3_64(&self.keys[key.clone()]), self.is_shared(&key));
            self.own.push(OwnKey { name: field.name, key, hash, is_shared, hidden: false });
        }
        let Self { keys, own, order, .. } = self;
        let (mut seen, mut may_repeat) = ([0_u64; 16], false);
        for own in own.iter_mut() {
            own.hidden = own.is_shared;
            let (word, bit) = (&mut seen[own.hash as usize % 16], 1 << (own.hash >> 58));
            may_repeat |= *word & bit != 0;
            *word |= bit;
        }
        if may_repeat {
            // Sorting brings equal keys together, in time that suits thousands of fields too.
            order.clear();
            order.extend(0..own.len());
            order.sort_unstable_by_key(|&at| (own[at].hash, &keys[own[at].key.clone()], at));
            for pair in order.windows(2) {
                own[pair[0]].hidden |= keys[own[pair[0]].key.clone()] == keys[own[pair[1]].key.clone()];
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
