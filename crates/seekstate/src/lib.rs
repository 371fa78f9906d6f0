//! Which log file is this, and where does reading resume?
//!
//! A [`Catalog`] holds a [`Record`] for each stream of bytes that has been seen: hashes of its head and of
//! the bytes before its seek pointer, a running CRC, and the file that last held it. Given the files of a
//! scan, it decides for each whether it is new, unchanged, to be read on, changed, a copy or a twin. It
//! does no I/O: it asks a [`Contents`] for the bytes it needs. The feature `fs` adds `LocalFiles`, which is
//! the `Contents` of this machine's files.
//!
//! ```
//! use fishweir_seekstate::{Catalog, InMemory, FileVerdict};
//!
//! let (mut catalog, mut files) = (Catalog::new(), InMemory::new());
//! files.append("app.log", b"one\n");
//! let found = catalog.resolve(&files.scan(), &[], &mut files, 0).decisions.remove(0);
//! assert_eq!(found.verdict, FileVerdict::New);
//! let stream = found.stream.unwrap();
//! catalog.advance_past(stream, b"one\n", &files.scan()[0], &mut files).unwrap();
//!
//! // The stream follows its bytes through a rotation.
//! files.append("app.log", b"two\n");
//! files.rename("app.log", "app.log.1");
//! let found = catalog.resolve(&files.scan(), &[], &mut files, 0).decisions.remove(0);
//! assert_eq!((found.verdict, found.stream, found.offset), (FileVerdict::ReadOn, Some(stream), 4));
//! ```

mod advance;
mod catalog;
mod compare;
mod contents;
mod decision;
mod hash;
mod hold_timers;
mod id;
mod in_memory;
mod index;
mod known_logs;
#[cfg(feature = "fs")]
mod local_files;
mod name;
mod recent_prefixes;
mod record;
mod resolve;
mod search;
mod settings;
mod template;

#[cfg(all(doctest, feature = "fs"))]
#[doc = include_str!("../README.md")]
struct Readme;

pub use advance::AdvanceError;
pub use catalog::{Catalog, RecordRetention};
pub use contents::{Begin, Contents, File, Located, Stat, is_archive_fault};
pub use decision::{Decision, Doubt, FileVerdict, Reason, Resolution};
pub use id::StreamId;
pub use in_memory::InMemory;
pub use known_logs::{KnownLog, KnownLogs};
#[cfg(feature = "fs")]
pub use local_files::LocalFiles;
pub use name::{Age, Name};
pub use record::{Anchor, Record};
pub use search::{FolderAccess, MissingGeneration, SearchOutcome};
pub use settings::{CheckMethod, Settings, SettingsError};
pub use template::RotationTemplate;

/// Files that share more than this many bytes are copies. Files that share fewer may only have the same
/// header, so they are twins, and each is read in full.
pub const LONG_MATCH_BYTES: u64 = 64 << 10;

/// How many bytes before the seek pointer the seek hash covers.
pub const WINDOW_BYTES: usize = 256;

/// How far a file's times may be ahead of a scan's, which is taken first and perhaps on another machine.
const SKEW_NS: i64 = 60_000_000_000;
