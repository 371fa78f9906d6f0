//! A running pipeline: its threads, and what the embedder can ask of it.

use std::ops::ControlFlow::{self, Break, Continue};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use fishweir_event::threads::{self, Owner};
use fishweir_event::{Now, Timestamp};
use fishweir_offsets::Row;
use fishweir_store::{Feeds, Offsets, StateError, StateReader};
use parking_lot::Mutex;

use super::push::loops;
use super::{Assembly, Builder, Notices};
use crate::error::Error;
use crate::lane::Lane;
use crate::report::{PipelineStatus, Report};
use crate::shared::{SharedState, Stopper};
use crate::signal::Signal;

/// A running pipeline. Dropping it does what [`shutdown`](Self::shutdown) does.
#[must_use = "dropping a pipeline stops it"]
pub struct Pipeline {
    handle: PipelineHandle,
    state_dir: PathBuf,
    started: Duration,
    threads: Mutex<Vec<JoinHandle<()>>>,
    running: Arc<AtomicUsize>,
    /// Raised when the last thread ends, and when the pipeline is told to stop.
    changed: Arc<Signal>,
    owner: Owner,
    /// It is not once a future holds the pipeline, because cancelling that must not block the executor.
    is_joined_on_drop: AtomicBool,
}

impl Pipeline {
    /// Starts to describe a pipeline that keeps its state, and its store, in `state_dir`. The folder is
    /// made if need be, and one pipeline at a time can use it.
    pub fn builder(state_dir: impl Into<PathBuf>) -> Builder {
        Builder::new(state_dir.into())
    }

    pub(crate) fn start(assembly: Assembly, state_dir: PathBuf, started: Now) -> Result<Self, Error> {
        let Assembly { workers, handle } = assembly;
        let mut pipeline = Self {
            handle,
            state_dir,
            started: started.monotonic,
            threads: Mutex::default(),
            running: Arc::new(AtomicUsize::new(workers.len())),
            changed: Arc::default(),
            owner: Owner::current(),
            is_joined_on_drop: AtomicBool::new(true),
        };
        pipeline.handle.shared.wake_on_stop(&pipeline.changed);
        let mut failure = None;
        for worker in workers {
            let (running, changed) = (pipeline.running.clone(), pipeline.changed.clone());
            let shared = pipeline.handle.shared.clone();
            let spawned = threads::spawn(&format!("weir-{}", worker.role()), move || {
                worker.run();
                if running.fetch_sub(1, Ordering::SeqCst) == 1 {
                    shared.close_notices();
                    changed.raise();
                }
            });
            match spawned {
                Ok(thread) => pipeline.threads.get_mut().push(thread),
                Err(error) => {
                    pipeline.running.fetch_sub(1, Ordering::SeqCst);
                    failure = Some(Error::failure("starting a thread", error));
                }
            }
        }
        failure.map_or(Ok(pipeline), Err)
    }

    /// The state folder, as an absolute path.
    pub fn state_dir(&self) -> &Path {
        &self.state_dir
    }

    /// Where it stands now. This never waits for a source, a sink or the disk.
    pub fn status(&self) -> PipelineStatus {
        let mut status = self.handle.status();
        status.committed.elapsed = self.elapsed();
        status
    }

    /// Records that the pipeline was to be replaced by one with new settings, and goes on because those failed.
    /// Its [`Health`](crate::Health) shows `cause`, which must hold no secret, until it ends.
    pub fn report_reload_failure(&self, cause: impl std::fmt::Display) {
        self.handle.shared.change_health(|health, _| health.reload_failed(cause, Timestamp::now()));
    }

    /// The committed row of every file, sorted by name.
    ///
    /// # Errors
    ///
    /// If the state database cannot be read.
    pub fn offsets(&self) -> Result<Vec<Row>, StateError> {
        let mut rows = Vec::new();
        StateReader::open(&self.state_dir)?.offsets(|_, row| {
            rows.push(row);
            Ok::<_, StateError>(())
        })?;
        Ok(rows)
    }

