use anyhow::Result;

use crate::args::StateArgs;
use crate::exit::Exit;
use crate::output::Out;

/// Check the state database and every stored event; exit 1 if any is damaged
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  fishweir verify\n  fishweir verify --state /var/lib/fishweir")]
pub(crate) struct Verify {
    #[command(flatten)]
    state: StateArgs,
}

impl Verify {
    pub(super) fn run(self) -> Result<Exit> {
        let report = fishweir::store::verify(self.state.dir()?)?;
        Out::print_unless_closed(|out| report.to_string().lines().try_for_each(|line| out.line(line)))?;
        Ok(Exit::done_if(report.is_sound()))
    }
}
