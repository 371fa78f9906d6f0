//! Alerts and their hooks, stepped on virtual time. Dropping a run is a crash.

use std::sync::Arc;
use std::time::Duration;

use fishweir_engine::{Alert, AlertFilter, AlertHook, Builder, Pipeline, Topic};
use fishweir_entities::{Action, Cause, Overrides, Priority, State, TenantSettings};
use fishweir_event::source::{Flow, Mode, Turn};
use fishweir_event::{Changes, Fault, FaultKind, Metadata, NoticeKind, StreamId, Timestamp};
use fishweir_governor::QueueSettings;
use fishweir_store::{CommitFailure, CommitGroup, MemoryState, StateWriter};
use parking_lot::Mutex;
use tempfile::tempdir;

use crate::fakes::{FakeSink, Scripted, down, numbers};
use crate::feeds::{FeedRun, HOUR, app, quiet};

/// Keeps the alerts that it takes, and refuses those whose text has `refused` in it. Clones share their state.
#[derive(Clone, Default)]
struct Recorder {
    taken: Arc<Mutex<Vec<Alert>>>,
    refused: Arc<Mutex<Option<&'static str>>>,
}

impl Recorder {
    fn refusing(text: &'static str) -> Self {
        Self { refused: Arc::new(Mutex::new(Some(text))), ..Self::default() }
    }

    fn on(&self, builder: Builder) -> Builder {
        builder.on_alert(AlertFilter::new(), self.clone())
    }

    /// What it has taken since the last call.
    fn news(&self) -> Vec<String> {
        self.taken.lock().drain(..).map(|alert| brief(&alert)).collect()
    }
}

impl AlertHook for Recorder {
    fn send(&mut self, alert: &Alert, _: Duration) -> Result<(), Fault> {
        if self.refused.lock().is_some_and(|text| alert.to_string().contains(text)) {
            return Err(Fault::new(FaultKind::Temporary, "refused"));
        }
        self.taken.lock().push(alert.clone());
        Ok(())
    }
}

fn brief(alert: &Alert) -> String {
    match alert {
        Alert::Feed(change) => format!("{} {}", change.row.name, change.row.state),
        Alert::Pipeline(problem) => format!("{} {} {}", problem.kind.as_str(), problem.name, problem.state),
        _ => unreachable!(),
    }
}

/// Feeds that never arrive, and are red at the first check. They share no input, so each has an alert of its own.
fn missing(feeds: usize) -> Builder {
    let declared_sources = (0..feeds).map(|feed| format!("main:app{feed}")).collect();
    let source_delay = Some(Duration::from_secs(30));
    quiet(0, 0).feeds(TenantSettings { declared_sources, source_delay, ..TenantSettings::default() })
}

fn minutes(run: FeedRun, minutes: u64) -> FeedRun {
    (0..minutes * 12).fold(run, |run, _| run.after(5))
}

const NOTHING: [&str; 0] = [];

#[test]
fn a_saved_change_of_state_reaches_the_hook_wherever_the_run_is_cut_and_whatever_commit_fails() {
    let mut saved_unsent = 0;
    for failure in [None, Some(CommitFailure::Before), Some(CommitFailure::After)] {
        for rounds in 0..4 {
            let (state, hook) = (MemoryState::new().unwrap(), Recorder::default());
            let sink = FakeSink::default();
            let start = |builder: Builder| {
                FeedRun::new(hook.on(builder.sink(sink.clone())), Mode::Follow, state.open("state").unwrap())
            };
            let mut run = start(quiet(1, 2 * HOUR)).after(0).after(2);
            run.elapsed_s += 60;
            state.fail_next_commit(failure);
            (0..rounds).for_each(|_| _ = run.round());
            drop(run);
            state.fail_next_commit(None);
            let is_saved = !state.open("state").unwrap().feeds().unwrap()[0].changes().is_empty();
            let was_sent = !hook.taken.lock().is_empty();
            // This run makes no check, so only a saved alert can come.
            drop(start(quiet(0, 0)).after(0));
            assert_eq!(!hook.taken.lock().is_empty(), is_saved || was_sent);
            saved_unsent += usize::from(is_saved && !was_sent);
            for alert in &*hook.taken.lock() {
                assert!(matches!(alert, Alert::Feed(it) if it.row.cause == Some(Cause::Silent)), "{alert}");
            }
            hook.news();
            drop(start(quiet(0, 0)).after(0));
            assert_eq!(hook.news(), NOTHING);
        }
    }
    assert!(saved_unsent > 0);
}

