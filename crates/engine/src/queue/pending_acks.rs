//! Holds receipts until the destinations have their events.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use fishweir_event::{Receipt, Verdict};
use parking_lot::Mutex;

/// Each destination that is awaited, with the number of stored events that it must have passed.
type Waits = Vec<(String, u64)>;

#[derive(Default)]
pub(crate) struct PendingAcks {
    /// Oldest first.
    waiting: VecDeque<(Vec<Receipt>, Waits)>,
    ended: BTreeSet<String>,
}

/// A receipt runs its sender's callback, so `notify` must be called with no lock held.
#[derive(Default)]
#[must_use]
pub(crate) struct Resolved {
    delivered: Vec<Receipt>,
    failed: Vec<Receipt>,
}

impl Resolved {
    pub(crate) fn notify(self) {
        self.delivered.into_iter().for_each(Receipt::commit);
        drop(self.failed);
    }
}

/// Makes receipts for each of several logs. `receipts` are committed once all of those are, and fail if any does.
pub(crate) fn split_receipts(receipts: Vec<Receipt>, logs: usize) -> Vec<Vec<Receipt>> {
    if logs == 1 {
        return vec![receipts];
    }
    let shared = Arc::new(Mutex::new((logs, receipts)));
    let for_log = |shared: Arc<Mutex<(usize, Vec<Receipt>)>>| {
        vec![Receipt::new(move |verdict| {
            let mut resolved = Resolved::default();
            {
                let (awaited, receipts) = &mut *shared.lock();
                *awaited -= 1;
                match verdict {
                    Verdict::Committed if *awaited > 0 => {}
                    Verdict::Committed => resolved.delivered.append(receipts),
                    _ => resolved.failed.append(receipts),
                }
            }
            resolved.notify();
        })]
    };
    std::iter::repeat_n(shared, logs).map(for_log).collect()
}

impl PendingAcks {
    pub(crate) fn add(&mut self, receipts: Vec<Receipt>, waits: Waits) -> Resolved {
        self.waiting.push_back((receipts, waits));
        self.resolve()
    }

    pub(crate) fn delivered(&mut self, name: &str, events: u64) -> Resolved {
        for (_, waits) in &mut self.waiting {
            waits.retain(|(destination, until)| destination != name || *until > events);
        }
        self.resolve()
    }

    /// Records that a destination delivers nothing more in this run.
    pub(crate) fn ended(&mut self, name: &str) -> Resolved {
        self.ended.insert(name.to_owned());
        self.resolve()
    }

    fn resolve(&mut self) -> Resolved {
        let mut resolved = Resolved::default();
        while let Some((receipts, waits)) = self.waiting.front_mut() {
            if waits.is_empty() {
                resolved.delivered.append(receipts);
            } else if waits.iter().any(|(name, _)| self.ended.contains(name)) {
                resolved.failed.append(receipts);
            } else {
                break;
            }
            self.waiting.pop_front();
        }
        resolved
    }
}
