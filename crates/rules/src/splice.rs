//! Replacing parts of a text.

use std::ops::Range;

use fishweir_event::{EventMut, Span};

/// A range of a text, and what takes its place.
pub(crate) type Edit = (Range<usize>, &'static str);

/// Sorts `edits`, and merges those that overlap into the first.
pub(crate) fn merge(edits: &mut Vec<Edit>) {
    edits.sort_unstable_by_key(|(range, new)| (range.start, usize::MAX - range.end, new.len()));
    edits.dedup_by(|(later, _), (earlier, _)| {
        let overlaps = later.start < earlier.end || later == earlier;
        if overlaps {
            earlier.end = earlier.end.max(later.end);
        }
        overlaps
    });
}

/// Writes `text` with the merged `edits` to `out`.
pub(crate) fn write(text: &[u8], edits: &[Edit], out: &mut Vec<u8>) {
    out.clear();
    let mut copied = 0;
    for (range, new) in edits {
        out.extend_from_slice(&text[copied..range.start]);
        out.extend_from_slice(new.as_bytes());
        copied = range.end;
    }
    out.extend_from_slice(&text[copied..]);
}

/// Where `inner` lies within `outer`, if it does.
#[inline]
pub(crate) fn within(inner: Span, outer: Span) -> Option<Range<usize>> {
    (outer.start <= inner.start && inner.end <= outer.end)
        .then(|| (inner.start - outer.start) as usize..(inner.end - outer.start) as usize)
}

/// Points the fields that lie in the text `old` at their place in `new`, so that later steps still know where in
/// the text each came from. `moved` gives that place, or `None` to leave a field with its old bytes.
pub(crate) fn move_fields(
    event: &mut EventMut<'_>,
    old: Span,
    new: Span,
    moved: impl Fn(Range<usize>) -> Option<Range<usize>>,
) {
    for span in event.fields_mut().iter_mut().flat_map(|field| [&mut field.name, &mut field.value]) {
        if let Some(range) = within(*span, old).and_then(&moved) {
            *span = Span::new(new.start as usize + range.start..new.start as usize + range.end);
        }
    }
}

/// Where `range` is after the merged `edits`, with those that are inside it. `None` if an edit crosses either end.
pub(crate) fn moved(range: Range<usize>, edits: &[Edit]) -> Option<Range<usize>> {
    let (mut start, mut end) = (range.start, range.end);
    for (edit, new) in edits.iter().take_while(|(edit, _)| edit.start < range.end) {
        if edit.end <= range.start {
            start = start + new.len() - edit.len();
        } else if edit.start < range.start || range.end < edit.end {
            return None;
        }
        end = end + new.len() - edit.len();
    }
    Some(start..end)
}
