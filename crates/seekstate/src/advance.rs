//! Advancing a stream by its new bytes alone, and why an advance is refused.

use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::{Catalog, Contents, File, StreamId};

/// Why a seek pointer was left where it was.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AdvanceError {
    /// The catalog has no such stream.
    #[error("the catalog has no stream {0}")]
    UnknownStream(StreamId),
    /// [`Catalog::advance`] was not given the bytes before the seek pointer, or they have changed.
    #[error(
        "{}: what was read does not start with the {window_len} bytes before offset {offset}; include them, \
         or give only the new bytes to `advance_past`. If they were included, the file has changed: resolve it again",
        path.display()
    )]
    WindowDiffers {
        /// The stream's file.
        path: Arc<Path>,
        /// The seek pointer.
        offset: u64,
        /// How many bytes before it were expected.
        window_len: usize,
    },
    /// The file no longer holds the stream, so what was read may be another's.
    #[error("{}: the file changed while it was read; discard what was read, and resolve it again", .0.display())]
    Changed(Arc<Path>),
    /// The file could not be read.
    #[error("{}: {cause}", path.display())]
    Unreadable {
        /// The file.
        path: Arc<Path>,
        /// What its [`Contents`] reported.
        cause: io::Error,
    },
}

impl Catalog {
    /// Moves the seek pointer of `stream` past `new`, which was read from there in `file` and should end between
    /// two events. It asks `contents` for the bytes before the pointer, which [`advance`](Self::advance) needs.
    ///
    /// # Errors
    ///
    /// If the stream is unknown, or the file cannot be read or no longer holds it. Nothing has then changed.
    pub fn advance_past(
        &mut self,
        stream: StreamId,
        new: &[u8],
        file: &File,
        contents: &mut dyn Contents,
    ) -> Result<(), AdvanceError> {
        let record = self.get(stream).ok_or(AdvanceError::UnknownStream(stream))?;
        let (window_len, changed) = (record.window_len(), || AdvanceError::Changed(file.path.clone()));
        let start = record.cursor().offset - window_len as u64;
        let (mut read, mut filled) = (vec![0; record.confirming_len()], 0);
        while filled < read.len() {
            match contents.read(file, start + filled as u64, &mut read[filled..]) {
                Ok(0) => return Err(changed()),
                Ok(len) => filled += len,
                Err(cause) => return Err(AdvanceError::Unreadable { path: file.path.clone(), cause }),
            }
        }
        if !record.confirms(&read) {
            return Err(changed());
        }
        read.truncate(window_len);
        read.extend_from_slice(new);
        self.advance(stream, &read)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{FileVerdict, InMemory};

    fn read_once(first: &[u8]) -> (Catalog, InMemory, StreamId) {
        let (mut catalog, mut files) = (Catalog::new(), InMemory::new());
        files.append("app.log", first);
        let stream = catalog.resolve(&files.scan(), &[], &mut files, 0).decisions[0].stream.unwrap();
        catalog.advance(stream, first).unwrap();
        (catalog, files, stream)
    }

    #[test]
    fn new_bytes_alone_are_refused_by_one_method_and_taken_by_the_other() {
        for (first, new) in [(4, 4), (4, 900), (900, 4), (900, 900)] {
            let [first, new] = [("a", first), ("b", new)].map(|(text, len)| text.repeat(len) + "\n");
            let (mut catalog, mut files, stream) = read_once(first.as_bytes());
            files.append("app.log", new.as_bytes());
            let before = catalog.get(stream).cloned();
            let error = catalog.advance(stream, new.as_bytes()).unwrap_err().to_string();
            assert!(error.starts_with("app.log: ") && error.contains("advance_past"), "{error}");
            assert_eq!(catalog.get(stream), before.as_ref());

            catalog.advance_past(stream, new.as_bytes(), &files.scan()[0], &mut files).unwrap();
            let found = catalog.resolve(&files.scan(), &[], &mut files, 0).decisions.remove(0);
            let end = (first.len() + new.len()) as u64;
            assert_eq!(
                (found.verdict, found.stream, found.offset),
                (FileVerdict::Unchanged, Some(stream), end)
            );
        }
    }

    #[test]
    fn a_rewritten_file_and_an_unknown_stream_are_refused() {
        let (mut catalog, mut files, stream) = read_once(b"one\n");
        for rewritten in [&b"uno\ndos\n"[..], b"1\n"] {
            files.write("app.log", rewritten);
            let outcome = catalog.advance_past(stream, b"dos\n", &files.scan()[0], &mut files);
            assert!(matches!(outcome, Err(AdvanceError::Changed(_))), "{outcome:?}");
        }
        catalog.remove(stream);
        assert!(matches!(catalog.advance(stream, b"one\n"), Err(AdvanceError::UnknownStream(_))));
    }
}
