use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use fishweir::store::{
    DestinationCounts, InputCounts, Jobs, Ledger, NOTICE_HISTORY, NodeStatus, Offsets, StateReader,
    StoredNotice,
};
use fishweir::{Failure, Feeds, Health, NoticeKind, RuleStatus};
use indicatif::HumanDuration;
use serde_json::{Value, json};

use crate::args::StateArgs;
use crate::exit::Exit;
use crate::output::Column::{Left, Right};
use crate::output::text::{count, local_time, size};
use crate::output::{Out, Safeguards, Table};

/// Show what became of every event, over all runs, and how the destinations and safeguards stand
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  fishweir status\n  fishweir status --json --state /var/lib/fishweir")]
pub(crate) struct Status {
    #[command(flatten)]
    state: StateArgs,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Status {
    pub(super) fn run(self) -> Result<Exit> {
        let state = self.state.reader()?;
        let ledger = state.ledger()?;
        let health = Health::read(&state)?;
        let safeguards = Safeguards::read(&state)?;
        let last_error =
            state.notices(NOTICE_HISTORY)?.into_iter().rfind(|it| it.notice.kind >= NoticeKind::Failed);
        let nodes = Offsets::open(state.dir())?.nodes()?;
        let jobs = Jobs::open(state.dir())?.list()?;
        let rules = RuleStatus::read(&state)?;
        let feeds = Feeds::open(state.dir())?.count()?;
        Out::print(|out| {
            if self.json {
                let mut object = object(&state, &ledger, &health, &nodes, last_error.as_ref());
                object["safeguards"] = safeguards.object(&ledger);
                object["jobs"] = json!(jobs);
                object["rules"] = json!(rules);
                object["feeds"] = json!(feeds);
                return out.json(&object);
            }
            let tables = [
                overview(&state, &ledger, &health, last_error.as_ref()),
                sources(&ledger),
                rule_table(&rules),
                destinations(&ledger, &health),
                node_table(&nodes),
                super::jobs::table(&jobs),
                super::feeds::count_table(&feeds),
                safeguards.table(&ledger),
            ];
            for (index, table) in tables.iter().filter(|table| !table.is_empty()).enumerate() {
                if index > 0 {
                    out.line("")?;
                }
                out.table(table)?;
            }
            Ok(())
        })?;
        Ok(Exit::done_if(!safeguards.is_store_full()))
    }
}

/// The events that were passed on to the routes and destinations.
fn accepted(counts: &InputCounts) -> u64 {
    counts.read.saturating_sub(counts.filtered + counts.dropped)
}

/// The destinations in the ledger, and those that have had no events yet.
fn all_destinations(ledger: &Ledger, health: &Health) -> BTreeMap<String, DestinationCounts> {
    let mut all = ledger.destinations.clone();
    health.destinations.keys().for_each(|name| _ = all.entry(name.clone()).or_default());
    all
}

fn object(
    state: &StateReader,
    ledger: &Ledger,
    health: &Health,
    nodes: &[NodeStatus],
    last_error: Option<&StoredNotice>,
) -> Value {
    let totals = ledger.totals();
    let sources = ledger.inputs.iter().map(|((source, input), counts)| {
        json!({
            "name": input,
            "reader": source,
            "read": counts.read,
            "accepted": accepted(counts),
            "filtered": counts.filtered,
            "unparsed": counts.unparsed,
            "dropped": counts.dropped,
            "read_bytes": counts.read_bytes,
            "lost_bytes": counts.lost_bytes,
        })
    });
    let destinations = all_destinations(ledger, health).into_iter().map(|(name, counts)| {
        let health = health.destination(&name);
        json!({
            "name": name,
            "state": health.state,
            "failure": health.failure,
            "accepted": counts.accepted,
            "delivered": counts.delivered,
            "queued": counts.queued(),
            "dropped": counts.dropped,
        })
    });
    let last_error = last_error.map(|StoredNotice { time, notice, .. }| {
        json!({ "time": time.to_string(), "subject": notice.subject, "message": notice.message })
    });
    json!({
        "state": state.dir().to_string_lossy(),
        "running": state.is_running(),
        "version": health.version,
        "reload_failure": health.reload_failure,
        "read": totals.read,
        "delivered": totals.delivered,
        "queued": totals.queued,
        "dropped": totals.dropped,
        "filtered": totals.filtered,
        "unrouted": totals.unrouted,
        "unparsed": totals.unparsed,
        "read_bytes": totals.read_bytes,
        "lost_bytes": totals.lost_bytes,
        "sources": sources.collect::<Value>(),
        "destinations": destinations.collect::<Value>(),
        "nodes": nodes,
        "last_error": last_error,
    })
}

fn overview(
    state: &StateReader,
    ledger: &Ledger,
    health: &Health,
    last_error: Option<&StoredNotice>,
) -> Table {
    let totals = ledger.totals();
    let mut table = Table::new(&[Left(""), Left("")]);
    table.row(&[&"state", &state.dir().display()]);
    table.row(&[&"pipeline", &if state.is_running() { "running" } else { "not running" }]);
    if let Some(version) = &health.version {
        table.row(&[&"version", version]);
    }
    for (name, Failure { since, error, .. }) in health.failing() {
        let state = health.destination(name).state;
        table.row(&[&state, &format_args!("{name} since {}: {error}", local_time(*since))]);
    }
    if let Some(Failure { since, error, .. }) = &health.reload_failure {
        table.row(&[&"not reloaded", &format_args!("{}  {error}", local_time(*since))]);
    }
    table.row(&[&"read", &format_args!("{} ({})", count(totals.read, "event"), size(totals.read_bytes))]);
    table.row(&[&"delivered", &count(totals.delivered, "event")]);
    table.row(&[&"queued", &count(totals.queued, "event")]);
    table.row(&[&"dropped", &count(totals.dropped, "event")]);
    table.row(&[&"filtered", &count(totals.filtered, "event")]);
    if totals.unrouted > 0 {
        table.row(&[&"unrouted", &count(totals.unrouted, "event")]);
    }
    table.row(&[&"lost", &count(totals.lost_bytes, "byte")]);
    if let Some(StoredNotice { time, notice, .. }) = last_error {
        table.row(&[&"last error", &format_args!("{}  {notice}", local_time(*time))]);
    }
    table
}

fn sources(ledger: &Ledger) -> Table {
    let counts =
        ["READ", "ACCEPTED", "FILTERED", "UNPARSED", "DROPPED", "READ BYTES", "LOST BYTES"].map(Right);
    let mut table = Table::new(&[&[Left("SOURCE")], &counts[..]].concat());
    for ((_, name), it) in &ledger.inputs {
        table.row(&[
            name,
            &it.read,
            &accepted(it),
            &it.filtered,
            &it.unparsed,
            &it.dropped,
            &it.read_bytes,
            &it.lost_bytes,
        ]);
    }
    table
}

fn rule_table(rules: &[RuleStatus]) -> Table {
    let counts = ["MATCHED", "DROPPED", "UNCONVERTED", "EMITTED"].map(Right);
    // Only a program's own transform can emit.
    let hidden = usize::from(rules.iter().all(|it| it.emitted == 0));
    let counts = &counts[..counts.len() - hidden];
    let mut table = Table::new(&[&["RULE", "ID", "ACTIONS"].map(Left)[..], counts].concat());
    for it in rules {
        let actions = it.actions.join(", ");
        let cells: [&dyn std::fmt::Display; _] =
            [&it.number, &it.id, &actions, &it.matched, &it.dropped, &it.unconverted, &it.emitted];
        table.row(&cells[..cells.len() - hidden]);
    }
    table
}

fn destinations(ledger: &Ledger, health: &Health) -> Table {
    let mut table = Table::new(&[
        Left("DESTINATION"),
        Right("ACCEPTED"),
        Right("DELIVERED"),
        Right("QUEUED"),
        Right("DROPPED"),
        Left("STATE"),
    ]);
    for (name, it) in &all_destinations(ledger, health) {
        let state = health.destination(name).state;
        table.row(&[name, &it.accepted, &it.delivered, &it.queued(), &it.dropped, &state]);
    }
    table
}

fn node_table(nodes: &[NodeStatus]) -> Table {
    let mut table = Table::new(&[
        Left("NODE"),
        Left("DEVICE"),
        Left("REACHABLE"),
        Left("LAST SYNC"),
        Right("LAG"),
        Right("FILES"),
        Right("UNREAD BYTES"),
        Left("ERROR"),
    ]);
    for node in nodes {
        table.row(&[
            &node.name,
            &node.device,
            &match node {
                NodeStatus { checked: false, .. } => "not checked",
                NodeStatus { reachable: true, .. } => "yes",
                NodeStatus { error: None, .. } => "not known",
                _ => "no",
            },
            &node.synced.map_or_else(|| "waiting for ingest".to_owned(), |time| local_time(time).to_string()),
            &node
                .lag_s
                .map(|lag_s| format!("{:#}", HumanDuration(Duration::from_secs(lag_s))))
                .unwrap_or_default(),
            &node.files,
            &node.unread_bytes,
            &node.error.as_deref().unwrap_or_default(),
        ]);
    }
    table
}
