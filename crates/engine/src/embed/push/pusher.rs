//! The handle with which an embedder sends events.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fishweir_event::{Batch, Metadata, Receipt, Verdict};
use parking_lot::MutexGuard;

use super::loops::Waiting;
use super::queue::{PushQueue, Request};
use super::{CALL_LIMIT_BYTES, NewEvent, Shared};
use crate::signal::Signal;

/// Why a [`Pusher`] did not take something, or could not get it committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PushError {
    /// The pipeline is behind. Nothing was taken: send it again later.
    #[error("the pipeline is full")]
    Full,
    /// The pipeline has stopped.
    #[error("the pipeline has stopped")]
    Closed,
    /// One call held more than 32 MiB. Nothing was taken.
    #[error("more than 32 MiB was pushed at once")]
    TooLarge,
    /// A label of a [`NewEvent`] is over [`Metadata::MAX_LABEL_BYTES`]. Nothing was taken.
    #[error("a host, source, sourcetype or index is over 4,096 bytes")]
    LabelTooLong,
    /// The call came from one of the pipeline's own threads, or it would have made two pipelines wait for each
    /// other. No event was taken.
    #[error("a pipeline cannot push into itself, or wait for one that waits for it")]
    Loop,
}

/// Sends events into a pipeline. Clones share one queue of about 2 MiB.
///
/// An event that was taken is only in memory until [`flush`](Self::flush) returns, or its receipt says
/// [`Verdict::Committed`].
///
/// It is safe to send a program's logs here. The pipeline's [own threads](fishweir_event::threads), on which its
/// sources and sinks run, get [`PushError::Loop`] at once from every method, so they neither wait for it nor feed it.
#[derive(Clone)]
pub struct Pusher(Arc<Sender>);

/// Dropping it ends the source.
struct Sender(Arc<Shared>);

/// A flush that waits for its commit.
pub(super) struct PendingFlush {
    /// The signal is raised once there is a verdict.
    pub(super) outcome: Arc<(OnceLock<Verdict>, Signal)>,
    _waiting: Option<Waiting>,
}

impl Request {
    pub(super) const FLUSH: Self = Self { events: 0, is_log: false };

    pub(super) fn new(events: usize, bytes: usize) -> Result<Self, PushError> {
        if bytes > CALL_LIMIT_BYTES { Err(PushError::TooLarge) } else { Ok(Self { events, is_log: false }) }
    }

    pub(super) fn for_event(event: &NewEvent) -> Result<Self, PushError> {
        if event.labels.iter().flatten().any(|label| label.len() > Metadata::MAX_LABEL_BYTES) {
            return Err(PushError::LabelTooLong);
        }
        Self::new(1, event.text.len() + event.fields.bytes())
    }
}

impl Pusher {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self(Arc::new(Sender(shared)))
    }

    /// Sends one event, stamped with the time now. It waits while the pipeline is full.
    ///
    /// # Errors
    ///
    /// [`PushError::Closed`], [`PushError::TooLarge`] or [`PushError::Loop`].
    pub fn send(&self, text: impl AsRef<[u8]>) -> Result<(), PushError> {
        self.put_text(text.as_ref(), true)
    }

    /// Like [`send`](Self::send), but never waits.
    ///
    /// # Errors
    ///
    /// As for `send`, and [`PushError::Full`].
    pub fn try_send(&self, text: impl AsRef<[u8]>) -> Result<(), PushError> {
        self.put_text(text.as_ref(), false)
    }

    /// Sends a copy of one structured event. It waits while the pipeline is full.
    ///
    /// # Errors
    ///
    /// As for [`send`](Self::send), and [`PushError::LabelTooLong`].
    pub fn send_event(&self, event: &NewEvent) -> Result<(), PushError> {
        self.lock_with_room(Request::for_event(event)?, true).map(|mut queue| queue.push_event(event))
    }

    /// Like [`send_event`](Self::send_event), but never waits.
    ///
    /// # Errors
    ///
    /// As for `send_event`, and [`PushError::Full`].
    pub fn try_send_event(&self, event: &NewEvent) -> Result<(), PushError> {
        self.lock_with_room(Request::for_event(event)?, false).map(|mut queue| queue.push_event(event))
    }

    /// Sends a copy of every event of `batch`, with its own id, time, metadata and fields. It waits while
    /// the pipeline is full. `receipt` is told once all of them are committed.
    ///
    /// # Errors
    ///
    /// As for [`send`](Self::send). No event was taken, and `receipt` says [`Verdict::Failed`].
    pub fn send_batch(&self, batch: &Batch, receipt: Option<Receipt>) -> Result<(), PushError> {
        self.put_batch(batch, receipt, true)
    }

    /// Like [`send_batch`](Self::send_batch), but never waits.
    ///
    /// # Errors
    ///
    /// As for `send_batch`, and [`PushError::Full`].
    pub fn try_send_batch(&self, batch: &Batch, receipt: Option<Receipt>) -> Result<(), PushError> {
        self.put_batch(batch, receipt, false)
    }

    /// Waits until everything that was sent before is synced and committed.
    ///
    /// # Errors
    ///
    /// [`PushError::Closed`] if the pipeline stopped first, or [`PushError::Loop`].
    pub fn flush(&self) -> Result<(), PushError> {
        let flush = PendingFlush::begin(self.lock_with_room(Request::FLUSH, true)?)?;
        loop {
            match flush.result() {
                Some(result) => return result,
                None => flush.outcome.1.park(Duration::MAX),
            }
        }
    }

    /// How many events have been refused with [`PushError::Loop`], through any clone. The first gives a notice.
    pub fn turned_away(&self) -> u64 {
        self.shared().queue.lock().turned_away
    }

    pub(super) fn shared(&self) -> &Shared {
        &self.0.0
    }

    fn put_text(&self, text: &[u8], wait: bool) -> Result<(), PushError> {
        self.lock_with_room(Request::new(1, text.len())?, wait).map(|mut queue| queue.push_text(text))
    }

    fn put_batch(&self, batch: &Batch, receipt: Option<Receipt>, wait: bool) -> Result<(), PushError> {
        self.lock_with_room(Request::new(batch.len(), batch.buffer().len())?, wait)?
            .push_batch(batch, receipt);
        Ok(())
    }

    /// Locks the queue once it has room.
    pub(super) fn lock_with_room(
        &self,
        request: Request,
        wait: bool,
    ) -> Result<MutexGuard<'_, PushQueue>, PushError> {
        let mut queue = self.shared().queue.lock();
        loop {
            match queue.admit(request) {
                Err(PushError::Full) if wait => {
                    let _waiting = queue.begin_wait(request)?;
                    self.shared().has_room.wait(&mut queue);
                }
                result => return result.map(|()| queue),
            }
        }
    }
}

impl PendingFlush {
    pub(super) fn begin(mut queue: MutexGuard<'_, PushQueue>) -> Result<Self, PushError> {
        let flush = Self { _waiting: queue.begin_wait(Request::FLUSH)?, outcome: Arc::default() };
        let outcome = flush.outcome.clone();
        let receipt = Receipt::new(move |verdict| {
            outcome.0.get_or_init(|| verdict);
            outcome.1.raise();
        });
        queue.push_batch(&Batch::new(), Some(receipt));
        Ok(flush)
    }

    pub(super) fn result(&self) -> Option<Result<(), PushError>> {
        self.outcome.0.get().map(|verdict| match verdict {
            Verdict::Committed => Ok(()),
            Verdict::Failed => Err(PushError::Closed),
        })
    }
}

impl fmt::Debug for Pusher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pusher")
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.0.close();
    }
}
