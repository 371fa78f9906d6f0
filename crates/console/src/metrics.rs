//! `/metrics`, in Prometheus's text format. No label holds the name of a file that is read.

use std::fmt::{Display, Write};
use std::path::Path;

use fishweir_engine::{DestinationState, Health, RuleStatus, SafeguardStatus, TransferStatus};
use fishweir_entities::{FeedRow, State};
use fishweir_event::Timestamp;
use fishweir_store::{
    DestinationCounts, FeedFilter, Feeds, InputCounts, JobStatus, Jobs, Ledger, NodeStatus, Offsets, Outcome,
    StateReader,
};

use crate::api::feeds::count_states;
use crate::api::overview::Queue;
use crate::reply::{self, HttpError, Reply};

/// The most series of one metric. Senders choose the names of feeds, so there could be any number.
const MAX_SERIES: usize = 1000;

type Labels<'a> = Vec<(&'static str, &'a str)>;

fn seconds(time: Timestamp) -> u64 {
    time.since(Timestamp::default()).as_secs()
}

#[derive(Default)]
struct Exposition {
    text: String,
    omitted: usize,
}

impl Exposition {
    /// Adds a metric, which is a counter if its name ends in `_total`.
    fn family<'a>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels<'a>, impl Display)>,
    ) {
        let (mut series, text) = (series.into_iter(), &mut self.text);
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        // Writing to a string cannot fail.
        let _ = writeln!(text, "# HELP fishweir_{name} {help}\n# TYPE fishweir_{name} {kind}");
        for (labels, value) in series.by_ref().take(MAX_SERIES) {
            let escape = |value: &str| value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
            let labels: Vec<_> =
                labels.iter().map(|(key, value)| format!("{key}=\"{}\"", escape(value))).collect();
            let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
            let _ = writeln!(text, "fishweir_{name}{labels} {value}");
        }
        self.omitted += series.count();
    }

    fn single(&mut self, name: &str, help: &str, value: Option<impl Display>) {
        self.family(name, help, value.map(|value| (Vec::new(), value)));
    }

    /// An error has a series of its own, so that an alert stays the same alert when the error changes.
    fn health(&mut self, health: &Health) {
        let version = health.version.iter().map(|version| (vec![("version", version.as_str())], 1));
        self.family("build_info", "The version that runs the pipeline, or last ran it.", version);
        let reload = health.reload_failure.as_ref();
        self.single("reload_failed", "1 if the latest reload failed.", Some(u8::from(reload.is_some())));
        let error = reload.map(|it| (vec![("error", it.error.as_str())], 1));
        self.family("reload_error_info", "Why the latest reload failed.", error);

        let states = health.destinations.iter().flat_map(|(name, it)| {
            DestinationState::ALL.iter().map(move |state| {
                (
                    vec![("destination", name.as_str()), ("state", state.as_str())],
                    u8::from(*state == it.state),
                )
            })
        });
        self.family("destination_state", "1 for the state that it is in.", states);
        let since = health.failing().map(|(name, it)| (vec![("destination", name)], seconds(it.since)));
        self.family(
            "destination_down_since_timestamp_seconds",
            "When it began to fail, while it does.",
            since,
        );
        let errors =
            health.failing().map(|(name, it)| (vec![("destination", name), ("error", &it.error)], 1));
        self.family("destination_error_info", "Its latest error, while it fails.", errors);
    }

    fn ledger(&mut self, ledger: &Ledger) {
        let mut add = |name, help, value: fn(&InputCounts) -> u64| {
            let series = ledger.inputs.iter().map(|((reader, source), counts)| {
                (vec![("source", source.as_str()), ("reader", reader)], value(counts))
            });
            self.family(name, help, series);
        };
        add("source_events_total", "Events read.", |it| it.read);
        add("source_bytes_total", "Source bytes read.", |it| it.read_bytes);
        add("source_filtered_events_total", "Events that a rule removed.", |it| it.filtered);
        add("source_unparsed_events_total", "Events kept without fields.", |it| it.unparsed);
        add("source_dropped_events_total", "Events that a safeguard dropped.", |it| it.dropped);
        let help = "Bytes that went out of reach unread. It falls if they turn up.";
        add("source_lost_bytes", help, |it| it.lost_bytes.max(0).unsigned_abs());

        let mut add = |name, help, value: fn(&DestinationCounts) -> u64| {
            let all = ledger.destinations.iter();
            self.family(name, help, all.map(|(name, it)| (vec![("destination", name.as_str())], value(it))));
        };
        add("destination_delivered_events_total", "Events that it has.", |it| it.delivered);
        add("destination_dropped_events_total", "Events that it will never get.", |it| it.dropped);
        add("destination_queued_events", "Events that wait for it.", DestinationCounts::queued);
        self.single(
            "unrouted_events_total",
            "Events that no destination's route took.",
            Some(ledger.unrouted),
        );
    }

    /// A rule's number is no label, because it changes when another rule is put before it.
    fn rules(&mut self, rules: &[RuleStatus]) {
        let mut add = |name, help, value: fn(&RuleStatus) -> u64| {
            self.family(name, help, rules.iter().map(|it| (vec![("rule", it.id.as_str())], value(it))));
        };
        add("rule_number", "Its place among the rules, from 1.", |it| it.number as u64);
        add("rule_matched_events_total", "Events that it applied to.", |it| it.matched);
        add("rule_dropped_events_total", "Events that it dropped or left out of a sample.", |it| it.dropped);
        add("rule_unconverted_values_total", "Values that it could not convert.", |it| it.unconverted);
        add("rule_emitted_events_total", "Events that a transform added.", |it| it.emitted);
    }

    fn safeguards(&mut self, safeguards: &SafeguardStatus, queue: Option<&Queue>) {
        self.single("eps", "Events admitted a second, in the governor's last window.", Some(safeguards.eps));
        self.single("eps_threshold", "The governor's threshold.", safeguards.eps_threshold);
        let cores = |millicores| f64::from(millicores) / 1000.0;
        let help = "Processor time in use, in the governor's last window.";
        self.single("cpu_used_cores", help, safeguards.cpu.map(|cpu| cores(cpu.used_millicores)));
        let help = "The processor time to which a lasting flood is held.";
        self.single("cpu_share_cores", help, safeguards.cpu.map(|cpu| cores(cpu.share_millicores)));
        let governor = safeguards.governor.to_string();
        let states = ["normal", "watching", "limiting"]
            .map(|state| (vec![("state", state)], u8::from(state == governor)));
        self.family("governor_state", "1 for the state that the governor is in.", states);

        let mut add =
            |name, help, value: fn(&Queue) -> Option<u64>| self.single(name, help, queue.and_then(value));
        add("queue_size_bytes", "The size of the store.", |it| Some(it.size_bytes));
        add("queue_events", "The events in the store.", |it| Some(it.events));
        add("queue_limit_bytes", "The store's limit, if of size.", |it| it.limit_bytes);
        add("queue_limit_events", "The store's limit, if of events.", |it| it.limit_events);
        add("queue_full", "1 while the store is full.", |it| Some(it.shortage.is_some().into()));

        let mut add = |name, help, value: fn(&TransferStatus) -> u64| {
            let all = safeguards.transfer_caches.iter();
            self.family(name, help, all.map(|(name, it)| (vec![("destination", name.as_str())], value(it))));
        };
        add("transfer_cache_limit_events", "The most events that may wait for a destination.", |it| it.limit);
        add("transfer_cache_full", "1 while it has stopped ingestion.", |it| it.is_full.into());
    }

    fn nodes(&mut self, nodes: &[NodeStatus]) {
        let mut add = |name, help, value: fn(&NodeStatus) -> Option<u64>| {
            let series = nodes
                .iter()
                .filter_map(|it| Some((vec![("device", &*it.device), ("node", &*it.name)], value(it)?)));
            self.family(name, help, series);
        };
        let help = "1 while it is reachable, and 0 if the last attempt failed. Absent if that is not known.";
        add("node_up", help, |it| (it.reachable || it.error.is_some()).then_some(it.reachable.into()));
        let help = "Time since it was last read to its end. Absent while it is waiting for ingest.";
        add("node_lag_seconds", help, |it| it.lag_s);
        add("node_unread_bytes", "Bytes known and not yet read.", |it| Some(it.unread_bytes));
        add("node_files", "Files that have an offset.", |it| Some(it.files));
    }

    /// The label is not `job`, which Prometheus gives to every series that it scrapes.
    fn jobs(&mut self, jobs: &[JobStatus]) {
        let mut add = |name, help, value: fn(&JobStatus) -> Option<u64>| {
            let series = jobs.iter().filter_map(|it| Some((vec![("source", &*it.name)], value(it)?)));
            self.family(name, help, series);
        };
        add("job_running", "1 during a run.", |it| Some((it.outcome() == Some(Outcome::Running)).into()));
        add("job_failing", "1 if its latest run failed.", |it| {
            Some((it.outcome() == Some(Outcome::Failed)).into())
        });
        add("job_runs_total", "Runs begun.", |it| Some(it.record.runs));
        add("job_failures_total", "Runs that failed.", |it| Some(it.record.failures));
        add("job_skipped_firings_total", "Firings that led to no run.", |it| Some(it.record.totals.skipped));
        add("job_gaps_total", "Reports of records that went out of reach.", |it| Some(it.record.totals.gaps));
        add("job_dead_letters_total", "Records over the size limit.", |it| {
            Some(it.record.totals.dead_lettered)
        });
        add("job_last_success_timestamp_seconds", "When its last good run began.", |it| {
            it.record.last_success.map(seconds)
        });
        add("job_next_run_timestamp_seconds", "When it next runs.", |it| it.record.next_run.map(seconds));
    }

    /// `rows` are worst first, so any that are left out are the healthiest.
    fn feeds(&mut self, rows: &[FeedRow]) {
        let states = count_states(rows).into_iter().map(|(state, count)| (vec![("state", state)], count));
        self.family("feeds", "Feeds in each state.", states);
        let mut add = |name, help, value: fn(&FeedRow) -> u64| {
            let monitored = rows.iter().filter(|row| row.state != State::Disabled);
            self.family(name, help, monitored.map(|row| (feed_labels(row), value(row))));
        };
        add("feed_delay_seconds", "Time since its newest event.", |row| row.delay_s);
        add("feed_delay_limit_seconds", "The delay at which it is late.", |row| row.delay_limit_s);
        add("feed_latency_seconds", "How long its last event took to arrive.", |row| row.latency_s);
        add("feed_events_total", "Events counted.", |row| row.events);
        let alerts = rows.iter().filter(|row| row.ack.is_none() && row.part_of.is_none()).filter_map(|row| {
            let more = [
                ("state", row.state.as_str()),
                ("priority", row.priority.as_str()),
                ("reason", row.reason()?),
            ];
            Some(([feed_labels(row), more.into()].concat(), 1))
        });
        self.family(
            "feed_alert",
            "1 for an orange or red feed, unless it is acknowledged or another stands for it.",
            alerts,
        );
    }
}

