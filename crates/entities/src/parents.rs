//! How the feed of a host's source comes to be, and what it takes from the feeds of that source and that host.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::key::{split_host_source, write_host_source_name};
use crate::tenant::Tenant;
use crate::{Ack, Action, Command, FeedKey, FeedNotice, FeedRecord, Kind, Priority, Time};

/// The hosts that a source feed has come from. While there is one, a feed for it would only repeat the source's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Hosts {
    None,
    /// Its name, which is empty for events with no host, and how many events the source had before that was noted.
    One(Arc<str>, u64),
    Several,
}

/// What operators have set for a source or a host, as it applies to the feed that belongs to both.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Inherited {
    pub(crate) ack: Option<Ack>,
    pub(crate) is_disabled: bool,
    pub(crate) priority: Option<Priority>,
    /// The least delay limit.
    pub(crate) delay_s: Option<u64>,
    pub(crate) latency_s: Option<u64>,
}

/// The commands that have not been passed on yet.
#[derive(Debug)]
pub(crate) struct Family {
    has_changed: bool,
    forgotten: HashSet<(Kind, Arc<str>)>,
}

impl Family {
    /// The last run may have ended between a command and passing it on.
    pub(crate) fn new() -> Self {
        Self { has_changed: true, forgotten: HashSet::new() }
    }

    pub(crate) fn note_command(&mut self, Command { feed, action, .. }: &Command) {
        if matches!(feed.kind, Kind::Source | Kind::Host) {
            self.has_changed = true;
            self.forgotten.extend((*action == Action::Forget).then(|| (feed.kind, Arc::clone(&feed.name))));
        }
    }
}

impl FeedKey {
    /// The feeds of its source and of its host, if it is a host's source.
    pub fn parents(&self) -> Option<[Self; 2]> {
        let (source, host) = (self.kind == Kind::HostSource).then(|| split_host_source(&self.name))?;
        Some(
            [(Kind::Source, source), (Kind::Host, host)]
                .map(|(kind, name)| Self::new(&self.tenant, kind, name)),
        )
    }
}

impl Inherited {
    fn of([source, host]: [Option<&FeedRecord>; 2]) -> Option<Box<Self>> {
        let [source, host] = [source, host].map(|record| record?.manual.as_deref());
        let both = source.iter().chain(&host);
        let inherited = Self {
            ack: both.clone().filter_map(|manual| manual.ack.as_ref()).max_by_key(|ack| ack.until).cloned(),
            is_disabled: both.clone().any(|manual| manual.is_disabled),
            priority: both.clone().find_map(|manual| manual.overrides.priority),
            delay_s: source.and_then(|manual| manual.overrides.delay_s),
            latency_s: source.and_then(|manual| manual.overrides.latency_s),
        };
        (inherited != Self::default()).then(|| Box::new(inherited))
    }
}

impl FeedRecord {
    /// Takes on what operators have set for its [parents](FeedKey::parents). Like [`apply`](Self::apply), this
    /// shows the effect of commands that no monitor has applied yet.
    pub fn inherit(&mut self, parents: [Option<&Self>; 2]) {
        self.inherited = Inherited::of(parents);
    }

    /// The source and the host that all its events have, where there is one of each.
    pub(crate) fn source_and_host(&self) -> [Option<&str>; 2] {
        let name = &*self.key.name;
        match (self.key.kind, &self.hosts) {
            (Kind::Source, Hosts::One(host, _)) => [Some(name), Some(host)],
            (Kind::Source, _) => [Some(name), None],
            (Kind::Host, _) => [None, Some(name)],
            (Kind::HostSource, _) => <[_; 2]>::from(split_host_source(name)).map(Some),
            (Kind::Field, _) => [None, None],
        }
    }
}

impl Tenant {
    pub(crate) fn find_or_add_host(
        &mut self,
        host: &str,
        now: Time,
        notices: &mut VecDeque<FeedNotice>,
    ) -> Option<usize> {
        if host.is_empty() { None } else { self.find_or_add(Kind::Host, host, now, notices) }
    }

    pub(crate) fn is_split(&self, source: &str) -> bool {
        self.find(Kind::Source, source).is_some_and(|index| self.slots[index].record.hosts == Hosts::Several)
    }

    /// Notes that the source feed at `index` is about to get events from `host`. Returns whether they also belong
    /// to a feed of that host's source.
    pub(crate) fn add_host(
        &mut self,
        index: usize,
        host: &str,
        now: Time,
        notices: &mut VecDeque<FeedNotice>,
    ) -> bool {
        match &self.slots[index].record.hosts {
            Hosts::One(only, _) if **only == *host => return false,
            Hosts::None => {
                let known =
                    self.find(Kind::Host, host).map(|host| Arc::clone(&self.slots[host].record.key.name));
                let record = self.edit(index);
                record.hosts = Hosts::One(known.unwrap_or_else(|| host.into()), record.events);
                return false;
            }
            Hosts::One(..) => self.split(index, now, notices),
            Hosts::Several => {}
        }
        self.settings.by_host && !host.is_empty()
    }

    /// Gives the first host of the source at `index` a feed of its own, with all that the source has seen so far.
    fn split(&mut self, index: usize, now: Time, notices: &mut VecDeque<FeedNotice>) {
        let source = self.edit(index);
        let Hosts::One(host, events_before) = std::mem::replace(&mut source.hosts, Hosts::Several) else {
            return;
        };
        let (source, mut name) = (source.clone(), String::new());
        write_host_source_name(&mut name, &source.key.name, &host);
        if !host.is_empty()
            && source.last_arrival.is_some()
            && let Some(index) = self.find_or_add(Kind::HostSource, &name, now, notices)
        {
            let new = self.edit(index);
            *new = FeedRecord {
                key: new.key.clone(),
                policy: Arc::clone(&new.policy),
                inherited: new.inherited.take(),
                events: source.events.saturating_sub(events_before),
                state: None,
                alert: None,
                hosts: Hosts::None,
                manual: None,
                ..source
            };
            (new.history.changes, new.history.inspection) = Default::default();
            new.set_rates_unsaved(true);
        }
    }

    /// Brings up to date what the feed at `index` inherits.
    pub(crate) fn inherit(&mut self, index: usize) {
        let record = &self.slots[index].record;
        if record.key.kind != Kind::HostSource {
            return;
        }
        let parent = |kind, name| Some(&self.slots[self.find(kind, name)?].record);
        let (source, host) = split_host_source(&record.key.name);
        let inherited = Inherited::of([parent(Kind::Source, source), parent(Kind::Host, host)]);
        if inherited != record.inherited {
            self.edit(index).inherited = inherited;
        }
    }

    /// Adds the feeds that it removes to `deleted`.
    pub(crate) fn pass_on_commands(&mut self, deleted: &mut Vec<FeedKey>) {
        if !std::mem::take(&mut self.family.has_changed) {
            return;
        }
        let forgotten = std::mem::take(&mut self.family.forgotten);
        let forgotten: HashSet<_> = forgotten.iter().map(|(kind, name)| (*kind, &**name)).collect();
        // Forgetting a feed moves the last one into its place.
        for index in (0..self.slots.len()).rev() {
            let key = &self.slots[index].record.key;
            if key.kind != Kind::HostSource {
                continue;
            }
            let (source, host) = split_host_source(&key.name);
            if forgotten.contains(&(Kind::Source, source)) || forgotten.contains(&(Kind::Host, host)) {
                deleted.push(key.clone());
                self.forget(index);
            } else {
                self.inherit(index);
            }
        }
    }
}
