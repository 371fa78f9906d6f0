//! The named groups of a regular expression.

use regex::bytes::{CaptureLocations, Regex, RegexBuilder};

use super::ParserError;
use super::builder::FieldBuilder;
use crate::Span;
use crate::rules::compact_regex::{self, CompactRegex, Slots};

#[derive(Clone, Debug)]
pub(super) struct Groups {
    regex: CompactRegex,
    slots: Box<Slots>,
    /// The same pattern for the common case of a match at the start of ASCII text. Because it is anchored and
    /// has no large Unicode classes for `\w` and `\d`, it often takes a third of the time.
    anchored_ascii: Option<(Regex, CaptureLocations)>,
    named: Vec<usize>,
}

impl Groups {
    /// Compiles `pattern`, and also returns its groups' names.
    pub(super) fn new(pattern: &str) -> Result<(Self, Vec<String>), ParserError> {
        let regex = CompactRegex::new(pattern, false).map_err(ParserError::Pattern)?;
        let (named, names): (Vec<_>, _) =
            (0..).zip(regex.group_names()).filter_map(|(at, name)| Some((at, name?.to_owned()))).unzip();
        if named.is_empty() {
            return Err(ParserError::NoNamedGroup);
        }
        // With `(?i)`, a non-ASCII letter in the pattern can match an ASCII one, but only in Unicode mode.
        let anchored = RegexBuilder::new(&format!("^(?:{pattern})")).unicode(false).build().ok();
        let anchored = anchored.filter(|_| pattern.is_ascii());
        let anchored_ascii = anchored.map(|regex| (regex.clone(), regex.capture_locations()));
        Ok((
            Self { slots: vec![None; 2 * regex.group_names().count()].into(), regex, anchored_ascii, named },
            names,
        ))
    }

    pub(super) fn read(&mut self, text: &[u8], names: &[Span], builder: &mut FieldBuilder<'_>) -> Option<()> {
        let anchored_ascii = self.anchored_ascii.as_mut().filter(|_| text.is_ascii());
        let anchored = anchored_ascii.and_then(|(regex, at)| regex.captures_read(at, text).and(Some(&*at)));
        if anchored.is_none() {
            self.regex.captures(text, 0, &mut self.slots)?;
        }
        for (&group, &name) in self.named.iter().zip(names) {
            let found = match anchored {
                Some(locations) => locations.get(group).map(|(start, end)| start..end),
                None => compact_regex::group(&self.slots, group),
            };
            if let Some(found) = found {
                builder.text(name, builder.span(&text[found]))?;
            }
        }
        Some(())
    }
}
