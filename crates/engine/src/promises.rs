//! Receipts that wait until the followers have delivered their events. Pure.

use std::collections::{BTreeSet, VecDeque};

use fishweir_event::Receipt;

/// Each follower that is awaited, with the number of stored events that it must have passed.
type Waits = Vec<(String, u64)>;

#[derive(Default)]
pub(crate) struct Promises {
    /// Oldest first.
    open: VecDeque<(Vec<Receipt>, Waits)>,
    ended: BTreeSet<String>,
}

/// Receipts call back, so they are told once no lock is held.
#[derive(Default)]
#[must_use]
pub(crate) struct Settled {
    kept: Vec<Receipt>,
    broken: Vec<Receipt>,
}

impl Settled {
    pub(crate) fn tell(self) {
        self.kept.into_iter().for_each(Receipt::commit);
        drop(self.broken);
    }
}

impl Promises {
    pub(crate) fn add(&mut self, receipts: Vec<Receipt>, waits: Waits) -> Settled {
        self.open.push_back((receipts, waits));
        self.settle()
    }

    pub(crate) fn delivered(&mut self, name: &str, events: u64) -> Settled {
        for (_, waits) in &mut self.open {
            waits.retain(|(follower, until)| follower != name || *until > events);
        }
        self.settle()
    }

    /// Hears that a follower delivers nothing more in this run.
    pub(crate) fn ended(&mut self, name: &str) -> Settled {
        self.ended.insert(name.to_owned());
        self.settle()
    }

    fn settle(&mut self) -> Settled {
        let mut settled = Settled::default();
        while let Some((receipts, waits)) = self.open.front_mut() {
            if waits.is_empty() {
                settled.kept.append(receipts);
            } else if waits.iter().any(|(name, _)| self.ended.contains(name)) {
                settled.broken.append(receipts);
            } else {
                break;
            }
            self.open.pop_front();
        }
        settled
    }
}
