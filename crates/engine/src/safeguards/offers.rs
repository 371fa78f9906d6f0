//! Divides a batch by key and stream, so that a limit can drop the events of one and keep those of another.

use std::collections::HashMap;

use fishweir_conditions::Name;
use fishweir_event::{Batch, Event, Metadata};
use fishweir_governor::{Amount, Offer};

use super::key::{hash, key_of};

/// What each stream has in one batch. It keeps its memory for the next.
#[derive(Debug, Default)]
pub(super) struct Offers {
    /// Whether the source's stream ids tell its streams apart. A receiver's only say which thread decoded them.
    has_stream_ids: bool,
    pub(super) offers: Vec<Offer>,
    /// For each offer, the index of its first event, and how many it had before any limit.
    origins: Vec<(usize, u64)>,
    /// For each event, the index of its offer.
    offer_of: Vec<u32>,
    by_stream: HashMap<u64, u32>,
    /// For each of the batch's numbered metadata, a hash of its labels, and its key if they decide that.
    labels: Vec<(u64, Option<u64>)>,
}

impl Offers {
    pub(super) fn new(has_stream_ids: bool) -> Self {
        Self { has_stream_ids, ..Self::default() }
    }

    /// Makes an offer of each stream of `batch`, or of each `key` in each stream. Its size is that of its lines.
    pub(super) fn divide(&mut self, batch: &Batch, key: Option<&Name>) {
        self.offers.clear();
        self.origins.clear();
        self.offer_of.clear();
        self.by_stream.clear();
        self.labels.clear();
        let mut events = batch.events();
        for (number, run, entries) in batch.numbered_runs() {
            if number == self.labels.len() {
                let Metadata { host, source, sourcetype, index, .. } = &*run.metadata;
                let key = key.map_or(Some(0), |key| key.value_for_labels(&run.metadata).as_ref().map(key_of));
                self.labels.push((hash([host, source, sourcetype, index]), key));
            }
            let (labels, run_key) = self.labels[number];
            let stream = if self.has_stream_ids { hash((labels, run.stream.0)) } else { labels };
            let mut last = None;
            for event in events.by_ref().take(entries.len()) {
                let key = run_key.or_else(|| Some(key_of(&key?.value(&event)))).unwrap_or_default();
                let index = match last {
                    Some((last_key, index)) if last_key == key => index,
                    _ => self.index_of(key, stream ^ key),
                };
                last = Some((key, index));
                let amount = &mut self.offers[index as usize].amount;
                *amount = amount.plus(Amount::new(1, event.bytes().len() as u64 + 1));
                self.origins[index as usize].1 += 1;
                self.offer_of.push(index);
            }
        }
    }

    fn index_of(&mut self, key: u64, stream: u64) -> u32 {
        *self.by_stream.entry(stream).or_insert_with(|| {
            self.offers.push(Offer { key, stream, amount: Amount::NONE });
            self.origins.push((self.offer_of.len(), 0));
            self.offers.len() as u32 - 1
        })
    }

    /// Scales the sizes so that they add up to `bytes`, which is what the source read for them.
    pub(super) fn scale_to(&mut self, bytes: u64) {
        let total: u64 = self.offers.iter().map(|offer| offer.amount.bytes).sum();
        for Offer { amount, .. } in &mut self.offers {
            amount.bytes = (amount.bytes as f64 * bytes as f64 / total as f64).round() as u64;
        }
    }

    /// Each offer, with the index of its first event and whether a limit has lowered it.
    pub(super) fn outcomes(&self) -> impl Iterator<Item = (&Offer, usize, bool)> {
        let pairs = self.offers.iter().zip(&self.origins);
        pairs.map(|(offer, &(first, events))| (offer, first, offer.amount.events < events))
    }

    /// Keeps as many of each offer's first events as it still has.
    pub(super) fn keep(&mut self, batch: &mut Batch) {
        let mut indexes = self.offer_of.iter();
        batch.retain(|_: Event<'_>| {
            let Some(index) = indexes.next() else { return true };
            let left = &mut self.offers[*index as usize].amount.events;
            left.checked_sub(1).map(|fewer| *left = fewer).is_some()
        });
    }
}
