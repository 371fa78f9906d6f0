//! Decides a whole scan, in three steps.
//!
//! 1. Each stream that is still in its file stays there ([`owners`]).
//! 2. Each other file takes back a stream that it plainly is ([`related`] finds them).
//! 3. The rest, originals before their copies, are compared with each related stream ([`relation`]). A file's
//!    longest proven match makes it a successor or a copy, and with none it is new ([`unowned`]).
//!
//! Bytes cannot settle everything. [`copies`] says when a file has to wait, [`generations`] when equal bytes
//! are not the same lines, and [`ids`] which id a new stream gets.
//!
//! Files change meanwhile, so a file is decided only if the streams that it was compared with have stayed
//! where they were.

mod copies;
mod generations;
mod ids;
mod owners;
mod related;
mod relation;
mod unowned;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::time::Duration;

use crate::compare::Comparer;
use crate::{
    Age, Catalog, Contents, Decision, File, FileVerdict, Name, Reason, Record, Resolution, StreamId,
};
use owners::Owner;

/// The path of a family's live log.
type Family = OsString;

pub(crate) struct Resolver<'a> {
    catalog: &'a mut Catalog,
    files: &'a [File],
    paths: HashSet<&'a OsStr>,
    /// By device and inode, the files whose birth times are too coarse to show that an inode was reused.
    inodes: HashMap<(u64, u64), &'a File>,
    /// The live logs that had no bytes when they were found.
    empty_logs: HashMap<Family, &'a File>,
    comparer: Comparer<'a>,
    now_ns: i64,
    uptime: Duration,
    decisions: Vec<Option<Decision>>,
    owners: HashMap<StreamId, Owner<'a>>,
    /// The streams that this scan has displaced.
    displaced: BTreeSet<StreamId>,
    amended: Vec<StreamId>,
    /// For a file that used to own a stream, why it no longer does.
    disowned: HashMap<usize, Reason>,
    /// The logs that have changed since an earlier run saved only their first bytes, with what it saved.
    barely_read: Vec<(usize, StreamId, Record)>,
    /// The files that have begun new streams, each with its first choice of an id.
    begun: Vec<(StreamId, usize)>,
    /// The files that seem to hold a stream still, but may belong to another.
    contested: Vec<(usize, StreamId)>,
    /// The latest streams under each key that has many.
    latest: HashMap<u64, Vec<StreamId>>,
    /// The files that could not be read or are unfinished, and those that wait for them.
    unreadable: HashMap<Family, Vec<&'a File>>,
    /// The families in which a file went or changed during this scan.
    rotating: HashSet<Family>,
    /// By family and lead, the age of the newest rotation that owns no stream. An unreadable one has no lead.
    newest_rotations: HashMap<(Family, Option<u64>), Age>,
}

/// A file that owns no stream yet, with the record that it would get as a new one.
struct Unowned<'a> {
    index: usize,
    file: &'a File,
    record: Box<Record>,
    /// A hash of its first line.
    first_line: u64,
}

impl<'a> Resolver<'a> {
    pub(crate) fn new(
        catalog: &'a mut Catalog,
        files: &'a [File],
        contents: &'a mut dyn Contents,
        now_ns: i64,
    ) -> Self {
        let reusable = files.iter().filter(|file| file.stat.inode != 0 && !file.stat.has_exact_birth());
        let is_empty_log =
            |file: &&File| file.stat.size == 0 && Name::of(&file.path).origins().next().is_none();
        Self {
            uptime: catalog.uptime.unwrap_or(Duration::from_nanos(now_ns.try_into().unwrap_or(0))),
            catalog,
            files,
            paths: files.iter().map(|file| file.path.as_os_str()).collect(),
            inodes: reusable.map(|file| ((file.stat.device, file.stat.inode), file)).collect(),
            empty_logs: files
                .iter()
                .filter(is_empty_log)
                .map(|file| (file.path.as_os_str().into(), file))
                .collect(),
            comparer: Comparer::new(contents),
            now_ns,
            decisions: files.iter().map(|_| None).collect(),
            owners: HashMap::new(),
            displaced: BTreeSet::new(),
            amended: Vec::new(),
            disowned: HashMap::new(),
            barely_read: Vec::new(),
            begun: Vec::new(),
            contested: Vec::new(),
            latest: HashMap::new(),
            unreadable: HashMap::new(),
            rotating: HashSet::new(),
            newest_rotations: HashMap::new(),
        }
    }

