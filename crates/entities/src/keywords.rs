//! The enums that are shown and typed as one word.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::SettingError;

/// Defines an enum that is a case-insensitive keyword in text, and its variant's index in binary formats.
macro_rules! keyword_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }

        impl $name {
            /// Every value, in order.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The word that is shown and typed.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl FromStr for $name {
            type Err = SettingError;

            fn from_str(text: &str) -> Result<Self, SettingError> {
                let found = Self::ALL.iter().find(|value| value.as_str().eq_ignore_ascii_case(text.trim()));
                found.copied().ok_or_else(|| SettingError(format!("{text:?} is not one of {}", [$($word),*].join(", "))))
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                if serializer.is_human_readable() { self.as_str().serialize(serializer) } else { (*self as u8).serialize(serializer) }
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                if deserializer.is_human_readable() {
                    return String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom);
                }
                let found = Self::ALL.get(usize::from(u8::deserialize(deserializer)?));
                found.copied().ok_or_else(|| serde::de::Error::custom(concat!("unknown ", stringify!($name))))
            }
        }
    };
}

keyword_enum! {
    /// Which events make up a feed.
    Kind {
        /// The events of one `index:sourcetype`.
        Source = "source",
        /// The events of one host.
        Host = "host",
        /// The events of one `index:sourcetype` from one of its hosts, as `index:sourcetype@host`. A source feed
        /// has these once it has had a second host.
        HostSource = "host_source",
        /// The events that have one value in a field, as `field=value`.
        Field = "field",
    }
}

keyword_enum! {
    /// Which way a feed's volume is unusual.
    AnomalyKind {
        /// Far fewer events than usual.
        Collapse = "collapse",
        /// Far more.
        Flood = "flood",
    }
}

keyword_enum! {
    /// A feed's health. Worse states are greater.
    State {
        /// Not monitored: silent for too long, or turned off by an operator.
        Disabled = "disabled",
        /// Healthy.
        Green = "green",
        /// High latency, a wrong clock or a flood; or it would be red, but it is outside monitoring hours or in maintenance.
        Orange = "orange",
        /// Late, or its volume has collapsed.
        Red = "red",
    }
}

keyword_enum! {
    /// How much a feed matters.
    Priority {
        /// The least.
        Low = "low",
        /// The default.
        Medium = "medium",
        /// More than most.
        High = "high",
        /// The most.
        Critical = "critical",
    }
}

keyword_enum! {
    /// The inspector's class for a feed that no tracker covers. Each is named for its default bound.
    Tier {
        /// Delayed by under 24 hours.
        Day = "24h",
        /// Delayed by under 7 days.
        Week = "7d",
        /// Delayed by more, and not yet disabled.
        UntilDisabled = "until_disabled",
    }
}

keyword_enum! {
    /// What updated a feed.
    #[non_exhaustive]
    Handler {
        /// A commit by this process, which does a tracker's job for the feeds that it ingests.
        Commit = "commit",
        /// A tracker's search.
        Tracker = "tracker",
        /// The health tracker, which found it untracked or in another tier.
        HealthTracker = "untracked_entities",
        /// The delayed entities inspector.
        Inspector = "inspector",
        /// An operator's command.
        Operator = "operator",
    }
}
