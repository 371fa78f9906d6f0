//! The event queue limit, retention and the transfer cache.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fishweir_engine::{Builder, Pipeline, Push, PushError, Replay, prune};
use fishweir_event::disk::{LocalDisk, Space};
use fishweir_event::source::Mode;
use fishweir_event::{Batch, Metadata, NoticeKind, Timestamp};
use fishweir_governor::{Bytes, QueueSettings, Retention, TransferSettings, WhenFull};
use fishweir_store::{Filter, LogReader, MemoryState, Position, Read, Segments, StateReader, StoreSink};
use fishweir_test_support::disk::FaultyDisk;
use fishweir_test_support::eventually;
use tempfile::{TempDir, tempdir};

use crate::fakes::{FakeSink, down, numbers, numbers_in, upto};
use crate::queued::stored;
use crate::stepped::{Run, rng};

const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(86_400);
const POLICIES: [WhenFull; 3] = [WhenFull::Wait, WhenFull::DropNewest, WhenFull::DropOldest];

pub(crate) fn capped(limit: &str, when_full: WhenFull) -> QueueSettings {
    QueueSettings { limit: limit.parse().unwrap(), when_full, reserve: None }
}

/// A state in memory, with its segments in a real folder.
pub(crate) struct Fixture(TempDir, MemoryState);

impl Fixture {
    pub(crate) fn new() -> Self {
        // These runs sync thousands of times, which costs nothing in memory.
        Self(tempfile::tempdir_in("/dev/shm").or_else(|_| tempdir()).unwrap(), MemoryState::new().unwrap())
    }

    pub(crate) fn run(&self, builder: Builder, mode: Mode) -> Run {
        Run::with_state(builder.without_feeds(), mode, self.1.open(&self.0).unwrap())
    }

    pub(crate) fn stored(&self) -> Vec<u64> {
        let (mut reader, mut batch) = (LogReader::new(Segments::new(&self.0), Filter::new()), Batch::new());
        let end = Position::from_bytes(self.1.open(&self.0).unwrap().mark(StoreSink::NAME).unwrap());
        reader.set_end(end.unwrap()).unwrap();
        let next = || (reader.read(&mut batch).unwrap() == Read::Events).then(|| numbers_in(&batch));
        std::iter::from_fn(next).flatten().collect()
    }

    /// In whole blocks, as `du` counts.
    fn used_bytes(&self) -> u64 {
        Segments::new(&self.0).list().unwrap().iter().map(|it| it.size_bytes.next_multiple_of(4096)).sum()
    }
}

/// Events that go through the store, even to one sink.
pub(crate) fn queued(end: u64, per_batch: u64) -> Builder {
    let mut source = numbers(end);
    (source.replayable, source.per_batch) = (false, per_batch);
    Pipeline::builder("").source(source).memory_limit_bytes(16 << 10)
}

fn count_notices(run: &Run, words: &str) -> usize {
    run.monitor.status().committed.notices.iter().filter(|it| it.message.contains(words)).count()
}

#[test]
fn with_its_destination_down_and_ten_times_the_cap_offered_the_store_stays_under_it_and_shrinks_again() {
    const OFFERED: u64 = 4000;
    for when_full in POLICIES {
        let (fixture, sink, mut order) = (Fixture::new(), down(), rng(1));
        let mut source = numbers(OFFERED);
        (source.replayable, source.per_batch, source.width, source.is_noisy) = (false, 1000, 250, true);
        let builder = Pipeline::builder("").source(source).memory_limit_bytes(16 << 10);
        let builder = builder.sink(sink.clone()).queue(capped("64KiB", when_full));
        let mut run = fixture.run(builder, Mode::Follow);
        while run.now.monotonic < 10 * SECOND {
            assert!(run.step(&mut order) && fixture.used_bytes() <= 64 << 10, "{when_full}");
            run.balanced_totals();
        }
        let before = run.balanced_totals();
        assert!(before.queued > 0 && before.queued <= OFFERED / 10, "{when_full}: {before:?}");
        assert_eq!(before.read == OFFERED, when_full != WhenFull::Wait);
        assert!(count_notices(&run, "event queue full") > 0);

        sink.clone().recovered();
        run.until(60 * SECOND);
        let (after, delivered) = (run.balanced_totals(), sink.numbers());
        assert_eq!(
            (after.read, after.queued, after.delivered),
            (OFFERED, 0, delivered.len() as u64),
            "{when_full}"
        );
        assert_eq!(after.dropped, before.dropped, "{when_full}: what is dropped is counted at once");
        assert!(fixture.used_bytes() <= 16 << 10 && delivered.is_sorted_by(|a, b| a < b));
        match when_full {
            WhenFull::Wait => assert_eq!(delivered, upto(OFFERED)),
            WhenFull::DropNewest => assert_eq!(delivered, upto(before.queued)),
            _ => assert_eq!(delivered.last(), Some(&(OFFERED - 1))),
        }
        assert!(count_notices(&run, "event queue has room again") > 0);
    }
}