    pub(crate) fn run(mut self, missing: &[StreamId]) -> Resolution {
        self.confirm_owners(missing);
        let mut unowned: Vec<_> = (0..self.files.len()).filter_map(|index| self.identify(index)).collect();
        self.follow_copies_of_headers(&mut unowned);
        let leads: Vec<_> =
            unowned.iter().map(|candidate| (candidate.index, candidate.record.lead)).collect();
        unowned.retain(|candidate| !self.take_back(candidate));
        self.decide_unowned(unowned);
        self.restore_undecided();
        leads.into_iter().for_each(|(index, lead)| self.disown_reused_inode(index, lead));
        self.give_ids_by_age();
        let decisions = self.files.iter().zip(&self.decisions);
        let decided =
            decisions.filter(|(_, it)| it.as_ref().is_some_and(|it| it.verdict != FileVerdict::Hold));
        self.catalog.holds.end(decided.map(|(file, _)| &*file.path), self.uptime);
        Resolution {
            decisions: self.decisions.into_iter().flatten().collect(),
            displaced: self.displaced.into_iter().collect(),
            amended: self.amended,
        }
    }

    /// Looks at the start of the file at `index`, unless it has been decided.
    fn identify(&mut self, index: usize) -> Option<Unowned<'a>> {
        let file = self.files.get(index).filter(|_| self.decisions[index].is_none())?;
        match self.comparer.identify(file, self.now_ns) {
            Ok(Ok((record, first_line))) => {
                return Some(Unowned { index, file, record: record.into(), first_line });
            }
            Ok(Err(reason)) => self.pass(index, FileVerdict::Ignore, reason),
            Err(error) => self.fail(index, error),
        }
        None
    }

    /// Makes the file at `index` the owner of the known `stream`.
    fn assign(&mut self, index: usize, stream: StreamId, is_archive: bool, reason: Reason) {
        let (file, now_ns) = (&self.files[index], self.now_ns);
        let (mut offset, mut has_more) = (0, true);
        self.catalog.update(stream, |record| {
            offset = record.cursor.offset;
            // Only reading an archive shows whether it has more, so its size has to do.
            has_more = if is_archive { record.stat.size != file.stat.size } else { file.stat.size > offset };
            (record.path, record.source) = (file.path.clone(), file.source.clone());
            (record.stat, record.is_settled) = (file.stat, file.stat.is_settled(now_ns));
            (record.is_archive, record.displaced_ns, record.is_restored) = (is_archive, None, false);
        });
        self.displaced.remove(&stream);
        self.owners.insert(stream, Owner::Scanned(file));
        let verdict = if has_more { FileVerdict::ReadOn } else { FileVerdict::Unchanged };
        self.decisions[index] = Some(Decision { verdict, reason, stream: Some(stream), offset });
    }

    /// Leaves the file at `index` without a stream.
    fn pass(&mut self, index: usize, verdict: FileVerdict, reason: Reason) {
        if matches!(reason, Reason::Unreadable(_) | Reason::Unfinished(_)) {
            let file = &self.files[index];
            self.unreadable.entry(self.family_of(file)).or_default().push(file);
        }
        self.decisions[index] = Some(Decision { verdict, reason, stream: None, offset: 0 });
    }

    fn fail(&mut self, index: usize, error: io::Error) {
        let file = &self.files[index];
        if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::StaleNetworkFileHandle) {
            self.rotating.insert(self.family_of(file));
        }
        self.pass(index, FileVerdict::Hold, Reason::Unreadable(error));
    }

    fn family_of(&self, file: &File) -> Family {
        self.catalog.shapes.log_of(&file.path).into()
    }

    fn record(&self, stream: StreamId) -> io::Result<Record> {
        self.catalog.get(stream).cloned().ok_or_else(|| io::ErrorKind::NotFound.into())
    }
}

/// Says that files changed while they were being compared, so that the scan has to be made again.
fn changed_meanwhile() -> io::Error {
    io::Error::new(io::ErrorKind::StaleNetworkFileHandle, "it changed while it was being compared")
}
