//! Decides a whole scan: owners are confirmed first, then streams that lost their owner go to the files
//! that continue them, and what is left is new, a copy or a twin.

mod heirs;
mod newcomers;
mod owners;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::io;

use crate::compare::{Comparer, Head};
use crate::name::{folder_of, name_of};
use crate::{Catalog, Contents, Decision, File, Name, Reason, Record, Resolution, StreamId, Verdict};
use owners::Owner;

pub(crate) struct Resolver<'a> {
    catalog: &'a mut Catalog,
    files: &'a [File],
    /// The files by folder and name.
    scanned: HashMap<(&'a OsStr, &'a [u8]), &'a File>,
    comparer: Comparer<'a>,
    now_ns: i64,
    decisions: Vec<Option<Decision>>,
    owners: HashMap<StreamId, Owner>,
    /// The streams that this scan has displaced.
    displaced: BTreeSet<StreamId>,
    amended: Vec<StreamId>,
    /// For a file that used to own a stream, that stream and why it no longer does.
    disowned: HashMap<usize, (StreamId, Reason)>,
    /// For a file that is not the one recorded at its path, the stream that was there.
    replaced: HashMap<usize, StreamId>,
    /// The files that seem to hold a stream still, but may belong to another.
    contested: Vec<(usize, StreamId)>,
    /// By folder and family, the files that could not be read, and those that wait for them.
    unreadable: HashMap<(&'a OsStr, Vec<u8>), Vec<&'a File>>,
    /// The families in which a file went or changed during this scan.
    rotating: HashSet<(&'a OsStr, Vec<u8>)>,
}

/// A file that owns no stream yet, with the record that it would get as a new one.
struct Unowned {
    index: usize,
    record: Box<Record>,
}

impl Unowned {
    fn head(&self) -> Head {
        let Record { start, lead, long_hash, is_archive, .. } = *self.record;
        Head { start, lead, long_hash, is_archive }
    }
}

impl<'a> Resolver<'a> {
    pub(crate) fn new(
        catalog: &'a mut Catalog,
        files: &'a [File],
        contents: &'a mut dyn Contents,
        now_ns: i64,
    ) -> Self {
        Self {
            catalog,
            files,
            scanned: files
                .iter()
                .map(|file| ((folder_of(&file.path).as_os_str(), name_of(&file.path)), file))
                .collect(),
            comparer: Comparer::new(contents),
            now_ns,
            decisions: files.iter().map(|_| None).collect(),
            owners: HashMap::new(),
            displaced: BTreeSet::new(),
            amended: Vec::new(),
            disowned: HashMap::new(),
            replaced: HashMap::new(),
            contested: Vec::new(),
            unreadable: HashMap::new(),
            rotating: HashSet::new(),
        }
    }

    pub(crate) fn run(mut self, missing: &[StreamId]) -> Resolution {
        self.confirm_owners(missing);
        let unowned = self.identify_the_rest();
        self.look_for_shifted(&unowned);
        self.find_heirs(&unowned);
        self.restore_undecided();
        unowned.iter().for_each(|candidate| self.disown_former_tenants(candidate));
        self.admit_newcomers(unowned);
        Resolution {
            decisions: self.decisions.into_iter().flatten().collect(),
            displaced: self.displaced.into_iter().collect(),
            amended: self.amended,
        }
    }

    fn identify_the_rest(&mut self) -> Vec<Unowned> {
        let mut unowned = Vec::new();
        for (index, file) in self.files.iter().enumerate() {
            if self.decisions[index].is_none() {
                match self.comparer.identify(file, self.now_ns) {
                    Ok(Ok(record)) => unowned.push(Unowned { index, record: Box::new(record) }),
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
        self.owners.insert(stream, Owner::Alive(file.clone()));
        let verdict = if has_more { Verdict::ReadOn } else { Verdict::Unchanged };
        self.decisions[index] = Some(Decision { verdict, reason, stream: Some(stream), offset });
    }

    /// Leaves the file at `index` without a stream.
    fn pass(&mut self, index: usize, verdict: Verdict, reason: Reason) {
        self.decisions[index] = Some(Decision { verdict, reason, stream: None, offset: 0 });
    }

    fn fail(&mut self, index: usize, error: io::Error) {
        let file = &self.files[index];
        let family = (folder_of(&file.path).as_os_str(), Name::of(&file.path).family().to_vec());
        if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::StaleNetworkFileHandle) {
            self.rotating.insert(family.clone());
        }
        self.unreadable.entry(family).or_default().push(file);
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
