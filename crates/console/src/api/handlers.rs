use std::collections::BTreeSet;
use std::path::Path;

use fishweir_entities::{Handler, Kind};
use fishweir_store::{Feeds, HandlerQuery};
use serde_json::json;

use super::Parameters;
use crate::reply::{self, HttpError, Reply};

pub(crate) fn list(dir: &Path, mut parameters: Parameters) -> Result<Reply, HttpError> {
    let name = parameters.take::<String>("name")?.unwrap_or_default().trim().to_lowercase();
    let (tenant, kind) = (parameters.take::<String>("tenant")?, parameters.take::<Kind>("kind")?);
    let handler = parameters.take::<Handler>("handler")?;
    let (skip, limit) = parameters.finish_with_page()?;
    let all = Feeds::open(dir)?.handler_events(&HandlerQuery::default())?;
    let tenants: BTreeSet<_> = all.iter().map(|it| &*it.feed.tenant).collect();
    let kinds: BTreeSet<_> = all.iter().map(|it| it.feed.kind.as_str()).collect();
    let matched = all.iter().filter(|it| {
        handler.is_none_or(|handler| handler == it.handler)
            && kind.is_none_or(|kind| kind == it.feed.kind)
            && tenant.as_deref().is_none_or(|tenant| *tenant == *it.feed.tenant)
            && (name.is_empty() || it.feed.name.to_lowercase().contains(&name))
    });
    let (count, rows): (_, Vec<_>) = (matched.clone().count(), matched.skip(skip).take(limit).collect());
    reply::json(
        &json!({ "rows": rows, "matched": count, "total": all.len(), "tenants": tenants, "kinds": kinds }),
    )
}
