//! Rules in a pipeline, and their counts.

use std::path::Path;

use fishweir_engine::{ErrorKind, Pipeline, RuleStatus};
use fishweir_event::Edit;
use fishweir_event::source::Mode;
use fishweir_rules::{Rule, RuleSet};
use fishweir_store::{FeedFilter, Feeds, MemoryState, StateReader};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::fakes::{FakeSink, numbers};
use crate::stepped::{Run, flaky, rng, run_through_crashes};

fn rules(rules: Value) -> RuleSet {
    RuleSet::new(&serde_json::from_value::<Vec<Rule>>(rules).unwrap()).unwrap()
}

/// Drops the numbers that end in `digit`.
fn drop_ending(digit: u8) -> Value {
    json!({ "where": format!("message regexp '{digit} *$'"), "drop": true })
}

fn counts(rules: &[RuleStatus]) -> Vec<[u64; 3]> {
    rules.iter().map(|it| [it.matched, it.dropped, it.unconverted]).collect()
}

/// Runs to the end, and returns the counts as another process then sees them.
fn counts_after(dir: &Path, end: u64, list: Value) -> Vec<[u64; 3]> {
    Pipeline::builder(dir).source(numbers(end)).rules(rules(list)).run_to_end().unwrap();
    counts(&RuleStatus::read(&StateReader::open(dir).unwrap()).unwrap())
}

#[test]
fn counts_are_exact_through_faults_and_crashes() {
    let set =
        rules(json!([drop_ending(7), { "set": { "size": "large" } }, { "types": { "size": "integer" } }]));
    for seed in 0..40 {
        let (dir, sink, state) = (tempdir().unwrap(), flaky(rng(seed + 1000)), MemoryState::new().unwrap());
        let build = || {
            Pipeline::builder("")
                .source(numbers(300))
                .sink(sink.clone())
                .rules(set.clone())
                .memory_limit_bytes(8000)
        };
        let totals =
            run_through_crashes(build, &state, dir.path(), std::slice::from_ref(&sink), &mut rng(seed));
        assert_eq!(sink.numbers(), Vec::from_iter((0..300).filter(|number| number % 10 != 7)), "seed {seed}");
        assert_eq!((totals.read, totals.filtered), (300, 30), "seed {seed}");
        let saved = Run::new(build(), Mode::ToEnd, &state).monitor.status().rules;
        assert_eq!(counts(&saved), [[30, 30, 0], [270, 0, 0], [270, 0, 270]], "seed {seed}");
    }
}

#[test]
fn counts_stay_with_a_rule_when_others_are_added_moved_or_removed() {
    let dir = tempdir().unwrap();
    let (dir, seven, all) = (dir.path(), drop_ending(7), json!({ "set": { "site": "eu" } }));
    assert_eq!(counts_after(dir, 100, json!([seven, all])), [[10, 10, 0], [90, 0, 0]]);
    // This run reads nothing.
    assert_eq!(
        counts_after(dir, 100, json!([drop_ending(1), all, seven])),
        [[0; 3], [90, 0, 0], [10, 10, 0]]
    );
    assert_eq!(counts_after(dir, 110, json!([all, all])), [[100, 0, 0], [10, 0, 0]]);
    assert!(counts_after(dir, 120, json!([])).is_empty());
    assert_eq!(counts_after(dir, 130, json!([seven])), [[11, 11, 0]]);
    for (end, site, matched) in [(140, "eu", 10), (150, "us", 20)] {
        assert_eq!(
            counts_after(dir, end, json!([{ "name": "site", "set": { "site": site } }])),
            [[matched, 0, 0]]
        );
    }
}

#[test]
fn edit_and_the_feed_monitor_see_the_events_as_the_rules_left_them() {
    let dir = tempdir().unwrap();
    let set = rules(json!([drop_ending(7), { "set": { "index": "shop", "sourcetype": "orders" } }]));
    let builder = Pipeline::builder(dir.path()).source(numbers(100)).edit(|event| {
        assert_eq!(event.metadata().index, "shop");
        if event.id().position < 5 { Edit::Drop } else { Edit::Keep }
    });
    let report = builder.rules(set).run_to_end().unwrap();
    assert_eq!((report.events, report.filtered), (85, 15));
    let feeds = Feeds::open(&dir).unwrap().list(&FeedFilter::new()).unwrap();
    assert_eq!(feeds.iter().find(|feed| &*feed.name == "shop:orders").unwrap().events, 85);
}

#[test]
fn a_rule_applies_to_its_sources_and_an_unknown_one_is_refused() {
    let (dir, sink) = (tempdir().unwrap(), FakeSink::default());
    let build = |name: &str| {
        let mut other = numbers(50);
        other.name = "other";
        let set = rules(json!([{ "sources": [name], "drop": true }]));
        Pipeline::builder(dir.path().join("state"))
            .source(numbers(3))
            .source(other)
            .sink(sink.clone())
            .rules(set)
    };
    let error = build("Other").run_to_end().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(error.to_string().starts_with("Other: is in a rule's `sources`"), "{error}");
    assert!(!dir.path().join("state").exists());
    assert_eq!((build("other").run_to_end().unwrap().filtered, sink.numbers()), (50, vec![0, 1, 2]));
}
