//! The worker that gives one [`AlertHook`] the alerts that wait for it.
//!
//! They go in order. But a hook that fails may be down, or may be unable to take that one alert, and nothing tells
//! which. So after several tries an alert is *set aside*: later ones pass it, and it is tried again now and then.

use std::time::Duration;

use fishweir_entities::Time;
use fishweir_event::{Fault, FaultKind, Now};

use super::context::{HookContext, is_due};
use super::saved::Waiting;
use super::{Alert, AlertHook};
use crate::worker::{Wait, Work};

/// With the delay doubling from a second, an alert is set aside after about two minutes.
const TRIES: u32 = 8;
const SET_ASIDE_DELAY: Duration = Duration::from_mins(1);
const MAX_AGE_S: u64 = 86_400;
/// While a hook works through many alerts, a crash repeats those of about this long.
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct HookSender {
    hook: Box<dyn AlertHook>,
    /// Which of the outbox's queues is its own.
    queue: usize,
    cx: HookContext,
    /// When to try the first alert that is not set aside, unless the run ends first.
    next_try: Option<Duration>,
    /// The same for those that are set aside, and the number from which to look for one.
    next_set_aside: (Option<Duration>, u64),
    /// The transaction that has its latest changes, and since when any have waited for a commit.
    uncommitted: Option<(u64, Duration)>,
    last_fault: Option<String>,
}

impl HookSender {
    pub(super) fn new(hook: Box<dyn AlertHook>, queue: usize, cx: HookContext) -> Self {
        let at_once = Some(Duration::ZERO);
        Self {
            hook,
            queue,
            cx,
            next_try: at_once,
            next_set_aside: (at_once, 0),
            uncommitted: None,
            last_fault: None,
        }
    }

    /// The alert to send now, or else when to look again.
    fn choose(&self, time_left: Duration, now: Now) -> Result<(u64, Waiting), Option<Duration>> {
        let queue = self.cx.outbox.queues[self.queue].lock();
        let set_aside = || queue.iter().take_while(|(_, waiting)| waiting.tries >= TRIES);
        let first = || set_aside().next().filter(|_| !self.cx.is_ending());
        let candidates = [
            set_aside()
                .find(|(number, _)| *number >= self.next_set_aside.1)
                .or_else(first)
                .zip(self.next_set_aside.0),
            queue.iter().find(|(_, waiting)| waiting.tries < TRIES).zip(self.next_try),
        ];
        let candidates = candidates.into_iter().flatten().filter(|_| !time_left.is_zero());
        match candidates.clone().find(|(_, at)| is_due(*at, time_left, now)) {
            Some(((number, waiting), _)) => Ok((number, waiting.clone())),
            None => Err(candidates.map(|(_, at)| at).min()),
        }
    }

    /// Changes the queue after a call for the alert `number`.
    fn record(&mut self, number: u64, alert: &Alert, result: &Result<(), Fault>, now: Now) {
        let mut database = self.cx.database.lock();
        let since = self.uncommitted.map_or(now.monotonic, |(_, since)| since);
        self.uncommitted = Some((database.generation, since));
        let (group, mut queue) = (&mut database.transaction, self.cx.outbox.queues[self.queue].lock());
        let outdated: Vec<_> = match result {
            Ok(()) => {
                queue.remove(number, group);
                // Sent after this one, they would leave the hook with the wrong state.
                let earlier = queue.iter().take_while(|(other, _)| *other < number);
                earlier.filter(|(_, it)| it.alert.has_same_subject(alert)).map(|(number, _)| number).collect()
            }
            Err(fault) if fault.kind() == FaultKind::Temporary => {
                queue.count_try(number, group);
                let oldest = Time::from_nanos(now.wall.as_nanos()).minus_s(MAX_AGE_S);
                let set_aside = queue.iter().take_while(|(_, waiting)| waiting.tries >= TRIES);
                set_aside.filter(|(_, it)| it.alert.at() < oldest).map(|(number, _)| number).collect()
            }
            Err(_) => vec![number],
        };
        queue.give_up(outdated, group);
    }

    fn send(&mut self, number: u64, Waiting { alert, tries }: Waiting, time_left: Duration, now: Now) {
        let result = self.hook.send(&alert, time_left);
        self.record(number, &alert, &result, now);
        let at_once = Some(Duration::ZERO);
        let Err(fault) = result else {
            // The hook works, so those that were set aside get their turn, oldest first.
            return (self.next_try, self.next_set_aside) = (at_once, (at_once, 0));
        };
        self.last_fault = Some(fault.to_string());
        if fault.kind() != FaultKind::Temporary {
            return;
        }
        if tries + 1 < TRIES {
            self.next_try = self.cx.retry_at(&fault, Duration::from_secs(1 << tries), now);
        } else if self.cx.is_ending() && !self.cx.is_stopping(now) {
            // A run that ends by itself makes one pass over them, because the next may end as soon.
            self.next_set_aside = (at_once, number + 1);
        } else {
            self.next_set_aside = (self.cx.retry_at(&fault, SET_ASIDE_DELAY, now), number + 1);
        }
    }

    fn commit(&mut self, now: Now) {
        if let Some((generation, _)) = self.uncommitted.take() {
            // If this fails, the changes are stored with the next commit.
            let _ = self.cx.database.lock().commit(generation, now.wall);
        }
    }

    fn report(&mut self, alerts: usize, [one, many]: [&str; 2], now: Now) {
        let cause = self.last_fault.as_deref().unwrap_or("it did not keep up");
        match alerts {
            0 => {}
            1 => self.cx.notify(format!("1 alert {one}: {cause}"), now),
            _ => self.cx.notify(format!("{alerts} alerts {many}: {cause}"), now),
        }
    }

    fn report_missed(&mut self, now: Now) {
        let missed = std::mem::take(&mut self.cx.outbox.queues[self.queue].lock().missed);
        self.report(missed, ["was not passed on", "were not passed on"], now);
    }
}

impl Work for HookSender {
    fn step(&mut self, now: Now) -> Wait {
        let time_left = self.cx.time_left(now);
        if self.uncommitted.is_some_and(|(_, since)| since + COMMIT_INTERVAL <= now.monotonic) {
            self.commit(now);
        }
        let retry_at = match self.choose(time_left, now) {
            Ok((number, waiting)) => {
                self.send(number, waiting, time_left, now);
                return Wait::Nothing;
            }
            Err(retry_at) => retry_at,
        };
        self.commit(now);
        if self.cx.is_ending() && retry_at.is_none() {
            self.report_missed(now);
            let waiting = self.cx.outbox.queues[self.queue].lock().len();
            self.report(waiting, ["waits for the next run", "wait for the next run"], now);
            return Wait::Done;
        }
        if self.cx.next_notice() <= now.monotonic {
            self.report_missed(now);
        }
        let has_missed = self.cx.outbox.queues[self.queue].lock().missed > 0;
        Wait::earliest([retry_at, has_missed.then(|| self.cx.next_notice())])
    }
}