#[test]
fn the_ledger_balances_under_every_policy_with_two_destinations_and_kills() {
    for (seed, when_full) in (0..18).zip(POLICIES.into_iter().cycle()) {
        let (fixture, sinks, mut order) = (Fixture::new(), [FakeSink::default(), down()], rng(seed));
        let build = || {
            let builder = queued(600, 25).named_sink("a", sinks[0].clone()).named_sink("b", sinks[1].clone());
            builder.queue(capped("100 events", when_full)).memory_limit_bytes(4000)
        };
        for steps in [60 + 10 * seed, 150, 250] {
            let mut run = fixture.run(build(), Mode::Follow);
            for _ in 0..steps {
                run.step(&mut order);
                run.balanced_totals();
            }
            drop(run);
            sinks.iter().for_each(FakeSink::lose_power);
        }
        sinks[1].clone().recovered();
        let mut run = fixture.run(build(), Mode::ToEnd);
        while run.step(&mut order) {}
        run.monitor.conclude(Duration::ZERO).unwrap();
        let (totals, ledger) = (run.balanced_totals(), run.monitor.status().ledger);
        assert_eq!((totals.read, totals.queued), (600, 0), "seed {seed}");
        for (name, sink) in ["a", "b"].into_iter().zip(&sinks) {
            let (counts, delivered) = (ledger.destinations[name], sink.numbers().len() as u64);
            assert_eq!(
                (counts.delivered, counts.dropped),
                (delivered, counts.accepted - delivered),
                "seed {seed}"
            );
        }
        assert!(when_full != WhenFull::Wait || sinks.iter().all(|sink| sink.numbers() == upto(600)));
    }
}

#[test]
fn dropped_events_that_a_destination_had_read_ahead_do_not_stay_queued_after_a_restart() {
    let (fixture, sink) = (Fixture::new(), down());
    let build = |end| {
        let builder = queued(end, 25).sink(sink.clone()).memory_limit_bytes(1 << 20);
        builder.queue(capped("100 events", WhenFull::DropOldest))
    };
    let mut run = fixture.run(build(600), Mode::Follow);
    run.until(10 * SECOND);
    assert!(run.balanced_totals().queued > 200);
    drop(run);

    let mut run = fixture.run(build(601), Mode::Follow);
    run.until(10 * SECOND);
    let before = run.balanced_totals();
    assert!(before.queued <= 101, "{before:?}");
    sink.clone().recovered();
    run.until(60 * SECOND);
    let after = run.balanced_totals();
    assert_eq!((after.queued, after.dropped), (0, before.dropped));
    assert_eq!(after.delivered, sink.numbers().len() as u64);
}

#[test]
fn dropped_segments_that_a_power_cut_brings_back_are_not_delivered_too() {
    let (fixture, sink) = (Fixture::new(), down());
    let build = |end| queued(end, 25).sink(sink.clone()).queue(capped("100 events", WhenFull::DropOldest));
    fixture.run(build(75), Mode::Follow).until(10 * SECOND);
    let files = std::fs::read_dir(fixture.0.path().join("segments")).unwrap().map(|it| it.unwrap().path());
    let early: Vec<_> = files.map(|path| (std::fs::read(&path).unwrap(), path)).collect();
    fixture.run(build(600), Mode::Follow).until(10 * SECOND);
    early.iter().for_each(|(bytes, path)| std::fs::write(path, bytes).unwrap());

    sink.clone().recovered();
    let mut run = fixture.run(build(600), Mode::Follow);
    run.until(60 * SECOND);
    let (totals, delivered) = (run.balanced_totals(), sink.numbers());
    assert_eq!((totals.delivered, totals.dropped), (delivered.len() as u64, 600 - delivered.len() as u64));
    assert!(delivered[0] >= 75);
}