    /// Its feeds, to list and to give commands about. The value can outlive the pipeline.
    ///
    /// # Errors
    ///
    /// If the state database cannot be read.
    pub fn feeds(&self) -> Result<Feeds, StateError> {
        Feeds::open(&self.state_dir)
    }

    /// Its offsets, to search, clear and reset. The value can outlive the pipeline.
    ///
    /// # Errors
    ///
    /// If the state database cannot be read.
    pub fn manage_offsets(&self) -> Result<Offsets, StateError> {
        Offsets::open(&self.state_dir)
    }

    /// Notices, as they arise.
    pub fn notices(&self) -> Notices {
        Notices(self.handle.shared.notices.clone())
    }

    /// A trigger that stops the pipeline from any thread.
    pub fn stopper(&self) -> Stopper {
        self.handle.stopper()
    }

    /// The owner of its threads. Another thread that works for it, such as one that handles what is pulled, can
    /// [enter](Owner::enter) this to keep its logs out of the pipeline.
    pub fn owner(&self) -> Owner {
        self.owner
    }

    /// Waits for no longer than `timeout`. Returns true once [`wait`](Self::wait) would return at once.
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        let limit = Now::system().monotonic.saturating_add(timeout);
        loop {
            self.changed.lower();
            let now = Now::system();
            let Continue(left) = self.check_end(now) else {
                // Another thread may be waiting here too.
                self.changed.raise();
                return true;
            };
            if now.monotonic >= limit {
                return false;
            }
            self.changed.park((limit - now.monotonic).min(left.unwrap_or(Duration::MAX)));
        }
    }

    /// Waits until every source has ended and its events are delivered, or until it has been stopped.
    ///
    /// # Errors
    ///
    /// The first fault that a source, a destination or the state did not get over, or a panic in one. The
    /// others have gone on without it, and [`Error::report`] says how far.
    pub fn wait(self) -> Result<Report, Error> {
        self.conclude()
    }

    /// [`wait`](Self::wait), for a pipeline that has several owners.
    pub(super) fn conclude(&self) -> Result<Report, Error> {
        self.join();
        self.handle.conclude(self.elapsed())
    }

    /// Commits what has been read, and ends. A sink that is failing gets one more try.
    ///
    /// # Errors
    ///
    /// As for [`wait`](Self::wait). Also if a source or a sink is still inside a call when the
    /// [shutdown timeout](Builder::shutdown_timeout) ends: its thread is left behind, and keeps the state
    /// folder locked until the call returns.
    pub fn shutdown(self) -> Result<Report, Error> {
        self.stopper().stop();
        self.wait()
    }

    /// Breaks once there is nothing more to wait for. While it stops, it gives the time that its threads have left.
    fn check_end(&self, now: Now) -> ControlFlow<(), Option<Duration>> {
        let shared = &self.handle.shared;
        let abandon_at =
            shared.stop_deadline(now).map(|it| it.saturating_add(shared.settings.shutdown_timeout / 2));
        let left = abandon_at.map(|it| it.saturating_sub(now.monotonic));
        if self.running.load(Ordering::SeqCst) == 0 || left == Some(Duration::ZERO) {
            Break(())
        } else {
            Continue(left)
        }
    }

    fn elapsed(&self) -> Duration {
        Now::system().monotonic.saturating_sub(self.started)
    }

    fn join(&self) {
        self.wait_timeout(Duration::MAX);
        let threads = std::mem::take(&mut *self.threads.lock());
        if self.running.load(Ordering::SeqCst) == 0 {
            // A worker catches its own panics.
            threads.into_iter().for_each(|thread| _ = thread.join());
        } else {
            // This logs, and the thread that would make room for that may be the one that is stuck.
            let _entered = self.owner.enter();
            self.handle.abandon();
        }
    }
}

