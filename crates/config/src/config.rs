//! The whole file.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use fishweir_engine::{Builder, Pipeline};
use fishweir_entities::TenantSettings;
use fishweir_event::Source;
use fishweir_files::Files;
use fishweir_governor::{Bytes, GovernorSettings, QueueSettings, Retention, TransferSettings};
use serde::Deserialize;

use crate::console::ConsoleConfig;
use crate::document::Document;
use crate::error::Invalid;
use crate::feeds::{self, FeedHookConfig};
use crate::standing::{Standing, Succession};
use crate::{
    ConfigError, DestinationConfig, FeedStoreConfig, SourceConfig, destination, safeguards, source, values,
};

/// Keeps a log that was named by mistake from being read into memory.
const FILE_LIMIT_BYTES: u64 = 16 << 20;

/// A pipeline's settings. The default has no source and no destination.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The state folder, if the file names one.
    pub state: Option<PathBuf>,
    /// The web console. The command serves it with `run` if this is set.
    pub console: Option<ConsoleConfig>,
    /// See [`Builder::memory_limit_bytes`].
    pub memory_limit: Option<Bytes>,
    /// See [`Builder::commit_interval`].
    #[serde(deserialize_with = "values::duration")]
    pub commit_interval: Option<Duration>,
    /// What to read. A file that several cover is read once, by the first.
    #[serde(rename = "source", deserialize_with = "values::list")]
    pub sources: Vec<SourceConfig>,
    /// Where events go. With none, they are kept in the store.
    #[serde(rename = "destination", deserialize_with = "values::list")]
    pub destinations: Vec<DestinationConfig>,
    /// The EPS governor.
    pub governor: GovernorSettings,
    /// The event queue limit.
    pub queue: QueueSettings,
    /// How long the store keeps events.
    #[serde(with = "safeguards::RetentionKeys")]
    pub retention: Retention,
    /// The transfer cache limit of each destination that has none of its own.
    pub transfer_cache: TransferSettings,
    /// Whether feeds are monitored, as they are by default.
    pub monitor_feeds: Option<bool>,
    /// The feed monitor's tenants. With none, the default tenant sees every feed.
    #[serde(deserialize_with = "values::list")]
    pub feeds: Vec<TenantSettings>,
    /// A table that every tenant's trackers and inspector search. With it there need be no source.
    pub feed_store: Option<FeedStoreConfig>,
    /// What receives each change of a feed's state.
    #[serde(rename = "feed_hook", deserialize_with = "values::list")]
    pub feed_hooks: Vec<FeedHookConfig>,
}

impl Config {
    /// Reads and checks a TOML file of up to 16 MiB. Its relative paths start from its own folder.
    ///
    /// # Errors
    ///
    /// If it cannot be read, or has an unknown key or a bad value. The error has the line.
    pub fn load(file: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let file = file.as_ref();
        let text = read(file).map_err(|error| ConfigError::at(file.display(), error))?;
        Self::parse(&text, file)
    }

    /// Like [`load`](Self::load), given the text of `file`.
    ///
    /// # Errors
    ///
    /// As for `load`.
    pub fn parse(text: &str, file: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let file = file.as_ref();
        let document = Document::parse(file, text)?;
        let mut config: Self = document.read()?;
        // State is saved under these paths, so they must not depend on how the file was named.
        let folder = Path::new(".").join(file.parent().unwrap_or(file));
        let folder = fs::canonicalize(&folder).unwrap_or(folder);
        if config.state.as_ref().is_some_and(|state| state.as_os_str().is_empty()) {
            return Err(document.locate(&Invalid::new("the path is empty").key("state")));
        }
        config.state = config.state.map(|state| values::resolve(&folder, &state));
        config.console.iter_mut().for_each(|console| console.resolve(&folder));
        config.sources.iter_mut().for_each(|source| source.resolve(&folder));
        config.destinations.iter_mut().for_each(|destination| destination.folder.clone_from(&folder));
        config.feed_store.iter_mut().for_each(|store| store.folder.clone_from(&folder));
        config.feed_hooks.iter_mut().for_each(|hook| hook.folder.clone_from(&folder));
        config.check().map_err(|invalid| document.locate(&invalid))?;
        Ok(config)
    }

    /// Adds `destination`, in place of any that leads to the same place.
    ///
    /// # Errors
    ///
    /// If its URL names no destination.
    #[doc(hidden)]
    pub fn set_destination(&mut self, destination: DestinationConfig) -> Result<(), ConfigError> {
        let target = destination.target()?;
        self.destinations.retain(|other| other.target().ok().as_ref() != Some(&target));
        self.destinations.push(destination);
        Ok(())
    }

    /// Describes the pipeline, with its state in `state_dir`. Nothing is made on disk.
    ///
    /// # Errors
    ///
    /// If a secret or a certificate cannot be read, or a setting that was changed since the file was read is bad.
    pub fn builder(&self, state_dir: impl Into<PathBuf>) -> Result<Builder, ConfigError> {
        let (builder, standing) = self.builder_after(state_dir, None)?;
        standing.close();
        Ok(builder)
    }

    /// Like [`builder`](Self::builder), for a pipeline that can be replaced without its senders noticing.
    /// `previous` is the [`Standing`] of the one that it replaces.
    ///
    /// # Errors
    ///
    /// As for `builder`. Also if it does not read standard input just as `previous` does.
    #[doc(hidden)]
    pub fn builder_after(
        &self,
        state_dir: impl Into<PathBuf>,
        previous: Option<&Standing>,
    ) -> Result<(Builder, Standing), ConfigError> {
        self.check()?;
        let mut succession = Succession::after(previous);
        let mut builder = safeguards::add_to(self, Pipeline::builder(state_dir));
        builder = self.memory_limit.map(source::size).into_iter().fold(builder, Builder::memory_limit_bytes);
        builder = self.commit_interval.into_iter().fold(builder, Builder::commit_interval);
        builder = feeds::add_to(self, builder)?;
        for source in &self.sources {
            builder = source.add_to(builder, &mut succession)?;
        }
        for destination in &self.destinations {
            builder = safeguards::add_own_limit(destination, destination.add_to(builder)?);
        }
        Ok((builder, succession.finish()?))
    }

    /// Every source of local files, joined as a pipeline would join them.
    #[doc(hidden)]
    pub fn files(&self) -> Option<Files> {
        self.sources.iter().filter_map(SourceConfig::files).reduce(|mut all, next| {
            all.merge(Box::new(next));
            all
        })
    }

    fn check(&self) -> Result<(), Invalid> {
        if self.memory_limit.is_some_and(|limit| limit.0 < 1 << 20) {
            return Err(Invalid::new("it is at least 1MiB").key("memory_limit"));
        }
        feeds::check(self)?;
        source::check(&self.sources)?;
        safeguards::check(self)?;
        destination::check(&self.destinations)
    }
}

fn read(file: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(file)?.take(FILE_LIMIT_BYTES + 1).read_to_end(&mut bytes)? as u64 > FILE_LIMIT_BYTES {
        return Err(io::Error::other("it is over 16 MiB, which is too large for a config file"));
    }
    String::from_utf8(bytes)
        .map_err(|_| io::Error::other("it is not UTF-8, as TOML must be; save it as UTF-8"))
}
