//! The NULs at the end of a preallocated log, which its writer turns into data from the front.

use std::time::Duration;

use fishweir_seekstate::Stat;

const FIRST_READ_BYTES: usize = 4 << 10;
/// A read that ends in this many NULs has passed the end of the data.
const END_MARK_BYTES: usize = 512;
/// How often the NULs are searched for data further on, while the writer is seen to work at their front.
const SEARCH_INTERVAL: Duration = Duration::from_mins(10);
/// After a write elsewhere, the search waits this long for each byte of the file. That limits it to 2% of a core.
const PAUSE_PER_BYTE: Duration = Duration::from_nanos(10);

/// Tracks the trailing NULs, so that they are not all read again after each write.
pub(super) struct NulTail {
    /// The file's metadata at the last read.
    pub(super) stat: Stat,
    /// When a search last found no data after the NULs.
    searched: Duration,
    /// When the next search is due, if the file has changed since.
    pub(super) next_search: Option<Duration>,
    /// Where the data ended at the last read.
    data_end: u64,
    /// How much the next read takes. It doubles while reads find only data.
    pub(super) read_bytes: usize,
}

impl NulTail {
    /// For a file that has just proved to have only NULs after `data_end`.
    pub(super) fn new(stat: Stat, data_end: u64, now: Duration) -> Self {
        Self { stat, searched: now, next_search: None, data_end, read_bytes: FIRST_READ_BYTES }
    }

    /// Records a read of `bytes` from `offset`. Returns whether it can be assumed to have reached the end of
    /// the data.
    pub(super) fn is_reached(&mut self, stat: Stat, offset: u64, bytes: &[u8], now: Duration) -> bool {
        let len = data_len(bytes);
        if bytes.len() - len < END_MARK_BYTES || stat.size != self.stat.size {
            self.read_bytes = self.read_bytes.saturating_mul(2);
            return false;
        }
        let has_grown = std::mem::replace(&mut self.data_end, offset + len as u64) != self.data_end;
        if std::mem::replace(&mut self.stat, stat) != stat {
            let pause = PAUSE_PER_BYTE.saturating_mul(stat.size.try_into().unwrap_or(u32::MAX));
            let due = self.searched + if has_grown { SEARCH_INTERVAL } else { pause };
            self.next_search = Some(self.next_search.map_or(due, |other| other.min(due)));
        }
        self.read_bytes = FIRST_READ_BYTES;
        self.next_search.is_none_or(|due| now < due)
    }
}

/// The length of `bytes` without their trailing NULs.
pub(super) fn data_len(bytes: &[u8]) -> usize {
    bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)
}
