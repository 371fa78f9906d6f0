use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::parse::{keyword, serde_as_text};
use crate::{CpuShare, Rate, SettingError, Threshold};

/// What happens to events over a rate limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// They are left unread until there is room.
    #[default]
    Wait,
    /// They are read, dropped and counted.
    Drop,
}

serde_as_text!(Action);

impl FromStr for Action {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        match keyword(text).as_str() {
            "wait" => Ok(Self::Wait),
            "drop" => Ok(Self::Drop),
            _ => Err(SettingError::unreadable(text, "an action", "wait or drop")),
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Wait => "wait",
            Self::Drop => "drop",
        })
    }
}

/// The settings of a [`Governor`](crate::Governor).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GovernorSettings {
    /// The total rate at which the governor starts watching, and to which it limits intake. By default it
    /// follows from `cpu`.
    pub eps_threshold: Threshold,
    /// The share of the processors that an automatic threshold stands for. Half of them by default.
    pub cpu: CpuShare,
    /// How many windows in a row must exceed the threshold before intake is limited. 5 by default.
    pub events_threshold: u32,
    /// The time over which a rate is measured, from 100 ms to a day. A minute by default.
    #[serde(with = "humantime_serde")]
    pub window: Duration,
    /// A window is calm when its load is under this percentage of the threshold and no collector had a
    /// backlog throughout. From 1 to 95, and 80 by default.
    pub release_percent: u8,
    /// How many calm windows in a row end the limiting. 2 by default.
    pub release_windows: u32,
    /// The action for collectors that name none.
    pub action: Action,
}

impl Default for GovernorSettings {
    fn default() -> Self {
        Self {
            eps_threshold: Threshold::Auto,
            cpu: CpuShare::default(),
            events_threshold: 5,
            window: Duration::from_secs(60),
            release_percent: 80,
            release_windows: 2,
            action: Action::Wait,
        }
    }
}

impl GovernorSettings {
    /// Checks the settings. The error names the first one that is out of range.
    pub fn validate(&self) -> Result<(), SettingError> {
        let windows = Duration::from_millis(100)..=Duration::from_secs(86_400);
        let check = SettingError::unless;
        check(self.cpu.is_valid(), "cpu must be from 1% to 100%")?;
        let is_cpu_ignored = self.cpu != CpuShare::default() && self.eps_threshold != Threshold::Auto;
        check(!is_cpu_ignored, "cpu has no effect unless eps_threshold is auto: remove one of them")?;
        check(windows.contains(&self.window), "window must be from 100ms to 24h")?;
        check((1..=10_000).contains(&self.events_threshold), "events_threshold must be from 1 to 10000")?;
        check((1..=10_000).contains(&self.release_windows), "release_windows must be from 1 to 10000")?;
        check((1..=95).contains(&self.release_percent), "release_percent must be from 1 to 95")
    }
}

/// The settings of one collector.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CollectorSettings {
    /// A hard limit, which applies in every state.
    pub limit: Option<Rate>,
    /// Its action, if not the governor's.
    pub action: Option<Action>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_load_from_text_and_a_bad_one_is_named() {
        let load = |text: &str| serde_json::from_str::<GovernorSettings>(text);
        let settings = load(r#"{"eps_threshold": 500, "window": "10s", "action": "Drop"}"#).unwrap();
        assert_eq!((settings.eps_threshold.to_string(), settings.action), ("500".into(), Action::Drop));
        assert_eq!(load(&serde_json::to_string(&settings).unwrap()).unwrap(), settings);
        let error = load(r#"{"window": "0s"}"#).unwrap().validate().unwrap_err();
        assert!(error.to_string().starts_with("window must"));
        assert!(load(r#"{"cpu": "25%", "eps_threshold": 5}"#).unwrap().validate().is_err());
        assert!(load(r#"{"eps_treshold": 5}"#).is_err());
    }
}
