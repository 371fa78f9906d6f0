use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::time::spell;
use crate::{Kind, Row, Search, State, Time};

/// Something for the operator to know. It displays as a sentence, with names escaped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// A feed's state changed, or a new feed is not green.
    Changed {
        /// The state before, unless the feed is new.
        from: Option<State>,
        /// The feed now.
        row: Box<Row>,
    },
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
            Self::Changed { row, .. } => {
                write!(f, "{} is {}: delay {}", row.key(), row.state, spell(row.delay_s))?;
                if row.state == State::Orange && row.latency_s > row.latency_limit_s {
                    write!(f, "; latency {}", spell(row.latency_s))?;
                }
                if let Some(cause) = row.cause {
                    write!(f, "; {cause}")?;
                }
                let remarks = [
                    (row.has_future_data, "; it has data from the future"),
                    (row.is_excused, "; in maintenance or outside monitoring hours"),
                    (row.ack.is_some(), "; acknowledged"),
                ];
                remarks.iter().filter(|(applies, _)| *applies).try_for_each(|(_, remark)| f.write_str(remark))
            }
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
