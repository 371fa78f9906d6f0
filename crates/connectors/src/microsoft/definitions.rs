//! Works out from a resource's metric definitions which requests are needed. It does no I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

use super::AzureMonitor;

/// Each statistic's name in a metric event, and in Azure.
pub(super) const STATISTICS: [(&str, &str); 5] = [
    ("average", "average"),
    ("minimum", "minimum"),
    ("maximum", "maximum"),
    ("sum", "total"),
    ("count", "count"),
];

#[derive(Deserialize)]
pub(super) struct Name {
    pub(super) value: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Definition {
    name: Name,
    namespace: Option<String>,
    is_dimension_required: Option<bool>,
    primary_aggregation_type: Option<String>,
    supported_aggregation_types: Option<Vec<String>>,
    metric_availabilities: Option<Vec<Availability>>,
    dimensions: Option<Vec<Name>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Availability {
    time_grain: String,
}

/// What the metrics of one request must have in common.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Query {
    pub(super) namespace: String,
    pub(super) period: Duration,
    /// The period, as Azure spells it.
    pub(super) interval: String,
    pub(super) statistics: Vec<(&'static str, &'static str)>,
    /// A filter that splits the metrics by their dimensions. It is empty if they are not split.
    pub(super) filter: String,
}

/// Whether `word` is among `chosen` in any letter case, or nothing is chosen.
pub(super) fn is_chosen(chosen: &[String], word: &str) -> bool {
    chosen.is_empty() || chosen.iter().any(|it| it.eq_ignore_ascii_case(word))
}

/// A time grain, which is a whole number of one unit: `PT5M`, `PT1H` or `P1D`.
fn read_grain(text: &str) -> Option<Duration> {
    let units = [("PT", 'S', 1), ("PT", 'M', 60), ("PT", 'H', 3600), ("P", 'D', 86_400)];
    units.into_iter().find_map(|(prefix, unit, seconds)| {
        let count: u32 = text.strip_prefix(prefix)?.strip_suffix(unit)?.parse().ok()?;
        (count > 0).then(|| Duration::from_secs(u64::from(count) * seconds))
    })
}

impl AzureMonitor {
    /// The names of the chosen metrics, under the query that each needs.
    pub(super) fn queries(&self, definitions: Vec<Definition>) -> BTreeMap<Query, Vec<String>> {
        let mut queries = BTreeMap::<_, Vec<_>>::new();
        for definition in definitions.into_iter().filter(|it| is_chosen(&self.metrics, &it.name.value)) {
            queries.entry(self.query(&definition)).or_default().push(definition.name.value);
        }
        queries
    }

    fn query(&self, definition: &Definition) -> Query {
        let grains = definition.metric_availabilities.iter().flatten();
        let grains = grains.filter_map(|it| Some((read_grain(&it.time_grain)?, it.time_grain.as_str())));
        let nearest = grains.min_by_key(|(grain, _)| (*grain < self.period, grain.abs_diff(self.period)));
        let (period, interval) = nearest.unwrap_or((Duration::from_mins(1), "PT1M"));

        let supported = definition.supported_aggregation_types.as_deref().unwrap_or_default();
        let is_wanted = |(ours, theirs): &(&str, &str)| {
            !self.statistics.is_empty() && is_chosen(&self.statistics, ours) && is_chosen(supported, theirs)
        };
        let mut statistics: Vec<_> = STATISTICS.into_iter().filter(is_wanted).collect();
        if statistics.is_empty() {
            let primary = definition.primary_aggregation_type.as_deref().unwrap_or_default();
            let primary = STATISTICS.into_iter().find(|(_, theirs)| theirs.eq_ignore_ascii_case(primary));
            statistics.push(primary.unwrap_or(STATISTICS[0]));
        }

        let is_split = self.split_dimensions || definition.is_dimension_required == Some(true);
        let dimensions = definition.dimensions.iter().flatten().filter(|_| is_split);
        let mut terms: Vec<_> = dimensions.map(|name| format!("{} eq '*'", name.value)).collect();
        terms.sort();
        let namespace = definition.namespace.clone().unwrap_or_default();
        Query { namespace, period, interval: interval.to_owned(), statistics, filter: terms.join(" and ") }
    }
}
