//! Which pipeline a thread works for.
//!
//! A pipeline takes no pushed events from its own threads, because what they log would come back to them without
//! end. A source or a sink that starts a thread uses [`spawn`], so that the new thread counts as the pipeline's too.
//!
//! ```
//! use fishweir_event::threads::{self, Owner};
//!
//! let owner = Owner::unique();
//! let _entered = owner.enter();
//! assert_eq!(threads::spawn("uploader", Owner::current)?.join().unwrap(), owner);
//! # Ok::<(), std::io::Error>(())
//! ```
#![allow(clippy::disallowed_methods, reason = "this is what the lint points to")]

use std::cell::Cell;
use std::io;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{Builder, JoinHandle, Scope, ScopedJoinHandle};

thread_local! {
    // It has no destructor, so it can still be read by whatever logs while a thread ends.
    static CURRENT: Cell<Owner> = const { Cell::new(Owner::NONE) };
}

/// The pipeline that a thread works for, if any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Owner(u64);

/// Gives the thread its earlier [`Owner`] back when it is dropped.
#[derive(Debug)]
#[must_use = "the thread works for the owner only while this is kept"]
pub struct Entered {
    earlier: Owner,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl Owner {
    /// That of a thread which works for no pipeline. It is the default.
    pub const NONE: Self = Self(0);

    /// An owner that differs from every other in this process.
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    /// The calling thread's owner. In a call from a pipeline to its source or sink, it is that pipeline.
    #[inline]
    pub fn current() -> Self {
        CURRENT.get()
    }

    /// Makes this the calling thread's owner for as long as the result is kept.
    pub fn enter(self) -> Entered {
        Entered { earlier: CURRENT.replace(self), _stays_on_its_thread: PhantomData }
    }

    /// Makes this the calling thread's owner from now on. It is for the threads that a library starts, as in
    /// tokio's `on_thread_start`.
    pub fn adopt_thread(self) {
        CURRENT.set(self);
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        self.earlier.adopt_thread();
    }
}

/// Starts a thread called `name`, which has the same [`Owner`] as the calling thread.
///
/// # Errors
///
/// If the system refuses the thread.
pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    Builder::new().name(name.to_owned()).spawn(with_current_owner(work))
}

/// Like [`spawn`], in a [scope](std::thread::scope).
///
/// # Errors
///
/// If the system refuses the thread.
pub fn spawn_scoped<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> T + Send + 'scope,
) -> io::Result<ScopedJoinHandle<'scope, T>> {
    Builder::new().name(name.to_owned()).spawn_scoped(scope, with_current_owner(work))
}

fn with_current_owner<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let owner = Owner::current();
    move || {
        owner.adopt_thread();
        work()
    }
}
