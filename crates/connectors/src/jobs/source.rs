//! The source that runs a job.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use fishweir_event::source::{Flow, Start, Turn};
use fishweir_event::{Decoding, Fault, FaultKind, Metadata, Notice, NoticeKind, Source, Timestamp};

use super::desk::Desk;
use super::output::refinement;
use super::run::{Settings, guarded};
use super::{Job, Run, Schedule};

/// A source that runs a [`Job`].
pub struct Scheduled {
    job: Arc<dyn Job>,
    settings: Settings,
    schedule: Schedule,
    min_interval: Duration,
    desk: Option<Arc<Desk>>,
}

impl Scheduled {
    /// The most workers that a job can have.
    pub const MAX_WORKERS: usize = 20;
    /// The most that [`max_record_bytes`](Self::max_record_bytes) can be.
    pub const MAX_RECORD_BYTES: usize = 64 << 20;

    /// A source called `name`, under which its cursors and history are saved.
    pub fn new(name: impl Into<String>, job: impl Job) -> Self {
        let (labels, decoding) = Default::default();
        Self {
            job: Arc::new(job),
            settings: Settings { name: name.into(), workers: 4, max_record_bytes: 921_600, labels, decoding },
            schedule: Schedule::default(),
            min_interval: Duration::from_mins(5),
            desk: None,
        }
    }

    /// Sets when it runs: every five minutes by default.
    #[must_use]
    pub fn schedule(mut self, schedule: Schedule) -> Self {
        self.schedule = schedule;
        self
    }

    /// Sets the least time from the start of one run to the next: five minutes by default. A firing that comes
    /// sooner is skipped.
    #[must_use]
    pub fn min_interval(mut self, min_interval: Duration) -> Self {
        self.min_interval = min_interval;
        self
    }

    /// Sets the size past which a record goes to the dead-letter file, and makes its run a failure: 921,600 bytes
    /// by default, and at most 64 MiB.
    #[must_use]
    pub fn max_record_bytes(mut self, max_record_bytes: usize) -> Self {
        self.settings.max_record_bytes = max_record_bytes;
        self
    }

    /// Sets how many tasks are done at once: from 1 to 20, and 4 by default.
    #[must_use]
    pub fn workers(mut self, workers: usize) -> Self {
        self.settings.workers = workers;
        self
    }

    /// Sets labels in place of the job's own. Those that are empty are left to the job, and the fields go to
    /// every event.
    #[must_use]
    pub fn labels(mut self, labels: Metadata) -> Self {
        self.settings.labels = labels;
        self
    }

    /// Sets the rules and the parser. The rest applies only to a job that reads files.
    #[must_use]
    pub fn decoding(mut self, decoding: Decoding) -> Self {
        self.settings.decoding = decoding;
        self
    }
}

impl Source for Scheduled {
    fn name(&self) -> &str {
        &self.settings.name
    }

    fn open(&mut self, start: Start) -> Result<(), Fault> {
        if !(1..=Self::MAX_WORKERS).contains(&self.settings.workers) {
            return Err(Fault::new(FaultKind::Config, "a job has from 1 to 20 workers"));
        }
        refinement(&self.settings.decoding)?;
        let (desk, now) = (self.desk.insert(Arc::new(Desk::new(start))).clone(), Timestamp::now());
        let (job, run) =
            (self.job.clone(), Run { settings: self.settings.clone(), desk, started: now, previous: now });
        thread::Builder::new()
            .name("job".into())
            .spawn(move || run.desk.end_run(guarded(|| job.run(&run))))?;
        Ok(())
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        let Some(desk) = &self.desk else { return Ok(Flow::Done) };
        if turn.stopping {
            desk.close();
        }
        if !turn.allowance.is_none() {
            desk.take(turn.batch, turn.changes);
        }
        match desk.take_end() {
            Some(Err(fault)) if !turn.stopping => {
                turn.changes.notices.push(Notice::new(NoticeKind::Failed, self.name(), fault));
                Ok(Flow::Done)
            }
            Some(_) => Ok(Flow::Done),
            None if desk.has_parcels() => Ok(Flow::More),
            None => Ok(Flow::Idle(Duration::MAX)),
        }
    }
}

/// A run is left to end by itself, since a request that is under way cannot be cut short.
impl Drop for Scheduled {
    fn drop(&mut self) {
        self.desk.iter().for_each(|desk| desk.close());
    }
}
