//! Decompresses gzip, zstd, xz and bzip2, from input that may still be growing.

use std::fmt;
use std::io::{self, Read};

use flate2::{Decompress, FlushDecompress, Status};
#[cfg(feature = "xz")]
use liblzma::stream as xz;
#[cfg(feature = "zstd")]
use zstd::stream::raw::Operation;

/// Fetches start small, because an archive is often opened only to be recognised.
const FIRST_INPUT_BYTES: usize = 1 << 10;
const INPUT_BYTES: usize = 64 << 10;
const GZIP_WINDOW_BITS: u8 = 15;
/// As much as zstd allows, and twice what `xz -9` needs.
#[cfg(feature = "xz")]
const MAX_XZ_MEMORY_BYTES: u64 = 128 << 20;

/// A file's compression format, detected from its first bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileFormat {
    Plain,
    Gzip,
    Zstd,
    Xz,
    Bzip2,
    /// Compressed in the named format, which is not supported.
    Other(&'static str),
}

impl FileFormat {
    pub(crate) const MAGIC_BYTES: usize = 6;

    /// `None` if `head` is too short to tell.
    pub(crate) fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            // pzstd starts with a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            [0xfd, b'7', b'z', b'X', b'Z', ..] => Some(Self::Xz),
            [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', ..]
            | [b'B', b'Z', b'h', b'1'..=b'9', 0x17, 0x72, ..] => Some(Self::Bzip2),
            [0x1f] | [b'B', b'Z', b'h', b'1'..=b'9'] | [b'B', b'Z', b'h', b'1'..=b'9', b'1'] => None,
            _ if b"\x28\xb5\x2f".starts_with(head)
                || b"\xfd7zX".starts_with(head)
                || b"BZh".starts_with(head) =>
            {
                None
            }
            [0x04, 0x22, 0x4d, 0x18, ..] => Some(Self::Other("lz4")),
            [b'P', b'K', 3, 4, ..] => Some(Self::Other("zip")),
            _ => Some(Self::Plain),
        }
    }

    pub(crate) fn is_archive(self) -> bool {
        matches!(self, Self::Gzip | Self::Zstd | Self::Xz | Self::Bzip2)
    }
}

enum Codec {
    Gzip(Decompress),
    #[cfg(feature = "zstd")]
    Zstd(zstd::stream::raw::Decoder<'static>),
    #[cfg(feature = "xz")]
    Xz(xz::Stream),
    #[cfg(feature = "bzip2")]
    Bzip2(bzip2::Decompress),
}

impl Codec {
    fn new(format: FileFormat) -> io::Result<Self> {
        Ok(match format {
            #[cfg(feature = "zstd")]
            FileFormat::Zstd => Self::Zstd(zstd::stream::raw::Decoder::new()?),
            #[cfg(feature = "xz")]
            FileFormat::Xz => Self::Xz(xz::Stream::new_stream_decoder(MAX_XZ_MEMORY_BYTES, 0)?),
            #[cfg(feature = "bzip2")]
            FileFormat::Bzip2 => Self::Bzip2(bzip2::Decompress::new(false)),
            #[cfg(not(feature = "zstd"))]
            FileFormat::Zstd => return Err(needs_feature("zstd")),
            #[cfg(not(feature = "xz"))]
            FileFormat::Xz => return Err(needs_feature("xz")),
            #[cfg(not(feature = "bzip2"))]
            FileFormat::Bzip2 => return Err(needs_feature("bzip2")),
            _ => Self::Gzip(Decompress::new_gzip(GZIP_WINDOW_BITS)),
        })
    }

    /// The bytes read and written so far. They are zero for zstd, whose decoder is reused between members.
    fn totals(&self) -> (u64, u64) {
        match self {
            Self::Gzip(gzip) => (gzip.total_in(), gzip.total_out()),
            #[cfg(feature = "zstd")]
            Self::Zstd(_) => (0, 0),
            #[cfg(feature = "xz")]
            Self::Xz(xz) => (xz.total_in(), xz.total_out()),
            #[cfg(feature = "bzip2")]
            Self::Bzip2(bzip2) => (bzip2.total_in(), bzip2.total_out()),
        }
    }

