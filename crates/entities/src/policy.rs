//! The settings as they apply to one feed.

use std::collections::HashMap;
use std::sync::Arc;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::{Deserialize, Serialize};

use crate::key::split_host_source;
use crate::{Hours, Kind, Maintenance, Priority, Rule, TenantSettings, Time};

/// No learned limit is shorter, so that a brief stall of a busy feed pages nobody.
const MIN_LEARNED_S: u64 = 300;

/// What a feed's rhythm may do to its delay limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Learning {
    Off,
    Raises,
    /// It may also lower it, down to this many seconds.
    DownTo(u64),
}

/// The rules that match a feed, by their indexes: those that match its own name, and for a host's source those
/// that match its source and its host.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
struct Matches {
    own: Vec<usize>,
    source: Vec<usize>,
    host: Vec<usize>,
}

/// It is saved with each record, so that a row can be computed without the configuration. Feeds with the same
/// policy share it in memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Policy {
    pub(crate) delay_s: u64,
    pub(crate) latency_s: u64,
    pub(crate) disable_after_s: u64,
    pub(crate) priority: Priority,
    pub(crate) learning: Learning,
    pub(crate) watches_volume: bool,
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

    fn new(settings: &TenantSettings, kind: Kind, matches: &Matches) -> Self {
        let rules =
            |indexes: &[usize]| indexes.iter().map(|index| &settings.rules[*index]).collect::<Vec<_>>();
        let (own, source, host) = (rules(&matches.own), rules(&matches.source), rules(&matches.host));
        // A host's limits are for all its events together, so they say nothing of one of its sources.
        let (limiting, all) = ([&source[..], &own].concat(), [&host[..], &source, &own].concat());
        let delay = last(&limiting, |rule| rule.delay).or(settings.configured_delay(kind));
        // Likewise, one host may pause for longer than its source does.
        let is_inherited = kind == Kind::HostSource && last(&own, |rule| rule.delay).is_none();
        let searches_every_s = settings.search_interval_s();
        let learning = match last(&limiting, |rule| rule.learn).or(settings.learn) {
            Some(false) => Learning::Off,
            _ if delay.is_none() => Learning::DownTo(MIN_LEARNED_S.max(searches_every_s.saturating_mul(2))),
            None if !is_inherited => Learning::Off,
            _ => Learning::Raises,
        };
        let inspector = settings.inspector;
        let coverage = settings.trackers.iter().map(|t| (t.event_past.as_secs(), t.arrival_past.as_secs()));
        let maintenance = settings.maintenance.iter().chain(all.iter().flat_map(|rule| &rule.maintenance));
        Self {
            delay_s: delay.unwrap_or(settings.default_delay(kind)).as_secs(),
            latency_s: last(&limiting, |rule| rule.latency).unwrap_or(settings.latency).as_secs(),
            disable_after_s: settings.disable_after.as_secs(),
            priority: last(&all, |rule| rule.priority).unwrap_or(settings.priority),
            learning,
            watches_volume: last(&all, |rule| rule.volume).unwrap_or(settings.volume),
            hours: last(&all, |rule| rule.hours.clone()).or_else(|| settings.hours.clone()),
            maintenance: maintenance.copied().collect(),
            coverage_s: coverage.collect(),
            tier_ends_s: [inspector.first_until.as_secs(), inspector.second_until.as_secs()],
            inspect_every_s: [inspector.first_every, inspector.second_every, inspector.last_every]
                .map(|every| if inspector.enabled { every.as_secs() } else { 0 }),
        }
    }
}

/// What the last of `rules` that has a setting says.
fn last<T>(rules: &[&Rule], setting: impl Fn(&Rule) -> Option<T>) -> Option<T> {
    rules.iter().rev().find_map(|rule| setting(rule))
}

impl Rule {
    /// A glob such as `main:app*` is meant for a source, though it also matches the names of its hosts' feeds.
    fn applies_to(&self, kind: Kind) -> bool {
        self.kind.map_or(kind != Kind::HostSource || self.name.contains('@'), |only| only == kind)
    }
}

/// A tenant's compiled globs, and the policies that its feeds have needed so far.
#[derive(Debug)]
pub(crate) struct Policies {
    rules: GlobSet,
    /// What to include and exclude, by kind.
    filter: [(GlobSet, GlobSet); 4],
    /// The index in `all` of the policy for each kind and set of matching rules.
    indexes: HashMap<(Kind, Matches), u32>,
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
                (GlobSet::empty(), compile(&filter.exclude_host_sources)?),
                (GlobSet::empty(), GlobSet::empty()),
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
        let matching = |kind: Kind, name: &str| {
            let mut found = self.rules.matches(name);
            found.retain(|index| settings.rules[*index].applies_to(kind));
            found
        };
        let mut matches = Matches { own: matching(kind, name), ..Matches::default() };
        if kind == Kind::HostSource {
            let (source, host) = split_host_source(name);
            (matches.source, matches.host) = (matching(Kind::Source, source), matching(Kind::Host, host));
        }
        let index = *self.indexes.entry((kind, matches)).or_insert_with_key(|(_, rules)| {
            self.all.push(Arc::new(Policy::new(settings, kind, rules)));
            self.all.len() as u32 - 1
        });
        (index, Arc::clone(&self.all[index as usize]))
    }
}
