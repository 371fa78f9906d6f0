//! Destinations that take only some of the events.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fishweir_conditions::Selector;
use fishweir_engine::{Builder, ErrorKind, Pipeline, prune};
use fishweir_event::disk::LocalDisk;
use fishweir_event::source::{Flow, Mode, Turn};
use fishweir_event::{Batch, Fault, FaultKind, Metadata, Receipt, StreamId, Verdict, sink};
use fishweir_governor::{Retention, TransferSettings, WhenFull};
use fishweir_store::{Ledger, Segments, StateReader, repair, verify};
use parking_lot::Mutex;
use tempfile::tempdir;

use crate::fakes::{Call, FakeSink, Scripted, down, numbers, numbers_in, upto};
use crate::limits::{Fixture, capped, queued};
use crate::queued::{pipeline, stored};

const MINUTE: Duration = Duration::from_secs(60);

/// Takes the numbers whose last digit is one of `digits`.
pub(crate) fn ending_in(digits: &str) -> Selector {
    Selector {
        sources: Vec::new(),
        condition: Some(format!("message regexp '[{digits}] *$'").parse().unwrap()),
    }
}

fn from(source: &str) -> Selector {
    Selector { sources: vec![source.to_owned()], condition: None }
}

fn those(numbers: std::ops::Range<u64>, digits: &str) -> Vec<u64> {
    numbers.filter(|number| digits.contains(&(number % 10).to_string())).collect()
}

fn routed(builder: Builder, name: &str, sink: &FakeSink, digits: &str) -> Builder {
    builder.named_sink(name, sink.clone()).route(name, ending_in(digits))
}

/// Read, delivered, queued, dropped and unrouted.
#[track_caller]
fn totals(ledger: &Ledger) -> [u64; 5] {
    let it = ledger.totals();
    assert_eq!(it.read, it.delivered + it.queued + it.dropped + it.filtered + it.unrouted, "{ledger:?}");
    [it.read, it.delivered, it.queued, it.dropped, it.unrouted]
}

fn ledger(dir: impl AsRef<Path>) -> Ledger {
    StateReader::open(dir).unwrap().ledger().unwrap()
}

fn queue_folder(dir: impl AsRef<Path>, name: &str) -> PathBuf {
    let is_its =
        |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().starts_with(&format!("queue-{name}-"));
    fs::read_dir(dir).unwrap().map(|it| it.unwrap().path()).find(is_its).unwrap()
}

#[test]
fn each_destination_gets_its_own_events_and_otherwise_gets_the_rest() {
    let (dir, [a, b, rest, all]) = (tempdir().unwrap(), [(); 4].map(|()| FakeSink::default()));
    let builder = routed(routed(pipeline(&dir, 100), "a", &a, "012"), "b", &b, "23");
    let builder = builder.store().route("store", ending_in("4")).named_sink("all", all.clone());
    let report = builder.named_sink("rest", rest.clone()).route_otherwise("rest").run_to_end().unwrap();
    let got = [a.numbers(), b.numbers(), stored(&dir), rest.numbers()];
    assert_eq!(got, ["012", "23", "4", "56789"].map(|digits| those(0..100, digits)));
    assert_eq!((all.numbers(), report.events, report.unrouted), (upto(100), 100, 0));
    let ledger = ledger(&dir);
    assert_eq!(totals(&ledger), [100, 100, 0, 0, 0]);
    let delivered = ["a", "b", "store", "rest", "all"].map(|name| ledger.destinations[name].delivered);
    assert_eq!(delivered, [30, 20, 10, 50, 100]);
}

#[test]
fn large_batches_are_shared_whole_or_split_alike() {
    let (dir, [a, b, c], mut source) =
        (tempdir().unwrap(), [(); 3].map(|()| FakeSink::default()), numbers(20_000));
    (source.per_batch, source.width) = (2000, 100);
    let builder = routed(Pipeline::builder(dir.path()).source(source), "a", &a, "0-9");
    let builder = routed(builder, "b", &b, "3").named_sink("c", c.clone()).route("c", from("numbers"));
    builder.run_to_end().unwrap();
    assert_eq!([a.numbers(), b.numbers(), c.numbers()], [upto(20_000), those(0..20_000, "3"), upto(20_000)]);
    assert_eq!(totals(&ledger(&dir)), [20_000, 20_000, 0, 0, 0]);
}