    /// Returns the bytes read, the bytes written, and whether a member has ended.
    fn run(&mut self, input: &[u8], out: &mut [u8]) -> (usize, usize, Result<bool, String>) {
        let before = self.totals();
        let has_ended = match self {
            Self::Gzip(gzip) => {
                let status = gzip.decompress(input, out, FlushDecompress::None);
                status.map(|status| status == Status::StreamEnd).map_err(|error| error.to_string())
            }
            #[cfg(feature = "zstd")]
            Self::Zstd(zstd) => {
                // A call that fails reports no output, so keep each one to about a block.
                let len = out.len().min(128 << 10);
                return match zstd.run_on_buffers(input, &mut out[..len]) {
                    Ok(status) => (status.bytes_read, status.bytes_written, Ok(status.remaining == 0)),
                    Err(error) => (0, 0, Err(error.to_string())),
                };
            }
            #[cfg(feature = "xz")]
            Self::Xz(xz) => {
                let status = xz.process(input, out, xz::Action::Run);
                status.map(|status| status == xz::Status::StreamEnd).map_err(|error| error.to_string())
            }
            #[cfg(feature = "bzip2")]
            Self::Bzip2(bzip2) => {
                let status = bzip2.decompress(input, out);
                status.map(|status| status == bzip2::Status::StreamEnd).map_err(|error| error.to_string())
            }
        };
        let after = self.totals();
        ((after.0 - before.0) as usize, (after.1 - before.1) as usize, has_ended)
    }
}

/// Such an archive is unreadable, as one without permission is. So it is reported and nothing is given up: a build
/// with the feature reads it from the same saved state.
#[cfg(not(all(feature = "bzip2", feature = "xz", feature = "zstd")))]
fn needs_feature(format: &str) -> io::Error {
    let message = format!(
        "it is compressed with {format}; to read it, decompress it or build with the cargo feature `{format}`"
    );
    io::Error::new(io::ErrorKind::Unsupported, message)
}

/// Decompresses every member of an archive. If the input ends early, it continues once there is more.
pub(crate) struct Decompressor {
    format: FileFormat,
    codec: Codec,
    input: Vec<u8>,
    /// The part of `input` that holds bytes, and how much of that is used.
    filled: usize,
    used: usize,
    /// The offset in the archive of `input`'s first byte.
    input_offset: u64,
    is_between_members: bool,
    /// The number of bytes decompressed so far.
    output_len: u64,
    verified_len: u64,
    damage: Option<String>,
}

impl Decompressor {
    pub(crate) fn new(format: FileFormat) -> io::Result<Self> {
        Ok(Self {
            format,
            codec: Codec::new(format)?,
            input: vec![0; FIRST_INPUT_BYTES],
            filled: 0,
            used: 0,
            input_offset: 0,
            is_between_members: true,
            output_len: 0,
            verified_len: 0,
            damage: None,
        })
    }

    /// How many compressed bytes have been used.
    pub(crate) fn consumed(&self) -> u64 {
        self.input_offset + self.used as u64
    }

    /// How many decompressed bytes belong to members whose checksums have been verified.
    pub(crate) fn verified_len(&self) -> u64 {
        self.verified_len
    }

    /// The compressed bytes that were fetched last, and their offset.
    pub(crate) fn last_input(&self) -> (u64, &[u8]) {
        (self.input_offset, &self.input[..self.filled])
    }

    /// Fills some of `out`, which is not empty, getting compressed bytes from `fetch(offset, buffer)`.
    /// Returns 0 only after a member's trailer has been verified and nothing follows it.
    pub(crate) fn read(
        &mut self,
        mut fetch: impl FnMut(u64, &mut [u8]) -> io::Result<usize>,
        out: &mut [u8],
    ) -> io::Result<usize> {
        loop {
            if let Some(damage) = &self.damage {
                let message = format!("the archive is damaged near its byte {}: {damage}", self.consumed());
                return Err(io::Error::new(io::ErrorKind::InvalidData, message));
            }
            if self.is_between_members {
                // Tapes and some uploaders pad archives with NULs.
                self.used += self.input[self.used..self.filled].iter().take_while(|&&byte| byte == 0).count();
            }
            if self.used < self.filled || !self.is_between_members {
                if self.is_between_members && self.codec.totals().0 > 0 {
                    self.codec = Codec::new(self.format)?;
                }
                let (used, written) = self.step(out);
                if written > 0 {
                    return Ok(written);
                } else if used > 0 || self.damage.is_some() {
                    continue;
                } else if self.used < self.filled {
                    self.damage = Some("it cannot be decoded".to_owned());
                    continue;
                }
            }
            let offset = self.consumed();
            self.input.resize((offset as usize).clamp(self.input.len(), INPUT_BYTES), 0);
            match fetch(offset, &mut self.input)? {
                0 if self.is_between_members => return Ok(0),
                0 => return Err(ends_early()),
                filled => (self.input_offset, self.filled, self.used) = (offset, filled, 0),
            }
        }
    }

