//! Decompression for bytes that can only be read from front to back.

use std::fmt;
use std::io::{self, Chain, Cursor, Read};

use crate::inflate::{Inflater, Packing};

/// Reads gzip, zstd, xz, bzip2 or plain bytes, going by the first few, as [`Files`](crate::Files) reads a file.
///
/// An archive that is damaged gives [`io::ErrorKind::InvalidData`] once that shows, which can be after some
/// garbled bytes. One that ends early gives [`io::ErrorKind::UnexpectedEof`].
pub struct Unpacker<R> {
    reader: Chain<Cursor<Vec<u8>>, R>,
    inflater: Option<Inflater>,
}

impl<R: Read> Unpacker<R> {
    /// Reads just enough of `reader` to tell how it is packed.
    ///
    /// # Errors
    ///
    /// If `reader` fails.
    pub fn new(mut reader: R) -> io::Result<Self> {
        let mut head = Vec::new();
        while Packing::of(&head).is_none() && (&mut reader).take(1).read_to_end(&mut head)? > 0 {}
        let packing = Packing::of(&head).filter(|packing| packing.is_archive());
        Ok(Self {
            inflater: packing.map(Inflater::new).transpose()?,
            reader: Cursor::new(head).chain(reader),
        })
    }

    /// Whether it decompresses.
    pub fn is_archive(&self) -> bool {
        self.inflater.is_some()
    }
}

impl<R: Read> Read for Unpacker<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.inflater {
            Some(inflater) if !buffer.is_empty() => inflater.read(|_, input| self.reader.read(input), buffer),
            _ => self.reader.read(buffer),
        }
    }
}

impl<R> fmt::Debug for Unpacker<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unpacker").finish_non_exhaustive()
    }
}
