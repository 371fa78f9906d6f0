//! Feeds by host and by field, and one alert for one outage.

use fishweir_entities::State::{Disabled, Green, Orange, Red};
use fishweir_entities::{
    Action, Command, FeedKey, FeedRow, Kind, Monitor, Overrides, Priority, Summary, Times,
};

use crate::rig::{DAY, HOUR, Rig, START, key};

/// Each log's minutes between events, and its events at a time.
const LOGS: [(&str, u64, u64); 3] = [("access", 1, 600), ("auth", 1, 1), ("cron", 30, 1)];

/// Six hosts send three logs each, but for those that `share` gives as zero or fewer, in hundredths.
fn fleet(rig: &mut Rig, seconds: u64, share: impl Fn(&str, &str) -> u64) {
    rig.run_sending(seconds, |rig| {
        for (number, host) in (0..).zip(["web0", "web1", "web2", "web3", "web4", "web5"]) {
            for (log, every, count) in LOGS {
                if (rig.now.since_s(START) / 60 + number).is_multiple_of(every) && share(log, host) > 0 {
                    rig.send(log, host, (count * share(log, host)).div_ceil(100));
                }
            }
        }
    });
}

/// A fleet that has run for `seconds`.
fn running(settings: &str, seconds: u64) -> Rig {
    let mut rig = Rig::new(settings);
    fleet(&mut rig, seconds, |_, _| 100);
    assert_eq!(rig.take_alerts(), [""; 0]);
    rig
}

fn row(rig: &Rig, kind: Kind, name: &str) -> Option<FeedRow> {
    Some(rig.monitor.record(&FeedKey::new("default", kind, name))?.row(rig.now))
}

fn host_source(rig: &Rig, name: &str) -> FeedRow {
    row(rig, Kind::HostSource, name).unwrap()
}

#[track_caller]
fn assert_one_alert(rig: &mut Rig, text: &str) {
    let alerts = rig.take_alerts();
    assert!(matches!(&alerts[..], [only] if only.contains(text)), "{alerts:#?}");
}

#[test]
fn one_log_that_dies_on_one_host_is_red_while_it_flows_elsewhere() {
    let mut rig = running("{}", 2 * DAY + HOUR);
    fleet(&mut rig, 360, |log, host| if (log, host) == ("auth", "web0") { 0 } else { 100 });
    assert_one_alert(
        &mut rig,
        r#"host_source feed "main:auth@web0" is red: delay 6m; the producer is silent"#,
    );
    assert_eq!((rig.row("auth").state, row(&rig, Kind::Host, "web0").unwrap().state), (Green, Green));
    assert_eq!(host_source(&rig, "main:auth@web0").events, 49 * 60);
}

#[test]
fn a_source_from_one_host_has_no_second_feed() {
    let mut rig = Rig::new("{}");
    ["a", "b", "a"].iter().for_each(|log| rig.send(log, "web1", 1));
    assert_eq!(rig.monitor.records().count(), 3);
}

#[test]
fn one_outage_raises_one_alert_and_so_does_its_end() {
    type Share = fn(&str, &str) -> u64;
    let outages: [(Share, &str); 6] = [
        (|_, host| if host == "web2" { 0 } else { 100 }, "web2"),
        (|log, _| if log == "access" { 0 } else { 100 }, "main:access"),
        (|log, _| if log == "cron" { 0 } else { 100 }, "main:cron"),
        (|_, _| 0, "input \"files\" has sent nothing"),
        (
            |log, _| if log == "access" { 10 } else { 100 },
            "\"main:access\" is red: delay 1m; volume collapsed",
        ),
        (|log, _| if log == "access" { 5_000 } else { 100 }, "volume flooded"),
    ];
    // Before and after the limits are learned.
    for age_s in [6 * HOUR, 3 * DAY] {
        let mut healthy = running("{}", age_s);
        for (share, text) in outages {
            let mut rig = Rig::new("{}");
            rig.monitor = Monitor::new(Vec::new(), healthy.reloaded(), healthy.now).unwrap();
            rig.now = healthy.now;
            // Every host has just sent its cron log. One that was due long before the others would alert alone.
            fleet(&mut rig, HOUR + 60, |_, _| 100);
            fleet(&mut rig, HOUR, share);
            rig.restart("{}");
            fleet(&mut rig, 2 * HOUR, share);
            let alerts = rig.take_alerts();
            let is_red_or_orange = |alert: &&String| !alert.contains("is green");
            let raised: Vec<_> = alerts.iter().filter(is_red_or_orange).collect();
            assert!(matches!(raised[..], [only] if only.contains(text)), "{age_s} {text}: {alerts:#?}");
            fleet(&mut rig, 2 * HOUR, |_, _| 100);
            assert_eq!(alerts.len() + rig.take_alerts().len(), 2, "{age_s} {text}");
            assert!(rig.monitor.records().all(|record| record.row(rig.now).state == Green));
        }
    }
}

#[test]
fn logs_that_stop_are_not_hidden_behind_those_that_are_in_the_wrong_zone_or_filtered() {
    let mut rig = Rig::new("{}");
    ["dead1", "dead2", "dropped1", "dropped2"].iter().for_each(|log| rig.send(log, "web1", 1));
    rig.run_sending(2 * HOUR, |rig| {
        for log in ["east1", "east2"] {
            let times = Times::of([rig.now.plus_s(2 * HOUR).as_nanos()], rig.now).unwrap();
            rig.monitor.observe(&Summary::new("main", log, "web1", times), "files", rig.now);
        }
        for log in ["dropped1", "dropped2"] {
            rig.monitor.observe_filtered(Some(["main", log, "web1"]), "files", rig.now);
        }
    });
    let mut alerts = rig.take_alerts();
    alerts.retain(|alert| alert.contains("is red"));
    for cause in ["the producer is silent", "time_zone", "filtered out"] {
        assert_eq!(alerts.iter().filter(|alert| alert.contains(cause)).count(), 1, "{alerts:#?}");
    }
    assert!(alerts.iter().all(|alert| !alert.contains("has sent nothing")), "{alerts:#?}");
}

