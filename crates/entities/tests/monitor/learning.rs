//! Learned limits and volume, case by case. `month` has them under noise.

use bincode::config::standard;
use bincode::serde::encode_to_vec;
use fishweir_entities::State::{Green, Orange, Red};
use fishweir_entities::{Action, AnomalyKind, Save, Summary, Time, Times};

use crate::rig::{DAY, HOUR, Rig, START, key};

fn steady(rig: &mut Rig, seconds: u64, per_second: u64) {
    rig.run_sending(seconds, |rig| rig.send("app", "", 60 * per_second));
}

#[test]
fn a_limit_is_learned_unless_it_is_configured() {
    for (settings, busy_s, nightly_s) in [
        ("{}", 300, 30 * HOUR),
        (r#"{"learn": false}"#, HOUR, HOUR),
        (r#"{"source_delay": "1h"}"#, HOUR, HOUR),
        (r#"{"rules": [{"name": "*", "delay": "2h"}]}"#, 2 * HOUR, 2 * HOUR),
        (r#"{"source_delay": "1h", "learn": true}"#, HOUR, 30 * HOUR),
    ] {
        let mut rig = Rig::new(settings);
        for day in 0..6 {
            rig.send("nightly", "", 1);
            steady(&mut rig, DAY, 1);
            assert!(day > 0 || (rig.row("app").delay_limit_s >= HOUR && !rig.row("app").is_learned));
        }
        assert_eq!(
            ["app", "nightly"].map(|name| rig.row(name).delay_limit_s),
            [busy_s, nightly_s],
            "{settings}"
        );
    }
}

#[test]
fn the_backlog_of_a_file_teaches_its_rhythm_and_one_gap_in_it_does_not() {
    let mut rig = Rig::new("{}");
    for (name, hours_ago) in [("dpkg", &[900, 899, 700, 650, 300, 290, 100][..]), ("dead", &[30, 5])] {
        let nanos = hours_ago.iter().map(|hours| START.minus_s(hours * HOUR).as_nanos());
        for times in Times::split(nanos, START) {
            rig.monitor.observe(&Summary::new("main", name, "", times), "files", START);
        }
    }
    let found = ["dpkg", "dead"].map(|name| (rig.row(name).state, rig.row(name).events));
    assert_eq!(found, [(Green, 7), (Red, 2)]);
}

#[test]
fn times_are_split_by_the_hour_and_at_the_longest_gaps_and_none_is_lost() {
    let seconds = [0, 30, 200, 5, 300, 999_999, 900, 3_600, 3_700];
    let parts =
        Times::split(seconds.map(|second| Time::from_secs(second).as_nanos()), Time::from_secs(4_000));
    let parts: Vec<_> = parts.map(|part| (part.count, part.newest_valid.unwrap().as_secs())).collect();
    assert_eq!(parts, [(2, 30), (4, 300), (1, 900), (1, 3_600), (1, 3_700)]);
    assert_eq!(Times::split([i64::MIN, i64::MAX, 0, i64::MIN], Time::MAX).map(|it| it.count).sum::<u64>(), 4);
}

#[test]
fn a_collapse_and_a_flood_are_flagged_on_the_first_day_and_end_with_it() {
    for (per_second, state, kind) in [(1, Red, AnomalyKind::Collapse), (50_000, Orange, AnomalyKind::Flood)] {
        let mut rig = Rig::new("{}");
        steady(&mut rig, 4 * HOUR, 1_000);
        steady(&mut rig, 540, per_second);
        let anomaly = rig.row("app").anomaly.unwrap();
        assert_eq!((anomaly.kind, anomaly.events_per_hour), (kind, per_second * HOUR));
        assert!(anomaly.usual_per_hour.abs_diff(1_000 * HOUR) < 60 * HOUR);
        rig.restart("{}");
        steady(&mut rig, 600, per_second);
        assert_eq!(rig.announced(), [state]);
        steady(&mut rig, 540, 1_000);
        assert_eq!(rig.announced(), [state, Green]);
    }
}

#[test]
fn a_lasting_change_of_rate_becomes_the_usual_one() {
    let mut rig = Rig::new("{}");
    steady(&mut rig, 8 * DAY, 1_000);
    steady(&mut rig, 2 * DAY, 100);
    assert_eq!(rig.announced(), [Red]);
    steady(&mut rig, 6 * DAY, 100);
    assert_eq!(rig.announced(), [Red, Green]);
}

#[test]
fn volume_can_be_turned_off_and_does_not_undercut_a_chosen_limit() {
    for (settings, per_second) in [(r#"{"volume": false}"#, 1), (r#"{"source_delay": "1h"}"#, 0)] {
        let mut rig = Rig::new(settings);
        steady(&mut rig, 4 * HOUR, 1_000);
        rig.run_sending(1_800, |rig| (0..per_second).for_each(|_| rig.send("app", "", 1)));
        assert_eq!(rig.announced(), []);
    }
}

#[test]
fn a_record_stays_small_its_rates_are_saved_once_an_hour_and_an_idle_feed_saves_nothing() {
    let mut rig = Rig::new("{}");
    rig.send("once", "", 1);
    let size =
        |rig: &Rig, name| encode_to_vec(rig.monitor.record(&key(name)).unwrap(), standard()).unwrap().len();
    assert!(size(&rig, "once") < 200, "{}", size(&rig, "once"));
    steady(&mut rig, 30 * DAY, 1_000);
    assert!(size(&rig, "app") < 600, "{}", size(&rig, "app"));
    rig.command("once", Action::Forget);
    rig.monitor.mark_saved();
    let mut saved_rates = 0;
    for _ in 0..120 {
        steady(&mut rig, 60, 1_000);
        saved_rates += rig.monitor.unsaved().filter(|save| matches!(save, Save::PutRates(..))).count();
        rig.monitor.mark_saved();
    }
    assert_eq!(saved_rates, 2);
    rig.run(240);
    assert!(!rig.monitor.has_unsaved());
}
