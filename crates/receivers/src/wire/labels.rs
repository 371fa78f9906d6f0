//! Metadata by its text, so that events of one feed share one copy.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::Arc;

use fishweir_event::Metadata;

/// The cache starts again once it holds about this much.
const CACHE_BYTES: usize = 2 << 20;
/// The longest host, source, sourcetype or index, which is as long as a path can be. One label can be given to
/// any number of events, so a long one costs far more to keep than to send.
pub(super) const LABEL_BYTES: usize = 4096;
const ENTRY_BYTES: usize = 256;

/// Host, source, sourcetype and index.
pub(crate) type Names<'a> = [&'a [u8]; 4];

/// Each of `names`, or its counterpart in `fallback` where it is empty.
#[inline]
pub(super) fn or<'a>(names: Names<'a>, fallback: Names<'a>) -> Names<'a> {
    std::array::from_fn(|at| if names[at].is_empty() { fallback[at] } else { names[at] })
}

#[inline]
pub(super) fn is_too_long(names: Names<'_>) -> bool {
    names.iter().any(|name| name.len() > LABEL_BYTES)
}

#[inline]
pub(super) fn of(metadata: &Metadata) -> Names<'_> {
    [&metadata.host, &metadata.source, &metadata.sourcetype, &metadata.index].map(|name| name.as_bytes())
}

#[derive(Debug, Default)]
pub(super) struct LabelCache {
    /// The fields that every event gets.
    pub(super) fields: Vec<(String, String)>,
    known: HashMap<u64, Arc<Metadata>, BuildHasherDefault<Prehashed>>,
    known_bytes: usize,
}

/// For keys that are hashes already. The cache is too small for chosen collisions to cost much.
#[derive(Default)]
struct Prehashed(u64);

impl Hasher for Prehashed {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.first_chunk().map_or(0, |key| u64::from_ne_bytes(*key));
    }
}

impl LabelCache {
    /// The metadata, and the memory that was taken to make it.
    pub(super) fn get(&mut self, names: Names<'_>) -> (Arc<Metadata>, usize) {
        let key = hash(names);
        if let Some(known) = self.known.get(&key).filter(|known| of(known) == names) {
            return (known.clone(), 0);
        }
        let [host, source, sourcetype, index] = names.map(|name| String::from_utf8_lossy(name).into_owned());
        let metadata = Arc::new(Metadata { host, source, sourcetype, index, fields: self.fields.clone() });
        let size_bytes = size_bytes(&metadata);
        self.known_bytes += size_bytes;
        if self.known_bytes > CACHE_BYTES {
            self.known.clear();
            self.known_bytes = size_bytes;
        }
        self.known.insert(key, metadata.clone());
        (metadata, size_bytes)
    }
}

pub(super) fn hash(names: Names<'_>) -> u64 {
    names.iter().fold(0, |seed, name| xxhash_rust::xxh3::xxh3_64_with_seed(name, seed))
}

/// About the memory that `metadata` takes.
pub(super) fn size_bytes(metadata: &Metadata) -> usize {
    let fields = metadata.fields.iter().map(|(name, value)| name.len() + value.len() + 64);
    ENTRY_BYTES + of(metadata).map(<[u8]>::len).into_iter().chain(fields).sum::<usize>()
}