#[test]
fn a_full_store_ends_a_run_with_what_to_change_and_the_next_run_loses_nothing() {
    let dir = tempdir().unwrap();
    let run = |end, limit| {
        let builder = Pipeline::builder(dir.path()).source(numbers(end)).queue(capped(limit, WhenFull::Wait));
        builder.run_to_end()
    };
    assert_eq!(run(95, "95 events").unwrap().events, 95, "what fits exactly is no failure");
    assert!(run(200, "95 events").unwrap_err().to_string().contains("raise the queue limit"));
    assert_eq!((run(200, "200 events").unwrap().events, stored(&dir)), (105, upto(200)));
}

#[test]
fn a_run_ends_when_its_queue_or_transfer_cache_is_full_for_a_destination_that_it_gave_up() {
    let by_queue = queued(500, 10).queue(capped("100 events", WhenFull::Wait));
    let by_cache = queued(500, 10).transfer_cache(TransferSettings { limit: 100, resume_percent: 50 });
    for (builder, advice) in [(by_queue, "raise the queue limit"), (by_cache, "mend the destination")] {
        let fixture = Fixture::new();
        let mut run = fixture.run(builder.sink(down()), Mode::ToEnd);
        while run.step(&mut rng(1)) {}
        assert!(run.workers.is_empty() && run.monitor.conclude(Duration::ZERO).is_err());
        assert_eq!((count_notices(&run, advice) > 0, run.balanced_totals().queued), (true, 100));
    }
}

#[test]
fn a_full_store_refuses_pushes_and_keeps_those_it_took() {
    let (dir, (source, pusher)) = (tempdir().unwrap(), Push::new(Metadata::new("web1", "app", "app")));
    let builder = Pipeline::builder(dir.path()).source(source).queue(capped("10 events", WhenFull::Wait));
    let pipeline = builder.spawn().unwrap();
    let text = |number: u64| format!("{number:<10000}");
    (0..10).for_each(|number| pusher.send(text(number)).unwrap());
    eventually(|| pipeline.status().safeguards.queue.unwrap().shortage.is_some());
    let taken = (10..).find(|number| pusher.try_send(text(*number)) == Err(PushError::Full)).unwrap();
    assert_eq!(pipeline.status().committed.events, 10);
    pipeline.shutdown().unwrap();
    assert_eq!(stored(&dir), upto(taken));
}

#[test]
fn a_store_beside_a_destination_gives_up_its_copies_and_never_an_only_copy() {
    let (fixture, sink) = (Fixture::new(), FakeSink::default());
    let limited = |end| queued(end, 30).queue(capped("1000 events", WhenFull::Wait)).store();
    fixture.run(limited(300), Mode::ToEnd).until(60 * SECOND);
    for end in [3000, 5000] {
        let mut run = fixture.run(limited(end).sink(sink.clone()), Mode::ToEnd);
        run.until(600 * SECOND);
        let (status, kept) = (run.monitor.status().safeguards, fixture.stored());
        assert_eq!(sink.numbers(), (300..end).collect::<Vec<_>>());
        assert_eq!((&kept[..300], kept.last()), (&upto(300)[..], Some(&(end - 1))));
        assert!((700..=1000).contains(&kept.len()), "{} are kept", kept.len());
        assert_eq!((status.evicted_events, status.store_shortage()), (end - kept.len() as u64, None));
        assert!(count_notices(&run, "to make room it removed") > 0 && run.balanced_totals().dropped == 0);
    }
}

#[test]
fn events_that_a_destination_could_not_read_from_the_store_are_not_evicted() {
    let (fixture, sink) = (Fixture::new(), down());
    let limited =
        |end| queued(end, 30).queue(capped("1000 events", WhenFull::Wait)).store().sink(sink.clone());
    fixture.run(limited(600), Mode::Follow).until(10 * SECOND);
    let mut paths: Vec<_> = fs::read_dir(fixture.0.path().join("segments")).unwrap().flatten().collect();
    paths.sort_by_key(fs::DirEntry::path);
    let (path, aside) = (paths[1].path(), fixture.0.path().join("aside"));
    fs::rename(&path, &aside).unwrap();
    sink.clone().recovered();
    fixture.run(limited(600), Mode::ToEnd).until(60 * SECOND);
    fs::rename(&aside, &path).unwrap();
    fixture.run(limited(3000), Mode::ToEnd).until(600 * SECOND);
    let (forwarded, kept) = (sink.numbers(), fixture.stored());
    assert!(forwarded.len() < 3000 && forwarded.last() == Some(&2999));
    assert_eq!((0..3000).find(|number| !forwarded.contains(number) && !kept.contains(number)), None);
}

