use std::time::Duration;

use anyhow::Result;
use fishweir::Timestamp;
use fishweir::journald::FilePosition;
use fishweir::offsets::{Condition, Holder, Status};
use fishweir::store::{self, Offset, OffsetColumn, OffsetQuery, StateReader};
use fishweir_config::{ValueError, parse_duration};
use serde::Serialize;

use super::rewind::Rewind;
use crate::args::StateArgs;
use crate::exit::Exit;
use crate::output::Column::{Left, Right};
use crate::output::text::{count, local_time};
use crate::output::{Out, Table, say};

const EXAMPLES: &str = "\
CONDITION says what is happening to a file that is IN_PROGRESS:
  caught up        all of it has been read
  reading          it has unread bytes, and is advancing
  awaiting newline all but a last line has been read, and its writer may yet finish that
  stalled          a live file that has an error, or unread bytes and no progress
  awaiting retry   an archive that failed or was interrupted; it resumes from its offset
  unreachable      its node cannot be reached
  not checked      it is on another machine, which no running pipeline reads

Examples:
  fishweir offsets --file access.log --window 24h
  fishweir offsets --status in_progress --sort updated
  fishweir offsets reset /var/log/app.log.1.gz      Read one file again
  fishweir offsets clear --node local               Return a node to its first sync
  fishweir offsets forget --node web9               Remove a node that is retired";

/// List each file and how far it has been read, or have files read again
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Offsets {
    #[command(subcommand)]
    rewind: Option<Rewind>,
    #[command(flatten)]
    state: StateArgs,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// List the files of the systemd journal instead, which are counted in entries
    #[arg(long, conflicts_with_all = ["device", "file", "kind", "status", "window", "sort", "reverse", "limit"])]
    journal: bool,
    /// Only devices or nodes whose name contains this, in any letter case
    #[arg(long, value_name = "TEXT")]
    device: Option<String>,
    /// Only files whose path contains this, in any letter case
    #[arg(long, value_name = "TEXT")]
    file: Option<String>,
    /// Only this type of log
    #[arg(long = "type", value_name = "TYPE")]
    kind: Option<String>,
    /// Only this status: IN_PROGRESS, COMPLETE, SKIPPED or CLEARED
    #[arg(long)]
    status: Option<Status>,
    /// Leave out COMPLETE files last updated longer ago, such as 24h or 7d
    #[arg(long, value_name = "DURATION|all", default_value = "all", value_parser = window)]
    window: Duration,
    /// Sort by device, type, file, offset, records, status or updated
    #[arg(long, value_name = "COLUMN", default_value = "file")]
    sort: OffsetColumn,
    /// Reverse the order
    #[arg(long)]
    reverse: bool,
    /// Print no more than this many rows
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

fn window(text: &str) -> Result<Duration, ValueError> {
    if text.eq_ignore_ascii_case("all") { Ok(Duration::MAX) } else { parse_duration(text) }
}

impl Offsets {
    pub(super) fn run(self) -> Result<Exit> {
        let offsets = store::Offsets::open(self.state.dir()?)?;
        let mut query = OffsetQuery::default();
        (query.device, query.file) = (self.device.unwrap_or_default(), self.file.unwrap_or_default());
        (query.kind, query.status, query.limit) = (self.kind, self.status, self.limit);
        query.window = Some(self.window).filter(|window| *window != Duration::MAX);
        (query.sort, query.is_descending) = (self.sort, self.reverse);
        if let Some(rewind) = self.rewind {
            return rewind.run(&offsets, query != OffsetQuery::default() || self.json || self.journal);
        }
        let state = StateReader::open(self.state.dir()?)?;
        let journals = state.sources_with_cursor(FilePosition::SOURCE_KEY)?;
        if self.journal {
            return print_journals(&state, &journals, self.json).map(|()| Exit::Done);
        }

        let page = offsets.list(&query)?;
        if self.json {
            return Out::print_json(&page.rows).map(|()| Exit::Done);
        }
        Out::print(|out| out.table(&table(&page.rows)))?;
        if page.outside_window > 0 {
            say(format_args!(
                "fishweir: the window leaves out {}",
                count(page.outside_window, "COMPLETE file")
            ));
        }
        if !journals.is_empty() {
            say("fishweir: --journal lists the files of the systemd journal");
        }
        Ok(Exit::Done)
    }
}

#[derive(Serialize)]
struct JournalRow<'a> {
    source: &'a str,
    file: String,
    entries: u64,
    unread_entries: u64,
    last_entry: Option<String>,
    gone: bool,
}

fn print_journals(state: &StateReader, sources: &[String], is_json: bool) -> Result<()> {
    let columns =
        [Left("SOURCE"), Left("FILE"), Right("ENTRIES"), Right("UNREAD"), Left("LAST ENTRY"), Left("")];
    let (mut table, mut rows) = (Table::new(&columns), Vec::new());
    for source in sources {
        for position in FilePosition::list(&state.load_cursors(source)?.cursors)? {
            let FilePosition { path: file, entries, unread_entries, time, is_gone: gone, .. } = position;
            let shown_time = time.map_or("-".to_owned(), |time| local_time(time).to_string());
            table.row(&[
                source,
                &file,
                &entries,
                &unread_entries,
                &shown_time,
                &if gone { "gone" } else { "" },
            ]);
            let last_entry = time.map(|time| time.to_string());
            rows.push(JournalRow { source, file, entries, unread_entries, last_entry, gone });
        }
    }
    if is_json { Out::print_json(&rows) } else { Out::print(|out| out.table(&table)) }
}

fn table(rows: &[Offset]) -> Table {
    let mut table = Table::new(&[
        Left("NODE"),
        Left("TYPE"),
        Left("FILE"),
        Right("OFFSET"),
        Right("SIZE"),
        Right("UNREAD"),
        Right("RECORDS"),
        Left("STATUS"),
        Left("CONDITION"),
        Left("UPDATED"),
        Left("ERROR"),
    ]);
    for Offset { device, row, unread_bytes, condition, .. } in rows {
        let node = if *device == row.node { device.to_string() } else { format!("{} ({device})", row.node) };
        let gone = if row.holder == Holder::Gone { "gone" } else { "" };
        table.row(&[
            &node,
            &row.kind,
            &row.file,
            &row.offset,
            &row.size,
            unread_bytes,
            &row.records,
            &row.status,
            &condition.map_or(gone, Condition::as_str),
            &local_time(Timestamp::from_nanos(row.updated_ns)),
            &row.error.as_deref().unwrap_or_default(),
        ]);
    }
    table
}
