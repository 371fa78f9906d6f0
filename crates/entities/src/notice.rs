use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{FeedRow, Kind, Outage, Search, State, Time};

/// The most changes that one check of one tenant lists.
pub(crate) const LISTED_CHANGES: usize = 10_000;

/// Something for the operator to know. It displays as a sentence, with names escaped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FeedNotice {
    /// A feed's state changed, or a new feed is not green. Of the feeds in one [`Outage`], only one is
    /// announced. A check lists the worst 10,000 of each tenant.
    Changed(Box<Change>),
    /// More feeds changed state than a check lists. Each has the change in its own record.
    Unlisted {
        /// The state that they are now in.
        state: State,
        /// How many they are.
        feeds: usize,
    },
    /// A tenant has reached `max_feeds`. New feeds are not monitored, but their events are still ingested.
    Capped {
        /// The tenant.
        tenant: Arc<str>,
        /// The kind of feed.
        kind: Kind,
        /// Its cap.
        max_feeds: usize,
    },
    /// A search ended. This is for the log, unless it failed.
    Searched {
        /// What it asked.
        search: Box<Search>,
        /// How long it took.
        took: Duration,
        /// How many feeds it found and the newest event time among them, or why it failed.
        found: Result<(usize, Option<Time>), String>,
    },
}

impl fmt::Display for FeedNotice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Changed(change) => change.fmt(f),
            Self::Unlisted { state, feeds } => write!(f, "{feeds} more feeds are {state}"),
            Self::Capped { tenant, kind, max_feeds } => write!(
                f,
                "tenant {tenant:?} has {max_feeds} {kind} feeds and monitors no new ones: raise max_feeds, \
                 narrow its filter, or forget old feeds"
            ),
            Self::Searched { search, took, found } => {
                write!(f, "{search} took {} ms and ", took.as_millis())?;
                match found {
                    Ok((0, _)) => f.write_str("found nothing"),
                    Ok((_, None)) => f.write_str("found only data from the future"),
                    Ok((feeds, Some(newest))) => write!(f, "found events up to {newest} (feeds: {feeds})"),
                    Err(error) => write!(f, "failed: {}", error.escape_debug()),
                }
            }
        }
    }
}

/// A feed's change of state. It displays as a sentence, with names escaped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// When it was noticed.
    pub at: Time,
    /// The state that was last announced, unless the feed is new.
    pub from: Option<State>,
    /// The wider trouble that this change stands for, if there is any.
    pub outage: Option<Outage>,
    /// The feed's row at that time.
    #[serde(flatten)]
    pub row: FeedRow,
}

impl Change {
    /// The feed's [news](FeedRow::news), and that of its outage.
    pub fn news(&self) -> String {
        match &self.outage {
            Some(outage) => format!("{}; {outage}", self.row.news()),
            None => self.row.news(),
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is {}", self.row.key(), self.news())
    }
}

/// Collects the changes of one check in bounded memory, because after an outage every feed has one.
#[derive(Default)]
pub(crate) struct WorstChanges {
    listed: Vec<Change>,
    unlisted: BTreeMap<State, usize>,
}

impl WorstChanges {
    pub(crate) fn push(&mut self, change: Change) {
        self.listed.push(change);
        if self.listed.len() >= LISTED_CHANGES + LISTED_CHANGES / 2 {
            self.truncate();
        }
    }

    fn truncate(&mut self) {
        if self.listed.len() > LISTED_CHANGES {
            self.listed.select_nth_unstable_by(LISTED_CHANGES, |a, b| a.row.worst_first(&b.row));
            for change in self.listed.drain(LISTED_CHANGES..) {
                *self.unlisted.entry(change.row.state).or_default() += 1;
            }
        }
    }

    pub(crate) fn into_notices(mut self) -> impl Iterator<Item = FeedNotice> {
        self.truncate();
        let unlisted = self.unlisted.into_iter().map(|(state, feeds)| FeedNotice::Unlisted { state, feeds });
        self.listed.into_iter().map(|change| FeedNotice::Changed(Box::new(change))).chain(unlisted)
    }
}
