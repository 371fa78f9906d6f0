//! Redacts the message and each field alone, and then carries each result over to the others.
//!
//! That second part is needed because a pattern can depend on what is around a value. `password=\S+` matches the
//! message and not the field `password`, and `^\d{4}$` matches a field and not the message.

use std::ops::Range;
use std::sync::Arc;

use fishweir_conditions::Name;
use fishweir_event::{EventMut, Metadata, Redaction, Span, TextRules, ValueSearch};

use super::Pass;
use crate::RuleError;
use crate::assign::{Stored, Target};
use crate::erase::{Eraser, Erasure, Reach, as_label, is_json, is_word};
use crate::former::{self, Fate};
use crate::lineage::Lineage;
use crate::metadata_cache::{Change, MetadataCache};
use crate::splice::{move_fields, within};

#[derive(Clone)]
pub(crate) struct Redact {
    patterns: TextRules,
    has_anchors: bool,
    holders: Arc<[(Target, Reach)]>,
    nested_origins: Arc<[Name]>,
}

#[derive(Default)]
pub(super) struct Scratch {
    /// The texts of the event that a pattern matched.
    texts: Vec<Redacted>,
    /// What the patterns matched in them.
    matches: Vec<Range<usize>>,
    /// The fields that change.
    changes: Vec<FieldChange>,
    /// The value of each nested origin before those changes.
    origins: Vec<Option<Stored>>,
    text: Vec<u8>,
    search: ValueSearch,
    key: [String; 1],
}

struct Redacted {
    /// `None` for the message.
    field: Option<usize>,
    old: Span,
    new: Span,
    matches: Range<usize>,
}

struct FieldChange {
    field: usize,
    old: Span,
    new: Span,
    /// Whether the value has already left the message.
    has_left_message: bool,
}

impl Redact {
    pub(super) fn new(redactions: &[Redaction], lineage: &Lineage) -> Result<Self, RuleError> {
        let patterns = TextRules::new(&[], redactions).map_err(|error| {
            RuleError::new("redact", format!("pattern {}: {}", error.index() + 1, error.cause()))
                .item(error.index())
        })?;
        Ok(Self {
            has_anchors: patterns.has_anchors(),
            patterns,
            holders: lineage.holders(None).into(),
            nested_origins: lineage.nested_origins.as_slice().into(),
        })
    }

    pub(super) fn run(&mut self, Pass { batch, selected, scratch, has_secrets, .. }: &mut Pass<'_>) {
        let super::Scratch { assigner, eraser, redaction, .. } = scratch;
        let cache = &mut assigner.metadata;
        let is_most = selected.iter().filter(|is_selected| **is_selected).count() > selected.len() / 4;
        let may_match = !is_most || self.patterns.may_redact_within(batch.buffer());
        if !may_match && batch.runs().all(|(run, _)| !self.matches_metadata(&run.metadata)) {
            return;
        }
        let mut last: Option<(Arc<Metadata>, Arc<Metadata>)> = None;
        batch.change(selected, |event| {
            **has_secrets |= self.redact_event(event, redaction, eraser, cache);
            match &last {
                Some((old, new)) if Arc::ptr_eq(old, event.metadata()) => event.set_metadata(new),
                _ => {
                    let old = event.metadata().clone();
                    self.redact_metadata(event, &old, cache);
                    last = Some((old, event.metadata().clone()));
                }
            }
        });
    }

    fn matches_metadata(&mut self, metadata: &Metadata) -> bool {
        self.holders.iter().any(|(target, _)| matches!(target, Target::Label(_)))
            || metadata
                .fields
                .iter()
                .flat_map(|(name, value)| [name, value])
                .any(|it| self.patterns.redacted(it.as_bytes()).is_some())
    }

