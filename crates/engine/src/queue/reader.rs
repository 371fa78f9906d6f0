//! The source of a delivery lane.

use std::sync::Arc;
use std::time::Duration;

use fishweir_event::source::{Flow, Start, Turn};
use fishweir_event::{Fault, Source};
use fishweir_store::{Filter, LogReader, Position, Read, StateError};

use super::{QUEUE, Queue, Queues};

/// Reads the stored events that wait for one destination. Its cursor in each log is a [`Position`]. It
/// reports the events that it could not read as dropped.
pub(crate) struct QueueReader {
    destination: String,
    queue: Arc<Queue>,
    /// The destination's own log. It is read after `queue`, whose events are all from earlier runs.
    next_queue: Option<Arc<Queue>>,
    reader: LogReader,
    /// The events before this have been marked for a commit that does not wait for the interval.
    urgent_before: Position,
}

impl QueueReader {
    /// `has_own_log` says that this run's events for `destination` are not in the main log.
    pub(crate) fn new(destination: &str, queues: &Queues, has_own_log: bool) -> Self {
        let (queue, next_queue) =
            (queues.main().clone(), queues.own(destination).filter(|_| has_own_log).cloned());
        let reader = LogReader::new(queue.segments.clone(), Filter::new());
        Self {
            destination: destination.to_owned(),
            queue,
            next_queue,
            reader,
            urgent_before: Position::default(),
        }
    }
}

impl Source for QueueReader {
    fn name(&self) -> &str {
        QUEUE
    }

    fn inputs(&self) -> Vec<String> {
        vec![format!("the queue for {}", self.destination)]
    }

    fn open(&mut self, start: Start) -> Result<(), Fault> {
        self.next_queue.as_ref().unwrap_or(&self.queue).state.lock().wakers.push(start.waker);
        Ok(())
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        let is_finished = |_: &mut _| self.queue.state.lock().next_range(&self.destination).is_none();
        if let Some(next) = self.next_queue.take_if(is_finished) {
            self.reader = LogReader::new(next.segments.clone(), Filter::new());
            (self.queue, self.urgent_before) = (next, Position::default());
        }
        let state = self.queue.state.lock();
        let (range, has_ended) = (state.next_range(&self.destination), state.has_ended);
        let (evicted_before, end) = (Position::start_of(state.evicted_before), state.pending.end);
        // A sender whose own events were all filtered out waits for events that have been read already. Send
        // the cursor again, marked as urgent, so that they are committed now.
        if let Some(&read) = state.read.get(&self.destination)
            && range.is_none()
            && self.urgent_before.max(state.pending.cursor(&self.destination))
                < read.min(state.awaited_before)
        {
            (self.urgent_before, turn.changes.awaits_delivery) = (read, true);
            turn.changes.cursors.push((self.queue.cursor_key(&self.destination), Some(read.to_bytes())));
        }
        drop(state);
        // Seeking closes the current segment. A deleted file's space is not freed while it is open.
        let Some(range) = range else {
            self.reader.seek(end);
            return Ok(if has_ended { Flow::Done } else { Flow::Idle(Duration::MAX) });
        };
        let is_evicted = range.start.events < evicted_before.events;
        self.reader.seek(if is_evicted { evicted_before.min(range.end) } else { range.start });
        if turn.allowance.is_none() {
            return Ok(Flow::More);
        }
        let read = match is_evicted {
            true => Ok(Read::End),
            false => self.reader.set_end(range.end).and_then(|()| self.reader.read(turn.batch)),
        };
        let mut state = self.queue.state.lock();
        if !is_evicted && range.start.events < state.evicted_before {
            // They were counted as dropped while they were being read.
            turn.batch.clear();
            return Ok(Flow::More);
        }
        match &read {
            Ok(Read::Damage(damage)) => turn.changes.notices.push(damage.notice()),
            Ok(Read::Events | Read::End) => {}
            Err(_) => turn.batch.clear(),
        }
        let cursor = self.reader.position();
        if cursor != range.start {
            turn.changes.dropped =
                (cursor.events - range.start.events).saturating_sub(turn.batch.len() as u64);
            if range.start < state.awaited_before {
                (self.urgent_before, turn.changes.awaits_delivery) = (cursor, true);
            }
            turn.changes.cursors.push((self.queue.cursor_key(&self.destination), Some(cursor.to_bytes())));
            state.read.insert(self.destination.clone(), cursor);
        }
        let _ = read.map_err(StateError::into_fault)?;
        let has_more =
            has_ended || self.next_queue.is_some() || state.next_range(&self.destination).is_some();
        Ok(if has_more { Flow::More } else { Flow::Idle(Duration::MAX) })
    }
}
