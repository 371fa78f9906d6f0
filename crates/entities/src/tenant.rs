//! One tenant's feeds, and which of them need saving.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use crate::inputs::InputActivity;
use crate::key::{bounded, split_host_source};
use crate::parents::Family;
use crate::policy::Policies;
use crate::rhythm::Window;
use crate::schedule::Schedule;
use crate::{
    FUTURE_TOLERANCE_S, FeedKey, FeedNotice, FeedRecord, Handler, Kind, TenantSettings, Time, Times,
};

#[derive(Debug)]
pub(crate) struct Slot {
    pub(crate) record: FeedRecord,
    /// The index of its policy in [`Policies::all`].
    pub(crate) policy: u32,
    is_dirty: bool,
    /// Only a feed whose volume is being watched has one.
    pub(crate) window: Option<Box<Window>>,
}

impl Slot {
    fn new(record: FeedRecord, policy: u32) -> Self {
        Self { record, policy, is_dirty: false, window: None }
    }

    /// Marks the slot, which is at `index`, as needing to be saved, and returns its record.
    #[inline]
    pub(crate) fn edit(&mut self, index: usize, dirty: &mut Vec<usize>) -> &mut FeedRecord {
        if !std::mem::replace(&mut self.is_dirty, true) {
            dirty.push(index);
        }
        &mut self.record
    }
}

#[derive(Debug)]
pub(crate) struct Tenant {
    pub(crate) name: Arc<str>,
    pub(crate) settings: TenantSettings,
    pub(crate) policies: Policies,
    pub(crate) slots: Vec<Slot>,
    pub(crate) dirty: Vec<usize>,
    pub(crate) schedule: Schedule,
    pub(crate) inputs: InputActivity,
    pub(crate) family: Family,
    by_kind: [KindIndex; 4],
}

/// Finds the slots of one kind of feed.
#[derive(Debug, Default)]
struct KindIndex {
    by_name: HashMap<Arc<str>, usize>,
    /// The slot that was found last. Consecutive runs of events usually belong to the same feed.
    last: usize,
    /// Whether the notice that `max_feeds` is reached has been given.
    is_capped: bool,
}

impl Tenant {
    pub(crate) fn new(settings: TenantSettings, now: Time) -> Result<Self, String> {
        settings.check_ranges()?;
        Ok(Self {
            name: settings.name.as_str().into(),
            policies: Policies::new(&settings)?,
            slots: Vec::new(),
            dirty: Vec::new(),
            schedule: Schedule::new(&settings, now),
            inputs: InputActivity::default(),
            family: Family::new(),
            by_kind: Default::default(),
            settings,
        })
    }

    pub(crate) fn find(&self, kind: Kind, name: &str) -> Option<usize> {
        self.by_kind[kind as usize].by_name.get(name).copied()
    }

    pub(crate) fn edit(&mut self, index: usize) -> &mut FeedRecord {
        self.slots[index].edit(index, &mut self.dirty)
    }

    pub(crate) fn observe(
        &mut self,
        index: usize,
        times: &Times,
        handler: Handler,
        now: Time,
    ) -> &mut FeedRecord {
        let Slot { record, window, .. } = &mut self.slots[index];
        // The backlog of one of its senders says nothing of the present rate.
        let is_current =
            record.newest.is_none_or(|newest| newest.since_s(times.newest) <= FUTURE_TOLERANCE_S);
        if let Some(window) = window.as_mut().filter(|_| is_current) {
            window.events = window.events.saturating_add(times.count);
        }
        let record = self.edit(index);
        record.observe(times, handler, now);
        record
    }

    /// Whether the settings allow a feed of this name.
    pub(crate) fn wants(&self, kind: Kind, name: &str) -> bool {
        match kind {
            Kind::Source | Kind::Host => self.policies.admits(kind, name),
            Kind::HostSource => {
                let (source, host) = split_host_source(name);
                let names = [(kind, name), (Kind::Source, source), (Kind::Host, host)];
                self.settings.by_host && names.iter().all(|(kind, name)| self.policies.admits(*kind, name))
            }
            Kind::Field => {
                let is_of =
                    |field: &String| name.strip_prefix(field).is_some_and(|rest| rest.starts_with('='));
                self.settings.by_field.iter().any(is_of)
            }
        }
    }

