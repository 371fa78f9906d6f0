//! The worker that raises and clears alerts about the pipeline itself.
//!
//! It compares what is wrong now with what the hooks were last told, which is saved. Losses are found in the
//! committed ledger, so a crash between a loss and its alert only delays the alert.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fishweir_entities::{Priority, State, Time};
use fishweir_event::Now;
use fishweir_event::source::Mode;
use fishweir_governor::WhenFull;
use fishweir_store::{Ledger, StoreSink};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Alert, Problem, Publisher, Topic, saved};
use crate::database::Database;
use crate::health::DestinationState;
use crate::lane::Lane;
use crate::shared::SharedState;
use crate::worker::{Wait, Work};

const TICK: Duration = Duration::from_secs(1);
/// A shorter outage or shortage is ridden out in silence.
const PATIENCE_S: u64 = 30;
/// A loss is over once there has been no more for this long.
const LOSS_QUIET_S: u64 = 600;
/// A pipeline that a failed reload has restored is told of the failure just after it starts.
const RELOAD_SETTLE_S: u64 = 3;

/// What is saved. Its serde form is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ProblemRecord {
    firing: Vec<Problem>,
    /// By source and input, with a slash between.
    lost_bytes: BTreeMap<String, Counter>,
    /// By destination.
    dropped_events: BTreeMap<String, Counter>,
}

/// A total of the ledger, as it was last seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Counter {
    total: i64,
    /// The total before its latest spell of growth, and when it last grew.
    growing: Option<(i64, Time)>,
}

impl Counter {
    /// Returns how much it has grown in the present spell, if there is one.
    fn update(&mut self, total: i64, now: Time) -> Option<i64> {
        if total > self.total {
            self.growing = Some((self.growing.map_or(self.total, |(before, _)| before), now));
        }
        self.total = total;
        self.growing.take_if(|(before, at)| total <= *before || now.since_s(*at) >= LOSS_QUIET_S);
        self.growing.map(|(before, _)| total - before)
    }
}

impl ProblemRecord {
    /// The record for a first run with hooks, to which earlier losses are no news.
    pub(super) fn new(ledger: &Ledger) -> Self {
        let mut record = Self::default();
        record.losses(ledger, false, Time::default());
        record.lost_bytes.values_mut().for_each(|counter| counter.growing = None);
        record
    }

    /// The name and a description of each loss that is recent.
    fn losses(&mut self, ledger: &Ledger, drops_oldest: bool, now: Time) -> Vec<(String, String)> {
        let mut losses = Vec::new();
        for ((source, input), counts) in &ledger.inputs {
            let key = format!("{source}/{input}");
            if (counts.lost_bytes != 0 || self.lost_bytes.contains_key(&key))
                && let Some(bytes) = self.lost_bytes.entry(key).or_default().update(counts.lost_bytes, now)
            {
                let message =
                    format!("{bytes} bytes were lost before they were read; `fishweir notables` says which");
                losses.push((input.clone(), message));
            }
        }
        for (name, counts) in ledger.destinations.iter().filter(|(_, counts)| counts.dropped > 0) {
            let counter = self.dropped_events.entry(name.clone()).or_default();
            let events = counter.update(counts.dropped.cast_signed(), now);
            // Under any other setting they were rejected, and are in a dead-letter file.
            counter.growing.take_if(|_| !drops_oldest);
            let events = events.filter(|_| drops_oldest);
            losses
                .extend(events.map(|events| (name.clone(), format!("{events} events for it were dropped"))));
        }
        losses
    }
}

type Subject = (Topic, String);

/// Something that is wrong now.
struct Symptom {
    message: String,
    /// When it began, if it may yet pass by itself.
    since: Option<Time>,
}

pub(super) struct ProblemWatcher {
    publisher: Arc<Publisher>,
    shared: Arc<SharedState>,
    lanes: Vec<Arc<Lane>>,
    database: Arc<Mutex<Database>>,
    record: ProblemRecord,
    /// When each subject's symptom was first and last seen in this run. A short gap does not count.
    seen: BTreeMap<Subject, (Time, Time)>,
    /// The transaction that has the record's latest change.
    generation: Option<u64>,
}

impl ProblemWatcher {
    pub(super) fn new(
        record: ProblemRecord,
        publisher: &Arc<Publisher>,
        lanes: &[Arc<Lane>],
        database: &Arc<Mutex<Database>>,
    ) -> Self {
        let (publisher, shared, database) = (publisher.clone(), lanes[0].shared.clone(), database.clone());
        Self {
            publisher,
            shared,
            lanes: lanes.into(),
            database,
            record,
            seen: BTreeMap::new(),
            generation: None,
        }
    }

