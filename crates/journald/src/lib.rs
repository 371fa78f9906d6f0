//! A source that reads the systemd journal exactly once.
//!
//! [`Journal`] runs `journalctl` on each journal file that has grown, and reads its export format. How far each file
//! has been read is committed with the events.
//!
//! ```
//! use fishweir_journald::{Journal, Priority};
//!
//! let journal = Journal::system().unit("nginx").unit("ssh*").priority(Priority::Warning);
//! journal.validate()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod events;
mod export;
mod filter;
mod flush;
mod header;
mod journal;
mod journalctl;
mod listing;
mod positions;
mod reader;

pub use export::{ExportEntry, ExportError, ExportReader};
pub use filter::{Priority, UnknownPriority};
pub use journal::Journal;
pub use positions::FilePosition;
