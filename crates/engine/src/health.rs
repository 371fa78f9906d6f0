//! What is wrong with a pipeline now: which destinations are down, and whether a reload has failed.
//!
//! A notice tells of a change and is soon behind newer ones. These facts stay for as long as they are true.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use fishweir_event::{Changes, Timestamp, codec};
use fishweir_store::{CommitGroup, Ledger, SavedSource, StateError, StateReader};
use serde::{Deserialize, Serialize, Serializer};

/// The source under whose name the [`HealthRecord`] is saved.
pub(crate) const HEALTH: &str = "fishweir:health";
/// The key holds the version of the stored form.
const RECORD_KEY: &str = "status.1";
const MAX_ERROR_CHARS: usize = 1000;

/// What is wrong with a pipeline now, if anything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// The version of fishweir that runs the pipeline, or last ran it. Release 0.1.0 did not record it.
    pub version: Option<String>,
    /// Each destination of that run, by name. A store that is only their queue is here while it fails.
    pub destinations: BTreeMap<String, DestinationHealth>,
    /// Present from a [reload that failed](crate::Pipeline::report_reload_failure) until this pipeline ends.
    pub reload_failure: Option<Failure>,
}

/// Whether one destination takes events.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DestinationHealth {
    /// Its state.
    pub state: DestinationState,
    /// Present while it is down or has failed.
    pub failure: Option<Failure>,
}

/// The state of a destination.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DestinationState {
    /// It has been given nothing in this run, or no pipeline is running.
    #[default]
    Unknown,
    /// It has taken events in this run, and is not failing.
    Up,
    /// Its last attempt failed, and a running pipeline tries again. Or a call has hung for over a minute.
    Down,
    /// It is not tried again until the next start or reload, as after a token that never worked.
    Failed,
}

/// Something that is not working.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Failure {
    /// When it began, which may be in an earlier run. It serializes as RFC 3339.
    #[serde(serialize_with = "as_text")]
    pub since: Timestamp,
    /// The latest error, cut to 1,000 characters.
    pub error: String,
}

fn as_text<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(time)
}

impl DestinationState {
    /// Every state.
    pub const ALL: &[Self] = &[Self::Unknown, Self::Up, Self::Down, Self::Failed];

    /// The word that is shown, such as `down`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::Up => "up",
            Self::Down => "down",
            Self::Failed => "failed",
        }
    }
}

impl Display for DestinationState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Health {
    /// The health as another process sees it, about a second late. With no pipeline running, no destination is
    /// up, and those that were failing when the last run ended keep their state and error.
    ///
    /// # Errors
    ///
    /// If the state cannot be read.
    pub fn read(state: &StateReader) -> Result<Self, StateError> {
        let Some(record) = HealthRecord::find(&state.load_cursors(HEALTH)?) else {
            return Ok(Self::default());
        };
        Ok(record.health(&state.ledger()?, state.is_running()))
    }

    /// The health of the destination called `name`, which is unknown if the run does not have it.
    pub fn destination(&self, name: &str) -> DestinationHealth {
        self.destinations.get(name).cloned().unwrap_or_default()
    }

