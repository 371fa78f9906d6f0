//! Pulling from a task.

use std::future::poll_fn;
use std::ops::ControlFlow::{Break, Continue};
use std::pin::Pin;
use std::task::{Context, Poll};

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
        self.into_ending_pipeline().wait_async()
    }

    fn poll_recv(&mut self, context: &mut Context<'_>) -> Poll<Result<Delivery, PullError>> {
        let Self { consumer, stream: StreamState { waiter, has_said_blocked }, .. } = self;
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

/// Gives what [`Pull::recv_async`] does, and ends in place of [`PullError::Ended`]. A delivery that is dropped after
/// the end is still offered again, if the stream is polled again.
impl Stream for Pull {
    type Item = Result<Delivery, PullError>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut()
            .poll_recv(context)
            .map(|result| Some(result).filter(|it| !matches!(it, Err(PullError::Ended))))
    }
}
