//! How a task waits for a signal.

use std::future::poll_fn;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use event_listener::EventListener;
use futures_timer::Delay;

use super::Signal;

/// The timer panics on a moment that the clock cannot hold. One that ends early is only set again.
const LONGEST_DELAY: Duration = Duration::from_hours(24);

/// One task's wait for a signal. It holds nothing but that, so it can be dropped at any time.
#[derive(Default)]
pub(crate) struct Waiter {
    listener: Option<EventListener>,
    timer: Option<Delay>,
}

impl Waiter {
    /// Calls `check` now, and each time that `signal` is raised, until it breaks. It continues with the time after
    /// which it wants to be called even without the signal, if any.
    pub(crate) fn poll<T>(
        &mut self,
        context: &mut Context<'_>,
        signal: &Signal,
        mut check: impl FnMut() -> ControlFlow<T, Option<Duration>>,
    ) -> Poll<T> {
        loop {
            let delay = match check() {
                Continue(delay) => delay,
                Break(value) => {
                    *self = Self::default();
                    return Poll::Ready(value);
                }
            };
            let Some(listener) = &mut self.listener else {
                // The signal may have been raised since the check, so that is made again.
                self.listener = Some(signal.tasks.listen());
                continue;
            };
            if self.timer.is_none() {
                self.timer = delay.map(|delay| Delay::new(delay.min(LONGEST_DELAY)));
            }
            if Pin::new(listener).poll(context).is_ready() {
                self.listener = None;
            } else if self.timer.take_if(|timer| Pin::new(timer).poll(context).is_ready()).is_none() {
                return Poll::Pending;
            }
        }
    }
}

impl Signal {
    /// [`Waiter::poll`] as a future.
    pub(crate) fn until<T>(
        &self,
        mut check: impl FnMut() -> ControlFlow<T, Option<Duration>>,
    ) -> impl Future<Output = T> {
        let mut waiter = Waiter::default();
        poll_fn(move |context| waiter.poll(context, self, &mut check))
    }
}
