use anyhow::Result;
use fishweir_config::SourceConfig;

use crate::args::PipelineArgs;
use crate::exit::{Exit, usage};
use crate::signals::StopSignals;
use crate::watch;

const EXAMPLES: &str = "\
Examples:
  fishweir ingest /var/log                           Everything under a folder, into the store
  fishweir ingest 'logs/**/*.log' --to file:all.log  A glob, into one file
  fishweir ingest app.log --to - --format json       Only the new lines, as JSON
  fishweir ingest 'journald://?unit=ssh'             One unit's entries in the systemd journal
  dmesg | fishweir ingest - --sourcetype kernel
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
        let signals = StopSignals::install()?;
        watch::raise_descriptor_limit();
        let verbosity = self.pipeline.verbosity();
        let (config, state_dir) = self.pipeline.load()?;
        if config.sources.iter().any(SourceConfig::is_receiver) {
            return Err(usage(
                "a source that listens has no end, so `ingest` cannot finish it: use `fishweir run`",
            ));
        }
        watch::run_to_end(config.builder(&state_dir)?, &config, verbosity, &signals)
    }
}
