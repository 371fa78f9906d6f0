//! A frame's labels, with the count and the times of the events that have them. Each text is stored once.

use std::sync::Arc;

use fishweir_event::{Metadata, Timestamp};
use indexmap::IndexSet;
use serde::Deserialize;

use crate::varint::{Input, put, put_bytes, put_signed};

/// The most memory that a summary may take once it is read, when each entry has its own copy of its texts.
pub(super) const LIMIT_BYTES: usize = 64 << 20;
/// What a text takes in memory beside its bytes.
const TEXT_BYTES: usize = size_of::<String>();

/// The events of a frame that share metadata. Frames of version 1 hold a list of these in bincode.
#[derive(Debug, PartialEq, Deserialize)]
pub(crate) struct Feed {
    pub(crate) metadata: Arc<Metadata>,
    pub(crate) events: u32,
    pub(crate) earliest: Timestamp,
    pub(crate) latest: Timestamp,
}

fn texts(metadata: &Metadata) -> impl Iterator<Item = &str> {
    let Metadata { host, source, sourcetype, index, fields } = metadata;
    let fields = fields.iter().flat_map(|(name, value)| [name, value]);
    [host, source, sourcetype, index].into_iter().chain(fields).map(String::as_str)
}

/// What `metadata` counts towards [`LIMIT_BYTES`].
pub(super) fn size_bytes(metadata: &Metadata) -> usize {
    texts(metadata).map(|text| TEXT_BYTES + text.len()).sum()
}

/// Replaces `out` with the texts, then each entry's references to them, then each entry's numbers. Like things
/// side by side compress best.
pub(super) fn encode(feeds: &[Feed], out: &mut Vec<u8>) {
    let (mut known, mut references, mut previous) = (IndexSet::new(), Vec::new(), 0i64);
    for Feed { metadata, .. } in feeds {
        put(&mut references, metadata.fields.len() as u64);
        for text in texts(metadata) {
            let (place, is_new) = known.insert_full(text);
            put(&mut references, if is_new { 0 } else { place as u64 + 1 });
        }
    }
    out.clear();
    put(out, known.len() as u64);
    known.iter().for_each(|text| put_bytes(out, text.as_bytes()));
    put(out, feeds.len() as u64);
    out.append(&mut references);
    for Feed { events, earliest, latest, .. } in feeds {
        put(out, u64::from(*events));
        put_signed(out, earliest.as_nanos().wrapping_sub(previous));
        put_signed(out, latest.as_nanos().wrapping_sub(earliest.as_nanos()));
        previous = earliest.as_nanos();
    }
}

/// Gives `None` unless `bytes` are exactly a summary, within the limit.
pub(super) fn decode(bytes: &[u8]) -> Option<Vec<Feed>> {
    let mut input = Input(bytes);
    let mut known = Vec::new();
    for _ in 0..input.number().filter(|count| *count <= (LIMIT_BYTES / TEXT_BYTES) as u64)? {
        known.push(str::from_utf8(input.counted_bytes()?).ok()?);
    }
    let (mut unused, mut room_bytes) = (known.iter(), LIMIT_BYTES);
    let mut text = |input: &mut Input<'_>| {
        let text = match input.number()?.checked_sub(1) {
            Some(place) => known.get(usize::try_from(place).ok()?)?,
            None => unused.next()?,
        };
        room_bytes = room_bytes.checked_sub(TEXT_BYTES + text.len())?;
        Some((*text).to_owned())
    };
    let mut all = Vec::new();
    for _ in 0..input.number()? {
        let field_count = input.number()?;
        let mut next = || text(&mut input);
        let (host, source, sourcetype, index) = (next()?, next()?, next()?, next()?);
        let fields = (0..field_count).map(|_| Some((next()?, next()?))).collect::<Option<_>>()?;
        all.push(Arc::new(Metadata { host, source, sourcetype, index, fields }));
    }
    let mut earliest = 0i64;
    let feed = |metadata| {
        let events = input.number()?.try_into().ok()?;
        earliest = earliest.wrapping_add(input.signed_if(true)?);
        let latest = Timestamp::from_nanos(earliest.wrapping_add(input.signed_if(true)?));
        Some(Feed { metadata, events, earliest: Timestamp::from_nanos(earliest), latest })
    };
    all.into_iter().map(feed).collect::<Option<_>>().filter(|_| input.0.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(host: &str, sources: usize) -> (Vec<Feed>, Vec<u8>) {
        let feed = |number: usize| {
            let fields = vec![("host".to_owned(), host.to_owned())];
            let metadata = Arc::new(Metadata { fields, ..Metadata::new(host, number.to_string(), "") });
            Feed { metadata, events: 3, earliest: Timestamp::MIN, latest: Timestamp::MAX }
        };
        let (feeds, mut bytes) = ((0..sources).map(feed).collect::<Vec<_>>(), Vec::new());
        encode(&feeds, &mut bytes);
        (feeds, bytes)
    }

    #[test]
    fn a_text_that_many_entries_share_is_stored_once() {
        let (feeds, bytes) = encoded(&"h".repeat(12_000), 100);
        assert!(bytes.len() < 15_000, "{} bytes", bytes.len());
        assert_eq!(decode(&bytes), Some(feeds));
        assert!((0..bytes.len()).step_by(97).all(|len| decode(&bytes[..len]).is_none()));
    }

    #[test]
    fn one_that_would_take_too_much_memory_is_not_read() {
        assert_eq!(decode(&encoded(&"h".repeat(1 << 20), 33).1), None);
    }
}
