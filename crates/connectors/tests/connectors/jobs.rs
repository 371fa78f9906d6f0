//! The scheduler in whole pipelines, with jobs that the tests define.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::task::Waker;
use std::time::Duration;

use fishweir_connectors::jobs::{Job, Metric, Output, Run, Scheduled};
use fishweir_engine::{Builder, Push, Report};
use fishweir_event::source::{Mode, Rewind, Start, Turn};
use fishweir_event::{
    Batch, Changes, Decoding, Fault, FaultKind, Format, Metadata, Now, Parser, Redaction, Source, Timestamp,
    sink,
};
use fishweir_store::{JobRun, Jobs, Outcome, Trigger};
use fishweir_test_support::eventually;
use serde_json::{Value, json};

use crate::fixture::Fixture;

/// A state folder, and every event that has been delivered from it, as JSON.
pub(crate) struct JobHarness {
    fixture: Fixture,
    events: Arc<Mutex<Vec<Value>>>,
}

impl JobHarness {
    pub(crate) fn new() -> Self {
        Self { fixture: Fixture::new(), events: Arc::default() }
    }

    pub(crate) fn builder(&self, source: Scheduled) -> Builder {
        let events = self.events.clone();
        self.fixture.builder().source(source).sink(sink::from_fn(move |batch| {
            let mut lines = Vec::new();
            Format::Json.write(batch, &mut Vec::new(), &mut lines)?;
            events
                .lock()
                .unwrap()
                .extend(serde_json::Deserializer::from_slice(&lines).into_iter().map(Result::unwrap));
            Ok(())
        }))
    }

    pub(crate) fn ingest(&self, source: Scheduled) -> Report {
        self.builder(source).run_to_end().unwrap()
    }

    /// Stops a pipeline once it has delivered some events and `is_waiting`, and runs another to the end after
    /// `release`. Returns how many events the first delivered.
    #[cfg(any(
        all(
            feature = "aws-cloudwatch-logs",
            feature = "aws-cloudwatch-metrics",
            feature = "aws-metadata",
            feature = "aws-s3"
        ),
        feature = "azure-monitor",
        feature = "microsoft-365",
        all(feature = "google-monitoring", feature = "google-pubsub")
    ))]
    pub(crate) fn restart_in_mid_run(
        &self,
        source: impl Fn() -> Scheduled,
        is_waiting: impl Fn() -> bool,
        release: impl FnOnce(),
    ) -> usize {
        let pipeline = self.builder(source()).spawn().unwrap();
        eventually(|| !self.events().is_empty() && is_waiting());
        pipeline.shutdown().unwrap();
        let delivered = self.events().len();
        release();
        self.ingest(source());
        assert_eq!(self.outcomes(), [Outcome::Interrupted, Outcome::Succeeded]);
        delivered
    }

    pub(crate) fn events(&self) -> Vec<Value> {
        self.events.lock().unwrap().clone()
    }

    /// The events' texts, sorted.
    pub(crate) fn texts(&self) -> Vec<String> {
        let mut texts: Vec<_> =
            self.events().iter().map(|it| it["message"].as_str().unwrap().to_owned()).collect();
        texts.sort();
        texts
    }

    fn jobs(&self) -> Jobs {
        Jobs::open(self.fixture.0.path().join("state")).unwrap()
    }

    /// The runs that were not skipped, oldest first.
    fn runs(&self) -> Vec<JobRun> {
        let history = self.jobs().history("job").unwrap_or_default();
        history.into_iter().rev().filter(|run| run.outcome != Outcome::Skipped).collect()
    }

    pub(crate) fn outcomes(&self) -> Vec<Outcome> {
        self.runs().iter().map(|run| run.outcome).collect()
    }
}

struct FromFn<F>(F);

impl<F: Fn(&Run) -> Result<(), Fault> + Send + Sync + 'static> Job for FromFn<F> {
    fn run(&self, run: &Run) -> Result<(), Fault> {
        self.0(run)
    }
}

fn job(run: impl Fn(&Run) -> Result<(), Fault> + Send + Sync + 'static) -> Scheduled {
    Scheduled::new("job", FromFn(run)).schedule("0 0 29 2 *".parse().unwrap())
}

/// Outputs the next number.
fn push_next(out: &mut Output<'_>, next: &mut u8) {
    out.push((*next).into(), Timestamp::default(), next.to_string().as_bytes());
    *next += 1;
    out.set_cursor("next", vec![*next]);
}

fn next(run: &Run) -> u8 {
    run.cursor("next").map_or(0, |value| value[0])
}

