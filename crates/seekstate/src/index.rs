//! The keys by which the catalog finds streams.

use std::path::Path;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::name::{folder_of, name_of};
use crate::{Record, Stat, StreamId};

/// A way to look streams up. A `&Path` is a folder, and a `&[u8]` is a name in it.
///
/// A log that rotates leaves many displaced streams with one path and often one inode, so most of their keys
/// end in the [fingerprint](crate::hash::fingerprint).
#[derive(Clone, Copy)]
pub(crate) enum Key<'a> {
    Path(&'a Path, &'a [u8]),
    Family(&'a Path, &'a [u8]),
    /// The members of a family that are being compressed.
    Temporary(&'a Path, &'a [u8]),
    Inode(&'a Stat),
    Fingerprint(u64),
    /// By [`Record::long_hash`], displaced or not.
    Long(u64),
    /// The streams that have a long hash, by head hash.
    LongHead(u64),
    DisplacedPath(&'a Path, &'a [u8], u64),
    DisplacedFamily(&'a Path, &'a [u8]),
    /// By family and fingerprint, in one folder or in any.
    DisplacedAlike(Option<&'a Path>, &'a [u8], u64),
    DisplacedInode(&'a Stat, u64),
    DisplacedFingerprint(u64),
    /// By modification time.
    DisplacedTime(i64, u64),
    /// The displaced streams whose file at this path came to hold other bytes.
    Overwritten(&'a Path, &'a [u8]),
}

impl<'a> Key<'a> {
    pub(crate) fn path(path: &'a Path) -> Self {
        Self::Path(folder_of(path), name_of(path))
    }

    pub(crate) fn displaced_path(path: &'a Path, fingerprint: u64) -> Self {
        Self::DisplacedPath(folder_of(path), name_of(path), fingerprint)
    }

    pub(crate) fn hash(self) -> u64 {
        let names = |seed, folder: &Path, name| {
            xxh3_64_with_seed(name, xxh3_64_with_seed(folder.as_os_str().as_encoded_bytes(), seed))
        };
        let numbers = |seed, a: u64, b: u64| {
            xxh3_64_with_seed(&b.to_le_bytes(), xxh3_64_with_seed(&a.to_le_bytes(), seed))
        };
        match self {
            Self::Path(folder, name) => names(0, folder, name),
            Self::Family(folder, family) => names(1, folder, family),
            Self::Temporary(folder, family) => names(2, folder, family),
            Self::Inode(stat) => numbers(1, stat.inode, stat.device),
            Self::Fingerprint(hash) | Self::Long(hash) => hash,
            Self::LongHead(hash) => numbers(6, 0, hash),
            Self::DisplacedPath(folder, name, hash) => numbers(3, names(0, folder, name), hash),
            Self::DisplacedFamily(folder, family) => numbers(7, 0, names(1, folder, family)),
            Self::DisplacedAlike(folder, family, hash) => {
                names(hash, folder.unwrap_or(Path::new("\0")), family)
            }
            Self::DisplacedInode(stat, hash) => numbers(2, stat.inode, hash),
            Self::DisplacedFingerprint(hash) => numbers(5, 0, hash),
            Self::DisplacedTime(modified_ns, hash) => numbers(4, modified_ns.cast_unsigned(), hash),
            Self::Overwritten(folder, name) => numbers(8, 0, names(0, folder, name)),
        }
    }
}

/// The hashed keys of `record`.
pub(crate) fn keys_of(record: &Record) -> [Option<u64>; 10] {
    let Record { stat, fingerprint, path, .. } = record;
    let (folder, name) = (folder_of(path), record.name());
    let (family, has_inode, long) = (name.family(), stat.inode != 0, record.long_hash.map(Key::Long));
    let long_head = long.map(|_| Key::LongHead(record.head_hash));
    let keys = if record.is_displaced() {
        [
            Some(Key::displaced_path(path, *fingerprint)),
            Some(Key::DisplacedFamily(folder, family)),
            Some(Key::DisplacedAlike(Some(folder), family, *fingerprint)),
            Some(Key::DisplacedAlike(None, family, *fingerprint)),
            has_inode.then_some(Key::DisplacedInode(stat, *fingerprint)),
            Some(Key::DisplacedFingerprint(*fingerprint)),
            Some(Key::DisplacedTime(stat.modified_ns, *fingerprint)),
            long,
            long_head,
            record.was_overwritten().then(|| Key::Overwritten(folder, name_of(path))),
        ]
    } else {
        let [path, in_family] = [Key::path(path), Key::Family(folder, family)].map(Some);
        let temporary = name.is_temporary().then_some(Key::Temporary(folder, family));
        let inode = has_inode.then_some(Key::Inode(stat));
        [
            path,
            in_family,
            temporary,
            inode,
            Some(Key::Fingerprint(*fingerprint)),
            long,
            long_head,
            None,
            None,
            None,
        ]
    };
    keys.map(|key| key.map(Key::hash))
}

/// The entries that the index has for `stream`.
pub(crate) fn entries_of(stream: StreamId, record: &Record) -> impl Iterator<Item = (u64, StreamId)> + use<> {
    keys_of(record).into_iter().flatten().map(move |key| (key, stream))
}
