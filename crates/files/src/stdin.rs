//! Standard input, or any other reader, as a source.

use std::io::{self, Read};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use fishweir_event::source::{Flow, Start, Turn};
use fishweir_event::threads;
use fishweir_event::{
    Chunk, DecodeState, Decoder, Decoding, End, Fault, FaultKind, Held, Labels, Metadata, Notice, NoticeKind,
    Now, Pacer, Source, StreamId, ThreadPool, Timestamp,
};
use parking_lot::{Condvar, Mutex};

use crate::DecompressingReader;
use crate::local::host_name;

const READ_BYTES: usize = 256 << 10;
/// The reader thread waits while this much is buffered.
const MAX_BUFFERED_BYTES: usize = 512 << 10;
/// A pipe holds 64 KiB, and its writer waits once that is full.
const FULL_READ_BYTES: usize = 8 << 10;
/// How long a stop waits for the read that follows a pause. That read blocks if no input has arrived.
const LAST_READ_TIMEOUT: Duration = Duration::from_millis(100);

/// Reads standard input to its end, decompressing gzip, zstd, xz and bzip2.
///
/// A pipe cannot be read again, so what has been taken from it and not yet committed is lost in a crash.
/// A clean stop keeps all of it.
pub struct Stdin {
    name: String,
    reader: Option<Box<dyn Read + Send>>,
    decoding: Decoding,
    labels: Labels,
    pipe: Arc<Pipe>,
    progress: Option<Progress>,
}

/// The buffer between the reader thread and `poll`.
#[derive(Default)]
struct Pipe {
    state: Mutex<PipeState>,
    has_room: Condvar,
    has_read: Condvar,
}

#[derive(Default)]
struct PipeState {
    bytes: Vec<u8>,
    end: Option<io::Result<()>>,
    is_closed: bool,
    /// The length of the reader thread's current pause. It is zero again after the next read.
    pause: Duration,
}

struct Progress {
    decoder: Decoder,
    threads: ThreadPool,
    state: DecodeState,
    stream: StreamId,
    metadata: Arc<Metadata>,
    /// The bytes taken from the pipe. The first `used` of them have been decoded.
    bytes: Vec<u8>,
    used: usize,
    position: u64,
    last_arrival: Duration,
}

impl Stdin {
    /// The process's standard input.
    pub fn new() -> Self {
        Self::from_reader("stdin", io::stdin())
    }

    /// Any blocking reader. `name` is the source's name, and its events' source and default sourcetype.
    pub fn from_reader(name: impl Into<String>, reader: impl Read + Send + 'static) -> Self {
        let (decoding, labels, pipe) = Default::default();
        Self { name: name.into(), reader: Some(Box::new(reader)), decoding, labels, pipe, progress: None }
    }

    /// Sets the name that the ledger and limits use, which is also the events' source.
    #[must_use]
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Sets how bytes become events.
    #[must_use]
    pub fn decoding(mut self, decoding: Decoding) -> Self {
        self.decoding = decoding;
        self
    }

    /// Sets the host, sourcetype, index and fields of its events.
    #[must_use]
    pub fn labels(mut self, labels: Labels) -> Self {
        self.labels = labels;
        self
    }
}

impl Default for Stdin {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Stdin {
    fn drop(&mut self) {
        self.pipe.close();
    }
}

impl Pipe {
    fn close(&self) {
        self.state.lock().is_closed = true;
        self.has_room.notify_one();
    }

    /// Closes the pipe, and waits for the input that arrived during the reader thread's pause.
    fn stop(&self) {
        self.close();
        let mut state = self.state.lock();
        if !state.pause.is_zero() {
            let longest = state.pause.saturating_add(LAST_READ_TIMEOUT);
            self.has_read.wait_for(&mut state, longest);
            state.pause = Duration::ZERO;
        }
    }

    fn fill(&self, reader: impl Read, waker: &Waker, mut pacer: Pacer) -> io::Result<()> {
        let (mut reader, mut buffer) = (DecompressingReader::new(reader)?, vec![0; READ_BYTES]);
        loop {
            let read = match reader.read(&mut buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                read => read?,
            };
            let mut state = self.state.lock();
            state.bytes.extend_from_slice(&buffer[..read]);
            state.pause = Duration::ZERO;
            self.has_read.notify_one();
            waker.wake_by_ref();
            // Waiting only after the bytes are handed over lets a clean stop keep every byte that was read.
            self.has_room
                .wait_while(&mut state, |state| state.bytes.len() >= MAX_BUFFERED_BYTES && !state.is_closed);
            if read == 0 || state.is_closed {
                return Ok(());
            }
            let pause = pacer.pause_after(read, Now::system().monotonic);
            state.pause = pause;
            drop(state);
            std::thread::sleep(pause);
        }
    }
}

impl Source for Stdin {
    fn name(&self) -> &str {
        &self.name
    }

