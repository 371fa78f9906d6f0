use std::env;
use std::path::PathBuf;

use anyhow::Result;
use fishweir::store::StateReader;
use fishweir_config::Config;

use crate::exit::usage;

/// Which pipeline a command is about.
#[derive(Clone, clap::Args)]
pub(crate) struct StateArgs {
    /// The state folder [default: the config's, else $FISHWEIR_STATE, else ~/.local/state/fishweir]
    #[arg(long, value_name = "DIR", global = true)]
    state: Option<PathBuf>,
    /// A TOML config file
    #[arg(short, long, value_name = "FILE", global = true)]
    config: Option<PathBuf>,
}

impl StateArgs {
    /// The config, which is empty if none was named, and the state folder.
    pub(crate) fn load(&self) -> Result<(Config, PathBuf)> {
        let config = self.config.as_ref().map(Config::load).transpose()?.unwrap_or_default();
        let dir = self.state.clone().or_else(|| config.state.clone()).or_else(default_dir);
        Ok((config, dir.ok_or_else(|| usage("there is no home folder to keep state in; give --state DIR"))?))
    }

    pub(crate) fn dir(&self) -> Result<PathBuf> {
        Ok(self.load()?.1)
    }

    pub(crate) fn reader(&self) -> Result<StateReader> {
        Ok(StateReader::open(self.dir()?)?)
    }
}

fn default_dir() -> Option<PathBuf> {
    let path = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    path("FISHWEIR_STATE").or_else(|| {
        let xdg = path("XDG_STATE_HOME").filter(|folder| folder.is_absolute());
        Some(xdg.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("fishweir"))
    })
}
