use std::path::Path;
use std::time::Duration;

use fishweir_event::StreamId;
use fishweir_store::{OffsetQuery, Offsets};
use serde::Deserialize;
use serde_json::json;

use super::Parameters;
use crate::reply::{self, HttpError, Reply};

const DEFAULT_WINDOW: Duration = Duration::from_hours(24);

pub(crate) fn list(dir: &Path, mut parameters: Parameters) -> Result<Reply, HttpError> {
    let mut query = OffsetQuery::default();
    query.device = parameters.take("device")?.unwrap_or_default();
    query.node = parameters.take("node")?;
    let ids = parameters.take::<String>("id")?;
    query.streams = ids.map(|ids| ids.split(',').map(stream).collect()).transpose()?;
    query.file = parameters.take("file")?.unwrap_or_default();
    (query.kind, query.status) = (parameters.take("type")?, parameters.take("status")?);
    query.window = match parameters.take::<String>("window")?.as_deref() {
        None => Some(DEFAULT_WINDOW),
        Some("all") => None,
        Some(text) => Some(humantime::parse_duration(text).map_err(|_| {
            HttpError::bad_request("window: expected `all`, or a duration such as 24h or 7d")
        })?),
    };
    query.sort = parameters.take("sort")?.unwrap_or_default();
    query.is_descending = parameters.take("reverse")?.unwrap_or(false);
    let (skip, limit) = parameters.finish_with_page()?;
    (query.skip, query.limit) = (skip, Some(limit));
    reply::json(&Offsets::open(dir)?.list(&query)?)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NodeRequest {
    node: String,
}

pub(crate) fn clear(dir: &Path, request: &NodeRequest) -> Result<Reply, HttpError> {
    reply::json(&json!({ "removed": Offsets::open(dir)?.clear(&request.node)? }))
}

pub(crate) fn preview_clear(dir: &Path, mut parameters: Parameters) -> Result<Reply, HttpError> {
    let name: String = parameters.require("node")?;
    parameters.finish()?;
    let offsets = Offsets::open(dir)?;
    reply::json(&json!({ "node": offsets.node(&name)?, "preview": offsets.preview_clear(&name)? }))
}

pub(crate) fn forget(dir: &Path, request: &NodeRequest) -> Result<Reply, HttpError> {
    reply::json(&json!({ "removed": Offsets::open(dir)?.forget(&request.node)? }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ResetRequest {
    id: String,
}

pub(crate) fn reset(dir: &Path, request: &ResetRequest) -> Result<Reply, HttpError> {
    let row = Offsets::open(dir)?.reset(stream(&request.id)?)?;
    reply::json(&json!({ "file": row.file, "status": row.status }))
}

pub(crate) fn preview_reset(dir: &Path, mut parameters: Parameters) -> Result<Reply, HttpError> {
    let id = stream(&parameters.require::<String>("id")?)?;
    parameters.finish()?;
    let offsets = Offsets::open(dir)?;
    let found = offsets.get(id)?;
    reply::json(&json!({ "covered": offsets.is_covered(&found.row)?, "row": found }))
}

fn stream(id: &str) -> Result<StreamId, HttpError> {
    let id = u64::from_str_radix(id, 16);
    id.map(StreamId).map_err(|_| HttpError::bad_request("id: expected the `id` of a row"))
}
