use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::exit::{Exit, usage};
use crate::output::{Out, say};

const TEMPLATE: &str = include_str!("init.toml");

const EXAMPLES: &str = "\
It never overwrites a file.

Examples:
  fishweir init
  fishweir init /etc/fishweir/fishweir.toml
  fishweir init - | less";

/// Write a commented config file to start from
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Init {
    /// Where to write it, or - for standard output
    #[arg(default_value = "fishweir.toml")]
    file: PathBuf,
}

impl Init {
    pub(super) fn run(self) -> Result<Exit> {
        if self.file == Path::new("-") {
            Out::print(|out| out.bytes(TEMPLATE.as_bytes()))?;
            return Ok(Exit::Done);
        }
        let file = if self.file.is_dir() { self.file.join("fishweir.toml") } else { self.file };
        let name = file.display();
        file.parent().map_or(Ok(()), fs::create_dir_all).with_context(|| name.to_string())?;
        match File::create_new(&file).and_then(|mut new| new.write_all(TEMPLATE.as_bytes())) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                return Err(usage(format!("{name} exists, and was left as it is; name another file")));
            }
            written => written.with_context(|| name.to_string())?,
        }
        say(format_args!("Wrote {name}. Set its paths, then try: fishweir check --config {name}"));
        Ok(Exit::Done)
    }
}
