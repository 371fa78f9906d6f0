//! The state that all workers of a pipeline share: the stop request, notices, totals and the first error.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, TrySendError};
use fishweir_event::source::{Mode, StopSignal};
use fishweir_event::{Notice, NoticeKind, Now};
use fishweir_store::Ledger;
use parking_lot::{Mutex, MutexGuard};

use crate::error::{Error, ErrorKind};
use crate::health::{Health, HealthRecord, Outage};
use crate::report::Report;
use crate::rule_ledger::RuleLedger;
use crate::safeguards::{AdmissionControl, WorkerTime};
use crate::signal::Signal;

const NOTICE_CHANNEL_LEN: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) mode: Mode,
    pub(crate) commit_interval: Duration,
    pub(crate) give_up_after: Duration,
    pub(crate) shutdown_timeout: Duration,
}

pub(crate) struct SharedState {
    pub(crate) settings: Settings,
    pub(crate) stopping: StopSignal,
    pub(crate) admission: AdmissionControl,
    /// Present if the governor needs the workers' processor time.
    pub(crate) worker_time: Option<Arc<WorkerTime>>,
    /// Raised whenever a lane has finished.
    pub(crate) on_lane_end: Arc<Signal>,
    stop_deadline: OnceLock<Duration>,
    signals: Mutex<Vec<Arc<Signal>>>,
    report: Mutex<Report>,
    /// A copy of the committed ledger, to be read without waiting for a commit.
    pub(crate) ledger: Mutex<Ledger>,
    /// Only the ingest lane's committer adds to it.
    pub(crate) rule_ledger: Mutex<RuleLedger>,
    /// The maintenance worker saves it. Whoever also needs `ledger` locks that first.
    pub(crate) health_record: Mutex<HealthRecord>,
    error: Mutex<Option<Error>>,
    /// It is dropped when the pipeline ends, which ends a loop over the receiver.
    sender: Mutex<Option<Sender<Notice>>>,
    pub(crate) notices: Receiver<Notice>,
}

impl SharedState {
    pub(crate) fn new(settings: Settings, ledger: Ledger, admission: AdmissionControl) -> Self {
        let (sender, notices) = crossbeam_channel::bounded(NOTICE_CHANNEL_LEN);
        Self {
            settings,
            stopping: StopSignal::default(),
            admission,
            worker_time: None,
            on_lane_end: Arc::default(),
            stop_deadline: OnceLock::new(),
            signals: Mutex::default(),
            report: Mutex::default(),
            ledger: Mutex::new(ledger),
            rule_ledger: Mutex::default(),
            health_record: Mutex::default(),
            error: Mutex::default(),
            sender: Mutex::new(Some(sender)),
            notices,
        }
    }

    pub(crate) fn wake_on_stop(&self, signal: &Arc<Signal>) {
        self.signals.lock().push(signal.clone());
    }

    pub(crate) fn stop(&self) {
        self.stopping.raise();
        self.signals.lock().iter().for_each(|signal| signal.raise());
    }

    /// If the pipeline is stopping, the moment after which nothing more is read or written. That is half the
    /// shutdown timeout after the first call to see the stop. The other half is for the last commit.
    pub(crate) fn stop_deadline(&self, now: Now) -> Option<Duration> {
        let deadline = || now.monotonic.saturating_add(self.settings.shutdown_timeout / 2);
        self.stopping.is_raised().then(|| *self.stop_deadline.get_or_init(deadline))
    }

    pub(crate) fn is_stopping(&self, now: Now) -> bool {
        self.stop_deadline(now).is_some()
    }

    pub(crate) fn report(&self) -> MutexGuard<'_, Report> {
        self.report.lock()
    }

    /// The report so far, without the elapsed time.
    pub(crate) fn snapshot(&self) -> Report {
        let mut report = self.report().clone();
        report.queued = self.ledger.lock().totals().queued;
        report
    }

    pub(crate) fn health(&self) -> Health {
        let ledger = self.ledger.lock();
        self.health_record.lock().health(&ledger, true)
    }

    pub(crate) fn change_health(&self, change: impl FnOnce(&mut HealthRecord, &Ledger)) {
        let ledger = self.ledger.lock();
        change(&mut self.health_record.lock(), &ledger);
        self.admission.maintenance.raise();
    }

    pub(crate) fn destination_failed(&self, name: &str, outage: Outage) {
        self.change_health(|health, ledger| health.failed(name, outage, ledger));
    }

    /// Logs `notice`, counts it and sends it to the embedder. A full channel loses its oldest notice.
    pub(crate) fn publish(&self, notice: &Notice) {
        match notice.kind {
            NoticeKind::Lost => tracing::error!("{notice}"),
            NoticeKind::Failed | NoticeKind::Safeguard => tracing::warn!("{notice}"),
            _ => tracing::info!("{notice}"),
        }
        self.report().record(notice);
        if let Some(sender) = &*self.sender.lock()
            && let Err(TrySendError::Full(notice)) = sender.try_send(notice.clone())
        {
            let _ = self.notices.try_recv();
            let _ = sender.try_send(notice);
        }
    }

    /// Keeps the first error as the run's result, and stops the pipeline if the settings are wrong. It also
    /// publishes the error as a notice and returns that, because the run may not end for a long time.
    pub(crate) fn fail(&self, error: Error) -> Notice {
        let notice = Notice::new(NoticeKind::Failed, error.subject(), error.cause());
        self.publish(&notice);
        if error.kind() == ErrorKind::Config {
            self.stop();
        }
        self.error.lock().get_or_insert(error);
        notice
    }

    /// A copy of the first failure so far, with its cause as text.
    #[cfg(feature = "async")]
    pub(crate) fn failure(&self) -> Option<Error> {
        self.error.lock().as_ref().map(Error::copy)
    }

    pub(crate) fn close_notices(&self) {
        self.sender.lock().take();
    }

    pub(crate) fn conclude(&self, elapsed: Duration) -> Result<Report, Error> {
        self.close_notices();
        let mut report = self.snapshot();
        report.elapsed = elapsed;
        match self.error.lock().take() {
            Some(error) => Err(error.with_report(report)),
            None => Ok(report),
        }
    }
}

/// Tells a pipeline to stop. Any thread may use it, though not a signal handler itself.
#[derive(Clone)]
pub struct Stopper(pub(crate) Arc<SharedState>);

impl Stopper {
    /// Tells the pipeline to commit what it has read, and end. It does not wait.
    pub fn stop(&self) {
        self.0.report().stopped = true;
        self.0.stop();
    }
}

impl std::fmt::Debug for Stopper {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Stopper")
    }
}
