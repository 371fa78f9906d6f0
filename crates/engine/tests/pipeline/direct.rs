//! Sources that go straight to one sink, which does not fail.

use std::sync::Arc;
use std::time::Duration;

use fishweir_engine::{ErrorKind, Pipeline};
use fishweir_event::source::{Flow, Start, Turn};
use fishweir_event::{Checkpoint, Edit, Fault, Notice, NoticeKind, Source, StreamId, sink};
use fishweir_store::StateReader;
use fishweir_test_support::eventually;
use tempfile::tempdir;

use crate::fakes::{Call, FakeSink, Scripted, numbers, row, upto};

#[test]
fn a_second_run_delivers_only_what_is_new() {
    let (dir, sink) = (tempdir().unwrap(), FakeSink::default());
    let run =
        |end| Pipeline::builder(dir.path()).source(numbers(end)).sink(sink.clone()).run_to_end().unwrap();
    let report = run(95);
    assert_eq!((report.files, report.events, report.bytes, report.has_failures()), (1, 95, 760, false));
    assert_eq!(run(130).events, 35);
    assert_eq!(sink.numbers(), upto(130));
}

#[test]
fn a_run_with_nothing_new_neither_flushes_nor_syncs() {
    let (dir, sink) = (tempdir().unwrap(), FakeSink::default());
    let run = || Pipeline::builder(dir.path()).source(numbers(20)).sink(sink.clone()).run_to_end().unwrap();
    run();
    let before = (sink.count(Call::Flush), sink.count(Call::Sync));
    assert_eq!(run().files, 0);
    assert_eq!((sink.count(Call::Flush), sink.count(Call::Sync)), before);
}

#[test]
fn edits_apply_in_order_and_the_ledger_accounts_for_every_event() {
    let (dir, sink) = (tempdir().unwrap(), FakeSink::default());
    let report = Pipeline::builder(dir.path())
        .source(numbers(100))
        .edit(|event| if event.id().position < 97 { Edit::Drop } else { Edit::Keep })
        .edit(|event| Edit::Replace(format!("1{}", event.text()).into()))
        .sink(sink.clone())
        .run_to_end()
        .unwrap();
    assert_eq!((sink.numbers(), report.events, report.filtered), (vec![197, 198, 199], 3, 97));
    let totals = StateReader::open(&dir).unwrap().ledger().unwrap().totals();
    assert_eq!((totals.read, totals.delivered, totals.filtered, totals.queued), (100, 3, 97, 0));
}

#[test]
fn a_following_pipeline_shows_its_progress_and_stops_from_another_thread() {
    let dir = tempdir().unwrap();
    let pipeline =
        Pipeline::builder(dir.path()).source(numbers(25)).sink(FakeSink::default()).spawn().unwrap();
    eventually(|| pipeline.status().committed.events == 25 && pipeline.status().backlog_bytes == Some(0));
    assert_eq!((pipeline.status().read_bytes, pipeline.status().ledger.totals().delivered), (200, 25));
    assert_eq!(pipeline.offsets().unwrap().iter().map(|row| row.offset).collect::<Vec<_>>(), [25]);
    assert!(!pipeline.wait_timeout(Duration::ZERO));
    let (stopper, notices) = (pipeline.stopper(), pipeline.notices());
    std::thread::spawn(move || stopper.stop());
    assert_eq!(notices.count(), 0);
    assert!(pipeline.wait().unwrap().stopped);
}

#[test]
fn dropping_the_handle_commits_what_was_read_and_frees_the_state() {
    let (dir, sink) = (tempdir().unwrap(), FakeSink::default());
    let build = || Pipeline::builder(dir.path()).source(numbers(1 << 40)).sink(sink.clone());
    let pipeline = build().memory_limit_bytes(64 << 10).spawn().unwrap();
    eventually(|| pipeline.status().committed.events > 0);
    assert!(build().run_to_end().unwrap_err().to_string().contains("locked"));
    drop(pipeline);
    let delivered = StateReader::open(&dir).unwrap().ledger().unwrap().totals().delivered;
    assert_eq!(sink.numbers(), upto(delivered));
    assert!(build().spawn().is_ok());
}

/// Inputs that each give twenty batches of one event, which is the input's number.
struct Inputs(Vec<u32>, Arc<parking_lot::Mutex<Vec<std::path::PathBuf>>>);

