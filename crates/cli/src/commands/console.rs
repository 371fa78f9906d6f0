use std::env;
use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::{Context, Result};
use fishweir::console::{self, RunningConsole, Secret, SecretSource};
use fishweir::store::StateReader;
use fishweir_config::{ConsoleAddress, ConsoleConfig};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::args::StateArgs;
use crate::exit::{Exit, usage};
use crate::output::{Out, say};

const TOKEN_VARIABLE: &str = "FISHWEIR_CONSOLE_TOKEN";

const EXAMPLES: &str = "\
It works whether or not a pipeline is running, until SIGINT or SIGTERM. Changes need a token: by
default one that is kept in the state folder, and printed as a link on a terminal. Any address but
loopback needs a token of your own, in $FISHWEIR_CONSOLE_TOKEN or in the config.

Examples:
  fishweir console
  fishweir console 9000 --state /var/lib/fishweir
  fishweir console --link                          The link for a console that runs as a service
  fishweir run /var/log --console 8470             The pipeline and its console in one process";

/// Serve the web console, the JSON API and /metrics for a state folder
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Console {
    /// A port, or an IP address and a port [default: the config's, else 127.0.0.1:8470]
    #[arg(value_name = "ADDR")]
    address: Option<ConsoleAddress>,
    /// Only print the link that lets a browser make changes. It holds the token
    #[arg(long)]
    link: bool,
    #[command(flatten)]
    state: StateArgs,
}

impl Console {
    pub(super) fn run(self) -> Result<Exit> {
        let mut signals = Signals::new([SIGINT, SIGTERM]).context("cannot handle signals")?;
        let (config, state_dir) = self.state.load()?;
        let state = StateReader::open(state_dir)?;
        let settings = ConsoleSettings::new(self.address, config.console.unwrap_or_default())?;
        if self.link {
            let link = settings.console(state.dir()).link()?;
            let link =
                link.ok_or_else(|| usage("this console has a token of your own; sign in with that"))?;
            return Out::print(|out| out.line(link.expose())).map(|()| Exit::Done);
        }
        let console = settings.start(state.dir())?;
        announce(&console, state.dir(), false);
        signals.forever().next();
        Ok(Exit::Done)
    }
}

/// A console's checked settings, with its token as it was read.
#[derive(PartialEq)]
pub(crate) struct ConsoleSettings {
    address: Option<ConsoleAddress>,
    hosts: Vec<String>,
    token: Option<Secret>,
}

impl ConsoleSettings {
    /// `address` overrides that of `settings`.
    pub(crate) fn new(address: Option<ConsoleAddress>, settings: ConsoleConfig) -> Result<Self> {
        let from_variable =
            || env::var_os(TOKEN_VARIABLE).map(|_| SecretSource::Env(TOKEN_VARIABLE.to_owned()));
        let token = settings.token.or_else(from_variable).map(|source| source.read()).transpose();
        let token = token.map_err(|error| usage(format!("the console's token: {error}")))?;
        let plan = Self { address: address.or(settings.address), hosts: settings.hosts, token };
        plan.console(Path::new(""))
            .validate()
            .map_err(|error| usage(format!("{error}: set {TOKEN_VARIABLE}, or `token` under [console]")))?;
        Ok(plan)
    }

    pub(crate) fn start(&self, state_dir: &Path) -> Result<RunningConsole> {
        Ok(self.console(state_dir).spawn()?)
    }

    fn console(&self, state_dir: &Path) -> console::Console {
        let mut console = self.hosts.iter().fold(console::Console::new(state_dir), console::Console::host);
        console = self.address.iter().fold(console, |console, address| console.address(address.0));
        self.token.clone().into_iter().fold(console, console::Console::token)
    }
}

/// Says where the console is and how to make changes, once the state folder exists. Its token is made even if
/// `is_quiet`. The link goes only to a terminal, because anything else may be a log that others can read.
pub(crate) fn announce(console: &RunningConsole, state_dir: &Path, is_quiet: bool) {
    let (link, state_dir) = (console.link(), std::path::absolute(state_dir).unwrap_or(state_dir.into()));
    if !is_quiet {
        say(format_args!("fishweir: the console is at {}", console.url()));
    }
    match link {
        Err(error) => {
            say(format_args!("fishweir: warning: {error}; the console refuses changes until it is"))
        }
        Ok(Some(link)) if !is_quiet && io::stderr().is_terminal() => {
            say(format_args!("fishweir: to make changes, open {}", link.expose()));
        }
        Ok(Some(_)) if !is_quiet => say(format_args!(
            "fishweir: to make changes, get its link with: fishweir console {} --link --state {state_dir:?}",
            console.address()
        )),
        Ok(_) => {}
    }
}
