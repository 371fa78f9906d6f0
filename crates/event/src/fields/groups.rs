//! The named groups of a regular expression.

use regex::bytes::{CaptureLocations, Regex, RegexBuilder};

use super::ParserError;
use super::builder::FieldBuilder;
use crate::Span;

#[derive(Clone, Debug)]
pub(super) struct Groups {
    regex: Regex,
    locations: CaptureLocations,
    /// The same pattern for the common case of a match at the start of ASCII text. Because it is anchored and
    /// has no large Unicode classes for `\w` and `\d`, it often takes a third of the time.
    anchored_ascii: Option<(Regex, CaptureLocations)>,
    named: Vec<usize>,
}

impl Groups {
    /// Compiles `pattern`, and also returns its groups' names.
    pub(super) fn new(pattern: &str) -> Result<(Self, Vec<String>), ParserError> {
        let regex = Regex::new(pattern).map_err(|error| ParserError::Pattern(error.to_string()))?;
        let (named, names): (Vec<_>, _) =
            (0..).zip(regex.capture_names()).filter_map(|(at, name)| Some((at, name?.to_owned()))).unzip();
        if named.is_empty() {
            return Err(ParserError::NoNamedGroup);
        }
        // With `(?i)`, a non-ASCII letter in the pattern can match an ASCII one, but only in Unicode mode.
        let anchored = RegexBuilder::new(&format!("^(?:{pattern})")).unicode(false).build().ok();
        let anchored = anchored.filter(|_| pattern.is_ascii());
        let anchored_ascii = anchored.map(|regex| (regex.clone(), regex.capture_locations()));
        Ok((Self { locations: regex.capture_locations(), regex, anchored_ascii, named }, names))
    }

    pub(super) fn read(&mut self, text: &[u8], names: &[Span], builder: &mut FieldBuilder<'_>) -> Option<()> {
        let anchored_ascii = self.anchored_ascii.as_mut().filter(|_| text.is_ascii());
        let locations =
            match anchored_ascii.and_then(|(regex, at)| regex.captures_read(at, text).and(Some(at))) {
                Some(locations) => locations,
                None => self.regex.captures_read(&mut self.locations, text).and(Some(&mut self.locations))?,
            };
        for (&group, &name) in self.named.iter().zip(names) {
            if let Some((start, end)) = locations.get(group) {
                builder.text(name, builder.span(&text[start..end]))?;
            }
        }
        Some(())
    }
}