    /// Adds the declared feeds. Each must be one that the filter lets through.
    pub(crate) fn declare(&mut self, now: Time) -> Result<(), String> {
        let TenantSettings { declared_sources, declared_hosts, .. } = self.settings.clone();
        for (kind, names) in [(Kind::Source, declared_sources), (Kind::Host, declared_hosts)] {
            for name in names.iter().map(|name| bounded(name)) {
                if !self.policies.admits(kind, name) {
                    return Err(format!("its filter leaves out the declared {kind} {name:?}"));
                }
                if self.find(kind, name).is_none() {
                    self.add(kind, name, now);
                }
            }
        }
        Ok(())
    }

    /// Restores a saved record under the current settings. Only declared feeds have been added by then.
    /// Returns the record's key if it should be deleted.
    pub(crate) fn restore(&mut self, mut record: FeedRecord) -> Option<FeedKey> {
        let (kind, name) = (record.key.kind, Arc::clone(&record.key.name));
        let declared = self.find(kind, &name);
        if !self.wants(kind, &name) || (declared.is_none() && record.last_arrival.is_none()) {
            return Some(record.key);
        }
        let (policy, shared) = self.policies.resolve(&self.settings, kind, &name);
        self.inputs.restore(&record);
        let has_changed = record.policy != shared;
        (record.policy, record.key.tenant) = (shared, Arc::clone(&self.name));
        let index = match declared {
            Some(index) => {
                self.slots[index] = Slot::new(record, policy);
                index
            }
            None => self.insert(record, policy),
        };
        if has_changed {
            self.edit(index);
        }
        None
    }

    /// Finds a feed, or adds it if the cap allows.
    pub(crate) fn find_or_add(
        &mut self,
        kind: Kind,
        name: &str,
        now: Time,
        notices: &mut VecDeque<FeedNotice>,
    ) -> Option<usize> {
        let last = self.by_kind[kind as usize].last;
        let last_key = self.slots.get(last).map(|slot| &slot.record.key);
        if last_key.is_some_and(|key| key.kind == kind && *key.name == *name) {
            return Some(last);
        }
        let max_feeds = self.settings.max_feeds;
        let index = match self.find(kind, name) {
            Some(index) => index,
            None if kind == Kind::HostSource && !self.wants(kind, name) => return None,
            None if self.by_kind[kind as usize].by_name.len() < max_feeds => self.add(kind, name, now),
            None => {
                if !std::mem::replace(&mut self.by_kind[kind as usize].is_capped, true) {
                    notices.push_back(FeedNotice::Capped { tenant: Arc::clone(&self.name), kind, max_feeds });
                }
                return None;
            }
        };
        self.by_kind[kind as usize].last = index;
        Some(index)
    }

    pub(crate) fn forget(&mut self, index: usize) {
        let FeedKey { kind, name, .. } = self.slots.swap_remove(index).record.key;
        self.by_kind[kind as usize].by_name.remove(&name);
        self.by_kind[kind as usize].is_capped = false;
        if let Some(moved) = self.slots.get(index) {
            let FeedKey { kind, name, .. } = &moved.record.key;
            self.by_kind[*kind as usize].by_name.insert(Arc::clone(name), index);
            if moved.is_dirty {
                self.dirty.push(index);
            }
        }
    }

    /// The records that have changed, in the order of their keys.
    pub(crate) fn unsaved(&self) -> Vec<&FeedRecord> {
        // After `forget` or `restore`, `dirty` can hold indexes that are out of range, clean or repeated.
        let slots = self.dirty.iter().filter_map(|index| self.slots.get(*index)).filter(|slot| slot.is_dirty);
        let mut records: Vec<_> = slots.map(|slot| &slot.record).collect();
        records.sort_unstable_by_key(|record| (record.key.kind, &record.key.name));
        records.dedup_by(|a, b| std::ptr::eq(*a, *b));
        records
    }

    pub(crate) fn mark_saved(&mut self) {
        for index in self.dirty.drain(..) {
            if let Some(slot) = self.slots.get_mut(index) {
                slot.is_dirty = false;
                slot.record.set_rates_unsaved(false);
            }
        }
    }

    fn add(&mut self, kind: Kind, name: &str, now: Time) -> usize {
        let (policy, shared) = self.policies.resolve(&self.settings, kind, name);
        let key = FeedKey { tenant: Arc::clone(&self.name), kind, name: name.into() };
        let index = self.insert(FeedRecord::new(key, shared, now), policy);
        self.edit(index);
        self.inherit(index);
        index
    }

    fn insert(&mut self, record: FeedRecord, policy: u32) -> usize {
        self.by_kind[record.key.kind as usize].by_name.insert(Arc::clone(&record.key.name), self.slots.len());
        self.slots.push(Slot::new(record, policy));
        self.slots.len() - 1
    }
}
