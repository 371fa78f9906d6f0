//! gzip, zstd, xz and bzip2, for input that may not all be there yet.

use std::io;

use flate2::{Decompress, FlushDecompress, Status};
use zstd::stream::raw::Operation;

/// Fetches start small, because an archive is often opened only to be recognised.
const FIRST_INPUT_BYTES: usize = 1 << 10;
const INPUT_BYTES: usize = 64 << 10;
const GZIP_WINDOW_BITS: u8 = 15;
/// As much as zstd allows, and twice what `xz -9` needs.
const MAX_XZ_MEMORY_BYTES: u64 = 128 << 20;

/// How a file is packed, going by its first bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packing {
    Plain,
    Gzip,
    Zstd,
    Xz,
    Bzip2,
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
            [0xfd, b'7', b'z', b'X', b'Z', ..] => Some(Self::Xz),
            [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', ..]
            | [b'B', b'Z', b'h', b'1'..=b'9', 0x17, 0x72, ..] => Some(Self::Bzip2),
            _ if b"\xfd7zX".starts_with(head) => None,
            [b'B']
            | [b'B', b'Z']
            | [b'B', b'Z', b'h']
            | [b'B', b'Z', b'h', b'1'..=b'9']
            | [b'B', b'Z', b'h', b'1'..=b'9', b'1'] => None,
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
    Zstd(zstd::stream::raw::Decoder<'static>),
    Xz(liblzma::stream::Stream),
    Bzip2(bzip2::Decompress),
}

impl Codec {
    fn new(packing: Packing) -> io::Result<Self> {
        Ok(match packing {
            Packing::Zstd => Self::Zstd(zstd::stream::raw::Decoder::new()?),
            Packing::Xz => Self::Xz(liblzma::stream::Stream::new_stream_decoder(MAX_XZ_MEMORY_BYTES, 0)?),
            Packing::Bzip2 => Self::Bzip2(bzip2::Decompress::new(false)),
            _ => Self::Gzip(Decompress::new_gzip(GZIP_WINDOW_BITS)),
        })
    }

    /// The bytes that it has used and made, if it serves for one member only.
    fn totals(&self) -> (u64, u64) {
        match self {
            Self::Gzip(gzip) => (gzip.total_in(), gzip.total_out()),
            Self::Zstd(_) => (0, 0),
            Self::Xz(xz) => (xz.total_in(), xz.total_out()),
            Self::Bzip2(bzip2) => (bzip2.total_in(), bzip2.total_out()),
        }
    }

    /// Returns the bytes used, the bytes made, and whether a member has ended.
    fn run(&mut self, input: &[u8], out: &mut [u8]) -> (usize, usize, Result<bool, String>) {
        let before = self.totals();
        let has_ended = match self {
            Self::Gzip(gzip) => {
                let status = gzip.decompress(input, out, FlushDecompress::None);
                status.map(|status| status == Status::StreamEnd).map_err(|error| error.to_string())
            }
            Self::Zstd(zstd) => {
                // A call that fails reports no output, so keep each one to about a block.
                let len = out.len().min(128 << 10);
                return match zstd.run_on_buffers(input, &mut out[..len]) {
                    Ok(status) => (status.bytes_read, status.bytes_written, Ok(status.remaining == 0)),
                    Err(error) => (0, 0, Err(error.to_string())),
                };
            }
            Self::Xz(xz) => {
                let status = xz.process(input, out, liblzma::stream::Action::Run);
                status
                    .map(|status| status == liblzma::stream::Status::StreamEnd)
                    .map_err(|error| error.to_string())
            }
            Self::Bzip2(bzip2) => {
                let status = bzip2.decompress(input, out);
                status.map(|status| status == bzip2::Status::StreamEnd).map_err(|error| error.to_string())
            }
        };
        let after = self.totals();
        ((after.0 - before.0) as usize, (after.1 - before.1) as usize, has_ended)
    }
}

/// Decompresses every member of an archive. After an early end it can go on once there is more input.
pub(crate) struct Inflater {
    packing: Packing,
    codec: Codec,
    input: Vec<u8>,
    /// The part of `input` that holds bytes, and how much of that is used.
    filled: usize,
    used: usize,
    /// The offset in the archive of `input`'s first byte.
    input_offset: u64,
    is_between_members: bool,
    /// The bytes made so far, and how many of them are of members whose trailers have checked.
    made: u64,
    sound_len: u64,
    damage: Option<String>,
}

impl Inflater {
    pub(crate) fn new(packing: Packing) -> io::Result<Self> {
        let codec = Codec::new(packing)?;
        let input = vec![0; FIRST_INPUT_BYTES];
        Ok(Self {
            packing,
            codec,
            input,
            filled: 0,
            used: 0,
            input_offset: 0,
            is_between_members: true,
            made: 0,
            sound_len: 0,
            damage: None,
        })
    }

    /// How many compressed bytes have been used.
    pub(crate) fn consumed(&self) -> u64 {
        self.input_offset + self.used as u64
    }

    /// How many decompressed bytes are of members whose trailers have checked.
    pub(crate) fn sound_len(&self) -> u64 {
        self.sound_len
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
                if self.is_between_members && self.codec.totals().0 > 0 {
                    self.codec = Codec::new(self.packing)?;
                }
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
        let (used, made, has_ended) = self.codec.run(&self.input[self.used..self.filled], out);
        self.used += used;
        self.is_between_members = has_ended == Ok(true);
        self.made += made as u64;
        if self.is_between_members {
            self.sound_len = self.made;
        }
        self.damage = has_ended.err();
        (used, made)
    }
}

/// Whether `error` says that an archive is damaged or ends early.
pub(crate) fn is_archive_fault(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidData)
}

pub(crate) fn ends_early() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the archive ends early; the rest is read if it arrives")
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    fn pack(packing: Packing, text: &[u8]) -> Vec<u8> {
        let read = |mut encoder: Box<dyn Read + '_>| {
            let mut packed = Vec::new();
            encoder.read_to_end(&mut packed).unwrap();
            packed
        };
        match packing {
            Packing::Zstd => return zstd::encode_all(text, 1).unwrap(),
            Packing::Xz => return read(Box::new(liblzma::read::XzEncoder::new(text, 0))),
            Packing::Bzip2 => {
                return read(Box::new(bzip2::read::BzEncoder::new(text, bzip2::Compression::fast())));
            }
            _ => {}
        }
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(text).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn members_that_arrive_a_byte_at_a_time_end_only_at_their_trailers() {
        for packing in [Packing::Gzip, Packing::Zstd, Packing::Xz, Packing::Bzip2] {
            let first = pack(packing, b"one\ntwo\n");
            assert!(
                (0..=Packing::MAGIC_BYTES)
                    .all(|len| Packing::of(&first[..len]).is_none_or(|it| it == packing))
            );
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