    /// Returns the bytes read and written. Damage is kept for later, so the output before it is not lost.
    fn step(&mut self, out: &mut [u8]) -> (usize, usize) {
        let (used, written, has_ended) = self.codec.run(&self.input[self.used..self.filled], out);
        self.used += used;
        self.is_between_members = has_ended == Ok(true);
        self.output_len += written as u64;
        if self.is_between_members {
            self.verified_len = self.output_len;
        }
        self.damage = has_ended.err();
        (used, written)
    }
}

pub(crate) fn ends_early() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the archive ends early; the rest is read if it arrives")
}

/// Decompresses gzip, zstd, xz or bzip2, and passes any other input through. It detects the format from the
/// first bytes, as [`Files`](crate::Files) does.
///
/// A damaged archive gives [`io::ErrorKind::InvalidData`] once the damage is detected, which can be after some
/// garbled bytes. A truncated archive gives [`io::ErrorKind::UnexpectedEof`].
pub struct DecompressingReader<R> {
    reader: io::Chain<io::Cursor<Vec<u8>>, R>,
    decompressor: Option<Decompressor>,
}

impl<R: Read> DecompressingReader<R> {
    /// Reads just enough of `reader` to detect its format.
    ///
    /// # Errors
    ///
    /// If `reader` fails, or its format needs a cargo feature that is off.
    pub fn new(mut reader: R) -> io::Result<Self> {
        let mut head = Vec::new();
        while FileFormat::of(&head).is_none() && (&mut reader).take(1).read_to_end(&mut head)? > 0 {}
        let format = FileFormat::of(&head).filter(|format| format.is_archive());
        Ok(Self {
            decompressor: format.map(Decompressor::new).transpose()?,
            reader: io::Cursor::new(head).chain(reader),
        })
    }

    /// Whether the input is compressed.
    pub fn is_archive(&self) -> bool {
        self.decompressor.is_some()
    }
}

impl<R: Read> Read for DecompressingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.decompressor {
            Some(decompressor) if !buffer.is_empty() => {
                decompressor.read(|_, input| self.reader.read(input), buffer)
            }
            _ => self.reader.read(buffer),
        }
    }
}

impl<R> fmt::Debug for DecompressingReader<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DecompressingReader").finish_non_exhaustive()
    }
}

#[cfg(test)]
#[cfg(all(feature = "bzip2", feature = "xz", feature = "zstd"))]
mod tests {
    use super::*;

    fn compress(format: FileFormat, text: &[u8]) -> Vec<u8> {
        let mut encoder: Box<dyn Read> = match format {
            FileFormat::Zstd => Box::new(zstd::stream::read::Encoder::new(text, 1).unwrap()),
            FileFormat::Xz => Box::new(liblzma::read::XzEncoder::new(text, 0)),
            FileFormat::Bzip2 => Box::new(bzip2::read::BzEncoder::new(text, bzip2::Compression::fast())),
            _ => Box::new(flate2::read::GzEncoder::new(text, flate2::Compression::fast())),
        };
        let mut compressed = Vec::new();
        encoder.read_to_end(&mut compressed).unwrap();
        compressed
    }

    #[test]
    fn members_that_arrive_a_byte_at_a_time_end_only_at_their_trailers() {
        for format in [FileFormat::Gzip, FileFormat::Zstd, FileFormat::Xz, FileFormat::Bzip2] {
            let first = compress(format, b"one\ntwo\n");
            assert!(
                (0..=FileFormat::MAGIC_BYTES)
                    .all(|len| FileFormat::of(&first[..len]).is_none_or(|it| it == format))
            );
            let archive = [&first[..], &compress(format, b"three\n")].concat();
            let mut decompressor = Decompressor::new(format).unwrap();
            let (mut text, mut ends, mut out) = (Vec::new(), Vec::new(), [0; 3]);
            for len in 1..=archive.len() {
                loop {
                    match decompressor.read(|at, buffer| (&archive[at as usize..len]).read(buffer), &mut out)
                    {
                        Ok(0) => break ends.push(len),
                        Ok(written) => text.extend(&out[..written]),
                        Err(error) => break assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof),
                    }
                }
            }
            assert_eq!(
                (&text[..], &ends[..]),
                (&b"one\ntwo\nthree\n"[..], &[first.len(), archive.len()][..])
            );
        }
    }
}
