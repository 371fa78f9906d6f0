//! Drives a store as a pipeline does.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use fishweir_event::{Batch, Changes, Checkpoint, Metadata, Notice, Sink, StreamId, Timestamp};
use fishweir_offsets::{Row, Status};
use fishweir_store::{
    CommitGroup, Filter, LogReader, MemoryState, Position, Read, Segments, StateWriter, StoreReader,
    StoreSink,
};
use proptest::test_runner::{Config, RngSeed};

pub(crate) const NOW: Timestamp = Timestamp::from_nanos(1_700_000_000_000_000_000);

pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub(crate) struct Harness {
    pub(crate) state: StateWriter,
    pub(crate) sink: StoreSink,
    pub(crate) notices: Vec<Notice>,
}

impl Harness {
    pub(crate) fn open(dir: &Path, segment_bytes: u64) -> Self {
        Self::with_state(StateWriter::open(dir).unwrap(), segment_bytes)
    }

    /// Keeps the database in memory, for tests that need many stores.
    pub(crate) fn in_memory(dir: &Path, segment_bytes: u64) -> Self {
        Self::with_state(MemoryState::new().unwrap().open(dir).unwrap(), segment_bytes)
    }

    fn with_state(state: StateWriter, segment_bytes: u64) -> Self {
        let sink = StoreSink::new(state.dir()).segment_bytes(segment_bytes);
        let mut harness = Self { state, sink, notices: Vec::new() };
        harness.reopen();
        harness
    }

    pub(crate) fn reopen(&mut self) -> &mut Self {
        self.notices = self.sink.open(self.state.mark(StoreSink::NAME)).unwrap();
        self.commit_unsynced()
    }

    /// Writes one frame of events whose texts are these numbers.
    pub(crate) fn write(&mut self, numbers: std::ops::Range<u64>) -> &mut Self {
        let mut batch = Batch::new();
        batch.begin_run(StreamId(1), Arc::new(Metadata::new("web1", "app.log", "app")));
        numbers.for_each(|number| batch.push(number, NOW, number.to_string().as_bytes()));
        self.write_frame(&batch)
    }

    /// Gives `batch` a frame of its own.
    pub(crate) fn write_frame(&mut self, batch: &Batch) -> &mut Self {
        let mut frame = Vec::new();
        fishweir_event::sink::Setup::of(&mut self.sink, 0)
            .encoder()
            .unwrap()
            .encode(batch, &mut frame)
            .unwrap();
        self.sink.write_encoded(batch, &frame).unwrap();
        self
    }

    pub(crate) fn commit(&mut self) -> &mut Self {
        self.sink.flush().unwrap().sync.map(|sync| sync()).transpose().unwrap();
        self.commit_unsynced()
    }

    pub(crate) fn commit_unsynced(&mut self) -> &mut Self {
        let mut group = CommitGroup::new();
        group.set_mark(StoreSink::NAME, self.sink.flush().unwrap().mark);
        self.state.commit(&group, NOW).unwrap();
        self
    }

    pub(crate) fn end(&self) -> Position {
        Position::from_bytes(self.state.mark(StoreSink::NAME).unwrap()).unwrap()
    }

    pub(crate) fn reader(&self, filter: Filter) -> LogReader {
        let mut reader = LogReader::new(Segments::new(self.state.dir()), filter);
        reader.set_end(self.end()).unwrap();
        reader
    }

    pub(crate) fn numbers(&self) -> (Vec<u64>, u64) {
        let mut reader = self.reader(Filter::new());
        numbers(|batch| reader.read(batch).unwrap())
    }
}

pub(crate) fn segment(dir: &Path, first_event: u64) -> PathBuf {
    dir.join(format!("segments/{first_event:020}.seg"))
}

/// Everything about each event, for comparing.
pub(crate) fn describe(batch: &Batch) -> Vec<String> {
    let describe = |event: fishweir_event::Event<'_>| {
        let fields: Vec<_> =
            event.fields().map(|(name, value)| (name.escape_ascii().to_string(), value)).collect();
        let (id, time, received, text) =
            (event.id(), event.time(), event.received(), event.bytes().escape_ascii());
        format!("{id} {time} {received} {:?} {:?} {text} {fields:?}", event.metadata(), event.flags())
    };
    batch.events().map(describe).collect()
}

/// What `each` makes of every batch, and the number of events lost.
pub(crate) fn drain<T>(
    mut read: impl FnMut(&mut Batch) -> Read,
    mut each: impl FnMut(&Batch) -> Vec<T>,
) -> (Vec<T>, u64) {
    let (mut batch, mut found, mut lost) = (Batch::new(), Vec::new(), 0);
    loop {
        match read(&mut batch) {
            Read::Events => found.extend(each(&batch)),
            Read::Damage(damage) => lost += damage.events,
            Read::End => return (found, lost),
        }
    }
}

pub(crate) fn numbers(read: impl FnMut(&mut Batch) -> Read) -> (Vec<u64>, u64) {
    drain(read, |batch| batch.events().map(|event| event.text().parse().unwrap()).collect())
}

pub(crate) fn stored(dir: &Path) -> (Vec<u64>, u64) {
    let mut reader = StoreReader::open(dir, Filter::new()).unwrap();
    numbers(|batch| reader.read(batch).unwrap())
}

pub(crate) fn checkpoint(id: u64, file: &str, offset: u64) -> Checkpoint {
    let row =
        Row { offset, size: offset, records: 2, ..Row::new("local", "app", file, Status::InProgress, 5) };
    Checkpoint { stream: StreamId(id), range: offset..offset, row, state: format!("state of {file}").into() }
}

/// A group in which the source `files` read `events` events into the store.
pub(crate) fn group(events: u64, fill: impl FnOnce(&mut Changes)) -> CommitGroup {
    let (mut group, mut changes) = (CommitGroup::new(), Changes::default());
    fill(&mut changes);
    group.add("files", "*.log", events, &mut changes);
    group.deliver(StoreSink::NAME, events);
    group
}
