//! A line that a rotation has cut in two, as `copytruncate` does to a writer that buffers its output.
//!
//! The halves are not joined, since the writer may instead have died and started again. But a secret that
//! crosses the cut is in neither half whole, so the redactions are matched against both together.

use fishweir_event::{Batch, Span, StreamId, TextRules};
use fishweir_seekstate::Contents;

use crate::source::context::Context;
use crate::source::input::redactions;
use crate::source::open_file::read_up_to;

/// How much of the first half is read from its file.
const MAX_HEAD_BYTES: u64 = 32 << 10;
/// How much of it is kept in memory.
const MAX_KEPT_BYTES: usize = 4 << 10;

/// If `span`, which starts the stream `id`, begins with the end of a secret, returns a copy with that masked.
/// The copy has the same length, so offsets do not change.
pub(super) fn mask_tail(
    cx: &mut Context,
    id: StreamId,
    input: usize,
    batch: &mut Batch,
    span: Span,
) -> Option<Span> {
    let redactions = redactions(&cx.inputs, input, cx.streams.get(&id)?.decoder as usize);
    if redactions.is_empty() || span.is_empty() {
        return None;
    }
    let before = cx.catalog.generation_before(id)?;
    let head = last_line(&last_bytes(cx, before, input)?).to_vec();
    if head.is_empty() {
        return None;
    }
    let bytes = batch.slice(span);
    let tail = &bytes[..memchr::memchr(b'\n', bytes).unwrap_or(bytes.len())];
    let tail = tail.strip_suffix(b"\r").unwrap_or(tail);
    let len = secret_len(&mut TextRules::new(&[], &redactions).ok()?, &head, tail).filter(|len| *len > 0)?;
    let masked = [&vec![b'*'; len], &bytes[len..]].concat();
    Some(batch.append(&masked))
}

/// Remembers how `bytes`, the last of the stream `id`, end. Its file may be gone, or still being compressed,
/// when the next generation is read.
pub(super) fn note_end(cx: &mut Context, id: StreamId, input: usize, bytes: &[u8]) {
    let Some(stream) = cx.streams.get_mut(&id) else { return };
    let line = last_line(&bytes[bytes.len().saturating_sub(MAX_KEPT_BYTES)..]);
    let is_needed = !line.is_empty() && !redactions(&cx.inputs, input, stream.decoder as usize).is_empty();
    stream.read.unfinished_line = is_needed.then(|| line.into());
}

fn last_line(bytes: &[u8]) -> &[u8] {
    &bytes[memchr::memrchr(b'\n', bytes).map_or(0, |newline| newline + 1)..]
}

/// The last bytes of the stream `id`, if it may end with no newline.
fn last_bytes(cx: &mut Context, id: StreamId, input: usize) -> Option<Vec<u8>> {
    let (stream, record) = cx.get(id)?;
    let (saved, kept) = (&stream.saved, stream.read.unfinished_line.as_deref().map(Vec::from));
    if record.is_displaced() {
        return kept;
    }
    let start = saved.fragment.as_ref().map_or(record.cursor().offset, |fragment| fragment.offset);
    let len = saved.known_bytes.saturating_sub(start).min(MAX_HEAD_BYTES);
    let (from, mut bytes) = (saved.known_bytes - len, vec![0; len as usize]);
    let file = cx.inputs[input].file(record.path().clone(), *record.stat());
    let was_open = cx.pool.is_open(&file.stat);
    let mut contents = cx.pool.contents(&cx.inputs, cx.now);
    let filled = read_up_to(&mut bytes, from, |at, rest| contents.read(&file, at, rest));
    if !was_open {
        cx.pool.close(&file.stat);
    }
    bytes.truncate(filled);
    if bytes.is_empty() { kept } else { Some(bytes) }
}

/// How many of the first bytes of `tail` would be redacted only if it came after `head`.
fn secret_len(rules: &mut TextRules, head: &[u8], tail: &[u8]) -> Option<usize> {
    let whole = rules.redacted(&[head, tail].concat())?.to_vec();
    let differing = |text: &[u8]| {
        text.len()
            - text.iter().rev().zip(whole.iter().rev()).take_while(|(ours, theirs)| ours == theirs).count()
    };
    let alone = rules.redacted(tail).unwrap_or(tail);
    let len = differing(alone);
    // If the tail has a redaction of its own within those bytes, that has shifted the rest.
    Some(if tail.starts_with(&alone[..len]) { len } else { differing(tail) })
}
