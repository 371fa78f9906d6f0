//! The threads: one that lists the shards, and a few that take turns with them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fishweir_event::source::{Mode, Start};
use fishweir_event::{Fault, NoticeKind, Timestamp};
use parking_lot::{Condvar, Mutex};

use super::Kinesis;
use super::api::{Page, Stream};
use super::cursor::{self, SHARD_PREFIX, START_KEY};
use super::plan::{Plan, Shard};
use super::records::Unpacker;
use crate::aws::Session;
use crate::stream::{Desk, Gatherer, Link, Retries, Setback};

/// A shard allows five calls and 2 MiB a second, to all its consumers together.
const BUSY_REST: Duration = Duration::from_millis(250);
const IDLE_REST: Duration = Duration::from_secs(1);
const BYTES_PER_S: f64 = (2 << 20) as f64;
/// How often a shard with no records saves how far it has been read.
const SAVE_INTERVAL: Duration = Duration::from_mins(5);
const SURVEY_INTERVAL: Duration = Duration::from_mins(1);
/// Many shards end together when a stream is resharded. It is not waited out while there is nothing to read.
const SURVEY_REST: Duration = Duration::from_millis(500);
/// How soon a thread with nothing to do sees that reading is over.
const TICK: Duration = Duration::from_secs(1);

pub(super) struct Work {
    settings: Kinesis,
    session: Arc<Session>,
    link: Link,
    began: Timestamp,
    /// Where a shard with no cursor is begun, if not at its oldest record.
    start: Option<Timestamp>,
    is_first_run: bool,
    plan: Mutex<Plan>,
    changed: Condvar,
}

impl Work {
    pub(super) fn new(
        settings: Kinesis,
        session: Arc<Session>,
        link: Link,
        saved: &Start,
    ) -> Result<Self, Fault> {
        let (began, first) = (Timestamp::now(), saved.cursor(START_KEY).map(cursor::decode).transpose()?);
        let (start, is_first_run) =
            (first.unwrap_or(settings.starts_at_latest.then_some(began)), first.is_none());
        let shards = saved.cursors.iter().filter(|(key, _)| key.starts_with(SHARD_PREFIX));
        let cursors = shards.map(|(key, value)| Ok((key.clone(), cursor::decode(value)?)));
        let plan = Mutex::new(Plan::new(start, cursors.collect::<Result<_, Fault>>()?));
        Ok(Self { settings, session, link, began, start, is_first_run, plan, changed: Condvar::new() })
    }

    /// A cursor travels with its events, so a thread that is still in a call at the end can be left behind.
    pub(super) fn run(self) -> Result<(), Fault> {
        let (handover, mut gatherer) = (self.link.handover.clone(), self.link.gatherer()?);
        if self.is_first_run {
            gatherer.changes.cursors.push((START_KEY.to_owned(), Some(cursor::encode(&self.start)?)));
            gatherer.hand_over(|| {});
        }
        handover.spawn("kinesis", move || Arc::new(self).watch(gatherer))?;
        handover.wait_until(Duration::MAX, Desk::is_over);
        Ok(())
    }

    fn watch(self: Arc<Self>, mut gatherer: Gatherer) -> Result<(), Fault> {
        let (handover, mut retries, mut stream) = (&self.link.handover, Retries::default(), None);
        while !handover.is(Desk::is_over) {
            match self.survey(&mut stream, &mut gatherer) {
                Ok(()) => {
                    retries.succeeded(handover, "");
                    self.wait_for_survey();
                }
                Err(setback) => _ = handover.wait_until(retries.after(setback, handover, "")?, Desk::is_over),
            }
        }
        Ok(())
    }

    /// The first also starts the readers.
    fn survey(
        self: &Arc<Self>,
        stream: &mut Option<Arc<Stream>>,
        gatherer: &mut Gatherer,
    ) -> Result<(), Setback> {
        let handover = &self.link.handover;
        let stream = match stream {
            Some(stream) => stream,
            None => {
                let new = Arc::new(Stream::new(&self.session, &self.settings.stream, &handover.over)?);
                for _ in 0..self.settings.readers {
                    let (work, stream) = (self.clone(), new.clone());
                    handover.spawn("kinesis", move || work.read(&stream))?;
                }
                stream.insert(new)
            }
        };
        let survey = stream.survey()?;
        let mut plan = self.plan.lock();
        let findings = plan.learn(survey, Instant::now(), Timestamp::now());
        findings.gaps.into_iter().for_each(|gap| gatherer.note(NoticeKind::Lost, gap));
        for key in findings.forgotten {
            handover.set_trouble(&key, None);
            gatherer.changes.cursors.push((key, None));
        }
        if !gatherer.changes.is_empty() {
            gatherer.hand_over(|| {});
        }
        self.announce(&plan);
        Ok(())
    }

