//! What the scanner and the reader share: the streams, and the files that they are in.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use fishweir_event::source::Mode;
use fishweir_event::{Metadata, Notice, NoticeKind, Now, StreamId};
use fishweir_offsets::{Status, Step};
use fishweir_seekstate::{Catalog, Name};

use super::checkpointer::Checkpointer;
use super::input::Input;
use super::pool::Pool;
use super::stream::{Saved, Stream, Unsaved};
use crate::volume::Remote;

/// Boxed, because a table keeps up to half of its slots empty.
pub(super) type Streams = HashMap<StreamId, Box<Stream>>;

pub(super) struct Context {
    pub(super) mode: Mode,
    pub(super) remote: Option<Remote>,
    pub(super) now: Now,
    pub(super) inputs: Vec<Input>,
    pub(super) catalog: Catalog,
    pub(super) streams: Streams,
    pub(super) pool: Pool,
    pub(super) checkpointer: Checkpointer,
}

impl Context {
    pub(super) fn is_remote(&self) -> bool {
        self.remote.is_some()
    }

    /// Whether the connection has failed in this turn.
    pub(super) fn is_cut_off(&self) -> bool {
        self.pool.volume.connection_error().is_some()
    }

    /// What `input` says of the events of the file at `path`.
    pub(super) fn metadata(&self, input: usize, path: &Path) -> Metadata {
        let log = Name::of(self.catalog.shapes().rotated_from(path).unwrap_or(path));
        self.inputs[input].metadata(path, self.pool.volume.host(), &log.sourcetype())
    }

    /// Notes that the row or record of `id` has changed.
    pub(super) fn touch(&mut self, id: StreamId, how_soon: Unsaved) {
        if let Some(stream) = self.streams.get_mut(&id) {
            self.checkpointer.touch(id, stream, how_soon, self.now.monotonic);
        }
    }

    /// Makes `input` the one that follows `id`.
    pub(super) fn assign(&mut self, id: StreamId, input: Option<usize>) {
        let Some(stream) = self.streams.get_mut(&id).filter(|stream| stream.input != input) else { return };
        self.checkpointer.uncount(stream);
        (stream.input, stream.metadata, stream.place, stream.timer) = (input, None, None, None);
        self.touch(id, Unsaved::No);
    }

    pub(super) fn forget(&mut self, id: StreamId) -> Option<Box<Stream>> {
        self.assign(id, None);
        self.catalog.remove(id);
        self.catalog.set_epoch(self.checkpointer.forget(id));
        self.streams.remove(&id)
    }

    /// If `id` is cleared, puts a stream at the first byte in its place. Returns the one to read.
    pub(super) fn restart_if_cleared(&mut self, id: StreamId) -> StreamId {
        let cleared = self.streams.get(&id).filter(|stream| stream.row.status == Status::Cleared);
        let Some(input) = cleared.map(|stream| stream.input) else { return id };
        let Some(restarted) = self.catalog.restart(id) else { return id };
        let (Some(mut stream), Some(record)) = (self.forget(id), self.catalog.get(restarted)) else {
            return restarted;
        };
        stream.step(Step::Restart, self.now);
        let Saved { pattern, known_bytes, was_renamed, .. } = stream.saved;
        stream.start_over(record.start(), Saved { pattern, known_bytes, was_renamed, ..Saved::default() });
        self.streams.insert(restarted, stream);
        self.assign(restarted, input);
        self.touch(restarted, Unsaved::Now);
        restarted
    }

    pub(super) fn notify(&mut self, kind: NoticeKind, path: &Path, message: impl std::fmt::Display) {
        self.checkpointer.changes.notices.push(Notice::new(kind, path.display(), message));
    }

    pub(super) fn report_error(&mut self, path: &Path, error: &io::Error) {
        // While following, an archive that ends early is usually just being written.
        let is_expected = self.mode == Mode::Follow && error.kind() == io::ErrorKind::UnexpectedEof;
        self.notify(if is_expected { NoticeKind::Note } else { NoticeKind::Failed }, path, error);
    }
}
