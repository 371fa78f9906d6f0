//! `fishweir feeds`, and its own subcommands.

mod change;
mod check;
mod handlers;
mod show;

use std::collections::BTreeMap;

use anyhow::Result;
use fishweir::entities::{FeedRow, Kind, Priority, State, format_seconds};
use fishweir::{FeedFilter, Feeds};

use crate::args::StateArgs;
use crate::exit::{Exit, usage};
use crate::output::Column::{Left, Right};
use crate::output::{Out, Table, say};

/// The most names that an error offers.
const SUGGESTIONS: usize = 5;

/// Show which feeds are late, by how much and why, worst first
///
/// A source feed is an INDEX:SOURCETYPE, a host feed is a host, and a host_source feed is one host's part of a
/// source, as INDEX:SOURCETYPE@HOST. Delays are as of now, whether or not a pipeline is running.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  fishweir feeds --only red,orange\n  fishweir feeds --check --priority high     As a Nagios plugin\n  fishweir feeds show main:access"
)]
#[command(mut_arg("state", |arg| arg.global(true)), mut_arg("config", |arg| arg.global(true)))]
pub(crate) struct FeedsCommand {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    state: StateArgs,
    /// Only feeds of this kind: source, host, host_source or field
    #[arg(long, global = true)]
    kind: Option<Kind>,
    /// Only feeds of this tenant
    #[arg(long, global = true, value_name = "GLOB")]
    tenant: Option<String>,
    /// Only feeds with this name; can be repeated
    #[arg(long, value_name = "GLOB")]
    name: Vec<String>,
    /// Only feeds in these states: red, orange, green or disabled
    #[arg(long, value_name = "STATES", value_delimiter = ',')]
    only: Vec<State>,
    /// Only feeds of at least this priority: low, medium, high or critical
    #[arg(long)]
    priority: Option<Priority>,
    /// Print one JSON object a line
    #[arg(long, global = true)]
    json: bool,
    /// Act as a Nagios plugin: exit 0 if all is well, 1 for orange, 2 for red, 3 if it cannot tell
    #[arg(long, conflicts_with = "json")]
    check: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show one feed with its history, its handlers and its inspections
    #[command(after_help = "Examples:\n  fishweir feeds show main:access")]
    Show {
        /// The feed, such as main:access
        name: String,
    },
    /// Search the store for newer events of one feed, now
    #[command(after_help = "Examples:\n  fishweir feeds inspect main:access")]
    Inspect {
        /// The feed, such as main:access
        name: String,
    },
    /// List which logic looked at which feed and what it found, newest first
    #[command(
        after_help = "Examples:\n  fishweir feeds handlers\n  fishweir feeds handlers 'main:*' --handler inspector --since 1d"
    )]
    Handlers(handlers::Handlers),
    #[command(flatten)]
    Change(change::Change),
}

impl FeedsCommand {
    pub(super) fn run(self) -> Result<Exit> {
        let is_filtered = !self.name.is_empty() || !self.only.is_empty() || self.priority.is_some();
        if self.action.is_some() && (is_filtered || self.check) {
            return Err(usage(
                "--name, --only, --priority and --check go with the list, and not before a subcommand",
            ));
        }
        let feeds = self.state.dir().and_then(|dir| Ok(Feeds::open(dir)?));
        if self.check {
            check::print_and_exit(feeds.and_then(|feeds| self.rows(&feeds)));
        }
        let feeds = feeds?;
        match &self.action {
            None => self.list(&self.rows(&feeds)?)?,
            Some(Action::Show { name }) => show::show(&feeds, &self.one(&feeds, name)?.key(), self.json)?,
            Some(Action::Inspect { name }) => {
                return show::inspect(&feeds, &self.one(&feeds, name)?.key(), self.json);
            }
            Some(Action::Handlers(handlers)) => handlers.run(&feeds, self.scope(), self.json)?,
            Some(Action::Change(change)) => {
                change.run(&feeds, &self.named(&feeds, change.names())?, self.json)?
            }
        }
        Ok(Exit::Done)
    }

    fn scope(&self) -> FeedFilter {
        let filter = self.kind.into_iter().fold(FeedFilter::new(), FeedFilter::kind);
        self.tenant.iter().fold(filter, |filter, tenant| filter.tenant(tenant))
    }

