//! The ingest status of a log file, as a state machine. It does no I/O, and time is an argument.
//!
//! ```
//! use fishweir_offsets::{Row, Status, Step};
//!
//! let mut row = Row::new("local", "access", "/var/log/access.log.1.gz", Status::InProgress, 0);
//! row.apply(Step::Advance { offset: 4096, records: 20 }, 1)?;
//! row.apply(Step::Complete, 2)?;
//!
//! // COMPLETE is terminal.
//! assert!(row.apply(Step::Advance { offset: 8192, records: 20 }, 3).is_err());
//! # Ok::<(), fishweir_offsets::StepError>(())
//! ```

mod condition;
mod first_sync;
mod holder;
mod node;
mod row;
mod status;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

pub use condition::Condition;
pub use first_sync::FirstSync;
pub use holder::Holder;
pub use node::Node;
pub use row::{Row, Step, StepError};
pub use status::{Status, UnknownStatus};
