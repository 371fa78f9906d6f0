//! The state of the safeguards, as the embedder and other processes see it.

use std::collections::BTreeMap;
use std::time::Duration;

use fishweir_event::{Changes, codec};
use fishweir_governor::{Action, CpuStatus, Rate, Shortage, State, WhenFull};
use fishweir_store::{CommitGroup, SavedSource, StateError, StateReader};
use serde::{Deserialize, Serialize};

/// The source under whose name the [`SavedSafeguards`] is saved.
pub(crate) const SAFEGUARDS: &str = "fishweir:safeguards";
/// The key holds the version of the stored form.
const RECORD_KEY: &str = "status.3";
/// Earlier versions begin with three numbers about the machine. Each has this many fields fewer at its end.
const EARLIER_RECORDS: [(&str, usize); 2] = [("status.1", 2), ("status.2", 1)];
/// Holds the key of each input that is limited by one, by the input's name.
const LIMIT_BY_KEY: &str = "limit_by.1";

/// The state of each safeguard.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SafeguardStatus {
    /// The EPS governor's state.
    pub governor: State,
    /// Its threshold, unless it is off, or automatic and not yet measured.
    pub eps_threshold: Option<u64>,
    /// The events admitted a second, in the last window.
    pub eps: u64,
    /// The length of a window.
    pub window: Duration,
    /// Each input of each source.
    pub inputs: Vec<InputStatus>,
    /// The event queue limit, if events go through the store.
    pub queue: Option<QueueStatus>,
    /// The transfer cache of each destination but the store.
    pub transfer_caches: BTreeMap<String, TransferStatus>,
    /// The stored events that were removed to make room because another destination had them, over all runs.
    pub evicted_events: u64,
    /// The use of the processors and the share of them, if the threshold is automatic.
    pub cpu: Option<CpuStatus>,
}

/// How the safeguards treat one input.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct InputStatus {
    /// The name of its source.
    pub source: String,
    /// Its own name.
    pub input: String,
    /// The events admitted a second, in the last window.
    pub eps: u64,
    /// Its hard limit.
    pub limit: Option<Rate>,
    /// The label or field to each of whose values that limit applies. It is stored apart, so serde leaves it out.
    #[serde(skip)]
    pub limit_by: Option<String>,
    /// What happens to its events over a rate.
    pub action: Action,
    /// Whether any safeguard is making it wait or lose events.
    pub is_held: bool,
}

/// The event queue limit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QueueStatus {
    /// The cap, if it is one of size.
    pub limit_bytes: Option<u64>,
    /// The cap, if it is one of events.
    pub limit_events: Option<u64>,
    /// The space that is left free for commits.
    pub reserve_bytes: u64,
    /// What happens at the cap.
    pub when_full: WhenFull,
    /// Why it is full, if it is.
    pub shortage: Option<Shortage>,
}

/// One destination's transfer cache.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TransferStatus {
    /// The most records that may wait for it.
    pub limit: u64,
    /// Whether it has stopped ingestion.
    pub is_full: bool,
}

impl SafeguardStatus {
    /// The state as another process sees it, about a second late. With no pipeline running, it has the last
    /// run's limits and no rates. It is `None` before the first run.
    ///
    /// # Errors
    ///
    /// If the state cannot be read.
    pub fn read(state: &StateReader) -> Result<Option<Self>, StateError> {
        let status = SavedSafeguards::find(&state.load_cursors(SAFEGUARDS)?).map(|record| record.status);
        Ok(status.map(|status| if state.is_running() { status } else { status.at_rest() }))
    }

    /// Why the store takes no more events, if it does not.
    pub fn store_shortage(&self) -> Option<Shortage> {
        self.queue.as_ref().filter(|queue| queue.when_full != WhenFull::DropOldest)?.shortage
    }

    pub(crate) fn at_rest(mut self) -> Self {
        (self.governor, self.eps) = (State::Normal, 0);
        self.cpu.iter_mut().for_each(|cpu| cpu.used_millicores = 0);
        self.inputs.iter_mut().for_each(|input| (input.eps, input.is_held) = (0, false));
        self
    }
}

