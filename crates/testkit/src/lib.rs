//! Tools for testing a pipeline, a source or a sink.
//!
//! - A [`Collector`] is a sink that keeps its events for the test to read.
//! - A [`TestState`] takes the place of the state folder.
//! - A [`ManualClock`] runs a pipeline on the test's own thread, where time passes only on request.
//! - A [`Check`] runs a source or a sink through faults, kills and restarts.
//!
//! ```
//! use std::time::Duration;
//!
//! use fishweir_engine::Push;
//! use fishweir_event::Metadata;
//! use fishweir_testkit::{Collector, ManualClock, TestState};
//!
//! let (state, collector) = (TestState::new()?, Collector::new());
//! let (source, pusher) = Push::new(Metadata::new("web1", "checkout", "app"));
//! let mut run = ManualClock::new().follow(state.builder().source(source).sink(collector.clone()))?;
//!
//! collector.set_down(true);
//! pusher.send("order placed")?;
//! run.advance(Duration::from_secs(3600));
//! assert!(collector.is_empty());
//!
//! collector.set_down(false);
//! run.advance(Duration::from_secs(10));
//! assert_eq!(collector.texts(), ["order placed"]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod check;
mod clock;
mod collector;
mod memory_disk;
mod run;
mod state;

pub use check::{Check, CheckFailure, FailureKind};
pub use clock::ManualClock;
pub use collector::Collector;
pub use run::TestRun;
pub use state::TestState;
