//! A destination that the embedder takes batches from.

#[cfg(feature = "async")]
mod stream;

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::{Batch, Now};

use super::Pipeline;
use crate::error::Error;
use crate::lane::{Lane, LaneState, Room, Seq};
use crate::report::Report;

/// Why [`Pull::recv`] has no batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PullError {
    /// Every batch has been handed out, or the pipeline has stopped.
    #[error("there are no more batches")]
    Ended,
    /// None came in time.
    #[error("no batch came in time")]
    Timeout,
    /// So many batches wait behind the oldest unacknowledged one that their checkpoints alone fill the
    /// memory limit. Acknowledge or drop it, and ask again.
    #[error("the oldest batch must be acknowledged before more can be read")]
    Blocked,
}

/// Hands out batches, and commits them once they are acknowledged.
///
/// A batch that is handed out no longer counts against the memory limit, so a consumer may hold as many
/// as it likes. Dropping this stops the pipeline.
///
/// With the feature `async` it is also a `Stream` of deliveries, which keep the pipeline running until the last of
/// them is acknowledged or dropped.
pub struct Pull {
    run: Arc<Run>,
    #[cfg(feature = "async")]
    stream: stream::StreamState,
}

/// Dropping it stops the pipeline.
struct Run {
    // Dropped first, because dropping the pipeline waits for this lane to end.
    consumer: ConsumerEnd,
    pipeline: Arc<Pipeline>,
}

/// The consumer's end of a lane, which stands in for the writer.
pub(crate) struct ConsumerEnd(pub(crate) Arc<Lane>);

/// A batch that waits to be acknowledged. If it is dropped before that, it is offered again. It can be sent to
/// another thread.
#[must_use = "a delivery that is not acknowledged is offered again"]
pub struct Delivery {
    batch: Batch,
    seq: Seq,
    lane: Arc<Lane>,
    acknowledged: bool,
    /// Adapters such as `for_each_concurrent` drop a stream at its end, while its last deliveries are still in use.
    _run: Option<Arc<Run>>,
}

impl ConsumerEnd {
    fn try_recv(&self, now: Now) -> Option<Result<Delivery, PullError>> {
        let is_late = self.0.shared.stop_deadline(now).is_some_and(|deadline| now.monotonic >= deadline);
        let mut in_flight = self.0.lock();
        if in_flight.is_closed() || is_late {
            return Some(Err(PullError::Ended));
        }
        if let Some((seq, item)) = in_flight.window.offer()
            && let (bytes, Some(batch)) = (item.batch_bytes(), item.batch.take())
        {
            in_flight.memory.refund(bytes);
            in_flight.offer_room();
            return Some(Ok(Delivery { batch, seq, lane: self.0.clone(), acknowledged: false, _run: None }));
        }
        if in_flight.has_input_ended() {
            return Some(Err(PullError::Ended));
        }
        let is_stuck = in_flight.memory.room() != Room::Events && in_flight.window.ready() == 0;
        is_stuck.then_some(Err(PullError::Blocked))
    }
}

impl Drop for ConsumerEnd {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Pull {
    pub(super) fn new(consumer: ConsumerEnd, pipeline: Pipeline) -> Self {
        Self {
            run: Arc::new(Run { consumer, pipeline: Arc::new(pipeline) }),
            #[cfg(feature = "async")]
            stream: stream::StreamState::default(),
        }
    }

    /// Waits for the oldest batch that is neither held nor acknowledged.
    ///
    /// # Errors
    ///
    /// It never waits for an acknowledgement that only the caller could give: it says [`PullError::Ended`] or
    /// [`PullError::Blocked`]. A batch that is dropped after either is still offered again.
    pub fn recv(&mut self) -> Result<Delivery, PullError> {
        self.recv_timeout(Duration::MAX)
    }

    /// Like [`recv`](Self::recv), but waits no longer than `timeout`.
    ///
    /// # Errors
    ///
    /// As for `recv`, and [`PullError::Timeout`].
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Delivery, PullError> {
        let (consumer, limit) = (&self.run.consumer, Now::system().monotonic.saturating_add(timeout));
        loop {
            consumer.0.writer.lower();
            let now = Now::system();
            if let Some(result) = consumer.try_recv(now) {
                return result;
            }
            if now.monotonic >= limit {
                return Err(PullError::Timeout);
            }
            let until = consumer.0.shared.stop_deadline(now).map_or(limit, |deadline| deadline.min(limit));
            consumer.0.writer.park(until.saturating_sub(now.monotonic));
        }
    }

    /// The pipeline, for its status, notices and stopper.
    pub fn pipeline(&self) -> &Pipeline {
        &self.run.pipeline
    }

    /// Commits the acknowledged prefix and ends the run. Batches after it come again in the next run. If
    /// the sources have ended, other destinations first get the rest of their events.
    ///
    /// # Errors
    ///
    /// As for [`Pipeline::wait`].
    pub fn finish(self) -> Result<Report, Error> {
        self.into_ending_pipeline().conclude()
    }

    fn into_ending_pipeline(self) -> Arc<Pipeline> {
        let Run { pipeline, consumer } = &*self.run;
        let has_ended = consumer.0.lock().has_input_ended();
        consumer.0.close();
        if !has_ended {
            pipeline.stopper().stop();
        }
        pipeline.clone()
    }
}

impl fmt::Debug for Pull {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pull").field(self.pipeline()).finish()
    }
}

impl Delivery {
    /// Says that the batch is safe with the consumer. It is committed once every earlier batch is too.
    pub fn ack(mut self) {
        self.acknowledged = true;
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").field("events", &self.batch.len()).finish_non_exhaustive()
    }
}

impl Deref for Delivery {
    type Target = Batch;

    fn deref(&self) -> &Batch {
        &self.batch
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        let batch = std::mem::take(&mut self.batch);
        let mut in_flight = self.lane.lock();
        if in_flight.state == LaneState::Finished {
            return;
        }
        if self.acknowledged {
            in_flight.window.acknowledge(self.seq);
            in_flight.memory.pool_batch(batch);
            self.lane.committer.raise();
        } else {
            if let Some(item) = in_flight.window.get_mut(self.seq) {
                item.batch = Some(batch);
                let bytes = item.batch_bytes();
                in_flight.memory.charge(bytes);
            }
            in_flight.window.give_back(self.seq);
            // Waking a task runs its executor's code, which must not happen under the lock.
            drop(in_flight);
            self.lane.writer.raise();
        }
    }
}
