use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::time::spell;
use crate::{Kind, Row, Search, State, Time};

/// Something for the operator to know. It displays as a sentence, with names escaped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// A feed's state changed, or a new feed is not green.
    Changed(Box<Change>),
    /// A tenant has begun to turn new feeds away. Their events are ingested all the same.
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

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Changed(change) => change.fmt(f),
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    /// When it was noticed.
    pub at: Time,
    /// The state before, unless the feed is new.
    pub from: Option<State>,
    /// The feed then.
    #[serde(flatten)]
    pub row: Row,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is {}", self.row.key(), self.row.news())
    }
}

impl Row {
    /// How it stands, in words such as `red: delay 5h; the producer is silent`.
    pub fn news(&self) -> String {
        let mut parts = vec![format!("{}: delay {}", self.state, spell(self.delay_s))];
        parts.extend(self.remarks());
        parts.join("; ")
    }

    /// What there is to say besides its state and delay, such as the cause.
    pub fn remarks(&self) -> Vec<String> {
        let is_slow = self.state == State::Orange && self.latency_s > self.latency_limit_s;
        let remarks = [
            is_slow.then(|| format!("latency {}", spell(self.latency_s))),
            self.cause.map(|cause| cause.to_string()),
            self.has_future_data.then(|| "it has data from the future".to_owned()),
            self.is_excused.then(|| "in maintenance or outside monitoring hours".to_owned()),
            self.ack.as_ref().map(|ack| format!("acknowledged until {}", ack.until)),
        ];
        remarks.into_iter().flatten().collect()
    }
}