/// Steps cannot make a commit come between a check and its announcement, so this saves what that leaves.
#[test]
fn changes_that_were_found_and_not_yet_announced_are_sent_once_by_the_next_run() {
    let ([first, dir], hook) = ([(); 2].map(|()| tempdir().unwrap()), Recorder::default());
    drop(minutes(FeedRun::follow(hook.on(quiet(1, 2 * HOUR)), first.path()), 1));
    let alert = hook.taken.lock().remove(0);
    let (mut changes, mut group) = (Changes::default(), CommitGroup::new());
    let found = serde_json::json!([{ "feed": [alert, Cause::Silent] }]).to_string();
    changes.cursors.push(("found.1".to_owned(), Some(found.into())));
    group.add("fishweir:alerts", "", 0, &mut changes);
    StateWriter::open(&dir).unwrap().commit(&group, Timestamp::default()).unwrap();
    (0..2).for_each(|_| drop(FeedRun::follow(hook.on(quiet(0, 0)), dir.path())));
    assert_eq!(*hook.taken.lock(), [alert]);
}

#[test]
fn alerts_wait_out_a_long_outage_and_a_run_without_hooks_but_not_the_removal_of_their_hook() {
    let (dir, hook) = (tempdir().unwrap(), Recorder::refusing(""));
    let both = |builder| hook.on(hook.on(builder));
    drop(minutes(FeedRun::follow(both(missing(3)), dir.path()), 20));
    drop(FeedRun::follow(quiet(0, 0), dir.path()));
    *hook.refused.lock() = None;
    let run = FeedRun::follow(hook.on(quiet(0, 0)), dir.path());
    assert_eq!(hook.news(), ["main:app0 red", "main:app1 red", "main:app2 red"]);
    assert_eq!(
        run.notices(NoticeKind::Note),
        ["alerts: waiting alerts dropped: 3, as their hook was changed or removed"]
    );
}

