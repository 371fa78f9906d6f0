//! A store's events as a source.

use std::path::Path;

use fishweir_event::source::{Flow, Turn};
use fishweir_event::{Fault, Source};
use fishweir_store::{Filter, Read, StateError, StoreReader};

/// Reads the events that a state folder holds now, with their own ids, times and metadata.
///
/// It starts from the beginning in every run. Its pipeline needs another state folder than the one it
/// reads, whose own pipeline may be running.
#[derive(Debug)]
pub struct Replay(StoreReader);

impl Replay {
    /// The events in `state_dir` that pass `filter`.
    ///
    /// # Errors
    ///
    /// If there is no state there, or it cannot be read.
    pub fn open(state_dir: impl AsRef<Path>, filter: Filter) -> Result<Self, StateError> {
        StoreReader::open(state_dir, filter).map(Self)
    }
}

impl Source for Replay {
    fn name(&self) -> &str {
        "replay"
    }

    fn can_preview(&self) -> bool {
        true
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        if turn.stopping {
            return Ok(Flow::Done);
        }
        if turn.allowance.is_none() {
            return Ok(Flow::More);
        }
        match self.0.read(turn.batch).inspect_err(|_| turn.batch.clear()).map_err(StateError::into_fault)? {
            Read::Events => turn.changes.read_bytes = turn.batch.buffer().len() as u64,
            Read::Damage(damage) => turn.changes.notices.push(damage.notice()),
            Read::End => return Ok(Flow::Done),
        }
        Ok(Flow::More)
    }
}
