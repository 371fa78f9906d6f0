//! `fishweir feeds handlers`.

use std::fmt::Display;

use anyhow::Result;
use fishweir::entities::{FeedKey, Handler, Time};
use fishweir::store::{HandlerFinding, HandlerQuery};
use fishweir::{FeedFilter, Feeds, Timestamp};

use super::show::local;
use crate::args::parse_time;
use crate::output::Column::Left;
use crate::output::{Out, Table, say};

#[derive(clap::Args)]
pub(super) struct Handlers {
    /// Only feeds with these names
    #[arg(value_name = "GLOB")]
    names: Vec<String>,
    /// Only these handlers: commit, tracker, untracked_entities, inspector or operator
    #[arg(long, value_name = "HANDLERS", value_delimiter = ',')]
    handler: Vec<Handler>,
    /// Only events from this time on, such as 2h or 2027-01-02
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// The most events to list
    #[arg(short = 'n', long, default_value_t = 100)]
    limit: usize,
}

impl Handlers {
    pub(super) fn run(&self, feeds: &Feeds, scope: FeedFilter, json: bool) -> Result<()> {
        let mut query = HandlerQuery::default();
        query.feeds = self.names.iter().fold(scope, |filter, name| filter.name(name));
        query.handlers.clone_from(&self.handler);
        query.since = self.since.map(|since| Time::from_nanos(since.as_nanos()));
        query.limit = Some(self.limit.saturating_add(1));
        let mut findings = feeds.handler_events(&query)?;
        let has_more = findings.len() > self.limit;
        findings.truncate(self.limit);
        if json {
            Out::print_json(&findings)?;
        } else if !findings.is_empty() {
            Out::print(|out| out.table(&table(&findings)))?;
        } else if !has_more {
            say("fishweir: no handler events to show");
        }
        if has_more {
            say("fishweir: there are older ones; -n lists more");
        }
        Ok(())
    }
}

fn table(findings: &[HandlerFinding]) -> Table {
    let first = usize::from(findings.iter().all(|it| &*it.feed.tenant == FeedKey::DEFAULT_TENANT));
    let mut table = Table::new(&["TENANT", "TIME", "HANDLER", "KIND", "NAME", "FOUND"].map(Left)[first..]);
    for HandlerFinding { at, feed, handler, found, .. } in findings {
        let cells: [&dyn Display; 6] = [&feed.tenant, &local(*at), handler, &feed.kind, &feed.name, found];
        table.row(&cells[first..]);
    }
    table
}