    fn wait_for_survey(&self) {
        let (since, mut plan) = (Instant::now(), self.plan.lock());
        while since.elapsed() < SURVEY_INTERVAL && !self.link.handover.over.is_raised() {
            if plan.wants_survey && (plan.is_idle() || since.elapsed() >= SURVEY_REST) {
                break;
            }
            self.changed.wait_for(&mut plan, SURVEY_REST);
        }
    }

    fn announce(&self, plan: &Plan) {
        if self.link.mode == Mode::ToEnd && plan.is_done() {
            self.link.handover.complete();
        }
        self.changed.notify_all();
    }

    fn read(&self, stream: &Stream) -> Result<(), Fault> {
        let handover = &self.link.handover;
        let mut unpacker = Unpacker::new(&self.settings, self.link.gatherer()?, handover.clone());
        while handover.wait_for_room(Duration::MAX) {
            let Some(mut shard) = self.borrow() else { continue };
            let asked_at = Instant::now();
            let rest = match self.fetch(stream, &mut shard, &mut unpacker) {
                Ok(rest) => {
                    shard.retries.succeeded(handover, &shard.key);
                    rest.saturating_sub(asked_at.elapsed())
                }
                Err(setback) => shard.retries.after(setback, handover, &shard.key)?,
            };
            let mut plan = self.plan.lock();
            plan.take_back(shard, Instant::now(), rest);
            self.announce(&plan);
        }
        Ok(())
    }

    /// Gives a shard that is due, or waits a while.
    fn borrow(&self) -> Option<Shard> {
        let (now, mut plan) = (Instant::now(), self.plan.lock());
        let lent = plan.lend(now);
        lent.map_err(|due| self.changed.wait_until(&mut plan, due.unwrap_or(now + TICK).min(now + TICK))).ok()
    }

    /// Makes one call for records, and says how long after it the next may be.
    fn fetch(
        &self,
        stream: &Stream,
        shard: &mut Shard,
        unpacker: &mut Unpacker,
    ) -> Result<Duration, Setback> {
        let now = Timestamp::now();
        if let Some(gap) = shard.take_gap(now) {
            unpacker.gatherer.note(NoticeKind::Lost, gap);
            unpacker.save(shard)?;
        }
        let is_fresh = shard.iterator.is_none();
        if is_fresh {
            shard.iterator = Some(stream.iterator(&shard.id, &shard.cursor, self.start)?);
        }
        let Some(reply) = stream.records(shard.iterator.as_deref().unwrap_or_default())? else {
            shard.iterator = None;
            return Ok(if is_fresh { IDLE_REST } else { BUSY_REST });
        };
        self.link.handover.worked(&shard.key);
        let page: Page<'_> = reply.json()?;
        shard.iterator = None;
        if let Err(fault) = unpacker.unpack(&page.records, shard) {
            unpacker.save(shard)?;
            return Err(fault.at(&shard.id).into());
        }
        shard.cursor.is_ended = page.next_shard_iterator.is_none();
        shard.iterator = page.next_shard_iterator;
        // An empty reply may only have passed over a stretch with no records.
        let behind_ms = page.millis_behind_latest.unwrap_or_default();
        if page.records.is_empty() && !shard.cursor.is_ended {
            let reached =
                Timestamp::from_nanos(now.as_nanos().saturating_sub(behind_ms.saturating_mul(1_000_000)));
            shard.cursor.read_until = shard.cursor.read_until.max(Some(reached));
        }
        let is_at_tip = behind_ms == 0 && page.records.is_empty();
        let has_passed_start = !page.records.is_empty() && shard.cursor.read_until > Some(self.began);
        shard.is_caught_up = self.link.mode == Mode::ToEnd && (is_at_tip || has_passed_start);
        let is_save_due = shard.saved_at.is_none_or(|at| at.elapsed() >= SAVE_INTERVAL);
        if is_save_due || shard.is_caught_up || shard.cursor.is_ended || !page.records.is_empty() {
            unpacker.save(shard)?;
        }
        let bytes: usize = page.records.iter().map(|record| record.data.len() / 4 * 3).sum();
        let is_idle = self.link.mode == Mode::Follow && behind_ms == 0;
        Ok(Duration::from_secs_f64(bytes as f64 / BYTES_PER_S).max(if is_idle {
            IDLE_REST
        } else {
            BUSY_REST
        }))
    }
}
