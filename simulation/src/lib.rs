//! Runs the real engine, file source, store and file destination on one thread and on virtual time, while
//! logs rotate, disks fail and the power goes. A seed decides everything.
//!
//! ```
//! use fishweir_simulation::Simulation;
//!
//! let outcome = Simulation::new(7).traced().run();
//! assert_eq!(outcome.failure, None, "{}", outcome.trace);
//! ```

mod database;
mod disk;
mod env;
mod family;
mod generation;
mod ids;
mod limits;
mod logs;
mod media;
mod mirror;
mod oracle;
mod process;
mod profile;
mod routes;
mod run;
mod scenario;
#[cfg(test)]
mod templates;
mod volume;
mod world;
mod wrappers;

pub use disk::SyncSite;
pub use run::{Outcome, Simulation};
