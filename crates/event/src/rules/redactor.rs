use std::ops::Range;

use regex_automata::util::interpolate;

use super::Redaction;
use super::compact_regex::{self, CompactRegex, Slots};
use super::pattern::{Match, Pattern};
use super::unescape::Unescaped;

/// A compiled [`Redaction`].
#[derive(Clone, Debug)]
pub(super) struct Redactor {
    pub(super) pattern: Pattern,
    pub(super) replacement: String,
    /// Room for the groups, if the replacement has a `$`.
    pub(super) groups: Option<Box<Slots>>,
}

impl Redactor {
    pub(super) fn new(rule: &Redaction) -> Result<Self, String> {
        let pattern = Pattern::builtin_or_new(&rule.pattern)?;
        let (regex, text) = (pattern.regex(), &rule.replacement);
        let group_count = regex.map_or(0, |regex| regex.group_names().count());
        let (mut missing_number, mut missing_name) = (None, None);
        let check_number = |index, _: &mut String| {
            missing_number = missing_number.or((index >= group_count).then_some(index));
        };
        let check_name = |name: &str| {
            let index = group_index(regex, name);
            if index.is_none() {
                missing_name = Some(name.to_owned());
            }
            index
        };
        interpolate::string(text, check_number, check_name, &mut String::new());
        if let Some(group) = missing_name.or(missing_number.map(|index| index.to_string())) {
            return Err(format!(
                "the replacement uses the group {group:?}, which the pattern lacks: write ${{1}} for a group \
                 that letters follow, and $$ for a dollar sign"
            ));
        }
        let groups = text.contains('$').then(|| vec![None; 2 * group_count].into());
        Ok(Self { pattern, replacement: text.clone(), groups })
    }

    /// Writes `text` to `out` with the sorted `matches` replaced. Overlapping matches get one replacement.
    pub(super) fn replace(
        &mut self,
        text: &str,
        variants: &[Unescaped],
        matches: &[Match],
        out: &mut String,
    ) {
        let regex = self.pattern.regex();
        out.clear();
        let mut copied = 0;
        for Match { range, variant, start } in matches {
            let unmatched = text.get(copied..range.start);
            copied = copied.max(range.end);
            let Some(unmatched) = unmatched else { continue };
            out.push_str(unmatched);
            let Some(groups) = &mut self.groups else {
                out.push_str(&self.replacement);
                continue;
            };
            let unescaped = variant.map(|index| &variants[index]);
            if let Some(regex) = regex {
                regex.captures(
                    unescaped.map_or(text, |unescaped| &unescaped.text).as_bytes(),
                    *start,
                    groups,
                );
            }
            // Copy a group in its original, escaped form, so that a quoted string stays valid.
            let as_written =
                |group: Range<usize>| text.get(unescaped.map_or(group.clone(), |it| it.original(group)));
            let group = |index, out: &mut String| {
                out.extend(compact_regex::group(groups, index).and_then(as_written))
            };
            interpolate::string(&self.replacement, group, |name| group_index(regex, name), out);
        }
        out.push_str(&text[copied..]);
    }
}

fn group_index(regex: Option<&CompactRegex>, name: &str) -> Option<usize> {
    regex?.group_names().position(|group| group == Some(name))
}
