use fishweir_entities::State::{Disabled, Green, Orange, Red};
use fishweir_entities::{
    Ack, Action, Cause, Check, Facts, FeedKey, FeedNotice, FeedRow, Kind, Monitor, Overrides, Priority,
    Summary, Tier, Times,
};
use proptest::prelude::*;

use crate::rig::{DAY, HOUR, Rig, START, key};

proptest! {
    #![proptest_config(fishweir_test_seeds::config(256, 5))]

    #[test]
    fn tiers_partition_all_delays_with_exact_boundaries(any_s in 0..100 * DAY) {
        let edges = [HOUR, 4 * HOUR, DAY, 7 * DAY, 90 * DAY].into_iter().flat_map(|s| [s - 1, s, s + 1]);
        let mut rig = Rig::new("{}");
        rig.commit_aged("app", 0);
        for delay_s in edges.chain([any_s]) {
            rig.now = START.plus_s(delay_s);
            let expected = match delay_s {
                0..=3_600 => (Green, None),
                3_601..=14_400 => (Red, None),
                14_401..86_400 => (Red, Some(Tier::Day)),
                86_400..604_800 => (Red, Some(Tier::Week)),
                604_800..7_776_000 => (Red, Some(Tier::UntilDisabled)),
                _ => (Disabled, None),
            };
            let row = rig.row("app");
            prop_assert_eq!((row.delay_s, (row.state, row.tier)), (delay_s, expected));
        }
    }

    #[test]
    fn the_newest_time_never_goes_back_and_is_never_from_the_future(
        runs in prop::collection::vec((0..900u64, prop::collection::vec(0..4_000u64, 1..5)), 1..30),
    ) {
        let (mut rig, mut newest) = (Rig::new("{}"), None);
        for (wait_s, ages_s) in runs {
            rig.now = rig.now.plus_s(wait_s);
            let times: Vec<_> = ages_s.iter().map(|age_s| rig.now.plus_s(1_200).minus_s(*age_s)).collect();
            rig.commit("app", &times);
            newest = newest.max(times.into_iter().filter(|time| *time <= rig.now.plus_s(600)).max());
            prop_assert_eq!(rig.row("app").last_event, newest);
        }
    }
}

#[test]
fn an_event_from_the_future_is_flagged_and_does_not_hide_a_dead_feed() {
    let mut rig = Rig::new("{}");
    let future = "2099-01-01T00:00:00Z".parse().unwrap();
    rig.commit("dead", &[START.minus_s(10 * HOUR), future]);
    rig.commit("alive", &[START, START.plus_s(601)]);
    rig.commit("ahead", &[START.plus_s(600)]);
    assert_eq!(["dead", "alive", "ahead"].map(|name| rig.row(name).state), [Red, Orange, Green]);
    assert_eq!((rig.row("dead").delay_s, rig.row("dead").has_future_data), (10 * HOUR, true));
}

#[test]
fn a_clock_that_steps_two_days_disables_and_expires_nothing_for_good() {
    for stepped in [START.plus_s(2 * DAY), START.minus_s(2 * DAY)] {
        let mut rig = Rig::new("{}");
        rig.commit_aged("old", 88 * DAY + HOUR);
        rig.commit_aged("live", 0);
        rig.command("old", Action::Ack(Ack { until: START.plus_s(DAY), note: "known".into() }));
        rig.run(60);
        rig.now = stepped;
        rig.commit_aged("live", 0);
        rig.run(600);
        rig.now = START.plus_s(700);
        rig.commit_aged("live", 0);
        rig.inspections.clear();
        rig.run(600);
        assert_eq!((rig.row("old").state, rig.row("old").ack.is_some()), (Red, true));
        assert_eq!((rig.row("live").state, rig.row("live").delay_s), (Green, 600));
        rig.run(DAY);
        assert!(rig.inspections.iter().any(|(_, feed)| *feed == key("old")));
    }
}

#[test]
fn a_late_feed_is_orange_outside_its_hours_and_in_maintenance() {
    let mut rig = Rig::new(
        r#"{"hours": "mon-fri 08:00-18:00 Europe/Paris",
            "maintenance": [{"from": "2027-03-01T12:00:00Z", "until": "2027-03-01T13:00:00Z"}]}"#,
    );
    rig.commit_aged("app", 0);
    rig.run(DAY);
    let changes = rig.monitor.record(&key("app")).unwrap().changes().iter();
    let hours: Vec<_> = changes.map(|change| (change.at.since_s(START) / HOUR, change.to)).collect();
    assert_eq!(hours, [(0, Green), (1, Orange), (7, Red), (12, Orange), (13, Red), (17, Orange)]);
}

