//! Adding events between those of a batch.

use crate::{Batch, Entry, Flags, Span, StreamId};

/// An event for [`Batch::insert`], which takes the rest from the event that it follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Insertion {
    /// The index of the event that it follows.
    pub after: usize,
    /// Its stream, which makes its id differ from that event's.
    pub stream: StreamId,
    /// Its text, which is already in the buffer.
    pub text: Span,
}

impl Batch {
    /// Adds each of `insertions`, which are in order of [`after`](Insertion::after). An added event has the position,
    /// times and metadata of the one that it follows, and no fields or flags. No text is copied.
    pub fn insert(&mut self, insertions: &[Insertion]) {
        let (entries, runs) = (std::mem::take(&mut self.entries), std::mem::take(&mut self.runs));
        self.entries.reserve_exact(entries.len() + insertions.len());
        let ends = runs.iter().skip(1).map(|run| run.first).chain([entries.len()]);
        let mut insertions = insertions.iter().peekable();
        for (run, end) in runs.iter().zip(ends) {
            let mut is_in_run = false;
            for (at, entry) in (run.first..).zip(&entries[run.first..end]) {
                if !std::mem::replace(&mut is_in_run, true) {
                    self.push_run(run.clone());
                }
                self.entries.push(*entry);
                while let Some(added) = insertions.next_if(|next| next.after == at) {
                    let mut own_run = run.clone();
                    (own_run.stream, is_in_run) = (added.stream, false);
                    self.push_run(own_run);
                    self.push_entry(Entry::new(added.text, entry.time, entry.position, Flags::NONE));
                }
            }
        }
    }
}
