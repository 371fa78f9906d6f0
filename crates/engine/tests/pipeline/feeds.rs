//! The feed monitor in a pipeline, mostly stepped on virtual time.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fishweir_engine::simulation::{Assembly, Wait};
use fishweir_engine::{Builder, Pipeline};
use fishweir_entities::State::{Disabled, Green, Red};
use fishweir_entities::{Action, Cause, Change, FeedKey, Handler, TenantSettings, Tier, Time};
use fishweir_event::source::{Flow, Mode, Turn};
use fishweir_event::{Fault, FaultKind, Metadata, NoticeKind, Now, Source, StreamId, Timestamp, sink};
use fishweir_offsets::Node;
use fishweir_store::{CommitFailure, FeedFilter, Feeds, HandlerQuery, MemoryState, StateReader, StateWriter};
use parking_lot::Mutex;
use tempfile::tempdir;

use crate::fakes::{FakeSink, Scripted, numbers};

pub(crate) const START: Time = Time::from_secs(1_800_000_000);
pub(crate) const HOUR: u64 = 3_600;

/// Steps the workers in a fixed order, with a wall clock that follows the virtual time.
pub(crate) struct FeedRun {
    pub(crate) assembly: Assembly,
    pub(crate) waits: Vec<Wait>,
    pub(crate) elapsed_s: u64,
}

impl FeedRun {
    pub(crate) fn new(builder: Builder, mode: Mode, state: StateWriter) -> Self {
        let assembly = Assembly::new(builder, mode, state).unwrap();
        Self { waits: vec![Wait::Nothing; assembly.workers.len()], assembly, elapsed_s: 0 }
    }

    pub(crate) fn follow(builder: Builder, dir: &Path) -> Self {
        Self::new(builder, Mode::Follow, StateWriter::open(dir).unwrap()).after(0)
    }

    /// Steps each worker that has a reason to run, and says whether any had.
    pub(crate) fn round(&mut self) -> bool {
        let wall = Timestamp::from_nanos(START.plus_s(self.elapsed_s).as_nanos());
        let (now, mut has_run) = (Now { monotonic: Duration::from_secs(self.elapsed_s), wall }, false);
        for (worker, wait) in self.assembly.workers.iter_mut().zip(&mut self.waits) {
            let is_due = matches!(*wait, Wait::Until(moment) if moment <= now.monotonic);
            if *wait != Wait::Done && (is_due || *wait == Wait::Nothing || worker.is_signalled()) {
                (*wait, has_run) = (worker.step(now), true);
            }
        }
        has_run
    }

    pub(crate) fn after(mut self, seconds: u64) -> Self {
        self.elapsed_s += seconds;
        while self.round() {}
        self
    }

    pub(crate) fn feeds(&self, dir: &Path) -> Feeds {
        Feeds::open(dir).unwrap().as_of(START.plus_s(self.elapsed_s))
    }

    pub(crate) fn notices(&self, kind: NoticeKind) -> Vec<String> {
        let notices = self.assembly.handle.status().committed.notices;
        notices.iter().filter(|notice| notice.kind == kind).map(ToString::to_string).collect()
    }
}

/// Sends one event of each of `feeds` feeds, `age_s` old, and then does what `then` says.
pub(crate) fn source(
    feeds: usize,
    age_s: u64,
    mut then: impl FnMut(Turn<'_>) -> Result<Flow, Fault> + Send + 'static,
) -> impl Source {
    let mut has_sent = false;
    Scripted(move |turn: Turn<'_>| {
        if std::mem::replace(&mut has_sent, true) {
            return then(turn);
        }
        for feed in 0..feeds {
            turn.batch.begin_run(StreamId(1), Arc::new(Metadata::new("", "test", format!("app{feed}"))));
            turn.batch.push(0, Timestamp::from_nanos(START.minus_s(age_s).as_nanos()), b"7");
        }
        Ok(Flow::Idle(Duration::ZERO))
    })
}

pub(crate) fn quiet(feeds: usize, age_s: u64) -> Builder {
    Pipeline::builder("").source(source(feeds, age_s, |_| Ok(Flow::Idle(Duration::MAX))))
}

pub(crate) fn app() -> FeedKey {
    FeedKey::source("main:app0")
}

