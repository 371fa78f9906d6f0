//! The rate, queue and transfer cache limits, applied to a pipeline's inputs.
//!
//! An intake asks [`AdmissionControl`] before each poll. `maintenance` measures the store for it.

mod admission;
pub(crate) mod hardware;
mod notices;
mod space;
mod state;
mod status;

use std::collections::BTreeMap;

use fishweir_governor::{
    CollectorSettings, GovernorSettings, QueueSettings, Retention, SettingError, TransferSettings,
};

pub(crate) use admission::AdmissionControl;
pub(crate) use space::{Measurement, StoreSpace, stored_size};
pub(crate) use state::{Grant, Handling, Request};
pub use status::{InputStatus, QueueStatus, SafeguardStatus, TransferStatus};
pub(crate) use status::{SAFEGUARDS, SavedSafeguards};

#[derive(Clone, Debug, Default)]
pub(crate) struct Limits {
    pub(crate) governor: GovernorSettings,
    pub(crate) inputs: BTreeMap<String, CollectorSettings>,
    pub(crate) queue: QueueSettings,
    pub(crate) retention: Retention,
    pub(crate) transfer_cache: TransferSettings,
    pub(crate) transfer_caches: BTreeMap<String, TransferSettings>,
}

impl Limits {
    pub(crate) fn validate(&self) -> Result<(), SettingError> {
        self.governor.validate()?;
        self.queue.validate()?;
        self.retention.validate()?;
        self.transfer_caches.values().chain([&self.transfer_cache]).try_for_each(TransferSettings::validate)
    }
}
