use std::collections::BTreeMap;

use bincode::config::standard;
use bincode::serde::{decode_from_slice, encode_to_vec};
use fishweir_entities::{
    Ack, Action, Command, FeedKey, FeedRecord, FeedRecordV1, HourlyRates, Monitor, Save, State,
};
use serde_json::json;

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
            Save::PutRates(..) => continue,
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
    let settings = r#"{"declared_sources": ["main:promised"], "learn": false}"#;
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
fn a_record_of_format_1_opens_whole() {
    let golden = include_bytes!("format-1.bin");
    let ((format, record, command), read): ((u8, FeedRecordV1, Command), _) =
        decode_from_slice(golden, standard()).unwrap();
    let (record, until) = (FeedRecord::from(record), START.plus_s(DAY));
    assert_eq!((format, read, command.feed), (1, golden.len(), key("app")));
    let row = serde_json::to_value(record.row(START.plus_s(60))).unwrap();
    let wanted = json!({
        "name": "main:app", "state": "red", "delay_s": 5 * HOUR + 60, "latency_s": 5 * HOUR, "events": 3, "tier": "24h",
        "delay_limit_s": HOUR, "has_future_data": true, "cause": "silent", "ack": {"until": until, "note": "known"},
    });
    wanted.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(&row[name], value, "{name}"));
    assert!(record.row(START.plus_s(HOUR)).is_excused && record.row(START.plus_s(DAY)).is_excused);
    assert_eq!((record.changes().len(), record.handler_events().len(), record.volume(START)[23]), (1, 4, 3));

    let mut rig = Rig::new("{}");
    rig.monitor = Monitor::new(Vec::new(), [record], START).unwrap();
    rig.send("app", "web1", 1);
    rig.send("app", "web2", 1);
    let first_host = rig.monitor.records().find(|record| &*record.key().name == "main:app@web1").unwrap();
    assert_eq!((rig.row("app").events, first_host.row(START).events), (5, 1));
}

#[test]
fn the_stored_format_is_stable() {
    let mut rig = Rig::new(
        r#"{"hours": "mon UTC", "maintenance": [{"from": "2027-03-01T01:00:00Z", "until": "2027-03-01T02:00:00Z"}]}"#,
    );
    let send =
        |count| move |rig: &mut Rig| ["web1", "web2"].iter().for_each(|host| rig.send("app", host, count));
    rig.run_sending(5 * HOUR, send(100));
    rig.run_sending(600, send(1));
    for _ in 0..3 {
        rig.commit_aged("zone", 2 * HOUR);
        rig.run(1);
    }
    rig.monitor.observe_filtered(Some(["main", "zone", ""]), "files", rig.now);
    let ack = Action::Ack(Ack { until: START.plus_s(DAY), note: "known".into() });
    let command = Command { feed: key("app"), at: START, action: ack };
    rig.monitor.handle_command(&command).unwrap();
    rig.run(60);
    let rates = |save| if let Save::PutRates(_, rates) = save { Some(rates.clone()) } else { None };
    let rates: Vec<_> = rig.monitor.unsaved().filter_map(rates).collect();
    let stored = (FeedRecord::FORMAT, rig.reloaded(), rates, command);
    let golden = include_bytes!("format-2.bin");
    assert_eq!(encode_to_vec(&stored, standard()).unwrap(), golden);
    let (decoded, _): ((u8, Vec<FeedRecord>, Vec<HourlyRates>, Command), _) =
        decode_from_slice(golden, standard()).unwrap();
    assert_eq!(encode_to_vec(&decoded, standard()).unwrap(), golden);
}