#[test]
fn limits_come_from_the_kind_then_each_rule_then_the_feed() {
    let mut rig = Rig::new(
        r#"{"declared_hosts": ["main:db"], "rules": [
            {"name": "MAIN:*", "kind": "source", "delay": "2h", "priority": "High"}, {"name": "*:db", "latency": "5m"}]}"#,
    );
    rig.commit_aged("db", 301);
    let limits = |row: FeedRow| (row.delay_limit_s, row.latency_limit_s, row.priority, row.state);
    assert_eq!(limits(rig.row("db")), (2 * HOUR, 300, Priority::High, Orange));
    let host = rig.monitor.record(&FeedKey::host("main:db")).unwrap().row(START);
    assert_eq!(limits(host), (DAY, 300, Priority::Medium, Green));
    rig.command("db", Action::Set(Overrides { delay_s: Some(60), ..Default::default() }));
    assert_eq!(limits(rig.row("db")), (60, 300, Priority::High, Red));
}

#[test]
fn old_events_set_the_latency_only_once_fresh_ones_have_stopped() {
    let mut rig = Rig::new("{}");
    rig.commit_aged("app", 3);
    rig.commit_aged("app", 2 * HOUR);
    assert_eq!((rig.row("app").latency_s, rig.row("app").state), (3, Green));
    rig.run(600);
    rig.commit_aged("app", 2 * HOUR);
    assert_eq!((rig.row("app").latency_s, rig.row("app").state), (2 * HOUR, Orange));
}

#[test]
fn the_order_in_which_a_feeds_files_are_read_does_not_decide_its_latency() {
    for ages_s in [[900, 3 * DAY], [3 * DAY, 900]] {
        let mut rig = Rig::new("{}");
        ages_s.iter().for_each(|age_s| rig.commit_aged("app", *age_s));
        assert_eq!((rig.row("app").latency_s, rig.row("app").state), (900, Green));
    }
}