fn feed_labels(row: &FeedRow) -> Labels<'_> {
    vec![("tenant", &*row.tenant), ("kind", row.kind.as_str()), ("feed", &*row.name)]
}

pub(crate) fn render(dir: &Path) -> Result<Reply, HttpError> {
    let (state, mut out) = (StateReader::open(dir)?, Exposition::default());
    let safeguards = SafeguardStatus::read(&state)?.unwrap_or_default();
    out.single("running", "1 while a pipeline has the state open.", Some(u8::from(state.is_running())));
    out.health(&Health::read(&state)?);
    out.ledger(&state.ledger()?);
    out.rules(&RuleStatus::read(&state)?);
    out.safeguards(&safeguards, Queue::read(&state, &safeguards)?.as_ref());
    out.nodes(&Offsets::open(dir)?.nodes()?);
    out.jobs(&Jobs::open(dir)?.list()?);
    out.feeds(&Feeds::open(dir)?.list(&FeedFilter::new())?);
    out.single("omitted_series", "Series left out, past the first 1,000 of a metric.", Some(out.omitted));
    Ok(reply::content("text/plain; version=0.0.4; charset=utf-8", out.text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_inside_their_labels_and_series_are_bounded() {
        let mut out = Exposition::default();
        out.family("x", "Help.", std::iter::repeat_n((vec![("feed", "a\"} 1\n\\")], 7), MAX_SERIES + 5));
        assert_eq!(out.text.lines().nth(2), Some(r#"fishweir_x{feed="a\"} 1\n\\"} 7"#));
        assert_eq!((out.text.lines().count(), out.omitted), (MAX_SERIES + 2, 5));
    }
}
