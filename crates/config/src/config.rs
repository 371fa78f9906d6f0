//! The whole file.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use fishweir_conditions::Condition;
use fishweir_engine::{Builder, Pipeline};
use fishweir_entities::TenantSettings;
use fishweir_event::Source;
use fishweir_files::Files;
use fishweir_governor::{Bytes, GovernorSettings, QueueSettings, Rate, Retention, TransferSettings};
use fishweir_rules::Rule;
use serde::Deserialize;

use crate::document::{self, Keys, Value};
use crate::error::{Result, ensure};
use crate::reload::Handover;
use crate::{
    ConfigError, ConsoleConfig, DestinationConfig, FeedHookConfig, FeedStoreConfig, PersistentSources,
    SourceConfig, destination, feeds, rule, safeguards, source, values,
};

/// Keeps a log that was named by mistake from being read into memory.
const FILE_LIMIT_BYTES: u64 = 16 << 20;

/// A pipeline's settings. The default has no source and no destination.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Config {
    /// The state folder, if the file names one.
    pub state: Option<PathBuf>,
    /// The web console. The command serves it with `run` if this is set.
    pub console: Option<ConsoleConfig>,
    /// See [`Builder::memory_limit_bytes`].
    pub memory_limit: Option<Bytes>,
    /// See [`Builder::commit_interval`].
    pub commit_interval: Option<Duration>,
    /// What to read. A file that several cover is read once, by the first.
    pub sources: Vec<SourceConfig>,
    /// What is done to events before they are stored or delivered, in order.
    pub rules: Vec<Rule>,
    /// Where events go. With none, they are kept in the store.
    pub destinations: Vec<DestinationConfig>,
    /// The EPS governor.
    pub governor: GovernorSettings,
    /// See [`Builder::default_limit`].
    pub default_limit: Option<Rate>,
    /// The event queue limit.
    pub queue: QueueSettings,
    /// How long the store keeps events.
    pub retention: Retention,
    /// The transfer cache limit of each destination that has none of its own.
    pub transfer_cache: TransferSettings,
    /// Whether feeds are monitored, as they are by default.
    pub monitor_feeds: Option<bool>,
    /// The feed monitor's tenants. With none, the default tenant sees every feed.
    pub feeds: Vec<TenantSettings>,
    /// A table that every tenant's trackers and inspector search. With it there need be no source.
    pub feed_store: Option<FeedStoreConfig>,
    /// How long handler events are kept: 7 days by default.
    pub handler_event_retention: Option<Duration>,
    /// What receives alerts.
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
        // State is saved under these paths, so they must not depend on how the file was named.
        let folder = Path::new(".").join(file.parent().unwrap_or(file));
        let folder = fs::canonicalize(&folder).unwrap_or(folder);
        document::read(file, text, |root| Self::read(root, &folder))
    }

    fn read(root: Value<'_>, folder: &Path) -> Result<Self> {
        let mut keys = Keys::of(root, folder)?;
        let mut config = Self {
            state: keys.section("state", Option::deserialize),
            console: keys.section("console", Option::deserialize),
            memory_limit: keys.section("memory_limit", Option::deserialize),
            commit_interval: keys.section("commit_interval", values::duration),
            sources: keys.section("source", |list| list.each(|it| SourceConfig::read(it, folder))),
            rules: keys.section("rule", |list| list.each(|it| rule::read(it, folder))),
            destinations: keys
                .section("destination", |list| list.each(|it| DestinationConfig::read(it, folder))),
            governor: keys.section("governor", Deserialize::deserialize),
            default_limit: keys.section("default_limit", Option::deserialize),
            queue: keys.section("queue", Deserialize::deserialize),
            retention: keys.section("retention", safeguards::RetentionKeys::deserialize),
            transfer_cache: keys.section("transfer_cache", Deserialize::deserialize),
            monitor_feeds: keys.section("monitor_feeds", Option::deserialize),
            feeds: keys.section("feeds", values::list),
            feed_store: keys.section("feed_store", |table| FeedStoreConfig::read(table, folder).map(Some)),
            handler_event_retention: keys.section("handler_event_retention", values::duration),
            feed_hooks: keys.section("feed_hook", |list| list.each(|it| FeedHookConfig::read(it, folder))),
        };
        keys.finish()?;
        ensure(config.state.as_deref() != Some(Path::new("")), "state", "the path is empty")?;
        values::resolve_each(folder, [&mut config.state]);
        if let Some(console) = &mut config.console {
            console.token = console.token.take().map(|token| values::resolve_secret(folder, token));
        }
        config.check()?;
        // Compiled here too, because only this error can be given its line.
        rule::compile(&config.rules, &config.sources)?;
        Ok(config)
    }

    /// Adds `destination`, in place of any that writes to the same place.
    pub fn set_destination(&mut self, destination: DestinationConfig) {
        let target = destination.target().ok();
        self.destinations.retain(|other| other.target().ok() != target);
        self.destinations.push(destination);
    }

    /// Describes the pipeline, with its state in `state_dir`. Nothing is made on disk.
    ///
    /// # Errors
    ///
    /// If a secret, a certificate or a lookup file cannot be read, or a setting that was changed since the file was
    /// read is bad.
    pub fn builder(&self, state_dir: impl Into<PathBuf>) -> Result<Builder, ConfigError> {
        let (builder, sources) = self.reloadable_builder(state_dir, None)?;
        sources.close();
        Ok(builder)
    }

    /// Like [`builder`](Self::builder), for a pipeline that can be replaced without its senders noticing.
    /// `previous` is what this returned for the pipeline that it replaces. [`PersistentSources`] has the steps.
    ///
    /// # Errors
    ///
    /// As for `builder`. Also if it does not read standard input just as `previous` does.
    pub fn reloadable_builder(
        &self,
        state_dir: impl Into<PathBuf>,
        previous: Option<&PersistentSources>,
    ) -> Result<(Builder, PersistentSources), ConfigError> {
        self.check()?;
        let mut handover = Handover::new(previous);
        let mut builder = Pipeline::builder(state_dir).governor(self.governor).queue(self.queue);
        builder = builder.retention(self.retention).transfer_cache(self.transfer_cache);
        builder = self.memory_limit.map(values::size).into_iter().fold(builder, Builder::memory_limit_bytes);
        builder = self.commit_interval.into_iter().fold(builder, Builder::commit_interval);
        builder = self.default_limit.into_iter().fold(builder, Builder::default_limit);
        builder = feeds::build(self, builder)?.rules(rule::compile(&self.rules, &self.sources)?);
        for source in &self.sources {
            builder = source.writing_to(&self.destinations).build(builder, &mut handover)?;
        }
        for destination in &self.destinations {
            builder = destination.build(builder, &self.sources)?;
        }
        Ok((builder, handover.finish()?))
    }

    /// Every source of local files, merged as a pipeline would merge them. It is `None` if there is none.
    pub fn files(&self) -> Option<Files> {
        let files =
            self.sources.iter().filter_map(|source| source.writing_to(&self.destinations).local_files());
        files.reduce(|mut all, next| {
            all.merge(Box::new(next));
            all
        })
    }

    /// The sources of which some events may be taken by no destination. Conditions are not compared, so they may
    /// leave none in fact.
    pub fn unrouted_sources(&self) -> impl Iterator<Item = &SourceConfig> {
        let is_covered = |source| self.destinations.iter().any(|it| it.route.covers(source));
        self.sources.iter().filter(move |source| !self.destinations.is_empty() && !is_covered(source))
    }

    /// The source with this `name`, or else the first that a pipeline would count under it, as it does `files`.
    pub fn source_of(&self, name: &str) -> Option<&SourceConfig> {
        let has_input =
            |source: &&SourceConfig| source.inputs().is_ok_and(|all| all.iter().any(|it| it == name));
        self.sources.iter().find(|it| it.name() == Some(name)).or_else(|| self.sources.iter().find(has_input))
    }

    /// Keeps only the sources for which `keep` is true. Each of those has its rules and routes as before, and
    /// each rule keeps its counts.
    pub fn retain_sources(&mut self, keep: impl FnMut(&SourceConfig) -> bool) {
        // A rule with no name is known by its settings, which change below. If they are bad, `builder` says so.
        let compiled = rule::compile(&self.rules, &self.sources).unwrap_or_default();
        for (rule, identity) in self.rules.iter_mut().zip(compiled.identities()) {
            rule.name = Some(identity.id.clone());
        }
        self.sources.retain(keep);
        let narrow = |names: &mut Vec<String>, condition: &mut Option<Condition>| {
            let had_names = !names.is_empty();
            names.retain(|name| self.sources.iter().any(|source| source.name() == Some(name)));
            // An empty list would mean every source.
            if had_names && names.is_empty() {
                *condition = "false".parse().ok();
            }
        };
        for DestinationConfig { route, .. } in &mut self.destinations {
            narrow(&mut route.sources, &mut route.condition);
        }
        self.rules.iter_mut().for_each(|rule| narrow(&mut rule.sources, &mut rule.condition));
    }

    fn check(&self) -> Result<()> {
        ensure(
            self.memory_limit.is_none_or(|limit| limit.0 >= 1 << 20),
            "memory_limit",
            "it is at least 1MiB",
        )?;
        feeds::check(self)?;
        source::check(&self.sources)?;
        safeguards::check(self)?;
        destination::check(&self.destinations, &self.sources)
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
