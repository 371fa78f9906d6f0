//! Picks entries by unit, priority and field, as journalctl's options of the same names do.
//!
//! journalctl is not asked to filter. It would expand a unit's pattern against one file only, and its output would
//! not show how far a file has been read, or that an entry is missing.

use std::collections::BTreeMap;
use std::str::FromStr;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use crate::ExportEntry;

/// How much an entry matters. The levels are those of syslog, from 0 to 7.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// `emerg`
    Emergency,
    /// `alert`
    Alert,
    /// `crit`
    Critical,
    /// `err`
    Error,
    /// `warning`
    Warning,
    /// `notice`
    Notice,
    /// `info`
    Info,
    /// `debug`
    Debug,
}

/// A text that is no [`Priority`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected emerg, alert, crit, err, warning, notice, info or debug, or a number from 0 to 7")]
#[non_exhaustive]
pub struct UnknownPriority;

/// Reads a number or a name, short or in full, in any letter case.
impl FromStr for Priority {
    type Err = UnknownPriority;

    fn from_str(text: &str) -> Result<Self, UnknownPriority> {
        Ok(match text.trim().to_ascii_lowercase().as_str() {
            "0" | "emerg" | "emergency" => Self::Emergency,
            "1" | "alert" => Self::Alert,
            "2" | "crit" | "critical" => Self::Critical,
            "3" | "err" | "error" => Self::Error,
            "4" | "warn" | "warning" => Self::Warning,
            "5" | "notice" => Self::Notice,
            "6" | "info" => Self::Info,
            "7" | "debug" => Self::Debug,
            _ => return Err(UnknownPriority),
        })
    }
}

const UNIT_TYPES: [&str; 11] = [
    "service",
    "socket",
    "target",
    "device",
    "mount",
    "automount",
    "swap",
    "timer",
    "path",
    "slice",
    "scope",
];

/// The fields that name a unit. Any program can write the last three, so they count only from systemd or root.
const UNIT_FIELDS: [(&str, Option<(&str, &str)>); 6] = [
    ("_SYSTEMD_UNIT", None),
    ("_SYSTEMD_USER_UNIT", None),
    ("_SYSTEMD_SLICE", None),
    ("UNIT", Some(("_PID", "1"))),
    ("OBJECT_SYSTEMD_UNIT", Some(("_UID", "0"))),
    ("COREDUMP_UNIT", Some(("_UID", "0"))),
];

#[derive(Clone, Debug, Default)]
pub(crate) struct FilterSettings {
    pub(crate) units: Vec<String>,
    pub(crate) priority: Option<Priority>,
    /// The values that each field may have.
    pub(crate) matches: BTreeMap<String, Vec<String>>,
}

pub(crate) struct Filter {
    settings: FilterSettings,
    units: GlobSet,
}

impl Filter {
    /// The error begins with the name of the bad setting.
    pub(crate) fn new(settings: &FilterSettings) -> Result<Self, String> {
        let is_name = |name: &str| {
            let is_allowed = |it: char| it.is_ascii_uppercase() || it.is_ascii_digit() || it == '_';
            !name.is_empty() && !name.starts_with("__") && name.chars().all(is_allowed)
        };
        if let Some(name) = settings.matches.keys().find(|name| !is_name(name)) {
            return Err(format!(
                "match: `{name}` is not a field of the journal, such as _UID or SYSLOG_IDENTIFIER"
            ));
        }
        let mut units = GlobSetBuilder::new();
        for unit in &settings.units {
            if unit.is_empty() {
                return Err("unit: it is empty; leave it out to read every unit".to_owned());
            }
            let has_type = unit.rsplit_once('.').is_some_and(|(_, suffix)| UNIT_TYPES.contains(&suffix));
            // A backslash is part of a unit's name, as in `dev-disk-by\x2duuid`.
            for pattern in [unit.clone()].into_iter().chain((!has_type).then(|| format!("{unit}.service"))) {
                let glob = GlobBuilder::new(&pattern).backslash_escape(false).build();
                units.add(glob.map_err(|error| format!("unit: `{unit}`: {}", error.kind()))?);
            }
        }
        Ok(Self {
            settings: settings.clone(),
            units: units.build().map_err(|error| format!("unit: {error}"))?,
        })
    }

    pub(crate) fn takes(&self, entry: ExportEntry<'_>) -> bool {
        let FilterSettings { priority, matches, .. } = &self.settings;
        let is_urgent = |least: Priority| {
            entry
                .values("PRIORITY")
                .any(|it| matches!(it, [level @ b'0'..=b'7'] if level - b'0' <= least as u8))
        };
        let has_value = |(name, values): (&String, &Vec<String>)| {
            entry.values(name).any(|found| values.iter().any(|value| value.as_bytes() == found))
        };
        let names_unit = |(name, proof): (&str, Option<(&str, &str)>)| {
            entry.values(name).any(|unit| str::from_utf8(unit).is_ok_and(|unit| self.units.is_match(unit)))
                && proof.is_none_or(|(name, value)| entry.get(name) == Some(value.as_bytes()))
        };
        priority.is_none_or(is_urgent)
            && matches.iter().all(has_value)
            && (self.units.is_empty() || UNIT_FIELDS.into_iter().any(names_unit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::export::tests::with_entry;

    fn takes(settings: &FilterSettings, entry: &str) -> bool {
        let pairs = entry.split(' ').map(|pair| pair.split_once('=').unwrap());
        let fields: Vec<_> = pairs.map(|(name, value)| (name, value.as_bytes())).collect();
        with_entry(&fields, |entry| Filter::new(settings).unwrap().takes(entry))
    }

    #[test]
    fn a_unit_takes_what_it_logs_and_what_systemd_says_of_it() {
        let units = ["nginx", "ssh*", "apt-daily.timer", r"a\x2db"].map(String::from).into();
        let settings = FilterSettings { units, ..FilterSettings::default() };
        for (entry, wanted) in [
            ("_SYSTEMD_UNIT=nginx.service", true),
            ("_SYSTEMD_UNIT=sshd@3.service", true),
            (r"_SYSTEMD_UNIT=a\x2db.service", true),
            ("_SYSTEMD_UNIT=init.scope _PID=1 UNIT=apt-daily.timer", true),
            ("_SYSTEMD_UNIT=other.service _PID=9 UNIT=nginx.service", false),
            ("_SYSTEMD_UNIT=nginx2.service", false),
            ("_TRANSPORT=kernel", false),
        ] {
            assert_eq!(takes(&settings, entry), wanted, "{entry}");
        }
    }

    #[test]
    fn values_of_one_field_are_alternatives_and_all_else_must_hold() {
        let matches = [("A".into(), vec!["1".into(), "2".into()]), ("B".into(), vec!["3".into()])].into();
        let settings = FilterSettings { matches, priority: "Warn".parse().ok(), units: Vec::new() };
        for (entry, wanted) in [
            ("PRIORITY=4 A=2 B=3", true),
            ("PRIORITY=0 A=9 A=1 B=3", true),
            ("PRIORITY=5 A=1 B=3", false),
            ("A=1 B=3", false),
            ("PRIORITY=4 A=1", false),
        ] {
            assert_eq!(takes(&settings, entry), wanted, "{entry}");
        }
    }
}
