use std::collections::BTreeMap;

use bincode::config::standard;
use bincode::serde::{decode_from_slice, encode_to_vec};
use fishweir_entities::{Ack, Action, Command, FeedKey, FeedRecord, Monitor, Save, State};

use crate::rig::{DAY, HOUR, Rig, START, key};

type Database = BTreeMap<FeedKey, Vec<u8>>;

/// Returns how many changes there were.
fn save(rig: &mut Rig, database: &mut Database) -> usize {
    let mut changes = 0;
    for save in rig.monitor.unsaved() {
        match save {
            Save::Put(record) => {
                database.insert(record.key().clone(), encode_to_vec(record, standard()).unwrap())
            }
            Save::Delete(feed) => database.remove(feed),
        };
        changes += 1;
    }
    rig.monitor.mark_saved();
    changes
}

fn restart(rig: &mut Rig, settings: &str, database: &Database) {
    let records =
        database.values().map(|bytes| decode_from_slice::<FeedRecord, _>(bytes, standard()).unwrap().0);
    rig.monitor = Monitor::new(vec![serde_json::from_str(settings).unwrap()], records, rig.now).unwrap();
}

#[test]
fn restarts_change_nothing_and_repeat_no_notice_or_inspection() {
    let settings = r#"{"declared_sources": ["main:promised"], "learn": true}"#;
    let [steady, restarted] = [false, true].map(|restarts| {
        let (mut rig, mut database) = (Rig::new(settings), Database::new());
        for hour in 0..60 {
            if hour % 30 == 0 {
                rig.commit_aged("app", 5);
                rig.command("app", Action::Ack(Ack { until: rig.now.plus_s(2 * DAY), note: "known".into() }));
            }
            rig.run(HOUR);
            save(&mut rig, &mut database);
            if restarts {
                restart(&mut rig, settings, &database);
                assert_eq!(save(&mut rig, &mut database), 0);
            }
        }
        let changes = rig.monitor.record(&key("app")).unwrap().changes().to_vec();
        (rig.announced(), changes, rig.inspections.len(), rig.row("app").ack, rig.row("promised").delay_s)
    });
    assert_eq!(steady, restarted);
    assert_eq!(steady.0, [State::Red, State::Red, State::Green, State::Red]);
}

#[test]
fn only_what_changed_is_saved_and_batches_do_not_fill_the_histories() {
    let (mut rig, mut database) = (Rig::new("{}"), Database::new());
    ["a", "b", "c"].iter().for_each(|name| rig.commit_aged(name, 0));
    rig.run(60);
    assert_eq!(rig.monitor.unsaved().count(), 3);
    assert_eq!(save(&mut rig, &mut database), 3);
    for _ in 0..1_000 {
        rig.commit_aged("c", 2 * HOUR);
        rig.commit_aged("c", 0);
        rig.run(1);
    }
    rig.command("a", Action::Forget);
    assert_eq!(save(&mut rig, &mut database), 2);
    assert!(database.keys().eq(&[key("b"), key("c")]) && !rig.monitor.has_unsaved());
    let record = rig.monitor.record(&key("c")).unwrap();
    assert_eq!((record.changes().len(), record.handler_events().len()), (1, 1));
}

#[test]
fn a_new_feed_that_is_green_is_saved_once() {
    let (mut rig, mut database) = (Rig::new("{}"), Database::new());
    rig.commit_aged("app", 5);
    assert_eq!(save(&mut rig, &mut database), 1);
    rig.run(60);
    assert_eq!(save(&mut rig, &mut database), 0);
    assert_eq!(rig.monitor.record(&key("app")).unwrap().changes().len(), 1);
}

#[test]
fn changed_settings_reach_saved_records() {
    let (mut rig, mut database) = (Rig::new("{}"), Database::new());
    rig.commit_aged("app", 0);
    save(&mut rig, &mut database);
    restart(&mut rig, r#"{"source_delay": "3h"}"#, &database);
    assert_eq!((save(&mut rig, &mut database), rig.row("app").delay_limit_s), (1, 3 * HOUR));
}

#[test]
fn the_stored_format_is_stable() {
    let mut rig = Rig::new(
        r#"{"learn": true, "hours": "mon UTC",
            "maintenance": [{"from": "2027-03-01T01:00:00Z", "until": "2027-03-01T02:00:00Z"}]}"#,
    );
    rig.commit_aged("app", 9 * HOUR);
    rig.commit("app", &[START.minus_s(5 * HOUR), START.plus_s(DAY)]);
    let ack = Action::Ack(Ack { until: START.plus_s(DAY), note: "known".into() });
    let command = Command { feed: key("app"), at: START, action: ack };
    rig.monitor.handle_command(&command).unwrap();
    rig.run(60);
    let stored = (FeedRecord::FORMAT, rig.monitor.record(&key("app")).unwrap().clone(), command);
    let golden = include_bytes!("format-1.bin");
    assert_eq!(encode_to_vec(&stored, standard()).unwrap(), golden);
    assert_eq!(decode_from_slice(golden, standard()).unwrap(), (stored, golden.len()));
}
