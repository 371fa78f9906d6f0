//! A frame's summary lists each distinct set of labels, with the count and time range of its events. Each
//! string is stored once.

use std::sync::Arc;

use fishweir_event::{Metadata, Timestamp};
use indexmap::IndexSet;
use serde::Deserialize;

use crate::varint::{Input, put, put_bytes, put_signed};

/// The most memory that a decoded summary may take. Each entry then has its own copy of its strings.
pub(super) const LIMIT_BYTES: usize = 64 << 20;
/// The memory that a string takes in addition to its bytes.
const STRING_OVERHEAD_BYTES: usize = size_of::<String>();

/// The events of a frame that share metadata. Frames of version 1 hold a list of these in bincode.
#[derive(Debug, PartialEq, Deserialize)]
pub(crate) struct SummaryEntry {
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
    texts(metadata).map(|text| STRING_OVERHEAD_BYTES + text.len()).sum()
}

/// Replaces `out` with the strings, then each entry's references to them, then each entry's numbers. Similar
/// data compresses best when it is adjacent.
pub(super) fn encode(entries: &[SummaryEntry], out: &mut Vec<u8>) {
    let (mut known, mut references, mut previous) = (IndexSet::new(), Vec::new(), 0i64);
    for SummaryEntry { metadata, .. } in entries {
        put(&mut references, metadata.fields.len() as u64);
        for text in texts(metadata) {
            let (index, is_new) = known.insert_full(text);
            put(&mut references, if is_new { 0 } else { index as u64 + 1 });
        }
    }
    out.clear();
    put(out, known.len() as u64);
    known.iter().for_each(|text| put_bytes(out, text.as_bytes()));
    put(out, entries.len() as u64);
    out.append(&mut references);
    for SummaryEntry { events, earliest, latest, .. } in entries {
        put(out, u64::from(*events));
        put_signed(out, earliest.as_nanos().wrapping_sub(previous));
        put_signed(out, latest.as_nanos().wrapping_sub(earliest.as_nanos()));
        previous = earliest.as_nanos();
    }
}

/// Gives `None` unless `bytes` are exactly a summary, within the limit.
pub(super) fn decode(bytes: &[u8]) -> Option<Vec<SummaryEntry>> {
    let mut input = Input(bytes);
    let mut known = Vec::new();
    for _ in 0..input.number().filter(|count| *count <= (LIMIT_BYTES / STRING_OVERHEAD_BYTES) as u64)? {
        known.push(str::from_utf8(input.length_prefixed()?).ok()?);
    }
    let (mut unused, mut room_bytes) = (known.iter(), LIMIT_BYTES);
    let mut text = |input: &mut Input<'_>| {
        let text = match input.number()?.checked_sub(1) {
            Some(index) => known.get(usize::try_from(index).ok()?)?,
            None => unused.next()?,
        };
        room_bytes = room_bytes.checked_sub(STRING_OVERHEAD_BYTES + text.len())?;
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
    let entry = |metadata| {
        let events = input.number()?.try_into().ok()?;
        earliest = earliest.wrapping_add(input.signed()?);
        let latest = Timestamp::from_nanos(earliest.wrapping_add(input.signed()?));
        Some(SummaryEntry { metadata, events, earliest: Timestamp::from_nanos(earliest), latest })
    };
    all.into_iter().map(entry).collect::<Option<_>>().filter(|_| input.0.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(host: &str, sources: usize) -> (Vec<SummaryEntry>, Vec<u8>) {
        let entry = |number: usize| {
            let fields = vec![("host".to_owned(), host.to_owned())];
            let metadata = Arc::new(Metadata { fields, ..Metadata::new(host, number.to_string(), "") });
            SummaryEntry { metadata, events: 3, earliest: Timestamp::MIN, latest: Timestamp::MAX }
        };
        let (entries, mut bytes) = ((0..sources).map(entry).collect::<Vec<_>>(), Vec::new());
        encode(&entries, &mut bytes);
        (entries, bytes)
    }

    #[test]
    fn a_text_that_many_entries_share_is_stored_once() {
        let (entries, bytes) = encoded(&"h".repeat(12_000), 100);
        assert!(bytes.len() < 15_000, "{} bytes", bytes.len());
        assert_eq!(decode(&bytes), Some(entries));
        assert!((0..bytes.len()).step_by(97).all(|len| decode(&bytes[..len]).is_none()));
    }

    #[test]
    fn a_summary_that_would_take_too_much_memory_is_not_read() {
        assert_eq!(decode(&encoded(&"h".repeat(1 << 20), 33).1), None);
    }
}
