//! A pipeline's state, with no folder.

use std::path::Path;
use std::sync::Arc;

use fishweir_engine::{Builder, Error, Pipeline};
use fishweir_event::disk::Disk;
use fishweir_store::MemoryState;

use crate::memory_disk::MemoryDisk;

/// The name in messages. Nothing can be made under it on a real disk, even by mistake.
const DIR: &str = "/dev/null/test-state";

/// A state database and a store in memory. Each pipeline that is built on it resumes where the last one ended.
///
/// What opens a state folder by its path does not work on it: `Pipeline::offsets`, `feeds` and `manage_offsets`, and
/// `Replay`. Sources and sinks are told that there is no state folder.
#[derive(Clone, Debug)]
pub struct TestState {
    pub(crate) database: MemoryState,
    disk: Arc<MemoryDisk>,
}

impl TestState {
    /// An empty state. Clones share it.
    ///
    /// # Errors
    ///
    /// If SQLite is too old, or has no memory.
    pub fn new() -> Result<Self, Error> {
        let disk = Arc::new(MemoryDisk::default());
        // This cannot fail in memory.
        let _ = disk.create_dir_all(Path::new(DIR));
        Ok(Self { database: MemoryState::new()?, disk })
    }

    /// Starts to describe a pipeline on this state. As with a folder, it does not start while another one runs.
    pub fn builder(&self) -> Builder {
        Pipeline::builder(DIR).in_memory(self.database.clone(), self.disk.clone())
    }
}
