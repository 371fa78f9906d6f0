//! The rate, queue and transfer cache limits, applied to a pipeline's inputs.
//!
//! An intake asks [`AdmissionControl`] before each poll. `maintenance` measures the store for it.

mod admission;
mod cpu_time;
pub(crate) mod hardware;
mod key;
mod keyed_input;
mod limited_keys;
mod notices;
mod offers;
mod space;
mod state;
mod status;

use std::collections::{BTreeMap, BTreeSet};

use fishweir_conditions::Name;
use fishweir_governor::{
    CollectorSettings, GovernorSettings, QueueSettings, Retention, SettingError, TransferSettings,
};

pub(crate) use admission::AdmissionControl;
pub(crate) use cpu_time::{CpuClock, ThreadTime, WorkerTime};
pub(crate) use space::{Measurement, StoreSpace, stored_size};
pub(crate) use state::{Grant, Handling, Request};
pub use status::{InputStatus, QueueStatus, SafeguardStatus, TransferStatus};
pub(crate) use status::{SAFEGUARDS, SavedSafeguards};

#[derive(Clone, Debug, Default)]
pub(crate) struct Limits {
    pub(crate) governor: GovernorSettings,
    pub(crate) inputs: BTreeMap<String, CollectorSettings>,
    /// The limit of each input that has none in `inputs`.
    pub(crate) default_limit: Option<fishweir_governor::Rate>,
    /// The inputs whose limits apply to each value of a key.
    pub(crate) keys: BTreeMap<String, Name>,
    /// A rule or an `edit` may hide a field's value later, so notices must not show it.
    pub(crate) are_fields_secret: bool,
    pub(crate) queue: QueueSettings,
    pub(crate) retention: Retention,
    pub(crate) transfer_cache: TransferSettings,
    pub(crate) transfer_caches: BTreeMap<String, TransferSettings>,
    /// For each destination that has a route, the inputs whose events can reach it.
    pub(crate) routed_inputs: BTreeMap<String, BTreeSet<String>>,
}

impl Limits {
    /// An input that cannot be limited by its key, and why.
    pub(crate) fn unusable_key(&self) -> Option<(&str, String)> {
        self.keys.iter().find_map(|(input, key)| {
            let cause = match self.inputs.get(input).and_then(|settings| settings.limit) {
                None => "it has no limit",
                Some(_) if !key.is_label() && key.field().is_none() => "that is no label or field",
                Some(_) => return None,
            };
            Some((input.as_str(), format!("cannot be limited by {key}: {cause}")))
        })
    }

    pub(crate) fn validate(&self) -> Result<(), SettingError> {
        self.governor.validate()?;
        self.queue.validate()?;
        self.retention.validate()?;
        self.transfer_caches.values().chain([&self.transfer_cache]).try_for_each(TransferSettings::validate)
    }
}