#[test]
fn a_failure_keeps_what_is_before_the_last_checkpoint_and_the_next_run_goes_on() {
    let harness = JobHarness::new();
    let counter = || {
        job(|run| {
            run.task(|out| {
                let next = &mut next(run);
                push_next(out, next);
                out.checkpoint()?;
                push_next(out, next);
                if *next == 2 { Err(Fault::new(FaultKind::Temporary, "the line is down")) } else { Ok(()) }
            })
        })
    };
    assert!(harness.ingest(counter()).has_failures() && !harness.ingest(counter()).has_failures());
    assert_eq!(harness.texts(), ["0", "1", "2"]);
    let runs =
        harness.runs().into_iter().map(|run| (run.trigger, run.outcome, run.counts.events, run.message));
    let failure = (Trigger::Once, Outcome::Failed, 1, Some("job: the line is down".to_owned()));
    assert_eq!(runs.collect::<Vec<_>>(), [failure, (Trigger::Once, Outcome::Succeeded, 2, None)]);
}

#[test]
fn tasks_share_the_workers_and_only_a_fatal_fault_keeps_the_rest_from_being_done() {
    let (harness, all_at_once) = (JobHarness::new(), Barrier::new(20));
    let source = job(move |run| {
        run.each(0..40, |task, out| {
            all_at_once.wait();
            out.push(task, run.started(), b"done");
            if task < 3 { Err(Fault::new(FaultKind::Temporary, "refused")) } else { Ok(()) }
        })
    });
    let report = harness.ingest(source.workers(20));
    assert_eq!((report.events, &*report.notices[0].message), (37, "3 tasks failed; the first: refused"));

    let endless = job(|run| run.each(0.., |_: u64, _| Err(Fault::new(FaultKind::Fatal, "wrong password"))));
    assert_eq!(
        harness.ingest(endless).notices.iter().map(|it| &it.message).collect::<Vec<_>>(),
        ["wrong password"]
    );
    for workers in [0, 21] {
        assert!(harness.builder(job(|_| Ok(())).workers(workers)).run_to_end().is_err());
    }
}

#[test]
fn a_job_that_panics_fails_and_stops_no_other_source() {
    let (harness, (other, pusher)) = (JobHarness::new(), Push::new(Metadata::default()));
    let pipeline =
        harness.builder(job(|run| run.each(0..9, |_, _| panic!("a bug")))).source(other).spawn().unwrap();
    eventually(|| harness.outcomes() == [Outcome::Failed]);
    pusher.send("still here").unwrap();
    assert!(harness.jobs().get("job").unwrap().record.next_run.is_some());
    pipeline.shutdown().unwrap();
    assert_eq!(harness.texts(), ["still here"]);
}

#[test]
fn a_record_over_the_limit_is_dead_lettered_and_fails_only_its_own_run() {
    let harness = JobHarness::new();
    let source = || {
        let source = job(|run| {
            run.each(run.cursor("done").is_none().then_some(()), |(), out| {
                for (position, size) in [(0, 1), (1, 921_601), (2, 921_600)] {
                    out.push(
                        position,
                        run.started(),
                        &[&b"pin"[..size.min(3)], &vec![b'x'; size.saturating_sub(3)]].concat(),
                    );
                }
                out.set_cursor("done", Vec::new());
                Ok(())
            })
        });
        let redact = vec![Redaction { pattern: "pin".into(), replacement: "***".into() }];
        source.decoding(Decoding { redact, ..Decoding::default() })
    };
    let report = harness.ingest(source());
    let message = &report.notices[0].message;
    assert!(
        message.contains("-1 is over the limit of 921600 bytes") && message.ends_with("job_job.jsonl"),
        "{message}"
    );
    assert_eq!((report.events, report.dropped, harness.runs()[0].counts.dead_lettered), (2, 1, 1));
    assert!(
        matches!(&harness.fixture.dead_letters()[..], [large] if large.len() == 921_601 && large.starts_with("***"))
    );
    harness.ingest(source());
    assert_eq!(harness.outcomes(), [Outcome::Failed, Outcome::Succeeded]);
    assert_eq!(JobHarness::new().ingest(source().max_record_bytes(1 << 20)).events, 3);
}

#[test]
fn the_labels_rules_and_parser_of_the_source_apply_and_a_metric_has_one_shape() {
    let harness = JobHarness::new();
    let source = job(|run| {
        run.task(|out| {
            out.begin(Metadata::new("db1", "stats", "own"));
            out.push(0, run.started(), b"DEBUG");
            let metric =
                Metric::new("db", "load").statistic("average").unit("%").period(Duration::from_mins(1));
            out.push_metric(&metric.dimension("z", "\"").dimension("a", "1"), Timestamp::default(), 1.5);
            out.gap("stats", "Monday is gone");
            Ok(())
        })
    });
    let labels = fishweir_event::Labels {
        sourcetype: Some("given".into()),
        fields: vec![("env".into(), "prod".into())],
        ..Default::default()
    };
    let decoding =
        Decoding { drop: vec!["^DEBUG".into()], parser: Some(Parser::Json), ..Decoding::default() };
    let report = harness.ingest(source.labels(labels).decoding(decoding));
    let text = r#"{"time":"1970-01-01T00:00:00Z","value":1.5,"namespace":"db","name":"load","kind":"gauge","statistic":"average","unit":"%","period_s":60,"dimensions":{"a":"1","z":"\""}}"#;
    assert_eq!((harness.texts(), report.filtered, report.has_failures()), (vec![text.to_owned()], 1, true));
    let event = &harness.events()[0];
    let found = json!([event["host"], event["sourcetype"], event["fields"]["env"], event["fields"]["value"]]);
    assert_eq!(found, json!(["db1", "given", "prod", 1.5]));
    assert_eq!((harness.outcomes(), harness.runs()[0].counts.gaps), (vec![Outcome::Succeeded], 1));
}

