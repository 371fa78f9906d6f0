//! Tells the sink's own uncommitted bytes from those that other programs appended.
//!
//! The mark says where the file ended at the last commit, but not who wrote what follows. So before each
//! write the sink stores a write intent with the file, which records the range of bytes that it is writing.

use std::hash::{BuildHasher, RandomState};

use fishweir_event::codec;
use serde::{Deserialize, Serialize};

const VERSION: u8 = 1;
/// A write that a kill interrupts stops at a multiple of this.
const PAGE_BYTES: u64 = 4096;

/// The end of the output at a flush.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Mark {
    /// Random, and the same in every mark and write intent of one destination in one state folder.
    pub(super) owner: u64,
    /// Grows with each flush that follows a change.
    pub(super) sequence: u64,
    pub(super) inode: u64,
    pub(super) size_bytes: u64,
    /// The hash of the last bytes before `size_bytes`.
    pub(super) hash: u64,
}

impl Mark {
    pub(super) fn with_new_owner() -> Self {
        Self { owner: RandomState::new().hash_one(0), ..Self::default() }
    }

    pub(super) fn to_bytes(self) -> Result<Vec<u8>, codec::CodecError> {
        codec::encode_versioned(VERSION, &self)
    }

    /// A pipe's mark is empty, and counts as none.
    pub(super) fn from_bytes(bytes: &[u8]) -> Result<Option<Self>, codec::CodecError> {
        codec::refuse_later(VERSION, bytes).map(|()| codec::decode_versioned(VERSION, bytes).ok())
    }
}

/// A contiguous range of a file that one owner wrote, or was about to write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct WriteIntent {
    pub(super) owner: u64,
    pub(super) inode: u64,
    /// The sequence of the last flush before the range began.
    pub(super) after_sequence: u64,
    pub(super) start: u64,
    /// Where the latest write began.
    pub(super) write_start: u64,
    /// Where the latest write ends, if it completed.
    pub(super) end: u64,
}

/// The state of a file when it is opened.
#[derive(Clone, Copy, Debug)]
pub(super) struct FileState {
    pub(super) inode: u64,
    pub(super) size_bytes: u64,
    /// Whether the bytes before the mark are those that the mark describes.
    pub(super) matches_mark: bool,
    pub(super) changed_since_boot: bool,
}

impl WriteIntent {
    /// The length is fixed, so that a later intent overwrites the whole of an earlier one.
    pub(super) fn to_bytes(self) -> Vec<u8> {
        let numbers = [self.owner, self.inode, self.after_sequence, self.start, self.write_start, self.end];
        [&[VERSION], numbers.map(u64::to_le_bytes).as_flattened()].concat()
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let numbers: [[u8; 8]; 6] = bytes.strip_prefix(&[VERSION])?.as_chunks().0.try_into().ok()?;
        let [owner, inode, after_sequence, start, write_start, end] = numbers.map(u64::from_le_bytes);
        Some(Self { owner, inode, after_sequence, start, write_start, end })
    }

    /// The length to truncate the file to, if it ends in bytes that are ours and that `mark` does not cover.
    pub(super) fn truncate_to(&self, mark: &Mark, file: FileState) -> Option<u64> {
        let size = file.size_bytes;
        // A kill stops a write before it, after it or at a page boundary. Only a power cut can stop it
        // elsewhere, so without one, any other length means that another program has appended.
        let ends_in_ours = size == self.end
            || size == self.write_start
            || (self.write_start..self.end).contains(&size) && size.is_multiple_of(PAGE_BYTES)
            || size < self.end && !file.changed_since_boot;
        let uncommitted = if self.after_sequence >= mark.sequence {
            self.start
        } else if file.inode == mark.inode && file.matches_mark && self.start <= mark.size_bytes {
            mark.size_bytes
        } else {
            return None;
        };
        (self.owner == mark.owner && self.inode == file.inode && ends_in_ours && uncommitted < size)
            .then_some(uncommitted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MARK: Mark = Mark { owner: 7, sequence: 3, inode: 12, size_bytes: 100, hash: 300 };
    const INTENT: WriteIntent =
        WriteIntent { owner: 7, inode: 12, after_sequence: 1, start: 40, write_start: 500, end: 9000 };

    fn cut(size_bytes: u64, changed_since_boot: bool) -> Option<u64> {
        INTENT.truncate_to(&MARK, FileState { inode: 12, size_bytes, matches_mark: true, changed_since_boot })
    }

    #[test]
    fn a_kill_before_during_or_after_a_write_leaves_a_tail_that_is_cut() {
        assert_eq!([500, 4096, 9000].map(|size| cut(size, true)), [Some(100); 3]);
    }

    #[test]
    fn an_odd_length_is_ours_only_if_nothing_has_written_since_a_power_cut() {
        assert_eq!([cut(4100, true), cut(4100, false), cut(230, false)], [None, Some(100), Some(100)]);
        assert_eq!([cut(9001, true), cut(9001, false)], [None, None]);
    }

    #[test]
    fn the_stored_forms_are_stable() {
        assert_eq!(MARK.to_bytes().unwrap(), [1, 7, 3, 12, 100, 251, 44, 1]);
        assert_eq!(Mark::from_bytes(&[1, 7, 3, 12, 100, 251, 44, 1]).unwrap(), Some(MARK));
        assert!(Mark::from_bytes(&[]).unwrap().is_none() && Mark::from_bytes(&[2, 7]).is_err());
        let golden = b"\x01\x07\0\0\0\0\0\0\0\x0c\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\
                       \x28\0\0\0\0\0\0\0\xf4\x01\0\0\0\0\0\0\x28\x23\0\0\0\0\0\0";
        assert_eq!(INTENT.to_bytes(), golden);
        assert_eq!(WriteIntent::from_bytes(golden), Some(INTENT));
    }
}
