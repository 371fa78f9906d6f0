use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use fishweir_entities::{Ack, Action, FeedKey, FeedRow, Kind, State};
use fishweir_store::{Feed, FeedFilter, Feeds};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Parameters;
use crate::reply::{self, HttpError, Reply};

#[derive(Serialize)]
struct ListedFeed<'a> {
    #[serde(flatten)]
    row: &'a FeedRow,
    volume: [u64; 24],
    remarks: Vec<String>,
}

#[derive(Serialize)]
struct ShownFeed {
    #[serde(flatten)]
    feed: Feed,
    remarks: Vec<String>,
}

/// Its cause and whatever else is unusual, in words. The pages show an acknowledgement apart.
pub(crate) fn remarks(row: &FeedRow) -> Vec<String> {
    let mut row = row.clone();
    row.ack = None;
    row.remarks()
}

fn shown(feeds: &Feeds, name: &FeedName) -> Result<Reply, HttpError> {
    let feed = feeds.show(&name.key())?;
    reply::json(&ShownFeed { remarks: remarks(&feed.row), feed })
}

/// How many of `rows` are in each state.
pub(crate) fn count_states(rows: &[FeedRow]) -> BTreeMap<&'static str, usize> {
    let count = |state: &State| (state.as_str(), rows.iter().filter(|row| row.state == *state).count());
    State::ALL.iter().map(count).collect()
}

/// Delays change from one second to the next, so this orders feeds that are otherwise as bad by name.
pub(crate) fn hold_order(rows: &mut [FeedRow]) {
    let rank = |row: &FeedRow| (row.state, row.ack.is_none(), row.priority, row.part_of.is_none());
    for equals in rows.chunk_by_mut(|a, b| rank(a) == rank(b)) {
        equals.sort_by(|a, b| (&a.name, &a.tenant, a.kind).cmp(&(&b.name, &b.tenant, b.kind)));
    }
}

pub(crate) fn list(dir: &Path, mut parameters: Parameters) -> Result<Reply, HttpError> {
    let name = parameters.take::<String>("name")?.unwrap_or_default().trim().to_lowercase();
    let (kind, state) = (parameters.take::<Kind>("kind")?, parameters.take::<State>("state")?);
    let tenant = parameters.take::<String>("tenant")?;
    let (skip, limit) = parameters.finish_with_page()?;
    let feeds = Feeds::open(dir)?;
    let mut rows = feeds.list(&FeedFilter::new())?;
    let (total, states) = (rows.len(), count_states(&rows));
    let tenants: BTreeSet<_> = rows.iter().map(|row| row.tenant.to_string()).collect();
    let kinds: BTreeSet<_> = rows.iter().map(|row| row.kind.as_str()).collect();
    rows.retain(|row| {
        kind.is_none_or(|kind| kind == row.kind)
            && state.is_none_or(|state| state == row.state)
            && tenant.as_deref().is_none_or(|tenant| *tenant == *row.tenant)
            && (name.is_empty() || row.name.to_lowercase().contains(&name))
    });
    hold_order(&mut rows);
    let listed = rows
        .iter()
        .skip(skip)
        .take(limit)
        .map(|row| Ok(ListedFeed { row, volume: feeds.volume(&row.key())?, remarks: remarks(row) }));
    let listed = listed.collect::<Result<Vec<_>, HttpError>>()?;
    reply::json(
        &json!({ "rows": listed, "matched": rows.len(), "total": total, "states": states, "tenants": tenants, "kinds": kinds }),
    )
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct FeedName {
    tenant: Option<String>,
    kind: Kind,
    name: String,
}

impl FeedName {
    fn key(&self) -> FeedKey {
        FeedKey::new(self.tenant.as_deref().unwrap_or(FeedKey::DEFAULT_TENANT), self.kind, &self.name)
    }
}

pub(crate) fn show(dir: &Path, mut parameters: Parameters) -> Result<Reply, HttpError> {
    let kind = parameters.require("kind")?;
    let (tenant, name) = (parameters.take("tenant")?, parameters.take("name")?.unwrap_or_default());
    let feed = FeedName { tenant, kind, name };
    parameters.finish()?;
    shown(&Feeds::open(dir)?, &feed)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AckRequest {
    feed: FeedName,
    for_s: u64,
    #[serde(default)]
    note: String,
}

pub(crate) fn ack(dir: &Path, AckRequest { feed, for_s, note }: AckRequest) -> Result<Reply, HttpError> {
    if !(1..=Ack::LONGEST_S).contains(&for_s) {
        return Err(HttpError::bad_request("for_s: an acknowledgement lasts from a second to a year"));
    }
    let feeds = Feeds::open(dir)?;
    apply(&feeds, &feed, &Action::Ack(Ack { until: feeds.now().plus_s(for_s), note }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct UnackRequest {
    feed: FeedName,
}

pub(crate) fn unack(dir: &Path, request: &UnackRequest) -> Result<Reply, HttpError> {
    apply(&Feeds::open(dir)?, &request.feed, &Action::Unack)
}

fn apply(feeds: &Feeds, feed: &FeedName, action: &Action) -> Result<Reply, HttpError> {
    feeds.apply([feed.key()], action)?;
    shown(feeds, feed)
}
