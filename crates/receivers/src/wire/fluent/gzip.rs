//! Inflates a chunk as it comes, in bounded steps. A chunk may be several gzip members.

use flate2::{Decompress, FlushDecompress, Status};

use crate::wire::Violation;

pub(super) const DAMAGED: Violation = Violation("a compressed chunk is damaged");
const STEP_BYTES: usize = 256 << 10;
/// About what zlib keeps while it inflates.
const STATE_BYTES: usize = 48 << 10;

#[derive(Default)]
pub(super) struct Gzip {
    /// The member that has begun and not ended.
    member: Option<Decompress>,
}

impl Gzip {
    /// Inflates from the start of `input` until that is used up, or a step's worth has been made. Returns what it
    /// made, and how much it used.
    pub(super) fn step(&mut self, input: &[u8]) -> Result<(Vec<u8>, usize), Violation> {
        let (mut inflated, mut used) = (Vec::with_capacity(STEP_BYTES.min(4096 + 16 * input.len())), 0);
        while inflated.len() < inflated.capacity() && (used < input.len() || self.member.is_some()) {
            let member = self.member.get_or_insert_with(|| Decompress::new_gzip(15));
            let before = member.total_in();
            let status = member.decompress_vec(&input[used..], &mut inflated, FlushDecompress::None);
            used += (member.total_in() - before) as usize;
            if status.map_err(|_| DAMAGED)? != Status::StreamEnd {
                break;
            }
            self.member = None;
        }
        Ok((inflated, used))
    }

    pub(super) fn is_between_members(&self) -> bool {
        self.member.is_none()
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.member.as_ref().map_or(0, |_| STATE_BYTES)
    }
}
