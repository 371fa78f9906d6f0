//! An open file's bytes by offset, decompressed if it is an archive.

use std::io;

use fishweir_seekstate::{Located, Stat, WINDOW_BYTES};

use super::read_ahead::ReadAhead;
use crate::decompress::{Decompressor, FileFormat, ends_early};
use crate::volume::Handle;

/// Fills `buffer` through `read_at` from `offset` on, and returns how much it had before the end or an error.
pub(super) fn read_up_to(
    buffer: &mut [u8],
    offset: u64,
    mut read_at: impl FnMut(u64, &mut [u8]) -> io::Result<usize>,
) -> usize {
    let mut filled = 0;
    while filled < buffer.len()
        && let Ok(read @ 1..) = read_at(offset + filled as u64, &mut buffer[filled..])
    {
        filled += read;
    }
    filled
}

pub(super) struct OpenFile {
    handle: Box<dyn Handle>,
    /// The file's metadata when `file_format` and `unpacked` were last known to be valid.
    stat: Stat,
    file_format: Option<FileFormat>,
    unpacked: Option<Box<Unpacked>>,
    shows_writers: Option<bool>,
    reads_ahead: bool,
}

/// An archive that has been decompressed up to `position`.
pub(super) struct Unpacked {
    ahead: ReadAhead,
    position: u64,
    /// The bytes just before `position`. Going back further means starting again.
    kept: Vec<u8>,
}

impl OpenFile {
    pub(super) fn new(handle: Box<dyn Handle>, stat: Stat, reads_ahead: bool) -> Self {
        Self { handle, stat, file_format: None, unpacked: None, shows_writers: None, reads_ahead }
    }

    /// Gets the file's current metadata.
    pub(super) fn stat(&mut self) -> io::Result<Located> {
        let located = self.handle.stat()?;
        self.set_stat(located.stat);
        Ok(located)
    }

    /// The metadata from when it was opened, which spares a system call just after that.
    pub(super) fn as_opened(&self) -> Located {
        Located { stat: self.stat, is_deleted: false }
    }

    /// Whether the file is now shorter than it was last known to be.
    pub(super) fn has_shrunk(&mut self) -> io::Result<bool> {
        Ok(self.handle.stat()?.stat.size < self.stat.size)
    }

    /// Sets the file's metadata, and drops the cached state if that shows a change other than an archive's growth.
    pub(super) fn set_stat(&mut self, stat: Stat) {
        let was = std::mem::replace(&mut self.stat, stat);
        if was.size_and_time() != stat.size_and_time() && !(stat.size > was.size && self.can_resume()) {
            (self.file_format, self.unpacked) = (None, None);
        }
    }

    /// Whether this is an archive that still has the compressed bytes which were read last.
    pub(super) fn can_resume(&mut self) -> bool {
        let decompressor = self.unpacked.as_mut().and_then(|unpacked| unpacked.ahead.decompressor().ok());
        let Some((offset, input)) = decompressor.map(|decompressor| decompressor.last_input()) else {
            return false;
        };
        let mut again = vec![0; input.len()];
        let filled = read_up_to(&mut again, offset, |at, rest| self.handle.read_at(at, rest));
        again[..filled] == *input
    }

    pub(super) fn file_format(&mut self) -> io::Result<FileFormat> {
        if self.file_format.is_none() {
            let mut magic = [0; FileFormat::MAGIC_BYTES];
            let read = self.handle.read_at(0, &mut magic)?;
            self.file_format = FileFormat::of(&magic[..read]);
            // Too few bytes to tell. If they are letters, it is more likely a log than the start of `BZh`.
            if self.file_format.is_none() && read > 0 && !magic[0].is_ascii_alphabetic() {
                return Err(ends_early());
            }
        }
        Ok(self.file_format.unwrap_or(FileFormat::Plain))
    }

    /// Reads decompressed bytes, and returns how many: 0 only at the end.
    pub(super) fn read(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let file_format = self.file_format()?;
        self.read_as(file_format.is_archive(), offset, buffer)
    }

