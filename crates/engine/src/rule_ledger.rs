//! What each rule has counted, and how that is stored.

use std::collections::{BTreeMap, HashMap};

use fishweir_event::{Changes, codec};
use fishweir_rules::{RuleCounts, RuleIdentity, RuleSet, Transform};
use fishweir_store::{CommitGroup, SavedSource, StateError, StateReader};
use serde::Serialize;

/// The source under whose name the counts are saved. Each rule has a row, so a commit writes only those that changed.
pub(crate) const RULES: &str = "fishweir:rules";
/// The keys hold the version of the stored form.
const ORDER_KEY: &str = "order.1";
const COUNTS_PREFIX: &str = "counts.1:";
/// A removed rule keeps its counts in case it comes back, as after a failed reload, until there are more than this.
const MAX_REMOVED_RULES: usize = 1000;

/// Matched, dropped, unconverted and emitted.
type Counts = [u64; 4];

/// What one rule or transform has done, over every run that had it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RuleStatus {
    /// Its place among the rules, from 1. The transforms come last.
    pub number: usize,
    /// Its name, or else a hash of its settings. It stays the same when other rules are added, removed or moved.
    pub id: String,
    /// The names of its actions, such as `set` and `drop`. Their values are left out, since those can hold secrets.
    pub actions: Vec<String>,
    /// The events that it applied to. For a transform, those that it changed, dropped or emitted from.
    pub matched: u64,
    /// Those that it dropped, or left out of a sample.
    pub dropped: u64,
    /// The values that it could not convert, and left as they were.
    pub unconverted: u64,
    /// The events that a transform added. The ledger counts them as read.
    pub emitted: u64,
}

/// The stored list of rules: the id and the actions of each.
type Order = Vec<(String, Vec<String>)>;

impl RuleStatus {
    /// The committed counts of the rules of the latest run, in order, as another process sees them.
    ///
    /// # Errors
    ///
    /// If the state cannot be read.
    pub fn read(state: &StateReader) -> Result<Vec<Self>, StateError> {
        let saved = state.load_cursors(RULES)?;
        Ok(with_counts(saved_order(&saved), &mut saved_counts(&saved)))
    }
}

/// What some batches add to the counts, by the index of each rule that counted.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct RuleTally(BTreeMap<usize, Counts>);

impl RuleTally {
    pub(crate) fn add_counts(&mut self, counts: &[RuleCounts]) {
        counts.iter().enumerate().for_each(|(index, counts)| self.add_one(index, counts));
    }

    pub(crate) fn add_one(&mut self, index: usize, counts: &RuleCounts) {
        let counts = [counts.matched, counts.dropped, counts.unconverted, counts.emitted];
        self.extend((counts != Counts::default()).then_some((index, counts)));
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.extend(other.0);
    }

    fn extend(&mut self, counts: impl IntoIterator<Item = (usize, Counts)>) {
        for (index, added) in counts {
            let sum = self.0.entry(index).or_default();
            *sum = plus(*sum, added);
        }
    }

    /// An estimate, for a tree whose nodes are half full.
    pub(crate) fn memory_bytes(&self) -> usize {
        self.0.len().next_multiple_of(6) * 2 * size_of::<(usize, Counts)>()
    }
}

/// The committed counts of a run's rules.
#[derive(Default)]
pub(crate) struct RuleLedger(Vec<RuleStatus>);

impl RuleLedger {
    /// Finds the counts of `rules` in `saved`. If the last run had other rules, it adds the new list to `group`,
    /// and returns true.
    pub(crate) fn load(rules: &[RuleIdentity], saved: &SavedSource, group: &mut CommitGroup) -> (Self, bool) {
        let (order, mut removed) = (order_of(rules), saved_counts(saved));
        let ledger = Self(with_counts(order.clone(), &mut removed));
        let is_changed = order != saved_order(saved);
        if is_changed {
            let forgotten = removed.keys().filter(|_| removed.len() > MAX_REMOVED_RULES);
            let forgotten = forgotten.map(|id| (format!("{COUNTS_PREFIX}{id}"), None));
            save(forgotten.chain([(ORDER_KEY.to_owned(), codec::encode(&order).ok())]), group);
        }
        (ledger, is_changed)
    }

    pub(crate) fn rules(&self) -> &[RuleStatus] {
        &self.0
    }

