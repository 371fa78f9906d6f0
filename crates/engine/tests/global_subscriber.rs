//! A program whose every log goes into a pipeline. A process has one global subscriber, so this is one test.
#![allow(clippy::unwrap_used)]

use std::sync::Once;

use crossbeam_channel::unbounded;
use fishweir_engine::{Pipeline, Push, PushLayer};
use fishweir_event::{Edit, Fault, FaultKind, Metadata, NoticeKind, sink};
use tracing_log::{LogTracer, log};
use tracing_subscriber::prelude::*;

#[test]
fn what_the_pipeline_logs_neither_blocks_it_nor_comes_back() {
    let (dir, (source, pusher)) =
        (tempfile::tempdir().unwrap(), Push::new(Metadata::new("web1", "app", "app")));
    let subscriber = tracing_subscriber::registry().with(PushLayer::new(pusher.clone()));
    tracing::subscriber::set_global_default(subscriber).unwrap();
    LogTracer::init().unwrap();

    let ((sender, delivered), mut has_failed) = (unbounded(), false);
    let sink = sink::from_fn(move |batch| {
        log::debug!("a request to the destination");
        if !std::mem::replace(&mut has_failed, true) {
            return Err(Fault::new(FaultKind::Temporary, "this makes the pipeline log a notice"));
        }
        for event in batch.events().filter(|event| event.bytes().len() < 1000) {
            let fields =
                event.fields().map(|(name, value)| format!(" {}={}", name.escape_ascii(), value.text()));
            sender.send(event.text().into_owned() + &fields.collect::<String>())?;
        }
        Ok(())
    });
    // The thread that would make room logs while the queue is full.
    let (first, (busy, is_busy), (full, is_full)) = (Once::new(), unbounded(), unbounded());
    let builder = Pipeline::builder(dir.path()).source(source).sink(sink).edit(move |_| {
        first.call_once(|| {
            busy.send(()).unwrap();
            is_full.recv().unwrap();
            tracing::warn!("on the intake's thread");
        });
        Edit::Keep
    });
    let pipeline = builder.spawn().unwrap();
    log::debug!(target: "shop", "one line");
    is_busy.recv().unwrap();
    let filling = std::iter::repeat_with(|| pusher.try_send([b'x'; 1000])).take_while(Result::is_ok).count();
    full.send(()).unwrap();
    pusher.flush().unwrap();
    assert_eq!(delivered.recv().unwrap(), "one line level=DEBUG target=shop");

    let report = pipeline.shutdown().unwrap();
    assert_eq!((report.events, report.dropped, delivered.len()), (1 + filling as u64, 0, 0));
    assert_eq!((report.notice_count(NoticeKind::Failed), report.notice_count(NoticeKind::Skipped)), (1, 1));
    assert!(pusher.turned_away() >= 5);
}
