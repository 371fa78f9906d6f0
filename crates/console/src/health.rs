//! `/healthz`. It needs no token, so it counts what is wrong, and gives no names, paths or errors.

use std::path::Path;

use fishweir_engine::{Health, SafeguardStatus};
use fishweir_store::{StateError, StateReader};
use hyper::StatusCode;
use serde_json::json;

use crate::reply::{self, HttpError, Reply};

/// A destination that is down and a failed reload still give 200. A supervisor restarts what fails this check, and
/// a load balancer turns its senders away. Neither mends a destination, and a bad config would not start again.
pub(crate) fn check(dir: &Path) -> Result<Reply, HttpError> {
    let unhealthy = |why| HttpError::new(StatusCode::SERVICE_UNAVAILABLE, why);
    let read = || {
        let state = StateReader::open(dir)?;
        // Reading the marks shows whether the database is damaged.
        state.marks()?;
        Ok::<_, StateError>((SafeguardStatus::read(&state)?, Health::read(&state)?, state.is_running()))
    };
    let (safeguards, health, is_running) = read().map_err(|_| unhealthy("the state cannot be read"))?;
    if safeguards.as_ref().and_then(SafeguardStatus::store_shortage).is_some() {
        return Err(unhealthy("the store is full"));
    }
    let (down, has_reload_failed) = (health.failing().count(), health.reload_failure.is_some());
    reply::json(&json!({
        "status": if down > 0 || has_reload_failed { "degraded" } else { "ok" },
        "running": is_running,
        "version": health.version,
        "destinations_down": down,
        "down_since": health.failing().map(|(_, it)| it.since).min().map(|since| since.to_string()),
        "reload_failed": has_reload_failed,
    }))
}
