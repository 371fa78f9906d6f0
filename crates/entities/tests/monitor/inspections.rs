use fishweir_entities::State::{Green, Red};
use fishweir_entities::{Action, Handler, Tier, Time};
use proptest::prelude::*;

use crate::rig::{DAY, HOUR, Rig, START, key};

fn inspected(rig: &Rig, name: &str) -> Vec<Time> {
    let feed = key(name);
    rig.inspections.iter().filter(|(_, inspected)| *inspected == feed).map(|(at, _)| *at).collect()
}

fn every_s(delay_s: u64) -> u64 {
    match delay_s {
        0..DAY => HOUR / 2,
        DAY..604_800 => HOUR,
        _ => DAY,
    }
}

proptest! {
    #![proptest_config(fishweir_test_seeds::config(16, 5))]

    #[test]
    fn nothing_is_inspected_early_and_nothing_due_is_starved(
        max_searches in 1..4u64, ages_s in prop::collection::vec(prop_oneof![0..DAY, 0..9 * DAY], 1..90),
    ) {
        let mut rig = Rig::new(&format!(r#"{{"inspector": {{"max_searches": {max_searches}}}}}"#));
        ages_s.iter().enumerate().for_each(|(feed, age_s)| rig.commit_aged(&feed.to_string(), *age_s));
        rig.run(30 * HOUR);
        // The health tracker's interval, and a turn for every other feed.
        let slack_s = 360 + (ages_s.len() as u64).div_ceil(max_searches) * 60;
        for (feed, age_s) in ages_s.iter().enumerate() {
            let newest = START.minus_s(*age_s);
            let times = inspected(&rig, &feed.to_string());
            let untracked = newest.plus_s(4 * HOUR);
            prop_assert!(times[0] > untracked && times[0] <= untracked.max(START).plus_s(slack_s));
            for (last, next) in times.iter().zip(times[1..].iter().chain([&rig.now])) {
                let every_s = every_s(next.since_s(newest));
                prop_assert!(next.since_s(*last) >= every_s || *next == rig.now);
                prop_assert!(next.since_s(*last) <= every_s + slack_s);
            }
        }
        for run in rig.inspections.chunk_by(|a, b| a.0.as_secs() / 60 == b.0.as_secs() / 60) {
            prop_assert!(run.len() as u64 <= max_searches);
            prop_assert!(run.windows(2).all(|pair| pair[1].0.since_s(pair[0].0) >= 60 / max_searches));
        }
    }
}

#[test]
fn over_a_month_a_feed_stops_passes_through_each_tier_and_recovers() {
    let mut rig = Rig::new(r#"{"searches": true}"#);
    let mut tiers = Vec::new();
    for half_hour in 0..30 * 48 {
        rig.run(HOUR / 2 - 30);
        if !(2 * 48..27 * 48).contains(&half_hour) {
            rig.store.events.push(("app".into(), rig.now, rig.now));
        }
        if half_hour == 20 * 48 {
            // Too old for a tracker to see.
            rig.store.events.push(("app".into(), rig.now.minus_s(3 * DAY), rig.now));
        }
        rig.run(30);
        tiers.push(rig.row("app").tier);
    }
    tiers.dedup();
    let [day, week, last] = [Tier::Day, Tier::Week, Tier::UntilDisabled].map(Some);
    assert_eq!(tiers, [None, day, week, last, week, last, None]);
    assert_eq!(rig.announced(), [Red, Green]);
    let times = inspected(&rig, "app");
    let on_day = |day| times.iter().filter(|at| at.since_s(START) / DAY == day).count();
    assert_eq!([1, 2, 5, 12, 28].map(on_day), [0, 40, 24, 1, 0]);

    let row = rig.row("app");
    assert_eq!((row.events, row.tracker_runtime), (5 * 48, Some(rig.now)));
    assert_eq!(row.tracker_health_runtime.unwrap().since_s(START) / DAY, 27);
    let record = rig.monitor.record(&key("app")).unwrap();
    assert_eq!(record.volume(rig.now)[..23], [2; 23]);
    let handlers: Vec<_> = record.handler_events().iter().map(|event| event.handler).collect();
    assert_eq!(handlers[..3], [Handler::Tracker, Handler::HealthTracker, Handler::Inspector]);
    assert_eq!(handlers.last(), Some(&Handler::Tracker));
}

#[test]
fn an_operator_gets_one_inspection_with_the_inspector_off_and_a_failure_is_shown() {
    let mut rig = Rig::new(r#"{"inspector": {"enabled": false}}"#);
    rig.commit_aged("app", DAY);
    rig.run(HOUR);
    rig.store.is_down = true;
    rig.command("app", Action::Inspect);
    rig.command("app", Action::Inspect);
    rig.run(DAY);
    assert_eq!(inspected(&rig, "app"), [START.plus_s(HOUR)]);
    let inspection = rig.monitor.record(&key("app")).unwrap().last_inspection().unwrap();
    assert_eq!((inspection.took_ms, inspection.error.as_deref()), (7, Some("connection refused")));
    assert!(rig.notices.last().unwrap().to_string().ends_with("took 7 ms and failed: connection refused"));
}
