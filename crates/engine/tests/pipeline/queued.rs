//! Events that go through the store.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fishweir_engine::{Builder, Pipeline};
use fishweir_event::disk::LocalDisk;
use fishweir_event::source::Mode;
use fishweir_event::{Batch, FaultKind, NoticeKind};
use fishweir_store::{DestinationCounts, Filter, Read, Segments, StateReader, StoreReader};
use fishweir_test_support::eventually;
use tempfile::tempdir;

use crate::fakes::{Call, FakeSink, down, numbers, numbers_in, upto};

/// A pipeline in which each batch of ten events gets a segment of its own.
pub(crate) fn pipeline(dir: impl AsRef<Path>, end: u64) -> Builder {
    let builder = Pipeline::builder(dir.as_ref()).source(numbers(end));
    builder.segments_on(Arc::new(LocalDisk), 1).give_up_after(Duration::ZERO)
}

pub(crate) fn stored(dir: impl AsRef<Path>) -> Vec<u64> {
    let (mut reader, mut batch) = (StoreReader::open(dir, Filter::new()).unwrap(), Batch::new());
    let mut numbers = Vec::new();
    while reader.read(&mut batch).unwrap() == Read::Events {
        numbers.extend(numbers_in(&batch));
    }
    numbers
}

fn counts(dir: impl AsRef<Path>, destination: &str) -> DestinationCounts {
    StateReader::open(dir).unwrap().ledger().unwrap().destinations[destination]
}

#[test]
fn with_no_sink_events_are_kept_in_the_store() {
    let dir = tempdir().unwrap();
    let run = |end| Pipeline::builder(dir.path()).source(numbers(end)).run_to_end().unwrap().events;
    assert_eq!([run(35), run(35), run(60)], [35, 0, 25]);
    assert_eq!((stored(&dir), counts(&dir, "store").delivered), (upto(60), 60));
}

#[test]
fn every_destination_gets_every_event_and_then_the_segments_go() {
    let (dir, a, b) = (tempdir().unwrap(), FakeSink::default(), FakeSink::default());
    let report =
        pipeline(&dir, 100).named_sink("a", a.clone()).named_sink("b", b.clone()).run_to_end().unwrap();
    assert_eq!((a.numbers(), b.numbers(), report.events, report.queued), (upto(100), upto(100), 100, 0));
    assert_eq!(Segments::new(&dir).list().unwrap().len(), 1);
}

#[test]
fn a_new_destination_starts_at_the_end_and_what_the_store_kept_stays() {
    let (dir, a, b) = (tempdir().unwrap(), FakeSink::default(), FakeSink::default());
    pipeline(&dir, 20).run_to_end().unwrap();
    pipeline(&dir, 40).store().named_sink("a", a.clone()).run_to_end().unwrap();
    pipeline(&dir, 80).named_sink("a", a.clone()).named_sink("b", b.clone()).run_to_end().unwrap();
    assert_eq!((a.numbers(), b.numbers()), ((20..80).collect(), (40..80).collect()));
    assert_eq!(stored(&dir), (0..40).chain(70..80).collect::<Vec<_>>());
}

#[test]
fn a_dead_destination_holds_up_no_other_and_gets_its_queue_first_when_it_is_back() {
    let (dir, a, b) = (tempdir().unwrap(), FakeSink::default(), down());
    let error =
        pipeline(&dir, 50).named_sink("a", a.clone()).named_sink("b", b.clone()).run_to_end().unwrap_err();
    assert_eq!((error.subject(), error.report().unwrap().queued, a.numbers()), ("b", 50, upto(50)));

    let without = pipeline(&dir, 70).named_sink("a", a.clone()).named_sink("c", FakeSink::default());
    let notices = without.run_to_end().unwrap().notices;
    assert_eq!(notices[0].to_string(), "b: is no destination of this run; 50 events stay queued for it");

    pipeline(&dir, 90).named_sink("b", b.clone().recovered()).run_to_end().unwrap();
    assert_eq!(b.numbers(), (0..50).chain(70..90).collect::<Vec<_>>());
    assert_eq!(counts(&dir, "b"), DestinationCounts { accepted: 70, delivered: 70, dropped: 0 });
    assert_eq!(stored(&dir), (80..90).collect::<Vec<_>>());

    pipeline(&dir, 100).named_sink("b", b.clone()).run_to_end().unwrap();
    assert_eq!((b.numbers().len(), stored(&dir)), (80, (80..90).collect()), "with no queue it goes direct");
}

#[test]
fn input_that_cannot_be_read_again_is_queued_in_full_when_its_sink_is_down() {
    let (dir, sink, mut source) = (tempdir().unwrap(), down(), numbers(500));
    source.replayable = false;
    let builder = Pipeline::builder(dir.path()).source(source).sink(sink.clone()).memory_limit_bytes(8192);
    assert_eq!(builder.give_up_after(Duration::ZERO).run_to_end().unwrap_err().report().unwrap().queued, 500);
    pipeline(&dir, 500).sink(sink.clone().recovered()).run_to_end().unwrap();
    assert_eq!(sink.numbers(), upto(500));
}

#[test]
fn a_damaged_segment_costs_only_its_own_events_which_are_counted() {
    let (dir, sink) = (tempdir().unwrap(), down());
    pipeline(&dir, 30).store().sink(sink.clone()).run_to_end().unwrap_err();
    let folder =
        std::fs::read_dir(&dir).unwrap().map(|it| it.unwrap().path()).find(|it| it.is_dir()).unwrap();
    std::fs::write(folder.join(format!("{:020}.seg", 10)), "not a frame").unwrap();
    let report = pipeline(&dir, 30).sink(sink.clone().recovered()).run_to_end().unwrap();
    assert_eq!(sink.numbers(), (0..10).chain(20..30).collect::<Vec<_>>());
    assert_eq!(report.notice_count(NoticeKind::Lost), 1);
    assert_eq!(counts(&dir, "fake"), DestinationCounts { accepted: 30, delivered: 20, dropped: 10 });
}

#[test]
fn a_pipeline_ends_when_its_last_destination_has_closed_and_no_sooner() {
    let closed = || FakeSink::default().broken(Call::Write, FaultKind::Closed);
    let (dir, open) = (tempdir().unwrap(), FakeSink::default());
    let running = pipeline(&dir, 30).named_sink("a", closed()).named_sink("b", open.clone()).spawn().unwrap();
    eventually(|| running.status().committed.output_closed && open.numbers() == upto(30));
    assert!(!running.wait_timeout(Duration::from_millis(10)));
    drop(running);
    let open = open.broken(Call::Write, FaultKind::Closed);
    let running = pipeline(&dir, 60).named_sink("a", closed()).named_sink("b", open).spawn().unwrap();
    assert!(running.wait().unwrap().output_closed);
}

#[test]
fn a_consumer_can_pull_beside_a_sink() {
    let (dir, sink) = (tempdir().unwrap(), FakeSink::default());
    let mut pull = pipeline(&dir, 50).sink(sink.clone()).pull(Mode::ToEnd).unwrap();
    let mut pulled = Vec::new();
    while let Ok(delivery) = pull.recv() {
        pulled.extend(numbers_in(&delivery));
        delivery.ack();
    }
    assert_eq!((pull.finish().unwrap().queued, pulled, sink.numbers()), (0, upto(50), upto(50)));
}
