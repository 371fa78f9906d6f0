use std::io::{self, IsTerminal};

use anyhow::Result;
use fishweir::query::{Query, QueryError};

use crate::args::StateArgs;
use crate::exit::{Exit, usage};
use crate::output::{Out, answer, say};

const EXAMPLES: &str = "\
Examples:
  fishweir query \"select path, count(*) as n from events where status >= 500 group by path order by n desc limit 10\"
  fishweir query \"select bucket(time, '1m') as minute, count(*) from events group by minute\"
  fishweir query --csv \"select host, percentile(ms, 95) from events where time > now() - interval '1 hour' group by host\"";

/// Answer an SQL query over the stored events
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct QueryCommand {
    #[command(flatten)]
    state: StateArgs,
    /// A select from the table `events`, whose columns are time, message, the labels and every field
    sql: String,
    /// Print a JSON object for each row
    #[arg(long, conflicts_with = "csv")]
    json: bool,
    /// Print CSV, with a header
    #[arg(long)]
    csv: bool,
}

impl QueryCommand {
    pub(super) fn run(self) -> Result<Exit> {
        let query = self.sql.parse::<Query>().map_err(|error| match error {
            QueryError::Invalid { .. } => usage(error),
            other => other.into(),
        })?;
        let answer = query.run(self.state.dir()?)?;
        answer.damage().iter().for_each(|damage| say(format_args!("fishweir: {damage}")));
        let is_terminal = io::stdout().is_terminal();
        Out::print(|out| match (self.json, self.csv) {
            (true, _) => answer::json(&answer, out),
            (_, true) => answer::csv(&answer, is_terminal, out),
            _ => answer::table(&answer, is_terminal, out),
        })?;
        answer.hint().iter().for_each(|hint| say(format_args!("fishweir: {hint}")));
        Ok(Exit::done_if(answer.damage().is_empty()))
    }
}
