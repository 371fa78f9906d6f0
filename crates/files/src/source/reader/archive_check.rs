//! Decompresses an archive once before it is read. A checksum follows the bytes that it covers, and damage
//! turns those into lines that were never written.

use std::io;

use fishweir_seekstate::Stat;

use crate::decompress::{Decompressor, FileFormat};
use crate::source::open_file::OpenFile;

/// The largest gzip or zstd archive that is checked first: on this machine, and on a remote one, from which it
/// is fetched twice. People choose these formats for speed, which a second pass nearly halves.
const MAX_FAST_ARCHIVE_BYTES: [u64; 2] = [8 << 20, 1 << 20];
/// How much is decompressed before other files get a turn.
const TURN_BYTES: usize = 2 << 20;
const STEP_BYTES: usize = 64 << 10;

#[derive(Default, PartialEq)]
enum State {
    #[default]
    Running,
    /// No damage was found, or the archive is too large to check.
    Passed,
    /// Where the last sound member ends once it is decompressed, and what is wrong with the next.
    Damaged(u64, String),
}

/// How far the check of one stream's archive has come.
#[derive(Default)]
pub(super) struct ArchiveCheck {
    stat: Stat,
    /// Kept at an end only if the archive has been seen to grow, because it takes memory.
    decompressor: Option<Decompressor>,
    state: State,
    /// The decompressor has gone on after the archive grew, so it may have had another archive's first part.
    is_resumed: bool,
}

impl ArchiveCheck {
    /// Does one turn's work on the archive, which now has `stat`. Returns whether it may be read.
    pub(super) fn advance(&mut self, opened: &mut OpenFile, stat: Stat, is_remote: bool) -> io::Result<bool> {
        let (was, file_format) = (self.stat, opened.file_format()?);
        let has_grown = was.is_same_file(&stat) && (1..stat.size).contains(&was.size);
        if !was.is_same_file(&stat) || was.size_and_time() != stat.size_and_time() {
            let decompressor = self.decompressor.take().filter(|_| has_grown);
            *self = Self { stat, decompressor, is_resumed: has_grown, ..Self::default() };
        }
        let most = MAX_FAST_ARCHIVE_BYTES[usize::from(is_remote)];
        if self.state == State::Running
            && matches!(file_format, FileFormat::Gzip | FileFormat::Zstd)
            && stat.size > most
        {
            (self.decompressor, self.state) = (None, State::Passed);
        }
        if self.state != State::Running {
            return Ok(true);
        }
        let mut decompressor = self.decompressor.take().map_or_else(|| Decompressor::new(file_format), Ok)?;
        let (mut out, mut made) = (vec![0; STEP_BYTES], 0);
        while self.state == State::Running && made < TURN_BYTES {
            match decompressor.read(|offset, input| opened.read_as(false, offset, input), &mut out) {
                Ok(0) => self.state = State::Passed,
                Ok(read) => made += read,
                // What comes before an early end has no checksum to fail.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => self.state = State::Passed,
                Err(error) if error.kind() != io::ErrorKind::InvalidData => {
                    // Starting again would never end over a link that keeps dropping.
                    self.decompressor = Some(decompressor);
                    return Err(error);
                }
                Err(_) if std::mem::take(&mut self.is_resumed) => return Ok(false),
                Err(error) => self.state = State::Damaged(decompressor.verified_len(), error.to_string()),
            }
        }
        self.decompressor = (self.state == State::Running || self.is_resumed).then_some(decompressor);
        Ok(self.state != State::Running)
    }

    /// How many of `len` decompressed bytes from `offset` on may be read. It fails where damage leaves none.
    pub(super) fn allow(&self, offset: u64, len: usize) -> io::Result<usize> {
        match &self.state {
            State::Damaged(end, _) if offset < *end => Ok((end - offset).min(len as u64) as usize),
            State::Damaged(_, message) => Err(io::Error::new(io::ErrorKind::InvalidData, message.clone())),
            _ => Ok(len),
        }
    }
}