    /// The destinations that are down or have failed, by name.
    pub fn failing(&self) -> impl Iterator<Item = (&str, &Failure)> {
        self.destinations.iter().filter_map(|(name, it)| Some((name.as_str(), it.failure.as_ref()?)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum OutageKind {
    Retrying,
    GivenUp,
    /// An earlier run saw it. It is over once this run has delivered something.
    Inherited,
    /// A call has not returned. It is over once that has.
    Hung,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Outage {
    kind: OutageKind,
    /// Whether events were waiting at the latest fault. If not, no delivery may come to end it.
    has_events: bool,
    since: Timestamp,
    error: String,
}

impl Outage {
    pub(crate) fn retrying(error: impl Display, has_events: bool, now: Timestamp) -> Self {
        Self { kind: OutageKind::Retrying, has_events, since: now, error: bounded(error) }
    }

    pub(crate) fn hung(error: impl Display, since: Timestamp) -> Self {
        Self { kind: OutageKind::Hung, ..Self::retrying(error, false, since) }
    }

    pub(crate) fn given_up(self) -> Self {
        Self { kind: OutageKind::GivenUp, ..self }
    }
}

/// What a run knows of its health. That a destination is up follows from the ledger, so a run in which all is well
/// saves this once, with its first commit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct HealthRecord {
    version: String,
    /// The events that each destination had been delivered when the run began.
    delivered_before: BTreeMap<String, u64>,
    outages: BTreeMap<String, Outage>,
    reload_failure: Option<(Timestamp, String)>,
}

fn delivered(ledger: &Ledger, destination: &str) -> u64 {
    ledger.destinations.get(destination).map_or(0, |counts| counts.delivered)
}

fn bounded(error: impl Display) -> String {
    error.to_string().chars().take(MAX_ERROR_CHARS).collect()
}

impl HealthRecord {
    /// The record of a new run. A restart mends no destination, so it takes over the outages of the `last`.
    pub(crate) fn new<'a>(
        destinations: impl IntoIterator<Item = &'a str>,
        last: Option<&Self>,
        ledger: &Ledger,
    ) -> Self {
        let mut record = Self { version: env!("CARGO_PKG_VERSION").to_owned(), ..Self::default() };
        for name in destinations {
            record.delivered_before.insert(name.to_owned(), delivered(ledger, name));
            if let Some(outage) = last.and_then(|last| last.outage(name, ledger)) {
                record
                    .outages
                    .insert(name.to_owned(), Outage { kind: OutageKind::Inherited, ..outage.clone() });
            }
        }
        record
    }

    fn has_delivered(&self, destination: &str, ledger: &Ledger) -> bool {
        self.delivered_before.get(destination).is_some_and(|before| delivered(ledger, destination) > *before)
    }

    fn outage(&self, destination: &str, ledger: &Ledger) -> Option<&Outage> {
        let outage = self.outages.get(destination)?;
        (outage.kind != OutageKind::Inherited || !self.has_delivered(destination, ledger)).then_some(outage)
    }

    pub(crate) fn has_outage_without_events(&self, destination: &str) -> bool {
        self.outages.get(destination).is_some_and(|outage| !outage.has_events)
    }

    /// Begins `outage`, or if there is one already, replaces all but its start. A destination that is being tried
    /// again stays down until it works, so a try that hangs changes only its error.
    pub(crate) fn failed(&mut self, destination: &str, outage: Outage, ledger: &Ledger) {
        let current = self.outage(destination, ledger).unwrap_or(&outage).clone();
        let since = current.since;
        let outage = match (current.kind, outage.kind) {
            (OutageKind::Retrying, OutageKind::Hung) => Outage { error: outage.error, ..current },
            _ => outage,
        };
        self.outages.insert(destination.to_owned(), Outage { since, ..outage });
    }

    pub(crate) fn recovered(&mut self, destination: &str) {
        self.outages.remove(destination);
    }

    pub(crate) fn call_returned(&mut self, destination: &str) {
        self.outages.retain(|name, outage| name != destination || outage.kind != OutageKind::Hung);
    }

    pub(crate) fn reload_failed(&mut self, error: impl Display, now: Timestamp) {
        self.reload_failure = Some((now, bounded(error)));
    }

    pub(crate) fn health(&self, ledger: &Ledger, is_running: bool) -> Health {
        let destination = |name: &String| {
            let outage = self.outage(name, ledger);
            let state = match outage.map(|outage| outage.kind) {
                Some(OutageKind::GivenUp) => DestinationState::Failed,
                Some(OutageKind::Retrying | OutageKind::Inherited | OutageKind::Hung) => {
                    DestinationState::Down
                }
                None if is_running && self.has_delivered(name, ledger) => DestinationState::Up,
                None => DestinationState::Unknown,
            };
            let failure = outage.map(|it| Failure { since: it.since, error: it.error.clone() });
            (name.clone(), DestinationHealth { state, failure })
        };
        let reload_failure = self.reload_failure.clone().filter(|_| is_running);
        Health {
            version: Some(self.version.clone()),
            destinations: self.delivered_before.keys().chain(self.outages.keys()).map(destination).collect(),
            reload_failure: reload_failure.map(|(since, error)| Failure { since, error }),
        }
    }

    pub(crate) fn add_to(&self, group: &mut CommitGroup) {
        let mut changes = Changes::default();
        changes.cursors = vec![(RECORD_KEY.to_owned(), codec::encode(self).ok())];
        group.add(HEALTH, HEALTH, 0, &mut changes);
    }

    /// A record that cannot be read counts as absent, because no delivery depends on it.
    pub(crate) fn find(saved: &SavedSource) -> Option<Self> {
        codec::decode(&saved.cursors.iter().find(|(key, _)| key == RECORD_KEY)?.1).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_stable() {
        let ledger = Ledger::default();
        let mut record = HealthRecord { version: "v".to_owned(), ..HealthRecord::new(["d"], None, &ledger) };
        record.failed("d", Outage::retrying("e", false, Timestamp::from_nanos(1)).given_up(), &ledger);
        record.reload_failed("r", Timestamp::from_nanos(2));
        assert_eq!(
            codec::encode(&record).unwrap(),
            b"\x01v\x01\x01d\x00\x01\x01d\x01\x00\x02\x01e\x01\x04\x01r"
        );
    }
}
