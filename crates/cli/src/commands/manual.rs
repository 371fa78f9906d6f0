//! What other programs need to explain the command: shell completions and man pages.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::Cli;
use crate::exit::Exit;
use crate::output::Out;

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  source <(fishweir completions bash)
  fishweir completions zsh > ~/.zfunc/_fishweir
  fishweir completions fish > ~/.config/fish/completions/fishweir.fish";

const MAN_EXAMPLES: &str = "\
Examples:
  fishweir man | man -l -
  fishweir man ~/.local/share/man/man1";

/// Print the completion script for a shell
#[derive(clap::Args)]
#[command(after_help = COMPLETIONS_EXAMPLES)]
pub(crate) struct Completions {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub(super) fn run(self) -> Result<Exit> {
        // The generator panics if a write fails, as one to a closed pipe does.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "fishweir", &mut script);
        Out::print(|out| out.bytes(&script))?;
        Ok(Exit::Done)
    }
}

/// Print the man page, or write one for each command
#[derive(clap::Args)]
#[command(after_help = MAN_EXAMPLES)]
pub(crate) struct Man {
    /// A folder to write every page to
    #[arg(value_name = "DIR")]
    dir: Option<PathBuf>,
}

impl Man {
    pub(super) fn run(self) -> Result<Exit> {
        if let Some(dir) = self.dir {
            fs::create_dir_all(&dir)
                .and_then(|()| clap_mangen::generate_to(Cli::command(), &dir))
                .with_context(|| dir.display().to_string())?;
        } else {
            let mut page = Vec::new();
            clap_mangen::Man::new(Cli::command().disable_help_subcommand(true)).render(&mut page)?;
            Out::print(|out| out.bytes(&page))?;
        }
        Ok(Exit::Done)
    }
}
