//! The embedder sends its own events.

use std::sync::Arc;
use std::task::Waker;

use fishweir_engine::{Pipeline, Push, PushError, Pusher};
use fishweir_event::source::{Allowance, Mode, Start, Turn};
use fishweir_event::{
    Batch, Changes, FieldEntry, Metadata, Now, Receipt, Source, StreamId, Timestamp, Verdict,
};
use fishweir_store::{Filter, Read, StoreReader};
use tempfile::tempdir;

use crate::fakes::{FakeSink, numbers_in, upto};
use crate::queued::stored;

pub(crate) fn push() -> (Push, Pusher) {
    Push::new(Metadata::new("web1", "orders", "app"))
}

/// Sends numbers from 0 until the queue is full, and returns how many it took.
pub(crate) fn fill(pusher: &Pusher) -> u64 {
    (0..).take_while(|number| pusher.try_send(format!("{number:10000}")).is_ok()).count() as u64
}

#[test]
fn flushed_events_are_in_the_store_and_shutdown_delivers_the_rest() {
    let (dir, sink, (source, pusher)) = (tempdir().unwrap(), FakeSink::default(), push());
    let pipeline = Pipeline::builder(dir.path()).source(source).sink(sink.clone()).spawn().unwrap();
    (0..10).for_each(|number| pusher.send(number.to_string()).unwrap());
    pusher.flush().unwrap();
    assert_eq!(stored(&dir), upto(10));
    (10..20).for_each(|number| pusher.send(number.to_string()).unwrap());
    pipeline.shutdown().unwrap();
    assert_eq!(sink.numbers(), upto(20));
    assert_eq!((pusher.send("20"), pusher.flush()), (Err(PushError::Closed), Err(PushError::Closed)));
}

#[test]
fn the_errors_for_a_shared_name_give_advice_that_works() {
    let (dir, closure) = (tempdir().unwrap(), || fishweir_event::sink::from_fn(|_| Ok(())));
    let builder = || Pipeline::builder(dir.path()).source(push().0).sink(closure());
    assert!(builder().source(push().0).run_to_end().unwrap_err().to_string().contains("`Push::named`"));
    assert!(builder().sink(closure()).run_to_end().unwrap_err().to_string().contains("`named_sink`"));

    let (source, pusher) = push();
    pusher.send("0").unwrap();
    drop(pusher);
    let both = builder().source(source.named("audit")).named_sink("second", closure());
    assert_eq!(both.run_to_end().unwrap().events, 1);
}

#[test]
fn senders_wait_for_room_and_the_run_ends_with_the_last_of_them() {
    let (dir, (source, pusher)) = (tempdir().unwrap(), push());
    for thread in 0..4 {
        let pusher = pusher.clone();
        let texts = (thread * 2000..(thread + 1) * 2000).map(|number| format!("{number:1000}"));
        std::thread::spawn(move || texts.for_each(|text| pusher.send(text).unwrap()));
    }
    drop(pusher);
    Pipeline::builder(dir.path()).source(source).memory_limit_bytes(1).run_to_end().unwrap();
    let mut numbers = stored(&dir);
    numbers.sort_unstable();
    assert_eq!(numbers, upto(8000));
}

#[test]
fn a_full_queue_refuses_and_a_receipt_hears_that_its_events_were_never_committed() {
    let (source, pusher) = push();
    let (sender, verdicts) = crossbeam_channel::unbounded();
    let receipt = Receipt::new(move |verdict| sender.send(verdict).unwrap());
    pusher.try_send_batch(&Batch::new(), Some(receipt)).unwrap();
    assert_eq!(pusher.send(vec![b'x'; 33 << 20]), Err(PushError::TooLarge));
    assert_eq!((0..3000).find_map(|_| pusher.try_send([b'x'; 1000]).err()), Some(PushError::Full));
    assert!(verdicts.is_empty());
    drop(source);
    assert_eq!(verdicts.try_recv(), Ok(Verdict::Failed));
}

#[test]
fn a_small_allowance_splits_a_batch_and_its_receipt_goes_with_the_last_part() {
    let ((mut source, pusher), mut sent) = (push(), Batch::new());
    source.open(Start::new(Mode::Follow, Waker::noop().clone())).unwrap();
    for host in ["a", "b", "c"] {
        sent.begin_run(StreamId::from_name(host), Arc::new(Metadata::new(host, "hec", "app")));
        sent.push(7, Timestamp::from_nanos(5), host.as_bytes());
        let (name, value) = (sent.append(b"of"), sent.append(host.as_bytes()));
        sent.push_field(FieldEntry { name, value, is_json: false });
    }
    pusher.send_batch(&sent, Some(Receipt::new(|_| {}))).unwrap();
    let describe = |batch: &Batch| {
        let events = batch.events();
        events
            .map(|it| format!("{} {} {} {:?}", it.id(), it.time(), it.metadata().host, it.field("of")))
            .collect::<Vec<_>>()
    };
    for (part, receipts) in [(0..2, 0), (2..3, 1)] {
        let (mut batch, mut changes) = (Batch::new(), Changes::default());
        let mut turn = Turn::new(Now::default(), &mut batch, &mut changes);
        turn.allowance = Allowance { events: 2, ..Allowance::FULL };
        source.poll(turn).unwrap();
        assert_eq!((&describe(&batch)[..], changes.receipts.len()), (&describe(&sent)[part], receipts));
    }
}

#[test]
fn nothing_is_acknowledged_into_a_file_that_has_been_deleted() {
    for (deleted, is_kept) in [
        ("segments/00000000000000000000.seg", true),
        ("segments", true),
        ("state.db-wal", false),
        ("", false),
    ] {
        let (dir, (source, pusher)) = (tempdir().unwrap(), Push::new(Metadata::new("web1", "app", "app")));
        let pipeline = Pipeline::builder(dir.path()).source(source).spawn().unwrap();
        pusher.send("1").and_then(|()| pusher.flush()).unwrap();
        let path = dir.path().join(deleted);
        std::fs::remove_file(&path).or_else(|_| std::fs::remove_dir_all(&path)).unwrap();
        assert_eq!(pusher.send("2").and_then(|()| pusher.flush()).is_ok(), is_kept, "{deleted}");
        match pipeline.shutdown() {
            Ok(_) => {
                let (mut reader, mut batch) = (StoreReader::open(&dir, Filter::new()).unwrap(), Batch::new());
                assert!(matches!(reader.read(&mut batch).unwrap(), Read::Damage(lost) if lost.events == 1));
                assert_eq!((reader.read(&mut batch).unwrap(), numbers_in(&batch)), (Read::Events, vec![2]));
            }
            Err(error) => assert!(!is_kept && error.to_string().contains("while it was in use"), "{error}"),
        }
    }
}
