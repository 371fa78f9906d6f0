//! The methods of a pusher that a task can await.

use std::ops::ControlFlow::{Break, Continue};

use fishweir_event::{Batch, Receipt};
use parking_lot::MutexGuard;

use super::pusher::PendingFlush;
use super::queue::{PushQueue, Request};
use super::{NewEvent, PushError, Pusher};

/// These need the feature `async`, and work under any executor.
///
/// They are cancel-safe: a send takes its events only in the poll in which it completes, so one that is dropped
/// before then has sent nothing.
impl Pusher {
    /// Like [`send`](Self::send), but it is the task that waits, and not its thread.
    ///
    /// # Errors
    ///
    /// As for `send`.
    pub async fn send_async(&self, text: impl AsRef<[u8]>) -> Result<(), PushError> {
        let text = text.as_ref();
        self.room(Request::new(1, text.len())?).await?.push_text(text);
        Ok(())
    }

    /// Like [`send_event`](Self::send_event), but it is the task that waits.
    ///
    /// # Errors
    ///
    /// As for `send_event`.
    pub async fn send_event_async(&self, event: &NewEvent) -> Result<(), PushError> {
        self.room(Request::for_event(event)?).await?.push_event(event);
        Ok(())
    }

    /// Like [`send_batch`](Self::send_batch), but it is the task that waits. If it is cancelled, `receipt` says
    /// [`Verdict::Failed`](fishweir_event::Verdict::Failed).
    ///
    /// # Errors
    ///
    /// As for `send_batch`.
    pub async fn send_batch_async(&self, batch: &Batch, receipt: Option<Receipt>) -> Result<(), PushError> {
        self.room(Request::new(batch.len(), batch.buffer().len())?).await?.push_batch(batch, receipt);
        Ok(())
    }

    /// Like [`flush`](Self::flush), but it is the task that waits. If it is cancelled, the events are still committed.
    ///
    /// # Errors
    ///
    /// As for `flush`.
    pub async fn flush_async(&self) -> Result<(), PushError> {
        let flush = PendingFlush::begin(self.room(Request::FLUSH).await?)?;
        flush.outcome.1.until(|| flush.result().map_or(Continue(None), Break)).await
    }

    /// Locks the queue once it has room.
    async fn room(&self, request: Request) -> Result<MutexGuard<'_, PushQueue>, PushError> {
        let (shared, mut waiting) = (self.shared(), None);
        let try_lock = || {
            let mut queue = shared.queue.lock();
            match queue.admit(request) {
                Err(PushError::Full) => match queue.begin_wait(request) {
                    Ok(wait) => {
                        waiting.replace(wait);
                        Continue(None)
                    }
                    Err(error) => Break(Err(error)),
                },
                result => Break(result.map(|()| queue)),
            }
        };
        shared.has_room_for_tasks.until(try_lock).await
    }
}
