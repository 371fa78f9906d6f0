//! Platform metrics from Azure Monitor.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use fishweir_event::source::StopSignal;
use fishweir_event::{Fault, FaultKind, Metadata, NoticeKind};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::App;
use super::definitions::{Name, Query, is_chosen};
use super::replies::{error_code, read_time};
use crate::cloud::{Reply, Request, RequestError, Service, each_page, encode};
use crate::fault::temporary;
use crate::jobs::{Job, Metric, Output, Run, Window, Windows};

const RESOURCES_VERSION: &str = "2021-04-01";
const METRICS_VERSION: &str = "2024-02-01";
const METRICS_IN_A_REQUEST: usize = 20;
/// Unless told otherwise, the service gives only ten series of a metric.
const SERIES_LIMIT: usize = 10_000;
const REPLY_LIMIT_BYTES: u64 = 256 << 20;
const RETENTION: Duration = Duration::from_hours(93 * 24);

/// Reads the metrics of Azure resources, as [`Metric`] events.
#[non_exhaustive]
pub struct AzureMonitor {
    /// The ids of subscriptions, whose resources are listed at each run.
    pub subscriptions: Vec<String>,
    /// Reads only the listed resources in these groups. By default, those in every group.
    pub resource_groups: Vec<String>,
    /// Reads only the listed resources of these types, such as `Microsoft.Compute/virtualMachines`. By default, all.
    pub resource_types: Vec<String>,
    /// The ids of further resources, each beginning `/subscriptions/`.
    pub resources: Vec<String>,
    /// The names of the metrics to read. By default, all.
    pub metrics: Vec<String>,
    /// Some of `average`, `minimum`, `maximum`, `sum` and `count`. By default, and for a metric that has none of
    /// them, its primary one.
    pub statistics: Vec<String>,
    /// The time that a point covers: a minute by default. A metric that lacks this period uses its next longer one.
    pub period: Duration,
    /// Whether to read a series for each value of a metric's dimensions, and not one for them all. A metric that
    /// requires its dimensions is always split.
    pub split_dimensions: bool,
    /// How time is read: by default [`Windows::for_metrics`], with 93 days' retention. The step is a metric's period.
    pub windows: Windows,
    service: Service,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listing<T> {
    value: Vec<T>,
    next_link: Option<String>,
}

#[derive(Deserialize)]
struct Resource {
    id: String,
    /// Absent for one that the user named.
    #[serde(rename = "type")]
    kind: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Values {
    name: Name,
    unit: Option<String>,
    error_code: Option<String>,
    error_message: Option<String>,
    timeseries: Option<Vec<Series>>,
}

#[derive(Deserialize)]
struct Series {
    metadatavalues: Option<Vec<Dimension>>,
    data: Option<Vec<Map<String, Value>>>,
}

#[derive(Deserialize)]
struct Dimension {
    name: Name,
    value: Option<String>,
}

impl Resource {
    /// A request for one of the operations that Azure Monitor adds to every resource.
    fn insights_request(&self, operation: &str) -> Request {
        let segments = self.id.split('/').filter(|segment| !segment.is_empty());
        let path: String = segments.map(|segment| format!("/{}", encode(segment))).collect();
        Request::get(format!("{path}/providers/Microsoft.Insights/{operation}"))
            .query("api-version", METRICS_VERSION)
    }

    fn group(&self) -> &str {
        let mut segments = self.id.split('/').skip_while(|it| !it.eq_ignore_ascii_case("resourceGroups"));
        segments.nth(1).unwrap_or_default()
    }
}

/// Whether a refusal says that a type of resource has no metrics.
fn has_no_metrics(reply: &Reply) -> bool {
    error_code(reply) == "ResourceTypeNotSupported"
        || String::from_utf8_lossy(&reply.body).contains("is not a supported platform metric namespace")
}

impl AzureMonitor {
    /// Reads as `app`, which needs the role Monitoring Reader. Give it `subscriptions` or `resources`.
    ///
    /// # Errors
    ///
    /// [`FaultKind::Config`], if an endpoint or a TLS setting cannot be used.
    pub fn new(app: &App) -> Result<Self, Fault> {
        Ok(Self {
            subscriptions: Vec::new(),
            resource_groups: Vec::new(),
            resource_types: Vec::new(),
            resources: Vec::new(),
            metrics: Vec::new(),
            statistics: Vec::new(),
            period: Duration::from_mins(1),
            split_dimensions: false,
            windows: Windows { retention: Some(RETENTION), ..Windows::for_metrics() },
            service: app.service("https://management.azure.com")?.limit_bytes(REPLY_LIMIT_BYTES),
        })
    }

