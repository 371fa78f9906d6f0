use anyhow::Result;
use fishweir_config::ConsoleAddress;

use crate::args::PipelineArgs;
use crate::exit::Exit;
use crate::service;

const EXAMPLES: &str = "\
SIGINT or SIGTERM commits what was read, and exits 0. A second signal ends it at once.
SIGHUP reloads the config, the secrets and the certificates, and keeps the old ones if the new are bad.

Examples:
  fishweir run /var/log                             Follow a folder into the store
  fishweir run app.log --start-at-end --to -        Like tail -F, resuming where it stopped
  fishweir run app.log --to store --to file:all.log
  fishweir run syslog+udp://0.0.0.0:514 syslog+tcp://0.0.0.0:514
  FISHWEIR_TOKEN=... fishweir run hec+tls://0.0.0.0:8088 --tls-cert cert.pem --tls-key key.pem
  fishweir run --config fishweir.toml";

/// Read what is new, and follow it until stopped
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Run {
    /// Also serve the web console, on this port or IP address and port
    #[arg(long, value_name = "ADDR")]
    console: Option<ConsoleAddress>,
    #[command(flatten)]
    pipeline: PipelineArgs,
}

impl Run {
    pub(super) fn run(self) -> Result<Exit> {
        service::run(self.pipeline, self.console)
    }
}
