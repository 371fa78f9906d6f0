//! What can be configured, for each tenant.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{FeedKey, Hours, Kind, Priority, Time};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3_600);
const DAY: Duration = Duration::from_secs(86_400);
/// Each is looked up in every event.
const MAX_FIELDS: usize = 8;

/// A setting that cannot be used. The message names it and the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SettingError(pub(crate) String);

/// A named set of feeds, and how they are monitored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TenantSettings {
    /// Its name, by default [`FeedKey::DEFAULT_TENANT`].
    pub name: String,
    /// The events that it sees.
    pub filter: Filter,
    /// Whether trackers search a store that other programs write. By default feeds are observed at commit.
    pub searches: bool,
    /// The most feeds of each kind. 100,000 by default.
    #[serde(deserialize_with = "crate::count::deserialize")]
    pub max_feeds: usize,
    /// Source feeds that are expected, as `index:sourcetype`.
    pub declared_sources: Vec<String>,
    /// Hosts that are expected.
    pub declared_hosts: Vec<String>,
    /// Whether a source that comes from several hosts also has a feed for each. On by default.
    pub by_host: bool,
    /// Fields of which each value is a feed, such as `kubernetes.workload`.
    pub by_field: Vec<String>,
    /// The delay limit of source and field feeds. By default it is learned, and is an hour until then.
    #[serde(with = "crate::duration::optional")]
    pub source_delay: Option<Duration>,
    /// The delay limit of host feeds. By default it is learned, and is 24 hours until then.
    #[serde(with = "crate::duration::optional")]
    pub host_delay: Option<Duration>,
    /// The latency limit. An hour by default.
    #[serde(with = "crate::duration")]
    pub latency: Duration,
    /// The delay at which a feed is disabled. 90 days by default.
    #[serde(with = "crate::duration")]
    pub disable_after: Duration,
    /// The priority. Medium by default.
    pub priority: Priority,
    /// Whether to learn delay limits. By default those that are not configured are learned. With `true`, one that
    /// is configured may be raised too.
    pub learn: Option<bool>,
    /// Whether to flag a collapse or a flood of events. On by default.
    pub volume: bool,
    /// The monitoring hours. Always, by default.
    pub hours: Option<Hours>,
    /// Times at which no feed is red.
    pub maintenance: Vec<Maintenance>,
    /// Settings for particular feeds. All rules that match a feed apply, and later ones take precedence.
    #[serde(alias = "rule")]
    pub rules: Vec<Rule>,
    /// The trackers. By default there is one.
    #[serde(alias = "tracker")]
    pub trackers: Vec<Tracker>,
    /// How often changes of state are looked for and the inspector runs. A minute by default.
    #[serde(with = "crate::duration")]
    pub check_every: Duration,
    /// How often the health tracker runs. 5 minutes by default.
    #[serde(with = "crate::duration")]
    pub health_every: Duration,
    /// The delayed entities inspector.
    pub inspector: Inspector,
}

impl Default for TenantSettings {
    fn default() -> Self {
        Self {
            name: FeedKey::DEFAULT_TENANT.to_owned(),
            filter: Filter::default(),
            searches: false,
            max_feeds: 100_000,
            declared_sources: Vec::new(),
            declared_hosts: Vec::new(),
            by_host: true,
            by_field: Vec::new(),
            source_delay: None,
            host_delay: None,
            latency: HOUR,
            disable_after: DAY * 90,
            priority: Priority::Medium,
            learn: None,
            volume: true,
            hours: None,
            maintenance: Vec::new(),
            rules: Vec::new(),
            trackers: vec![Tracker::default()],
            check_every: MINUTE,
            health_every: MINUTE * 5,
            inspector: Inspector::default(),
        }
    }
}

/// Globs that choose events, ignoring letter case. An empty list of what to include means everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    /// The `index:sourcetype`s to include.
    pub sources: Vec<String>,
    /// Exceptions to that list, which are left out.
    pub exclude_sources: Vec<String>,
    /// The hosts to include.
    pub hosts: Vec<String>,
    /// Exceptions to that list, which are left out.
    pub exclude_hosts: Vec<String>,
    /// The `index:sourcetype@host`s that get no feed of their own. Their events still count for the other feeds.
    pub exclude_host_sources: Vec<String>,
}

/// Settings for the feeds whose names match. What it leaves out stays as it was.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// A glob, which ignores letter case. It is required.
    pub name: String,
    /// The kind it applies to, if not all.
    pub kind: Option<Kind>,
    /// The delay limit.
    #[serde(with = "crate::duration::optional")]
    pub delay: Option<Duration>,
    /// The latency limit.
    #[serde(with = "crate::duration::optional")]
    pub latency: Option<Duration>,
    /// The priority.
    pub priority: Option<Priority>,
    /// As [`TenantSettings::learn`].
    pub learn: Option<bool>,
    /// Whether to flag a collapse or a flood of events.
    pub volume: Option<bool>,
    /// The monitoring hours.
    pub hours: Option<Hours>,
    /// Maintenance, as well as the tenant's.
    pub maintenance: Vec<Maintenance>,
}

/// A time in which late feeds are orange.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Maintenance {
    /// Its start.
    pub from: Time,
    /// The first moment after it.
    pub until: Time,
}

/// Covers the feeds that have an event within both of its ranges, which are 4 hours either way by default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tracker {
    /// Its name in notices.
    pub name: String,
    /// How often it searches, in a tenant that does. 5 minutes by default.
    #[serde(with = "crate::duration")]
    pub every: Duration,
    /// How far back it looks in event time.
    #[serde(with = "crate::duration")]
    pub event_past: Duration,
    /// How far ahead it looks in event time.
    #[serde(with = "crate::duration")]
    pub event_future: Duration,
    /// How far back it looks in arrival time.
    #[serde(with = "crate::duration")]
    pub arrival_past: Duration,
    /// How far ahead it looks in arrival time.
    #[serde(with = "crate::duration")]
    pub arrival_future: Duration,
}

