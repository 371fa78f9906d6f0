//! A sink that keeps its events in memory.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fishweir_event::sink::Flushed;
use fishweir_event::{Batch, Fault, FaultKind, Notice, OwnedEvent, Sink};
use parking_lot::{Condvar, Mutex};

/// A sink that keeps its events for a test to read. Clones share them, so give a clone to each pipeline.
///
/// It gets each event exactly once, as a file does. An event shows as soon as it is written, and if the pipeline is
/// killed before committing it, the next run takes it out and writes it again.
#[derive(Clone, Debug)]
pub struct Collector {
    name: String,
    shared: Arc<Shared>,
    end: Position,
}

#[derive(Debug, Default)]
struct Shared {
    events: Mutex<Vec<(Position, OwnedEvent)>>,
    has_grown: Condvar,
    is_down: Mutex<bool>,
}

/// Events are numbered from each opening, so that going back to a mark never removes another pipeline's.
#[derive(Clone, Copy, Debug, Default)]
struct Position {
    opening: u64,
    index: u64,
}

impl Collector {
    /// An empty one, whose name as a destination is `collector`.
    pub fn new() -> Self {
        Self::named("collector")
    }

    /// An empty one with another name, for a pipeline that has several.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), shared: Arc::default(), end: Position::default() }
    }

    /// Its events, in the order of writing.
    pub fn events(&self) -> Vec<OwnedEvent> {
        self.shared.events.lock().iter().map(|(_, event)| event.clone()).collect()
    }

    /// The text of each event.
    pub fn texts(&self) -> Vec<String> {
        self.shared.events.lock().iter().map(|(_, event)| event.text().into_owned()).collect()
    }

    /// How many events it has.
    pub fn len(&self) -> usize {
        self.shared.events.lock().len()
    }

    /// Whether it has no event.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Waits for a pipeline on other threads to give it `count` events in all. Returns false if `timeout` passes first.
    #[must_use]
    pub fn wait_for(&self, count: usize, timeout: Duration) -> bool {
        let (mut events, started) = (self.shared.events.lock(), Instant::now());
        while events.len() < count && started.elapsed() < timeout {
            self.shared.has_grown.wait_for(&mut events, timeout.saturating_sub(started.elapsed()));
        }
        events.len() >= count
    }

    /// Starts or ends an outage, during which every write is a temporary fault.
    pub fn set_down(&self, is_down: bool) {
        *self.shared.is_down.lock() = is_down;
    }
}

impl Default for Collector {
    fn default() -> Self {
        Self::new()
    }
}

impl Sink for Collector {
    fn name(&self) -> &str {
        &self.name
    }

    fn open(&mut self, mark: Option<&[u8]>) -> Result<Vec<Notice>, Fault> {
        if let Some(([opening, index], [])) = mark.map(<[u8]>::as_chunks) {
            let (opening, index) = (u64::from_le_bytes(*opening), u64::from_le_bytes(*index));
            self.shared.events.lock().retain(|(at, _)| at.opening != opening || at.index < index);
        }
        // A mark in a state folder may be from another process, so a counter would not do.
        self.end = Position { opening: RandomState::new().hash_one(()), index: 0 };
        Ok(Vec::new())
    }

    fn write(&mut self, batch: &Batch) -> Result<(), Fault> {
        if *self.shared.is_down.lock() {
            return Err(Fault::new(FaultKind::Temporary, "the test has set it down"));
        }
        let mut events = self.shared.events.lock();
        for event in batch.events() {
            events.push((self.end, event.to_owned_event()));
            self.end.index += 1;
        }
        self.shared.has_grown.notify_all();
        Ok(())
    }

    fn flush(&mut self) -> Result<Flushed, Fault> {
        Ok(Flushed { mark: [self.end.opening, self.end.index].map(u64::to_le_bytes).concat(), sync: None })
    }
}
