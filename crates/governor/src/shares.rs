//! Max-min fair shares of one rate.
//!
//! Admitted events become their collector's debt, and the rate pays off all debts evenly, so what one
//! collector does not need goes to the others. A collector is allowed what it may still borrow: a credit
//! of its own, which no flood can touch, or up to as much as is left of a common pool.

use std::time::Duration;

/// How often debts are paid. Shorter steps would only make batches smaller.
pub(crate) const STEP: Duration = Duration::from_millis(50);
/// With less, a collector could not borrow a whole event before its debt ran out, and would lose its turn.
const MIN_CREDIT_EVENTS: f64 = 2.0;

#[derive(Debug, Default)]
pub(crate) struct Shares {
    eps: f64,
    debts: Vec<f64>,
    total_debt: f64,
    paid_at: Duration,
    sorted: Vec<f64>,
}

impl Shares {
    pub(crate) fn add_collector(&mut self) {
        self.debts.push(0.0);
    }

    pub(crate) fn restart(&mut self, eps: u64, now: Duration) {
        self.debts.fill(0.0);
        (self.eps, self.total_debt, self.paid_at) = (eps as f64, 0.0, now);
    }

    pub(crate) fn next_payment(&self) -> Duration {
        self.paid_at.saturating_add(STEP)
    }

    /// The events a second that each collector gets if all want more.
    pub(crate) fn equal_share(&self) -> f64 {
        self.eps / self.debts.len() as f64
    }

    /// What `collector` may take, with a credit of `credit_s` seconds of an equal share.
    pub(crate) fn room(&self, collector: usize, credit_s: f64) -> u64 {
        let debt = self.debts[collector];
        let own = (self.equal_share() * credit_s).max(MIN_CREDIT_EVENTS) - debt;
        // Halved, since what it takes both adds to its debt and shrinks the pool.
        let pooled = (self.eps - self.total_debt - debt) / 2.0;
        own.max(pooled) as u64
    }

    pub(crate) fn borrow(&mut self, collector: usize, events: u64) {
        self.debts[collector] += events as f64;
        self.total_debt += events as f64;
    }

    pub(crate) fn pay(&mut self, now: Duration) {
        let mut budget = self.eps * now.saturating_sub(self.paid_at).as_secs_f64();
        self.paid_at = now;
        self.sorted.clear();
        self.sorted.extend(self.debts.iter().filter(|debt| **debt > 0.0));
        self.sorted.sort_unstable_by(f64::total_cmp);
        let mut payment = f64::INFINITY;
        for (cleared, debt) in self.sorted.iter().enumerate() {
            let even = budget / (self.sorted.len() - cleared) as f64;
            if *debt > even {
                payment = even;
                break;
            }
            budget -= debt;
        }
        self.debts.iter_mut().for_each(|debt| *debt = (*debt - payment).max(0.0));
        self.total_debt = self.debts.iter().sum();
    }
}
