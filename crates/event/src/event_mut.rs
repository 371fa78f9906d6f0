//! Changing the events of a batch in place.

use std::sync::Arc;

use crate::{Batch, Entry, Event, FieldEntry, Flags, Metadata, Run, Span, Timestamp};

/// One event of a [`Batch`], which [`Batch::change`] lets a caller change. Its id stays the same.
///
/// The bytes in the buffer never change, so a span stays valid. New text is [appended](Self::append).
#[derive(Debug)]
pub struct EventMut<'a> {
    batch: &'a mut Batch,
    entry: Entry,
    run: &'a Run,
    /// A copy of the run, once the event has other metadata.
    changed_run: Option<Run>,
}

impl EventMut<'_> {
    /// The event as it now is.
    #[inline]
    pub fn event(&self) -> Event<'_> {
        Event { batch: self.batch, run: self.changed_run.as_ref().unwrap_or(self.run), entry: &self.entry }
    }

    /// The buffer, which spans refer to.
    #[inline]
    pub fn buffer(&self) -> &[u8] {
        self.batch.buffer()
    }

    /// The bytes of `span`.
    #[inline]
    pub fn slice(&self, span: Span) -> &[u8] {
        self.batch.slice(span)
    }

    /// The span of `bytes`, if they are a slice of the buffer.
    #[inline]
    pub fn span_of(&self, bytes: &[u8]) -> Option<Span> {
        let start = bytes.as_ptr().addr().checked_sub(self.buffer().as_ptr().addr())?;
        (start + bytes.len() <= self.buffer().len()).then(|| Span::new(start..start + bytes.len()))
    }

    /// Copies `bytes` to the end of the buffer.
    #[inline]
    pub fn append(&mut self, bytes: &[u8]) -> Span {
        self.batch.append(bytes)
    }

    /// The span of its text.
    #[inline]
    pub fn text_span(&self) -> Span {
        self.entry.span
    }

    /// Makes `span` its text. Its fields stay as they are.
    #[inline]
    pub fn set_text(&mut self, span: Span) {
        self.entry.span = span;
    }

    /// Sets when it happened.
    #[inline]
    pub fn set_time(&mut self, time: Timestamp) {
        self.entry.time = time;
    }

    /// Clears `flags`.
    #[inline]
    pub fn clear_flags(&mut self, flags: Flags) {
        self.entry.flags = Flags::from_bits(self.entry.flags.bits() & !flags.bits());
    }

    /// Its labels and shared fields.
    #[inline]
    pub fn metadata(&self) -> &Arc<Metadata> {
        &self.changed_run.as_ref().unwrap_or(self.run).metadata
    }

    /// Gives it other metadata. Neighbours stay in one run if they are given the same `Arc`.
    #[inline]
    pub fn set_metadata(&mut self, metadata: &Arc<Metadata>) {
        if !Arc::ptr_eq(self.metadata(), metadata) {
            self.changed_run.get_or_insert_with(|| self.run.clone()).metadata = metadata.clone();
        }
    }

    /// Its own fields. Of several with one name, the last counts.
    #[inline]
    pub fn fields(&self) -> &[FieldEntry] {
        self.batch.fields_of(&self.entry)
    }

    /// Its own fields, to change. Their spans must lie in the buffer.
    #[inline]
    pub fn fields_mut(&mut self) -> &mut [FieldEntry] {
        self.batch.fields.get_mut(field_range(&self.entry)).unwrap_or_default()
    }

    /// Adds a field. Returns false, and does nothing, if it has 65,535.
    #[inline]
    pub fn push_field(&mut self, field: FieldEntry) -> bool {
        if self.entry.field_count == u16::MAX {
            return false;
        }
        let (own, fields) = (field_range(&self.entry), &mut self.batch.fields);
        if own.end != fields.len() {
            self.entry.first_field = fields.len() as u32;
            if !own.is_empty() {
                fields.extend_from_within(own);
            }
        }
        fields.push(field);
        self.entry.field_count += 1;
        true
    }

    /// Keeps the fields for which `keep`, which is also given each one's name, is true.
    #[inline]
    pub fn retain_fields(&mut self, mut keep: impl FnMut(&[u8], &FieldEntry) -> bool) {
        let own = field_range(&self.entry);
        let mut end = own.start;
        for at in own.clone() {
            let field = self.batch.fields[at];
            if keep(self.batch.slice(field.name), &field) {
                self.batch.fields[end] = field;
                end += 1;
            }
        }
        self.entry.field_count = (end - own.start) as u16;
    }
}

#[inline]
fn field_range(entry: &Entry) -> std::ops::Range<usize> {
    entry.first_field as usize..entry.first_field as usize + usize::from(entry.field_count)
}

impl Batch {
    /// Calls `change` with each event for which `selected` is true. The order of events stays the same.
    #[inline]
    pub fn change(&mut self, selected: &[bool], mut change: impl FnMut(&mut EventMut<'_>)) {
        let runs = std::mem::take(&mut self.runs);
        self.runs.reserve(runs.len());
        for (index, run) in runs.iter().enumerate() {
            let end = runs.get(index + 1).map_or(self.entries.len(), |next| next.first);
            for at in run.first..end {
                let mut changed_run = None;
                if selected.get(at) == Some(&true) {
                    let mut event = EventMut { entry: self.entries[at], batch: self, run, changed_run };
                    change(&mut event);
                    let entry = event.entry;
                    (changed_run, self.entries[at]) = (event.changed_run, entry);
                }
                let metadata = &changed_run.as_ref().unwrap_or(run).metadata;
                if at == run.first
                    || !self.runs.last().is_some_and(|last| Arc::ptr_eq(&last.metadata, metadata))
                {
                    let mut run = changed_run.unwrap_or_else(|| run.clone());
                    run.first = at;
                    self.runs.push(run);
                }
            }
        }
    }

    /// The metadata of each run, to replace for all of its events at once.
    pub fn metadata_mut(&mut self) -> impl Iterator<Item = &mut Arc<Metadata>> {
        self.runs.iter_mut().map(|run| &mut run.metadata)
    }

    /// Rewrites the buffer to hold only the events' text and fields, so that nothing which was dropped or replaced
    /// is left in it. `spare` lends its memory, and is left empty.
    pub fn compact(&mut self, spare: &mut Self) {
        spare.clear();
        // Names that are not in the text are mostly the same spans as in the event before.
        let mut names: Vec<(Span, Span)> = Vec::new();
        for entry in &mut self.entries {
            let (old, text) = (&self.buffer[..self.used], entry.span);
            entry.span = spare.append_line(old.get(text.range()).unwrap_or_default());
            let own = self.fields.get(field_range(entry)).unwrap_or_default();
            entry.first_field = spare.fields.len() as u32;
            names.resize(names.len().max(own.len()), Default::default());
            for (field, last_name) in own.iter().zip(&mut names) {
                let mut moved = |span: Span| {
                    let in_text = span.moved_with(text, entry.span);
                    in_text.unwrap_or_else(|| spare.append(old.get(span.range()).unwrap_or_default()))
                };
                if last_name.0 != field.name {
                    *last_name = (field.name, moved(field.name));
                }
                let field = FieldEntry { name: last_name.1, value: moved(field.value), ..*field };
                spare.fields.push(field);
            }
        }
        std::mem::swap(&mut self.buffer, &mut spare.buffer);
        std::mem::swap(&mut self.fields, &mut spare.fields);
        self.used = spare.used;
        spare.clear();
    }
}
