//! The two ways in which the blocks of a frame are compressed.

use std::{fmt, io};

/// Higher levels gain little on frames this small.
const ZSTD_LEVEL: i32 = 1;

/// Each variant's number is part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Compression {
    /// For high rates, where compression is most of the work of storing.
    Lz4 = 0,
    /// For low rates, whose small frames LZ4 hardly shrinks.
    Zstd = 1,
}

impl Compression {
    pub(super) fn from_number(number: u8) -> Option<Self> {
        [Self::Lz4, Self::Zstd].into_iter().find(|it| *it as u8 == number)
    }

    /// Whether `stored_bytes` can decompress to `inflated_bytes`. It stops a damaged length from causing a
    /// huge allocation.
    pub(super) fn can_inflate(self, stored_bytes: usize, inflated_bytes: usize) -> bool {
        let greatest_ratio = if self == Self::Lz4 { 256 } else { 32_768 };
        inflated_bytes / greatest_ratio <= stored_bytes
    }

    /// Fills `out` exactly, or gives `None`.
    pub(super) fn inflate(self, stored: &[u8], out: &mut [u8]) -> Option<()> {
        let len = match self {
            Self::Lz4 => lz4::block::decompress_to_buffer(stored, Some(i32::try_from(out.len()).ok()?), out),
            Self::Zstd => zstd::bulk::decompress_to_buffer(stored, out),
        };
        (len.ok()? == out.len()).then_some(())
    }
}

#[derive(Default)]
pub(super) struct Compressor {
    /// Never shortened, so that it is not zeroed again for each frame.
    buffer: Vec<u8>,
    zstd: Option<zstd::bulk::Compressor<'static>>,
}

impl Compressor {
    pub(super) fn compress(&mut self, compression: Compression, bytes: &[u8]) -> io::Result<&[u8]> {
        let Self { buffer, zstd } = self;
        let bound =
            lz4::block::compress_bound(bytes.len())?.max(zstd::zstd_safe::compress_bound(bytes.len()));
        buffer.resize(buffer.len().max(bound), 0);
        let len = match compression {
            Compression::Lz4 => {
                // On access logs this is a sixth faster than the default, for frames that are a twelfth larger.
                let mode = lz4::block::CompressionMode::FAST(4);
                lz4::block::compress_to_buffer(bytes, Some(mode), false, buffer)?
            }
            Compression::Zstd => {
                let context = zstd.take().map_or_else(|| zstd::bulk::Compressor::new(ZSTD_LEVEL), Ok)?;
                zstd.insert(context).compress_to_buffer(bytes, &mut buffer[..])?
            }
        };
        Ok(&buffer[..len])
    }
}

impl fmt::Debug for Compressor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Compressor")
    }
}
