//! An event's text with its escapes resolved, as a parser would read it, so that no escape hides a secret.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::{memchr, memmem};

use crate::fields::{columns, quoted};

/// The most levels of escaping that are resolved. JSON in a Docker record in a JSON envelope has three.
const DEPTH: usize = 3;
/// The most levels of percent-encoding that are resolved. A URL in the query of another has two.
const PERCENT_DEPTH: usize = 3;
/// Buffers that grew for a text longer than this are freed when a shorter text comes.
const KEPT_TEXT_BYTES: usize = 256 << 10;

/// Whether `text` may contain a backslash escape or a doubled quote.
#[inline]
fn has_escapes(text: &str) -> bool {
    memchr(b'\\', text.as_bytes()).is_some() || has_doubled_quote(text)
}

fn has_doubled_quote(text: &str) -> bool {
    static PAIR: LazyLock<memmem::Finder<'static>> = LazyLock::new(|| memmem::Finder::new("\"\""));
    PAIR.find(text.as_bytes()).is_some()
}

/// Makes the unescaped variants of a text, reusing its buffers from one text to the next.
#[derive(Clone, Debug, Default)]
pub(crate) struct Unescaper {
    all: [Unescaped; DEPTH + PERCENT_DEPTH + 1],
    decodes_percent: bool,
    len: usize,
    scratch: Resolved,
}

/// A text with some of its escapes resolved.
#[derive(Clone, Debug, Default)]
pub(crate) struct Unescaped {
    pub(crate) text: String,
    pub(crate) is_percent_decoded: bool,
    /// Where in the original each byte came from, and then the original's length.
    origins: Vec<u32>,
}

/// Like [`Unescaped`], before invalid UTF-8 has become U+FFFD.
#[derive(Clone, Debug, Default)]
struct Resolved {
    bytes: Vec<u8>,
    origins: Vec<u32>,
}

impl Unescaper {
    pub(crate) fn new(decodes_percent: bool) -> Self {
        Self { decodes_percent, ..Self::default() }
    }

    /// False only if `text` has no variants.
    #[inline]
    pub(crate) fn may_change(&self, text: &str) -> bool {
        has_escapes(text) || self.decodes_percent && memchr(b'%', text.as_bytes()).is_some()
    }

    pub(crate) fn variants(&mut self, text: &str) -> &[Unescaped] {
        if text.len() < KEPT_TEXT_BYTES && self.scratch.bytes.capacity() > 2 * KEPT_TEXT_BYTES {
            *self = Self::new(self.decodes_percent);
        }
        self.len = 0;
        while self.len < DEPTH && self.add_level(text, false) {}
        let most = self.len + if self.decodes_percent { PERCENT_DEPTH } else { 0 };
        while self.len < most && self.add_level(text, true) {}
        if has_doubled_quote(text) && self.scratch.resolve_doubled_quotes(text.as_bytes()) {
            self.all[self.len].fill(&self.scratch, None, false);
            self.len += 1;
        }
        &self.all[..self.len]
    }

    /// Adds a variant of the latest one, and returns whether there was anything to resolve.
    fn add_level(&mut self, text: &str, is_percent: bool) -> bool {
        let (earlier, later) = self.all.split_at_mut(self.len);
        let outer = earlier.last();
        let text = outer.map_or(text, |outer| &outer.text).as_bytes();
        let has_changed =
            if is_percent { self.scratch.decode_percent(text) } else { self.scratch.unescape(text) };
        if has_changed {
            later[0].fill(&self.scratch, outer, is_percent);
            self.len += 1;
        }
        has_changed
    }
}

impl Unescaped {
    /// The range of the original text that `range` of this text came from.
    pub(crate) fn original(&self, range: Range<usize>) -> Range<usize> {
        self.origins[range.start] as usize..self.origins[range.end] as usize
    }

    /// `outer` is the variant that `resolved` was made from, or `None` for the original text.
    fn fill(&mut self, resolved: &Resolved, outer: Option<&Self>, is_percent_decoded: bool) {
        self.is_percent_decoded = is_percent_decoded;
        self.text.clear();
        self.origins.clear();
        let mut at = 0;
        for chunk in resolved.bytes.utf8_chunks() {
            self.text.push_str(chunk.valid());
            self.origins.extend_from_slice(&resolved.origins[at..at + chunk.valid().len()]);
            at += chunk.valid().len();
            if !chunk.invalid().is_empty() {
                self.text.push(char::REPLACEMENT_CHARACTER);
                self.origins.resize(self.text.len(), resolved.origins[at]);
                at += chunk.invalid().len();
            }
        }
        self.origins.push(resolved.origins[at]);
        if let Some(outer) = outer {
            self.origins.iter_mut().for_each(|origin| *origin = outer.origins[*origin as usize]);
        }
    }
}

impl Resolved {
    /// Resolves backslash escapes, and returns whether there were any.
    fn unescape(&mut self, text: &[u8]) -> bool {
        self.clear();
        let (mut copied, mut at) = (0, 0);
        while let Some(backslash) = memchr(b'\\', &text[at..]).map(|ahead| at + ahead) {
            self.copy(text, copied..backslash);
            let after = &text[backslash + 1..];
            let rest = match after {
                // Syslog's structured data and CEF also escape these.
                [sign @ (b']' | b'=' | b'|'), rest @ ..] => Some(rest).inspect(|_| self.bytes.push(*sign)),
                _ => quoted::escape(after, &mut self.bytes),
            };
            self.origins.resize(self.bytes.len(), backslash as u32);
            at = rest.map_or(backslash + 1, |rest| text.len() - rest.len());
            copied = if rest.is_some() { at } else { backslash };
        }
        self.finish(text, copied)
    }

    /// Resolves percent-encoding, and returns whether there was any.
    fn decode_percent(&mut self, text: &[u8]) -> bool {
        self.clear();
        let mut copied = 0;
        for percent in memchr::memchr_iter(b'%', text) {
            if let Some((byte, _)) = quoted::hex(&text[percent + 1..], 2) {
                self.copy(text, copied..percent);
                self.bytes.push(byte as u8);
                self.origins.push(percent as u32);
                copied = percent + 3;
            }
        }
        self.finish(text, copied)
    }

    /// Resolves the doubled quotes inside quoted columns, and returns whether there were any.
    fn resolve_doubled_quotes(&mut self, text: &[u8]) -> bool {
        self.clear();
        let (mut copied, mut at) = (0, 0);
        while let Some(quote) = memchr(b'"', &text[at..]).map(|ahead| at + ahead) {
            at = quote + 1;
            if !matches!(text[..quote], [] | [.., b' ' | b'\t' | b',' | b';' | b'|']) {
                continue;
            }
            let Some((inside, _)) = columns::split_quoted(&text[at..]) else { break };
            for first in memchr::memchr_iter(b'"', inside).step_by(2) {
                self.copy(text, copied..at + first + 1);
                copied = at + first + 2;
            }
            at += inside.len() + 1;
        }
        self.finish(text, copied)
    }

    fn clear(&mut self) {
        self.bytes.clear();
        self.origins.clear();
    }

    fn copy(&mut self, text: &[u8], range: Range<usize>) {
        self.origins.extend(range.start as u32..range.end as u32);
        self.bytes.extend_from_slice(&text[range]);
    }

    /// Every escape is longer than what it stands for, so a text that has not shrunk had none.
    fn finish(&mut self, text: &[u8], copied: usize) -> bool {
        let has_shrunk = self.bytes.len() < copied;
        if has_shrunk {
            self.copy(text, copied..text.len());
            self.origins.push(text.len() as u32);
        }
        has_shrunk
    }
}