    fn redact_metadata(&mut self, event: &mut EventMut<'_>, old: &Metadata, cache: &mut MetadataCache) {
        let mut redacted =
            |text: &str| Some(String::from_utf8_lossy(self.patterns.redacted(text.as_bytes())?).into_owned());
        for (name, value) in &old.fields {
            let (new_name, new_value) = (redacted(name), redacted(value));
            if new_name.is_some() || new_value.is_some() {
                cache.change(event, Change::RemoveField(name));
                cache.change(
                    event,
                    Change::SetField(new_name.as_ref().unwrap_or(name), new_value.as_ref().unwrap_or(value)),
                );
            }
        }
        for (target, _) in &*self.holders {
            if let Target::Label(label) = *target
                && let Some(new) = self.patterns.redacted(label.of(old).as_bytes())
            {
                cache.change(event, Change::Label(label, &as_label(new)));
            }
        }
    }

    /// Returns whether anything matched.
    fn redact_event(
        &mut self,
        event: &mut EventMut<'_>,
        scratch: &mut Scratch,
        eraser: &mut Eraser,
        cache: &mut MetadataCache,
    ) -> bool {
        scratch.texts.clear();
        scratch.matches.clear();
        let message = event.text_span();
        self.redact_text(event, None, message, scratch);
        let is_message_clean = scratch.texts.is_empty() && !self.has_anchors;
        let needs_search = |span| !is_message_clean || within(span, message).is_none();
        let mut has_changed = false;
        for index in 0..event.fields().len() {
            let field = event.fields()[index];
            if needs_search(field.value) {
                self.redact_text(event, Some(index), field.value, scratch);
            }
            if needs_search(field.name)
                && former::split(event.slice(field.name)).1.is_none()
                && let Some(new) = self.patterns.redacted(event.slice(field.name))
            {
                (event.fields_mut()[index].name, has_changed) = (event.append(new), true);
            }
        }
        if scratch.texts.is_empty() {
            return has_changed;
        }
        scratch.find_changes(event);
        scratch.add_originals(event);
        scratch.origins.clear();
        scratch
            .origins
            .extend(self.nested_origins.iter().map(|name| Stored::read(event, name, &mut scratch.text)));
        scratch.apply_changes(event);
        for change in &scratch.changes {
            eraser.follow_conversion(event, change.field, true);
        }
        eraser.erase_stale(event, &self.holders, true, cache);
        self.erase_old_values(event, scratch, eraser, cache);
        true
    }

    /// Takes each changed value out of the message, if it is still there, and out of its copies.
    fn erase_old_values(
        &self,
        event: &mut EventMut<'_>,
        scratch: &mut Scratch,
        eraser: &mut Eraser,
        cache: &mut MetadataCache,
    ) {
        let Scratch { changes, origins, text, key, .. } = scratch;
        let mut erase = |event: &mut EventMut<'_>, old: Span, new: Span, keys: &[String], in_message| {
            let is_kept = memchr::memmem::find(event.slice(new), event.slice(old)).is_some();
            if !is_kept && (in_message != Reach::Nowhere || !self.holders.is_empty()) {
                let (values, holders) = (&[old], &*self.holders);
                eraser.erase(
                    event,
                    &Erasure { keys, in_message, ..Erasure::of_copies(values, holders, true) },
                    cache,
                );
            }
        };
        for change in changes {
            key[0].clear();
            let (name, _) = former::split(event.slice(event.fields()[change.field].name));
            key[0].push_str(&String::from_utf8_lossy(name));
            let in_message = if change.has_left_message { Reach::Nowhere } else { Reach::KeyOrWord };
            erase(event, change.old, change.new, key, in_message);
        }
        for (name, old) in self.nested_origins.iter().zip(origins) {
            let Some(old) = old else { continue };
            let new = Stored::read(event, name, text).map_or(Span::default(), |new| new.span);
            erase(event, old.span, new, &[], Reach::Nowhere);
        }
    }

    #[inline]
    fn redact_text(
        &mut self,
        event: &mut EventMut<'_>,
        field: Option<usize>,
        old: Span,
        scratch: &mut Scratch,
    ) {
        let Some(new) = self.patterns.redacted(event.slice(old)) else { return };
        let (new, first) = (event.append(new), scratch.matches.len());
        match str::from_utf8(event.slice(old)) {
            Ok(text) => self.patterns.find_redacted(text, &mut scratch.matches),
            Err(_) => scratch.matches.push(0..old.len()),
        }
        scratch.texts.push(Redacted { field, old, new, matches: first..scratch.matches.len() });
    }
}

