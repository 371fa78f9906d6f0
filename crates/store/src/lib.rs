//! The state database and segment log of a fishweir pipeline.
//!
//! ```
//! use fishweir_event::{Changes, Timestamp};
//! use fishweir_store::{Group, State, StateReader};
//!
//! # let dir = tempfile::tempdir()?;
//! let mut state = State::open(&dir)?;
//! let mut changes = Changes::default();
//! changes.cursors.push(("page".into(), Some(vec![7])));
//!
//! let mut group = Group::new();
//! group.add("api", "api", 20, &mut changes);
//! group.deliver("stdout", 20);
//! state.commit(&group, Timestamp::now())?;
//!
//! assert_eq!(state.load("api")?.cursors, [("page".to_owned(), vec![7])]);
//! assert_eq!(StateReader::open(&dir)?.ledger()?.totals().delivered, 20);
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
mod verify;

pub use dead_letters::DeadLetters;
pub use error::StateError;
pub use feeds::causes::FeedFiles;
pub use feeds::filter::FeedFilter;
pub use feeds::view::{Feed, FeedError, Feeds};
pub use filter::{Filter, FilterError};
pub use jobs::history::JobHistory;
pub use jobs::inbox::JobInbox;
pub use jobs::record::{JobCounts, JobRecord, JobRun, Outcome, Trigger};
pub use jobs::view::{JobError, JobStatus, Jobs};
pub use log::layout::{Position, Segment, Segments};
pub use log::reader::{LogReader, Read};
pub use log::search::StoreSearcher;
pub use log::upkeep::Extent;
pub use log::walk::Damage;
pub use log::writer::{Sealer, StoreSink};
pub use offsets::listing::{Offset, OffsetPage};
pub use offsets::nodes::NodeStatus;
pub use offsets::query::{OffsetColumn, OffsetQuery, UnknownColumn};
pub use offsets::view::{OffsetError, Offsets};
pub use reader::StoreReader;
pub use repair::{Repair, repair};
pub use state::group::Group;
pub use state::ledger::{DestinationCounts, InputCounts, Ledger, Totals};
pub use state::reader::StateReader;
pub use state::tables::{NOTICE_HISTORY, Saved, StoredNotice};
pub use state::writer::{CommitFailure, MemoryState, State};
pub use verify::{Report, verify};
