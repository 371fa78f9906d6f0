//! Turns changes of feeds' states into a readable number of notices.

use std::collections::BTreeMap;

use fishweir_entities::{Change, State};
use fishweir_event::{Notice, NoticeKind};

use super::FEEDS;

/// A notice for each of the first `limit` of `changes`, and one that counts the rest and the `unlisted`.
pub(super) fn of_changes(changes: &[Box<Change>], unlisted: &[(State, usize)], limit: usize) -> Vec<Notice> {
    // A count of one would say less than the change itself.
    let (listed, rest) = changes.split_at(if changes.len() <= limit + 1 { changes.len() } else { limit });
    let mut notices: Vec<_> = listed
        .iter()
        .map(|change| Notice::new(NoticeKind::Feed, change.row.key(), format!("now {}", change.news())))
        .collect();
    let mut counts = BTreeMap::<State, usize>::new();
    for (state, feeds) in rest.iter().map(|change| (change.row.state, 1)).chain(unlisted.iter().copied()) {
        *counts.entry(state).or_default() += feeds;
    }
    if !counts.is_empty() {
        let total: usize = counts.values().sum();
        let counts: Vec<_> = counts.iter().rev().map(|(state, count)| format!("{count} {state}")).collect();
        let message =
            format!("{total} more changed state ({}); `fishweir feeds` lists them", counts.join(", "));
        notices.push(Notice::new(NoticeKind::Feed, FEEDS, message));
    }
    notices
}
