use std::env;
use std::path::Path;

use anyhow::{Context, Result};
use fishweir::console::{self, ConsoleError, RunningConsole, SecretSource};
use fishweir::store::StateReader;
use fishweir_config::{ConsoleAddress, ConsoleConfig};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::args::StateArgs;
use crate::exit::{Exit, usage};
use crate::output::say;

const TOKEN_VARIABLE: &str = "FISHWEIR_CONSOLE_TOKEN";

const EXAMPLES: &str = "\
It works whether or not a pipeline is running, until SIGINT or SIGTERM. Any address but loopback
needs a token, in $FISHWEIR_CONSOLE_TOKEN or in the config.

Examples:
  fishweir console
  fishweir console 9000 --state /var/lib/fishweir
  fishweir run /var/log --console 8470             The pipeline and its console in one process";

/// Serve the web console, the JSON API and /metrics for a state folder
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Console {
    /// A port, or an IP address and a port [default: the config's, else 127.0.0.1:8470]
    #[arg(value_name = "ADDR")]
    address: Option<ConsoleAddress>,
    #[command(flatten)]
    state: StateArgs,
}

impl Console {
    pub(super) fn run(self) -> Result<Exit> {
        let mut signals = Signals::new([SIGINT, SIGTERM]).context("cannot handle signals")?;
        let (config, state_dir) = self.state.load()?;
        let state = StateReader::open(state_dir)?;
        let console = start(self.address, config.console.unwrap_or_default(), state.dir())?;
        announce(&console);
        signals.forever().next();
        Ok(Exit::Done)
    }
}

/// Starts a console with `settings`, which `address` overrides.
pub(crate) fn start(
    address: Option<ConsoleAddress>,
    settings: ConsoleConfig,
    state_dir: &Path,
) -> Result<RunningConsole> {
    let mut console =
        settings.hosts.into_iter().fold(console::Console::new(state_dir), console::Console::host);
    if let Some(ConsoleAddress(address)) = address.or(settings.address) {
        console = console.address(address);
    }
    let from_variable = || env::var_os(TOKEN_VARIABLE).map(|_| SecretSource::Env(TOKEN_VARIABLE.to_owned()));
    if let Some(source) = settings.token.or_else(from_variable) {
        console =
            console.token(source.read().map_err(|error| usage(format!("the console's token: {error}")))?);
    }
    console.spawn().map_err(|error| match error {
        ConsoleError::NeedsToken(_) => {
            usage(format!("{error}: set {TOKEN_VARIABLE}, or `token` under [console]"))
        }
        other => other.into(),
    })
}

pub(crate) fn announce(console: &RunningConsole) {
    say(format_args!("fishweir: the console is at {}", console.url()));
}
