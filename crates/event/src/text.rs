use std::borrow::Cow;

use crate::{Entry, Span};

/// Reads spans of a buffer as text, with one UTF-8 validation for a whole run of events.
pub(crate) struct Texts<'a> {
    buffer: &'a [u8],
    /// The validated part of the buffer, which begins at `start`.
    valid: &'a str,
    start: u32,
}

impl<'a> Texts<'a> {
    pub(crate) fn new(buffer: &'a [u8], entries: &[Entry]) -> Self {
        let start = entries.first().map_or(0, |entry| entry.span.start);
        let extent = Span { start, end: entries.last().map_or(0, |entry| entry.span.end) };
        // Scattered events must not make each of many runs validate the whole buffer.
        let dense = extent.len() <= 2 * entries.iter().map(|entry| entry.span.len() + 2).sum::<usize>();
        let bytes = buffer.get(extent.range()).filter(|_| dense).unwrap_or_default();
        Self { buffer, valid: simdutf8::basic::from_utf8(bytes).unwrap_or_default(), start }
    }

    /// All that the one validation covered.
    pub(crate) fn all_validated(&self) -> &'a str {
        self.valid
    }

    /// The text of `span`, if the one validation covered it.
    #[inline]
    pub(crate) fn validated(&self, span: Span) -> Option<&'a str> {
        let (start, end) = (span.start.checked_sub(self.start)?, span.end.checked_sub(self.start)?);
        self.valid.get(start as usize..end as usize)
    }

    /// The text of `span`. It is borrowed unless invalid UTF-8 had to become U+FFFD.
    #[inline]
    pub(crate) fn get(&self, span: Span) -> Cow<'a, str> {
        self.validated(span).map_or_else(|| self.validate(span), Cow::Borrowed)
    }

    #[inline(never)]
    fn validate(&self, span: Span) -> Cow<'a, str> {
        lossy(self.buffer.get(span.range()).unwrap_or_default())
    }
}

/// `bytes` as text, with U+FFFD for invalid UTF-8.
#[inline]
pub(crate) fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    simdutf8::basic::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

/// The length of the first part of a `text` that is split at `limit_bytes`. It ends between characters if the text
/// is UTF-8.
#[inline]
pub fn part_len(text: &[u8], limit_bytes: usize) -> usize {
    if text.len() <= limit_bytes {
        return text.len();
    }
    let mut cuts = (limit_bytes.saturating_sub(3)..=limit_bytes).rev();
    cuts.find(|&at| text[at] & 0xc0 != 0x80).unwrap_or(limit_bytes)
}