#[test]
fn a_stop_does_not_wait_for_a_stuck_run_and_a_restart_takes_it_up() {
    let (harness, (release, held)) = (JobHarness::new(), mpsc::channel::<()>());
    let held = Arc::new(Mutex::new(held));
    let source = || {
        let held = held.clone();
        let source = job(move |run| {
            run.task(|out| {
                let next = &mut next(run);
                push_next(out, next);
                out.sync()?;
                let _ = held.lock().unwrap().recv();
                push_next(out, next);
                Ok(())
            })
        });
        source.min_interval(Duration::ZERO)
    };
    let pipeline = harness.builder(source()).spawn().unwrap();
    eventually(|| harness.runs().first().is_some_and(|run| run.counts.events == 1));
    assert!(!pipeline.shutdown().unwrap().has_failures());
    drop(release);
    let _pipeline = harness.builder(source()).spawn().unwrap();
    eventually(|| harness.outcomes() == [Outcome::Interrupted, Outcome::Succeeded]);
    assert_eq!(harness.texts(), ["0", "1", "2"]);
    harness.jobs().request_run("job").unwrap();
    eventually(|| harness.texts().len() == 5 && harness.runs().len() == 3);
    assert_eq!(
        harness.runs().iter().map(|run| run.trigger).collect::<Vec<_>>(),
        [Trigger::Start, Trigger::Start, Trigger::Request]
    );
}

#[test]
fn a_job_waits_for_a_pipeline_that_takes_nothing_and_ends_when_its_source_is_dropped() {
    let (made, (ended, end)) = (Arc::new(AtomicUsize::new(0)), mpsc::channel());
    let count = made.clone();
    let mut source = job(move |run| {
        let result = run.each(0.., |position, out| {
            out.push(position, run.started(), &vec![b'x'; 512 << 10]);
            count.fetch_add(1, Ordering::SeqCst);
            Ok(())
        });
        Ok(ended.send(result.unwrap_err().kind())?)
    });
    source.open(Start::new(Mode::ToEnd, Waker::noop().clone())).unwrap();
    source.poll(Turn::new(Now::system(), &mut Batch::new(), &mut Changes::default())).unwrap();
    // Eight fill the queue, and each of the four workers holds one.
    eventually(|| made.load(Ordering::SeqCst) >= 12);
    drop(source);
    assert_eq!((end.recv().unwrap(), made.load(Ordering::SeqCst)), (FaultKind::Closed, 12));
}

#[test]
fn a_job_whose_offsets_are_cleared_saves_its_record_again() {
    let mut source = job(|_| Ok(()));
    source.open(Start::new(Mode::Follow, Waker::noop().clone())).unwrap();
    let saves = |source: &mut Scheduled| {
        let mut changes = Changes::default();
        source.poll(Turn::new(Now::default(), &mut Batch::new(), &mut changes)).unwrap();
        changes.cursors.iter().any(|(key, _)| key == "fishweir/job")
    };
    // The start of a run, and its end.
    (0..2).for_each(|_| eventually(|| saves(&mut source)));
    assert!(!saves(&mut source) && source.rewind(&Rewind::Everything).unwrap() && saves(&mut source));
}

#[test]
fn the_schedule_is_followed_and_its_history_is_bounded() {
    let (mut cursors, mut now) = (std::collections::BTreeMap::new(), Now::default());
    let mut source = job(|_| Ok(())).schedule("* * * * *".parse().unwrap());
    source.open(Start::new(Mode::Follow, Waker::noop().clone())).unwrap();
    for minute in 0..400 {
        now = Now {
            monotonic: Duration::from_mins(minute),
            wall: Timestamp::from_nanos(minute as i64 * 60_000_000_000),
        };
        let mut poll = || {
            let mut changes = Changes::default();
            source.poll(Turn::new(now, &mut Batch::new(), &mut changes)).unwrap();
            let has_changed = !changes.is_empty();
            cursors.extend(changes.cursors);
            has_changed
        };
        assert!(poll());
        // The end of a run.
        eventually(|| minute % 5 != 0 || poll());
    }
    let mut kept: Vec<_> = cursors.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
    assert_eq!(kept.len(), 101);
    let history = fishweir_store::JobHistory::resume(&mut kept, "", "", 1);
    let record = history.record();
    assert_eq!(
        (record.runs, record.totals.skipped, record.next_run.unwrap().since(now.wall).as_secs()),
        (80, 320, 60)
    );
}