#[test]
fn a_log_that_does_not_come_back_with_its_host_gets_its_own_alert() {
    let mut rig = running("{}", 3 * DAY);
    fleet(&mut rig, 3 * HOUR, |_, host| if host == "web2" { 0 } else { 100 });
    assert_one_alert(&mut rig, r#"host feed "web2" is red"#);
    let cron = host_source(&rig, "main:cron@web2");
    assert_eq!((cron.state, cron.part_of), (Red, Some(FeedKey::host("web2"))));
    let without_cron = |log: &str, host: &str| if (log, host) == ("cron", "web2") { 0 } else { 100 };
    fleet(&mut rig, 600, without_cron);
    assert_one_alert(&mut rig, r#"host feed "web2" is green"#);
    fleet(&mut rig, 2 * HOUR, without_cron);
    assert_one_alert(&mut rig, r#""main:cron@web2" is red"#);
}

#[test]
fn an_earlier_alert_does_not_hide_a_wider_outage() {
    let mut rig = running("{}", 3 * DAY);
    let mut dead = Vec::new();
    for (what, text) in [
        ("web2auth", "main:auth@web2"),
        ("web2", "host \"web2\" has sent nothing"),
        ("auth", "\"main:auth\""),
    ] {
        dead.push(what.to_owned());
        let is_dead = |log: &str, host: &str| {
            [log, host, &format!("{host}{log}")].iter().any(|it| dead.iter().any(|dead| dead == it))
        };
        fleet(&mut rig, 2 * HOUR, |log, host| if is_dead(log, host) { 0 } else { 100 });
        assert_one_alert(&mut rig, text);
    }
}

#[test]
fn an_alert_does_not_stand_for_a_feed_of_a_higher_priority() {
    let mut rig = running(r#"{"rules": [{"name": "main:cron", "priority": "critical"}]}"#, 3 * DAY);
    fleet(&mut rig, 3 * HOUR, |_, host| if host == "web2" { 0 } else { 100 });
    let alerts = rig.take_alerts();
    assert!(matches!(&alerts[..], [_, second] if second.contains("main:cron@web2")), "{alerts:#?}");
}

#[test]
fn a_hosts_source_takes_the_settings_and_commands_of_its_source_and_its_host() {
    let mut rig = running(
        r#"{"filter": {"exclude_host_sources": ["*@web5"]}, "rules": [
            {"name": "main:cron*", "delay": "10m"}, {"name": "main:auth", "delay": "3h"}, {"name": "*:auth@web0", "delay": "2m"},
            {"name": "web1", "delay": "2m", "maintenance": [{"from": "2027-03-01T00:00:00Z", "until": "2027-04-01T00:00:00Z"}]}]}"#,
        0,
    );
    fleet(&mut rig, 3 * DAY, |_, _| 100);
    let limits = ["cron@web0", "auth@web0", "auth@web1"]
        .map(|name| host_source(&rig, &format!("main:{name}")).delay_limit_s);
    assert_eq!((rig.row("cron").delay_limit_s, limits), (600, [HOUR, 120, 3 * HOUR]));
    assert!(row(&rig, Kind::HostSource, "main:auth@web5").is_none());

    rig.command("access", Action::Set(Overrides { priority: Some(Priority::High), ..Default::default() }));
    rig.command("cron", Action::Disable);
    let forget = Command { feed: FeedKey::host("web3"), at: rig.now, action: Action::Forget };
    rig.monitor.handle_command(&forget).unwrap();
    rig.run(HOUR);
    let access = host_source(&rig, "main:access@web1");
    assert_eq!((access.state, access.priority), (Orange, Priority::High));
    assert_eq!(host_source(&rig, "main:cron@web0").state, Disabled);
    assert!(rig.monitor.records().all(|record| !record.key().name.contains("web3")));
    rig.restart(r#"{"by_host": false}"#);
    fleet(&mut rig, 60, |_, _| 100);
    assert!(rig.monitor.records().all(|record| record.key().kind != Kind::HostSource));
}

#[test]
fn each_value_of_a_field_is_a_feed_within_the_cap() {
    let mut rig = Rig::new(r#"{"by_field": ["workload"], "max_feeds": 2}"#);
    let send = |rig: &mut Rig, field, value| {
        let summary = Summary::new("main", "pods", "", Times::of([rig.now.as_nanos()], rig.now).unwrap());
        rig.monitor.observe(&summary, "files", rig.now);
        rig.monitor.observe_field(&summary, (field, value), "files", rig.now);
    };
    [("other", "x"), ("workload", "cart"), ("workload", "shop"), ("workload", "third")]
        .into_iter()
        .for_each(|(field, value)| send(&mut rig, field, value));
    rig.run_sending(2 * HOUR, |rig| send(rig, "workload", "shop"));
    assert_one_alert(&mut rig, r#"field feed "workload=cart" is red"#);
    assert_eq!(rig.monitor.records().count(), 3);
    rig.restart("{}");
    assert!(rig.monitor.records().map(|record| record.key()).eq([&key("pods")]));
}
