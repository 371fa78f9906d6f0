use super::MAX_FIELDS;
use crate::{Entry, FieldEntry, Span};

/// Collects the fields of each event in turn, and any text for them that is not in the batch's buffer yet.
pub(super) struct FieldBuilder<'a> {
    fields: &'a mut Vec<FieldEntry>,
    added: &'a mut Vec<u8>,
    /// The offset at which `added` will be appended to the buffer.
    added_start: usize,
    /// Adding this to an address in the event's text gives its offset in the buffer.
    shift: usize,
    /// The lengths of `fields` and `added` when the event began.
    first_field: usize,
    added_before: usize,
}

impl<'a> FieldBuilder<'a> {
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

    /// Gives `entry` the collected fields. Those that it had before go last, so they win over parsed ones.
    #[inline]
    pub(super) fn finish(&mut self, entry: &mut Entry) {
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

    /// Abandons the event, and forgets its fields and their added text.
    pub(super) fn discard(&mut self) {
        self.restart();
        self.added.truncate(self.added_before);
    }
}
