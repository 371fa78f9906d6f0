//! Writes JSON text in blocks of a fixed size, which need no call to `memcpy`.
//!
//! A general escaper starts again at each escape, and pays for a call for each string. Logs have many short values,
//! and a message that is itself JSON has a quote every few bytes. So this finds all the escapes of a block at once.

use json_escape_simd::escape_into;
use wide::u8x32;

use crate::Span;
use crate::text::lossy;

/// Text is copied fastest if this many bytes can be read from its start.
pub(super) const BLOCK_BYTES: usize = 32;
/// New memory is zeroed this far ahead, so that it is still in the processor's cache when it is written.
const GROWTH_BYTES: usize = 4 << 10;

/// It writes past the end of its text, and cuts that off when it [finishes](Self::finish).
pub(super) struct JsonWriter<'a> {
    /// It is owned, and never lent to a call, so that its address and length can stay in registers.
    out: Vec<u8>,
    len: usize,
    scratch: &'a mut Vec<u8>,
}

impl<'a> JsonWriter<'a> {
    /// It overwrites `out`, whose old bytes need no zeroing.
    pub(super) fn new(out: Vec<u8>, scratch: &'a mut Vec<u8>) -> Self {
        Self { out, len: 0, scratch }
    }

    #[inline(always)]
    pub(super) fn finish(mut self) -> Vec<u8> {
        self.out.truncate(self.len);
        self.out
    }

    #[inline(always)]
    fn room(&mut self, bytes: usize) -> &mut [u8] {
        let end = self.len + bytes;
        if self.out.len() < end {
            self.out = grown(std::mem::take(&mut self.out), end);
        }
        &mut self.out[self.len..end]
    }

    #[inline(always)]
    pub(super) fn raw(&mut self, bytes: &[u8]) {
        self.room(bytes.len()).copy_from_slice(bytes);
        self.len += bytes.len();
    }

    /// Writes the first `len` of `bytes`.
    #[inline(always)]
    pub(super) fn prefix(&mut self, bytes: &[u8], len: usize) {
        match bytes.first_chunk::<BLOCK_BYTES>().filter(|_| len <= BLOCK_BYTES) {
            Some(block) => self.room(BLOCK_BYTES).copy_from_slice(block),
            None => self.room(len).copy_from_slice(&bytes[..len]),
        }
        self.len += len;
    }

    /// Takes back the last byte, if it is a comma.
    #[inline(always)]
    pub(super) fn drop_comma(&mut self) {
        self.len -= usize::from(self.out[..self.len].ends_with(b","));
    }

    /// Writes `span` of `buffer` as a string, with U+FFFD for invalid UTF-8.
    #[inline(always)]
    pub(super) fn string(&mut self, buffer: &[u8], span: Span) {
        let start = self.len;
        self.raw(b"\"");
        if self.blocks::<true>(buffer, span).is_some() {
            self.raw(b"\"");
        } else {
            encode_slowly(buffer, span, self.scratch, |text, out| escape_into(text, out));
            self.replace_with_scratch(start);
        }
    }

    /// Writes `span` of `buffer`, which is valid JSON, on one line.
    #[inline(always)]
    pub(super) fn value(&mut self, buffer: &[u8], span: Span) {
        let start = self.len;
        if self.blocks::<false>(buffer, span).is_none() {
            // Valid JSON has line breaks only between tokens, where a space means the same.
            encode_slowly(buffer, span, self.scratch, |text, out| {
                out.extend(text.bytes().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }));
            });
            self.replace_with_scratch(start);
        }
    }

    /// Copies `span`, with a backslash before each quote and backslash if it `ESCAPES`. It gives up at a control
    /// character, at invalid UTF-8, and near the end of `buffer`.
    #[inline(always)]
    fn blocks<const ESCAPES: bool>(&mut self, buffer: &[u8], span: Span) -> Option<()> {
        let (mut at, end, mut non_ascii) = (span.start as usize, span.end as usize, 0);
        while at < end {
            let source = buffer.get(at..)?.first_chunk::<{ 2 * BLOCK_BYTES }>()?;
            let (block, len) = (u8x32::from_array(*source.first_chunk()?), (end - at).min(BLOCK_BYTES));
            let within = u32::MAX >> (BLOCK_BYTES - len);
            if block.min(u8x32::splat(0x1f)).simd_eq(block).to_bitmask() & within != 0 {
                return None;
            }
            non_ascii |= block.to_bitmask() & within;
            let out = self.room(3 * BLOCK_BYTES);
            out[..BLOCK_BYTES].copy_from_slice(&source[..BLOCK_BYTES]);
            let special = block.simd_eq(u8x32::splat(b'"')) | block.simd_eq(u8x32::splat(b'\\'));
            let (mut escapes, mut added) = (if ESCAPES { special.to_bitmask() & within } else { 0 }, 0);
            while escapes != 0 {
                let from = escapes.trailing_zeros() as usize;
                // The remainder changes nothing, but lets the compiler leave out the bounds checks.
                let to = (from + added) % (2 * BLOCK_BYTES);
                out[to] = b'\\';
                out[to + 1..][..BLOCK_BYTES].copy_from_slice(&source[from..][..BLOCK_BYTES]);
                (escapes, added) = (escapes & (escapes - 1), added + 1);
            }
            self.len += len + added;
            at += BLOCK_BYTES;
        }
        (non_ascii == 0 || simdutf8::basic::from_utf8(buffer.get(span.range())?).is_ok()).then_some(())
    }

    #[inline(always)]
    fn replace_with_scratch(&mut self, start: usize) {
        let scratch = std::mem::take(self.scratch);
        self.len = start;
        self.raw(&scratch);
        *self.scratch = scratch;
    }
}

#[inline(never)]
fn encode_slowly(buffer: &[u8], span: Span, out: &mut Vec<u8>, encode: fn(&str, &mut Vec<u8>)) {
    out.clear();
    encode(&lossy(buffer.get(span.range()).unwrap_or_default()), out);
}

#[cold]
#[inline(never)]
fn grown(mut out: Vec<u8>, len: usize) -> Vec<u8> {
    // A single event, as at a trickle, needs little.
    out.resize(len + len.min(GROWTH_BYTES), 0);
    out
}