    fn symptoms(&mut self, now: Time) -> BTreeMap<Subject, Symptom> {
        let (health, safeguards) = (self.shared.health(), self.shared.admission.status());
        let mut symptoms = BTreeMap::new();
        let mut add = |topic, name: &str, message, since| {
            symptoms.insert((topic, name.to_owned()), Symptom { message, since });
        };
        for (name, failure) in health.failing() {
            let (message, since) = match health.destination(name).state {
                DestinationState::Failed => ("it has failed, and is not tried again", None),
                _ => ("it is down", Some(failure.since)),
            };
            let since = since.map(|since| Time::from_nanos(since.as_nanos()));
            add(Topic::Destination, name, format!("{message}: {}", failure.error), since);
        }
        if let Some(shortage) = safeguards.store_shortage() {
            add(Topic::Queue, StoreSink::NAME, shortage.to_string(), Some(now));
        }
        for (name, cache) in safeguards.transfer_caches.iter().filter(|(_, cache)| cache.is_full) {
            let message =
                format!("its transfer cache is full at {} events, so reading has stopped", cache.limit);
            add(Topic::Queue, name, message, Some(now));
        }
        let drops_oldest = safeguards.queue.is_some_and(|queue| queue.when_full == WhenFull::DropOldest);
        for (name, message) in self.record.losses(&self.shared.ledger.lock(), drops_oldest, now) {
            add(Topic::Loss, &name, message, None);
        }
        if let Some(failure) = health.reload_failure {
            add(Topic::Reload, "config", format!("the old config stays: {}", failure.error), None);
        }
        symptoms
    }

    /// Updates the record, and returns what has begun or ended. `is_final` says that no later look can tell more.
    fn compare(&mut self, now: Time, is_final: bool) -> Vec<Alert> {
        let (mut symptoms, mut alerts) = (self.symptoms(now), Vec::new());
        for subject in symptoms.keys() {
            self.seen.entry(subject.clone()).or_insert((now, now)).1 = now;
        }
        let has_passed = |topic, last_seen| is_final || now.since_s(last_seen) >= settle_s(topic);
        self.record.firing.retain_mut(|problem| {
            let subject = (problem.kind, problem.name.clone());
            if let Some(symptom) = symptoms.remove(&subject) {
                problem.message = symptom.message;
                return true;
            }
            let is_over = has_passed(problem.kind, self.seen.entry(subject).or_insert((now, now)).1);
            alerts.extend(is_over.then(|| alert(problem.kind, &problem.name, None, now)));
            !is_over
        });
        for (subject, Symptom { message, since }) in symptoms {
            let since = since.map(|since| since.min(self.seen[&subject].0));
            if is_final || since.is_none_or(|since| now.since_s(since) >= PATIENCE_S) {
                let problem = alert(subject.0, &subject.1, Some(message), now);
                self.record.firing.push(problem.clone());
                alerts.push(problem);
            }
        }
        self.seen.retain(|(topic, _), (_, last)| *last == now || !has_passed(*topic, *last));
        alerts.into_iter().map(Alert::Pipeline).collect()
    }
}

/// For how long a symptom must be gone before its problem is over. A queue hovers around its limit.
fn settle_s(topic: Topic) -> u64 {
    match topic {
        Topic::Queue => PATIENCE_S,
        Topic::Reload => RELOAD_SETTLE_S,
        _ => 0,
    }
}

/// A problem that has begun with `symptom`, or with none has ended.
fn alert(kind: Topic, name: &str, symptom: Option<String>, at: Time) -> Problem {
    let (from, state) =
        if symptom.is_some() { (State::Green, State::Red) } else { (State::Red, State::Green) };
    let (priority, recovery) = match kind {
        Topic::Queue => (Priority::Critical, "it has room again"),
        Topic::Loss => (Priority::Critical, "nothing more is being lost"),
        Topic::Reload => (Priority::High, "the config has been loaded"),
        _ => (Priority::Critical, "it is no longer failing"),
    };
    let message = symptom.unwrap_or_else(|| recovery.to_owned());
    Problem { at, kind, name: name.to_owned(), from, state, priority, message }
}

impl Work for ProblemWatcher {
    fn step(&mut self, now: Now) -> Wait {
        let is_last = self.lanes.iter().all(|lane| lane.is_finished());
        let is_final = is_last && self.shared.settings.mode == Mode::ToEnd && !self.shared.is_stopping(now);
        let before = self.record.clone();
        let alerts = self.compare(Time::from_nanos(now.wall.as_nanos()), is_final);
        // What a commit fails to store goes into the next. The committers decide whether the run goes on.
        if self.record != before {
            let mut database = self.database.lock();
            saved::put_problems(&mut database.transaction, &self.record);
            self.generation = Some(database.generation);
            if !alerts.is_empty() {
                let _ = self.publisher.publish(&alerts, 0, &mut database, now.wall);
            }
        }
        self.publisher.set_firing_problems(self.record.firing.iter().cloned().map(Alert::Pipeline).collect());
        if !is_last {
            return Wait::Until(now.monotonic.saturating_add(TICK));
        }
        let _ = self.generation.map(|generation| self.database.lock().commit(generation, now.wall));
        Wait::Done
    }
}