impl Source for Inputs {
    fn name(&self) -> &str {
        "inputs"
    }

    fn inputs(&self) -> Vec<String> {
        (0..self.0.len()).map(|input| input.to_string()).collect()
    }

    fn merge(&mut self, other: Box<dyn Source>) -> bool {
        let other: Box<dyn std::any::Any> = other;
        other.downcast::<Self>().map(|other| self.0.extend(other.0)).is_ok()
    }

    fn open(&mut self, start: Start) -> Result<(), Fault> {
        *self.1.lock() = start.own_paths;
        Ok(())
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        if !turn.allowance.is_none() {
            turn.batch.push(0, turn.now.wall, turn.input.to_string().as_bytes());
            self.0[turn.input] += 1;
        }
        Ok(if self.0[turn.input] < 20 { Flow::More } else { Flow::Done })
    }
}

#[test]
fn merged_sources_take_turns_even_with_room_for_one_batch() {
    let (dir, sink, own_paths) = (tempdir().unwrap(), FakeSink::default(), Arc::default());
    let inputs = |count| Inputs(vec![0; count], Arc::clone(&own_paths));
    let builder = Pipeline::builder(dir.path()).source(inputs(2)).source(inputs(1));
    builder.sink(sink.clone()).memory_limit_bytes(1).run_to_end().unwrap();
    assert_eq!(sink.numbers(), [0, 1, 2].repeat(20));
    assert_eq!(*own_paths.lock(), [dir.path()]);
    let ledger = StateReader::open(&dir).unwrap().ledger().unwrap();
    assert_eq!(ledger.inputs.values().map(|input| input.read).collect::<Vec<_>>(), [20; 3]);
}

#[test]
fn clashing_names_are_configuration_errors_that_touch_no_disk() {
    let dir = tempdir().unwrap();
    let state = dir.path().join("state");
    let builder = || Pipeline::builder(&state).source(numbers(1));
    for wrong in [
        Pipeline::builder(&state),
        builder().source(numbers(1)),
        builder().sink(FakeSink::default()).sink(FakeSink::default()),
        builder().named_sink("store", FakeSink::default()),
    ] {
        assert_eq!(wrong.run_to_end().unwrap_err().kind(), ErrorKind::Config);
    }
    assert!(!state.exists());
}

#[test]
fn a_gap_is_recorded_and_an_overlap_is_refused() {
    let (dir, sink) = (tempdir().unwrap(), FakeSink::default());
    let mut ranges = [0..5, 8..10, 9..12].into_iter();
    let source = Scripted(move |turn: Turn<'_>| {
        let range = ranges.next().unwrap();
        turn.batch.push(range.start, turn.now.wall, range.start.to_string().as_bytes());
        let checkpoint = Checkpoint { stream: StreamId(1), range, row: row("a.log"), state: Vec::new() };
        turn.changes.checkpoints.push(checkpoint);
        Ok(Flow::More)
    });
    let error = Pipeline::builder(dir.path()).source(source).sink(sink.clone()).run_to_end().unwrap_err();
    assert!(error.to_string().contains("a.log: bytes 9..12"), "{error}");
    assert_eq!(sink.numbers(), [0, 8]);
    let stored = StateReader::open(&dir).unwrap().notices(10).unwrap();
    assert!(stored.iter().any(|it| it.notice.to_string() == "a.log: bytes 5..8 were passed over"));
}

#[test]
fn a_flood_of_notices_is_counted_in_full_and_kept_in_part() {
    let dir = tempdir().unwrap();
    let source = Scripted(|turn: Turn<'_>| {
        turn.changes.notices.extend((0..3000).map(|n| Notice::new(NoticeKind::Skipped, n, "binary")));
        turn.changes.notices.push(Notice::new(NoticeKind::Lost, "a.log", "deleted"));
        Ok(Flow::Done)
    });
    let pipeline =
        Pipeline::builder(dir.path()).source(source).sink(sink::from_fn(|_| Ok(()))).spawn().unwrap();
    let notices = pipeline.notices();
    let report = pipeline.wait().unwrap();
    assert_eq!((report.notice_count(NoticeKind::Skipped), report.notices.len()), (3000, 101));
    assert!(report.has_failures());
    let notices: Vec<_> = notices.collect();
    assert_eq!((notices.len(), notices.last().unwrap().kind), (1024, NoticeKind::Lost));
}
