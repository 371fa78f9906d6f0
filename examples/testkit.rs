//! Tests a pipeline on a manual clock, and finds that a sink repeats events. In a program, each would be a `#[test]`.

use std::error::Error;
use std::fs::{self, File};
use std::io::Write;
use std::time::Duration;

use fishweir::testkit::{Check, Collector, FailureKind, ManualClock, TestState};
use fishweir::{Metadata, Push, sink};

/// An outage of an hour, which takes no real time and no folder.
fn events_wait_out_an_outage() -> Result<(), Box<dyn Error>> {
    let (state, collector) = (TestState::new()?, Collector::new());
    let (source, pusher) = Push::new(Metadata::new("web1", "checkout", "app"));
    let mut run = ManualClock::new().follow(state.builder().source(source).sink(collector.clone()))?;

    collector.set_down(true);
    pusher.send("order placed")?;
    run.advance(Duration::from_hours(1));
    assert_eq!(run.status().ledger.totals().queued, 1);

    collector.set_down(false);
    run.advance(Duration::from_secs(10));
    assert_eq!(collector.texts(), ["order placed"]);
    Ok(())
}

/// This sink has no mark to go back to. `custom_sink.rs` has one that does.
fn a_plain_append_is_at_least_once() -> Result<(), Box<dyn Error>> {
    let check = |check: Check| -> Result<_, Box<dyn Error>> {
        let dir = tempfile::tempdir()?;
        let path = |trial: u64| dir.path().join(trial.to_string());
        let make = |trial| {
            let mut file = File::options().create(true).append(true).open(path(trial))?;
            Ok(sink::from_fn(move |batch| {
                Ok(batch.events().try_for_each(|it| writeln!(file, "{}", it.text()))?)
            }))
        };
        Ok(check.sink(make, |trial| Ok(fs::read_to_string(path(trial))?.lines().map(String::from).collect())))
    };
    check(Check::new().at_least_once())??;

    let failure = check(Check::new())?.err().ok_or("it should have repeated an event")?;
    assert_eq!(failure.kind(), FailureKind::Repeated);
    println!("{failure}");
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    events_wait_out_an_outage()?;
    a_plain_append_is_at_least_once()
}
