//! Dropping and redacting events by regular expression.

mod spellings;
mod within_json;

use std::cmp::Reverse;
use std::ops::Range;

use regex::Regex;
use regex_automata::util::interpolate;
use serde::{Deserialize, Serialize};

use spellings::{Spelling, Spellings, has_escapes};
use within_json::Redactor;

use crate::fields::json;
use crate::text::Texts;
use crate::{Batch, Entry, FieldEntry, Span};

/// This many events are searched as one text, so that a rule which seldom matches runs at full speed.
const BLOCK_EVENTS: usize = 32;

/// Replaces every match of a pattern in an event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Redaction {
    /// A regular expression.
    pub pattern: String,
    /// What takes its place: `[REDACTED]` by default. `$1` and `${name}` stand for the pattern's groups, and
    /// `$$` for a dollar sign.
    #[serde(default = "default_replacement")]
    pub replacement: String,
}

fn default_replacement() -> String {
    "[REDACTED]".to_owned()
}

impl Redaction {
    /// Replaces `pattern` with `[REDACTED]`.
    pub fn new(pattern: impl Into<String>) -> Self {
        Self { pattern: pattern.into(), replacement: default_replacement() }
    }
}

/// Why a rule was refused. It names the rule by number, from 1, since a pattern can hold a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{kind} rule {number}: {cause}")]
pub struct RuleError {
    kind: &'static str,
    number: usize,
    cause: String,
}

/// Drops and redacts events by regular expression.
///
/// Patterns see an event as [`Event::text`](crate::Event::text) gives it, so `\S+` does not stop at a byte
/// that is not UTF-8. Redactions also see it with its escapes resolved, as a parser would, and replace the
/// text that spells a match: `tok_\w+` finds `tok\u005f81f2`.
///
/// ```
/// use fishweir_event::{Batch, Redaction, Rules, Timestamp};
///
/// let mut rules = Rules::new(&["^DEBUG".into()], &[Redaction::new(r"tok_\w+")])?;
/// let mut batch = Batch::new();
/// batch.push(0, Timestamp::now(), b"DEBUG polling");
/// batch.push(1, Timestamp::now(), b"INFO login with tok_81f2");
/// assert_eq!(rules.apply(&mut batch, 0), 1);
/// assert_eq!(batch.events().next().unwrap().text(), "INFO login with [REDACTED]");
/// # Ok::<(), fishweir_event::RuleError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Rules {
    drop: Vec<Pattern>,
    redact: Vec<(Pattern, Replacement)>,
    /// The redacted events of one call, before they move to the batch.
    redacted: Vec<u8>,
    /// An event before and after one redaction.
    before: String,
    after: String,
    spellings: Spellings,
    matches: Vec<Match>,
}

/// A match in an event, or in another spelling of it.
#[derive(Clone, Debug)]
struct Match {
    /// Its place in the event.
    range: Range<usize>,
    spelling: Option<usize>,
    /// Where it starts in the text in which it was found.
    found_at: usize,
}

#[derive(Clone, Debug)]
struct Pattern {
    regex: Regex,
    /// Whether a match in an event is also one in any longer text. Anchors break that.
    context_free: bool,
    /// Whether it may match in the current block of events.
    possible: bool,
}

#[derive(Clone, Debug)]
struct Replacement {
    text: String,
    /// Room for the groups, if the text has a `$`.
    groups: Option<regex::CaptureLocations>,
}

impl Rules {
    /// Compiles the rules. An event that matches any of `drop` is dropped; the others go through each of
    /// `redact` in turn.
    ///
    /// # Errors
    ///
    /// If a pattern is empty, invalid or too large, or a replacement names a group that its pattern lacks.
    pub fn new(drop: &[String], redact: &[Redaction]) -> Result<Self, RuleError> {
        let mut rules = Self::default();
        for (number, pattern) in (1..).zip(drop) {
            rules.drop.push(Pattern::new(pattern).map_err(|cause| RuleError {
                kind: "drop",
                number,
                cause,
            })?);
        }
        for (number, rule) in (1..).zip(redact) {
            let refused = |cause| RuleError { kind: "redact", number, cause };
            let pattern = Pattern::new(&rule.pattern).map_err(refused)?;
            let replacement = Replacement::new(&rule.replacement, &pattern.regex).map_err(refused)?;
            rules.redact.push((pattern, replacement));
        }
        Ok(rules)
    }

    /// Whether there are no rules.
    pub fn is_empty(&self) -> bool {
        self.drop.is_empty() && self.redact.is_empty()
    }

