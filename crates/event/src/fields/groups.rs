//! The named groups of a regular expression.

use regex::bytes::{CaptureLocations, Regex, RegexBuilder};

use super::ParserError;
use super::found::Found;
use crate::Span;

#[derive(Clone, Debug)]
pub(super) struct Groups {
    unicode: (Regex, CaptureLocations),
    /// The same pattern for ASCII text. Without the large Unicode classes behind `\w` and `\d`, the faster
    /// ways of finding groups apply to it.
    ascii: Option<(Regex, CaptureLocations)>,
    named: Vec<usize>,
}

impl Groups {
    pub(super) fn new(pattern: &str) -> Result<Self, ParserError> {
        let compile = |unicode| {
            let regex = RegexBuilder::new(pattern).unicode(unicode).build()?;
            let locations = regex.capture_locations();
            Ok::<_, regex::Error>((regex, locations))
        };
        let unicode = compile(true)?;
        let named: Vec<_> =
            (0..).zip(unicode.0.capture_names()).filter_map(|(at, name)| name.and(Some(at))).collect();
        if named.is_empty() {
            return Err(ParserError::NoNamedGroup);
        }
        // Some other letters match ASCII ones when case is ignored, but only by Unicode's rules.
        let ascii = pattern.is_ascii().then(|| compile(false).ok()).flatten();
        Ok(Self { unicode, ascii, named })
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.unicode.0.capture_names().flatten()
    }

    pub(super) fn read(&mut self, text: &[u8], names: &[Span], found: &mut Found<'_>) -> Option<()> {
        let (regex, locations) = self.ascii.as_mut().filter(|_| text.is_ascii()).unwrap_or(&mut self.unicode);
        regex.captures_read(locations, text)?;
        for (&group, &name) in self.named.iter().zip(names) {
            if let Some((start, end)) = locations.get(group) {
                found.text(name, found.span(&text[start..end]))?;
            }
        }
        Some(())
    }
}
