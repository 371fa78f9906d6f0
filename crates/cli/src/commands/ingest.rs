use anyhow::Result;

use crate::args::PipelineArgs;
use crate::exit::Exit;
use crate::session;

const EXAMPLES: &str = "\
Examples:
  fishweir ingest /var/log                           Everything under a folder, into the store
  fishweir ingest 'logs/**/*.log' --to file:all.log  A glob, into one file
  fishweir ingest app.log --to - --format json       Only the new lines, as JSON
  journalctl -b | fishweir ingest - --sourcetype journal
  fishweir ingest --config fishweir.toml";

/// Read what is new, deliver it, and end
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Ingest {
    #[command(flatten)]
    pipeline: PipelineArgs,
}

impl Ingest {
    pub(super) fn run(self) -> Result<Exit> {
        session::ingest(self.pipeline)
    }
}
