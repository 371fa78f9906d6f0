//! The settings as they apply to one feed.

use std::collections::HashMap;
use std::sync::Arc;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::{Deserialize, Serialize};

use crate::{Hours, Kind, Maintenance, Priority, TenantSettings, Time};

/// It is saved with each record, so that a row can be computed without the configuration. Feeds with the same
/// policy share it in memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Policy {
    pub(crate) delay_s: u64,
    pub(crate) latency_s: u64,
    pub(crate) disable_after_s: u64,
    pub(crate) priority: Priority,
    pub(crate) learn: bool,
    pub(crate) hours: Option<Hours>,
    pub(crate) maintenance: Vec<Maintenance>,
    /// How far back each tracker looks, in event time and in arrival time.
    pub(crate) coverage_s: Vec<(u64, u64)>,
    pub(crate) tier_ends_s: [u64; 2],
    /// Zero where a tier is not inspected.
    pub(crate) inspect_every_s: [u64; 3],
}

impl Policy {
    /// Whether `now` is in maintenance or outside monitoring hours, when a late feed is only orange.
    pub(crate) fn is_excused(&self, now: Time) -> bool {
        self.maintenance.iter().any(|window| (window.from..window.until).contains(&now))
            || self.hours.as_ref().is_some_and(|hours| !hours.contains(now))
    }

    fn new(settings: &TenantSettings, kind: Kind, rules: &[usize]) -> Self {
        let inspector = settings.inspector;
        let coverage = settings.trackers.iter().map(|t| (t.event_past.as_secs(), t.arrival_past.as_secs()));
        let mut policy = Self {
            delay_s: if kind == Kind::Source { settings.source_delay } else { settings.host_delay }.as_secs(),
            latency_s: settings.latency.as_secs(),
            disable_after_s: settings.disable_after.as_secs(),
            priority: settings.priority,
            learn: settings.learn,
            hours: settings.hours.clone(),
            maintenance: settings.maintenance.clone(),
            coverage_s: coverage.collect(),
            tier_ends_s: [inspector.first_until.as_secs(), inspector.second_until.as_secs()],
            inspect_every_s: [inspector.first_every, inspector.second_every, inspector.last_every]
                .map(|every| if inspector.enabled { every.as_secs() } else { 0 }),
        };
        let rules = rules.iter().map(|index| &settings.rules[*index]);
        for rule in rules.filter(|rule| rule.kind.is_none_or(|only| only == kind)) {
            policy.delay_s = rule.delay.map_or(policy.delay_s, |delay| delay.as_secs());
            policy.latency_s = rule.latency.map_or(policy.latency_s, |latency| latency.as_secs());
            policy.priority = rule.priority.unwrap_or(policy.priority);
            policy.learn = rule.learn.unwrap_or(policy.learn);
            policy.hours = rule.hours.clone().or(policy.hours);
            policy.maintenance.extend(&rule.maintenance);
        }
        policy
    }
}

/// A tenant's compiled globs, and the policies that its feeds have needed so far.
#[derive(Debug)]
pub(crate) struct Policies {
    rules: GlobSet,
    /// What to include and exclude, by kind.
    filter: [(GlobSet, GlobSet); 2],
    /// The index in `all` of the policy for each kind and set of matching rules.
    indexes: HashMap<(Kind, Vec<usize>), u32>,
    pub(crate) all: Vec<Arc<Policy>>,
}

fn compile<'a>(globs: impl IntoIterator<Item = &'a String>) -> Result<GlobSet, String> {
    let mut set = GlobSetBuilder::new();
    for glob in globs {
        let glob = GlobBuilder::new(glob).case_insensitive(true).backslash_escape(true).build();
        set.add(glob.map_err(|error| error.to_string())?);
    }
    set.build().map_err(|error| error.to_string())
}

impl Policies {
    pub(crate) fn new(settings: &TenantSettings) -> Result<Self, String> {
        let filter = &settings.filter;
        Ok(Self {
            rules: compile(settings.rules.iter().map(|rule| &rule.name))?,
            filter: [
                (compile(&filter.sources)?, compile(&filter.exclude_sources)?),
                (compile(&filter.hosts)?, compile(&filter.exclude_hosts)?),
            ],
            indexes: HashMap::new(),
            all: Vec::new(),
        })
    }

    pub(crate) fn admits(&self, kind: Kind, name: &str) -> bool {
        let (include, exclude) = &self.filter[kind as usize];
        (include.is_empty() || include.is_match(name)) && (exclude.is_empty() || !exclude.is_match(name))
    }

    /// A feed's policy, and its index in `all`.
    pub(crate) fn resolve(
        &mut self,
        settings: &TenantSettings,
        kind: Kind,
        name: &str,
    ) -> (u32, Arc<Policy>) {
        let index = *self.indexes.entry((kind, self.rules.matches(name))).or_insert_with_key(|(_, rules)| {
            self.all.push(Arc::new(Policy::new(settings, kind, rules)));
            self.all.len() as u32 - 1
        });
        (index, Arc::clone(&self.all[index as usize]))
    }
}
