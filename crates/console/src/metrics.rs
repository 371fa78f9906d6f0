//! `/metrics`, in Prometheus's text format. No label is a file's name.

use std::fmt::{Display, Write};
use std::path::Path;

use fishweir_engine::SafeguardStatus;
use fishweir_entities::{FeedRow, State};
use fishweir_event::Timestamp;
use fishweir_store::{
    DestinationCounts, FeedFilter, Feeds, InputCounts, JobStatus, Jobs, Ledger, NodeStatus, Offsets, Outcome,
    StateReader,
};

use crate::api::feeds::count_states;
use crate::api::overview::Queue;
use crate::reply::{self, Refusal, Reply};

/// The most series of one metric. Senders choose the names of feeds, so there could be any number.
const MAX_SERIES: usize = 1000;

type Labels<'a> = Vec<(&'static str, &'a str)>;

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

    fn ledger(&mut self, ledger: &Ledger) {
        let of_inputs = |value: fn(&InputCounts) -> u64| {
            ledger.inputs.iter().map(move |((reader, source), counts)| {
                (vec![("source", source.as_str()), ("reader", reader)], value(counts))
            })
        };
        self.family("source_events_total", "Events read.", of_inputs(|it| it.read));
        self.family("source_bytes_total", "Source bytes read.", of_inputs(|it| it.read_bytes));
        self.family(
            "source_filtered_events_total",
            "Events that a rule removed.",
            of_inputs(|it| it.filtered),
        );
        self.family(
            "source_unparsed_events_total",
            "Events kept without fields.",
            of_inputs(|it| it.unparsed),
        );
        self.family(
            "source_dropped_events_total",
            "Events that a safeguard dropped.",
            of_inputs(|it| it.dropped),
        );
        let lost = of_inputs(|it| it.lost_bytes.max(0).unsigned_abs());
        self.family(
            "source_lost_bytes",
            "Bytes that went out of reach unread. It falls if they turn up.",
            lost,
        );

        let of_each = |value: fn(&DestinationCounts) -> u64| {
            ledger
                .destinations
                .iter()
                .map(move |(name, counts)| (vec![("destination", name.as_str())], value(counts)))
        };
        self.family("destination_delivered_events_total", "Events that it has.", of_each(|it| it.delivered));
        self.family(
            "destination_dropped_events_total",
            "Events that it will never get.",
            of_each(|it| it.dropped),
        );
        self.family(
            "destination_queued_events",
            "Events that wait for it.",
            of_each(DestinationCounts::queued),
        );
    }

    fn safeguards(&mut self, safeguards: &SafeguardStatus, queue: Option<&Queue>) {
        self.single("eps", "Events admitted a second, in the governor's last window.", Some(safeguards.eps));
        self.single("eps_threshold", "The governor's threshold.", safeguards.eps_threshold);
        let governor = safeguards.governor.to_string();
        let states = ["normal", "watching", "limiting"]
            .map(|state| (vec![("state", state)], u8::from(state == governor)));
        self.family("governor_state", "1 for the state that the governor is in.", states);
        self.single("queue_size_bytes", "The size of the store.", queue.map(|it| it.size_bytes));
        self.single("queue_events", "The events in the store.", queue.map(|it| it.events));
        self.single(
            "queue_limit_bytes",
            "The store's limit, if of size.",
            queue.and_then(|it| it.limit_bytes),
        );
        self.single(
            "queue_limit_events",
            "The store's limit, if of events.",
            queue.and_then(|it| it.limit_events),
        );
        self.single(
            "queue_full",
            "1 while the store is full.",
            queue.map(|it| u8::from(it.shortage.is_some())),
        );
        let caches =
            || safeguards.transfer_caches.iter().map(|(name, it)| (vec![("destination", name.as_str())], it));
        let limits = caches().map(|(labels, it)| (labels, it.limit));
        self.family(
            "transfer_cache_limit_events",
            "The most events that may wait for a destination.",
            limits,
        );
        let full = caches().map(|(labels, it)| (labels, u8::from(it.is_full)));
        self.family("transfer_cache_full", "1 while it has stopped ingestion.", full);
    }

    fn nodes(&mut self, nodes: &[NodeStatus]) {
        let of_each = |value: fn(&NodeStatus) -> Option<u64>| {
            nodes
                .iter()
                .filter_map(move |it| Some((vec![("device", &*it.device), ("node", &*it.name)], value(it)?)))
        };
        self.family("node_up", "1 if its last attempt reached it.", of_each(|it| Some(it.reachable.into())));
        let help = "Time since it was last read to its end. Absent while it is waiting for ingest.";
        self.family("node_lag_seconds", help, of_each(|it| it.lag_s));
        self.family(
            "node_unread_bytes",
            "Bytes known and not yet read.",
            of_each(|it| Some(it.unread_bytes)),
        );
        self.family("node_files", "Files that have an offset.", of_each(|it| Some(it.files)));
    }

    /// The label is not `job`, which Prometheus gives to every series that it scrapes.
    fn jobs(&mut self, jobs: &[JobStatus]) {
        fn seconds(time: Option<Timestamp>) -> Option<u64> {
            time.map(|time| time.since(Timestamp::default()).as_secs())
        }
        let mut add = |name, help, value: fn(&JobStatus) -> Option<u64>| {
            self.family(
                name,
                help,
                jobs.iter().filter_map(|it| Some((vec![("source", &*it.name)], value(it)?))),
            );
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
            seconds(it.record.last_success)
        });
        add("job_next_run_timestamp_seconds", "When it next runs.", |it| seconds(it.record.next_run));
    }

    /// `rows` are worst first, so any that are left out are the healthiest.
    fn feeds(&mut self, rows: &[FeedRow]) {
        let states = count_states(rows).into_iter().map(|(state, count)| (vec![("state", state)], count));
        self.family("feeds", "Feeds in each state.", states);
        let of_each = |value: fn(&FeedRow) -> u64| {
            rows.iter().filter(|row| row.state != State::Disabled).map(move |row| {
                (
                    vec![("tenant", &*row.tenant), ("kind", row.kind.as_str()), ("feed", &*row.name)],
                    value(row),
                )
            })
        };
        self.family("feed_delay_seconds", "Time since its newest event.", of_each(|row| row.delay_s));
        self.family(
            "feed_delay_limit_seconds",
            "The delay at which it is late.",
            of_each(|row| row.delay_limit_s),
        );
        self.family(
            "feed_latency_seconds",
            "How long its last event took to arrive.",
            of_each(|row| row.latency_s),
        );
    }
}

pub(crate) fn render(dir: &Path) -> Result<Reply, Refusal> {
    let (state, mut out) = (StateReader::open(dir)?, Exposition::default());
    let safeguards = SafeguardStatus::read(&state)?.unwrap_or_default();
    out.single("running", "1 while a pipeline has the state open.", Some(u8::from(state.is_running())));
    out.ledger(&state.ledger()?);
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
