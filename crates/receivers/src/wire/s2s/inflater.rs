use flate2::{Decompress, FlushDecompress, Status};

use super::STEP_BYTES;
use crate::wire::Violation;

/// Inflates a compressed connection in bounded steps.
pub(super) struct Inflater {
    zlib: Decompress,
    /// The input that has yet to be inflated.
    pub(super) deflated: Vec<u8>,
    /// Whether another step may give output with no more input.
    pub(super) has_more: bool,
}

impl Inflater {
    pub(super) fn new() -> Self {
        Self { zlib: Decompress::new(true), deflated: Vec::new(), has_more: true }
    }

    pub(super) fn step(&mut self) -> Result<Vec<u8>, Violation> {
        let mut inflated = Vec::with_capacity(STEP_BYTES.min(4096 + 16 * self.deflated.len()));
        let before = self.zlib.total_in();
        let status = self.zlib.decompress_vec(&self.deflated, &mut inflated, FlushDecompress::None);
        let status = status.map_err(|_| Violation("the compressed stream is damaged"))?;
        self.deflated = self.deflated[(self.zlib.total_in() - before) as usize..].to_vec();
        if status == Status::StreamEnd {
            self.zlib.reset(true);
        }
        self.has_more = !self.deflated.is_empty() || inflated.len() == inflated.capacity();
        Ok(inflated)
    }
}
