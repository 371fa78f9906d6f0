//! Feeds whose producers come and go.

use fishweir_entities::State::{Disabled, Green, Red};
use fishweir_entities::{Action, Cause, Command, FeedKey, Kind, State, Summary, Times};

use crate::rig::{DAY, HOUR, Rig};

const SETTINGS: &str = r#"{"by_field": ["app"], "declared_hosts": ["node"], "host_delay": "30d"}"#;

fn feed(app: &str) -> FeedKey {
    FeedKey::new(FeedKey::DEFAULT_TENANT, Kind::Field, &format!("app={app}"))
}

fn send(rig: &mut Rig, app: &str, input: &str) {
    let summary = Summary::new("main", "web", "node", Times::of([rig.now.as_nanos()], rig.now).unwrap());
    rig.monitor.observe_declared(&summary, input, rig.now);
    rig.monitor.observe_field(&summary, ("app", app), input, rig.now);
}

fn run_with(rig: &mut Rig, running: &[&str], seconds: u64) {
    rig.monitor.end_feeds("app", running.iter().copied(), &["forwarded".to_owned()], rig.now);
    rig.run(seconds);
}

fn found(rig: &Rig, app: &str) -> Option<(State, Option<Cause>)> {
    rig.monitor.record(&feed(app)).map(|record| record.row(rig.now)).map(|row| (row.state, row.cause))
}

#[test]
fn a_feed_ends_and_resumes_with_no_alert_and_a_silent_producer_still_raises_one() {
    let mut rig = Rig::new(SETTINGS);
    ["job", "cart"].iter().for_each(|app| send(&mut rig, app, "pods"));
    run_with(&mut rig, &["cart"], 2 * HOUR);
    assert_eq!(rig.announced(), [Red]);
    rig.restart(SETTINGS);
    assert_eq!(found(&rig, "job"), Some((Disabled, Some(Cause::Ended))));

    send(&mut rig, "job", "pods");
    run_with(&mut rig, &["job"], 600);
    assert_eq!(found(&rig, "job"), Some((Green, None)));
    // Whoever heard that it was red hears that it is no longer.
    assert_eq!(rig.announced(), [Red, Disabled]);

    let others = rig.monitor.records().filter(|it| it.key().kind != Kind::Field).map(|it| it.row(rig.now));
    assert_eq!(others.map(|row| (row.name, row.events)).collect::<Vec<_>>(), [("node".into(), 3)]);
}

#[test]
fn an_ended_feed_is_forgotten_after_a_week_unless_someone_has_a_use_for_it() {
    let mut rig = Rig::new(SETTINGS);
    ["once", "tuned", "shared"].iter().for_each(|app| send(&mut rig, app, "pods"));
    send(&mut rig, "shared", "forwarded");
    rig.monitor.handle_command(&Command { feed: feed("tuned"), at: rig.now, action: Action::Unack }).unwrap();
    run_with(&mut rig, &[], 8 * DAY);
    run_with(&mut rig, &[], 60);
    let states = ["once", "tuned", "shared"].map(|app| found(&rig, app).map(|it| it.0));
    assert_eq!(states, [None, Some(Disabled), Some(Red)]);
}
