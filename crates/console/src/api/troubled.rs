//! The feeds and jobs that need attention, for the Overview.

use std::path::Path;

use fishweir_entities::{FeedRow, State};
use fishweir_store::{Jobs, Outcome};
use serde_json::{Value, json};

use super::feeds::{hold_order, remarks};
use crate::reply::HttpError;

/// The rest are only counted, so that one outage does not bury the page.
const LISTED_FEEDS: usize = 5;

pub(super) fn list(dir: &Path, mut feeds: Vec<FeedRow>) -> Result<Value, HttpError> {
    feeds.retain(|row| matches!(row.state, State::Red | State::Orange) && row.ack.is_none());
    // One feed stands for all of an outage, as in its alert.
    feeds.retain(|row| row.part_of.is_none());
    hold_order(&mut feeds);
    let listed = feeds.iter().take(LISTED_FEEDS).map(|row| {
        json!({
            "tenant": row.tenant,
            "kind": row.kind,
            "name": row.name,
            "state": row.state,
            "delay_s": row.delay_s,
            "remarks": remarks(row),
        })
    });
    let mut jobs = Jobs::open(dir)?.list()?;
    jobs.retain(|job| job.retrying.is_some() || job.outcome() == Some(Outcome::Failed));
    Ok(json!({ "feeds": listed.collect::<Value>(), "feed_count": feeds.len(), "jobs": jobs }))
}