impl Default for Tracker {
    fn default() -> Self {
        let range = HOUR * 4;
        Self {
            name: "main".to_owned(),
            every: MINUTE * 5,
            event_past: range,
            event_future: range,
            arrival_past: range,
            arrival_future: range,
        }
    }
}

/// When feeds that no tracker covers are searched for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Inspector {
    /// Whether the inspector runs, which it does by default. An operator can ask for a search either way.
    pub enabled: bool,
    /// The most searches between two checks. They are spread over that time. 60 by default.
    pub max_searches: u32,
    /// The delay at which the first tier ends. 24 hours by default.
    #[serde(with = "crate::duration")]
    pub first_until: Duration,
    /// The delay at which the second ends. 7 days by default.
    #[serde(with = "crate::duration")]
    pub second_until: Duration,
    /// The time between searches in the first tier. 30 minutes by default, and zero for none.
    #[serde(with = "crate::duration")]
    pub first_every: Duration,
    /// The time between searches in the second tier. An hour by default.
    #[serde(with = "crate::duration")]
    pub second_every: Duration,
    /// The time between searches in the last tier. 24 hours by default.
    #[serde(with = "crate::duration")]
    pub last_every: Duration,
}

impl Default for Inspector {
    fn default() -> Self {
        Self {
            enabled: true,
            max_searches: 60,
            first_until: DAY,
            second_until: DAY * 7,
            first_every: MINUTE * 30,
            second_every: HOUR,
            last_every: DAY,
        }
    }
}

impl TenantSettings {
    pub(crate) fn configured_delay(&self, kind: Kind) -> Option<Duration> {
        if kind == Kind::Host { self.host_delay } else { self.source_delay }
    }

    /// The limit of a feed that no rule matches, and whose rhythm is not known.
    pub(crate) fn default_delay(&self, kind: Kind) -> Duration {
        self.configured_delay(kind).unwrap_or(if kind == Kind::Host { DAY } else { HOUR })
    }

    /// The time between searches for new events, or zero if they are observed at commit.
    pub(crate) fn search_interval_s(&self) -> u64 {
        let intervals_s = self.trackers.iter().map(|tracker| tracker.every.as_secs());
        intervals_s.min().filter(|_| self.searches).unwrap_or(0)
    }

    /// Checks all but the globs, which are checked by compiling them.
    pub(crate) fn check_ranges(&self) -> Result<(), String> {
        let check = |is_valid: bool, message: &str| if is_valid { Ok(()) } else { Err(message.to_owned()) };
        check(!self.name.trim().is_empty(), "its name is empty")?;
        check((1..=10_000_000).contains(&self.max_feeds), "max_feeds must be from 1 to 10000000")?;
        let declared = self.declared_sources.len().max(self.declared_hosts.len());
        check(declared <= self.max_feeds, "it declares more feeds than max_feeds")?;
        check(self.by_field.len() <= MAX_FIELDS, &format!("by_field may have at most {MAX_FIELDS} fields"))?;
        check(!self.by_field.iter().any(|field| field.trim().is_empty()), "a field in by_field is empty")?;
        check(
            self.by_field.is_empty() || !self.searches,
            "by_field does not go with searches, which see no fields",
        )?;
        check(!self.trackers.is_empty(), "it needs at least one tracker")?;
        check(self.inspector.max_searches > 0, "the inspector's max_searches must be at least 1")?;
        let Inspector { first_until, second_until, .. } = self.inspector;
        check(first_until <= second_until, "the inspector's first_until must not be over its second_until")?;
        let mut durations = vec![
            ("source_delay", self.default_delay(Kind::Source)),
            ("host_delay", self.default_delay(Kind::Host)),
            ("latency", self.latency),
            ("disable_after", self.disable_after),
            ("check_every", self.check_every),
            ("health_every", self.health_every),
        ];
        for Tracker { name, every, event_past, arrival_past, .. } in &self.trackers {
            durations.push(("a tracker's every", *every));
            let message =
                format!("tracker {name:?} would miss events: it looks back less far than its every");
            check(event_past.min(arrival_past) >= every, &message)?;
        }
        for rule in &self.rules {
            check(!rule.name.is_empty(), "a rule has no name to match: use \"*\" for every feed")?;
            durations.extend(rule.delay.map(|delay| ("a rule's delay", delay)));
            durations.extend(rule.latency.map(|latency| ("a rule's latency", latency)));
        }
        for (name, duration) in durations {
            check(duration.as_secs() > 0, &format!("{name} must be at least 1s"))?;
        }
        let defaults = Kind::ALL.iter().map(|kind| self.default_delay(*kind));
        let delays = self.rules.iter().filter_map(|rule| rule.delay).chain(defaults);
        check(delays.max() < Some(self.disable_after), "disable_after must be over every delay limit")?;
        for name in &self.declared_sources {
            check(name.contains(':'), &format!("the declared source {name:?} is not index:sourcetype"))?;
        }
        check(!self.declared_hosts.contains(&String::new()), "a declared host is empty")?;
        for window in self.maintenance.iter().chain(self.rules.iter().flat_map(|rule| &rule.maintenance)) {
            let message = format!("the maintenance from {} must end later", window.from);
            check(window.from < window.until, &message)?;
        }
        Ok(())
    }
}