#[test]
fn an_only_destination_needs_no_queue_and_what_it_does_not_take_is_unrouted() {
    let (dir, sink) = (tempdir().unwrap(), FakeSink::default());
    let report = routed(pipeline(&dir, 100), "a", &sink, "7").run_to_end().unwrap();
    assert_eq!((sink.numbers(), report.events, report.unrouted), (those(0..100, "7"), 10, 90));
    assert!(fs::read_dir(&dir).unwrap().all(|entry| entry.unwrap().path().is_file()));

    pipeline(&dir, 200).route("store", ending_in("12")).run_to_end().unwrap();
    assert_eq!(stored(&dir), those(100..200, "12"));

    let mut pull = pipeline(&dir, 300).route("pull", ending_in("0")).pull(Mode::ToEnd).unwrap();
    let mut pulled = Vec::new();
    while let Ok(delivery) = pull.recv() {
        pulled.extend(numbers_in(&delivery));
        delivery.ack();
    }
    assert_eq!((pull.finish().unwrap().unrouted, pulled), (90, those(200..300, "0")));
    assert_eq!(totals(&ledger(&dir)), [300, 40, 0, 0, 260]);
}

#[test]
fn a_route_that_names_nothing_is_refused_before_anything_is_made() {
    let dir = tempdir().unwrap();
    let state = dir.path().join("state");
    let with_sink = || pipeline(&state, 1).sink(FakeSink::default());
    for (builder, words) in [
        (with_sink().route("fak", ending_in("1")), "fak: has a route, but the destinations are [\"fake\"]"),
        (with_sink().route_otherwise("store"), "store: has a route"),
        (with_sink().route("fake", from("number")), "names the source \"number\", but the inputs are"),
    ] {
        let error = builder.run_to_end().unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(words), "{error}");
    }
    assert!(!state.exists());
}

#[test]
fn changing_a_route_neither_routes_again_nor_strands_nor_reorders_what_is_queued() {
    let (dir, a, b) = (tempdir().unwrap(), down(), FakeSink::default());
    let with_b = |end| pipeline(&dir, end).named_sink("b", b.clone());
    with_b(20).named_sink("a", a.clone()).run_to_end().unwrap_err();
    routed(with_b(40), "a", &a, "1").run_to_end().unwrap_err();
    routed(with_b(60), "a", &a, "2").run_to_end().unwrap_err();
    let notices = with_b(80).run_to_end().unwrap().notices;
    assert_eq!(notices[0].to_string(), "a: is no destination of this run; 24 events stay queued for it");
    with_b(100).named_sink("a", a.clone()).run_to_end().unwrap_err();
    assert_eq!(totals(&ledger(&dir)), [100, 56, 44, 0, 0]);

    with_b(110).named_sink("a", a.clone().recovered()).run_to_end().unwrap();
    with_b(120).named_sink("a", a.clone()).run_to_end().unwrap();
    assert_eq!(a.numbers(), [upto(20), vec![21, 31, 42, 52], (80..120).collect()].concat());
    assert_eq!((b.numbers(), totals(&ledger(&dir))), (upto(120), [120, 120, 0, 0, 0]));
    assert!(
        Segments::new(&dir).routed("a").list().unwrap().is_empty(),
        "a queue that is out of use is emptied"
    );
}

#[test]
fn an_event_is_queued_once_however_many_destinations_wait_for_it() {
    let (dir, a, b, c) = (tempdir().unwrap(), down(), down(), down());
    let run = || {
        routed(routed(routed(pipeline(&dir, 100), "a", &a, "012"), "b", &b, "23"), "c", &c, "34").run_to_end()
    };
    let mut queued = vec![run().unwrap_err().report().unwrap().queued];
    for sink in [&b, &a] {
        sink.clone().recovered();
        queued.push(run().unwrap_err().report().unwrap().queued);
    }
    assert_eq!(queued, [50, 50, 20]);
    let pruned = prune(&dir, Retention::default(), &["c".to_owned()]).unwrap();
    assert_eq!((pruned.dropped_events, pruned.stored_events, pruned.waiting), (20, 0, Vec::new()));
    assert_eq!(totals(&ledger(&dir)), [100, 30, 0, 20, 50]);
}

#[test]
fn a_destination_that_is_down_holds_and_is_limited_by_only_its_own_events() {
    let (fixture, rare, rest) = (Fixture::new(), down(), FakeSink::default());
    let builder = routed(queued(3000, 50), "rare", &rare, "0").named_sink("rest", rest.clone());
    let builder = builder.route_otherwise("rest").queue(capped("600 events", WhenFull::Wait));
    let builder = builder.transfer_cache_of("rare", TransferSettings { limit: 320, resume_percent: 50 });
    let mut run = fixture.run(builder, Mode::Follow);
    run.until(MINUTE);
    let status = run.monitor.status();
    assert_eq!((totals(&status.ledger), rest.numbers().len()), ([3000, 2700, 300, 0, 0], 2700));
    assert!(!status.safeguards.transfer_caches["rare"].is_full);
    rare.clone().recovered();
    run.until(MINUTE * 3);
    assert_eq!((rare.numbers(), totals(&run.monitor.status().ledger)[2]), (those(0..3000, "0"), 0));
}