    /// Every item of a listing.
    fn list<T: DeserializeOwned>(&self, first: &Request, stop: &StopSignal) -> Result<Vec<T>, RequestError> {
        let mut items = Vec::new();
        each_page(|link| {
            let page: Listing<T> =
                self.service.send(&link.map_or_else(|| first.clone(), Request::get), stop)?.json()?;
            items.extend(page.value);
            Ok(page.next_link)
        })?;
        Ok(items)
    }

    fn resources_of(&self, subscription: &str, stop: &StopSignal) -> Result<Vec<Resource>, Fault> {
        let request = Request::get(format!("/subscriptions/{}/resources", encode(subscription)));
        let mut resources: Vec<Resource> =
            self.list(&request.query("api-version", RESOURCES_VERSION), stop)?;
        resources.retain(|it| {
            is_chosen(&self.resource_groups, it.group())
                && is_chosen(&self.resource_types, it.kind.as_deref().unwrap_or_default())
        });
        Ok(resources)
    }

    /// Returns whether the resource has any of the chosen metrics. `unsupported_types` caches the types of
    /// resource that have no metrics at all.
    fn read_resource(
        &self,
        resource: &Resource,
        unsupported_types: &Mutex<HashSet<String>>,
        out: &mut Output<'_>,
    ) -> Result<bool, Fault> {
        if resource.kind.as_ref().is_some_and(|kind| unsupported_types.lock().contains(kind)) {
            return Ok(false);
        }
        let run = out.run();
        let definitions = match self.list(&resource.insights_request("metricDefinitions"), run.stop()) {
            Ok(definitions) => definitions,
            Err(error) => match (error.reply(), &resource.kind) {
                (Some(reply), Some(kind)) if has_no_metrics(reply) => {
                    unsupported_types.lock().insert(kind.clone());
                    return Ok(false);
                }
                // It has been deleted since it was listed.
                (Some(reply), Some(_)) if reply.status == 404 => return Ok(false),
                _ => return Err(error.into()),
            },
        };
        let queries = self.queries(definitions);
        // Each query is a task of its own, so that one that fails does not hold up the others.
        let outcomes =
            queries.iter().map(|(query, names)| run.task(|out| self.read_query(resource, query, names, out)));
        outcomes.fold(Ok(()), Result::and).map(|()| !queries.is_empty())
    }

    fn read_query(
        &self,
        resource: &Resource,
        query: &Query,
        names: &[String],
        out: &mut Output<'_>,
    ) -> Result<(), Fault> {
        // Azure's ids come in any letter case, which changes from reply to reply.
        let id = resource.id.trim_end_matches('/').to_lowercase();
        out.begin(Metadata::new(id.rsplit('/').next().unwrap_or_default(), &id, "azure:monitor:metric"));
        let aggregation = query.statistics.iter().map(|(_, theirs)| *theirs).collect::<Vec<_>>().join(",");
        let mut request = resource.insights_request("metrics");
        request = request.query("interval", &query.interval).query("aggregation", &aggregation);
        if !query.namespace.is_empty() {
            request = request.query("metricnamespace", &query.namespace);
        }
        if !query.filter.is_empty() {
            request = request.query("$filter", &query.filter).query("top", SERIES_LIMIT);
        }
        let key = format!("{id} {} {} {aggregation} {}", query.namespace, query.interval, query.filter)
            .to_lowercase();
        Windows { step: query.period, ..self.windows.clone() }.read(key.trim_end(), out, |window, out| {
            self.read_window(&id, query, &request, names, window, out)
        })
    }

