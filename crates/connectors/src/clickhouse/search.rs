//! The feed monitor's searches, as SQL. Names are quoted, and every value is a parameter.

use std::ops::RangeInclusive;

use fishweir_entities::{
    FUTURE_TOLERANCE_S, FeedKey, Kind, Query, SearchError, Searcher, Summary, Time, Times,
};
use fishweir_event::Fault;

use super::Table;
use super::session::Session;
use super::table::quoted;
use crate::fault::misconfigured;

/// The most combinations of index, sourcetype and host that one search may find.
const ROW_LIMIT: usize = 1_000_000;
/// The years 1900 to 2255, which every precision of `DateTime64` can be compared with.
const SECONDS: RangeInclusive<i64> = -2_208_988_800..=9_000_000_000;
/// A feed's name of this length may have been truncated, so it cannot be matched exactly.
const CUT_NAME_BYTES: usize = 509;

/// Runs the searches of the feed trackers and the inspector against any table of events, whatever wrote it.
pub struct ClickHouseSearcher {
    table: Table,
    session: Session,
}

#[derive(Default)]
struct Parameters(Vec<(String, String)>);

impl Parameters {
    /// The placeholder for `value`.
    fn add(&mut self, sql_type: &str, value: impl ToString) -> String {
        let name = format!("p{}", self.0.len());
        let placeholder = format!("{{{name}:{sql_type}}}");
        self.0.push((name, value.to_string()));
        placeholder
    }

    /// The condition that `column` is within `range`, in a form that lets the server skip parts.
    fn within(&mut self, column: &str, range: &RangeInclusive<Time>) -> String {
        let [from, until] = [*range.start(), range.end().plus_s(1)]
            .map(|time| self.add("Int64", time.as_secs().clamp(*SECONDS.start(), *SECONDS.end())));
        format!("({column} >= toDateTime64({from}, 0, 'UTC') AND {column} < toDateTime64({until}, 0, 'UTC'))")
    }

    /// The SQL for the column or map key that `mapping` names, or for the constant `absent` if `mapping` is empty.
    fn label(&mut self, mapping: &str, absent: &str) -> String {
        match mapping.strip_suffix("']").and_then(|it| it.split_once("['")) {
            Some((map, key)) => format!("toString({}[{}])", quoted(map), self.add("String", key)),
            None if mapping.is_empty() => self.add("String", absent),
            None => format!("toString({})", quoted(mapping)),
        }
    }

    fn equals(&mut self, label: &str, value: &str) -> String {
        match value {
            "" => format!("ifNull({label}, '') = ''"),
            _ => format!("{label} = {}", self.add("String", value)),
        }
    }
}

impl ClickHouseSearcher {
    /// A searcher of `table`. It needs only the right to read it. Each search has a deadline of a minute.
    ///
    /// # Errors
    ///
    /// [`FaultKind::Config`](fishweir_event::FaultKind::Config), if the host or the TLS files cannot be used, or
    /// no column has the time.
    pub fn new(table: Table) -> Result<Self, Fault> {
        if table.columns.time.is_empty() {
            return Err(misconfigured("a search needs the column of the time"));
        }
        Ok(Self { session: Session::new(&table)?, table })
    }

    fn search(&self, feed: Option<&FeedKey>, query: &Query) -> Result<Vec<Summary<'static>>, SearchError> {
        let (columns, mut parameters) = (&self.table.columns, Parameters::default());
        let time = quoted(&columns.time);
        let arrival = if columns.received.is_empty() { time.clone() } else { quoted(&columns.received) };
        let index = parameters.label(&columns.index, "main");
        let sourcetype = parameters.label(&columns.sourcetype, &self.table.name);
        let host = parameters.label(&columns.host, "");

        let mut conditions =
            vec![parameters.within(&time, &query.event), parameters.within(&arrival, &query.arrival)];
        // A host's source is searched for by its source, and the other hosts are left out afterwards.
        let source = feed.and_then(FeedKey::parents).map(|[source, _]| source);
        match source.as_ref().or(feed).filter(|feed| feed.name.len() < CUT_NAME_BYTES) {
            Some(feed) if feed.kind == Kind::Host => conditions.push(parameters.equals(&host, &feed.name)),
            // Either half of `index:sourcetype` may have a colon of its own.
            Some(FeedKey { name, .. }) => {
                let splits = name.match_indices(':').map(|(at, _)| {
                    let first = parameters.equals(&index, &name[..at]);
                    format!("{first} AND {}", parameters.equals(&sourcetype, &name[at + 1..]))
                });
                conditions
                    .push(format!("({})", splits.chain(["0".to_owned()]).collect::<Vec<_>>().join(" OR ")));
            }
            None => {}
        }
        let counted = parameters.within(&arrival, &query.counted);
        let labels = format!("ifNull({index}, ''), ifNull({sourcetype}, ''), ifNull({host}, '')");
        let is_valid = format!("toInt64({time}) <= toInt64({arrival}) + {FUTURE_TOLERANCE_S}");
        let sql = format!(
            "SELECT {labels}, countIf({counted}), toInt64(min({time})), toInt64(max({time})), \
             countIf({is_valid}), toInt64(maxIf({time}, {is_valid})), toInt64(max({arrival})) \
             FROM {} WHERE {} GROUP BY {labels} LIMIT {}",
            self.table.sql(),
            conditions.join(" AND "),
            ROW_LIMIT + 1,
        );

        let place = self.table.url();
        let rows = self.session.select(&sql, &parameters.0).map_err(|fault| fault.at(&place).into_cause())?;
        if rows.len() > ROW_LIMIT {
            return Err(format!("{place}: over a million feeds were found; check `columns`").into());
        }
        let summaries = rows.into_iter().map(summary).collect::<Option<_>>();
        summaries.ok_or_else(|| format!("{place}: a time is neither a DateTime nor a DateTime64").into())
    }
}

fn summary(row: [String; 9]) -> Option<Summary<'static>> {
    let [index, sourcetype, host, count, oldest, newest, valid, newest_valid, arrival] = row;
    let time = |seconds: &str| seconds.parse().ok().map(Time::from_secs);
    let times = Times {
        count: count.parse().ok()?,
        oldest: time(&oldest)?,
        newest: time(&newest)?,
        newest_valid: time(&newest_valid).filter(|_| valid != "0"),
        arrival: time(&arrival)?,
    };
    Some(Summary::new(index, sourcetype, host, times))
}

impl Searcher for ClickHouseSearcher {
    fn search_range(&mut self, query: &Query) -> Result<Vec<Summary<'static>>, SearchError> {
        self.search(None, query)
    }

    fn search_feed(&mut self, feed: &FeedKey, query: &Query) -> Result<Vec<Summary<'static>>, SearchError> {
        let mut found = self.search(Some(feed), query)?;
        found.retain(|summary| feed.covers(&summary.index, &summary.sourcetype, &summary.host));
        Ok(found)
    }
}
