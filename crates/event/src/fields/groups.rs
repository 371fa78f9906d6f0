//! The named groups of a regular expression.

use regex::bytes::{CaptureLocations, Regex, RegexBuilder};

use super::ParserError;
use super::found::Found;
use crate::Span;

#[derive(Clone, Debug)]
pub(super) struct Groups {
    regex: Regex,
    locations: CaptureLocations,
    /// The same pattern for the usual case: a match at the start of ASCII text. Anchored, and without the
    /// large Unicode classes behind `\w` and `\d`, its groups can often be found in a third of the time.
    usual: Option<(Regex, CaptureLocations)>,
    named: Vec<usize>,
}

impl Groups {
    pub(super) fn new(pattern: &str) -> Result<Self, ParserError> {
        let regex = Regex::new(pattern).map_err(|error| ParserError::Pattern(error.to_string()))?;
        let named: Vec<_> =
            (0..).zip(regex.capture_names()).filter_map(|(at, name)| name.and(Some(at))).collect();
        if named.is_empty() {
            return Err(ParserError::NoNamedGroup);
        }
        // Some other letters match ASCII ones when case is ignored, but only by Unicode's rules.
        let usual = RegexBuilder::new(&format!("^(?:{pattern})"))
            .unicode(false)
            .build()
            .ok()
            .filter(|_| pattern.is_ascii());
        let usual = usual.map(|regex| (regex.clone(), regex.capture_locations()));
        Ok(Self { locations: regex.capture_locations(), regex, usual, named })
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.regex.capture_names().flatten()
    }

    pub(super) fn read(&mut self, text: &[u8], names: &[Span], found: &mut Found<'_>) -> Option<()> {
        let usual = self.usual.as_mut().filter(|_| text.is_ascii());
        let locations = match usual.and_then(|(regex, at)| regex.captures_read(at, text).and(Some(at))) {
            Some(locations) => locations,
            None => self.regex.captures_read(&mut self.locations, text).and(Some(&mut self.locations))?,
        };
        for (&group, &name) in self.named.iter().zip(names) {
            if let Some((start, end)) = locations.get(group) {
                found.text(name, found.span(&text[start..end]))?;
            }
        }
        Some(())
    }
}