/// What is saved for other processes, and for the next run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SavedSafeguards {
    pub(crate) status: SafeguardStatus,
}

impl SavedSafeguards {
    pub(crate) fn add_to(&self, group: &mut CommitGroup) {
        let mut changes = Changes::default();
        let keys = self.status.inputs.iter().filter_map(|it| Some((&it.input, it.limit_by.as_ref()?)));
        let keys = Some(keys.collect::<BTreeMap<_, _>>()).filter(|keys| !keys.is_empty());
        changes.cursors = vec![
            (RECORD_KEY.to_owned(), codec::encode(self).ok()),
            (LIMIT_BY_KEY.to_owned(), keys.and_then(|keys| codec::encode(&keys).ok())),
        ];
        changes.cursors.extend(EARLIER_RECORDS.map(|(key, _)| (key.to_owned(), None)));
        group.add(SAFEGUARDS, SAFEGUARDS, 0, &mut changes);
    }

    /// A record that cannot be read counts as absent, because nothing depends on it.
    pub(crate) fn find(saved: &SavedSource) -> Option<Self> {
        let mut record: Self = saved.cursors.iter().find_map(|(key, value)| match key.as_str() {
            RECORD_KEY => codec::decode(value).ok(),
            key => {
                let (_, missing) = EARLIER_RECORDS.iter().find(|(earlier, _)| *earlier == key)?;
                codec::decode::<([u64; 3], Self)>(&[value, &[0; 2][..*missing]].concat()).ok().map(|it| it.1)
            }
        })?;
        let keys = saved.cursors.iter().find(|(key, _)| key == LIMIT_BY_KEY);
        let keys: BTreeMap<String, String> =
            keys.and_then(|(_, it)| codec::decode(it).ok()).unwrap_or_default();
        record.status.inputs.iter_mut().for_each(|input| input.limit_by = keys.get(&input.input).cloned());
        Some(record)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_stable() {
        let (source, input, limit) = ("s".to_owned(), "i".to_owned(), "7/s".parse().ok());
        let shortage = Some(Shortage::Events(8));
        let status = SafeguardStatus {
            governor: State::Limiting,
            eps_threshold: Some(4),
            eps: 5,
            window: Duration::from_secs(60),
            inputs: vec![InputStatus {
                source,
                input,
                eps: 6,
                limit,
                limit_by: None,
                action: Action::Wait,
                is_held: true,
            }],
            queue: Some(QueueStatus {
                limit_bytes: None,
                limit_events: Some(8),
                reserve_bytes: 9,
                when_full: WhenFull::Wait,
                shortage,
            }),
            transfer_caches: [("d".to_owned(), TransferStatus { limit: 10, is_full: false })].into(),
            evicted_events: 0,
            cpu: None,
        };
        let record = SavedSafeguards { status };
        let golden = b"\x02\x01\x04\x05\x3c\x00\x01\x01s\x01i\x06\x01\x0a7 events/s\x04wait\x01\
                       \x01\x00\x01\x08\x09\x04wait\x01\x01\x08\x01\x01d\x0a\x00\x00\x00";
        assert_eq!(codec::encode(&record).unwrap(), golden);
        let first = [b"\x01\x02\x03", &golden[..golden.len() - 2]].concat();
        for (key, bytes) in [(RECORD_KEY, &golden[..]), ("status.1", &first)] {
            let saved =
                SavedSource { cursors: vec![(key.to_owned(), bytes.to_vec())], ..SavedSource::default() };
            assert_eq!(SavedSafeguards::find(&saved).as_ref(), Some(&record));
        }
        let cursors = [(RECORD_KEY, &golden[..]), (LIMIT_BY_KEY, b"\x01\x01i\x04host")];
        let cursors = cursors.map(|(key, bytes)| (key.to_owned(), bytes.to_vec())).into();
        let found = SavedSafeguards::find(&SavedSource { cursors, ..SavedSource::default() }).unwrap();
        assert_eq!(found.status.inputs[0].limit_by.as_deref(), Some("host"));
    }
}