    /// Like [`read`](Self::read), for a caller that checks the bytes against a record anyway.
    pub(super) fn read_as(&mut self, is_archive: bool, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        if !is_archive || buffer.is_empty() {
            return self.handle.read_at(offset, buffer);
        }
        let usable =
            self.unpacked.take().filter(|unpacked| offset + unpacked.kept.len() as u64 >= unpacked.position);
        let unpacked = match usable {
            Some(unpacked) => unpacked,
            None => {
                let ahead = ReadAhead::new(Decompressor::new(self.file_format()?)?, self.reads_ahead);
                Box::new(Unpacked { ahead, position: 0, kept: Vec::new() })
            }
        };
        self.unpacked.insert(unpacked).read(&mut *self.handle, offset, buffer)
    }

    /// Keeps `bytes`, which were just read and end at `end`, for the next read to start in.
    pub(super) fn keep(&mut self, bytes: &[u8], end: u64) {
        if let Some(unpacked) = self.unpacked.as_mut().filter(|unpacked| unpacked.position == end) {
            bytes.clone_into(&mut unpacked.kept);
        }
    }

    pub(super) fn shows_writers(&mut self) -> bool {
        *self.shows_writers.get_or_insert_with(|| self.handle.shows_writers())
    }

    pub(super) fn skip_hole(&mut self, offset: u64) -> u64 {
        if self.file_format().is_ok_and(FileFormat::is_archive) {
            offset
        } else {
            self.handle.skip_hole(offset)
        }
    }

    /// The offset of the first byte from `offset` on that is not NUL.
    pub(super) fn find_data(&mut self, mut offset: u64) -> io::Result<Option<u64>> {
        let mut buffer = vec![0; 64 << 10];
        loop {
            offset = self.skip_hole(offset);
            let read = self.read(offset, &mut buffer)?;
            // Unlike `position`, this fold is vectorised.
            if read == 0 || buffer[..read].iter().fold(0, |any, byte| any | byte) != 0 {
                return Ok(buffer[..read].iter().position(|&byte| byte != 0).map(|at| offset + at as u64));
            }
            offset += read as u64;
        }
    }

    /// The length of an archive once it is decompressed. Past `most` bytes, that is an estimate.
    pub(super) fn measure(&mut self, most: u64) -> u64 {
        let (mut buffer, mut len) = (vec![0; 128 << 10], 0);
        while len < most
            && let Ok(read @ 1..) = self.read(len, &mut buffer)
        {
            len += read as u64;
        }
        let left = self.packed_bytes_left().filter(|_| len >= most).unwrap_or(0);
        self.stop_unpacking();
        len + (left as f64 * len as f64 / (self.stat.size - left).max(1) as f64) as u64
    }

    /// The compressed bytes that are still to be decompressed, while an archive is being read.
    pub(super) fn packed_bytes_left(&self) -> Option<u64> {
        self.unpacked.as_ref().map(|unpacked| self.stat.size.saturating_sub(unpacked.ahead.consumed()))
    }

    /// Closes the file, and keeps how far it has been decompressed.
    pub(super) fn into_unpacked(self) -> Option<Box<Unpacked>> {
        self.unpacked
    }

    /// Resumes decompressing from `unpacked`, if that came from this same archive.
    pub(super) fn resume(&mut self, unpacked: Box<Unpacked>) {
        self.unpacked = Some(unpacked);
        if !self.can_resume() {
            self.unpacked = None;
        }
    }

    /// Frees the memory that decompressing takes.
    pub(super) fn stop_unpacking(&mut self) {
        self.unpacked = None;
    }
}

impl Unpacked {
    fn read(&mut self, handle: &mut dyn Handle, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        if offset < self.position {
            let mut kept = &self.kept[self.kept.len() - (self.position - offset) as usize..];
            return io::Read::read(&mut kept, buffer);
        }
        let mut passed = Vec::new();
        while self.position < offset {
            passed.resize((offset - self.position).min(128 << 10) as usize, 0);
            if self.inflate(handle, &mut passed)? == 0 {
                return Ok(0);
            }
        }
        self.inflate(handle, buffer)
    }

    fn inflate(&mut self, handle: &mut dyn Handle, buffer: &mut [u8]) -> io::Result<usize> {
        let made = self.ahead.read(handle, buffer)?;
        if made > 0 {
            self.position += made as u64;
            self.kept.extend_from_slice(&buffer[made.saturating_sub(WINDOW_BYTES)..made]);
            self.kept.drain(..self.kept.len().saturating_sub(WINDOW_BYTES));
        }
        Ok(made)
    }
}