#[test]
fn a_nightly_job_is_learned_and_an_outage_is_not() {
    let mut rig = Rig::new(r#"{"learn": true}"#);
    for gap_s in [0, DAY, DAY, DAY, DAY, 5 * DAY] {
        rig.now = rig.now.plus_s(gap_s);
        rig.commit_aged("nightly", 0);
    }
    rig.run(30 * HOUR);
    assert_eq!((rig.row("nightly").state, rig.row("nightly").is_learned), (Green, true));
    rig.run(1);
    assert_eq!(rig.row("nightly").state, Red);
}

#[test]
fn new_data_ends_disabling_by_silence_but_not_by_an_operator() {
    let mut rig = Rig::new("{}");
    let names = ["returns", "enabled", "off"];
    names.iter().for_each(|name| rig.commit_aged(name, 91 * DAY));
    assert_eq!(names.map(|name| rig.row(name).state), [Disabled; 3]);
    rig.command("enabled", Action::Enable);
    rig.command("off", Action::Disable);
    rig.commit_aged("returns", 0);
    rig.commit_aged("off", 0);
    assert_eq!(names.map(|name| rig.row(name).state), [Green, Red, Disabled]);
}

#[test]
fn an_acknowledged_feed_sorts_later_and_passes_the_check_until_the_expiry() {
    let mut rig = Rig::new("{}");
    rig.commit_aged("known", 9 * HOUR);
    rig.commit_aged("new", 2 * HOUR);
    rig.command("known", Action::Ack(Ack { until: START.plus_s(60), note: String::new() }));
    assert!(rig.row("new").worst_first(&rig.row("known")).is_lt());
    assert_eq!((Check::of(&[rig.row("known")]), Check::of([])), (Check::Ok, Check::Unknown));
    rig.run(60);
    assert_eq!(Check::of(&[rig.row("known")]), Check::Critical);
}

#[test]
fn the_cause_follows_the_facts_about_the_feeds_own_input() {
    let mut rig = Rig::new(r#"{"declared_sources": ["main:promised"]}"#);
    rig.commit_aged("app", 0);
    rig.monitor.set_facts("another", Facts { is_unreachable: true, ..Default::default() });
    rig.run(2 * HOUR);
    assert_eq!((rig.row("promised").state, rig.row("promised").cause), (Red, Some(Cause::NeverSeen)));
    let behind = Facts { unread_bytes: 9, ..Default::default() };
    for (facts, cause) in [
        (Facts { is_unreachable: true, is_held: true, ..behind }, Cause::Unreachable),
        (Facts { is_held: true, ..behind }, Cause::Held),
        (behind, Cause::Behind { unread_bytes: 9 }),
        (Facts::default(), Cause::Silent),
    ] {
        rig.monitor.set_facts("files", facts);
        rig.run(60);
        assert_eq!(rig.row("app").cause, Some(cause));
    }
}

#[test]
fn the_cap_turns_new_feeds_away_and_says_so_once() {
    let mut rig = Rig::new(r#"{"max_feeds": 2}"#);
    ["a", "b", "c", "d", "a"].iter().for_each(|name| rig.commit_aged(name, 0));
    rig.run(60);
    assert!(matches!(rig.notices[..], [FeedNotice::Capped { kind: Kind::Source, .. }]));
    assert_eq!((rig.monitor.records().count(), rig.row("a").events), (2, 2));
    rig.command("a", Action::Forget);
    rig.commit_aged("c", 0);
    assert_eq!((rig.row("b").events, rig.row("c").events), (1, 1));
}

#[test]
fn each_tenant_sees_what_its_filter_lets_through() {
    let tenants = r#"[{"name": "web", "filter": {"hosts": ["web*"], "exclude_sources": ["*:debug"]}},
        {"name": "audit", "filter": {"sources": ["*:auth"]}}]"#;
    let mut monitor = Monitor::new(serde_json::from_str(tenants).unwrap(), [], START).unwrap();
    for (sourcetype, host) in [("auth", "db1"), ("access", "WEB1"), ("debug", "web2")] {
        monitor.observe(
            &Summary::new("main", sourcetype, host, Times::of([0], START).unwrap()),
            "files",
            START,
        );
    }
    let feeds: Vec<_> = monitor.records().map(|r| format!("{} {}", r.key().tenant, r.key().name)).collect();
    assert_eq!(feeds, ["web main:access", "web WEB1", "audit main:auth", "audit db1"]);
}

#[test]
fn a_bad_setting_is_named_with_its_tenant() {
    for (tenants, cause) in [
        ("[{}, {}]", "same name"),
        (r#"[{"rules": [{"name": "a["}]}]"#, "a["),
        (r#"[{"check_every": "10ms"}]"#, "check_every"),
        (r#"[{"declared_sources": ["app"]}]"#, "index:sourcetype"),
        (r#"[{"declared_hosts": ["a"], "filter": {"hosts": ["b"]}}]"#, "leaves out"),
        (r#"[{"trackers": [{"every": "5h"}]}]"#, "would miss"),
    ] {
        let error = Monitor::new(serde_json::from_str(tenants).unwrap(), [], START).unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains("tenant \"default\""), "{error}");
    }
}

#[test]
fn a_feeds_own_files_decide_between_held_behind_and_silent() {
    let files = |unread_bytes| Some(Facts { unread_bytes, ..Default::default() });
    assert_eq!(Cause::Held.with_file_facts(files(9), true), Cause::Held);
    assert_eq!(Cause::Held.with_file_facts(files(0), true), Cause::Silent);
    assert_eq!(Cause::Held.with_file_facts(files(9), false), Cause::Behind { unread_bytes: 9 });
    assert_eq!(Cause::Behind { unread_bytes: 5 }.with_file_facts(files(0), true), Cause::Silent);
    assert_eq!(Cause::NeverSeen.with_file_facts(files(9), true), Cause::Behind { unread_bytes: 9 });
}

#[test]
fn a_check_lists_the_worst_changes_and_counts_the_rest() {
    let mut rig = Rig::new("{}");
    (0..26_000).for_each(|feed| rig.commit_aged(&feed.to_string(), 5 * HOUR + feed));
    // Their input is alive, so they are not one outage.
    rig.commit_aged("alive", 0);
    rig.monitor.check(rig.now);
    let notices: Vec<_> = std::iter::from_fn(|| rig.monitor.poll_notice()).collect();
    let (rest, listed) = notices.split_last().unwrap();
    assert_eq!((rest, listed.len()), (&FeedNotice::Unlisted { state: Red, feeds: 16_000 }, 10_000));
    let is_worst = |notice: &FeedNotice| matches!(notice, FeedNotice::Changed(it) if it.row.delay_s >= 5 * HOUR + 16_000);
    assert!(listed.iter().all(is_worst));
}