#[test]
fn a_full_transfer_cache_stops_only_the_sources_that_can_reach_its_destination() {
    let (fixture, a, b, mut other) = (Fixture::new(), down(), FakeSink::default(), numbers(500));
    other.name = "other";
    let builder = queued(500, 10).source(other).named_sink("a", a).named_sink("b", b.clone());
    let builder = builder.route("a", from("numbers")).route_otherwise("b");
    let builder = builder.transfer_cache_of("a", TransferSettings { limit: 30, resume_percent: 50 });
    let mut run = fixture.run(builder, Mode::Follow);
    run.until(MINUTE);
    assert_eq!((totals(&run.monitor.status().ledger), b.numbers()), ([530, 500, 30, 0, 0], upto(500)));
}

#[test]
fn a_full_queue_drops_the_oldest_events_of_the_longest_backlog() {
    let (fixture, rare, flood) = (Fixture::new(), down(), down());
    let builder = routed(queued(1000, 10), "rare", &rare, "0").named_sink("flood", flood.clone());
    let builder = builder.route_otherwise("flood").queue(capped("320 events", WhenFull::DropOldest));
    let mut run = fixture.run(builder.memory_limit_bytes(1), Mode::Follow);
    run.until(MINUTE);
    let _recovered = (rare.clone().recovered(), flood.clone().recovered());
    run.until(MINUTE * 3);
    let (ledger, kept) = (run.monitor.status().ledger, flood.numbers().len() as u64);
    assert!(kept < 320 && flood.numbers().last() == Some(&999), "{kept}");
    assert_eq!((rare.numbers(), ledger.destinations["flood"].dropped), (those(0..1000, "0"), 900 - kept));
    assert_eq!(totals(&ledger), [1000, 100 + kept, 0, 900 - kept, 0]);
}

#[test]
fn the_store_does_not_give_way_to_events_that_a_route_may_not_have_forwarded() {
    let (fixture, sink) = (Fixture::new(), FakeSink::default());
    let builder =
        routed(queued(1000, 10), "a", &sink, "0").store().queue(capped("200 events", WhenFull::Wait));
    let mut run = fixture.run(builder, Mode::Follow);
    run.until(MINUTE);
    let read = totals(&run.monitor.status().ledger)[0];
    assert!((150..=200).contains(&read), "{read}");
    assert_eq!((fixture.stored(), sink.numbers()), (upto(read), those(0..read, "0")));
}

#[test]
fn a_sender_waits_for_the_destinations_of_its_own_events_and_for_no_other() {
    for (digits, is_held) in [("1", true), ("9", false)] {
        let (fixture, a, b) = (Fixture::new(), down(), FakeSink::default());
        let (verdict, mut is_sent) = (Arc::new(Mutex::new(None)), false);
        let heard = verdict.clone();
        let sender = Scripted(move |turn: Turn<'_>| {
            if !turn.allowance.is_none() && !std::mem::replace(&mut is_sent, true) {
                turn.batch.begin_run(StreamId(1), Arc::default());
                [b"1", b"2"].into_iter().for_each(|text| turn.batch.push(0, turn.now.wall, text));
                let heard = heard.clone();
                turn.changes.receipts.push(Receipt::new(move |verdict| *heard.lock() = Some(verdict)));
                turn.changes.awaits_delivery = true;
            }
            Ok(Flow::Idle(Duration::MAX))
        });
        let builder = routed(routed(queued(50, 10).source(sender), "a", &a, digits), "b", &b, "2");
        let mut run = fixture.run(builder, Mode::Follow);
        run.until(MINUTE);
        assert_eq!(*verdict.lock(), (!is_held).then_some(Verdict::Committed));
        a.clone().recovered();
        run.until(MINUTE * 3);
        assert_eq!(*verdict.lock(), Some(Verdict::Committed));
    }
}

#[test]
fn an_event_that_one_destination_rejects_is_its_dead_letter_and_counts_as_dropped_once() {
    let (dir, b) = (tempdir().unwrap(), FakeSink::default());
    let picky = sink::from_fn(|batch: &Batch| match numbers_in(batch).contains(&21) {
        true => Err(Fault::new(FaultKind::Rejected, "not that one")),
        false => Ok(()),
    });
    let builder = routed(pipeline(&dir, 50), "b", &b, "12").named_sink("a", picky).route("a", ending_in("1"));
    assert_eq!(builder.run_to_end().unwrap().dropped, 1);
    assert_eq!((b.numbers(), totals(&ledger(&dir))), (those(0..50, "12"), [50, 9, 0, 1, 40]));
    assert_eq!(fs::read_to_string(dir.path().join("dead-letters/a.jsonl")).unwrap().lines().count(), 1);
}

