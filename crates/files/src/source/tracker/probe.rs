use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use fishweir_event::Now;
use fishweir_offsets::Row;
use fishweir_seekstate::{Catalog, Decision, Record};

use super::Tracker;
use crate::source::history::SeekPoint;

/// What is known of one file, and what a run would do with it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Probe {
    /// Its real path.
    pub path: PathBuf,
    /// The record that it would get if nothing were known, with its head hash as it is now. An empty
    /// or binary file has none.
    pub fresh: Option<Record>,
    /// The saved row and record of the stream that it continues, or else of the one last at its path.
    pub saved: Option<(Row, Record)>,
    /// The seek pointers of that stream, newest first. They are its last one, up to 12 earlier ones, and its file's
    /// last 4 re-reads, each with the pointer that it went back from.
    pub history: Vec<SeekPoint>,
    /// What would happen to it. `None` if no pattern covers it.
    pub decision: Option<Decision>,
    /// The row that it would have before anything is read.
    pub row: Option<Row>,
}

impl Tracker {
    pub(in crate::source) fn probe(mut self, path: &Path, now: Now) -> io::Result<Probe> {
        self.cx.now = now;
        self.cx.pool.volume.connect(&Default::default())?;
        let path = self.cx.pool.volume.real_path(path)?;
        let stat =
            self.cx.pool.stat_file(&path)?.ok_or_else(|| io::Error::other("it is not a regular file"))?;
        let streams = self.cx.streams.iter();
        let mut rows: HashMap<_, _> =
            streams.map(|(id, it)| (*id, (it.row.clone(), it.saved.history.clone()))).collect();
        let saved: Catalog = self.cx.catalog.iter().map(|(id, record)| (id, record.clone())).collect();

        let decision = self.scanner.probe(&mut self.cx, &path);
        let id = decision.as_ref().and_then(|decision| decision.stream);
        let stream = self.cx.stream_at(&path);
        let (input, row) = (stream.and_then(|it| it.input).unwrap_or(0), stream.map(|it| it.row.clone()));
        let (file, mut blank) = (self.cx.inputs[input].file(path.as_path().into(), stat), Catalog::new());
        blank.resolve(&[file], &[], &mut self.cx.pool.contents(&self.cx.inputs, now), now.wall.as_nanos());

        let known = id.and_then(|id| Some((id, saved.get(id)?))).or_else(|| saved.at(&path));
        let known = known.or_else(|| saved.overwritten_at(&path));
        let known = known.and_then(|(id, record)| Some((rows.remove(&id)?, record)));
        let history = known.as_ref().map(|((_, history), record)| history.points(record)).unwrap_or_default();
        let saved = known.map(|((row, _), record)| (row, record.clone()));
        let fresh = blank.at(&path).map(|(_, record)| record.clone());
        Ok(Probe { fresh, saved, history, decision, row, path })
    }
}
