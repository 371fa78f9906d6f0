use anyhow::{Context, Result};
use fishweir::Format;
use fishweir_config::{Config, DestinationConfig};

use crate::args::{FilterArgs, StateArgs};
use crate::exit::{Exit, usage};
use crate::output::Verbosity;
use crate::signals::StopSignals;
use crate::watch;

const EXAMPLES: &str = "\
Events keep their ids and times. Each replay sends all that match, whatever an earlier one sent.

Examples:
  fishweir replay --to file:all.json --format json
  fishweir replay --to file:errors.log --since yesterday --grep '(?i)error'";

/// The folder, inside the state folder, that holds a replay's own state.
const REPLAY_STATE: &str = "replay";

/// Send stored events to a destination
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Replay {
    /// The destination, as for `ingest`
    #[arg(long, value_name = "DEST")]
    to: String,
    /// How a file or standard output is written
    #[arg(long, value_name = "raw|json", default_value_t)]
    format: Format,
    #[command(flatten)]
    state: StateArgs,
    #[command(flatten)]
    filter: FilterArgs,
}

impl Replay {
    pub(super) fn run(self) -> Result<Exit> {
        let signals = StopSignals::install()?;
        let destination = DestinationConfig::new(self.to, self.format).context("--to")?;
        if destination.is_store() {
            return Err(usage("--to: the events are in the store already; name another destination"));
        }
        let mut config = Config::default();
        config.set_destination(destination);
        let (filter, state_dir) = (self.filter.filter()?, self.state.dir()?);
        let source = fishweir::Replay::open(&state_dir, filter)?;
        let builder = config.builder(state_dir.join(REPLAY_STATE))?.source(source).without_feeds();
        watch::run_to_end(builder, &config, Verbosity::Normal, &signals)
    }
}
