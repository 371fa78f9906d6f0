//! Parses a long run of events as slices, each on a thread of its own.

use super::builder::FieldBuilder;
use super::{Input, ParserState, RowParser};
use crate::{Batch, Entry, FieldEntry, Span, ThreadPool};

/// The work of one thread. Its fields and added text are placed as if no other slice had any.
struct Slice<'a> {
    parser: &'a mut RowParser,
    /// The stream's state before the slice's first event.
    state: ParserState,
    entries: &'a mut [Entry],
    input: Input<'a>,
    fields: Vec<FieldEntry>,
    added: Vec<u8>,
    unparsed: u64,
}

/// Parses the events of `input` with one of `parsers` for each slice, and returns how many did not parse.
pub(super) fn parse(
    threads: &ThreadPool,
    parsers: &mut [RowParser],
    state: &mut ParserState,
    batch: &mut Batch,
    input: Input<'_>,
) -> u64 {
    let Batch { buffer, used, entries, fields, .. } = batch;
    let (text, mut rest) = (&buffer[..*used], &mut entries[input.first_entry..]);
    let (len, mut slices) = (rest.len(), Vec::new());
    for (range, parser) in ThreadPool::ranges(len, parsers.len()).zip(parsers) {
        let entries = rest.split_off_mut(..range.len()).unwrap_or_default();
        let (input, before) = (input.part(range.clone(), range.end == len), state.clone());
        parser.learn_headers(state, text, entries, input);
        // The first slice adds to the batch's own fields, which saves copying them.
        let own =
            if range.start == 0 { Vec::new() } else { moved_fields(entries, fields, parser.field_count) };
        slices.push(Slice {
            parser,
            state: before,
            entries,
            input,
            fields: own,
            added: Vec::new(),
            unparsed: 0,
        });
    }
    std::mem::swap(fields, &mut slices[0].fields);

    threads.for_each(slices.iter_mut(), |slice| {
        let before = slice.fields.len();
        let mut builder = FieldBuilder::new(&mut slice.fields, &mut slice.added, text.len());
        slice.unparsed = slice.parser.parse(&mut slice.state, text, slice.entries, slice.input, &mut builder);
        slice.parser.field_count = slice.fields.len() - before;
    });

    std::mem::swap(fields, &mut slices[0].fields);
    let (mut added, mut unparsed) = (std::mem::take(&mut slices[0].added), slices[0].unparsed);
    for slice in &mut slices[1..] {
        let (first_field, shift) = (fields.len() as u32, added.len() as u32);
        let moved = |span: Span| span.shifted_from(text.len() as u32, shift);
        fields.extend(slice.fields.iter().map(|it| FieldEntry {
            name: moved(it.name),
            value: moved(it.value),
            ..*it
        }));
        slice.entries.iter_mut().for_each(|entry| entry.first_field += first_field);
        added.extend_from_slice(&slice.added);
        unparsed += slice.unparsed;
    }
    batch.append(&added);
    unparsed
}

/// Copies the fields that `entries` already have to a list with room for about `more`, and points them there.
fn moved_fields(entries: &mut [Entry], from: &[FieldEntry], more: usize) -> Vec<FieldEntry> {
    let mut fields = Vec::with_capacity(more + more / 8);
    for entry in entries {
        let first = std::mem::replace(&mut entry.first_field, fields.len() as u32) as usize;
        fields.extend_from_slice(from.get(first..first + usize::from(entry.field_count)).unwrap_or_default());
    }
    fields
}