#[test]
fn a_small_limit_does_not_slow_reading_to_one_fill_for_each_commit_interval() {
    let cache = TransferSettings { limit: 100, resume_percent: 0 };
    for limited in
        [queued(1000, 10).transfer_cache(cache), queued(1000, 10).queue(capped("100 events", WhenFull::Wait))]
    {
        let (fixture, sink) = (Fixture::new(), FakeSink::default());
        let builder = limited.sink(sink.clone()).memory_limit_bytes(16 << 20).commit_interval(DAY);
        fixture.run(builder, Mode::Follow).until(60 * SECOND);
        assert_eq!(sink.numbers(), upto(1000));
    }
}

#[test]
fn a_store_of_only_copies_warns_before_it_is_full() {
    for (end, warnings) in [(700, 0), (900, 1)] {
        let builder = queued(end, 30).queue(capped("1000 events", WhenFull::Wait));
        let fixture = Fixture::new();
        let mut run = fixture.run(builder, Mode::Follow);
        run.until(60 * SECOND);
        assert_eq!((count_notices(&run, "it is over 80% full"), fixture.stored()), (warnings, upto(end)));
    }
}

#[test]
fn a_full_transfer_cache_stops_ingestion_and_resumes_it_by_itself() {
    let (fixture, quick, slow) = (Fixture::new(), FakeSink::default(), down());
    let builder = queued(1000, 30).named_sink("quick", quick.clone()).named_sink("slow", slow.clone());
    let limit = TransferSettings { limit: 100, resume_percent: 50 };
    let mut run = fixture.run(builder.transfer_cache_of("slow", limit), Mode::Follow);
    run.until(10 * SECOND);
    assert_eq!(
        (quick.numbers(), run.monitor.status().safeguards.transfer_caches["slow"].is_full),
        (upto(100), true)
    );
    assert_eq!(
        count_notices(&run, r#"transfer cache full, stopping ingestion: 100 records wait for "slow""#),
        1
    );
    slow.clone().recovered();
    while slow.numbers().len() < 100 || slow.numbers()[..100] != upto(100) {
        run.step(&mut rng(1));
    }
    let resumed = run.now.monotonic;
    run.until(resumed + SECOND);
    assert_eq!((quick.numbers(), slow.numbers()), (upto(1000), upto(1000)), "only the last commit waits");
    assert!(count_notices(&run, "transfer cache has room, resuming ingestion") > 0);
}

#[test]
fn a_disk_that_is_down_to_its_reserve_is_waited_out_with_no_restart() {
    let (fixture, disk) = (Fixture::new(), FaultyDisk::default());
    let set_free_bytes = |free_bytes| disk.faults().space = Some(Space { free_bytes, total_bytes: 1 << 30 });
    set_free_bytes(50 << 20);
    let builder = || Pipeline::builder("").source(numbers(100)).segments_on(Arc::new(disk.clone()), 1 << 20);
    let mut run = fixture.run(builder(), Mode::ToEnd);
    while run.step(&mut rng(1)) {}
    assert!(run.monitor.conclude(Duration::ZERO).unwrap_err().to_string().contains("free some space"));

    let mut run = fixture.run(builder(), Mode::Follow);
    run.until(100 * SECOND);
    assert_eq!((run.balanced_totals().read, fixture.used_bytes()), (0, 0));
    set_free_bytes(500 << 20);
    run.until(102 * SECOND);
    assert_eq!((run.balanced_totals().delivered, count_notices(&run, "has room again")), (100, 1));
}

#[test]
fn a_segment_that_is_torn_flipped_or_missing_costs_only_itself_and_shutdown_still_works() {
    let damages: [fn(PathBuf, Vec<u8>); 3] = [
        |path, bytes| fs::write(path, &bytes[..bytes.len() - 5]).unwrap(),
        |path, mut bytes| {
            *bytes.last_mut().unwrap() ^= 1;
            fs::write(path, bytes).unwrap();
        },
        |path, _| fs::remove_file(path).unwrap(),
    ];
    for (damage, first) in damages.into_iter().flat_map(|damage| [(damage, 10), (damage, 20)]) {
        let (fixture, sink) = (Fixture::new(), down());
        let build = |end| queued(end, 10).sink(sink.clone()).segments_on(Arc::new(LocalDisk), 1);
        fixture.run(build(30), Mode::Follow).until(SECOND);
        let path = fixture.0.path().join(format!("segments/{first:020}.seg"));
        damage(path.clone(), fs::read(path).unwrap());
        sink.clone().recovered();
        let mut run = fixture.run(build(40), Mode::Follow);
        run.until(SECOND);
        run.monitor.stopper().stop();
        while run.step(&mut rng(1)) {}
        assert_eq!(sink.numbers(), (0..first).chain(first + 10..40).collect::<Vec<_>>());
        assert_eq!((run.balanced_totals().dropped, run.workers.len()), (10, 0));
        assert!(run.monitor.status().committed.notice_count(NoticeKind::Lost) > 0);
    }
}

#[test]
fn retention_by_age_removes_events_on_time_though_the_clock_steps_two_days() {
    let (fixture, retention) = (Fixture::new(), Retention { max_age: Some(DAY), max_size: None });
    let mut run = fixture.run(Pipeline::builder("").source(numbers(100)).retention(retention), Mode::Follow);
    run.until(SECOND);
    run.now.wall = Timestamp::from_nanos(2 * DAY.as_nanos() as i64);
    run.until(DAY * 9 / 10);
    assert!(fixture.used_bytes() > 0);
    run.until(DAY + 100 * SECOND);
    assert_eq!((fixture.used_bytes(), count_notices(&run, "retention removed 100 events")), (0, 1));
}

#[test]
fn retention_by_size_keeps_the_newest_events_and_those_that_a_destination_lacks() {
    let (dir, retention) = (tempdir().unwrap(), Retention { max_age: None, max_size: Some(Bytes(16 << 10)) });
    let build = |end| {
        let mut source = numbers(end);
        source.per_batch = 1000;
        Pipeline::builder(dir.path()).source(source).retention(retention).give_up_after(Duration::ZERO)
    };
    build(20_000).run_to_end().unwrap();
    let kept = stored(&dir);
    assert!(kept.len() < 5000 && kept == (kept[0]..20_000).collect::<Vec<_>>());
    build(40_000).store().sink(down()).run_to_end().unwrap_err();
    assert_eq!(stored(&dir), (20_000..40_000).collect::<Vec<_>>());
}

#[test]
fn pruning_spares_a_queue_until_its_destination_is_forgotten() {
    let (dir, all) = (tempdir().unwrap(), Retention { max_age: None, max_size: Some(Bytes(0)) });
    let build = |end| Pipeline::builder(dir.path()).source(numbers(end)).give_up_after(Duration::ZERO);
    build(30).run_to_end().unwrap();
    assert_eq!(prune(&dir, Retention { max_age: Some(DAY), max_size: None }, &[]).unwrap().removed_events, 0);
    assert_eq!((prune(&dir, all, &[]).unwrap().removed_events, stored(&dir)), (30, vec![]));
    build(50).store().sink(down()).run_to_end().unwrap_err();
    assert_eq!(prune(&dir, all, &[]).unwrap().waiting, [("fake".to_owned(), 20)]);
    assert_eq!(prune(&dir, all, &["fake".to_owned()]).unwrap().dropped_events, 20);
    assert!(build(60).run_to_end().unwrap().notices.is_empty());
    let totals = StateReader::open(&dir).unwrap().ledger().unwrap().totals();
    assert_eq!(
        ([totals.delivered, totals.queued, totals.dropped], stored(&dir)),
        ([40, 0, 20], (50..60).collect())
    );
}

#[test]
fn a_replay_sends_the_stored_events_that_pass_its_filter() {
    let (dir, other, sink) = (tempdir().unwrap(), tempdir().unwrap(), FakeSink::default());
    let running = Pipeline::builder(dir.path()).source(numbers(30)).spawn().unwrap();
    eventually(|| running.status().committed.events == 30);
    let replay = Replay::open(&dir, Filter::new().grep("7").unwrap()).unwrap();
    Pipeline::builder(other.path()).source(replay).sink(sink.clone()).run_to_end().unwrap();
    assert_eq!(sink.numbers(), [7, 17, 27]);
}
