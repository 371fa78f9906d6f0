//! Decides a whole scan, in three steps.
//!
//! 1. Each stream that is still in its file stays there ([`owners`]).
//! 2. Each other file takes back a stream that it plainly is ([`relatives`] finds them).
//! 3. The rest, originals before their copies, are compared with each related stream ([`kinship`]). A file
//!    waits if it may be a copy in the making. Otherwise its longest proven match makes it an heir or a
//!    copy, and with none it is new ([`newcomers`]).
//!
//! Files change meanwhile, so a file is decided only if the streams that it was compared with have stayed
//! where they were.

mod kinship;
mod newcomers;
mod owners;
mod relatives;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::io;

use crate::compare::Comparer;
use crate::name::folder_of;
use crate::{Age, Catalog, Contents, Decision, File, Name, Reason, Record, Resolution, StreamId, Verdict};
use owners::Owner;

/// A folder, and the name of a family in it.
type Family<'a> = (&'a OsStr, Vec<u8>);

fn family_of(file: &File) -> Family<'_> {
    (folder_of(&file.path).as_os_str(), Name::of(&file.path).family().to_vec())
}

pub(crate) struct Resolver<'a> {
    catalog: &'a mut Catalog,
    files: &'a [File],
    paths: HashSet<&'a OsStr>,
    /// By device and inode, the files whose birth times are too coarse to show that an inode was reused.
    inodes: HashMap<(u64, u64), &'a File>,
    /// The live logs that had no bytes when they were found.
    empty_logs: HashMap<Family<'a>, &'a File>,
    comparer: Comparer<'a>,
    now_ns: i64,
    decisions: Vec<Option<Decision>>,
    owners: HashMap<StreamId, Owner<'a>>,
    /// The streams that this scan has displaced.
    displaced: BTreeSet<StreamId>,
    amended: Vec<StreamId>,
    /// For a file that used to own a stream, that stream and why it no longer does.
    disowned: HashMap<usize, (StreamId, Reason)>,
    /// The files that seem to hold a stream still, but may belong to another.
    contested: Vec<(usize, StreamId)>,
    /// The latest streams under each key that has many.
    latest: HashMap<u64, Vec<StreamId>>,
    /// The files that could not be read, and those that wait for them.
    unreadable: HashMap<Family<'a>, Vec<&'a File>>,
    /// The families in which a file went or changed during this scan.
    rotating: HashSet<Family<'a>>,
    /// By family and lead, the age of the newest rotation that owns no stream. An unreadable one has no lead.
    newest_rotations: HashMap<(Family<'a>, Option<u64>), Age>,
}

/// A file that owns no stream yet, with the record that it would get as a new one.
struct Unowned<'a> {
    index: usize,
    file: &'a File,
    record: Box<Record>,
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
            catalog,
            files,
            paths: files.iter().map(|file| file.path.as_os_str()).collect(),
            inodes: reusable.map(|file| ((file.stat.device, file.stat.inode), file)).collect(),
            empty_logs: files.iter().filter(is_empty_log).map(|file| (family_of(file), file)).collect(),
            comparer: Comparer::new(contents),
            now_ns,
            decisions: files.iter().map(|_| None).collect(),
            owners: HashMap::new(),
            displaced: BTreeSet::new(),
            amended: Vec::new(),
            disowned: HashMap::new(),
            contested: Vec::new(),
            latest: HashMap::new(),
            unreadable: HashMap::new(),
            rotating: HashSet::new(),
            newest_rotations: HashMap::new(),
        }
    }

    pub(crate) fn run(mut self, missing: &[StreamId]) -> Resolution {
        self.confirm_owners(missing);
        let mut unowned = self.identify_the_rest();
        let leads: Vec<_> =
            unowned.iter().map(|candidate| (candidate.index, candidate.record.lead)).collect();
        unowned.retain(|candidate| !self.take_back(candidate));
        self.admit_newcomers(unowned);
        self.restore_undecided();
        leads.into_iter().for_each(|(index, lead)| self.disown_former_tenants(index, lead));
        Resolution {
            decisions: self.decisions.into_iter().flatten().collect(),
            displaced: self.displaced.into_iter().collect(),
            amended: self.amended,
        }
    }

    fn identify_the_rest(&mut self) -> Vec<Unowned<'a>> {
        let mut unowned = Vec::new();
        for (index, file) in self.files.iter().enumerate() {
            if self.decisions[index].is_none() {
                match self.comparer.identify(file, self.now_ns) {
                    Ok(Ok(record)) => unowned.push(Unowned { index, file, record: Box::new(record) }),
                    Ok(Err(reason)) => self.pass(index, Verdict::Ignore, reason),
                    Err(error) => self.fail(index, error),
                }
            }
        }
        unowned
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
            (record.is_archive, record.displaced_ns) = (is_archive, None);
        });
        self.displaced.remove(&stream);
        self.owners.insert(stream, Owner::Scanned(file));
        let verdict = if has_more { Verdict::ReadOn } else { Verdict::Unchanged };
        self.decisions[index] = Some(Decision { verdict, reason, stream: Some(stream), offset });
    }

    /// Leaves the file at `index` without a stream.
    fn pass(&mut self, index: usize, verdict: Verdict, reason: Reason) {
        self.decisions[index] = Some(Decision { verdict, reason, stream: None, offset: 0 });
    }

    fn fail(&mut self, index: usize, error: io::Error) {
        let file = &self.files[index];
        if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::StaleNetworkFileHandle) {
            self.rotating.insert(family_of(file));
        }
        self.unreadable.entry(family_of(file)).or_default().push(file);
        self.pass(index, Verdict::Hold, Reason::Unreadable(error));
    }

    fn record(&self, stream: StreamId) -> io::Result<Record> {
        self.catalog.get(stream).cloned().ok_or_else(|| io::ErrorKind::NotFound.into())
    }
}

/// Says that files changed while they were being compared, so that the scan has to be made again.
fn changed_meanwhile() -> io::Error {
    io::Error::new(io::ErrorKind::StaleNetworkFileHandle, "it changed while it was being compared")
}
