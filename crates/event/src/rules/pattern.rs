use std::cmp::Reverse;
use std::ops::Range;

use super::builtin::Builtin;
use super::compact_regex::CompactRegex;
use super::unescape::Unescaped;

/// A match in an event, or in an unescaped variant of the event.
#[derive(Clone, Debug)]
pub(super) struct Match {
    /// Where the match is in the event.
    pub(super) range: Range<usize>,
    pub(super) variant: Option<usize>,
    /// Where the match starts in the text that was searched.
    pub(super) start: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Pattern {
    finder: Finder,
    /// Whether the pattern may match in the current block of events.
    pub(super) may_match: bool,
}

#[derive(Clone, Debug)]
enum Finder {
    Regex(CompactRegex),
    Builtin(Builtin),
}

impl Pattern {
    pub(super) fn new(pattern: &str) -> Result<Self, String> {
        if pattern.is_empty() {
            return Err("the pattern is empty".to_owned());
        }
        Ok(Self { finder: Finder::Regex(CompactRegex::new(pattern, true)?), may_match: true })
    }

    pub(super) fn builtin_or_new(pattern: &str) -> Result<Self, String> {
        match Builtin::named(pattern)? {
            Some(builtin) => Ok(Self { finder: Finder::Builtin(builtin), may_match: true }),
            None => Self::new(pattern),
        }
    }

    /// `None` for a built-in pattern.
    #[inline]
    pub(super) fn regex(&self) -> Option<&CompactRegex> {
        if let Finder::Regex(regex) = &self.finder { Some(regex) } else { None }
    }

    /// False only if it matches in no part of `text`, even one that is searched alone.
    pub(super) fn may_match_within(&self, text: &[u8]) -> bool {
        self.regex().is_none_or(|regex| regex.has_look_around() || regex.may_match(text))
    }

    #[inline]
    pub(super) fn is_match(&self, text: &str) -> bool {
        self.regex().is_some_and(|regex| regex.is_match(text.as_bytes()))
    }

    /// Calls `found` with each match that is not empty.
    #[inline]
    pub(super) fn find_each(&self, text: &str, mut found: impl FnMut(Range<usize>)) {
        let regex = match &self.finder {
            Finder::Regex(regex) => regex,
            Finder::Builtin(builtin) => return builtin.find_each(text, found),
        };
        let mut from = 0;
        while from < text.len()
            && let Some(range) = regex.find(text.as_bytes(), from)
        {
            from = range.end + usize::from(range.is_empty());
            if !range.is_empty() {
                found(range);
            }
        }
    }

    /// Fills `matches`, sorted by position, from the unescaped `variants`, and from `text` if `may_match`.
    #[inline]
    pub(super) fn find_all(
        &self,
        text: &str,
        variants: &[Unescaped],
        may_match: bool,
        matches: &mut Vec<Match>,
    ) {
        matches.clear();
        if may_match {
            self.find_each(text, |range| matches.push(Match { start: range.start, range, variant: None }));
        }
        for (index, unescaped) in variants.iter().enumerate() {
            if !unescaped.is_percent_decoded || self.regex().is_none() {
                self.find_each(&unescaped.text, |found| {
                    let start = found.start;
                    matches.push(Match { range: unescaped.original(found), variant: Some(index), start });
                });
            }
        }
        matches.sort_unstable_by_key(|it| (it.range.start, Reverse(it.range.end), it.variant));
    }
}
