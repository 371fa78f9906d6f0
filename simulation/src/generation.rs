//! What a program wrote to one log, between opening it empty and moving on.

use std::collections::BTreeSet;

/// Every line but a header's has one of these before its generation's number, and one after.
pub(crate) const TAG: u8 = b'@';
pub(crate) const HEADER_START: &[u8] = b"#Fields";

#[derive(Debug, Default)]
pub(crate) struct Generation {
    pub(crate) bytes: Vec<u8>,
    pub(crate) header_bytes: usize,
    /// Whether file times are whole seconds, or the clock steps.
    pub(crate) has_unreliable_times: bool,
    /// Where the bytes stopped for a while: at the end of each write.
    pub(crate) pauses: BTreeSet<usize>,
    /// Where a finished copy or archive of it ends.
    pub(crate) copy_ends: BTreeSet<usize>,
    /// How many of its bytes are recoverable: they were in a file of the folder when faults stopped.
    pub(crate) owed_bytes: usize,
}

impl Generation {
    /// The end of a copy that may have to be read whole although its lines were read from the original:
    /// the original grew after the copy was made, and nothing shows whose copy it is. Its first line is a
    /// header or is unfinished, or file times are unreliable.
    pub(crate) fn doubtful_copy_end(&self) -> Option<usize> {
        let end = self.copy_ends.first().copied().filter(|end| *end < self.bytes.len())?;
        (self.header_bytes > 0 || !self.bytes[..end].contains(&b'\n') || self.has_unreliable_times)
            .then_some(end)
    }
}

/// The generation that `line` says it is from.
pub(crate) fn generation_of(line: &[u8]) -> Option<usize> {
    let mut parts = line.split(|byte| *byte == TAG);
    let number = parts.nth(1)?;
    parts.next().and(str::from_utf8(number).ok()?.parse().ok())
}
