//! What a program wrote to one log, between opening it empty and moving on.

use std::collections::BTreeSet;

/// Every line but a header's has one of these before its generation's number, and one after.
pub(crate) const TAG: u8 = b'@';
pub(crate) const HEADER_START: &[u8] = b"#Fields";
/// The only line of the logs whose generations all say the same.
pub(crate) const UNIFORM_LINE: [u8; 1000] = {
    let mut line = [b'='; 1000];
    line[999] = b'\n';
    line
};
/// From this many bytes on, a match counts as long.
pub(crate) const LONG_BYTES: usize = 64 << 10;

#[derive(Debug, Default)]
pub(crate) struct Generation {
    pub(crate) bytes: Vec<u8>,
    pub(crate) header_bytes: usize,
    /// Whether the pipeline has read any of it past the end of its copy.
    pub(crate) was_read_past_copy: bool,
    /// Whether the pipeline was started again after that, before it had dealt with the copy.
    pub(crate) has_outrun_a_restart: bool,
    /// Whether the clock has gone back since its first write, before the pipeline had dealt with the copy.
    pub(crate) has_seen_clock_go_back: bool,
    /// Whether the pipeline has caught up since its copy was made.
    pub(crate) is_dealt_with: bool,
    /// Where the bytes stopped for a while: at the end of each write.
    pub(crate) pauses: BTreeSet<usize>,
    /// Where a finished copy or archive of it ends.
    pub(crate) copy_ends: BTreeSet<usize>,
    /// How many of its bytes are recoverable: they were in a file of the folder when faults stopped.
    pub(crate) owed_bytes: usize,
    /// Whether it is recoverable only while it is the live log, as no rotation of that was seen beforehand.
    pub(crate) is_hard_to_find: bool,
    /// Whether its writer's pauses can pass for its end, because no writer is seen to have its file open.
    pub(crate) may_have_fragments: bool,
    /// Whether a copy over its file has begun that the pipeline has yet to catch up with.
    pub(crate) is_being_copied_over: bool,
    /// Whether the pipeline was started again meanwhile, or the clock stepped.
    pub(crate) was_copied_over_unseen: bool,
    /// The most that the running process has seen its live file have, and the same of those that caught up.
    pub(crate) seen_bytes: usize,
    pub(crate) known_bytes: usize,
    /// The most that a row of its live file has shown.
    pub(crate) shown_bytes: usize,
}

impl Generation {
    pub(crate) fn is_uniform(&self) -> bool {
        self.bytes.starts_with(&UNIFORM_LINE)
    }

    /// The end of its copy, if it grew after that was made.
    pub(crate) fn early_copy_end(&self) -> Option<usize> {
        self.copy_ends.first().copied().filter(|end| *end < self.bytes.len())
    }

    /// The end of an early copy whose lines may be read again: it is short and the bytes to compare it with
    /// went with the process, or the clock can make it look like a later generation.
    pub(crate) fn doubtful_copy_end(&self) -> Option<usize> {
        let is_doubtful =
            |end: &usize| self.has_seen_clock_go_back || (self.has_outrun_a_restart && *end < LONG_BYTES);
        self.early_copy_end().filter(|end| self.was_read_past_copy && is_doubtful(end))
    }
}

/// The generation that `line` says it is from.
pub(crate) fn generation_of(line: &[u8]) -> Option<usize> {
    let mut parts = line.split(|byte| *byte == TAG);
    let number = parts.nth(1)?;
    parts.next().and(str::from_utf8(number).ok()?.parse().ok())
}
