//! A source of numbered events, and a sink that keeps them in memory as a file would.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use fishweir_event::sink::Flushed;
use fishweir_event::source::{Flow, Mode, Start, Turn};
use fishweir_event::{Batch, Checkpoint, Fault, FaultKind, Notice, Sink, Source, StreamId};
use fishweir_offsets::{Row, Status};
use parking_lot::Mutex;

pub(crate) struct Numbers {
    pub(crate) name: &'static str,
    pub(crate) per_batch: u64,
    pub(crate) width: usize,
    pub(crate) replayable: bool,
    /// Whether the white space that fills an event hardly compresses.
    pub(crate) is_noisy: bool,
    /// Whether it goes idle for an instant after each batch, as a live source does.
    pub(crate) pauses: bool,
    /// How far it has been read.
    pub(crate) next: Arc<AtomicU64>,
    end: u64,
    mode: Mode,
}

/// The events 0 to `end`, ten to a batch.
pub(crate) fn numbers(end: u64) -> Numbers {
    let next = Arc::default();
    Numbers {
        name: "numbers",
        per_batch: 10,
        width: 8,
        replayable: true,
        is_noisy: false,
        pauses: false,
        next,
        end,
        mode: Mode::ToEnd,
    }
}

impl Source for Numbers {
    fn name(&self) -> &str {
        self.name
    }

    fn is_replayable(&self) -> bool {
        self.replayable
    }

    fn open(&mut self, start: Start) -> Result<(), Fault> {
        self.next.store(start.checkpoints.first().map_or(0, |it| it.range.end), Ordering::SeqCst);
        self.mode = start.mode;
        Ok(())
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        if turn.stopping {
            return Ok(Flow::Done);
        }
        let start = self.next.load(Ordering::SeqCst);
        let allowed = turn.allowance.events.min(turn.allowance.bytes.div_ceil(self.width));
        let end = self.end.min(start + self.per_batch.min(allowed as u64));
        if start < end {
            let stream = StreamId::from_name(self.name);
            turn.batch.begin_run(stream, Arc::default());
            for number in start..end {
                let mut text = number.to_string().into_bytes();
                let mut noise = number;
                text.resize_with(if self.is_noisy { self.width } else { text.len() }, || {
                    noise = noise.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                    b" \t\n\x0b\x0c\r"[(noise >> 33) as usize % 6]
                });
                text.resize(self.width, b' ');
                turn.batch.push(number, turn.now.wall, &text);
            }
            let row = Row { offset: end, size: self.end, ..row(self.name) };
            turn.changes.checkpoints.push(Checkpoint { stream, range: start..end, row, state: Vec::new() });
            turn.changes.read_bytes = (end - start) * self.width as u64;
            self.next.store(end, Ordering::SeqCst);
        }
        Ok(match self.mode {
            _ if end < self.end && self.pauses && start < end => Flow::Idle(Duration::ZERO),
            _ if end < self.end => Flow::More,
            Mode::ToEnd => Flow::Done,
            Mode::Follow => Flow::Idle(Duration::MAX),
        })
    }

    fn backlog_bytes(&self, _: usize) -> Option<u64> {
        Some((self.end - self.next.load(Ordering::SeqCst)) * self.width as u64)
    }
}

pub(crate) fn row(file: &str) -> Row {
    Row::new("local", "test", file, Status::InProgress, 0)
}

/// A source that is one closure.
pub(crate) struct Scripted<F>(pub(crate) F);

impl<F: FnMut(Turn<'_>) -> Result<Flow, Fault> + Send + 'static> Source for Scripted<F> {
    fn name(&self) -> &str {
        "scripted"
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        (self.0)(turn)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Call {
    Open,
    Write,
    Flush,
    Sync,
}

type Script = Box<dyn FnMut(Call) -> Option<FaultKind> + Send>;

#[derive(Default)]
struct SinkState {
    numbers: Vec<u64>,
    synced: usize,
    calls: Vec<Call>,
    script: Option<Script>,
}

/// A sink that keeps numbers in memory, and loses the unsynced ones as a file would. Clones share their state.
#[derive(Clone, Default)]
pub(crate) struct FakeSink(Arc<Mutex<SinkState>>);

impl FakeSink {
    /// Makes each call fail with the kind of fault that `script` gives for it, if any.
    pub(crate) fn failing(self, script: impl FnMut(Call) -> Option<FaultKind> + Send + 'static) -> Self {
        self.0.lock().script = Some(Box::new(script));
        self
    }

    /// Makes every `call` fail until [`recovered`](Self::recovered) is called.
    pub(crate) fn broken(self, call: Call, kind: FaultKind) -> Self {
        self.failing(move |made| (made == call).then_some(kind))
    }

    pub(crate) fn recovered(self) -> Self {
        self.failing(|_| None)
    }

    pub(crate) fn numbers(&self) -> Vec<u64> {
        self.0.lock().numbers.clone()
    }

    pub(crate) fn count(&self, call: Call) -> usize {
        self.0.lock().calls.iter().filter(|made| **made == call).count()
    }

    pub(crate) fn lose_power(&self) {
        let state = &mut *self.0.lock();
        state.numbers.truncate(state.synced);
    }

    fn attempt(&self, call: Call) -> Result<(), Fault> {
        let mut state = self.0.lock();
        state.calls.push(call);
        let fault = state.script.as_mut().and_then(|script| script(call));
        fault.map_or(Ok(()), |kind| Err(Fault::new(kind, format!("{call:?} failed"))))
    }
}

/// A sink whose every write fails until it has recovered.
pub(crate) fn down() -> FakeSink {
    FakeSink::default().broken(Call::Write, FaultKind::Temporary)
}

impl Sink for FakeSink {
    fn name(&self) -> &str {
        "fake"
    }

    fn open(&mut self, mark: Option<&[u8]>) -> Result<Vec<Notice>, Fault> {
        self.attempt(Call::Open)?;
        if let Some(mark) = mark {
            let length = usize::from_le_bytes(mark.try_into().unwrap());
            let state = &mut *self.0.lock();
            assert!(length <= state.synced, "a mark was committed before its sync");
            state.numbers.truncate(length);
            state.synced = length;
        }
        Ok(Vec::new())
    }

    fn write(&mut self, batch: &Batch) -> Result<(), Fault> {
        // A write that fails has still left something behind.
        self.0.lock().numbers.extend(numbers_in(batch));
        self.attempt(Call::Write)
    }

    fn flush(&mut self) -> Result<Flushed, Fault> {
        self.attempt(Call::Flush)?;
        let (sink, length) = (self.clone(), self.0.lock().numbers.len());
        let sync = move || {
            let result = sink.attempt(Call::Sync);
            let state = &mut *sink.0.lock();
            match result {
                Ok(()) => state.synced = length,
                // As on Linux, the pages are gone and a second sync would not say so.
                Err(_) => state.numbers[state.synced..].fill(u64::MAX),
            }
            result
        };
        Ok(Flushed { mark: length.to_le_bytes().to_vec(), sync: Some(Box::new(sync)) })
    }
}

pub(crate) fn numbers_in(batch: &Batch) -> Vec<u64> {
    batch.events().map(|event| event.text().trim().parse().unwrap()).collect()
}

pub(crate) fn upto(end: u64) -> Vec<u64> {
    (0..end).collect()
}