/// These need the feature `async`, and work under any executor.
#[cfg(feature = "async")]
impl Pipeline {
    /// Completes once [`wait`](Self::wait) would return at once. It is cancel-safe: dropping it changes nothing.
    pub async fn ended(&self) {
        self.changed.until(|| self.check_end(Now::system())).await;
    }

    /// Like [`wait`](Self::wait), but it is the task that waits, and not its thread.
    ///
    /// Dropping the future stops the pipeline without blocking. Its threads then make their last commit and unlock
    /// the state folder by themselves. To go on running after a `select!`, await [`ended`](Self::ended).
    ///
    /// # Errors
    ///
    /// As for `wait`.
    pub fn wait_async(self) -> impl Future<Output = Result<Report, Error>> + Send {
        Arc::new(self).conclude_async()
    }

    pub(super) fn conclude_async(self: Arc<Self>) -> impl Future<Output = Result<Report, Error>> + Send {
        self.is_joined_on_drop.store(false, Ordering::SeqCst);
        async move {
            self.ended().await;
            self.conclude()
        }
    }

    /// Tells the pipeline to stop at once, and then is [`wait_async`](Self::wait_async).
    ///
    /// # Errors
    ///
    /// As for [`shutdown`](Self::shutdown).
    pub fn shutdown_async(self) -> impl Future<Output = Result<Report, Error>> + Send {
        self.stopper().stop();
        self.wait_async()
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        if !self.threads.get_mut().is_empty() {
            self.stopper().stop();
            if *self.is_joined_on_drop.get_mut() {
                self.join();
            }
        }
        loops::forget(self.owner);
    }
}

impl std::fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pipeline").field("state_dir", &self.state_dir).finish_non_exhaustive()
    }
}

/// Watches and stops a pipeline, whatever drives it.
#[derive(Clone)]
pub struct PipelineHandle {
    pub(super) shared: Arc<SharedState>,
    /// The ingest lane is the first.
    pub(super) lanes: Vec<Arc<Lane>>,
}

impl PipelineHandle {
    /// Where the pipeline stands, without the elapsed time.
    pub fn status(&self) -> PipelineStatus {
        let mut status = PipelineStatus { committed: self.shared.snapshot(), ..PipelineStatus::default() };
        status.ledger.clone_from(&self.shared.ledger.lock());
        status.rules = self.shared.rule_ledger.lock().rules().to_vec();
        status.safeguards = self.shared.admission.status();
        status.health = self.shared.health();
        status.memory_bytes = self.lanes.iter().map(|lane| lane.lock().memory.held_bytes()).sum();
        let ingest = self.lanes[0].lock();
        status.read_bytes = ingest.read_bytes;
        status.backlog_bytes =
            ingest.intakes.iter().filter_map(|it| it.backlog_bytes).reduce(u64::saturating_add);
        status
    }

    /// A trigger that stops the pipeline.
    pub fn stopper(&self) -> Stopper {
        Stopper(self.shared.clone())
    }

    /// The result of the run, once every worker is done.
    pub fn conclude(&self, elapsed: Duration) -> Result<Report, Error> {
        self.shared.conclude(elapsed)
    }

    /// The error for a driver that gives up, because nothing was read or delivered for `timeout`.
    pub fn stalled(&self, timeout: Duration) -> Error {
        let message = format!("has not ended, and has read and delivered nothing for {timeout:?}");
        Error::failure("the pipeline", message).with_report(self.shared.snapshot())
    }

    /// Reports the lanes that are stuck, and closes them so that their workers end as soon as they return.
    fn abandon(&self) {
        let stuck = self.lanes.iter().filter(|lane| !lane.is_finished()).map(|lane| lane.name.as_str());
        let stuck = stuck.collect::<Vec<_>>().join(", ");
        let subject = if stuck.is_empty() { "a source" } else { &stuck };
        let timeout = self.shared.settings.shutdown_timeout;
        let message =
            format!("did not stop within {timeout:?}; what is not committed is left for the next run");
        self.shared.fail(Error::failure(subject, message));
        self.lanes.iter().for_each(|lane| lane.close());
    }
}