    /// Applies the rules to the events from `first_entry` on, and returns how many it dropped.
    ///
    /// Redacted text goes to the end of the buffer, and the bytes already there never change. A redacted
    /// event loses those of its fields that lie in its old text.
    #[inline]
    pub fn apply(&mut self, batch: &mut Batch, first_entry: usize) -> u64 {
        self.apply_noting(batch, first_entry, |_, _| {})
    }

    /// Whether a rule drops an event with this text. [`apply`](Self::apply) is quicker for a whole batch.
    pub fn drops(&self, text: &[u8]) -> bool {
        let text = crate::text::lossy(text);
        self.drop.iter().any(|pattern| pattern.regex.is_match(&text))
    }

    /// What the redactions make of `text`, if any of them matches.
    pub fn redacted(&mut self, text: &[u8]) -> Option<&[u8]> {
        self.redact.iter_mut().for_each(|(pattern, _)| pattern.possible = true);
        (!self.redact.is_empty() && self.redact(&crate::text::lossy(text), true))
            .then_some(self.before.as_bytes())
    }

    /// Also tells `dropped` of each dropped event, and of the index that the next kept one gets.
    pub(crate) fn apply_noting(
        &mut self,
        batch: &mut Batch,
        first_entry: usize,
        mut dropped: impl FnMut(usize, Span),
    ) -> u64 {
        let len = batch.len();
        if self.is_empty() || first_entry >= len {
            return 0;
        }
        self.redacted.clear();
        let Batch { buffer, used, entries, fields, runs, .. } = batch;
        let later_runs = runs.partition_point(|run| run.first <= first_entry);
        let mut later_runs = runs[later_runs..].iter_mut().peekable();
        let mut kept = first_entry;
        for start in (first_entry..len).step_by(BLOCK_EVENTS) {
            let block = start..len.min(start + BLOCK_EVENTS);
            let texts = Texts::new(&buffer[..*used], &entries[block.clone()]);
            let is_whole = entries[block.clone()].iter().all(|entry| texts.validated(entry.span).is_some());
            let whole = is_whole.then(|| texts.all_validated());
            let may_have_escapes = !self.redact.is_empty() && whole.is_none_or(has_escapes);
            let possible = self.narrow(whole) || may_have_escapes;
            for at in block {
                while let Some(run) = later_runs.next_if(|run| run.first == at) {
                    run.first = kept;
                }
                let mut entry = entries[at];
                if possible {
                    let text = texts.get(entry.span);
                    if self.drop.iter().any(|pattern| pattern.possible && pattern.regex.is_match(&text)) {
                        dropped(kept, entry.span);
                        continue;
                    }
                    if self.redact(&text, may_have_escapes) {
                        forget_fields_in_text(&mut entry, fields);
                        let start = *used + self.redacted.len();
                        entry.span = Span::new(start..start + self.before.len());
                        self.redacted.extend_from_slice(self.before.as_bytes());
                        self.redacted.push(b'\n');
                    }
                }
                entries[kept] = entry;
                kept += 1;
            }
        }
        later_runs.for_each(|run| run.first = kept);
        entries.truncate(kept);
        batch.append(&self.redacted);
        (len - kept) as u64
    }

    /// Rules out the patterns that match nowhere in a block of events. Returns whether any is left.
    fn narrow(&mut self, whole: Option<&str>) -> bool {
        let mut any = false;
        for pattern in self.drop.iter_mut().chain(self.redact.iter_mut().map(|(pattern, _)| pattern)) {
            pattern.possible =
                !pattern.context_free || whole.is_none_or(|whole| pattern.regex.is_match(whole));
            any |= pattern.possible;
        }
        any
    }

    /// Returns whether any redaction matched. The result is then in `self.before`.
    fn redact(&mut self, text: &str, may_have_escapes: bool) -> bool {
        let Self { redact, before, after, spellings, matches, .. } = self;
        let mut others = if may_have_escapes { spellings.of(text) } else { &[] };
        let (mut changed, mut is_stale) = (false, false);
        for (pattern, replacement) in redact {
            // One rule's replacement can make a match for the next.
            let text = if changed { &*before } else { text };
            if std::mem::take(&mut is_stale) && may_have_escapes {
                others = spellings.of(text);
            }
            pattern.find_all(text, others, changed || pattern.possible, matches);
            if !matches.is_empty() {
                replacement.replace(&pattern.regex, text, others, matches, after);
                let is_json = |text: &str| {
                    within_json::start(text).filter(|&at| json::is_valid(&text.as_bytes()[at..]))
                };
                if let Some(start) = within_json::start(text)
                    && !(start == 0 && json::is_valid(after.as_bytes())
                        || start > 0 && is_json(after).is_some())
                    && is_json(text).is_some()
                {
                    Redactor { pattern, replacement }.redact(text, start, matches, after);
                }
                std::mem::swap(before, after);
                (changed, is_stale) = (true, true);
            }
        }
        changed
    }
}

