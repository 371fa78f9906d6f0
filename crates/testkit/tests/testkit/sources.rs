//! The check of a source passes those that resume rightly, and catches each usual mistake.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, TryRecvError};
use std::time::Duration;

use fishweir_event::source::{Flow, Start, Turn};
use fishweir_event::{Fault, OwnedEvent, Source, StreamId};
use fishweir_files::Files;
use fishweir_testkit::{Check, CheckFailure, FailureKind};

const ROWS: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Flaw {
    None,
    SavesNoCursor,
    ResumesOneEarly,
    ResumesOneLate,
    SavesNoLastCursor,
    /// It moves a cursor outside the pipeline as it reads, before anything is committed.
    KeepsItsOwnCursor,
    CountsPositionsFromEachStart,
    TakesANewStreamEachRun,
    IgnoresTheAllowance,
    NeverEnds,
}

struct Table {
    next: u64,
    first: u64,
    stream: StreamId,
    own_cursor: Arc<AtomicU64>,
    flaw: Flaw,
}

impl Source for Table {
    fn name(&self) -> &str {
        "table"
    }

    fn open(&mut self, start: Start) -> Result<(), Fault> {
        let saved = start.cursor("next").map(|saved| u64::from_le_bytes(saved.try_into().unwrap()));
        self.next = match self.flaw {
            Flaw::ResumesOneEarly => saved.map_or(0, |next| next.saturating_sub(1)),
            Flaw::ResumesOneLate => saved.map_or(0, |next| next + 1),
            Flaw::KeepsItsOwnCursor => self.own_cursor.load(Ordering::SeqCst),
            _ => saved.unwrap_or(0),
        };
        self.first = if self.flaw == Flaw::CountsPositionsFromEachStart { self.next } else { 0 };
        Ok(())
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        if turn.stopping {
            return Ok(Flow::Done);
        }
        let count = if self.flaw == Flaw::IgnoresTheAllowance { 50 } else { turn.allowance.events };
        turn.batch.begin_run(self.stream, Arc::default());
        for row in (self.next..ROWS).take(count) {
            turn.batch.push(row - self.first, turn.now.wall, format!("row {row}").as_bytes());
            self.next += 1;
        }
        self.own_cursor.store(self.next, Ordering::SeqCst);
        let has_ended = self.next >= ROWS;
        if self.flaw != Flaw::SavesNoCursor && !(has_ended && self.flaw == Flaw::SavesNoLastCursor) {
            turn.changes.cursors.push(("next".to_owned(), Some(self.next.to_le_bytes().to_vec())));
        }
        Ok(match self.flaw {
            _ if !has_ended => Flow::More,
            Flaw::NeverEnds => Flow::Idle(Duration::from_secs(1)),
            _ => Flow::Done,
        })
    }
}

fn check_table(check: &Check, flaw: Flaw) -> Result<Vec<OwnedEvent>, CheckFailure> {
    let (mut own_cursors, mut runs) = (std::collections::HashMap::<u64, Arc<AtomicU64>>::new(), 0);
    check.source(|trial| {
        runs += u64::from(flaw == Flaw::TakesANewStreamEachRun);
        let own_cursor = own_cursors.entry(trial).or_default().clone();
        Ok(Table { next: 0, first: 0, stream: StreamId(runs + 1), own_cursor, flaw })
    })
}

#[test]
fn a_source_that_resumes_at_its_cursor_passes_and_its_events_are_returned() {
    let events = check_table(&Check::new(), Flaw::None).unwrap();
    assert!(events.iter().map(OwnedEvent::text).eq((0..ROWS).map(|row| format!("row {row}"))));
}

#[test]
fn each_mistake_is_caught_by_any_few_trials() {
    for (flaw, kind) in [
        (Flaw::SavesNoCursor, FailureKind::Repeated),
        (Flaw::ResumesOneEarly, FailureKind::Repeated),
        (Flaw::ResumesOneLate, FailureKind::Lost),
        (Flaw::SavesNoLastCursor, FailureKind::Repeated),
        (Flaw::KeepsItsOwnCursor, FailureKind::Lost),
        (Flaw::CountsPositionsFromEachStart, FailureKind::WrongId),
        (Flaw::TakesANewStreamEachRun, FailureKind::WrongId),
        (Flaw::IgnoresTheAllowance, FailureKind::OverAllowance),
    ] {
        for first in [1, 6, 11, 16] {
            let result = check_table(&Check::new().trials(first..first + 5), flaw).map(drop);
            assert_eq!(result.as_ref().err().map(CheckFailure::kind), Some(kind), "{flaw:?}: {result:?}");
        }
    }
}

#[test]
fn at_least_once_allows_repeats_only_with_the_same_ids() {
    let check = Check::new().trials(1..6).at_least_once();
    check_table(&check, Flaw::ResumesOneEarly).unwrap();
    assert_eq!(check_table(&check, Flaw::TakesANewStreamEachRun).unwrap_err().kind(), FailureKind::WrongId);
}

#[test]
fn a_source_that_never_ends_fails_and_does_not_hang() {
    let failure =
        check_table(&Check::new().stall_timeout(Duration::from_millis(50)), Flaw::NeverEnds).unwrap_err();
    assert!(failure.trial() == 0 && failure.to_string().contains("has not ended"), "{failure}");
}

#[test]
fn the_file_source_passes_even_where_lines_are_alike() {
    let dir = tempfile::tempdir().unwrap();
    for name in ["a", "b"] {
        let lines: String = (0..60).map(|line| format!("{name} {}\n", line % 50)).collect();
        std::fs::write(dir.path().join(format!("{name}.log")), lines).unwrap();
    }
    assert_eq!(Check::new().trials(1..7).source(|_| Ok(Files::new(dir.path()))).unwrap().len(), 120);
}

/// Gets its rows from a thread, and looks for them each second.
#[derive(Default)]
struct Threaded(Option<mpsc::Receiver<u64>>);

impl Source for Threaded {
    fn name(&self) -> &str {
        "threaded"
    }

    fn open(&mut self, start: Start) -> Result<(), Fault> {
        let (next, (sender, rows)) = (start.cursor("next").map_or(0, |it| it[0]), mpsc::sync_channel(1));
        std::thread::spawn(move || {
            (u64::from(next)..20).try_for_each(|row| sender.send(row).inspect(|()| start.waker.wake_by_ref()))
        });
        self.0 = Some(rows);
        Ok(())
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        if turn.stopping || turn.allowance.is_none() {
            return Ok(if turn.stopping { Flow::Done } else { Flow::More });
        }
        match self.0.as_ref().unwrap().try_recv() {
            Ok(row) => {
                turn.batch.push(row, turn.now.wall, row.to_string().as_bytes());
                turn.changes.cursors.push(("next".to_owned(), Some(vec![row as u8 + 1])));
                Ok(Flow::More)
            }
            Err(TryRecvError::Empty) => Ok(Flow::Idle(Duration::from_secs(1))),
            Err(TryRecvError::Disconnected) => Ok(Flow::Done),
        }
    }
}

#[test]
fn a_source_with_a_thread_of_its_own_is_waited_for() {
    assert_eq!(Check::new().trials(1..4).source(|_| Ok(Threaded::default())).unwrap().len(), 20);
}