#[test]
fn a_feed_that_stops_passes_through_each_tier_and_recovers() {
    let (dir, changes) = (tempdir().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let shared = changes.clone();
    let wakes_late = source(1, 0, |turn| {
        if turn.now.monotonic.as_secs() >= 2_400 * HOUR {
            turn.batch.begin_run(StreamId(1), Arc::new(Metadata::new("", "test", "app0")));
            turn.batch.push(1, turn.now.wall, b"8");
        }
        Ok(Flow::Idle(Duration::from_secs(HOUR)))
    });
    let builder = Pipeline::builder("").source(wakes_late).on_feed_change(move |change: &Change| {
        shared.lock().push((change.row.state, change.row.cause));
        Ok(())
    });
    let mut run = FeedRun::follow(builder, dir.path()).after(60);
    for (hours, tier) in
        [(2, None), (3, Some(Tier::Day)), (20, Some(Tier::Week)), (150, Some(Tier::UntilDisabled))]
    {
        run = run.after(hours * HOUR).after(60).after(60);
        let feed = run.feeds(dir.path()).show(&app()).unwrap();
        assert_eq!((feed.row.state, feed.row.tier), (Red, tier));
        let inspected_s = feed.last_inspection.map(|last| START.plus_s(run.elapsed_s).since_s(last.at));
        assert_eq!(inspected_s.is_some_and(|ago_s| ago_s <= 60), tier.is_some());
    }
    run = run.after(2_000 * HOUR).after(400 * HOUR).after(60);
    assert_eq!(*changes.lock(), [(Red, Some(Cause::Silent)), (Disabled, None), (Green, None)]);
    assert_eq!(
        run.notices(NoticeKind::Feed)[0],
        r#"source feed "main:app0": now red: delay 2h 1m; the producer is silent"#
    );
    assert_eq!(StateReader::open(&dir).unwrap().notices(9).unwrap().len(), 3);
}

#[test]
fn feeds_agree_with_the_ledger_wherever_a_run_is_cut_and_whatever_commit_fails() {
    let (state, sink) = (MemoryState::new().unwrap(), FakeSink::default());
    for rounds in 0..40 {
        let builder =
            Pipeline::builder("").source(numbers(2_000)).sink(sink.clone()).memory_limit_bytes(4_000);
        let mut run = FeedRun::new(builder, Mode::ToEnd, state.open("state").unwrap());
        for round in 0..rounds {
            state.fail_next_commit(
                [CommitFailure::Before, CommitFailure::After].get((rounds + round) % 7).copied(),
            );
            run.elapsed_s += 1;
            run.round();
        }
        drop(run);
        sink.lose_power();
        let saved = state.open("state").unwrap();
        let rows = saved.feeds().unwrap().into_iter().map(|record| record.row(START));
        let events: u64 = rows.filter(|row| row.name.contains(':')).map(|row| row.events).sum();
        assert_eq!(events, saved.ledger().totals().read);
    }
    assert!(state.open("state").unwrap().ledger().totals().read > 0);
}

#[test]
fn a_run_with_nothing_new_commits_nothing_and_late_feeds_are_no_failure() {
    let (state, sink) = (MemoryState::new().unwrap(), FakeSink::default());
    for (feeds, later_s) in [(1, 0), (0, HOUR)] {
        let builder =
            Pipeline::builder("").source(source(feeds, 9 * HOUR, |_| Ok(Flow::Done))).sink(sink.clone());
        let before = state.open("state").unwrap().feeds().unwrap();
        state.fail_next_commit((feeds == 0).then_some(CommitFailure::After));
        let run = FeedRun::new(builder, Mode::ToEnd, state.open("state").unwrap()).after(later_s);
        let report = run.assembly.handle.conclude(Duration::ZERO).unwrap();
        assert_eq!((report.has_failures(), report.notices.len()), (false, feeds));
        assert_eq!(state.open("state").unwrap().feeds().unwrap() == before, feeds == 0);
    }
}

#[test]
fn a_failing_input_is_the_cause_and_with_no_pipeline_that_is() {
    for (fault, causes) in [(true, [Cause::Unreachable; 2]), (false, [Cause::Silent, Cause::Stopped])] {
        let dir = tempdir().unwrap();
        let source = source(1, 2 * HOUR, move |_| match fault {
            true => Err(Fault::new(FaultKind::Temporary, "no route")),
            false => Ok(Flow::Idle(Duration::MAX)),
        });
        let run = FeedRun::follow(Pipeline::builder("").source(source), dir.path()).after(60);
        let feeds = run.feeds(dir.path());
        let cause = || feeds.show(&app()).unwrap().row.cause.unwrap();
        let while_running = cause();
        drop(run);
        assert_eq!([while_running, cause()], causes);
    }
}

#[test]
fn commands_show_at_once_and_are_taken_once_by_this_pipeline_or_the_next() {
    let dir = tempdir().unwrap();
    let run = FeedRun::follow(quiet(2, 2 * HOUR), dir.path());
    let feeds = run.feeds(dir.path());
    let states = || feeds.list(&FeedFilter::new()).unwrap().iter().map(|row| row.state).collect::<Vec<_>>();
    feeds.apply([app()], &Action::Disable).unwrap();
    assert!(feeds.apply([app(), FeedKey::host("nobody")], &Action::Forget).is_err());
    assert_eq!(states(), [Red, Disabled]);
    drop(run.after(1));
    feeds.apply([FeedKey::source("main:app1")], &Action::Forget).unwrap();
    assert_eq!(
        (states(), StateWriter::open(&dir).unwrap().feed_commands(0).unwrap().len()),
        (vec![Disabled], 1)
    );
    drop(FeedRun::follow(quiet(0, 0), dir.path()));
    assert_eq!(
        (states(), StateWriter::open(&dir).unwrap().feed_commands(0).unwrap().len()),
        (vec![Disabled], 0)
    );
}

#[test]
fn handler_events_are_listed_across_feeds_with_what_they_found_until_they_expire() {
    let dir = tempdir().unwrap();
    let builder = quiet(2, 0).handler_event_retention(Duration::from_secs(10 * HOUR));
    let mut run = FeedRun::follow(builder, dir.path());
    let listed = |run: &FeedRun, handlers: &[Handler]| {
        let mut query = HandlerQuery::default();
        query.handlers = handlers.into();
        let findings = run.feeds(dir.path()).handler_events(&query).unwrap();
        assert!(findings.is_sorted_by(|a, b| a.at >= b.at));
        findings.iter().map(|it| format!("{} {}", it.feed.name, it.found)).collect::<Vec<_>>()
    };
    let both = |found: &str| ["main:app1", "main:app0"].map(|name| format!("{name} {found}"));
    assert_eq!(listed(&run, &[]), both(&format!("events up to {START}")));

    run = run.after(5 * HOUR).after(30).after(60);
    assert_eq!(listed(&run, &[Handler::HealthTracker]), both("no tracker covers it; its tier is 24h"));
    assert_eq!(listed(&run, &[Handler::Inspector]), both(&format!("no events since {}", START.plus_s(1))));
    for action in [Action::Disable, Action::Forget] {
        run.feeds(dir.path()).apply([app()], &action).unwrap();
    }
    for seconds in [0, 1] {
        run = run.after(seconds);
        assert_eq!(listed(&run, &[Handler::Operator]), ["main:app0 forgot it", "main:app0 disabled it"]);
    }

    // More than a feed's own record holds.
    for _ in 0..20 {
        run = run.after(HOUR / 2).after(60);
    }
    assert_eq!(
        (listed(&run, &[Handler::Commit]).len(), listed(&run, &[Handler::Inspector]).len() > 16),
        (0, true)
    );
}

#[test]
fn trackers_and_the_inspector_find_what_was_stored_with_the_monitor_off() {
    let dir = tempdir().unwrap();
    drop(FeedRun::follow(quiet(2, 60).without_feeds(), dir.path()));
    assert_eq!(Feeds::open(&dir).unwrap().list(&FeedFilter::new()).unwrap(), []);
    let searching = TenantSettings { name: "search".into(), searches: true, ..Default::default() };
    let expecting = TenantSettings { declared_sources: vec!["main:app0".into()], ..Default::default() };
    let run = FeedRun::follow(quiet(0, 0).feeds(searching).feeds(expecting), dir.path());
    let tracked = run.feeds(dir.path()).list(&FeedFilter::new().tenant("search")).unwrap();
    assert_eq!(tracked.iter().map(|row| row.delay_s).collect::<Vec<_>>(), [60, 60]);

    let run = run.after(5 * HOUR).after(60);
    let feed = run.feeds(dir.path()).show(&app()).unwrap();
    assert_eq!(feed.row.last_event, Some(START.minus_s(60)));
    assert_eq!(feed.handlers.last().unwrap().handler, Handler::Inspector);
}

#[test]
fn thousands_of_changes_make_few_notices_and_a_failing_hook_holds_nothing_up() {
    let (dir, tries) = (tempdir().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let tried = tries.clone();
    // Their input lives on, so they are not one outage.
    let others = source(10_050, 2 * HOUR, |turn| {
        turn.batch.begin_run(StreamId(1), Arc::new(Metadata::new("", "test", "lively")));
        turn.batch.push(1, turn.now.wall, b"8");
        Ok(Flow::Idle(Duration::MAX))
    });
    let builder = Pipeline::builder("").source(others).on_feed_change(move |change: &Change| {
        tried.lock().push(change.row.name.clone());
        Err(Fault::new(FaultKind::Temporary, "refused"))
    });
    let run = FeedRun::follow(builder, dir.path()).after(60).after(1).after(2);
    let notices = run.notices(NoticeKind::Feed);
    assert_eq!(
        (notices.len(), &*notices[10]),
        (11, "feeds: 10040 more changed state (10040 red); `fishweir feeds` lists them")
    );
    assert_eq!(*tries.lock(), [app().name, app().name, app().name]);
    assert_eq!(StateReader::open(&dir).unwrap().notices(usize::MAX).unwrap().len(), 202);

    run.assembly.handle.stopper().stop();
    let run = run.after(0).after(4);
    assert!(run.waits.iter().all(|wait| *wait == Wait::Done));
    let told = [
        "refused; trying again",
        "50 alerts were not passed on: refused",
        "10000 alerts wait for the next run: refused",
    ];
    assert_eq!(run.notices(NoticeKind::Note), told.map(|message| format!("feed hook: {message}")));
}

#[test]
fn a_machine_that_cannot_be_reached_is_not_taken_for_silent() {
    let dir = tempdir().unwrap();
    let source = source(1, 2 * HOUR, |turn| {
        let error = (turn.now.monotonic.as_secs() < 100).then(|| "no route".to_owned());
        turn.changes.node = Some(Node { name: "web1".into(), device: "web1".into(), error, synced_ns: None });
        Ok(Flow::Idle(Duration::from_secs(60)))
    });
    let mut run = FeedRun::follow(Pipeline::builder("").source(source), dir.path());
    for (seconds, cause) in [(0, Cause::Unreachable), (60, Cause::Silent)] {
        run = run.after(seconds).after(60);
        assert_eq!(run.feeds(dir.path()).show(&app()).unwrap().row.cause, Some(cause));
    }
}

/// Sends the events that `per_minute` gives for each of two hosts, once a minute from `from_s`.
fn two_hosts(from_s: u64, per_minute: impl Fn(&str, u64) -> u64 + Send + 'static) -> Builder {
    Pipeline::builder("").source(Scripted(move |turn: Turn<'_>| {
        let elapsed_s = turn.now.monotonic.as_secs();
        for host in ["web1", "web2"].into_iter().filter(|_| elapsed_s >= from_s) {
            turn.batch.begin_run(StreamId(1), Arc::new(Metadata::new(host, "test", "app0")));
            (0..per_minute(host, elapsed_s)).for_each(|at| turn.batch.push(at, turn.now.wall, b"7"));
        }
        Ok(Flow::Idle(Duration::from_secs(60)))
    }))
}

#[test]
fn a_rate_is_remembered_through_a_restart_and_its_collapse_on_one_host_is_one_alert() {
    let (state, sink) = (MemoryState::new().unwrap(), FakeSink::default());
    let rate = |host: &str, elapsed_s| if host == "web2" && elapsed_s > 4 * HOUR { 2 } else { 40 };
    let mut notices = Vec::new();
    for (from_s, minutes) in [(0, 240), (4 * HOUR, 15)] {
        let builder = two_hosts(from_s, rate).sink(sink.clone());
        let run = FeedRun::new(builder, Mode::Follow, state.open("state").unwrap()).after(from_s);
        notices.extend((0..minutes).fold(run, |run, _| run.after(60)).notices(NoticeKind::Feed));
    }
    let wanted =
        r#"host_source feed "main:app0@web2": now red: delay 1m; volume collapsed to 120 events an hour"#;
    assert!(matches!(&notices[..], [only] if only.starts_with(wanted)), "{notices:#?}");
}

#[test]
fn a_destination_that_takes_nothing_is_the_cause() {
    let dir = tempdir().unwrap();
    let is_down = Arc::new(AtomicBool::new(false));
    let sink = sink::from_fn({
        let is_down = is_down.clone();
        move |_| {
            if is_down.load(Ordering::SeqCst) {
                Err(Fault::new(FaultKind::Temporary, "refused"))
            } else {
                Ok(())
            }
        }
    });
    let run = FeedRun::follow(two_hosts(0, |_, _| 1).sink(sink), dir.path());
    is_down.store(true, Ordering::SeqCst);
    let run = run.after(60).after(2 * HOUR);
    assert_eq!(run.feeds(dir.path()).show(&app()).unwrap().row.cause, Some(Cause::Blocked));
}