fn forget_fields_in_text(entry: &mut Entry, fields: &mut [FieldEntry]) {
    let text = entry.span;
    let in_text = |span: Span| span.start < text.end && text.start < span.end;
    let first = entry.first_field as usize;
    let mut kept = 0;
    for at in first..first + usize::from(entry.field_count) {
        if !in_text(fields[at].name) && !in_text(fields[at].value) {
            fields[first + usize::from(kept)] = fields[at];
            kept += 1;
        }
    }
    entry.field_count = kept;
}

impl Pattern {
    fn new(pattern: &str) -> Result<Self, String> {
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
        Ok(Self { regex, context_free: syntax.properties().look_set().is_empty(), possible: true })
    }

    /// Makes `matches` those in the `others` spellings of `text`, and in `text` if `may_match`, in order.
    #[inline]
    fn find_all(&self, text: &str, others: &[Spelling], may_match: bool, matches: &mut Vec<Match>) {
        matches.clear();
        if may_match {
            self.find(text, None, |range| range, matches);
        }
        for (index, other) in others.iter().enumerate() {
            self.find(&other.text, Some(index), |range| other.original(range), matches);
        }
        matches.sort_unstable_by_key(|it| (it.range.start, Reverse(it.range.end), it.spelling));
    }

    /// Adds the matches that are not empty. `place` turns a range of `text` into one of the event.
    fn find(
        &self,
        text: &str,
        spelling: Option<usize>,
        place: impl Fn(Range<usize>) -> Range<usize>,
        matches: &mut Vec<Match>,
    ) {
        let found = self.regex.find_iter(text).filter(|found| !found.is_empty());
        matches.extend(found.map(|it| Match { range: place(it.range()), spelling, found_at: it.start() }));
    }
}

impl Replacement {
    fn new(text: &str, regex: &Regex) -> Result<Self, String> {
        let (mut missing_number, mut missing_name) = (None, None);
        interpolate::string(
            text,
            |index, _| {
                missing_number = missing_number.or(Some(index).filter(|&at| at >= regex.captures_len()))
            },
            |name| {
                group_index(regex, name).or_else(|| {
                    missing_name = Some(name.to_owned());
                    None
                })
            },
            &mut String::new(),
        );
        match missing_name.or(missing_number.map(|index| index.to_string())) {
            Some(group) => Err(format!(
                "the replacement uses the group {group:?}, which the pattern lacks: write ${{1}} for a group \
                 that letters follow, and $$ for a dollar sign"
            )),
            None => Ok(Self {
                text: text.to_owned(),
                groups: text.contains('$').then(|| regex.capture_locations()),
            }),
        }
    }

    /// Makes `out` the text with `matches`, which are in order, replaced. Those that overlap count as one.
    fn replace(
        &mut self,
        regex: &Regex,
        text: &str,
        others: &[Spelling],
        matches: &[Match],
        out: &mut String,
    ) {
        out.clear();
        let mut copied = 0;
        for Match { range, spelling, found_at } in matches {
            let unmatched = text.get(copied..range.start);
            copied = copied.max(range.end);
            let Some(unmatched) = unmatched else { continue };
            out.push_str(unmatched);
            let Some(groups) = &mut self.groups else {
                out.push_str(&self.text);
                continue;
            };
            let other = spelling.map(|index| &others[index]);
            regex.captures_read_at(groups, other.map_or(text, |other| &other.text), *found_at);
            // A group is copied as the event spells it, so that a quoted string stays one.
            let spelt = |(from, to)| text.get(other.map_or(from..to, |other| other.original(from..to)));
            let group = |index, out: &mut String| out.extend(groups.get(index).and_then(spelt));
            interpolate::string(&self.text, group, |name| group_index(regex, name), out);
        }
        out.push_str(&text[copied..]);
    }
}

fn group_index(regex: &Regex, name: &str) -> Option<usize> {
    regex.capture_names().position(|group| group == Some(name))
}
