//! Changes of state as notices, few enough to read.

use fishweir_entities::{Change, State};
use fishweir_event::{Notice, NoticeKind};

use super::FEEDS;

/// A notice for each of the first `limit` of `changes`, and one that counts the rest.
pub(super) fn notices(changes: &[Box<Change>], limit: usize) -> Vec<Notice> {
    // A count of one would say less than the change itself.
    let (told, rest) = changes.split_at(if changes.len() <= limit + 1 { changes.len() } else { limit });
    let mut notices: Vec<_> = told
        .iter()
        .map(|change| Notice::new(NoticeKind::Feed, change.row.key(), format!("now {}", change.row.news())))
        .collect();
    let counts = State::ALL.iter().rev().filter_map(|state| {
        let count = rest.iter().filter(|change| change.row.state == *state).count();
        (count > 0).then(|| format!("{count} {state}"))
    });
    if !rest.is_empty() {
        let counts = counts.collect::<Vec<_>>().join(", ");
        let message = format!("{} more changed state ({counts}); `fishweir feeds` lists them", rest.len());
        notices.push(Notice::new(NoticeKind::Feed, FEEDS, message));
    }
    notices
}
