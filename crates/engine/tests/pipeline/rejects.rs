//! Sinks that will never take some events.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fishweir_engine::Pipeline;
use fishweir_event::sink::Flushed;
use fishweir_event::{Batch, Fault, FaultKind, Notice, Sink};
use fishweir_store::StateReader;
use parking_lot::Mutex;
use tempfile::tempdir;

use crate::fakes::{numbers, numbers_in};

const BAD: [u64; 4] = [0, 137, 138, 999];

#[derive(Clone, Copy, Debug)]
enum Rejection {
    WholeBatch,
    AtTheEvent,
    AtTheFlush,
    NamedInTheSync,
}

/// It cannot undo what it has taken, so any needless repeat shows.
struct RejectingSink {
    rejection: Rejection,
    buffered: Vec<u64>,
    taken: Arc<Mutex<Vec<u64>>>,
}

impl Sink for RejectingSink {
    fn open(&mut self, _: Option<&[u8]>) -> Result<Vec<Notice>, Fault> {
        self.buffered.clear();
        Ok(Vec::new())
    }

    fn write(&mut self, batch: &Batch) -> Result<(), Fault> {
        let numbers = numbers_in(batch);
        match (self.rejection, numbers.iter().position(|it| BAD.contains(it))) {
            (Rejection::AtTheFlush | Rejection::NamedInTheSync, _) => self.buffered.extend(numbers),
            (_, None) => self.taken.lock().extend(numbers),
            (Rejection::WholeBatch, _) => return Err(Fault::new(FaultKind::Rejected, "not \"valid\"")),
            (Rejection::AtTheEvent, Some(index)) => {
                self.taken.lock().extend(&numbers[..index]);
                return Err(Fault::rejected_at(index, "not \"valid\""));
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<Flushed, Fault> {
        if let Rejection::NamedInTheSync = self.rejection {
            let (bad, good): (Vec<_>, Vec<_>) =
                self.buffered.drain(..).enumerate().partition(|(_, it)| BAD.contains(it));
            self.taken.lock().extend(good.into_iter().map(|(_, number)| number));
            let bad: Vec<_> = bad.into_iter().map(|(index, _)| (index, "not \"valid\"".to_owned())).collect();
            let sync = move || if bad.is_empty() { Ok(()) } else { Err(Fault::rejected_in_sync(bad)) };
            return Ok(Flushed { mark: Vec::new(), sync: Some(Box::new(sync)) });
        }
        if self.buffered.iter().any(|it| BAD.contains(it)) {
            return Err(Fault::new(FaultKind::Rejected, "not \"valid\""));
        }
        self.taken.lock().append(&mut self.buffered);
        Ok(Flushed::default())
    }
}

fn dead_letters(dir: &Path) -> Vec<u64> {
    let text = std::fs::read_to_string(dir.join("dead-letters/sink.jsonl")).unwrap();
    let number = |line| {
        let event: serde_json::Value = serde_json::from_str(line).unwrap();
        assert_eq!(event["rejected"], "not \"valid\"");
        event["message"].as_str().unwrap().trim().parse().unwrap()
    };
    text.lines().map(number).collect()
}

#[test]
fn rejected_events_go_to_the_dead_letter_file_and_the_others_arrive_once_and_in_order() {
    for rejection in
        [Rejection::WholeBatch, Rejection::AtTheEvent, Rejection::AtTheFlush, Rejection::NamedInTheSync]
    {
        for is_queued in [false, true] {
            let (dir, taken, mut source) =
                (tempdir().unwrap(), Arc::<Mutex<Vec<u64>>>::default(), numbers(1000));
            (source.per_batch, source.replayable) = (100, !is_queued);
            let sink = RejectingSink { rejection, buffered: Vec::new(), taken: taken.clone() };
            let builder =
                Pipeline::builder(dir.path()).source(source).sink(sink).give_up_after(Duration::MAX);
            let report = builder.run_to_end().unwrap();
            assert_eq!(
                *taken.lock(),
                (0..1000).filter(|it| !BAD.contains(it)).collect::<Vec<_>>(),
                "{rejection:?}"
            );
            assert_eq!(
                (dead_letters(dir.path()), report.dropped, report.has_failures()),
                (BAD.into(), 4, true)
            );
            let totals = StateReader::open(&dir).unwrap().ledger().unwrap().totals();
            assert_eq!([totals.read, totals.delivered, totals.queued, totals.dropped], [1000, 996, 0, 4]);
        }
    }
}

#[test]
fn a_full_dead_letter_file_makes_the_destination_wait_and_loses_nothing() {
    let (dir, taken) = (tempdir().unwrap(), Arc::<Mutex<Vec<u64>>>::default());
    let run = || {
        let sink =
            RejectingSink { rejection: Rejection::WholeBatch, buffered: Vec::new(), taken: taken.clone() };
        Pipeline::builder(dir.path())
            .source(numbers(10))
            .sink(sink)
            .give_up_after(Duration::ZERO)
            .run_to_end()
    };
    let path = dir.path().join("dead-letters/sink.jsonl");
    std::fs::create_dir(path.parent().unwrap()).unwrap();
    std::fs::File::create(&path).unwrap().set_len(256 << 20).unwrap();
    assert!(run().unwrap_err().to_string().contains("move it away"));
    std::fs::remove_file(path).unwrap();
    assert_eq!((run().unwrap().events, dead_letters(dir.path())), (9, vec![0]));
}
