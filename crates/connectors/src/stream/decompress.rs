//! Decompression with a bound on the result.

use std::io::{self, Read};

/// The largest size of a message, once it is joined and decompressed.
pub(crate) const MESSAGE_LIMIT_BYTES: usize = 128 << 20;

/// Replaces `out` with all of `decoder`'s output.
pub(crate) fn decompress(decoder: impl Read, out: &mut Vec<u8>) -> io::Result<()> {
    out.clear();
    match decoder.take(MESSAGE_LIMIT_BYTES as u64 + 1).read_to_end(out)? {
        ..=MESSAGE_LIMIT_BYTES => Ok(()),
        _ => Err(io::Error::other("it comes to more than 128 MiB")),
    }
}
