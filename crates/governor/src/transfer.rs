//! The limit on records that wait for one destination.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::SettingError;
use crate::amount::scale;

/// The settings of a [`TransferCache`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TransferSettings {
    /// The most records that may be ready and not yet written. 100 million by default.
    #[serde(deserialize_with = "crate::parse::read_count")]
    pub limit: u64,
    /// The low-water mark, as a percentage of the limit. From 0 to 99, and 80 by default.
    pub resume_percent: u8,
}

impl Default for TransferSettings {
    fn default() -> Self {
        Self { limit: 100_000_000, resume_percent: 80 }
    }
}

impl TransferSettings {
    /// Checks the settings. The error names the first one that is out of range.
    pub fn validate(&self) -> Result<(), SettingError> {
        SettingError::unless(self.limit > 0, "the transfer cache limit must be at least 1 record")?;
        SettingError::unless(self.resume_percent < 100, "resume_percent must be from 0 to 99")
    }
}

/// Ingestion has stopped for a destination, or has resumed. It displays as a sentence for the operator.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransferChange {
    /// The destination.
    pub destination: String,
    /// Whether ingestion is now stopped.
    pub is_full: bool,
    /// The records that wait for the destination.
    pub pending: u64,
    /// The limit.
    pub limit: u64,
}

impl fmt::Display for TransferChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { destination, is_full, pending, limit } = self;
        let what = if *is_full { "full, stopping" } else { "has room, resuming" };
        write!(
            f,
            "transfer cache {what} ingestion: {pending} records wait for {destination:?} (limit {limit})"
        )
    }
}

/// Stops ingestion when one destination has too much waiting, until it is down to a low-water mark.
#[derive(Clone, Debug)]
pub struct TransferCache {
    destination: String,
    settings: TransferSettings,
    pending: u64,
    is_full: bool,
}

impl TransferCache {
    /// An empty cache. `destination` appears in messages, so it must hold no secret.
    ///
    /// # Errors
    ///
    /// If a setting is out of range.
    pub fn new(destination: impl Into<String>, settings: TransferSettings) -> Result<Self, SettingError> {
        settings.validate()?;
        Ok(Self { destination: destination.into(), settings, pending: 0, is_full: false })
    }

    /// Sets how many records are admitted for the destination and not yet written to it.
    pub fn set_pending(&mut self, pending: u64) -> Option<TransferChange> {
        let TransferSettings { limit, resume_percent, .. } = self.settings;
        let is_full =
            if self.is_full { pending > scale(limit, resume_percent.into(), 100) } else { pending >= limit };
        self.pending = pending;
        (std::mem::replace(&mut self.is_full, is_full) != is_full).then(|| TransferChange {
            destination: self.destination.clone(),
            is_full,
            pending,
            limit,
        })
    }

    /// The records that may be admitted now. With several destinations, the least applies.
    pub fn allowance(&self) -> u64 {
        if self.is_full { 0 } else { self.settings.limit - self.pending }
    }

    /// Whether ingestion is stopped.
    pub fn is_full(&self) -> bool {
        self.is_full
    }
}
