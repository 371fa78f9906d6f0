use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use fishweir::Format;
use fishweir::governor::{QueueSize, Rate};
use fishweir_config::{Config, DestinationConfig, SourceConfig, SourceFlags, parse_duration};

use super::StateArgs;
use crate::exit::usage;
use crate::output::{Verbosity, say};

/// What `ingest` and `run` take.
#[derive(Clone, clap::Args)]
pub(crate) struct PipelineArgs {
    /// A file, a folder, a quoted glob, - for standard input, or a URL such as hec://0.0.0.0:8088; added to the config's
    #[arg(value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// A destination: store, -, file:PATH, or a URL such as clickhouse://HOST/TABLE; repeatable, and added to the config's [default: store]
    #[arg(long, value_name = "DEST")]
    to: Vec<String>,
    /// How files and standard output are written [default: raw]
    #[arg(long, value_name = "raw|json")]
    format: Option<Format>,
    /// The most that is read from each source with no limit of its own: 1000/s, 10/min or 5MB/s
    #[arg(long, value_name = "RATE")]
    limit: Option<Rate>,
    /// The store's cap: 30%, 500MB or '5000000 events' [default: 30% of its file system]
    #[arg(long, value_name = "SIZE")]
    queue_limit: Option<QueueSize>,
    /// The longest that a line waits for its commit under load; 0 commits each at once [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    commit_interval: Option<Duration>,
    #[command(flatten)]
    state: StateArgs,
    /// Print only errors
    #[arg(short, long, conflicts_with = "verbose")]
    quiet: bool,
    /// Print every notice, as it happens
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    source_flags: SourceFlags,
}

impl PipelineArgs {
    pub(crate) fn verbosity(&self) -> Verbosity {
        match (self.quiet, self.verbose) {
            (true, _) => Verbosity::Quiet,
            (_, true) => Verbosity::Verbose,
            _ => Verbosity::Normal,
        }
    }

    /// The config with the flags applied to it, and the state folder.
    pub(crate) fn load(self) -> Result<(Config, PathBuf)> {
        let (mut config, state_dir) = self.state.load()?;
        if let [only] = &self.sources[..]
            && config.sources.is_empty()
            && only.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
            && only.is_file()
        {
            let only = only.display();
            return Err(usage(format!("{only} looks like a config, and not a log: write --config {only}")));
        }
        config.queue.limit = self.queue_limit.unwrap_or(config.queue.limit);
        config.default_limit = self.limit.or(config.default_limit);
        config.commit_interval = self.commit_interval.or(config.commit_interval);
        // After the config's, so that a file which both cover keeps its configured rules.
        config.sources.extend(SourceConfig::from_words(self.sources)?);
        if let Some(preset) = self.source_flags.preset.filter(|preset| preset.is_for_containers())
            && !config.sources.iter().any(SourceConfig::reads_local_files)
        {
            config.sources.push(SourceConfig::from_preset(preset));
        }
        if config.sources.is_empty() && config.feed_store.is_none() {
            return Err(usage(
                "there is nothing to read: name a file, a folder, a glob or -, or a --config with a [[source]]",
            ));
        }
        self.source_flags.apply(&mut config.sources)?;

        let has_unused_format =
            config.destinations.iter().any(|it| it.format == Format::Json && !it.takes_format());
        if let Some(format) = self.format.filter(|_| self.to.is_empty()) {
            config.destinations.iter_mut().for_each(|destination| destination.format = format);
        }
        for url in self.to {
            config.set_destination(
                DestinationConfig::new(url, self.format.unwrap_or_default()).context("--to")?,
            );
        }
        let takes_format = config.destinations.iter().any(DestinationConfig::takes_format);
        if (has_unused_format || self.format == Some(Format::Json) && !takes_format) && !self.quiet {
            say(if config.destinations.iter().all(DestinationConfig::is_store) {
                "fishweir: note: the store has no format: see `cat --format json`, and `--parser json` for JSON logs"
            } else {
                "fishweir: note: a format applies only to files, standard output and Kafka"
            });
        }
        Ok((config, state_dir))
    }
}
