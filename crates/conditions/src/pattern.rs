//! The patterns of `like`, `ilike` and `regexp`.

use std::sync::Arc;

use fishweir_event::CompactRegex;
use memchr::memmem::Finder;

use crate::ConditionError;
use crate::error::Place;

#[derive(Clone)]
pub(crate) enum Pattern {
    Exact(Box<[u8]>),
    /// Plain text with `%` between its parts.
    Parts {
        prefix: Box<[u8]>,
        middle: Arc<[Finder<'static>]>,
        suffix: Box<[u8]>,
    },
    /// A clone has a search cache of its own, so threads that clone a condition do not contend.
    Regex(CompactRegex),
}

impl Pattern {
    pub(crate) fn like(
        pattern: &str,
        escape: Option<char>,
        ignore_case: bool,
        place: Place,
    ) -> Result<Self, ConditionError> {
        // The parts between each `%` and the next, in which `None` stands for `_`.
        let (mut parts, mut part) = (Vec::new(), Vec::new());
        let mut letters = pattern.chars();
        while let Some(letter) = letters.next() {
            match letter {
                _ if Some(letter) == escape => part.push(Some(letters.next().ok_or_else(|| {
                    place.error("the pattern ends with its escape character", "write that character twice")
                })?)),
                '%' => parts.push(std::mem::take(&mut part)),
                '_' => part.push(None),
                _ => part.push(Some(letter)),
            }
        }
        parts.push(part);
        let plain: Option<Vec<String>> = parts.iter().map(|part| part.iter().copied().collect()).collect();
        Ok(match plain.as_deref().filter(|_| !ignore_case) {
            Some([whole]) => Self::Exact(whole.as_bytes().into()),
            Some([prefix, middle @ .., suffix]) => Self::Parts {
                prefix: prefix.as_bytes().into(),
                middle: middle.iter().map(|part| Finder::new(part).into_owned()).collect(),
                suffix: suffix.as_bytes().into(),
            },
            _ => Self::regex(&like_as_regex(&parts, ignore_case), place)?,
        })
    }

    pub(crate) fn containing(part: &[u8]) -> Self {
        let middle = Arc::new([Finder::new(part).into_owned()]);
        Self::Parts { prefix: Box::default(), middle, suffix: Box::default() }
    }

    pub(crate) fn regex(pattern: &str, place: Place) -> Result<Self, ConditionError> {
        const SYNTAX: &str =
            r"put \ before a symbol that stands for itself; there is no look-around or back-reference";
        regex_syntax::ParserBuilder::new().utf8(false).build().parse(pattern).map_err(|error| {
            // The error's own text would repeat the pattern.
            let (cause, span) = match &error {
                regex_syntax::Error::Parse(error) => (error.kind().to_string(), error.span()),
                regex_syntax::Error::Translate(error) => (error.kind().to_string(), error.span()),
                _ => return place.error("the pattern is not a regular expression", SYNTAX),
            };
            let at = pattern.char_indices().take_while(|(at, _)| *at < span.start.offset).count() + 1;
            place.error(format!("the regular expression is wrong at its character {at} ({cause})"), SYNTAX)
        })?;
        let regex = CompactRegex::for_bytes(pattern).ok_or_else(|| {
            place
                .error("the pattern needs more than 10 MiB", "shorten it, or lower its counts of repetitions")
        })?;
        Ok(Self::Regex(regex))
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        match self {
            Self::Exact(_) => 0,
            Self::Parts { middle, .. } => size_of_val(&**middle),
            Self::Regex(regex) => regex.memory_bytes(),
        }
    }

    #[inline]
    pub(crate) fn matches(&self, text: &[u8]) -> bool {
        match self {
            Self::Exact(whole) => text == &**whole,
            Self::Parts { prefix, middle, suffix } => {
                let inside = text.strip_prefix(&**prefix).and_then(|rest| rest.strip_suffix(&**suffix));
                let after = |rest: &[u8], part: &Finder<'_>| Some(part.find(rest)? + part.needle().len());
                inside
                    .and_then(|inside| {
                        middle.iter().try_fold(inside, |rest, part| rest.get(after(rest, part)?..))
                    })
                    .is_some()
            }
            Self::Regex(regex) => regex.is_match(text),
        }
    }
}

fn like_as_regex(parts: &[Vec<Option<char>>], ignore_case: bool) -> String {
    let mut regex = String::from(if ignore_case { "(?is)" } else { "(?s)" });
    // Leaving out a `%` at either end, with its anchor, lets the engine search for the text between.
    let open_start = parts.len() > 1 && parts.first().is_some_and(Vec::is_empty);
    let open_end = parts.len() > 1 && parts.last().is_some_and(Vec::is_empty);
    if !open_start {
        regex.push('^');
    }
    for (index, part) in parts.iter().filter(|part| !part.is_empty()).enumerate() {
        if index > 0 {
            regex.push_str("(?-u:.)*");
        }
        for letter in part {
            match letter {
                Some(letter) => regex_syntax::escape_into(letter.encode_utf8(&mut [0; 4]), &mut regex),
                None => regex.push('.'),
            }
        }
    }
    if !open_end {
        regex.push('$');
    }
    regex
}
