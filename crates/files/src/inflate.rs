//! gzip and zstd, for input that may not all be there yet.

use std::io;

use flate2::{Decompress, FlushDecompress, Status};
use zstd::stream::raw::Operation;

/// Fetches start small, because an archive is often opened only to be recognised.
const FIRST_INPUT_BYTES: usize = 1 << 10;
const INPUT_BYTES: usize = 64 << 10;
const GZIP_WINDOW_BITS: u8 = 15;

/// How a file is packed, going by its first bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packing {
    Plain,
    Gzip,
    Zstd,
    /// Compressed in the named format, which is not read.
    Other(&'static str),
}

impl Packing {
    pub(crate) const MAGIC_BYTES: usize = 6;

    /// `None` if `head` is too short to tell.
    pub(crate) fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            // pzstd starts with a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            [] | [0x1f] | [0x28] | [0x28, 0xb5] | [0x28, 0xb5, 0x2f] => None,
            [0xfd, b'7', b'z', b'X', b'Z', ..] => Some(Self::Other("xz")),
            [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', ..] => Some(Self::Other("bzip2")),
            [0x04, 0x22, 0x4d, 0x18, ..] => Some(Self::Other("lz4")),
            [b'P', b'K', 3, 4, ..] => Some(Self::Other("zip")),
            _ => Some(Self::Plain),
        }
    }

    pub(crate) fn is_archive(self) -> bool {
        matches!(self, Self::Gzip | Self::Zstd)
    }
}

enum Codec {
    Gzip(Decompress),
    Zstd(zstd::stream::raw::Decoder<'static>),
}

/// Decompresses every member of an archive. After an early end it can go on once there is more input.
pub(crate) struct Inflater {
    codec: Codec,
    input: Vec<u8>,
    /// The part of `input` that holds bytes, and how much of that is used.
    filled: usize,
    used: usize,
    /// The offset in the archive of `input`'s first byte.
    input_offset: u64,
    is_between_members: bool,
    damage: Option<String>,
}

impl Inflater {
    pub(crate) fn new(packing: Packing) -> io::Result<Self> {
        let codec = match packing {
            Packing::Zstd => Codec::Zstd(zstd::stream::raw::Decoder::new()?),
            _ => Codec::Gzip(Decompress::new_gzip(GZIP_WINDOW_BITS)),
        };
        let input = vec![0; FIRST_INPUT_BYTES];
        Ok(Self { codec, input, filled: 0, used: 0, input_offset: 0, is_between_members: true, damage: None })
    }

    /// How many compressed bytes have been used.
    pub(crate) fn consumed(&self) -> u64 {
        self.input_offset + self.used as u64
    }

    /// The compressed bytes that were fetched last, and their offset.
    pub(crate) fn last_input(&self) -> (u64, &[u8]) {
        (self.input_offset, &self.input[..self.filled])
    }

    /// Fills some of `out`, which is not empty, getting compressed bytes from `fetch(offset, buffer)`.
    /// Returns 0 only after a member's trailer has checked and nothing follows it.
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
                let (used, made) = self.step(out);
                if made > 0 {
                    return Ok(made);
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

    /// Returns the bytes used and the bytes made. Damage is noted, and what came before it is kept.
    fn step(&mut self, out: &mut [u8]) -> (usize, usize) {
        let input = &self.input[self.used..self.filled];
        let (used, made, has_ended) = match &mut self.codec {
            Codec::Gzip(gzip) => {
                if self.is_between_members && gzip.total_in() > 0 {
                    *gzip = Decompress::new_gzip(GZIP_WINDOW_BITS);
                }
                let before = (gzip.total_in(), gzip.total_out());
                let status = gzip.decompress(input, out, FlushDecompress::None);
                let has_ended =
                    status.map(|status| status == Status::StreamEnd).map_err(|error| error.to_string());
                ((gzip.total_in() - before.0) as usize, (gzip.total_out() - before.1) as usize, has_ended)
            }
            Codec::Zstd(zstd) => {
                // A call that fails reports no output, so keep each one to about a block.
                let len = out.len().min(128 << 10);
                match zstd.run_on_buffers(input, &mut out[..len]) {
                    Ok(status) => (status.bytes_read, status.bytes_written, Ok(status.remaining == 0)),
                    Err(error) => (0, 0, Err(error.to_string())),
                }
            }
        };
        self.used += used;
        self.is_between_members = has_ended == Ok(true);
        self.damage = has_ended.err();
        (used, made)
    }
}

pub(crate) fn ends_early() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the archive ends early; the rest is read if it arrives")
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    fn pack(packing: Packing, text: &[u8]) -> Vec<u8> {
        if packing == Packing::Zstd {
            return zstd::encode_all(text, 1).unwrap();
        }
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(text).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn members_that_arrive_a_byte_at_a_time_end_only_at_their_trailers() {
        for packing in [Packing::Gzip, Packing::Zstd] {
            let first = pack(packing, b"one\ntwo\n");
            let archive = [&first[..], &pack(packing, b"three\n")].concat();
            let mut inflater = Inflater::new(packing).unwrap();
            let (mut text, mut ends, mut out) = (Vec::new(), Vec::new(), [0; 3]);
            for len in 1..=archive.len() {
                loop {
                    match inflater.read(|at, buffer| (&archive[at as usize..len]).read(buffer), &mut out) {
                        Ok(0) => break ends.push(len),
                        Ok(made) => text.extend(&out[..made]),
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
