//! Transforms and routes that are closures.

use std::collections::BTreeSet;
use std::path::Path;

use fishweir_engine::{Builder, ErrorKind, Pipeline, Push, RuleStatus};
use fishweir_event::{Edit, Event, Metadata, NoticeKind, sink};
use fishweir_rules::{EventEditor, Rule, RuleSet};
use fishweir_store::{MemoryState, StateReader};
use tempfile::tempdir;

use crate::fakes::{FakeSink, numbers, upto};
use crate::stepped::{flaky, rng, run_through_crashes};

fn number(event: Event<'_>) -> u64 {
    event.text().trim().parse().unwrap()
}

/// Turns n into 3n, 3n + 1 and 3n + 2.
fn triple(event: Event<'_>, editor: &mut EventEditor<'_>) {
    (0..3).for_each(|part| _ = editor.emit((3 * number(event) + part).to_string()));
    editor.drop_event();
}

fn counts(dir: &Path) -> Vec<(String, [u64; 3])> {
    let rules = RuleStatus::read(&StateReader::open(dir).unwrap()).unwrap();
    rules.into_iter().map(|it| (it.id, [it.matched, it.dropped, it.emitted])).collect()
}

#[test]
fn emitted_events_are_routed_and_counted_once_through_faults_and_crashes() {
    for seed in 0..20 {
        let (dir, mut order, state) = (tempdir().unwrap(), rng(seed), MemoryState::new().unwrap());
        let sinks = [1000, 2000].map(|offset| flaky(rng(seed + offset)));
        let build = || {
            (Pipeline::builder("").source(numbers(60)).transform("triple", triple))
                .sink_if(sinks[0].clone(), |event| number(event).is_multiple_of(2))
                .named_sink("odd", sinks[1].clone())
                .route_otherwise("odd")
        };
        let totals = run_through_crashes(build, &state, dir.path(), &sinks, &mut order);
        let (even, odd): (Vec<_>, Vec<_>) = upto(180).into_iter().partition(|number| number % 2 == 0);
        assert_eq!(sinks.map(|sink| sink.numbers()), [even, odd], "seed {seed}");
        assert_eq!((totals.read, totals.filtered, totals.delivered), (240, 60, 180), "seed {seed}");
    }
}

#[test]
fn transforms_are_counted_after_the_rules_and_over_every_run() {
    let dir = tempdir().unwrap();
    let condition = Some("message like '0%'".parse().unwrap());
    let rule = Rule { name: Some("zero".into()), condition, drop: true, ..Rule::default() };
    for end in [4, 10] {
        (Pipeline::builder(dir.path()).source(numbers(end)).transform("triple", triple))
            .edit(|event| if number(event) == 4 { Edit::Drop } else { Edit::Keep })
            .edit(|_| Edit::Keep)
            .rules(RuleSet::new(std::slice::from_ref(&rule)).unwrap())
            .run_to_end()
            .unwrap();
    }
    let expected = [("zero", [1, 1, 0]), ("triple", [9, 9, 27]), ("edit", [1, 1, 0]), ("edit-2", [0; 3])];
    assert_eq!(counts(dir.path()), expected.map(|(id, counts)| (id.to_owned(), counts)));
}

#[test]
fn emitted_events_have_the_same_ids_straight_from_the_source_and_through_the_store() {
    let [direct, stored] = [false, true].map(|keeps_events| {
        let (dir, (sender, ids)) = (tempdir().unwrap(), std::sync::mpsc::channel());
        let sink = sink::from_fn(move |batch| Ok(batch.events().try_for_each(|it| sender.send(it.id()))?));
        let builder =
            Pipeline::builder(dir.path()).source(numbers(25)).transform("triple", triple).sink(sink);
        (if keeps_events { builder.store() } else { builder }).run_to_end().unwrap();
        ids.try_iter().collect::<Vec<_>>()
    });
    assert_eq!((&direct, direct.iter().collect::<BTreeSet<_>>().len()), (&stored, 75));
}

#[test]
fn a_name_that_is_taken_or_empty_is_refused() {
    for (name, message) in
        [("a", "a: a rule or another transform has"), (" ", "pipeline: a transform's name")]
    {
        let builder = Pipeline::builder("").source(numbers(1)).transform("a", triple);
        let error = builder.transform(name, triple).validate().unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().starts_with(message), "{error}");
    }
}

type AddClosure = fn(Builder) -> Builder;

/// A transform and a route that each panic at 25, and what the reason then begins with.
const PANICS: [(AddClosure, &str); 2] = [
    (
        |it| it.transform("t", |event, _| assert!(number(event) != 25, "oops")),
        "the transform \"t\" panicked: oops",
    ),
    (
        |it| it.route_if("fake", |event| number(event) != 25 || panic!("oops")),
        "the route of \"fake\" panicked: oops",
    ),
];

#[test]
fn after_a_panic_the_next_run_reads_the_event_again() {
    for (add_closure, reason) in PANICS {
        let (dir, sink) = (tempdir().unwrap(), FakeSink::default());
        let build = || Pipeline::builder(dir.path()).source(numbers(50)).sink(sink.clone());
        let error = add_closure(build()).run_to_end().unwrap_err();
        assert!(error.to_string().contains(&format!("-25, {reason}")), "{error}");
        assert_eq!(sink.numbers(), upto(20));
        build().run_to_end().unwrap();
        assert_eq!(sink.numbers(), upto(50));
    }
}

#[test]
fn after_a_panic_an_event_that_cannot_be_read_again_is_in_a_dead_letter_file() {
    for (add_closure, reason) in PANICS {
        let (dir, sink) = (tempdir().unwrap(), FakeSink::default());
        let (source, pusher) = Push::new(Metadata::new("web1", "test", "app"));
        (0..50).for_each(|number| pusher.send(number.to_string()).unwrap());
        drop(pusher);
        let builder = Pipeline::builder(dir.path()).source(source).sink(sink.clone());
        let report = add_closure(builder).run_to_end().unwrap();
        assert_eq!(sink.numbers(), (0..50).filter(|number| *number != 25).collect::<Vec<_>>());
        assert_eq!((report.dropped, report.filtered, report.notice_count(NoticeKind::Failed)), (1, 0, 1));
        assert_eq!(StateReader::open(&dir).unwrap().ledger().unwrap().totals().read, 50);

        let file = std::fs::read_dir(dir.path().join("dead-letters")).unwrap().next().unwrap().unwrap();
        let letter: serde_json::Value = serde_json::from_slice(&std::fs::read(file.path()).unwrap()).unwrap();
        assert_eq!((letter["message"].as_str(), letter["rejected"].as_str()), (Some("25"), Some(reason)));
    }
}

#[test]
fn a_sender_is_not_acknowledged_if_its_event_could_not_be_kept() {
    let dir = tempdir().unwrap();
    let (source, pusher) = Push::new(Metadata::new("web1", "test", "app"));
    let pipeline = PANICS[0].0(Pipeline::builder(dir.path()).source(source)).spawn().unwrap();
    std::fs::write(dir.path().join("dead-letters"), "not a folder").unwrap();
    pusher.send("25").unwrap();
    pusher.flush().unwrap_err();
    let error = pipeline.shutdown().unwrap_err();
    assert!(
        error.to_string().contains("could not be kept") && error.report().unwrap().dropped == 1,
        "{error}"
    );
}
