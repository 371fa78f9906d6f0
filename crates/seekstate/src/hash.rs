//! The hashes that records hold. Changing one changes the stored format.

use crc_fast::{CrcAlgorithm, Digest};
use xxhash_rust::xxh3::xxh3_64;

const CRC: CrcAlgorithm = CrcAlgorithm::Crc64Nvme;
const FINGERPRINT_BYTES: usize = 32;

/// The CRC of `bytes`.
pub(crate) fn crc(bytes: &[u8]) -> u64 {
    crc_fast::crc64_nvme(bytes)
}

/// The CRC of whatever gave `crc`, followed by `bytes`. The CRC of nothing is 0.
pub(crate) fn extend(crc: u64, bytes: &[u8]) -> u64 {
    let mut digest = Digest::new_with_init_state(CRC, !crc);
    digest.update(bytes);
    digest.finalize()
}

/// Like [`extend`] with `len` NULs, in time that does not depend on `len`.
pub(crate) fn extend_with_nuls(crc: u64, len: u64) -> u64 {
    !crc_fast::checksum_combine(CRC, !crc, 0, len)
}

/// The hash of the bytes before an anchor.
pub(crate) fn window(bytes: &[u8]) -> u64 {
    xxh3_64(bytes)
}

/// The fingerprint of a stream whose first line is unfinished, and so could still become any line.
pub(crate) const NO_FINGERPRINT: u64 = 0;

/// A hash of the start of the first line. Unlike the head hash, it depends on no setting and does not
/// change as a small file grows, so streams can be indexed by it.
pub(crate) fn fingerprint(head: &[u8]) -> u64 {
    if head.len() < FINGERPRINT_BYTES && !head.contains(&b'\n') {
        return NO_FINGERPRINT;
    }
    let head = &head[..head.len().min(FINGERPRINT_BYTES)];
    xxh3_64(&head[..memchr::memchr(b'\n', head).unwrap_or(head.len())])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crc_can_be_continued_over_bytes_and_holes() {
        assert_eq!(crc(b"123456789"), 0xae8b_1486_0a79_9888);
        assert_eq!(extend(extend(0, b"1234"), b"56789"), crc(b"123456789"));
        assert_eq!(extend_with_nuls(crc(b"abc"), 70_001), extend(crc(b"abc"), &vec![0; 70_001]));
    }
}
