//! Sinks and sources that fail, panic or hang.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use fishweir_engine::{ErrorKind, Pipeline};
use fishweir_event::sink::Flushed;
use fishweir_event::source::{Flow, Turn};
use fishweir_event::{Batch, Fault, FaultKind, NoticeKind, Sink, sink};
use fishweir_test_support::eventually;
use tempfile::tempdir;

use crate::fakes::{Call, FakeSink, Scripted, down, numbers, upto};

const CALLS: [Call; 4] = [Call::Open, Call::Write, Call::Flush, Call::Sync];

#[test]
fn a_sink_that_fails_every_third_call_still_gets_each_event_once_with_one_notice() {
    for call in [Call::Write, Call::Flush, Call::Sync] {
        let (dir, mut made) = (tempdir().unwrap(), 0);
        let sink = FakeSink::default().failing(move |now| {
            made += usize::from(now == call);
            (now == call && made % 3 == 0).then_some(FaultKind::Temporary)
        });
        let builder = Pipeline::builder(dir.path()).source(numbers(200)).sink(sink.clone());
        let report = builder.memory_limit_bytes(4096).run_to_end().unwrap();
        assert_eq!(sink.numbers(), upto(200), "{call:?}");
        assert!(sink.count(Call::Open) > 1 && !report.has_failures());
        assert_eq!(report.notices.iter().filter(|it| it.message.contains("trying again")).count(), 1);
    }
}

#[test]
fn a_run_to_the_end_gives_up_on_a_dead_sink_and_the_next_run_has_everything() {
    for call in CALLS {
        let (dir, sink) = (tempdir().unwrap(), FakeSink::default().broken(call, FaultKind::Temporary));
        let build = || Pipeline::builder(dir.path()).source(numbers(50)).sink(sink.clone());
        let error = build().give_up_after(Duration::from_millis(30)).run_to_end().unwrap_err();
        assert!(error.to_string().starts_with(&format!("fake: {call:?} failed; gave up")), "{error}");
        assert_eq!((error.kind(), error.report().unwrap().events), (ErrorKind::Failure, 0));
        sink.clone().recovered();
        build().run_to_end().unwrap();
        assert_eq!(sink.numbers(), upto(50));
    }
}

#[test]
fn a_following_pipeline_outlasts_an_outage_within_its_memory_limit() {
    let (dir, sink) = (tempdir().unwrap(), down());
    let mut source = numbers(20_000);
    (source.per_batch, source.width) = (100, 1000);
    let read = source.next.clone();
    let builder = Pipeline::builder(dir.path()).source(source).sink(sink.clone());
    let pipeline = builder.memory_limit_bytes(1 << 20).give_up_after(Duration::ZERO).spawn().unwrap();
    eventually(|| sink.count(Call::Write) > 3 && pipeline.status().memory_bytes >= 1 << 20);
    assert!(read.load(Ordering::SeqCst) <= 1100);
    sink.clone().recovered();
    eventually(|| {
        let status = pipeline.status();
        assert!(status.memory_bytes < (1 << 20) + 200_000);
        status.committed.events == 20_000
    });
    let report = pipeline.shutdown().unwrap();
    assert_eq!((report.notice_count(NoticeKind::Failed), report.notice_count(NoticeKind::Note)), (1, 1));
    assert_eq!(sink.numbers(), upto(20_000));
}

#[test]
fn a_batch_larger_than_the_memory_limit_gets_through() {
    let (dir, sink, mut source) = (tempdir().unwrap(), FakeSink::default(), numbers(3));
    (source.per_batch, source.width) = (1, 10 << 20);
    let builder = Pipeline::builder(dir.path()).source(source).sink(sink.clone());
    builder.memory_limit_bytes(1 << 20).run_to_end().unwrap();
    assert_eq!(sink.numbers(), upto(3));
}

#[test]
fn shutdown_is_obeyed_while_a_sink_is_failing() {
    for call in CALLS {
        let (dir, sink) = (tempdir().unwrap(), FakeSink::default().broken(call, FaultKind::Temporary));
        let builder = Pipeline::builder(dir.path()).source(numbers(1 << 40)).sink(sink.clone());
        let pipeline = builder.memory_limit_bytes(4096).shutdown_timeout(Duration::MAX).spawn().unwrap();
        eventually(|| sink.count(call) > 1);
        let report = pipeline.shutdown().unwrap();
        assert!(report.events == 0 && report.has_failures());
    }
}

