use anyhow::Result;
use fishweir::store::{NOTICE_HISTORY, StoredNotice};
use serde_json::json;

use crate::args::StateArgs;
use crate::exit::Exit;
use crate::output::Column::Left;
use crate::output::text::local_time;
use crate::output::{Out, Table, say};

/// List notable events, oldest first: safeguards, gaps, damage and failures
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  fishweir notables --last 20\n  fishweir notables --json")]
pub(crate) struct Notables {
    #[command(flatten)]
    state: StateArgs,
    /// Only the latest N
    #[arg(short = 'n', long, value_name = "N", default_value_t = NOTICE_HISTORY)]
    last: usize,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

impl Notables {
    pub(super) fn run(self) -> Result<Exit> {
        let notices = self.state.reader()?.notices(self.last)?;
        if notices.is_empty() && !self.json {
            say("There are no notable events");
            return Ok(Exit::Done);
        }
        Out::print(|out| {
            let mut table = Table::new(&["TIME", "KIND", "SUBJECT", "MESSAGE"].map(Left));
            for StoredNotice { id, time, notice, .. } in &notices {
                let (kind, subject, message) = (notice.kind.as_str(), &notice.subject, &notice.message);
                if self.json {
                    let time = time.to_string();
                    out.json(&json!({ "id": id, "time": time, "kind": kind, "subject": subject, "message": message }))?;
                } else {
                    table.row(&[&local_time(*time), &kind, subject, message]);
                }
            }
            if self.json { Ok(()) } else { out.table(&table) }
        })?;
        Ok(Exit::Done)
    }
}
