//! The check of a sink passes those that are right, and catches each usual mistake.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::sink::{self, Flushed, Route};
use fishweir_event::{Batch, Fault, FaultKind, Format, Notice, Sink};
use fishweir_files::FileSink;
use fishweir_testkit::{Check, CheckFailure, FailureKind};
use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Flaw {
    None,
    IgnoresItsMark,
    KeepsItsBufferWhenReopened,
    FlushesOnlyWhenDropped,
    MarksBeforeFlushing,
    SkipsWhatItHasSeen,
    PanicsWhenReopened,
}

/// Buffers its rows until a flush. Its mark is the table's length.
struct TableSink {
    table: Arc<Mutex<Vec<String>>>,
    buffer: Vec<String>,
    highest: Option<u64>,
    flaw: Flaw,
    route: Route,
}

impl Sink for TableSink {
    fn route(&self) -> Route {
        self.route
    }

    fn open(&mut self, mark: Option<&[u8]>) -> Result<Vec<Notice>, Fault> {
        assert!(self.flaw != Flaw::PanicsWhenReopened || self.highest.is_none(), "opened twice");
        if self.flaw != Flaw::KeepsItsBufferWhenReopened {
            self.buffer.clear();
        }
        if let Some(mark) =
            mark.filter(|_| !matches!(self.flaw, Flaw::IgnoresItsMark | Flaw::FlushesOnlyWhenDropped))
        {
            self.table.lock().truncate(usize::from_le_bytes(mark.try_into()?));
        }
        Ok(Vec::new())
    }

    fn write(&mut self, batch: &Batch) -> Result<(), Fault> {
        for event in batch.events() {
            let position = Some(event.id().position);
            if self.flaw != Flaw::SkipsWhatItHasSeen || position > self.highest {
                self.buffer.push(event.text().into_owned());
            }
            self.highest = self.highest.max(position);
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<Flushed, Fault> {
        let mut table = self.table.lock();
        let before = table.len();
        if self.flaw != Flaw::FlushesOnlyWhenDropped {
            table.append(&mut self.buffer);
        }
        let length = if self.flaw == Flaw::MarksBeforeFlushing { before } else { table.len() };
        Ok(Flushed { mark: length.to_le_bytes().to_vec(), sync: Some(Box::new(|| Ok(()))) })
    }
}

impl Drop for TableSink {
    fn drop(&mut self) {
        self.table.lock().append(&mut self.buffer);
    }
}

fn check_table(check: &Check, flaw: Flaw, route: Route) -> Result<(), CheckFailure> {
    let tables = Mutex::new(HashMap::<u64, Arc<Mutex<Vec<String>>>>::new());
    let table = |trial| tables.lock().entry(trial).or_default().clone();
    check.sink(
        |trial| Ok(TableSink { table: table(trial), buffer: Vec::new(), highest: None, flaw, route }),
        |trial| Ok(table(trial).lock().clone()),
    )
}

#[test]
fn a_sink_that_goes_back_to_its_mark_passes_by_every_route() {
    for route in [Route::Shortest, Route::Queued, Route::FixedGroups { linger: Duration::from_secs(1) }] {
        check_table(&Check::new().trials(1..9), Flaw::None, route).unwrap();
    }
}

#[test]
fn the_file_sink_passes() {
    let dir = tempfile::tempdir().unwrap();
    let path = |trial: u64| dir.path().join(trial.to_string());
    let read = |trial| Ok(std::fs::read_to_string(path(trial))?.lines().map(String::from).collect());
    Check::new().trials(1..5).sink(|trial| Ok(FileSink::new(path(trial), Format::Raw)), read).unwrap();
}

#[test]
fn each_mistake_is_caught_by_any_few_trials() {
    for (flaw, kind) in [
        (Flaw::IgnoresItsMark, FailureKind::Repeated),
        (Flaw::KeepsItsBufferWhenReopened, FailureKind::Repeated),
        (Flaw::MarksBeforeFlushing, FailureKind::Lost),
        (Flaw::SkipsWhatItHasSeen, FailureKind::Lost),
        (Flaw::PanicsWhenReopened, FailureKind::Failed),
    ] {
        for first in [1, 6, 11, 16] {
            let result = check_table(&Check::new().trials(first..first + 5), flaw, Route::Shortest);
            assert_eq!(result.as_ref().err().map(CheckFailure::kind), Some(kind), "{flaw:?}: {result:?}");
        }
    }
}

#[test]
fn at_least_once_allows_repeats_and_no_loss() {
    let check = Check::new().trials(1..6).at_least_once();
    check_table(&check, Flaw::IgnoresItsMark, Route::Shortest).unwrap();
    // This sink also repeats, which a stricter check may find first.
    for first in [1, 6, 11, 16] {
        let check = Check::new().trials(first..first + 5).at_least_once();
        let failure = check_table(&check, Flaw::FlushesOnlyWhenDropped, Route::Shortest).unwrap_err();
        assert_eq!(failure.kind(), FailureKind::Lost);
    }
}

#[test]
fn a_failed_trial_fails_in_the_same_way_alone_and_says_what_led_to_it() {
    let fail = |check| check_table(&check, Flaw::SkipsWhatItHasSeen, Route::Shortest).unwrap_err();
    let failure = fail(Check::new().trials(3..21));
    let text = failure.to_string();
    assert_eq!(fail(Check::new().trials(failure.trial()..failure.trial() + 1)).to_string(), text);
    assert!(text.contains("made to fail") && text.contains("write of "), "{text}");
}

#[test]
fn a_transform_gives_the_events_what_the_sink_needs() {
    let rows = Arc::new(Mutex::new(Vec::new()));
    let make = |_| {
        let rows = rows.clone();
        Ok(sink::from_fn(move |batch| {
            let no_field = || Fault::new(FaultKind::Fatal, "no order");
            for event in batch.events() {
                rows.lock().push(event.field("order").ok_or_else(no_field)?.text().into_owned());
            }
            Ok(())
        }))
    };
    let (check, read) = (Check::new().trials(1..2).at_least_once(), |_| Ok(rows.lock().clone()));
    assert!(check.sink(make, read).unwrap_err().to_string().contains("no order"));
    check.transform(|event, editor| _ = editor.set_field("order", event.text())).sink(make, read).unwrap();
}

#[test]
fn a_sink_that_rejects_or_garbles_events_fails() {
    let check = Check::new().trials(1..2).events(20);
    let rejecting = |_| Ok(sink::from_fn(|_| Err(Fault::rejected_at(0, "never"))));
    assert_eq!(check.sink(rejecting, |_| Ok(Vec::new())).unwrap_err().kind(), FailureKind::Lost);
    let garbled = |_| Ok((0..20).map(|number| number.to_string()).chain(["1718".to_owned()]).collect());
    let failure = check.sink(|_| Ok(sink::from_fn(|_| Ok(()))), garbled).unwrap_err();
    assert_eq!(failure.kind(), FailureKind::Unexpected);
}

#[test]
fn a_check_that_would_try_nothing_does_not_pass() {
    for check in [Check::new().trials(1..1), Check::new().trials(0..2), Check::new().events(0)] {
        assert_eq!(check_table(&check, Flaw::None, Route::Shortest).unwrap_err().kind(), FailureKind::Failed);
    }
}