#[test]
fn shutdown_leaves_behind_a_sink_that_never_returns() {
    let dir = tempdir().unwrap();
    let ((entered, has_entered), (_release, released)) =
        (crossbeam_channel::unbounded(), crossbeam_channel::unbounded::<()>());
    let stuck = sink::from_fn(move |_| {
        entered.send(()).unwrap();
        Ok(released.recv()?)
    });
    let builder = Pipeline::builder(dir.path()).source(numbers(5)).sink(stuck);
    let pipeline = builder.shutdown_timeout(Duration::from_millis(20)).spawn().unwrap();
    has_entered.recv().unwrap();
    assert!(pipeline.shutdown().unwrap_err().to_string().starts_with("sink: did not stop within"));
}

#[test]
fn each_lasting_kind_of_fault_ends_the_run_in_its_own_way() {
    let run = |kind| {
        let (dir, sink) = (tempdir().unwrap(), FakeSink::default().broken(Call::Write, kind));
        Pipeline::builder(dir.path()).source(numbers(1 << 40)).sink(sink).spawn().unwrap().wait()
    };
    let closed = run(FaultKind::Closed).unwrap();
    assert!(closed.output_closed && closed.notices.is_empty() && closed.events == 0);
    assert_eq!(run(FaultKind::Config).unwrap_err().kind(), ErrorKind::Config);
    assert_eq!(run(FaultKind::Fatal).unwrap_err().kind(), ErrorKind::Failure);
}

#[test]
fn a_source_that_fails_or_panics_is_an_error_and_the_others_go_on() {
    let ways: [fn() -> Fault; 3] = [
        || Fault::new(FaultKind::Fatal, "broken"),
        || Fault::new(FaultKind::Temporary, "broken"),
        || panic!("broken"),
    ];
    for way in ways {
        let (dir, sink) = (tempdir().unwrap(), FakeSink::default());
        let builder =
            Pipeline::builder(dir.path()).source(Scripted(move |_: Turn<'_>| Err::<Flow, _>(way())));
        let builder = builder.source(numbers(40)).sink(sink.clone()).give_up_after(Duration::from_millis(20));
        let error = builder.run_to_end().unwrap_err();
        assert!(error.subject() == "scripted" && error.to_string().contains("broken"), "{error}");
        assert_eq!(sink.numbers(), upto(40));
    }
}

struct PanicsInSync;

impl Sink for PanicsInSync {
    fn write(&mut self, _: &Batch) -> Result<(), Fault> {
        Ok(())
    }

    fn flush(&mut self) -> Result<Flushed, Fault> {
        Ok(Flushed { mark: Vec::new(), sync: Some(Box::new(|| panic!("broken"))) })
    }
}

#[test]
fn a_sink_that_panics_is_an_error() {
    let sinks: [Box<dyn Sink>; 2] = [Box::new(sink::from_fn(|_| panic!("broken"))), Box::new(PanicsInSync)];
    for sink in sinks {
        let dir = tempdir().unwrap();
        let pipeline =
            Pipeline::builder(dir.path()).source(numbers(1 << 40)).boxed_sink(sink).spawn().unwrap();
        assert_eq!(pipeline.wait().unwrap_err().to_string(), "sink: panicked: broken");
    }
}

#[test]
fn a_failing_source_that_agrees_to_stop_is_not_said_to_work_again() {
    let (dir, polls) = (tempdir().unwrap(), Arc::new(AtomicUsize::new(0)));
    let counted = polls.clone();
    let source = Scripted(move |turn: Turn<'_>| {
        counted.fetch_add(1, Ordering::SeqCst);
        if turn.stopping { Ok(Flow::Done) } else { Err(Fault::new(FaultKind::Temporary, "unreachable")) }
    });
    let pipeline = Pipeline::builder(dir.path()).source(source).sink(FakeSink::default()).spawn().unwrap();
    eventually(|| polls.load(Ordering::SeqCst) > 1);
    let messages: Vec<_> = pipeline.shutdown().unwrap().notices.into_iter().map(|it| it.message).collect();
    assert_eq!(messages, ["unreachable; trying again"]);
}

#[test]
fn a_broken_connection_in_a_sink_is_tried_again_and_is_never_a_success() {
    let run = |mut failures: u64, give_up_after| {
        let sink = fishweir_event::sink::from_fn(move |_| {
            if failures > 0 {
                failures -= 1;
                Err(std::io::Error::from(std::io::ErrorKind::BrokenPipe))?;
            }
            Ok(())
        });
        let dir = tempdir().unwrap();
        Pipeline::builder(dir.path()).source(numbers(80)).sink(sink).give_up_after(give_up_after).run_to_end()
    };
    let report = run(1, Duration::MAX).unwrap();
    assert_eq!((report.events, report.output_closed), (80, false));
    assert!(run(u64::MAX, Duration::ZERO).unwrap_err().to_string().contains("broken pipe"));
}