    /// Adds the totals with `tally` to `group`. They are totals, so a commit that is repeated counts nothing twice.
    pub(crate) fn stage(&self, tally: &RuleTally, group: &mut CommitGroup) {
        let row = |(&index, &added): (&usize, _)| {
            let rule = self.0.get(index)?;
            Some((format!("{COUNTS_PREFIX}{}", rule.id), codec::encode(&total(rule, added)).ok()))
        };
        if !tally.0.is_empty() {
            save(tally.0.iter().filter_map(row), group);
        }
    }

    /// Call it once what was [staged](Self::stage) is committed, and before more is staged.
    pub(crate) fn committed(&mut self, tally: &RuleTally) {
        for (&index, &added) in &tally.0 {
            if let Some(rule) = self.0.get_mut(index) {
                [rule.matched, rule.dropped, rule.unconverted, rule.emitted] = total(rule, added);
            }
        }
    }
}

fn plus(a: Counts, b: Counts) -> Counts {
    std::array::from_fn(|at| a[at].saturating_add(b[at]))
}

fn total(rule: &RuleStatus, added: Counts) -> Counts {
    plus([rule.matched, rule.dropped, rule.unconverted, rule.emitted], added)
}

fn save(rows: impl Iterator<Item = (String, Option<Vec<u8>>)>, group: &mut CommitGroup) {
    let mut changes = Changes::default();
    changes.cursors.extend(rows);
    group.add(RULES, RULES, 0, &mut changes);
}

/// The rules and then the transforms, in the order in which they run.
pub(crate) fn identities(rules: Option<&RuleSet>, transforms: &[Transform]) -> Vec<RuleIdentity> {
    let rules = rules.into_iter().flat_map(RuleSet::identities).cloned();
    rules.chain(transforms.iter().map(Transform::identity)).collect()
}

fn order_of(rules: &[RuleIdentity]) -> Order {
    let describe = |it: &RuleIdentity| (it.id.clone(), it.actions.iter().map(ToString::to_string).collect());
    rules.iter().map(describe).collect()
}

/// A row that cannot be read counts as absent, because no event depends on it.
fn saved_order(saved: &SavedSource) -> Order {
    let row = saved.cursors.iter().find(|(key, _)| key == ORDER_KEY);
    row.and_then(|(_, value)| codec::decode(value).ok()).unwrap_or_default()
}

fn saved_counts(saved: &SavedSource) -> HashMap<&str, Counts> {
    let rows = saved.cursors.iter();
    rows.filter_map(|(key, value)| Some((key.strip_prefix(COUNTS_PREFIX)?, codec::decode(value).ok()?)))
        .collect()
}

/// Takes the counts of the rules in `order` out of `counts`.
fn with_counts(order: Order, counts: &mut HashMap<&str, Counts>) -> Vec<RuleStatus> {
    let status = |(number, (id, actions)): (usize, (String, _))| {
        let [matched, dropped, unconverted, emitted] = counts.remove(id.as_str()).unwrap_or_default();
        RuleStatus { number, id, actions, matched, dropped, unconverted, emitted }
    };
    (1..).zip(order).map(status).collect()
}

#[cfg(test)]
mod tests {
    use fishweir_event::Timestamp;
    use fishweir_store::MemoryState;

    use super::*;

    #[test]
    fn the_stored_form_is_stable_and_has_rows_only_for_rules_that_counted() {
        let rule: fishweir_rules::Rule =
            serde_json::from_str(r#"{"where": "status = 200", "drop": true}"#).unwrap();
        let rules = RuleSet::new(&[rule.clone(), rule]).unwrap();
        let (mut state, mut group) = (MemoryState::new().unwrap().open("state").unwrap(), CommitGroup::new());
        let (ledger, _) = RuleLedger::load(rules.identities(), &SavedSource::default(), &mut group);
        ledger.stage(&RuleTally([(1, [300, 2, 1, 4])].into()), &mut group);
        state.commit(&group, Timestamp::default()).unwrap();
        let golden: [(&str, &[u8]); 2] = [
            ("counts.1:8f760d99-2", b"\xfb\x2c\x01\x02\x01\x04"),
            ("order.1", b"\x02\x088f760d99\x01\x04drop\x0a8f760d99-2\x01\x04drop"),
        ];
        let saved = state.load(RULES).unwrap();
        assert_eq!(saved.cursors, golden.map(|(key, value)| (key.to_owned(), value.to_vec())));
        let (ledger, is_changed) = RuleLedger::load(rules.identities(), &saved, &mut group);
        assert_eq!((is_changed, ledger.0[0].matched, ledger.0[1].matched), (false, 0, 300));
    }
}
