//! One tenant's feeds, and which of them need saving.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use crate::key::bounded;
use crate::policy::Policies;
use crate::schedule::Schedule;
use crate::{FeedKey, FeedNotice, FeedRecord, Kind, TenantSettings, Time};

#[derive(Debug)]
pub(crate) struct Slot {
    pub(crate) record: FeedRecord,
    /// The index of its policy in [`Policies::all`].
    pub(crate) policy: u32,
    is_dirty: bool,
}

impl Slot {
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
    by_kind: [KindIndex; 2],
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
        if !self.policies.admits(kind, &name) || (declared.is_none() && record.last_arrival.is_none()) {
            return Some(record.key);
        }
        let (policy, shared) = self.policies.resolve(&self.settings, kind, &name);
        let has_changed = record.policy != shared;
        (record.policy, record.key.tenant) = (shared, Arc::clone(&self.name));
        let index = match declared {
            Some(index) => {
                self.slots[index] = Slot { record, policy, is_dirty: false };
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
            }
        }
    }

    fn add(&mut self, kind: Kind, name: &str, now: Time) -> usize {
        let (policy, shared) = self.policies.resolve(&self.settings, kind, name);
        let key = FeedKey { tenant: Arc::clone(&self.name), kind, name: name.into() };
        let index = self.insert(FeedRecord::new(key, shared, now), policy);
        self.edit(index);
        index
    }

    fn insert(&mut self, record: FeedRecord, policy: u32) -> usize {
        self.by_kind[record.key.kind as usize].by_name.insert(Arc::clone(&record.key.name), self.slots.len());
        self.slots.push(Slot { record, policy, is_dirty: false });
        self.slots.len() - 1
    }
}
