//! An open job: starting its runs, passing on what they make, and keeping its history.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use fishweir_event::disk::LocalDisk;
use fishweir_event::source::{Flow, Mode, Rewind, Start, Turn};
use fishweir_event::{Changes, Fault, Notice, NoticeKind, Now, Timestamp};
use fishweir_store::{DeadLetters, JobHistory, JobInbox, Outcome, StateError, Trigger};

use super::clockwork::Clockwork;
use super::desk::Desk;
use super::run::{Settings, guarded};
use super::{Job, Run};

/// How often it looks for a request, and at the wall clock, which may step.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Runner {
    job: Arc<dyn Job>,
    settings: Settings,
    mode: Mode,
    desk: Arc<Desk>,
    history: JobHistory,
    inbox: Option<JobInbox>,
    /// Made at the first turn, which brings the time.
    clockwork: Option<Clockwork>,
}

impl Runner {
    pub(super) fn open(job: Arc<dyn Job>, settings: Settings, mut start: Start) -> Result<Self, Fault> {
        let Settings { name, schedule, workers, .. } = &settings;
        let history =
            JobHistory::resume(&mut start.cursors, job.kind(), &schedule.to_string(), *workers as u32);
        let dir = start.state_dir.as_deref();
        let inbox = dir.map(|dir| JobInbox::open(dir, name)).transpose().map_err(StateError::into_fault)?;
        let dead_letters = dir.map(|dir| DeadLetters::new(Arc::new(LocalDisk), dir, &format!("job_{name}")));
        let (mode, desk) = (start.mode, Arc::new(Desk::new(start, dead_letters)));
        Ok(Self { job, settings, mode, desk, history, inbox, clockwork: None })
    }

    pub(super) fn poll(&mut self, turn: Turn<'_>) -> Flow {
        let Turn { now, stopping, allowance, batch, changes, .. } = turn;
        let is_first = self.clockwork.is_none();
        let mut clockwork = self.clockwork.take().unwrap_or_else(|| {
            Clockwork::resume(
                self.settings.schedule.clone(),
                self.settings.min_interval,
                self.history.record(),
                now,
            )
        });
        if stopping {
            self.desk.close();
        }
        if !allowance.is_none() && self.desk.take(batch, changes) {
            self.history.count(batch.len() as u64, changes);
        }
        let end = self.desk.take_end();
        let has_ended = end.is_some();
        if let Some(end) = end {
            self.finish(end, now.wall, changes);
            clockwork.end_run();
        }
        let has_more = self.desk.has_parcels();
        let is_following = self.mode == Mode::Follow && !stopping;
        let mut next_run = self.history.record().next_run.filter(|_| is_following);
        let mut decided_until = clockwork.decided_until();
        if stopping && !has_more {
            self.history.end(true, now.wall);
        } else if is_following {
            let has_decided = self.follow(&mut clockwork, now);
            // An owed run's time comes from the monotonic clock, and would differ a little at every turn.
            let planned = clockwork.next_run(now);
            let has_moved = planned
                .zip(next_run)
                .is_none_or(|(new, old)| new.since(old) + old.since(new) > LOOK_INTERVAL);
            if has_decided || has_moved {
                next_run = planned;
            }
            decided_until = clockwork.decided_until();
        } else if !stopping {
            if is_first {
                self.begin(Trigger::Once, now.wall);
            }
            decided_until = now.wall;
        }
        self.history.save(next_run, decided_until, changes);
        self.clockwork = Some(clockwork);
        if has_more {
            Flow::More
        } else if stopping || (has_ended && !is_following) {
            Flow::Done
        } else {
            let wait = next_run.map(|next| next.since(now.wall)).filter(|wait| !wait.is_zero());
            Flow::Idle(wait.map_or(LOOK_INTERVAL, |wait| wait.min(LOOK_INTERVAL)))
        }
    }

    /// A run that is under way knows the old offsets, so another takes its place.
    pub(super) fn rewind(&mut self, rewind: &Rewind) {
        self.desk = Arc::new(self.desk.rewound(rewind));
        self.history.mark_unsaved();
        let running = self.history.record().last_run.as_ref().filter(|run| run.outcome == Outcome::Running);
        if let Some(trigger) = running.map(|run| run.trigger) {
            let now = Timestamp::now();
            self.history.end(true, now);
            self.begin(trigger, now);
        }
    }

    /// Acts on the firings and the request that are due, and says whether there were any.
    fn follow(&mut self, clockwork: &mut Clockwork, now: Now) -> bool {
        let is_requested = !clockwork.is_running() && self.inbox.as_ref().is_some_and(JobInbox::take_request);
        let decision = clockwork.tick(now, is_requested);
        for skip in &decision.skips {
            self.history.skip(skip.times.clone(), skip.count, skip.reason.as_str());
        }
        decision.start.inspect(|trigger| self.begin(*trigger, now.wall)).is_some()
            || !decision.skips.is_empty()
    }

    fn begin(&mut self, trigger: Trigger, now: Timestamp) {
        self.history.begin(trigger, now);
        let record = self.history.record();
        let previous = record.last_success.or(record.first_started).unwrap_or(now).min(now);
        let run = Run { settings: self.settings.clone(), desk: self.desk.clone(), started: now, previous };
        let job = self.job.clone();
        let spawned = thread::Builder::new()
            .name("job".into())
            .spawn(move || run.desk.end_run(guarded(|| job.run(&run))));
        if let Err(error) = spawned {
            self.desk.end_run(Err(Fault::from(error).at("no thread could be started")));
        }
    }

    fn finish(&mut self, end: Result<(), Fault>, now: Timestamp, changes: &mut Changes) {
        if let Err(fault) = end {
            let mut failure = Changes::default();
            failure.notices.push(Notice::new(NoticeKind::Failed, &self.settings.name, fault));
            self.history.count(0, &failure);
            changes.notices.append(&mut failure.notices);
        }
        self.history.end(false, now);
    }
}

/// A run is left to end by itself, since a request that is under way cannot be cut short.
impl Drop for Runner {
    fn drop(&mut self) {
        self.desk.close();
    }
}
