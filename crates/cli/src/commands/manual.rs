//! What other programs need to explain the command: shell completions and man pages.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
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
        let mut command = Cli::command().disable_help_subcommand(true);
        command.build();
        match self.dir {
            Some(dir) => fs::create_dir_all(&dir)
                .and_then(|()| write_pages(&command, &dir))
                .with_context(|| dir.display().to_string())?,
            None => Out::print(|out| out.bytes(page(&command)?.1.as_bytes()))?,
        }
        Ok(Exit::Done)
    }
}

fn write_pages(command: &Command, dir: &Path) -> io::Result<()> {
    let (name, text) = page(command)?;
    fs::write(dir.join(name), text)?;
    command.get_subcommands().try_for_each(|command| write_pages(command, dir))
}

/// The file name and the text of one command's page.
fn page(command: &Command) -> io::Result<(String, String)> {
    let (man, mut text) = (clap_mangen::Man::new(command.clone()), Vec::new());
    man.render(&mut text)?;
    // The examples are in columns, which filling would undo.
    Ok((man.get_filename(), String::from_utf8_lossy(&text).replace(".SH EXTRA\n", ".SH NOTES\n.nf\n")))
}
