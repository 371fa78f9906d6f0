//! The threads: some that pull, as many that acknowledge, and one that extends deadlines.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use fishweir_event::source::{Mode, StopSignal};
use fishweir_event::{Fault, NoticeKind, Timestamp};
use parking_lot::{Condvar, Mutex};
use serde_json::json;

use super::PubSub;
use super::leases::{DEADLINE, Ids, Leases};
use super::messages::{Pulled, Unpacker};
use crate::http::{Reply, Request, Service, backoff, pause};
use crate::stream::{Desk, Link, Lull, Retries, Setback};

/// The most that the service gives.
const MESSAGES_IN_A_PULL: usize = 1000;
/// The service holds a pull for up to a minute and a half while it has nothing.
const PULL_TIMEOUT: Duration = Duration::from_mins(2);
/// Short enough for a second try within a first deadline.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// An empty reply that comes at once must not make a busy loop.
const EMPTY_REST: Duration = Duration::from_millis(200);
const TICK: Duration = Duration::from_millis(25);
const KEEPER_TICK: Duration = Duration::from_millis(500);
/// How long the last acknowledgements are tried for.
const LAST_PATIENCE: Duration = Duration::from_secs(30);

struct Books {
    leases: Leases,
    lull: Lull,
    /// The leases from this number on hold nothing that was published before the run began.
    old_until: u64,
}

pub(super) struct Work {
    settings: PubSub,
    for_pulls: Service,
    for_calls: Service,
    path: String,
    link: Link,
    began: Timestamp,
    books: Mutex<Books>,
    changed: Condvar,
    /// The pulls that are open, by threads whose last one succeeded.
    asking: AtomicUsize,
    /// Raised after reading is over, once nothing more will be acknowledged.
    closed: StopSignal,
}

impl Work {
    pub(super) fn new(settings: PubSub, service: Service, path: String, link: Link) -> Self {
        let service = service.leaving_throttling();
        Self {
            books: Mutex::new(Books {
                leases: Leases::default(),
                lull: Lull::new(settings.lull),
                old_until: 0,
            }),
            settings,
            for_pulls: service.clone().patience(1, PULL_TIMEOUT),
            for_calls: service.patience(1, CALL_TIMEOUT),
            path,
            link,
            began: Timestamp::now(),
            changed: Condvar::new(),
            asking: AtomicUsize::new(0),
            closed: StopSignal::default(),
        }
    }

    /// Pulls that are still open at the end are left behind, and give back whatever they get.
    pub(super) fn run(self) -> Result<(), Fault> {
        let (handover, work) = (self.link.handover.clone(), Arc::new(self));
        handover.attempt(|| {
            let start = |job: fn(&Arc<Self>, &str) -> Result<(), Fault>, part: String| {
                let work = work.clone();
                handover.spawn("pubsub", move || job(&work, &part)).map(drop)
            };
            let keeper = work.clone();
            handover.spawn("pubsub", move || {
                keeper.keep();
                Ok(())
            })?;
            for number in 0..work.settings.pulls {
                start(Self::pull, format!("pull {number}"))?;
                start(Self::acknowledge, format!("acknowledge {number}"))?;
            }
            Ok(())
        });
        work.wait_for_end();
        handover.settle(Duration::MAX);
        let since = Instant::now();
        work.changed.wait_while_for(&mut work.books.lock(), |it| !it.leases.is_acknowledged(), LAST_PATIENCE);
        if since.elapsed() >= LAST_PATIENCE {
            work.note("the last messages could not be acknowledged, so they will repeat");
        }
        work.closed.raise();
        work.changed.notify_all();
        work.give_back();
        Ok(())
    }

    fn wait_for_end(&self) {
        let tick = if self.link.mode == Mode::ToEnd { TICK } else { Duration::MAX };
        let mut looked_at = Instant::now();
        while !self.link.handover.wait_until(tick, Desk::is_over) {
            let Books { leases, lull, old_until } = &mut *self.books.lock();
            let since = std::mem::replace(&mut looked_at, Instant::now());
            // The next messages of an ordering key come only after these are acknowledged.
            if leases.holds_before(*old_until) {
                lull.restart();
            } else if self.asking.load(Ordering::Relaxed) == 0 {
                lull.leave_out(since.elapsed());
            } else if lull.has_passed() {
                self.link.handover.complete();
            }
        }
    }

    fn note(&self, message: impl std::fmt::Display) {
        if let Ok(mut gatherer) = self.link.gatherer() {
            gatherer.note(NoticeKind::Note, message);
            gatherer.hand_over(|| {});
        }
    }

    fn pull(self: &Arc<Self>, part: &str) -> Result<(), Fault> {
        let (handover, mut retries) = (&self.link.handover, Retries::default());
        let (mut unpacker, mut is_proven) =
            (Unpacker::new(&self.settings.subscription, self.link.gatherer()?), false);
        while handover.wait_for_room(Duration::MAX) {
            if !self.books.lock().leases.has_room() {
                handover.wait_until(TICK, Desk::is_over);
                continue;
            }
            let (asked_at, asking) = (Instant::now(), usize::from(is_proven));
            self.asking.fetch_add(asking, Ordering::Relaxed);
            // A pull that is held looks like a server that hangs, so the first must be answered at once.
            let outcome = self.pull_once(!is_proven, &mut unpacker);
            is_proven = outcome.is_ok();
            if matches!(outcome, Ok(0)) {
                handover.wait_until(EMPTY_REST.saturating_sub(asked_at.elapsed()), Desk::is_over);
            }
            self.asking.fetch_sub(asking, Ordering::Relaxed);
            match outcome {
                Ok(_) => {
                    handover.worked(part);
                    retries.succeeded(handover, part);
                }
                Err(setback) => {
                    _ = handover.wait_until(retries.after(setback, handover, part)?, Desk::is_over)
                }
            }
        }
        Ok(())
    }