    fn can_preview(&self) -> bool {
        true
    }

    fn can_wait(&self, _: usize) -> bool {
        true
    }

    fn is_replayable(&self) -> bool {
        false
    }

    fn open(&mut self, start: Start) -> Result<(), Fault> {
        let decoder = Decoder::new(&self.decoding).map_err(|error| Fault::new(FaultKind::Config, error))?;
        let reader =
            self.reader.take().ok_or_else(|| Fault::new(FaultKind::Config, "it was opened twice"))?;
        let unique_name = format!("{} {} {}", self.name, std::process::id(), Timestamp::now());
        self.progress = Some(Progress {
            decoder,
            threads: start.threads,
            state: DecodeState::default(),
            stream: StreamId::from_name(&unique_name),
            metadata: Arc::new(self.labels.applied_to(Metadata::new(host_name(), &self.name, &self.name))),
            bytes: Vec::new(),
            used: 0,
            position: 0,
            last_arrival: Duration::ZERO,
        });
        let pipe = self.pipe.clone();
        // A blocking read cannot be interrupted, so this thread is never joined.
        threads::spawn("fishweir-stdin", move || {
            let end = pipe.fill(reader, &start.waker, Pacer::new(start.gather_delay, FULL_READ_BYTES));
            pipe.state.lock().end = Some(end);
            start.waker.wake();
        })?;
        Ok(())
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        let progress =
            self.progress.as_mut().ok_or_else(|| Fault::new(FaultKind::Fatal, "it was not opened"))?;
        if turn.stopping {
            self.pipe.stop();
        }
        let window = progress.decoder.window_bytes();
        let mut shared = self.pipe.state.lock();
        // Leaving the bytes in the pipe while a whole window is undecoded holds the reader thread back.
        if progress.bytes.len() - progress.used < window && !shared.bytes.is_empty() {
            progress.bytes.drain(..std::mem::take(&mut progress.used));
            progress.bytes.append(&mut shared.bytes);
            progress.last_arrival = turn.now.monotonic;
            self.pipe.has_room.notify_one();
        }
        let is_drained = shared.bytes.is_empty();
        let has_ended = is_drained && (shared.end.is_some() || turn.stopping);
        drop(shared);

        let waiting = &progress.bytes[progress.used..];
        if turn.allowance.is_none() && !waiting.is_empty() {
            return Ok(Flow::More);
        }
        let idle = turn.now.monotonic.saturating_sub(progress.last_arrival);
        let event_wait = progress.decoder.idle_timeout().map(|timeout| timeout.saturating_sub(idle));

        turn.batch.begin_run(progress.stream, progress.metadata.clone());
        let mut wanted = turn.allowance.bytes;
        let (decoded, is_all) = loop {
            let (is_all, span) =
                (wanted >= waiting.len(), turn.batch.append(&waiting[..waiting.len().min(wanted)]));
            let end = match event_wait {
                _ if is_all && has_ended => End::Finished,
                // A file's NULs may be overwritten later, but a pipe's never are, so they are not held back.
                _ if span.len() >= window && turn.batch.slice(span).ends_with(&[0; 4]) => End::Gap,
                Some(Duration::ZERO) if is_all && is_drained => End::Idle,
                _ => End::More,
            };
            let (position, max_events) = (progress.position, turn.allowance.events);
            let chunk = Chunk { span, position, end, max_events, modified: turn.now.wall };
            let decoded =
                progress.decoder.decode_on(&progress.threads, &mut progress.state, turn.batch, chunk);
            if decoded.consumed > 0 || is_all {
                break (decoded, is_all);
            }
            turn.batch.truncate_buffer(0);
            wanted *= 4;
        };
        progress.used += decoded.consumed;
        progress.position += decoded.consumed as u64;
        turn.changes.read_bytes = decoded.consumed as u64;
        (turn.changes.filtered, turn.changes.unparsed) = (decoded.filtered, decoded.unparsed);
        turn.changes.notices.extend(decoded.note.map(|note| Notice::new(NoticeKind::Note, &self.name, note)));

        if !is_all || !is_drained || decoded.held == Held::Limit {
            return Ok(Flow::More);
        }
        if !has_ended {
            let wait = event_wait.filter(|wait| !wait.is_zero());
            return Ok(Flow::Idle(wait.unwrap_or(Duration::from_hours(1))));
        }
        if let Some(Err(error)) = self.pipe.state.lock().end.take() {
            turn.changes.notices.push(Notice::new(NoticeKind::Failed, &self.name, error));
        }
        Ok(Flow::Done)
    }
}
