//! Log files as a fishweir source and destination.
//!
//! [`Files`] reads files, folders and globs, through rotation and compression, here or over [`Ssh`]. [`Stdin`] reads a pipe.
//! [`FileSink`], [`TemplatedFileSink`] and [`StdoutSink`] write. A pipeline drives them; this drives one turn by hand:
//!
//! ```
//! use std::task::Waker;
//! use fishweir_event::source::{Mode, Start, Turn};
//! use fishweir_event::{Batch, Changes, Now, Source};
//! use fishweir_files::Files;
//!
//! let logs = tempfile::tempdir()?;
//! std::fs::write(logs.path().join("app.log"), "started\n")?;
//!
//! let mut files = Files::new(logs.path().join("*.log"));
//! files.open(Start::new(Mode::ToEnd, Waker::noop().clone()))?;
//! let (mut batch, mut changes) = (Batch::new(), Changes::default());
//! files.poll(Turn::new(Now::system(), &mut batch, &mut changes))?;
//!
//! assert_eq!(batch.events().next().unwrap().text(), "started");
//! assert_eq!(changes.checkpoints[0].range, 0..8);
//! # Ok::<(), fishweir_event::Fault>(())
//! ```

mod decompress;
mod destination;
#[cfg(target_os = "linux")]
mod inotify;
mod local;
mod source;
mod ssh;
mod stdin;
pub mod volume;
mod writers;

pub use decompress::DecompressingReader;
pub use destination::{Compression, FileSink, Rolling, StdoutSink, TemplatedFileSink, UnknownCompression};
pub use source::{Archives, FilePlan, Files, PathFilter, PlannedAction, Probe};
pub use ssh::Ssh;
pub use stdin::Stdin;

// For fishweir's store, which works on this source's saved state. Any release may change these.
#[doc(hidden)]
pub use source::{SOURCE_PREFIX, cursors_after_clear, present_sizes};
