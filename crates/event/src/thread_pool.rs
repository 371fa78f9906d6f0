//! Threads that share the work on one large batch.

use std::ops::Range;
#[cfg(feature = "thread-pool")]
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

#[cfg(feature = "thread-pool")]
use crate::threads::Owner;

/// Less than this is done before another thread has woken up.
const MIN_SLICE_BYTES: usize = 64 << 10;

/// Runs the slices of one piece of work side by side. Its clones share their threads, which start at the first
/// work that is worth dividing and end with the last clone. The default has only the caller's thread.
///
/// ```
/// use fishweir_event::ThreadPool;
///
/// let mut numbers = [1, 2, 3, 4];
/// ThreadPool::new(2).for_each(numbers.chunks_mut(2), |slice| slice.reverse());
/// assert_eq!(numbers, [2, 1, 4, 3]);
/// ```
#[derive(Clone, Debug)]
pub struct ThreadPool {
    size: usize,
    min_slice_bytes: usize,
    /// `None` if the system refused the threads. The caller then does all the work.
    #[cfg(feature = "thread-pool")]
    helpers: Arc<OnceLock<Option<rayon_core::ThreadPool>>>,
}

impl Default for ThreadPool {
    fn default() -> Self {
        Self::new(1)
    }
}

impl ThreadPool {
    /// A pool of `size` threads, counting the caller's. Zero counts as one, and so does any size without the
    /// feature `thread-pool`.
    pub fn new(size: usize) -> Self {
        Self {
            size: if cfg!(feature = "thread-pool") { size.max(1) } else { 1 },
            min_slice_bytes: MIN_SLICE_BYTES,
            #[cfg(feature = "thread-pool")]
            helpers: Arc::default(),
        }
    }

    /// A pool with a thread for each core that this process may use.
    pub fn for_machine() -> Self {
        Self::new(std::thread::available_parallelism().map_or(1, usize::from))
    }

    /// Sets the least text that is worth a thread: 64 KiB by default.
    #[must_use]
    pub fn min_slice_bytes(self, bytes: usize) -> Self {
        Self { min_slice_bytes: bytes.max(1), ..self }
    }

    /// How many threads it has, counting the caller's.
    pub fn size(&self) -> usize {
        self.size
    }

    /// How many slices to make of `events` events that have `bytes` of text. It is at least one.
    pub fn slice_count(&self, events: usize, bytes: usize) -> usize {
        (bytes / self.min_slice_bytes).min(events).clamp(1, self.size)
    }

    /// Divides `0..len` into `count` neighbouring ranges of nearly one length.
    pub fn ranges(
        len: usize,
        count: usize,
    ) -> impl ExactSizeIterator<Item = Range<usize>> + DoubleEndedIterator + Send {
        (0..count).map(move |number| len * number / count..len * (number + 1) / count)
    }

    /// Calls `work` with each of `slices`, and returns once all are done. The caller takes slices too, and a
    /// single slice wakes no thread. A panic in `work` becomes the caller's.
    pub fn for_each<S>(&self, slices: impl ExactSizeIterator<Item = S> + Send, work: impl Fn(S) + Sync) {
        #[cfg(feature = "thread-pool")]
        self.share(slices, work);
        #[cfg(not(feature = "thread-pool"))]
        slices.for_each(work);
    }
}

#[cfg(feature = "thread-pool")]
impl ThreadPool {
    fn share<S>(&self, slices: impl ExactSizeIterator<Item = S> + Send, work: impl Fn(S) + Sync) {
        let wanted = slices.len().min(self.size).saturating_sub(1);
        let Some(helpers) = (wanted > 0).then(|| self.helpers()).flatten() else {
            return slices.for_each(work);
        };
        // Slices are taken and not assigned, so the caller does those of a helper that is slow to start.
        let slices = Mutex::new(slices);
        let next = || slices.lock().unwrap_or_else(PoisonError::into_inner).next();
        let take_all = || std::iter::from_fn(next).for_each(&work);
        let owner = Owner::current();
        let help = || {
            let _entered = owner.enter();
            take_all();
        };
        helpers.in_place_scope(|scope| {
            (0..wanted).for_each(|_| scope.spawn(|_| help()));
            take_all();
        });
    }

    /// Calls `read` on each thread that the pool has started, as to get its processor time. It starts none.
    pub fn on_each_helper<T: Send>(&self, read: impl Fn() -> T + Sync) -> Vec<T> {
        let started = self.helpers.get().and_then(Option::as_ref);
        started.map(|helpers| helpers.broadcast(|_| read())).unwrap_or_default()
    }

    fn helpers(&self) -> Option<&rayon_core::ThreadPool> {
        let start = || {
            let builder = rayon_core::ThreadPoolBuilder::new().num_threads(self.size - 1);
            builder.thread_name(|_| "weir-pool".to_owned()).build().ok()
        };
        self.helpers.get_or_init(start).as_ref()
    }
}

#[cfg(all(test, feature = "thread-pool"))]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn small_work_starts_no_thread() {
        let pool = ThreadPool::new(8);
        assert_eq!(pool.slice_count(1000, 2 * MIN_SLICE_BYTES - 1), 1);
        assert_eq!(pool.slice_count(1, usize::MAX), 1);
        pool.for_each(ThreadPool::ranges(1000, 1), |range| assert_eq!(range, 0..1000));
        assert!(pool.on_each_helper(|| ()).is_empty() && pool.helpers.get().is_none());
    }

    #[test]
    fn slices_run_side_by_side() {
        let all_started = Barrier::new(3);
        let pool = ThreadPool::new(3);
        pool.for_each(0..3, |_| _ = all_started.wait());
        assert_eq!(pool.on_each_helper(|| 7), [7, 7]);
    }

    #[test]
    fn helpers_work_for_the_pipeline_of_their_caller() {
        let (pool, all_started) = (ThreadPool::new(2), Barrier::new(2));
        for owner in [Owner::unique(), Owner::unique()] {
            let _entered = owner.enter();
            pool.for_each(0..2, |_| {
                all_started.wait();
                assert_eq!(Owner::current(), owner);
            });
        }
    }

    #[test]
    fn a_panic_reaches_the_caller_and_leaves_the_pool_usable() {
        let pool = ThreadPool::new(2);
        let fail = std::panic::AssertUnwindSafe(|| pool.for_each(0..2, |number| assert_eq!(number, 0)));
        assert!(std::panic::catch_unwind(fail).is_err());
        pool.for_each(0..2, drop);
    }
}
