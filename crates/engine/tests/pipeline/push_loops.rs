//! Pushes that come from the threads of a pipeline.

use std::sync::{Arc, Barrier};

use crossbeam_channel::unbounded;
use fishweir_engine::{NewEvent, Pipeline, PushError, Pusher};
use fishweir_event::source::{Flow, Start, Turn};
use fishweir_event::{Batch, Edit, Fault, NoticeKind, Source, sink, threads};
use tempfile::tempdir;

use crate::fakes::{numbers, upto};
use crate::push::{fill, push};
use crate::queued::stored;

#[test]
fn a_pipelines_own_threads_are_turned_away_and_counted() {
    let (dir, (source, pusher), (sender, results)) = (tempdir().unwrap(), push(), unbounded());
    let own = pusher.clone();
    let push_back = move || {
        let sends = [own.send("1"), own.try_send("2"), own.send_event(&NewEvent::new("3"))];
        sender.send((sends, own.send_batch(&Batch::new(), None), own.flush())).unwrap();
    };
    let in_edit = push_back.clone();
    let sink = sink::from_fn(move |_| {
        push_back();
        threads::spawn("uploader", push_back.clone())?.join().unwrap();
        Ok(())
    });
    let builder = Pipeline::builder(dir.path()).source(source).sink(sink).edit(move |_| {
        in_edit();
        Edit::Keep
    });
    let pipeline = builder.spawn().unwrap();
    pusher.send("0").unwrap();
    let refused = Err(PushError::Loop);
    assert_eq!(results.iter().take(3).collect::<Vec<_>>(), [([refused; 3], refused, refused); 3]);

    let entered = pipeline.owner().enter();
    assert_eq!(pusher.send("4"), refused);
    drop(entered);
    assert_eq!(pusher.flush(), Ok(()));
    let report = pipeline.shutdown().unwrap();
    assert_eq!((report.events, pusher.turned_away(), report.notice_count(NoticeKind::Skipped)), (1, 10, 1));
}

#[test]
fn a_source_that_is_opened_before_the_push_source_does_not_wait_for_it() {
    struct LogsInOpen(Pusher);
    impl Source for LogsInOpen {
        fn name(&self) -> &str {
            "first"
        }

        fn open(&mut self, _: Start) -> Result<(), Fault> {
            assert_eq!(
                (self.0.send("opening"), self.0.flush()),
                (Err(PushError::Loop), Err(PushError::Loop))
            );
            Ok(())
        }

        fn poll(&mut self, _: Turn<'_>) -> Result<Flow, Fault> {
            Ok(Flow::Done)
        }
    }
    let (dir, (source, pusher)) = (tempdir().unwrap(), push());
    let count = fill(&pusher);
    let report = Pipeline::builder(dir.path()).source(LogsInOpen(pusher)).source(source).run_to_end();
    assert_eq!(report.unwrap().events, count);
}

#[test]
fn a_sink_pushes_into_another_pipeline_and_waits_for_it() {
    let (dirs, (source, pusher)) = ([(); 2].map(|()| tempdir().unwrap()), push());
    let second = Pipeline::builder(dirs[1].path()).source(source).spawn().unwrap();
    // Each batch fills the queue, so the flush has to wait for room too.
    let mut wide = numbers(30);
    wide.width = 300_000;
    let sink = sink::from_fn(move |batch| {
        pusher.send_batch(batch, None)?;
        Ok(pusher.flush()?)
    });
    Pipeline::builder(dirs[0].path()).source(wide).sink(sink).run_to_end().unwrap();
    assert_eq!(second.wait().unwrap().events, 30);
    assert_eq!(stored(&dirs[1]), upto(30));
}

#[test]
fn of_two_pipelines_that_would_wait_for_each_other_one_is_refused() {
    let ((a, to_a), (b, to_b), dirs) = (push(), push(), [(); 2].map(|()| tempdir().unwrap()));
    let (both_are_busy, (sender, results)) = (Arc::new(Barrier::new(2)), unbounded());
    let start = |source, other: &Pusher, dir: &tempfile::TempDir| {
        let (other, both_are_busy, sender) = (other.clone(), both_are_busy.clone(), sender.clone());
        let builder = Pipeline::builder(dir.path()).boxed_source(source).edit(move |_| {
            both_are_busy.wait();
            sender.send(other.flush()).unwrap();
            Edit::Keep
        });
        builder.spawn().unwrap()
    };
    let _pipelines = [start(Box::new(a), &to_b, &dirs[0]), start(Box::new(b), &to_a, &dirs[1])];
    to_a.send("1").and_then(|()| to_b.send("2")).unwrap();
    assert_eq!(results.iter().take(2).collect::<Vec<_>>(), [Err(PushError::Loop), Ok(())]);
}
