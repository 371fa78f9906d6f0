use fishweir_entities::State::{Green, Orange, Red};
use fishweir_entities::{Cause, Facts, JobFacts};

use crate::rig::{HOUR, Rig, START};

#[test]
fn a_feed_is_silent_only_once_a_check_has_found_no_fault() {
    let mut rig = Rig::new("{}");
    rig.commit_aged("app", 2 * HOUR);
    assert_eq!(rig.row("app").cause, Some(Cause::Unknown));
    rig.run(60);
    assert_eq!(rig.row("app").cause, Some(Cause::Silent));
    rig.monitor.set_facts("files", Facts { is_blocked: true, ..Default::default() });
    rig.run(60);
    assert_eq!(rig.row("app").cause, Some(Cause::Blocked));
}

#[test]
fn a_feed_whose_input_is_no_longer_read_is_not_silent() {
    let mut rig = Rig::new("{}");
    rig.commit_aged("app", 2 * HOUR);
    for (input, cause) in [("syslog", Cause::SourceRemoved), ("files", Cause::Silent)] {
        rig.monitor.set_inputs([input].into_iter());
        rig.run(60);
        assert_eq!(rig.row("app").cause.map(|it| it.with_file_facts(None, true)), Some(cause));
    }
}

#[test]
fn a_jobs_feed_is_silent_only_after_a_run_that_succeeded_and_found_nothing() {
    let mut rig = Rig::new("{}");
    rig.commit_aged("app", 0);
    rig.run(2 * HOUR);
    let (since, job) = (rig.now, JobFacts { last_success: Some(START), ..Default::default() });
    for (job, cause) in [
        (JobFacts { has_failed: true, ..job }, Cause::JobFailed),
        (JobFacts { running_since: Some(since), ..job }, Cause::JobStalled { since }),
        (job, Cause::JobWaiting),
        (JobFacts { last_success: Some(since), ..job }, Cause::Silent),
    ] {
        rig.monitor.set_facts("files", Facts { job: Some(job), ..Default::default() });
        rig.run(60);
        assert_eq!(rig.row("app").cause, Some(cause));
        assert_eq!(cause.with_file_facts(Some(Facts::default()), true), cause);
    }
}

#[test]
fn events_that_keep_arriving_whole_hours_off_are_in_the_wrong_zone() {
    let mut rig = Rig::new("{}");
    rig.run_sending(2 * HOUR, |rig| {
        [("west", 5 * HOUR + 1), ("next_door", HOUR - 60), ("slow", 2 * HOUR + 700)]
            .iter()
            .for_each(|(name, age_s)| rig.commit_aged(name, *age_s));
        rig.commit("east", &[rig.now.plus_s(5 * HOUR + 1_800)]);
    });
    let found = |rig: &Rig, name| (rig.row(name).state, rig.row(name).cause, rig.row(name).zone_offset_s);
    assert_eq!(found(&rig, "west"), (Red, Some(Cause::TimeZone), Some(-18_000)));
    assert_eq!(found(&rig, "east"), (Red, Some(Cause::TimeZone), Some(19_800)));
    assert_eq!(found(&rig, "next_door"), (Orange, None, Some(-3_600)));
    assert_eq!(found(&rig, "slow"), (Red, Some(Cause::Lagging), None));
    assert!(rig.row("west").news().contains("dated 5h behind: check its source's time_zone"));

    rig.run(2 * HOUR);
    rig.commit_aged("next_door", 0);
    assert_eq!((rig.row("west").cause, found(&rig, "next_door")), (Some(Cause::Silent), (Green, None, None)));
}

#[test]
fn a_feed_whose_lines_are_all_filtered_is_not_silent_and_its_idle_neighbour_is() {
    let known = (Some(["main", "app", "web1"]), [Cause::Filtered, Cause::Silent]);
    for (labels, causes) in [known, (None, [Cause::PossiblyFiltered; 2])] {
        let mut rig = Rig::new("{}");
        ["app", "idle"].iter().for_each(|name| rig.send(name, "web1", 1));
        rig.run_sending(2 * HOUR, |rig| rig.monitor.observe_filtered(labels, "files", rig.now));
        assert_eq!(["app", "idle"].map(|name| rig.row(name).cause), causes.map(Some));
        rig.run(2 * HOUR);
        assert_eq!(rig.row("app").cause, Some(Cause::Silent));
    }
}

#[test]
fn a_feed_that_is_late_because_the_pipeline_was_stopped_has_time_to_come_back() {
    for (settings, alerts) in [("{}", 0), (r#"{"source_delay": "1h"}"#, 2)] {
        let mut rig = Rig::new(settings);
        rig.commit_aged("app", 0);
        rig.now = rig.now.plus_s(2 * HOUR);
        rig.restart(settings);
        rig.run(600);
        assert_eq!((rig.row("app").state, rig.row("app").cause), (Red, Some(Cause::Restarted)));
        rig.commit_aged("app", 0);
        rig.run(60);
        assert_eq!(rig.take_alerts().len(), alerts);
    }
}

#[test]
fn with_no_pipeline_only_what_the_files_prove_is_said() {
    let (read, missing) = (Facts::default(), Facts { is_missing: true, ..Default::default() });
    assert_eq!(Cause::Unknown.with_file_facts(Some(read), false), Cause::Stopped);
    assert_eq!(Cause::Silent.with_file_facts(Some(read), false), Cause::Silent);
    assert_eq!(Cause::Silent.with_file_facts(None, false), Cause::Stopped);
    assert_eq!(Cause::Silent.with_file_facts(Some(missing), false), Cause::Missing);
}
