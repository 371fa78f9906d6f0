//! The limit on the disk space of stored events.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::parse::{keyword, serde_as_text};
use crate::{Amount, Bytes, QueueSize, SettingError};

const MIN_CAP_BYTES: u64 = 64 << 10;

/// What happens to events for which the queue has no room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// They are left unread.
    #[default]
    Wait,
    /// They are dropped and counted.
    DropNewest,
    /// The oldest stored events are dropped and counted, to make room.
    DropOldest,
}

serde_as_text!(WhenFull);

impl FromStr for WhenFull {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        match keyword(text).as_str() {
            "wait" => Ok(Self::Wait),
            "dropnewest" => Ok(Self::DropNewest),
            "dropoldest" => Ok(Self::DropOldest),
            _ => Err(SettingError::unreadable(text, "a queue policy", "wait, drop_newest or drop_oldest")),
        }
    }
}

impl fmt::Display for WhenFull {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Wait => "wait",
            Self::DropNewest => "drop_newest",
            Self::DropOldest => "drop_oldest",
        })
    }
}

/// The settings of a [`QueueLimit`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct QueueSettings {
    /// The cap. 30% of the file system by default.
    pub limit: QueueSize,
    /// What happens at the cap.
    pub when_full: WhenFull,
    /// The space that is always left free, for commits. By default 5% of the file system, at least 4 MiB
    /// and at most 1 GiB, and never over a quarter of it.
    pub reserve: Option<Bytes>,
}

impl Default for QueueSettings {
    fn default() -> Self {
        Self { limit: QueueSize::Percent(30.0), when_full: WhenFull::Wait, reserve: None }
    }
}

impl QueueSettings {
    /// Checks the settings. The error names the first one that is out of range.
    pub fn validate(&self) -> Result<(), SettingError> {
        let is_usable = match self.limit {
            QueueSize::Percent(percent) => percent > 0.0 && percent <= 100.0,
            QueueSize::Bytes(bytes) => bytes.get() >= MIN_CAP_BYTES,
            QueueSize::Events(_) => true,
        };
        let check = SettingError::unless;
        check(is_usable, "the queue limit must be at least 64KiB, or above 0% and up to 100%")?;
        let has_reserve = self.reserve.is_none_or(|reserve| reserve.0 >= 1 << 20);
        check(has_reserve, "the queue reserve must be at least 1MiB, so that commits have room")
    }
}

/// The file system that the queue is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disk {
    /// Its size. Zero means that it reports none, and then only a cap in bytes or events applies.
    pub total_bytes: u64,
    /// The space that this user may still fill, as of [`QueueUsage::stored`].
    pub free_bytes: u64,
}

/// What the queue holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueUsage {
    /// What is on disk.
    pub stored: Amount,
    /// What has been admitted but is not on disk yet, counted at its largest possible size.
    pub in_flight: Amount,
    /// Whether some of what is stored will be deleted once the destinations have it.
    pub is_draining: bool,
}

const REMEDIES: &str =
    "raise the queue limit, set a retention, prune the store, or mend a failing destination";

/// Why the queue has no room. It displays as the cause and what to change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Shortage {
    /// The cap, in bytes.
    #[error(
        "the store is at its limit of {}: {REMEDIES}",
        bytesize::ByteSize(*.0).display().si()
    )]
    Bytes(u64),
    /// The cap, in events.
    #[error("the store is at its limit of {0} events: {REMEDIES}")]
    Events(u64),
    /// The reserve, in bytes.
    #[error(
        "the store's file system is down to its reserve of {}: free some space, or prune the store",
        bytesize::ByteSize(*.0).display().si()
    )]
    Reserve(u64),
}

/// What to do with a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// Store it.
    Accept,
    /// Hold it, and ask again when something has been written or delivered.
    Wait(Shortage),
    /// Hold it, but only the operator or retention can make room. A run that is meant to end fails here.
    Stuck(Shortage),
    /// Keep only this many of its events, drop and count the others, and ask again for those that are kept.
    KeepFirst(u64),
    /// Remove at least this much, as [`drop_oldest`](crate::drop_oldest) says, and ask again.
    DropOldest(Amount),
}

/// The queue has filled, or has room again. It displays as a sentence for the operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueChange {
    /// It has no room.
    Full(Shortage, WhenFull),
    /// A tenth of it is free again.
    Resumed,
}

impl fmt::Display for QueueChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Full(shortage, when_full) = self else { return f.write_str("event queue has room again") };
        let action = match when_full {
            WhenFull::Wait => "stopping ingestion",
            WhenFull::DropNewest => "dropping new events",
            WhenFull::DropOldest => "dropping the oldest events",
        };
        write!(f, "event queue full, {action}; {shortage}")
    }
}

/// Keeps a queue under its cap, and a reserve of its file system free.
#[derive(Clone, Debug)]
pub struct QueueLimit {
    settings: QueueSettings,
    shortage: Option<Shortage>,
    reported_full: bool,
}

impl QueueLimit {
    /// A limit that has room.
    ///
    /// # Errors
    ///
    /// If a setting is out of range.
    pub fn new(settings: QueueSettings) -> Result<Self, SettingError> {
        settings.validate()?;
        Ok(Self { settings, shortage: None, reported_full: false })
    }

