//! A module for each subcommand, with its options and a `run`.

mod cat;
mod check;
pub(crate) mod console;
mod feeds;
mod ingest;
mod init;
mod jobs;
mod manual;
mod notables;
mod offsets;
mod preview;
mod probe;
mod query;
mod repair;
mod replay;
mod rewind;
mod run;
mod status;
mod store;
mod verify;

use crate::exit::Exit;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Ingest(ingest::Ingest),
    Run(run::Run),
    Init(init::Init),
    Check(check::Check),
    Preview(preview::Preview),
    Cat(cat::Cat),
    Query(query::QueryCommand),
    Offsets(offsets::Offsets),
    Feeds(feeds::FeedsCommand),
    Jobs(jobs::JobsCommand),
    Status(status::Status),
    Notables(notables::Notables),
    Replay(replay::Replay),
    Store(store::Store),
    Console(console::Console),
    Probe(probe::Probe),
    Verify(verify::Verify),
    Repair(repair::Repair),
    Completions(manual::Completions),
    Man(manual::Man),
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<Exit> {
        match self {
            Self::Ingest(command) => command.run(),
            Self::Run(command) => command.run(),
            Self::Init(command) => command.run(),
            Self::Check(command) => command.run(),
            Self::Preview(command) => command.run(),
            Self::Cat(command) => command.run(),
            Self::Query(command) => command.run(),
            Self::Offsets(command) => command.run(),
            Self::Feeds(command) => command.run(),
            Self::Jobs(command) => command.run(),
            Self::Status(command) => command.run(),
            Self::Notables(command) => command.run(),
            Self::Replay(command) => command.run(),
            Self::Store(command) => command.run(),
            Self::Console(command) => command.run(),
            Self::Probe(command) => command.run(),
            Self::Verify(command) => command.run(),
            Self::Repair(command) => command.run(),
            Self::Completions(command) => command.run(),
            Self::Man(command) => command.run(),
        }
    }
}
