//! Decompresses an archive once before it is read. A checksum follows the bytes that it covers, and damage
//! turns those into lines that were never written.

use std::io;

use fishweir_seekstate::Stat;

use super::content::Content;
use crate::inflate::{Inflater, Packing};

/// gzip and zstd are chosen for speed, which a second pass nearly halves, so larger ones are not checked first:
/// here, and on another machine, from which they would be fetched twice.
const MAX_FAST_ARCHIVE_BYTES: [u64; 2] = [8 << 20, 1 << 20];
/// How much is decompressed before other files get a turn.
const TURN_BYTES: usize = 2 << 20;
const STEP_BYTES: usize = 64 << 10;

/// How far the check of one stream's archive has come.
#[derive(Default)]
pub(super) struct Check {
    stat: Stat,
    /// Kept at an end only if the archive has been seen to grow, because it takes memory.
    inflater: Option<Inflater>,
    is_done: bool,
    /// The inflater has gone on after the archive grew, so it may have had another archive's first part.
    is_resumed: bool,
    /// Where the last sound member ends once it is decompressed, and what is wrong with the next.
    damage: Option<(u64, String)>,
}

impl Check {
    /// Does a turn's work on the archive of which `stat` is said, and returns whether it may now be read.
    pub(super) fn advance(&mut self, content: &mut Content, stat: Stat, is_remote: bool) -> io::Result<bool> {
        let (was, packing) = (self.stat, content.packing()?);
        let has_grown = was.is_same_file(&stat) && (1..stat.size).contains(&was.size);
        if !was.is_same_file(&stat) || (was.size, was.modified_ns) != (stat.size, stat.modified_ns) {
            let inflater = self.inflater.take().filter(|_| has_grown);
            *self = Self { stat, inflater, is_resumed: has_grown, ..Self::default() };
        }
        let most = MAX_FAST_ARCHIVE_BYTES[usize::from(is_remote)];
        if matches!(packing, Packing::Gzip | Packing::Zstd) && stat.size > most {
            (self.inflater, self.is_done) = (None, true);
        }
        if self.is_done {
            return Ok(true);
        }
        let mut inflater = self.inflater.take().map_or_else(|| Inflater::new(packing), Ok)?;
        let (mut out, mut made) = (vec![0; STEP_BYTES], 0);
        while !self.is_done && made < TURN_BYTES {
            match inflater.read(|offset, input| content.read_as(false, offset, input), &mut out) {
                Ok(read) => (made, self.is_done) = (made + read, read == 0),
                // What comes before an early end has no checksum to fail.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => self.is_done = true,
                Err(error) if error.kind() != io::ErrorKind::InvalidData => {
                    // Starting again would never end over a link that keeps dropping.
                    self.inflater = Some(inflater);
                    return Err(error);
                }
                Err(_) if std::mem::take(&mut self.is_resumed) => return Ok(false),
                Err(error) => {
                    (self.damage, self.is_done) = (Some((inflater.sound_len(), error.to_string())), true);
                }
            }
        }
        self.inflater = (!self.is_done || self.is_resumed).then_some(inflater);
        Ok(self.is_done)
    }

    /// How many of `len` decompressed bytes from `offset` on may be read. It fails where damage leaves none.
    pub(super) fn allow(&self, offset: u64, len: usize) -> io::Result<usize> {
        match &self.damage {
            Some((end, _)) if offset < *end => Ok((end - offset).min(len as u64) as usize),
            Some((_, message)) => Err(io::Error::new(io::ErrorKind::InvalidData, message.clone())),
            None => Ok(len),
        }
    }
}
