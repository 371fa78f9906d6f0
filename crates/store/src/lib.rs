//! The state database and segment log of a fishweir pipeline.
//!
//! Only a pipeline writes a state folder. Any process can read one, even while that pipeline runs:
//! [`StoreReader`] gives its events, [`StateReader`] its ledger and notices, and [`Offsets`], [`Feeds`] and
//! [`Jobs`] what an operator can see and change.
//!
//! ```
//! use fishweir_event::Batch;
//! use fishweir_store::{Filter, Read, StoreReader};
//!
//! # let state_dir = tempfile::tempdir()?;
//! # fishweir_store::StateWriter::open(&state_dir)?;
//! let mut reader = StoreReader::open(&state_dir, Filter::new().host("web*").grep("timed out")?)?;
//! let mut batch = Batch::new();
//! loop {
//!     match reader.read(&mut batch)? {
//!         Read::Events => batch.events().for_each(|event| println!("{}", event.text())),
//!         Read::Damage(damage) => eprintln!("{damage}"),
//!         Read::End => break,
//!     }
//! }
//! println!("{} events are queued", reader.state().ledger()?.totals().queued);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod dead_letters;
mod error;
mod feeds;
mod filter;
mod jobs;
mod log;
mod offsets;
mod reader;
mod repair;
mod state;
mod varint;
mod verify;

pub use error::StateError;
pub use feeds::filter::FeedFilter;
pub use feeds::view::{Feed, FeedError, Feeds};
pub use filter::{Filter, FilterError};
pub use jobs::record::{JobCounts, JobRecord, JobRun, Outcome, Trigger};
pub use jobs::view::{JobError, JobStatus, Jobs};
pub use log::layout::Position;
pub use log::reader::Read;
pub use log::walk::Damage;
pub use offsets::listing::{Offset, OffsetPage};
pub use offsets::nodes::NodeStatus;
pub use offsets::query::{OffsetColumn, OffsetQuery, UnknownColumn};
pub use offsets::view::{OffsetError, Offsets};
pub use reader::StoreReader;
pub use repair::{Repair, repair};
pub use state::ledger::{DestinationCounts, InputCounts, Ledger, Totals};
pub use state::reader::StateReader;
pub use state::tables::StoredNotice;
pub use verify::{Report, verify};

// For the other crates of fishweir. Any release may change these.
#[doc(hidden)]
pub use dead_letters::DeadLetters;
#[doc(hidden)]
pub use feeds::causes::FeedFiles;
#[doc(hidden)]
pub use jobs::history::JobHistory;
#[doc(hidden)]
pub use jobs::inbox::JobInbox;
#[doc(hidden)]
pub use log::layout::{SegmentFile, Segments};
#[doc(hidden)]
pub use log::reader::LogReader;
#[doc(hidden)]
pub use log::search::StoreSearcher;
#[doc(hidden)]
pub use log::upkeep::Extent;
#[doc(hidden)]
pub use log::writer::{Sealer, StoreSink};
#[doc(hidden)]
pub use state::group::CommitGroup;
#[doc(hidden)]
pub use state::tables::{NOTICE_HISTORY, SavedSource};
#[doc(hidden)]
pub use state::writer::{CommitFailure, MemoryState, StateWriter};
