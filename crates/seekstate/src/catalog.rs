use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::holds::Holds;
use crate::name::{folder_of, name_of};
use crate::openings::Openings;
use crate::record::CopyEnd;
use crate::resolve::Resolver;
use crate::{Contents, File, Name, Record, Resolution, Shapes, Stat, StreamId};

/// A family with more members than this is not renumbered, so they need not all be looked through.
pub(crate) const MAX_FAMILY: usize = 4096;

/// Every known stream, indexed so that the cost of a scan follows its changes.
#[derive(Debug, Default)]
pub struct Catalog {
    /// Boxed, because a table keeps up to half of its slots empty.
    records: HashMap<StreamId, Box<Record>>,
    /// Hashed [`Key`]s. They only find candidates, so a collision costs a comparison and nothing else.
    index: BTreeSet<(u64, StreamId)>,
    retired: HashSet<StreamId>,
    openings: Openings,
    pub(crate) shapes: Shapes,
    pub(crate) holds: Holds,
    pub(crate) uptime: Option<Duration>,
    /// What the ids of new streams are derived from.
    pub(crate) origin: StreamId,
    pub(crate) epoch: u64,
}

/// How long the record of a stream that has no file is kept, in case the file turns up again.
#[derive(Clone, Copy, Debug)]
pub struct RecordRetention {
    /// The longest time: 7 days by default.
    pub max_age: Duration,
    /// The most such records: 100,000 by default. The oldest go first.
    pub max_records: usize,
    /// The shortest time, however many there are: an hour by default.
    pub min_age: Duration,
}

impl Default for RecordRetention {
    fn default() -> Self {
        Self { max_age: Duration::from_hours(7 * 24), max_records: 100_000, min_age: Duration::from_hours(1) }
    }
}