#[test]
fn an_alert_that_the_hook_cannot_take_is_passed_and_never_arrives_after_a_later_one() {
    let (dir, hook) = (tempdir().unwrap(), Recorder::refusing(r#"app0" is red"#));
    let run = minutes(FeedRun::follow(hook.on(missing(2)), dir.path()), 2);
    assert_eq!(hook.news(), NOTHING);
    let run = minutes(run, 3);
    assert_eq!(hook.news(), ["main:app1 red"]);
    run.feeds(dir.path()).apply([app()], &Action::Disable).unwrap();
    let run = minutes(run, 2);
    *hook.refused.lock() = None;
    let run = minutes(run, 10);
    assert_eq!(hook.news(), ["main:app0 disabled"]);
    assert!(
        run.notices(NoticeKind::Note).contains(&"alert hook: 1 alert was not passed on: refused".to_owned())
    );
}

#[test]
fn an_alert_that_is_refused_for_a_day_is_given_up() {
    let (dir, hook) = (tempdir().unwrap(), Recorder::refusing(""));
    let run = minutes(FeedRun::follow(hook.on(quiet(1, 2 * HOUR)), dir.path()), 5).after(25 * HOUR);
    *hook.refused.lock() = None;
    let run = minutes(run, 6);
    assert_eq!(hook.news(), NOTHING);
    assert!(run.notices(NoticeKind::Note).iter().any(|notice| notice.contains("1 alert was not passed on")));
}

#[test]
fn filters_choose_by_priority_state_and_topic_and_a_firing_hook_is_told_again() {
    let (dir, hooks) = (tempdir().unwrap(), [(); 4].map(|()| Recorder::default()));
    let all = AlertFilter::new;
    let filters = [
        all().priority(Priority::High),
        all().state(State::Red),
        all().state(State::Orange),
        all().topic(Topic::Loss),
    ];
    let firing = Arc::new(Mutex::new(Vec::<Vec<String>>::new()));
    let build = |builder: Builder| {
        let calls = firing.clone();
        let builder = builder.on_firing(all().priority(Priority::High), move |alerts: &[Alert]| {
            calls.lock().push(alerts.iter().map(brief).collect());
            Ok(())
        });
        filters
            .iter()
            .zip(&hooks)
            .fold(builder, |builder, (filter, hook)| builder.on_alert(filter.clone(), hook.clone()))
    };
    let run = FeedRun::follow(build(missing(2)), dir.path());
    let high = Action::Set(Overrides { priority: Some(Priority::High), ..Overrides::default() });
    run.feeds(dir.path()).apply([app()], &high).unwrap();
    drop(minutes(run, 3));
    assert_eq!(std::mem::take(&mut *firing.lock()), [["main:app0 red"]; 3]);

    let run = FeedRun::follow(build(missing(2)), dir.path());
    assert_eq!(*firing.lock(), [["main:app0 red"]]);
    run.feeds(dir.path()).apply([app()], &Action::Disable).unwrap();
    drop(minutes(run, 1));
    assert_eq!(firing.lock().last().unwrap(), &NOTHING);
    let reds = vec!["main:app0 red", "main:app1 red", "main:app0 disabled"];
    assert_eq!(
        hooks.map(|hook| hook.news()),
        [vec!["main:app0 red", "main:app0 disabled"], reds, vec![], vec![]]
    );
}

#[test]
fn the_feeds_of_one_outage_fire_as_one_at_every_repeat() {
    let (dir, calls) = (tempdir().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let (kept, mut has_sent) = (calls.clone(), false);
    let source = Scripted(move |turn: Turn<'_>| {
        for host in (0..20).filter(|_| !has_sent) {
            turn.batch.begin_run(StreamId(1), Arc::new(Metadata::new(format!("web{host}"), "test", "app")));
            turn.batch.push(host, turn.now.wall, b"7");
        }
        has_sent = true;
        Ok(Flow::Idle(Duration::MAX))
    });
    let builder =
        Pipeline::builder("").source(source).on_firing(AlertFilter::new(), move |alerts: &[Alert]| {
            kept.lock().push(alerts.iter().map(ToString::to_string).collect::<Vec<_>>());
            Ok(())
        });
    drop(minutes(FeedRun::follow(builder, dir.path()).after(2 * HOUR), 3));
    let calls = calls.lock();
    let is_one =
        |call: &Vec<String>| matches!(&call[..], [only] if only.contains("stands for 20 more feeds"));
    assert!(calls.len() >= 3 && calls.iter().all(is_one), "{calls:?}");
}

#[test]
fn a_dead_destination_and_a_full_queue_alert_once_across_a_restart_and_then_recover() {
    let (dir, hook, sink) = (tempdir().unwrap(), Recorder::default(), down());
    let start = || {
        let mut source = numbers(100);
        source.replayable = false;
        let queue = QueueSettings { limit: "20 events".parse().unwrap(), ..QueueSettings::default() };
        let builder = Pipeline::builder(dir.path()).source(source).sink(sink.clone()).queue(queue);
        FeedRun::follow(hook.on(builder.without_feeds()), dir.path())
    };
    let run = start().after(10).after(10);
    assert_eq!(hook.news(), NOTHING);
    drop(minutes(run, 1));
    assert!(hook.taken.lock()[0].to_string().contains("it is down: Write failed"));
    assert_eq!(hook.news(), ["destination fake red", "queue store red"]);
    let run = minutes(start(), 1);
    assert_eq!(hook.news(), NOTHING);
    sink.clone().recovered();
    drop(minutes(run, 2));
    assert_eq!(hook.news(), ["destination fake green", "queue store green"]);
}

#[test]
fn bytes_lost_just_before_a_crash_alert_in_the_next_run_and_earlier_losses_do_not() {
    let (dir, hook) = (tempdir().unwrap(), Recorder::default());
    let losing = |mut bytes: i64| {
        Pipeline::builder("").source(Scripted(move |turn: Turn<'_>| {
            turn.changes.lost_bytes = std::mem::take(&mut bytes);
            Ok(Flow::Idle(Duration::MAX))
        }))
    };
    drop(minutes(FeedRun::follow(losing(5), dir.path()), 1));
    let mut run = FeedRun::new(hook.on(losing(70)), Mode::Follow, StateWriter::open(&dir).unwrap());
    while run.assembly.handle.status().ledger.totals().lost_bytes < 75 {
        run.elapsed_s += u64::from(!run.round());
    }
    drop(run);
    let run = minutes(FeedRun::follow(hook.on(losing(0)), dir.path()), 9);
    assert!(hook.taken.lock()[0].to_string().contains("is red: 70 bytes were lost"));
    assert_eq!(hook.news(), ["loss scripted red"]);
    drop(minutes(run, 2));
    assert_eq!(hook.news(), ["loss scripted green"]);
}