    /// A resource's definitions can name a metric that it does not have, and the service then refuses the whole
    /// request. So a refused request is halved until that metric is alone.
    fn read_window(
        &self,
        id: &str,
        query: &Query,
        request: &Request,
        names: &[String],
        window: &mut Window,
        out: &mut Output<'_>,
    ) -> Result<(), Fault> {
        let request = request.clone().query("timespan", format_args!("{}/{}", window.start(), window.end()));
        let mut pending: Vec<_> = names.chunks(METRICS_IN_A_REQUEST).rev().collect();
        let (mut outcome, mut refused) = (Ok(()), Vec::new());
        while let Some(some) = pending.pop() {
            // The service requires this escape for a comma within a name.
            let joined = some.iter().map(|name| name.replace(',', "%2")).collect::<Vec<_>>().join(",");
            match self.service.send(&request.clone().query("metricnames", joined), out.run().stop()) {
                Ok(reply) => {
                    for values in reply.json::<Listing<Values>>()?.value {
                        outcome = outcome.and(output(id, query, values, window, out));
                    }
                    window.checkpoint(out)?;
                }
                Err(RequestError::Refused(fault, reply)) if reply.status == 400 => match some {
                    [name] => refused.push(fault.at(name)),
                    _ => pending.extend(some.chunks(some.len().div_ceil(2))),
                },
                Err(error) => return Err(error.into()),
            }
        }
        // A refused metric is a gap, so that the others advance. If all were refused, the window is retried instead.
        let is_all = refused.len() == names.len();
        for fault in refused {
            if is_all {
                return Err(fault);
            }
            out.gap(id, format_args!("{} to {} is refused for {fault}", window.start(), window.end()));
        }
        outcome
    }
}

/// Outputs the new points of one metric. It fails if the metric should be asked for again.
fn output(
    id: &str,
    query: &Query,
    values: Values,
    window: &mut Window,
    out: &mut Output<'_>,
) -> Result<(), Fault> {
    let (name, all) = (values.name.value, values.timeseries.unwrap_or_default());
    if let Some(code) = values.error_code.filter(|code| code != "Success") {
        let message = format!("{name}: {code}: {}", values.error_message.unwrap_or_default());
        if !code.starts_with("Invalid") {
            return Err(temporary(message));
        }
        out.gap(id, format_args!("{} to {} is refused for {message}", window.start(), window.end()));
    } else if all.len() >= SERIES_LIMIT {
        out.gap(id, format_args!("{name} has over {SERIES_LIMIT} series, and the rest cannot be read"));
    }
    let metric =
        Metric::new(&query.namespace, name).unit(values.unit.unwrap_or_default()).period(query.period);
    for Series { metadatavalues, data } in all {
        let add =
            |metric: Metric, it: Dimension| metric.dimension(it.name.value, it.value.unwrap_or_default());
        let metric =
            metadatavalues.into_iter().flatten().fold(metric.clone(), add).dimension("resource_id", id);
        let with_statistic =
            |&(ours, theirs): &(&str, &'static str)| (metric.clone().statistic(ours), theirs);
        let metrics: Vec<_> = query.statistics.iter().map(with_statistic).collect();
        for point in data.into_iter().flatten() {
            let time = point.get("timeStamp").and_then(|time| read_time(time.as_str()?));
            let time = time.ok_or_else(|| temporary("a point has no time"))?;
            for (metric, word) in &metrics {
                // A period with no samples has only its time. It is not marked as seen, since samples may come later.
                if let Some(value) = point.get(*word).filter(|it| it.is_number())
                    && window.is_new(time, &metric.id())
                {
                    out.push_metric(metric, time, value.clone());
                }
            }
        }
    }
    Ok(())
}

impl Job for AzureMonitor {
    fn kind(&self) -> &str {
        "azure_monitor"
    }

    fn run(&self, run: &Run) -> Result<(), Fault> {
        let key = |resource: Resource| (resource.id.trim_end_matches('/').to_lowercase(), resource);
        let resources = Mutex::new(BTreeMap::new());
        let listed = run.each(&self.subscriptions, |subscription, _| {
            let found = self.resources_of(subscription, run.stop());
            let found = found.map_err(|fault| fault.at(format_args!("subscription {subscription}")))?;
            resources.lock().extend(found.into_iter().map(key));
            Ok(())
        });
        if listed.as_ref().is_err_and(|fault| fault.kind() != FaultKind::Temporary) {
            return listed;
        }
        let mut resources = resources.into_inner();
        resources.extend(self.resources.iter().map(|id| key(Resource { id: id.clone(), kind: None })));
        let (unsupported_types, has_metrics) = (Mutex::default(), Mutex::new(false));
        let read = run.each(resources.values(), |resource, out| {
            let has_some = self.read_resource(resource, &unsupported_types, out);
            *has_metrics.lock() |= has_some.map_err(|fault| fault.at(&resource.id))?;
            Ok(())
        });
        listed.and(read)?;
        if !has_metrics.into_inner() {
            let message =
                "none that it can see has any of the chosen metrics: check the names, and the app's role";
            return run.task(|out| {
                out.notice(NoticeKind::Failed, "resources", message);
                Ok(())
            });
        }
        self.windows.forget_stale(run)
    }
}
