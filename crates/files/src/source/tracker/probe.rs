use std::io;
use std::path::{Path, PathBuf};

use fishweir_event::Now;
use fishweir_offsets::Row;
use fishweir_seekstate::{Catalog, Decision, File, Record};

use super::Tracker;
use crate::source::pool::Lookup;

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
        let saved_rows: Vec<_> =
            self.cx.streams.iter().map(|(id, stream)| (*id, stream.row.clone())).collect();
        let saved: Catalog = self.cx.catalog.iter().map(|(id, record)| (id, record.clone())).collect();

        let decision = self.scanner.scan_and_search(&mut self.cx, true, Some(&path));
        let id = decision.as_ref().and_then(|decision| decision.stream);
        let stream = self.cx.catalog.at(&path).and_then(|(id, _)| self.cx.streams.get(&id));
        let input = &self.cx.inputs[stream.and_then(|stream| stream.input).unwrap_or(0)];
        let (source, settings) = (input.name.clone(), input.identity.clone());
        let file = File { path: path.as_path().into(), stat, source, settings, begin: Default::default() };
        let (mut blank, mut lookup) = (
            Catalog::new(),
            Lookup { pool: &mut self.cx.pool, inputs: &self.cx.inputs, now: self.cx.now.monotonic },
        );
        blank.resolve(&[file], &[], &mut lookup, now.wall.as_nanos());

        let known = id.and_then(|id| Some((id, saved.get(id)?))).or_else(|| saved.at(&path));
        let saved = known.and_then(|(id, record)| {
            saved_rows.into_iter().find(|(other, _)| *other == id).map(|(_, row)| (row, record.clone()))
        });
        let fresh = blank.at(&path).map(|(_, record)| record.clone());
        Ok(Probe { fresh, saved, decision, row: stream.map(|stream| stream.row.clone()), path })
    }
}
