//! Redacts JSON value by value, for when replacing the matches directly would make the JSON invalid.

use std::ops::Range;

use super::unescape::Unescaper;
use super::{Match, Redactor, default_replacement};
use crate::fields::json;

/// How many matches in one event are cut at the end of their string. Each cut searches the rest again.
const MAX_CUTS: usize = 64;

/// If `text` seems to end with JSON, where that begins. A header, such as syslog's, may come first.
#[inline]
pub(super) fn start(text: &str) -> Option<usize> {
    match text.trim_end().as_bytes() {
        [b'[', .., b']'] => Some(0),
        [before @ .., b'}'] => memchr::memchr(b'{', before),
        _ => None,
    }
}

impl Redactor {
    /// Writes `text` to `out` with every value that a match touches redacted. The JSON begins at `start`.
    ///
    /// A match that merely runs past the end of its string, as `password=\S+` does, is cut there. Any other
    /// match replaces the whole of each value that it touches, and leaves the keys between them.
    #[cold]
    pub(super) fn redact_values(&mut self, text: &str, start: usize, matches: &[Match], out: &mut String) {
        let mut ranges = merged(matches, 0);
        let scalars = json::scalars(&text.as_bytes()[start..]).map(|it| start + it.start..start + it.end);
        let mut tokens = (start > 0).then_some(0..start).into_iter().chain(scalars).peekable();
        let (mut copied, mut cuts, mut next) = (0, 0, 0);
        out.clear();
        while let Some(token) = tokens.next() {
            next += ranges[next..].iter().take_while(|range| range.end <= token.start).count();
            let touching = ranges[next..].iter().take_while(|range| range.start < token.end).count();
            let touching = &ranges[next..next + touching];
            let Some(last) = touching.last().cloned() else { continue };
            let is_header = token.start < start;
            let is_key = !is_header && text[token.end..].trim_start().starts_with(':');
            let quotes = usize::from(!is_header && text[token.clone()].starts_with('"'));
            let inside = token.start + quotes..token.end - quotes;

            let (starts, alone) = self.redact_alone(&text[inside.clone()], inside.start);
            let is_enough = touching.iter().all(|range| starts.binary_search(&range.start).is_ok());
            let reaches_value = tokens.peek().is_some_and(|value| last.end > value.start);
            let redacted = match is_key {
                true if starts.is_empty() && (reaches_value || touching[0].start < token.start) => continue,
                true if !starts.is_empty() => alone,
                false if is_enough => alone,
                _ if self.groups.is_some() => default_replacement(),
                _ => self.replacement.clone(),
            };
            out.push_str(&text[copied..token.start]);
            copied = token.end;
            let quoted = format!("\"{redacted}\"");
            if is_header {
                out.push_str(&redacted);
            } else if json::is_valid(quoted.as_bytes()) {
                out.push_str(&quoted);
            } else {
                out.push_str(&serde_json::Value::from(redacted).to_string());
            }
            if is_enough && !is_key && !is_header && last.end > token.end && cuts < MAX_CUTS {
                let (rest, mut later) = (&text[token.end..], Vec::new());
                self.pattern.find_all(rest, self.unescaper().variants(rest), true, &mut later);
                (ranges, next, cuts) = (merged(&later, token.end), 0, cuts + 1);
            }
        }
        out.push_str(&text[copied..]);
    }

    fn unescaper(&self) -> Unescaper {
        Unescaper::new(self.pattern.regex().is_none())
    }

    /// Redacts `part` by itself. Returns where its matches begin, plus `offset`, and the redacted text.
    fn redact_alone(&mut self, part: &str, offset: usize) -> (Vec<usize>, String) {
        let (mut unescaper, mut matches, mut redacted) = (self.unescaper(), Vec::new(), String::new());
        let variants = unescaper.variants(part);
        self.pattern.find_all(part, variants, true, &mut matches);
        self.replace(part, variants, &matches, &mut redacted);
        (matches.iter().map(|found| offset + found.range.start).collect(), redacted)
    }
}

/// The ranges of the sorted `matches`, plus `offset`, with overlapping ranges merged.
fn merged(matches: &[Match], offset: usize) -> Vec<Range<usize>> {
    let mut ranges: Vec<Range<usize>> = Vec::new();
    for Match { range, .. } in matches {
        match ranges.last_mut().filter(|last| offset + range.start < last.end) {
            Some(last) => last.end = last.end.max(offset + range.end),
            None => ranges.push(offset + range.start..offset + range.end),
        }
    }
    ranges
}
