//! The threads, admission and commits of a fishweir pipeline.
//!
//! A lane takes batches from its sources to one destination. An intake polls each source, a writer writes
//! the batches in order, and a committer syncs a group of them and then saves their checkpoints, the ledger
//! and the destination's mark in one transaction. A batch stays in memory until then, so a destination
//! that fails is taken back to its mark and given the same batches again. When events go
//! through the store, that is the destination of the first lane and the source of one more for each sink.
//! Each turn of a source needs a grant from the safeguards, which one more worker, the keeper, looks after.
//!
//! ```
//! use fishweir_engine::{Pipeline, Push};
//! use fishweir_event::Metadata;
//!
//! # let state = tempfile::tempdir()?;
//! let (source, pusher) = Push::new(Metadata::new("web1", "checkout", "app"));
//! let pipeline = Pipeline::builder(state.path()).source(source).spawn()?;
//! pusher.send("order placed")?;
//! pusher.flush()?;
//! assert_eq!(pipeline.shutdown()?.events, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod arrears;
mod assembly;
mod bell;
mod board;
mod books;
mod bounds;
mod builder;
mod commit_policy;
mod committer;
mod company;
mod custodian;
mod debts;
mod error;
mod feeds;
mod forwarded;
mod gate;
mod intake;
mod journal;
mod keeper;
mod lane;
mod machine;
mod memory;
mod notables;
mod notices;
mod pipeline;
mod promises;
mod prune;
mod pull;
mod push;
mod queue;
mod ranges;
mod rejects;
mod replay;
mod report;
mod retry;
mod rewinds;
mod safeguards;
mod space;
mod stage;
mod upkeep;
mod window;
mod writer;

pub use board::Stopper;
pub use builder::Builder;
pub use error::{Error, ErrorKind};
pub use feeds::FeedHook;
pub use notices::Notices;
pub use pipeline::Pipeline;
pub use prune::{Pruned, prune};
pub use pull::{Delivery, Pull, PullError};
pub use push::{Push, PushError, Pusher};
pub use replay::Replay;
pub use report::{PipelineStatus, Report};
pub use safeguards::{InputStatus, QueueStatus, SafeguardStatus, TransferStatus};

/// For simulations, which step the workers of an `Assembly` themselves, on a clock of their own.
#[doc(hidden)]
pub mod simulation {
    pub use crate::assembly::{Assembly, PipelineHandle};
    pub use crate::stage::{Wait, Worker};
}
