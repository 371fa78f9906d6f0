use std::cmp::Reverse;
use std::ops::Range;

use regex::Regex;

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
    pub(super) regex: Regex,
    /// Whether a match in an event is also a match in a block that contains the event. False with anchors.
    pub(super) context_free: bool,
    /// Whether the pattern may match in the current block of events.
    pub(super) may_match: bool,
}

impl Pattern {
    pub(super) fn new(pattern: &str) -> Result<Self, String> {
        if pattern.is_empty() {
            return Err("the pattern is empty".to_owned());
        }
        let syntax = regex_syntax::parse(pattern).map_err(|error| {
            let (cause, span) = match &error {
                regex_syntax::Error::Parse(error) => (error.kind().to_string(), error.span()),
                regex_syntax::Error::Translate(error) => (error.kind().to_string(), error.span()),
                _ => return "the pattern is not a regular expression".to_owned(),
            };
            format!("{cause}, at character {} of the pattern", span.start.column)
        })?;
        let regex = Regex::new(pattern).map_err(|error| error.to_string())?;
        Ok(Self { regex, context_free: syntax.properties().look_set().is_empty(), may_match: true })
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
        let find = |text| self.regex.find_iter(text).filter(|found| !found.is_empty());
        if may_match {
            matches.extend(find(text).map(|it| Match {
                range: it.range(),
                variant: None,
                start: it.start(),
            }));
        }
        for (index, unescaped) in variants.iter().enumerate() {
            for found in find(&unescaped.text) {
                let range = unescaped.original(found.range());
                matches.push(Match { range, variant: Some(index), start: found.start() });
            }
        }
        matches.sort_unstable_by_key(|it| (it.range.start, Reverse(it.range.end), it.variant));
    }
}