    fn rows(&self, feeds: &Feeds) -> Result<Vec<FeedRow>> {
        let filter = self.name.iter().fold(self.scope(), |filter, name| filter.name(name));
        let filter = self.only.iter().copied().fold(filter, FeedFilter::state);
        Ok(feeds.list(&self.priority.into_iter().fold(filter, FeedFilter::priority))?)
    }

    /// The feeds that `names` name. Each is a glob only if no feed has exactly that name.
    fn named(&self, feeds: &Feeds, names: &[String]) -> Result<Vec<FeedRow>> {
        let (all, mut found) = (feeds.list(&self.scope())?, Vec::new());
        for name in names {
            let glob = FeedFilter::new().name(name);
            let mut rows: Vec<_> = all.iter().filter(|row| *row.name == **name).collect();
            if rows.is_empty() {
                rows.extend(all.iter().filter(|row| glob.admits(row)));
            } else if rows.len() > 1 && self.tenant.is_none() {
                return Err(ambiguous_name(name, &rows));
            }
            if rows.is_empty() {
                return Err(unknown_name(name, &all));
            }
            found.extend(rows.into_iter().cloned());
        }
        found.sort_unstable_by(FeedRow::worst_first);
        found.dedup();
        Ok(found)
    }

    fn one(&self, feeds: &Feeds, name: &String) -> Result<FeedRow> {
        match &self.named(feeds, std::slice::from_ref(name))?[..] {
            [only] => Ok(only.clone()),
            rows => Err(ambiguous_name(name, &rows.iter().collect::<Vec<_>>())),
        }
    }

    fn list(&self, rows: &[FeedRow]) -> Result<()> {
        if self.json {
            return Out::print_json(rows);
        }
        if rows.is_empty() {
            say("fishweir: no feeds to show");
            return Ok(());
        }
        let columns = [
            Left("TENANT"),
            Left("STATE"),
            Left("KIND"),
            Left("NAME"),
            Right("DELAY"),
            Right("LIMIT"),
            Right("LATENCY"),
            Left("PRIORITY"),
            Left("TIER"),
            Left("WHY"),
        ];
        let first =
            usize::from(rows.iter().all(|row| &*row.tenant == fishweir::entities::FeedKey::DEFAULT_TENANT));
        let mut table = Table::new(&columns[first..]);
        for row in rows {
            let [delay, limit, latency] = [row.delay_s, row.delay_limit_s, row.latency_s].map(format_seconds);
            let (tier, why) = (row.tier.map_or("-", |tier| tier.as_str()), row.remarks().join("; "));
            let cells: [&dyn std::fmt::Display; 10] = [
                &row.tenant,
                &row.state,
                &row.kind,
                &row.name,
                &delay,
                &limit,
                &latency,
                &row.priority,
                &tier,
                &why,
            ];
            table.row(&cells[first..]);
        }
        Out::print(|out| out.table(&table))
    }
}

/// How many feeds are in each state, worst first.
pub(super) fn count_table(counts: &BTreeMap<State, u64>) -> Table {
    let mut table = Table::new(&[Left("FEEDS"), Right("COUNT")]);
    counts
        .iter()
        .rev()
        .filter(|(_, count)| **count > 0)
        .for_each(|(state, count)| table.row(&[state, count]));
    table
}

fn ambiguous_name(name: &str, rows: &[&FeedRow]) -> anyhow::Error {
    let keys: Vec<_> = rows.iter().take(SUGGESTIONS).map(|row| row.key().to_string()).collect();
    let (count, keys) = (rows.len(), keys.join(", "));
    usage(format!(
        "{name:?} names {count} feeds, such as {keys}; choose with a full name, --tenant or --kind"
    ))
}

fn unknown_name(name: &str, all: &[FeedRow]) -> anyhow::Error {
    let part = name.to_lowercase();
    let alike = all.iter().filter(|row| row.name.to_lowercase().contains(&part));
    let alike: Vec<_> = alike.take(SUGGESTIONS).map(|row| format!("{:?}", row.name)).collect();
    let hint = match alike.is_empty() {
        true => "`fishweir feeds` lists them".to_owned(),
        false => format!("did you mean {}?", alike.join(" or ")),
    };
    usage(format!("there is no feed {name:?}; {hint}"))
}
