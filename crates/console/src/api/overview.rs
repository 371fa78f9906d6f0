use std::path::Path;
use std::time::Duration;

use fishweir_engine::{Health, SafeguardStatus};
use fishweir_event::{NoticeKind, Timestamp};
use fishweir_store::{
    FeedFilter, Feeds, Ledger, NOTICE_HISTORY, Offsets, StateError, StateReader, StoredNotice,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::feeds::count_states;
use super::troubled;
use crate::rates::Rates;
use crate::reply::{self, HttpError, Reply};

const NOTABLES: usize = 50;
/// A loss counts as present for as long as its alert does.
const RECENT_LOSS: Duration = Duration::from_mins(10);

/// What the store holds, against its limit.
#[derive(Default, Serialize)]
pub(crate) struct Queue {
    pub(crate) size_bytes: u64,
    pub(crate) events: u64,
    pub(crate) limit_bytes: Option<u64>,
    pub(crate) limit_events: Option<u64>,
    /// Why it is full, if it is.
    pub(crate) shortage: Option<String>,
}

impl Queue {
    /// `None` if events do not go through the store.
    pub(crate) fn read(
        state: &StateReader,
        safeguards: &SafeguardStatus,
    ) -> Result<Option<Self>, StateError> {
        let Some(limits) = &safeguards.queue else { return Ok(None) };
        let (events, size_bytes) = state.stored()?;
        Ok(Some(Self {
            size_bytes,
            events,
            limit_bytes: limits.limit_bytes,
            limit_events: limits.limit_events,
            shortage: limits.shortage.as_ref().map(ToString::to_string),
        }))
    }
}

pub(crate) fn show(dir: &Path, rates: &Rates) -> Result<Reply, HttpError> {
    let state = StateReader::open(dir)?;
    let (ledger, safeguards) = (state.ledger()?, SafeguardStatus::read(&state)?.unwrap_or_default());
    let health = Health::read(&state)?;
    let feeds = Feeds::open(dir)?.list(&FeedFilter::new())?;
    let notable = |StoredNotice { id, time, notice, .. }: &StoredNotice| {
        json!({
            "id": id,
            "time": time.to_string(),
            "kind": notice.kind.as_str(),
            "subject": notice.subject,
            "message": notice.message,
        })
    };
    let notices = state.notices(NOTICE_HISTORY)?;
    let loss = notices.iter().rfind(|it| it.notice.kind == NoticeKind::Lost);
    reply::json(&json!({
        "state": state.dir().to_string_lossy(),
        "running": state.is_running(),
        "version": health.version,
        "reload_failure": health.reload_failure,
        "recent_loss": loss.filter(|it| Timestamp::now().since(it.time) < RECENT_LOSS).map(notable),
        "eps": {
            "governor": safeguards.governor,
            "threshold": safeguards.eps_threshold,
            "is_automatic": safeguards.cpu.is_some(),
            "average": rates.average(),
            "samples": rates.samples(),
        },
        "queue": Queue::read(&state, &safeguards)?,
        "ledger": ledger.totals(),
        "sources": sources(&ledger, &safeguards),
        "destinations": destinations(&ledger, &safeguards, &health),
        "nodes": Offsets::open(dir)?.nodes()?,
        "feeds": count_states(&feeds),
        "troubled": troubled::list(dir, feeds)?,
        "notables": notices.iter().rev().take(NOTABLES).map(notable).collect::<Value>(),
    }))
}

fn sources(ledger: &Ledger, safeguards: &SafeguardStatus) -> Value {
    let held: Vec<_> =
        safeguards.inputs.iter().filter(|it| it.is_held).map(|it| (&it.source, &it.input)).collect();
    let sources = ledger.inputs.iter().map(|((source, input), counts)| {
        json!({
            "name": input,
            "reader": source,
            "read": counts.read,
            "filtered": counts.filtered,
            "dropped": counts.dropped,
            "read_bytes": counts.read_bytes,
            "lost_bytes": counts.lost_bytes,
            "is_held": held.contains(&(source, input)),
        })
    });
    sources.collect()
}

/// Lists the destinations in the ledger, and those of the last run that have had no events yet.
fn destinations(ledger: &Ledger, safeguards: &SafeguardStatus, health: &Health) -> Value {
    let mut all = ledger.destinations.clone();
    health.destinations.keys().for_each(|name| _ = all.entry(name.clone()).or_default());
    let destinations = all.iter().map(|(name, counts)| {
        let health = health.destination(name);
        json!({
            "name": name,
            "state": health.state,
            "failure": health.failure,
            "delivered": counts.delivered,
            "queued": counts.queued(),
            "dropped": counts.dropped,
            "transfer_cache": safeguards.transfer_caches.get(name),
        })
    });
    destinations.collect()
}
