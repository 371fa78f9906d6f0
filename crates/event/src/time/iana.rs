//! Zones by their IANA names. Without the feature `time-zones`, the only one is UTC.

#[cfg(not(feature = "time-zones"))]
pub(super) use only_utc::{Tz, configured, exactly};
#[cfg(feature = "time-zones")]
pub(super) use whole_database::{Tz, configured, exactly};

#[cfg(feature = "time-zones")]
mod whole_database {
    pub(crate) use chrono_tz::Tz;

    /// The zone that a log line names.
    pub(crate) fn exactly(name: &str) -> Option<Tz> {
        name.parse().ok()
    }

    /// The zone that a setting names, in any letter case.
    pub(crate) fn configured(name: &str) -> Result<Tz, String> {
        let zone = chrono_tz::TZ_VARIANTS.iter().find(|zone| zone.name().eq_ignore_ascii_case(name.trim()));
        zone.copied().ok_or_else(|| format!("{name:?} is not an IANA zone, such as \"Europe/Paris\""))
    }
}

#[cfg(not(feature = "time-zones"))]
mod only_utc {
    pub(crate) type Tz = chrono::Utc;

    pub(crate) fn exactly(name: &str) -> Option<Tz> {
        ["UTC", "Etc/UTC"].iter().any(|utc| utc.eq_ignore_ascii_case(name)).then_some(chrono::Utc)
    }

    pub(crate) fn configured(name: &str) -> Result<Tz, String> {
        exactly(name.trim()).ok_or_else(|| format!("{name:?} needs the cargo feature `time-zones`"))
    }
}
