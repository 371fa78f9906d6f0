//! The state database and segment log of a fishweir pipeline.
//!
//! Any process can read a state folder, even while a pipeline runs. [`StoreReader`] gives its events,
//! [`StateReader`] its ledger and notices, and [`Offsets`], [`Feeds`] and [`Jobs`] what an operator can see and
//! change.
//!
//! One pipeline at a time writes it. That holds the [`StateWriter`], appends batches with a [`StoreSink`], syncs
//! them, and then commits the sink's mark and the sources' checkpoints together in a [`CommitGroup`].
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

pub use dead_letters::DeadLetters;
pub use error::StateError;
pub use feeds::causes::FeedFiles;
pub use feeds::filter::FeedFilter;
pub use feeds::findings::{HandlerFinding, HandlerQuery};
pub use feeds::{Feed, FeedError, Feeds};
pub use filter::{Filter, FilterError};
pub use jobs::history::JobHistory;
pub use jobs::inbox::JobInbox;
pub use jobs::record::{JobCounts, JobRecord, JobRun, Outcome, Trigger};
pub use jobs::{JobError, JobStatus, Jobs};
pub use log::position::Position;
pub use log::reader::{LogReader, Read};
pub use log::retention::Extent;
pub use log::scanner::Damage;
pub use log::search::StoreSearcher;
pub use log::segments::{SegmentFile, Segments};
pub use log::tail::Order;
pub use log::writer::{Sealer, StoreSink};
pub use offsets::clear_preview::{ClearPlan, ClearPreview, FileTotals};
pub use offsets::listing::{Offset, OffsetPage};
pub use offsets::nodes::NodeStatus;
pub use offsets::query::{OffsetColumn, OffsetQuery, UnknownColumn};
pub use offsets::{OffsetError, Offsets};
pub use reader::StoreReader;
pub use repair::{Repair, repair};
pub use state::group::CommitGroup;
pub use state::ledger::{DestinationCounts, InputCounts, Ledger, Totals};
pub use state::memory::{CommitFailure, MemoryState};
pub use state::notices::{NOTICE_HISTORY, StoredNotice};
pub use state::reader::StateReader;
pub use state::streams::SavedSource;
pub use state::writer::StateWriter;
pub use verify::{Report, verify};