    /// The space that is left free on `disk`.
    pub fn reserve_bytes(&self, disk: Disk) -> u64 {
        let default = (disk.total_bytes / 20).clamp(4 << 20, 1 << 30).min(disk.total_bytes / 4);
        self.settings.reserve.map_or(default, |reserve| reserve.0)
    }

    /// The cap on `disk`. What it does not limit is `u64::MAX`.
    pub fn cap(&self, disk: Disk) -> Amount {
        match self.settings.limit {
            QueueSize::Percent(_) if disk.total_bytes == 0 => Amount::UNLIMITED,
            QueueSize::Percent(percent) => {
                Amount::new(u64::MAX, (disk.total_bytes as f64 * percent / 100.0) as u64)
            }
            QueueSize::Bytes(bytes) => Amount::new(u64::MAX, bytes.get()),
            QueueSize::Events(events) => Amount::new(events.get(), u64::MAX),
        }
    }

    /// The most that one segment should hold for space to come back in small steps: a sixteenth of the
    /// cap, and no more than 64 MiB.
    pub fn segment_size(&self, disk: Disk) -> Amount {
        let cap = self.cap(disk);
        let bytes = if disk.total_bytes == 0 { cap.bytes } else { cap.bytes.min(disk.total_bytes) };
        Amount::new((cap.events / 16).max(1), (bytes / 16).clamp(4 << 10, 64 << 20))
    }

    /// What may be read now: what fits if the policy is to wait, and otherwise everything.
    pub fn allowance(&mut self, disk: Disk, usage: QueueUsage) -> Amount {
        let excess = self.check_fit(disk, usage, Amount::new(1, 1));
        match self.settings.when_full {
            WhenFull::Wait if excess.is_some() => Amount::NONE,
            WhenFull::Wait => self.room(disk, usage),
            _ => Amount::UNLIMITED,
        }
    }

    /// Decides on a batch that `usage` does not include yet. To learn why there is no allowance, pass
    /// [`Amount::new(1, 1)`](Amount::new).
    pub fn admit(&mut self, batch: Amount, disk: Disk, usage: QueueUsage) -> Admission {
        if batch == Amount::NONE {
            return Admission::Accept;
        }
        let Some((shortage, excess)) = self.check_fit(disk, usage, batch) else { return Admission::Accept };
        let within = |held: Amount| excess.minus(held) == Amount::NONE;
        let is_writing = usage.in_flight != Amount::NONE;
        match self.settings.when_full {
            WhenFull::Wait if usage.is_draining || is_writing => Admission::Wait(shortage),
            WhenFull::Wait => Admission::Stuck(shortage),
            WhenFull::DropOldest if within(usage.stored) => Admission::DropOldest(excess),
            WhenFull::DropOldest if is_writing => Admission::Wait(shortage),
            WhenFull::DropOldest => {
                // Not even an empty queue would hold it, so cut the batch before deleting anything.
                let emptied = Disk { free_bytes: disk.free_bytes.saturating_add(usage.stored.bytes), ..disk };
                Admission::KeepFirst(batch.events_within(self.room(emptied, QueueUsage::default())))
            }
            WhenFull::DropNewest => Admission::KeepFirst(batch.events_within(self.room(disk, usage))),
        }
    }

    /// Why the queue is full, from when it fills until a tenth of it is free again.
    pub fn shortage(&self) -> Option<Shortage> {
        self.shortage
    }

    /// The change since this was last called, if there is one.
    pub fn poll_change(&mut self) -> Option<QueueChange> {
        let is_full = self.shortage.is_some();
        let change = |shortage| QueueChange::Full(shortage, self.settings.when_full);
        (std::mem::replace(&mut self.reported_full, is_full) != is_full)
            .then(|| self.shortage.map_or(QueueChange::Resumed, change))
    }

    /// The most that the queue could hold, given what else is on the disk.
    pub fn capacity(&self, disk: Disk, usage: QueueUsage) -> Amount {
        let reachable = disk.free_bytes.saturating_add(usage.stored.bytes);
        let bytes =
            if disk.total_bytes == 0 { u64::MAX } else { reachable.saturating_sub(self.reserve_bytes(disk)) };
        self.cap(disk).least(Amount::new(u64::MAX, bytes))
    }

    /// What fits beside `usage`. Unlike [`allowance`](Self::allowance) it changes nothing, so it suits estimates.
    pub fn room(&self, disk: Disk, usage: QueueUsage) -> Amount {
        self.capacity(disk, usage).minus(usage.stored.plus(usage.in_flight))
    }

    /// Updates the shortage. If `batch` does not fit, returns the shortage and the excess.
    fn check_fit(&mut self, disk: Disk, usage: QueueUsage, batch: Amount) -> Option<(Shortage, Amount)> {
        let (capacity, used) = (self.capacity(disk, usage), usage.stored.plus(usage.in_flight));
        let excess = used.plus(batch).minus(capacity);
        if excess == Amount::NONE {
            // It counts as full until a tenth is free, or dropping each oldest segment would report a change.
            let room = capacity.minus(used);
            if room.bytes >= capacity.bytes / 10 && room.events >= capacity.events / 10 {
                self.shortage = None;
            }
            return None;
        }
        let shortage = match excess.events {
            1.. => Shortage::Events(capacity.events),
            0 if capacity.bytes < self.cap(disk).bytes => Shortage::Reserve(self.reserve_bytes(disk)),
            0 => Shortage::Bytes(capacity.bytes),
        };
        self.shortage = Some(shortage);
        Some((shortage, excess))
    }
}