/// A way to look streams up. A log that rotates leaves many displaced streams with one path and often
/// one inode, so their keys include the lead hash.
#[derive(Clone, Copy)]
pub(crate) enum Key<'a> {
    Path { folder: &'a Path, name: &'a [u8] },
    Family { folder: &'a Path, family: &'a [u8] },
    Temporary { folder: &'a Path, family: &'a [u8] },
    Inode(&'a Stat),
    Lead(u64),
    Long(u64),
    LongHead(u64),
    DisplacedInode { stat: &'a Stat, lead: u64 },
    DisplacedPath { folder: &'a Path, name: &'a [u8], lead: u64 },
    DisplacedLead(u64),
    DisplacedName { folder: &'a Path, family: &'a [u8] },
    DisplacedTime { modified_ns: i64, lead: u64 },
    DisplacedFamily { folder: Option<&'a Path>, family: &'a [u8], lead: u64 },
}

impl<'a> Key<'a> {
    pub(crate) fn path(path: &'a Path) -> Self {
        Self::Path { folder: folder_of(path), name: name_of(path) }
    }

    pub(crate) fn hash(self) -> u64 {
        let bytes = |path: &'a Path| path.as_os_str().as_encoded_bytes();
        let numbers = |kind, a: u64, b: u64| {
            xxh3_64_with_seed(&b.to_le_bytes(), xxh3_64_with_seed(&a.to_le_bytes(), kind))
        };
        match self {
            Self::Path { folder, name } => xxh3_64_with_seed(name, xxh3_64_with_seed(bytes(folder), 0)),
            Self::Family { folder, family } => xxh3_64_with_seed(family, xxh3_64_with_seed(bytes(folder), 1)),
            Self::Temporary { folder, family } => {
                xxh3_64_with_seed(family, xxh3_64_with_seed(bytes(folder), 2))
            }
            Self::Inode(stat) => numbers(1, stat.inode, stat.device),
            Self::Lead(lead) => lead,
            Self::Long(hash) => hash,
            Self::LongHead(hash) => numbers(6, 0, hash),
            Self::DisplacedInode { stat, lead } => numbers(2, stat.inode, lead),
            Self::DisplacedPath { folder, name, lead } => {
                numbers(3, Self::Path { folder, name }.hash(), lead)
            }
            Self::DisplacedName { folder, family } => numbers(7, 0, Self::Family { folder, family }.hash()),
            Self::DisplacedLead(lead) => numbers(5, 0, lead),
            Self::DisplacedTime { modified_ns, lead } => numbers(4, modified_ns.cast_unsigned(), lead),
            Self::DisplacedFamily { folder, family, lead } => {
                xxh3_64_with_seed(family, xxh3_64_with_seed(folder.map_or(b"\0", bytes), lead))
            }
        }
    }
}

fn keys_of(record: &Record) -> [Option<u64>; 9] {
    let (stat, lead, folder, name) =
        (&record.stat, record.lead, folder_of(&record.path), Name::of(&record.path));
    let (family, has_inode, long) = (name.family(), stat.inode != 0, record.long_hash.map(Key::Long));
    let long_head = long.map(|_| Key::LongHead(record.head_hash));
    let keys = if record.displaced_ns.is_none() {
        let inode = has_inode.then_some(Key::Inode(stat));
        [
            Some(Key::path(&record.path)),
            Some(Key::Family { folder, family }),
            Some(Key::Lead(lead)),
            inode,
            long,
            long_head,
            name.is_temporary().then_some(Key::Temporary { folder, family }),
            None,
            None,
        ]
    } else {
        let in_family = |folder| Some(Key::DisplacedFamily { folder, family, lead });
        [
            in_family(Some(folder)),
            in_family(None),
            Some(Key::DisplacedPath { folder, name: name_of(&record.path), lead }),
            has_inode.then_some(Key::DisplacedInode { stat, lead }),
            long,
            long_head,
            Some(Key::DisplacedTime { modified_ns: stat.modified_ns, lead }),
            Some(Key::DisplacedLead(lead)),
            Some(Key::DisplacedName { folder, family }),
        ]
    };
    keys.map(|key| key.map(Key::hash))
}

impl Catalog {
    /// A catalog that knows no stream.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes the ids of new streams particular to `node`. Machines of one kind have files with the same
    /// paths and first bytes, which would otherwise get the same ids.
    pub fn set_node(&mut self, node: &str) {
        self.origin = StreamId::from_name(node);
    }

    /// Keeps new streams from getting the ids of forgotten ones. Choose a number that was never used before
    /// whenever records are forgotten, and save it in the commit that deletes them.
    pub fn set_epoch(&mut self, epoch: u64) {
        self.epoch = epoch;
    }

    /// Gives the monotonic time, by which files are [held](crate::Reason::Unfinished). Without it they are held
    /// by the wall clock.
    pub fn set_uptime(&mut self, uptime: Duration) {
        self.uptime = Some(uptime);
    }

    /// The record of `stream`.
    pub fn get(&self, stream: StreamId) -> Option<&Record> {
        self.records.get(&stream).map(|record| &**record)
    }

    /// Every record, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (StreamId, &Record)> {
        self.records.iter().map(|(stream, record)| (*stream, &**record))
    }

    /// The stream that was last seen at `path`, and has not been displaced from it.
    pub fn at(&self, path: &Path) -> Option<(StreamId, &Record)> {
        self.find(Key::path(path)).find(|(_, record)| record.path.as_os_str() == path.as_os_str())
    }

    /// The stream that was last seen in the file of which `stat` is said, under whatever name.
    #[doc(hidden)]
    pub fn in_file(&self, stat: &Stat) -> Option<(StreamId, &Record)> {
        self.find(Key::Inode(stat)).find(|(_, record)| record.stat.is_same_file(stat))
    }

    /// The streams that were last seen in the [family](Name::family) called `family` in `folder`, and have
    /// not been displaced.
    #[doc(hidden)]
    pub fn in_family(
        &self,
        folder: &Path,
        family: &[u8],
    ) -> impl Iterator<Item = (StreamId, &Record)> + use<'_> {
        self.find(Key::Family { folder, family })
    }

    /// The stream that was last written before `stream`, in its family or a folder that its log rotates to.
    pub fn generation_before(&self, stream: StreamId) -> Option<StreamId> {
        let own = self.get(stream)?;
        let log = self.shapes.log_of(&own.path);
        let shaped = self.shapes.get(&log).into_iter().flat_map(|log| log.folders());
        let folders = [folder_of(&own.path)].into_iter().chain(shaped);
        let keys = folders.flat_map(|folder| {
            let family = name_of(&log);
            [Key::Family { folder, family }, Key::DisplacedName { folder, family }]
        });
        let family = keys.flat_map(|key| self.find(key));
        let age = |record: &Record| Name::of(&record.path).age(0);
        // Times are coarse, so the names decide between equal ones.
        let order = |a: &Record, b: &Record| {
            a.stat.modified_ns.cmp(&b.stat.modified_ns).then_with(|| age(a).cmp(&age(b)))
        };
        let earlier = family.take(MAX_FAMILY).filter(|(_, record)| order(record, own).is_lt());
        earlier.max_by(|(_, a), (_, b)| order(a, b)).map(|(stream, _)| stream)
    }

    /// Whether `file`, which held `stream`, still does. If not, [`resolve`](Self::resolve) its family.
    ///
    /// # Errors
    ///
    /// If it cannot be read.
    pub fn confirm(
        &mut self,
        stream: StreamId,
        file: &File,
        contents: &mut dyn Contents,
    ) -> io::Result<bool> {
        let Some(record) = self.get(stream).cloned() else { return Ok(false) };
        let is_doubtful =
            !record.may_grow() && record.displaced_ns.is_none() && file.stat.size > record.stat.size;
        Ok(!is_doubtful && Resolver::new(self, &[], contents, 0).check(&record, file)?.is_ok())
    }

    /// Where logs are known to rotate to.
    pub fn shapes(&self) -> &Shapes {
        &self.shapes
    }

    /// The same, to be changed or saved.
    pub fn shapes_mut(&mut self) -> &mut Shapes {
        &mut self.shapes
    }

    /// Makes every record match files that have no salt, for a caller that does not know the settings.
    #[doc(hidden)]
    pub fn remove_salts(&mut self) {
        self.records.values_mut().for_each(|record| record.salt = 0);
    }

    /// Decides what each of `files` is, and updates the records to match.
    ///
    /// Give it a whole scan at once, with each file under one path, because a file's meaning depends on
    /// the others. Files that are [current](Record::is_current) may be left out. `missing` lists streams
    /// at whose paths the scan found nothing.
    pub fn resolve(
        &mut self,
        files: &[File],
        missing: &[StreamId],
        contents: &mut dyn Contents,
        now_ns: i64,
    ) -> Resolution {
        Resolver::new(self, files, contents, now_ns).run(missing)
    }

    /// Moves the seek pointer of `stream` to the end of `read`, which starts
    /// [`window_len`](Record::window_len) bytes before it and should end between two events.
    pub fn advance(&mut self, stream: StreamId, read: &[u8]) {
        let Some(record) = self.records.get_mut(&stream) else { return };
        // Only the first bytes of a stream can change its keys.
        if record.cursor.offset - record.start >= crate::LONG_MATCH_BYTES {
            record.advance(read);
        } else {
            self.openings.keep(stream, record, read);
            // The original may have been truncated, and have other bytes now than its copy was made of.
            let passed = record.cursor.offset + 1
                ..=record.cursor.offset + read.len().saturating_sub(record.window_len()) as u64;
            record.copy_end.take_if(|it| {
                passed.contains(&it.offset) && self.openings.crc_before(stream, it.offset) != Some(it.crc)
            });
            if record.has_all_keys_through(*passed.end()) {
                record.advance(read);
            } else {
                self.update(stream, |record| record.advance(read));
            }
        }
    }

    /// The CRC of what was read of `stream` before `offset`, where no anchor need be, if it is known.
    pub(crate) fn crc_before(&self, stream: StreamId, offset: u64) -> Option<u64> {
        let copy_end = self.get(stream)?.copy_end.as_ref().filter(|copy_end| copy_end.offset == offset);
        self.openings.crc_before(stream, offset).or(copy_end.map(|copy_end| copy_end.crc))
    }

    /// The streams whose first bytes are still in memory.
    pub(crate) fn recently_begun(&self) -> impl Iterator<Item = (StreamId, &Record)> {
        self.openings.streams().filter_map(|stream| Some((stream, self.get(stream)?)))
    }

    /// Notes that a copy of `stream` ends at `offset` with `crc`, so that a later run can recognise it.
    /// Returns whether that is news.
    pub(crate) fn note_copy_end(&mut self, stream: StreamId, offset: u64, crc: u64) -> bool {
        let record = self.records.get_mut(&stream);
        let record = record.filter(|it| it.copy_end.as_ref().is_none_or(|known| known.offset < offset));
        record.map(|record| record.copy_end = Some(Box::new(CopyEnd { offset, crc }))).is_some()
    }

    /// Moves the seek pointer of `stream` over a hole of `len` NULs without their being read. Returns
    /// false, and does nothing, if they have to be read: near the stream's start, or if they are few.
    pub fn pass_hole(&mut self, stream: StreamId, len: u64) -> bool {
        self.records.get_mut(&stream).is_some_and(|record| record.pass_hole(len))
    }

    /// Notes what the file system now says of the file of `stream`, after a read has confirmed it.
    pub fn observe(&mut self, stream: StreamId, stat: Stat, now_ns: i64) {
        let change = |record: &mut Record| (record.stat, record.is_settled) = (stat, stat.is_settled(now_ns));
        match self.records.get_mut(&stream).filter(|record| record.stat.is_same_file(&stat)) {
            // Only a displaced stream is looked up by its time.
            Some(record) if record.displaced_ns.is_none() => change(record),
            Some(_) => self.update(stream, change),
            None => {}
        }
    }

    /// Has the next [`resolve`](Self::resolve) look at the bytes of `stream`, whatever is said of its file.
    #[doc(hidden)]
    pub fn doubt(&mut self, stream: StreamId) {
        if let Some(record) = self.records.get_mut(&stream) {
            record.is_settled = false;
        }
    }

    /// Gives the record of `stream` a new id, for a finished file that has grown after all.
    #[doc(hidden)]
    pub fn renew(&mut self, stream: StreamId) -> Option<StreamId> {
        let mut record = self.remove(stream)?;
        record.is_skipped = false;
        Some(self.add(stream.derive(b"renewed"), record))
    }

    /// Takes the record of `stream` back to its first byte under a new id, so that its file is read again
    /// whatever it is a copy of.
    pub fn restart(&mut self, stream: StreamId) -> Option<StreamId> {
        let mut record = self.remove(stream)?;
        (record.is_skipped, record.is_sealed, record.is_short_copy) = (false, false, false);
        record.anchors.clear();
        record.jump(record.start, &[]);
        self.retired.insert(stream);
        Some(self.add(stream.derive(b"restarted"), record))
    }

    /// Forgets `stream` so that its file is read again, as a new stream with another id.
    #[doc(hidden)]
    pub fn retire(&mut self, stream: StreamId) {
        self.remove(stream);
        self.retired.insert(stream);
    }

    /// Forgets `stream`, whose file is gone.
    pub fn remove(&mut self, stream: StreamId) -> Option<Box<Record>> {
        let record = self.records.remove(&stream)?;
        self.openings.forget(stream);
        for key in keys_of(&record).into_iter().flatten() {
            self.index.remove(&(key, stream));
        }
        Some(record)
    }

    /// Forgets the displaced streams that `retention` no longer covers, and returns them. It never
    /// forgets one whose file is still there, or cannot be looked for.
    pub fn expire(
        &mut self,
        retention: RecordRetention,
        contents: &mut dyn Contents,
        now_ns: i64,
    ) -> Vec<StreamId> {
        let mut displaced: Vec<_> =
            self.iter().filter_map(|(id, record)| Some((record.displaced_ns?, id))).collect();
        displaced.sort_unstable();
        let excess = displaced.len().saturating_sub(retention.max_records);
        let mut expired = Vec::new();
        for (displaced_ns, stream) in displaced {
            let age = Duration::from_nanos(u64::try_from(now_ns.saturating_sub(displaced_ns)).unwrap_or(0));
            if age < if expired.len() < excess { retention.min_age } else { retention.max_age } {
                break;
            }
            let Some(record) = self.get(stream) else { continue };
            let found = contents.locate(stream, record);
            let is_gone =
                found.is_ok_and(|found| found.is_none_or(|found| !found.stat.is_same_file(&record.stat)));
            if is_gone {
                self.remove(stream);
                expired.push(stream);
            }
        }
        expired
    }

    pub(crate) fn find(&self, key: Key<'_>) -> impl Iterator<Item = (StreamId, &Record)> + use<'_> {
        let hash = key.hash();
        let found = self.index.range((hash, StreamId(0))..=(hash, StreamId(u64::MAX)));
        found.filter_map(|(_, stream)| Some((*stream, self.get(*stream)?)))
    }

    /// Adds `record` under `stream`, or under the next free id after it.
    pub(crate) fn add(&mut self, mut stream: StreamId, record: Box<Record>) -> StreamId {
        while self.records.contains_key(&stream) || self.retired.contains(&stream) {
            stream = stream.derive(b"taken");
        }
        self.index.extend(keys_of(&record).into_iter().flatten().map(|key| (key, stream)));
        self.records.insert(stream, record);
        stream
    }

    pub(crate) fn update(&mut self, stream: StreamId, change: impl FnOnce(&mut Record)) {
        let Some(record) = self.records.get_mut(&stream) else { return };
        let before = keys_of(record);
        change(record);
        let after = keys_of(record);
        if before != after {
            for key in before.into_iter().flatten() {
                self.index.remove(&(key, stream));
            }
            self.index.extend(after.into_iter().flatten().map(|key| (key, stream)));
        }
    }
}

/// Restores a catalog from saved records.
impl FromIterator<(StreamId, Record)> for Catalog {
    fn from_iter<I: IntoIterator<Item = (StreamId, Record)>>(saved: I) -> Self {
        let mut source = Arc::<str>::default();
        let keep = |(stream, mut record): (StreamId, Record)| {
            if record.source != source {
                source = record.source.clone();
            }
            (record.source, record.is_restored) = (source.clone(), true);
            (stream, Box::new(record))
        };
        let records: HashMap<_, _> = saved.into_iter().map(keep).collect();
        let keys = records.iter().flat_map(|(&stream, record)| {
            keys_of(record).into_iter().flatten().map(move |key| (key, stream))
        });
        // The set's own sort would take as much memory again.
        let mut keys: Vec<_> = keys.collect();
        keys.sort_unstable();
        Self { index: keys.into_iter().collect(), records, ..Self::default() }
    }
}
