//! The threads, admission and commits of a fishweir pipeline.
//!
//! A lane takes batches from its sources to one destination. An intake polls each source, a writer writes
//! the batches in order, and a committer syncs a group of them and then saves their checkpoints, the ledger
//! and the destination's mark in one transaction. A batch stays in memory until then, so a destination
//! that fails is taken back to its mark and given the same batches again.
//!
//! ```
//! use fishweir_engine::{Pipeline, Push};
//! use fishweir_event::Metadata;
//!
//! # let state = tempfile::tempdir()?;
//! let (source, pusher) = Push::new(Metadata::new("web1", "checkout", "app"));
//! pusher.send("order placed")?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod assembly;
mod board;
mod builder;
mod committer;
mod error;
mod intake;
mod journal;
mod lane;
mod memory;
mod pipeline;
mod pull;
mod push;
mod ranges;
mod report;
mod retry;
mod stage;
mod upkeep;
mod window;
mod writer;

pub use board::Stopper;
pub use builder::Builder;
pub use error::{Error, ErrorKind};
pub use pipeline::Pipeline;
pub use pull::{Delivery, Pull, PullError};
pub use push::{Push, PushError, Pusher};
pub use report::{Report, Status};

/// For simulations, which step the stages of `Builder::assemble` themselves, on a clock of their own.
#[doc(hidden)]
pub mod simulation {
    pub use crate::assembly::{Assembly, Monitor};
    pub use crate::stage::{Stage, Wait};
}
