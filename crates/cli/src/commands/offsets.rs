use anyhow::Result;
use fishweir::Timestamp;
use fishweir::offsets::{Row, Status};
use serde::Serialize;

use crate::args::StateArgs;
use crate::exit::Exit;
use crate::output::Column::{Left, Right};
use crate::output::text::local_time;
use crate::output::{Out, Table};

/// List each file, and how far it has been read
#[derive(clap::Args)]
pub(crate) struct Offsets {
    #[command(flatten)]
    state: StateArgs,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Line<'a> {
    node: &'a str,
    r#type: &'a str,
    file: &'a str,
    offset: u64,
    size: u64,
    records: u64,
    status: Status,
    updated: String,
    error: Option<&'a str>,
}

impl<'a> Line<'a> {
    fn of(row: &'a Row) -> Self {
        let Row { node, kind, file, offset, size, records, status, updated_ns, error, .. } = row;
        Self {
            node,
            r#type: kind,
            file,
            offset: *offset,
            size: *size,
            records: *records,
            status: *status,
            updated: Timestamp::from_nanos(*updated_ns).to_string(),
            error: error.as_deref(),
        }
    }
}

impl Offsets {
    pub(super) fn run(self) -> Result<Exit> {
        let state = self.state.reader()?;
        if self.json {
            Out::print(|out| state.offsets(|_, row| out.json(&Line::of(&row))))?;
            return Ok(Exit::Done);
        }
        let mut table = Table::new(&[
            Left("NODE"),
            Left("TYPE"),
            Left("FILE"),
            Right("OFFSET"),
            Right("SIZE"),
            Right("RECORDS"),
            Left("STATUS"),
            Left("UPDATED"),
            Left("ERROR"),
        ]);
        state.offsets(
            |_, Row { node, kind, file, offset, size, records, status, updated_ns, error, .. }| {
                let (updated, error) =
                    (local_time(Timestamp::from_nanos(updated_ns)), error.unwrap_or_default());
                table.row(&[&node, &kind, &file, &offset, &size, &records, &status, &updated, &error]);
                anyhow::Ok(())
            },
        )?;
        Out::print(|out| out.table(&table))?;
        Ok(Exit::Done)
    }
}
