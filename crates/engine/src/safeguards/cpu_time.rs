//! The processor time of a pipeline's own threads. That of the process would include the embedder's work.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use fishweir_event::ThreadPool;
use rustix::time::{ClockId, clock_gettime};

/// Reading a thread's clock is a system call, so a busy worker does it only this often.
const REPORT_INTERVAL: Duration = Duration::from_millis(20);

/// Gives the processor time that a pipeline has used since any fixed start.
pub(crate) type CpuClock = Box<dyn Fn() -> Duration + Send>;

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// The sum over the workers. A thread can read only its own clock, so each adds its part.
#[derive(Debug, Default)]
pub(crate) struct WorkerTime {
    total_ns: AtomicU64,
}

impl WorkerTime {
    pub(crate) fn clock_with(self: Arc<Self>, pool: ThreadPool) -> CpuClock {
        Box::new(move || {
            let workers = Duration::from_nanos(self.total_ns.load(Ordering::Relaxed));
            workers + pool.on_each_helper(thread_time).into_iter().sum::<Duration>()
        })
    }
}

/// What one worker's thread has added to the [`WorkerTime`].
#[derive(Default)]
pub(crate) struct ThreadTime {
    reported: Duration,
    due: Duration,
}

impl ThreadTime {
    pub(crate) fn report(&mut self, sum: &WorkerTime, now: Duration) {
        if now >= self.due {
            let used = thread_time();
            sum.total_ns.fetch_add(used.saturating_sub(self.reported).as_nanos() as u64, Ordering::Relaxed);
            (self.reported, self.due) = (used, now + REPORT_INTERVAL);
        }
    }
}
