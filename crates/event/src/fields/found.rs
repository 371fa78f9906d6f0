use super::MAX_FIELDS;
use crate::{Entry, FieldEntry, Span};

/// Collects the fields of one event after another, and the bytes that the buffer lacks for them.
pub(super) struct Found<'a> {
    fields: &'a mut Vec<FieldEntry>,
    added: &'a mut Vec<u8>,
    /// Where `added` will lie in the buffer.
    added_start: usize,
    /// What turns an address in the event's text into an offset in the buffer.
    shift: usize,
    /// The lengths of `fields` and `added` when the event began.
    first_field: usize,
    added_before: usize,
}

impl<'a> Found<'a> {
    pub(super) fn new(fields: &'a mut Vec<FieldEntry>, added: &'a mut Vec<u8>, added_start: usize) -> Self {
        Self { fields, added, added_start, shift: 0, first_field: 0, added_before: 0 }
    }

    /// Begins an event whose text lies at `start` in the buffer.
    #[inline]
    pub(super) fn begin_in_place(&mut self, text: &str, start: u32) {
        self.shift = (start as usize).wrapping_sub(text.as_ptr().addr());
        (self.first_field, self.added_before) = (self.fields.len(), self.added.len());
    }

    /// Begins an event whose text is not in the buffer.
    pub(super) fn begin_copy(&mut self, text: &str) {
        self.begin_in_place(text, (self.added_start + self.added.len()) as u32);
        self.add(text.as_bytes());
    }

    /// The span of `part`, which is a slice of the event's text.
    #[inline]
    pub(super) fn span(&self, part: &[u8]) -> Span {
        let start = part.as_ptr().addr().wrapping_add(self.shift);
        Span::new(start..start + part.len())
    }

    pub(super) fn add(&mut self, bytes: &[u8]) -> Span {
        self.add_with(|added| added.extend_from_slice(bytes))
    }

    /// The span of what `write` appends.
    pub(super) fn add_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Span {
        let start = self.added_start + self.added.len();
        write(self.added);
        Span::new(start..self.added_start + self.added.len())
    }

    /// Adds a text field. Returns `None` if the event has too many.
    #[inline]
    pub(super) fn text(&mut self, name: Span, value: Span) -> Option<()> {
        self.push(FieldEntry { name, value, is_json: false })
    }

    /// Adds a field whose value is valid JSON. Returns `None` if the event has too many.
    #[inline]
    pub(super) fn json(&mut self, name: Span, value: Span) -> Option<()> {
        self.push(FieldEntry { name, value, is_json: true })
    }

    #[inline]
    fn push(&mut self, field: FieldEntry) -> Option<()> {
        (self.fields.len() - self.first_field < MAX_FIELDS).then(|| self.fields.push(field))
    }

    /// Ends the event. Its earlier fields go last, where they win over parsed ones of the same name.
    #[inline]
    pub(super) fn give_to(&mut self, entry: &mut Entry) {
        if entry.field_count > 0 {
            let (first, count) = (entry.first_field as usize, usize::from(entry.field_count));
            self.fields.truncate(self.first_field + usize::from(u16::MAX) - count);
            self.fields.extend_from_within(first..first + count);
        }
        entry.first_field = self.first_field as u32;
        entry.field_count = (self.fields.len() - self.first_field) as u16;
    }

    /// Forgets the event's fields so far.
    #[inline]
    pub(super) fn restart(&mut self) {
        self.fields.truncate(self.first_field);
    }

    /// Ends the event, and forgets what was found in it.
    pub(super) fn discard(&mut self) {
        self.restart();
        self.added.truncate(self.added_before);
    }
}
