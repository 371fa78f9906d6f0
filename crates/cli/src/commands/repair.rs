use anyhow::Result;

use crate::args::StateArgs;
use crate::exit::Exit;
use crate::output::say;

/// Replace a damaged state database, keeping a copy of it and every stored event
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  fishweir repair --state /var/lib/fishweir")]
pub(crate) struct Repair {
    #[command(flatten)]
    state: StateArgs,
}

impl Repair {
    pub(super) fn run(self) -> Result<Exit> {
        match fishweir::store::repair(self.state.dir()?)? {
            Some(repair) => say(format_args!("Repaired: {repair}")),
            None => say("The database is sound, so nothing was changed"),
        }
        Ok(Exit::Done)
    }
}
