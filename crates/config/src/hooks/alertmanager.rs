//! A hook that posts to version 2 of Alertmanager's API.
//!
//! Alertmanager knows an alert by its labels, and resolves it at the end time that it was last given. So each call
//! moves that time on for the alerts that are firing, and sets it to the present for those that no longer are.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fishweir_engine::{Alert, FiringHook, Topic};
use fishweir_entities::{State, Time};
use fishweir_event::{Fault, Timestamp};
use fishweir_files::volume::{Local, Volume};
use serde::Serialize;
use ureq::http::Uri;

use super::webhook::Webhook;
use crate::error::{Invalid, Result};

/// Several repeats can fail, or the pipeline can restart, before an alert resolves by itself.
const LIFETIME_S: u64 = 300;
const ALERTS_PER_REQUEST: usize = 500;
/// The labels that tell alerts apart, or that follow from them.
const OWN_LABELS: [&str; 6] = ["alertname", "kind", "name", "priority", "severity", "tenant"];

type Labels = BTreeMap<String, String>;

pub(super) struct Alertmanager {
    webhook: Webhook,
    labels: Labels,
    /// The alerts that Alertmanager may hold to be firing.
    sent: BTreeMap<Labels, Details>,
}

struct Details {
    annotations: Annotations,
    starts_at: Time,
    ends_at: Time,
}

#[derive(Serialize)]
struct Annotations {
    summary: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Posted<'a> {
    labels: &'a Labels,
    annotations: &'a Annotations,
    starts_at: Time,
    ends_at: Time,
}

pub(super) fn check_labels(labels: &Labels) -> Result<()> {
    labels.keys().try_for_each(|name| {
        let is_valid = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        match is_valid {
            false => {
                Err(Invalid::new(format!("{name:?} is no label: use letters, _, and digits after the first")))
            }
            true if OWN_LABELS.contains(&name.as_str()) => {
                Err(Invalid::new(format!("fishweir sets {name:?}")))
            }
            true => Ok(()),
        }
    })
}

/// Adds the API's path to the address of an Alertmanager, unless that ends with it already.
pub(super) fn api_url(url: Uri) -> Uri {
    const PATH: &str = "/api/v2/alerts";
    let base = url.path().trim_end_matches('/').trim_end_matches(PATH);
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    let path = format!("{base}{PATH}{query}");
    ureq::http::uri::Builder::from(url.clone()).path_and_query(path).build().unwrap_or(url)
}

impl Alertmanager {
    pub(super) fn new(webhook: Webhook, labels: &Labels) -> Self {
        let mut labels = labels.clone();
        let host = || Local::default().host().to_owned();
        labels.entry("instance".to_owned()).or_insert_with(host);
        Self { webhook, labels, sent: BTreeMap::new() }
    }

    fn labels_of(&self, alert: &Alert) -> Labels {
        let alert_name = match alert.topic() {
            Topic::Feed => "FishweirFeed",
            Topic::Destination => "FishweirDestination",
            Topic::Queue => "FishweirQueue",
            Topic::Loss => "FishweirLoss",
            Topic::Reload => "FishweirReload",
            _ => "Fishweir",
        };
        let severity = if alert.state() == State::Red { "critical" } else { "warning" };
        let mut own =
            vec![("alertname", alert_name), ("severity", severity), ("priority", alert.priority().as_str())];
        match alert {
            Alert::Feed(change) => {
                let row = &change.row;
                own.extend([("tenant", &*row.tenant), ("kind", row.kind.as_str()), ("name", &*row.name)]);
            }
            Alert::Pipeline(problem) => own.push(("name", &problem.name)),
            _ => {}
        }
        own.into_iter()
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .chain(self.labels.clone())
            .collect()
    }
}

impl FiringHook for Alertmanager {
    fn send(&mut self, firing: &[Alert], time_left: Duration) -> Result<(), Fault> {
        let (now, started) = (Time::from_nanos(Timestamp::now().as_nanos()), Instant::now());
        let mut ended = std::mem::take(&mut self.sent);
        for alert in firing {
            let (labels, annotations) =
                (self.labels_of(alert), Annotations { summary: super::chat_text(alert) });
            ended.remove(&labels);
            let (starts_at, ends_at) = (alert.at().min(now), now.plus_s(LIFETIME_S));
            self.sent.insert(labels, Details { annotations, starts_at, ends_at });
        }
        ended.retain(|_, details| details.ends_at > now);
        let firing = self.sent.iter().map(|(labels, it)| (labels, it, it.ends_at));
        // An end before the start is refused, and the clock may have been set back.
        let all = firing.chain(ended.iter().map(|(labels, it)| (labels, it, now.max(it.starts_at))));
        let posted: Vec<_> = all
            .map(|(labels, it, ends_at)| Posted {
                labels,
                annotations: &it.annotations,
                starts_at: it.starts_at,
                ends_at,
            })
            .collect();
        // All the requests share one timeout, so that a stop never waits for longer.
        let time_left = time_left.min(self.webhook.timeout);
        let result = posted.chunks(ALERTS_PER_REQUEST).try_for_each(|alerts| {
            self.webhook.post(&serde_json::to_vec(alerts)?, time_left.saturating_sub(started.elapsed()))
        });
        result.inspect_err(|_| self.sent.append(&mut ended))
    }

    fn name(&self) -> &str {
        &self.webhook.name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_of_the_api_is_added_once() {
        let full = "https://me:pw@am:9093/prefix/api/v2/alerts?x=1";
        for (given, wanted) in [
            ("http://am", "http://am/api/v2/alerts"),
            ("https://me:pw@am:9093/prefix/?x=1", full),
            (full, full),
        ] {
            assert_eq!(api_url(given.parse().unwrap()).to_string(), wanted);
        }
    }
}
