use std::ops::Range;

use json_escape_simd::escape_into;
use xxhash_rust::xxh3::xxh3_64;

use super::json_writer::{BLOCK_BYTES, JsonWriter};
use crate::text::lossy;
use crate::{FieldEntry, Span};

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
    /// The encoded keys: first those of `shared`, then those of `own`, and then a block of padding.
    keys: Vec<u8>,
    shared_keys: Vec<Range<usize>>,
    /// One for each of the last event's fields.
    own: Vec<OwnKey>,
    order: Vec<usize>,
}

struct OwnKey {
    name: Span,
    head: Option<u128>,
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
            let key = push_key(name.as_bytes(), &mut self.keys);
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

    /// Writes a comma and the member `fields`. The event or its run has at least one field.
    #[inline(always)]
    pub(super) fn write(&mut self, buffer: &[u8], fields: &[FieldEntry], json: &mut JsonWriter<'_>) {
        let known = self.own.iter().zip(fields).take_while(|(own, it)| own.is_named(buffer, it.name)).count();
        if known != self.own.len() || known != fields.len() {
            self.learn_names(known, buffer, fields);
        }
        json.raw(br#","fields":{"#);
        if !self.shared.is_empty() {
            json.raw(&self.shared);
        }
        for (own, field) in self.own.iter().zip(fields).filter(|(own, _)| !own.hidden) {
            json.prefix(&self.keys[own.key.start..], own.key.len());
            if field.is_json {
                json.value(buffer, field.value);
            } else {
                json.string(buffer, field.value);
            }
            json.raw(b",");
        }
        json.drop_comma();
        json.raw(b"}");
    }

    /// Encodes the names after the first `known`, and works out again which fields are hidden.
    #[inline(never)]
    fn learn_names(&mut self, known: usize, buffer: &[u8], fields: &[FieldEntry]) {
        self.own.truncate(known);
        let last_key = self.own.last().map(|own| &own.key).or(self.shared_keys.last());
        self.keys.truncate(last_key.map_or(0, |key| key.end));
        for &FieldEntry { name, .. } in &fields[known..] {
            let key = push_key(buffer.get(name.range()).unwrap_or_default(), &mut self.keys);
            let (hash, is_shared) = (xxh3_64(&self.keys[key.clone()]), self.is_shared(&key));
            self.own.push(OwnKey { name, head: head(buffer, name), key, hash, is_shared, hidden: false });
        }
        self.keys.extend_from_slice(&[0; BLOCK_BYTES]);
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

impl OwnKey {
    #[inline(always)]
    fn is_named(&self, buffer: &[u8], name: Span) -> bool {
        let is_whole = || self.head.is_some() && name.len() <= size_of::<u128>();
        self.name.len() == name.len()
            && (is_whole() && self.head == head(buffer, name)
                || buffer.get(self.name.range()) == buffer.get(name.range()))
    }
}

/// The first 16 bytes of `name` as a number, which is compared with no call to `memcmp`.
#[inline(always)]
fn head(buffer: &[u8], name: Span) -> Option<u128> {
    let bytes = buffer.get(name.start as usize..)?.first_chunk()?;
    Some(u128::from_le_bytes(*bytes) & HEAD_MASKS[name.len().min(size_of::<u128>())])
}

/// By the number of bytes that they keep.
const HEAD_MASKS: [u128; 17] = {
    let (mut masks, mut len) = ([0; 17], 1);
    while len < masks.len() {
        masks[len] = masks[len - 1] << 8 | 0xff;
        len += 1;
    }
    masks
};

fn push_key(name: &[u8], keys: &mut Vec<u8>) -> Range<usize> {
    let start = keys.len();
    if name.iter().all(|byte| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\')) {
        keys.push(b'"');
        keys.extend_from_slice(name);
        keys.push(b'"');
    } else {
        escape_into(lossy(name), keys);
    }
    keys.push(b':');
    start..keys.len()
}
