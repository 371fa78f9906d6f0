//! Pulling from a task.

use std::future::poll_fn;
use std::ops::ControlFlow::{Break, Continue};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use fishweir_event::Now;
use futures_core::Stream;

use super::{Delivery, Pull, PullError};
use crate::error::Error;
use crate::report::Report;
use crate::signal::Waiter;

#[derive(Default)]
pub(super) struct StreamState {
    waiter: Waiter,
    /// The last answer was [`PullError::Blocked`]. Giving it again would make a loop spin, and starve the task that
    /// holds the oldest batch.
    has_said_blocked: bool,
    has_said_failed: bool,
}

/// These need the feature `async`, and work under any executor.
impl Pull {
    /// Like [`recv`](Self::recv), but it is the task that waits, and not its thread. It is cancel-safe: a batch is
    /// handed out only in the poll that returns it.
    ///
    /// # Errors
    ///
    /// As for `recv`, but after one [`PullError::Blocked`] it waits for the acknowledgement, which another task may give.
    pub async fn recv_async(&mut self) -> Result<Delivery, PullError> {
        poll_fn(|context| self.poll_recv(context)).await
    }

    /// Like [`finish`](Self::finish), and then as [`Pipeline::wait_async`](crate::Pipeline::wait_async).
    ///
    /// # Errors
    ///
    /// As for `finish`.
    pub fn finish_async(self) -> impl Future<Output = Result<Report, Error>> + Send {
        self.into_ending_pipeline().conclude_async()
    }

    fn poll_recv(&mut self, context: &mut Context<'_>) -> Poll<Result<Delivery, PullError>> {
        let (consumer, StreamState { waiter, has_said_blocked, .. }) = (&self.run.consumer, &mut self.stream);
        waiter.poll(context, &consumer.0.writer, || {
            let now = Now::system();
            let is_blocked = |result: &Result<_, _>| matches!(result, Err(PullError::Blocked));
            match consumer.try_recv(now).filter(|result| !(*has_said_blocked && is_blocked(result))) {
                Some(result) => {
                    *has_said_blocked = is_blocked(&result);
                    Break(result)
                }
                None => {
                    Continue(consumer.0.shared.stop_deadline(now).map(|it| it.saturating_sub(now.monotonic)))
                }
            }
        })
    }
}

/// Gives the deliveries of [`Pull::recv_async`], and ends in place of [`PullError::Ended`]. One that is dropped after
/// the end is still offered again, if the stream is polled again.
///
/// If the pipeline has failed by the end, the last item is that error. [`PullError::Blocked`] comes as the
/// [cause](Error::cause) of an error, and the stream goes on after it.
impl Stream for Pull {
    type Item = Result<Delivery, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        Poll::Ready(match ready!(self.poll_recv(context)) {
            Ok(mut delivery) => {
                delivery._run = Some(self.run.clone());
                Some(Ok(delivery))
            }
            Err(PullError::Ended) if self.stream.has_said_failed => None,
            Err(PullError::Ended) => {
                let failure = self.run.consumer.0.shared.failure();
                self.stream.has_said_failed = failure.is_some();
                failure.map(Err)
            }
            Err(error) => Some(Err(Error::failure("pull", error))),
        })
    }
}