    /// Gives the number of leases that it took.
    fn pull_once(self: &Arc<Self>, is_immediate: bool, unpacker: &mut Unpacker) -> Result<u64, Setback> {
        let mut body = json!({ "maxMessages": MESSAGES_IN_A_PULL });
        if is_immediate {
            body["returnImmediately"] = json!(true);
        }
        let request = Request::post(format!("{}:pull", self.path)).json(&body);
        let reply = self.for_pulls.try_send(&request, &self.link.handover.over)?;
        let reply = reply.map_err(|reply| Setback::of(&self.for_pulls, &reply))?;
        let pulled: Pulled<'_> = reply.json()?;
        let ids = pulled.ids();
        if ids.is_empty() {
            return Ok(0);
        }
        let oldest = unpacker.unpack(&pulled).inspect_err(|_| unpacker.gatherer.discard())?;
        // A run is completed under this lock, so nothing is handed over after its last acknowledgements.
        let mut books = self.books.lock();
        if self.link.handover.over.is_raised() {
            drop(books);
            ids.iter().for_each(|ids| _ = self.call(ids, Some(Duration::ZERO), &StopSignal::default()));
            return Ok(0);
        }
        let numbers = books.leases.hold(ids, Instant::now());
        if oldest <= self.began {
            books.old_until = numbers.end;
            books.lull.restart();
        }
        let (work, count) = (Arc::downgrade(self), numbers.end - numbers.start);
        unpacker.gatherer.hand_over(move || {
            if let Some(work) = work.upgrade() {
                work.books.lock().leases.make_safe(numbers);
                work.changed.notify_all();
            }
        });
        Ok(count)
    }

    /// Acknowledges `ids`, or sets their `deadline`. A reply that it gives refuses some of them.
    fn call(
        &self,
        ids: &Ids,
        deadline: Option<Duration>,
        stop: &StopSignal,
    ) -> Result<Option<Reply>, Setback> {
        let method = if deadline.is_some() { "modifyAckDeadline" } else { "acknowledge" };
        let request =
            Request::post(format!("{}:{method}", self.path)).body("application/json", ids.body(deadline));
        match self.for_calls.try_send(&request, stop)? {
            Ok(_) => Ok(None),
            // With exactly-once delivery, an id that has expired or is out of order is an error.
            Err(reply) if reply.status == 400 => Ok(Some(reply)),
            Err(reply) => Err(Setback::of(&self.for_calls, &reply)),
        }
    }

    /// Acknowledges `ids`, until that is answered for each or the source is closed. A reply that it gives has
    /// refused some for good.
    fn insist(&self, ids: &Ids, part: &str) -> Result<Option<Reply>, Fault> {
        let (handover, mut retries, started) = (&self.link.handover, Retries::default(), Instant::now());
        let (mut ids, mut lasting, mut rounds) = (Cow::Borrowed(ids), None, 0);
        while !self.closed.is_raised() {
            let refusal = match self.call(&ids, None, &self.closed) {
                Ok(refusal) => refusal,
                Err(setback) => {
                    let _ = pause(retries.after(setback, handover, part)?, &self.closed);
                    continue;
                }
            };
            retries.succeeded(handover, part);
            let Some(refusal) = refusal else { break };
            let (again, is_lasting) = Ids::to_retry(&refusal.json().unwrap_or_default());
            // By then their deadline has passed.
            let again = again.filter(|_| started.elapsed() < DEADLINE);
            lasting = (is_lasting || again.is_none()).then_some(refusal).or(lasting);
            let Some(again) = again else { break };
            (ids, rounds) = (Cow::Owned(again), rounds + 1);
            let _ = pause(backoff(rounds), &self.closed);
        }
        Ok(lasting)
    }

    fn acknowledge(self: &Arc<Self>, part: &str) -> Result<(), Fault> {
        let mut has_noted = false;
        while !self.closed.is_raised() {
            let mut books = self.books.lock();
            let Some(ids) = books.leases.take_safe() else {
                self.changed.wait_for(&mut books, Duration::from_secs(5));
                continue;
            };
            drop(books);
            if let Some(reply) = self.insist(&ids, part)?.filter(|_| !std::mem::replace(&mut has_noted, true))
            {
                self.note(format_args!("some messages will repeat: {}", self.for_calls.refusal(&reply)));
            }
            self.books.lock().leases.acknowledged(&ids);
            self.changed.notify_all();
        }
        Ok(())
    }

    /// A failure here only makes messages repeat, and the other threads report what causes it.
    fn keep(&self) {
        while !self.closed.is_raised() {
            std::thread::sleep(KEEPER_TICK);
            loop {
                let (now, books) = (Instant::now(), self.books.lock());
                let Some((ids, numbers)) = books.leases.due(now) else { break };
                drop(books);
                let Ok(refusal) = self.call(&ids, Some(DEADLINE), &self.closed) else { break };
                // They stay due, and so are tried again at the next tick.
                if refusal.is_some_and(|it| Ids::to_retry(&it.json().unwrap_or_default()).0.is_some()) {
                    break;
                }
                self.books.lock().leases.extended(&numbers, now);
            }
        }
    }

    /// Lets what was not delivered come again at once, here or to another reader.
    fn give_back(&self) {
        let next = || self.books.lock().leases.take_held();
        while next().is_some_and(|ids| self.call(&ids, Some(Duration::ZERO), &StopSignal::default()).is_ok())
        {
        }
    }
}
