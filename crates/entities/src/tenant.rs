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
    /// The place of its policy among the tenant's.
    pub(crate) policy: u32,
    is_dirty: bool,
}

impl Slot {
    /// The record, which is at `place` and will be saved.
    #[inline]
    pub(crate) fn edit(&mut self, place: usize, dirty: &mut Vec<usize>) -> &mut FeedRecord {
        if !std::mem::replace(&mut self.is_dirty, true) {
            dirty.push(place);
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
    /// These three are by kind.
    places: [HashMap<Arc<str>, usize>; 2],
    last_place: [usize; 2],
    is_capped: [bool; 2],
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
            places: Default::default(),
            last_place: [0; 2],
            is_capped: [false; 2],
            settings,
        })
    }

    pub(crate) fn place(&self, kind: Kind, name: &str) -> Option<usize> {
        self.places[kind as usize].get(name).copied()
    }

    pub(crate) fn edit(&mut self, place: usize) -> &mut FeedRecord {
        self.slots[place].edit(place, &mut self.dirty)
    }

    /// Adds the declared feeds. Each must be one that the filter lets through.
    pub(crate) fn declare(&mut self, now: Time) -> Result<(), String> {
        let TenantSettings { declared_sources, declared_hosts, .. } = self.settings.clone();
        for (kind, names) in [(Kind::Source, declared_sources), (Kind::Host, declared_hosts)] {
            for name in names.iter().map(|name| bounded(name)) {
                if !self.policies.admits(kind, name) {
                    return Err(format!("its filter leaves out the declared {kind} {name:?}"));
                }
                if self.place(kind, name).is_none() {
                    self.add(kind, name, now);
                }
            }
        }
        Ok(())
    }

    /// Takes a saved record, under today's settings. The only feeds before it are the declared ones.
    /// Returns its key if it is no longer wanted.
    pub(crate) fn restore(&mut self, mut record: FeedRecord) -> Option<FeedKey> {
        let (kind, name) = (record.key.kind, Arc::clone(&record.key.name));
        let declared = self.place(kind, &name);
        if !self.policies.admits(kind, &name) || (declared.is_none() && record.last_arrival.is_none()) {
            return Some(record.key);
        }
        let (policy, shared) = self.policies.resolve(&self.settings, kind, &name);
        let has_changed = record.policy != shared;
        (record.policy, record.key.tenant) = (shared, Arc::clone(&self.name));
        let place = match declared {
            Some(place) => {
                self.slots[place] = Slot { record, policy, is_dirty: false };
                place
            }
            None => self.insert(record, policy),
        };
        if has_changed {
            self.edit(place);
        }
        None
    }

    /// Finds a feed, or adds it if the cap allows.
    pub(crate) fn discover(
        &mut self,
        kind: Kind,
        name: &str,
        now: Time,
        notices: &mut VecDeque<FeedNotice>,
    ) -> Option<usize> {
        let last = self.last_place[kind as usize];
        if self
            .slots
            .get(last)
            .is_some_and(|slot| slot.record.key.kind == kind && *slot.record.key.name == *name)
        {
            return Some(last);
        }
        let max_feeds = self.settings.max_feeds;
        let place = match self.place(kind, name) {
            Some(place) => place,
            None if self.places[kind as usize].len() < max_feeds => self.add(kind, name, now),
            None => {
                if !std::mem::replace(&mut self.is_capped[kind as usize], true) {
                    notices.push_back(FeedNotice::Capped { tenant: Arc::clone(&self.name), kind, max_feeds });
                }
                return None;
            }
        };
        self.last_place[kind as usize] = place;
        Some(place)
    }

    pub(crate) fn forget(&mut self, place: usize) {
        let FeedKey { kind, name, .. } = self.slots.swap_remove(place).record.key;
        self.places[kind as usize].remove(&name);
        self.is_capped[kind as usize] = false;
        if let Some(moved) = self.slots.get(place) {
            self.places[moved.record.key.kind as usize].insert(Arc::clone(&moved.record.key.name), place);
            if moved.is_dirty {
                self.dirty.push(place);
            }
        }
    }

    /// The records that have changed, in the order of their keys.
    pub(crate) fn unsaved(&self) -> Vec<&FeedRecord> {
        // Forgetting and restoring leave places here that are gone, clean or repeated.
        let slots = self.dirty.iter().filter_map(|place| self.slots.get(*place)).filter(|slot| slot.is_dirty);
        let mut records: Vec<_> = slots.map(|slot| &slot.record).collect();
        records.sort_unstable_by_key(|record| (record.key.kind, &record.key.name));
        records.dedup_by(|a, b| std::ptr::eq(*a, *b));
        records
    }

    pub(crate) fn mark_saved(&mut self) {
        for place in self.dirty.drain(..) {
            if let Some(slot) = self.slots.get_mut(place) {
                slot.is_dirty = false;
            }
        }
    }

    fn add(&mut self, kind: Kind, name: &str, now: Time) -> usize {
        let (policy, shared) = self.policies.resolve(&self.settings, kind, name);
        let key = FeedKey { tenant: Arc::clone(&self.name), kind, name: name.into() };
        let place = self.insert(FeedRecord::new(key, shared, now), policy);
        self.edit(place);
        place
    }

    fn insert(&mut self, record: FeedRecord, policy: u32) -> usize {
        self.places[record.key.kind as usize].insert(Arc::clone(&record.key.name), self.slots.len());
        self.slots.push(Slot { record, policy, is_dirty: false });
        self.slots.len() - 1
    }
}