#[test]
fn an_event_that_is_too_large_for_the_store_is_dropped_only_for_its_own_destinations() {
    let (dir, [a, b, c]) = (tempdir().unwrap(), [(); 3].map(|()| FakeSink::default()));
    let source = Scripted(|turn: Turn<'_>| {
        for (number, host_bytes) in [(1, 1), (2, 65 << 20), (3, 1), (12, 1)] {
            turn.batch.begin_run(StreamId(1), Arc::new(Metadata::new("h".repeat(host_bytes), "test", "app")));
            turn.batch.push(number, turn.now.wall, number.to_string().as_bytes());
        }
        Ok(Flow::Done)
    });
    let builder = Pipeline::builder(dir.path()).source(source).without_feeds();
    routed(routed(routed(builder, "a", &a, "12"), "b", &b, "23"), "c", &c, "3").run_to_end().unwrap();
    assert_eq!([a.numbers(), b.numbers(), c.numbers()], [vec![1, 12], vec![3, 12], vec![3]]);
    let ledger = ledger(&dir);
    assert_eq!(["a", "b", "c"].map(|name| ledger.destinations[name].dropped), [1, 1, 0]);
    assert_eq!(totals(&ledger), [4, 3, 0, 1, 0]);
}

#[test]
fn a_route_queue_is_verified_and_survives_damage_and_a_repair() {
    let (dir, a, b) = (tempdir().unwrap(), down(), FakeSink::default());
    let run = || routed(routed(pipeline(&dir, 50), "a", &a, "01"), "b", &b, "2").run_to_end();
    run().unwrap_err();
    fs::write(queue_folder(&dir, "a").join(format!("{:020}.seg", 2)), "not a frame").unwrap();
    assert_eq!(verify(&dir).unwrap().lost_events(), 2);

    let mut database = fs::read(dir.path().join("state.db")).unwrap();
    let mark = b"fishweir:route:b";
    for at in 0..database.len() {
        if database[at..].starts_with(mark) {
            database[at + mark.len() + 2] ^= 1;
        }
    }
    fs::write(dir.path().join("state.db"), database).unwrap();
    assert!(repair(&dir).unwrap().is_some());
    let a = a.clone().recovered();
    // A repair keeps no sink's mark, so what the failed writes left is not cut away.
    a.lose_power();
    run().unwrap();
    assert_eq!((a.numbers(), b.numbers()), (vec![0, 1, 20, 21, 30, 31, 40, 41], those(0..50, "2")));
    assert_eq!(totals(&ledger(&dir)), [50, 13, 0, 2, 35]);
}

/// `tests/golden/routes` is what this pipeline left when both sinks were down. Once released it never changes.
#[test]
fn a_state_folder_with_route_queues_is_resumed() {
    fn copy(from: &Path, to: &Path) {
        fs::create_dir_all(to).unwrap();
        for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
            match entry.path().is_dir() {
                true => copy(&entry.path(), &to.join(entry.file_name())),
                false => drop(fs::copy(entry.path(), to.join(entry.file_name())).unwrap()),
            }
        }
    }
    let (dir, a, b) = (tempdir().unwrap(), FakeSink::default(), FakeSink::default());
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/routes");
    copy(&golden, dir.path());
    assert_eq!(totals(&ledger(&dir)), [20, 0, 6, 0, 14]);
    routed(routed(pipeline(&dir, 20), "a", &a, "01"), "b", &b, "12").run_to_end().unwrap();
    assert_eq!((a.numbers(), b.numbers()), (vec![0, 1, 10, 11], vec![1, 2, 11, 12]));
    assert_eq!(totals(&ledger(&dir)), [20, 6, 0, 0, 14]);
}

#[test]
fn a_destination_that_gets_no_events_costs_no_file_and_no_sync() {
    let (dir, a, b) = (tempdir().unwrap(), FakeSink::default(), FakeSink::default());
    let builder = routed(routed(pipeline(&dir, 50), "a", &a, "0-9"), "b", &b, "x");
    builder.segments_on(Arc::new(LocalDisk), 1 << 20).run_to_end().unwrap();
    assert_eq!((a.numbers(), b.count(Call::Sync)), (upto(50), 0));
    assert_eq!(fs::read_dir(&dir).unwrap().filter(|it| it.as_ref().unwrap().path().is_dir()).count(), 1);
}
