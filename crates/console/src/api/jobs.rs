use std::path::Path;

use fishweir_store::Jobs;
use serde::Deserialize;
use serde_json::json;

use super::Parameters;
use crate::reply::{self, HttpError, Reply};

pub(crate) fn list(dir: &Path, mut parameters: Parameters) -> Result<Reply, HttpError> {
    let part = parameters.take::<String>("name")?.unwrap_or_default().to_lowercase();
    let (skip, limit) = parameters.finish_with_page()?;
    let all = Jobs::open(dir)?.list()?;
    let matched: Vec<_> = all.iter().filter(|job| job.name.to_lowercase().contains(&part)).collect();
    let rows: Vec<_> = matched.iter().skip(skip).take(limit).collect();
    reply::json(&json!({ "rows": rows, "matched": matched.len(), "total": all.len() }))
}

pub(crate) fn show(dir: &Path, mut parameters: Parameters) -> Result<Reply, HttpError> {
    let name: String = parameters.require("name")?;
    parameters.finish()?;
    let jobs = Jobs::open(dir)?;
    reply::json(&json!({ "job": jobs.get(&name)?, "history": jobs.history(&name)? }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RunRequest {
    name: String,
}

pub(crate) fn run(dir: &Path, request: &RunRequest) -> Result<Reply, HttpError> {
    Jobs::open(dir)?.request_run(&request.name)?;
    reply::json(&json!({ "requested": request.name }))
}