impl Scratch {
    /// Adds a change for the text that each changed field was converted from.
    fn add_originals(&mut self, event: &mut EventMut<'_>) {
        for index in 0..event.fields().len() {
            let original = event.fields()[index];
            let (name, Some(Fate::Converted)) = former::split(event.slice(original.name)) else { continue };
            let is_its_field = |it: &FieldChange| event.slice(event.fields()[it.field].name) == name;
            if self.changes.iter().all(|it| it.field != index)
                && let Some(at) = self.changes.iter().position(is_its_field)
            {
                let (old, new) = (original.value, self.changes[at].new);
                // The converted value is not in the message, where a search could only find an equal one.
                self.changes[at].has_left_message = true;
                self.changes.push(FieldChange { field: index, old, new, has_left_message: false });
            }
        }
    }

    fn apply_changes(&mut self, event: &mut EventMut<'_>) {
        if let Some(&Redacted { field: None, old, new, .. }) = self.texts.first() {
            let (before, after) = (event.slice(old), event.slice(new));
            let head = before.iter().zip(after).take_while(|(a, b)| a == b).count();
            let tail = before[head..]
                .iter()
                .rev()
                .zip(after[head..].iter().rev())
                .take_while(|(a, b)| a == b)
                .count();
            let moved = move |range: Range<usize>| match (range.end <= head, range.start >= old.len() - tail)
            {
                (true, _) => Some(range),
                (_, true) => Some(range.start + new.len() - old.len()..range.end + new.len() - old.len()),
                _ => None,
            };
            move_fields(event, old, new, moved);
            event.set_text(new);
        }
        for change in &mut self.changes {
            let is_json = is_json(event.slice(change.new));
            let field = &mut event.fields_mut()[change.field];
            (change.old, field.value) = (field.value, change.new);
            field.is_json &= is_json;
        }
    }

    /// Works out each field's new value: its own redaction, or a marker if another text lost more of it than that.
    fn find_changes(&mut self, event: &mut EventMut<'_>) {
        let Self { texts, matches, changes, search, .. } = self;
        changes.clear();
        for index in 0..event.fields().len() {
            let old = event.fields()[index].value;
            let own = texts.iter().find(|text| text.field == Some(index)).map(|text| text.new);
            let mut count = |text: Span, value: Span, is_in_place: bool| {
                let (text, value) =
                    (String::from_utf8_lossy(event.slice(text)), String::from_utf8_lossy(event.slice(value)));
                let mut count = 0_usize;
                search.find(&text, &value, |found| count += usize::from(is_in_place || is_word(&found)));
                count
            };
            let (mut is_exposed, mut has_left_message) = (false, false);
            for text in texts.iter().filter(|text| text.field != Some(index)) {
                let has_lost = match within(old, text.old) {
                    Some(range) => {
                        matches[text.matches.clone()]
                            .iter()
                            .any(|it| it.start < range.end && range.start < it.end)
                            && count(text.new, old, true) < count(text.old, old, true)
                    }
                    // A field that lies elsewhere in the message was not parsed from this text.
                    None if within(old, event.text_span()).is_some() => false,
                    None => count(text.old, old, false) > 0 && count(text.new, old, false) == 0,
                };
                has_left_message |= has_lost && text.field.is_none();
                is_exposed |=
                    has_lost && own.is_none_or(|own| !own.is_empty() && count(text.new, own, true) == 0);
            }
            let new =
                if is_exposed { Some(event.append(Redaction::DEFAULT_REPLACEMENT.as_bytes())) } else { own };
            changes.extend(new.map(|new| FieldChange { field: index, old, new, has_left_message }));
        }
    }
}
