//! A line that a rotation has cut in two, as `copytruncate` does to a writer that buffers its output.
//!
//! The halves are not joined, since the writer may instead have died and started again. But a secret that
//! crosses the cut is in neither half whole, so the redactions are matched against both together.

use fishweir_event::{Batch, Rules, Span, StreamId};
use fishweir_seekstate::{Begin, Contents, File};

use crate::source::context::Context;
use crate::source::input::redactions;
use crate::source::pool::Lookup;

/// How much of the first half is looked at.
const MAX_HEAD_BYTES: u64 = 32 << 10;
/// How much of it is kept in memory.
const MAX_KEPT_BYTES: usize = 4 << 10;

/// The bytes to decode in place of `span`, which starts the stream `id`. They are as many, so offsets hold.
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
    let len = secret_len(&mut Rules::new(&[], &redactions).ok()?, &head, tail).filter(|len| *len > 0)?;
    let masked = [&vec![b'*'; len], &bytes[len..]].concat();
    Some(batch.append(&masked))
}

/// Remembers how `bytes`, the last of the stream `id`, end. Its file may be gone, or still being compressed,
/// when the next generation is read.
pub(super) fn note_end(cx: &mut Context, id: StreamId, input: usize, bytes: &[u8]) {
    let Some(stream) = cx.streams.get_mut(&id) else { return };
    let line = last_line(&bytes[bytes.len().saturating_sub(MAX_KEPT_BYTES)..]);
    let is_needed = !line.is_empty() && !redactions(&cx.inputs, input, stream.decoder as usize).is_empty();
    stream.unfinished_line = is_needed.then(|| line.into());
}

fn last_line(bytes: &[u8]) -> &[u8] {
    &bytes[memchr::memrchr(b'\n', bytes).map_or(0, |newline| newline + 1)..]
}

/// The last bytes of the stream `id`, if it may end with no newline.
fn last_bytes(cx: &mut Context, id: StreamId, input: usize) -> Option<Vec<u8>> {
    let (stream, record) = (cx.streams.get(&id)?, cx.catalog.get(id)?);
    let (saved, kept) = (&stream.saved, stream.unfinished_line.as_deref().map(Vec::from));
    if record.displaced_ns().is_some() {
        return kept;
    }
    let start = saved.fragment.as_ref().map_or(record.cursor().offset, |fragment| fragment.offset);
    let len = saved.known_bytes.saturating_sub(start).min(MAX_HEAD_BYTES);
    let (from, mut bytes, mut filled) = (saved.known_bytes - len, vec![0; len as usize], 0);
    let (source, settings) = (cx.inputs[input].name.clone(), cx.inputs[input].identity.clone());
    let file =
        File { path: record.path().clone(), stat: *record.stat(), source, settings, begin: Begin::Start };
    let was_open = cx.pool.is_open(&file.stat);
    let mut files = Lookup { pool: &mut cx.pool, inputs: &cx.inputs, now: cx.now.monotonic };
    while filled < bytes.len() {
        match files.read(&file, from + filled as u64, &mut bytes[filled..]) {
            Ok(0) | Err(_) => break,
            Ok(read) => filled += read,
        }
    }
    if !was_open {
        cx.pool.close(&file.stat);
    }
    bytes.truncate(filled);
    if bytes.is_empty() { kept } else { Some(bytes) }
}

/// How many of the first bytes of `tail` would be redacted only if it came after `head`.
fn secret_len(rules: &mut Rules, head: &[u8], tail: &[u8]) -> Option<usize> {
    let whole = rules.redacted(&[head, tail].concat())?.to_vec();
    let differing = |text: &[u8]| {
        text.len()
            - text.iter().rev().zip(whole.iter().rev()).take_while(|(ours, theirs)| ours == theirs).count()
    };
    let alone = rules.redacted(tail).unwrap_or(tail);
    let len = differing(alone);
    // A redaction of the tail's own within those bytes has moved the rest.
    Some(if tail.starts_with(&alone[..len]) { len } else { differing(tail) })
}
