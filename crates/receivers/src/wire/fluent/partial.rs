//! Joins the parts of a long line. Docker sends each 16 KiB of one as a record of its own.

use fishweir_event::Flags;

use super::msgpack::Input;
use super::record::{Record, Sender};
use crate::wire::{Collector, grow};

/// Beyond this many on one connection, the oldest is delivered as it is.
const MAX_LINES: usize = 256;

struct Line {
    id: Vec<u8>,
    tag: Vec<u8>,
    /// The latest part's record, which gives the time and the fields.
    record: Vec<u8>,
    text: Vec<u8>,
    /// The numbers of the first part that is held, and of the last. They count from 1.
    first: u64,
    last: u64,
}

#[derive(Default)]
pub(super) struct PartialLines(Vec<Line>);

impl PartialLines {
    /// Takes `record` if it is a part of a line, and returns whether it is.
    #[inline]
    pub(super) fn take(
        &mut self,
        record: &Record<'_>,
        sender: &Sender,
        tag: &[u8],
        out: &mut Collector,
    ) -> bool {
        record.partial_id.is_some_and(|id| self.add(id, record, sender, tag, out).is_some())
    }

    fn add(
        &mut self,
        id: &[u8],
        record: &Record<'_>,
        sender: &Sender,
        tag: &[u8],
        out: &mut Collector,
    ) -> Option<()> {
        let number: u64 = str::from_utf8(record.get(b"partial_ordinal")?).ok()?.parse().ok()?;
        let (text, is_last) = (record.text()?, record.get(b"partial_last")? == b"true");
        let held =
            self.0.iter().position(|line| line.id == id && line.tag == tag).map(|at| self.0.remove(at));
        let mut line = match held {
            Some(line) if line.last.checked_add(1) == Some(number) => line,
            // Joining across a lost or repeated part would make a line that was never written.
            other => {
                other.into_iter().for_each(|line| line.deliver(false, sender, out));
                let (record, text) = Default::default();
                Line { id: id.to_vec(), tag: tag.to_vec(), record, text, first: number, last: number }
            }
        };
        line.last = number;
        record.bytes.clone_into(&mut line.record);
        grow(&mut line.text, text);
        if is_last || line.text.len() > out.limit_bytes() {
            line.deliver(is_last, sender, out);
            return Some(());
        }
        if self.0.len() >= MAX_LINES {
            self.0.remove(0).deliver(false, sender, out);
        }
        self.0.push(line);
        Some(())
    }

    /// Delivers every line as far as it has come.
    pub(super) fn flush(&mut self, sender: &Sender, out: &mut Collector) {
        std::mem::take(&mut self.0).into_iter().for_each(|line| line.deliver(false, sender, out));
    }

    pub(super) fn held_bytes(&self) -> usize {
        let buffers = self.0.iter().flat_map(|line| [&line.id, &line.tag, &line.record, &line.text]);
        buffers.map(Vec::capacity).sum()
    }
}

impl Line {
    /// A line that is not whole is flagged, and keeps the fields by which its parts can be joined later.
    fn deliver(self, has_ended: bool, sender: &Sender, out: &mut Collector) {
        let (mut record, is_whole) = (Record::new(), has_ended && self.first == 1);
        let flags = if is_whole { Flags::NONE } else { Flags::SPLIT };
        if record.read(&mut Input(&self.record)).is_ok() {
            let is_wanted = |name: &[u8]| !(is_whole && name.starts_with(b"partial_"));
            record.add_with_text(&self.text, flags, is_wanted, sender, &self.tag, out);
        }
    }
}
