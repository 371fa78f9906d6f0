use std::path::PathBuf;
use std::time::Duration;

use fishweir::event::{EventStart, Multiline, Parser, Redaction};
use fishweir::files::Archives;
use fishweir_config::{ConfigError, Preset, SourceConfig, parse_duration, parse_multiline};

/// The commonest keys of a `[[source]]`, as flags.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Settings for each source that they apply to (a config file has more)")]
pub(super) struct SourceArgs {
    /// Read only the files that match; repeatable
    #[arg(long, value_name = "GLOB")]
    include: Vec<String>,
    /// Leave out the files and folders that match; repeatable
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Skip what a file holds if it is this old when first seen, such as 7d
    #[arg(long, value_name = "AGE", value_parser = parse_duration)]
    ignore_older: Option<Duration>,
    /// The first time that a pattern is used, skip what its files already hold
    #[arg(long)]
    start_at_end: bool,
    /// The first time that a pattern is used, which rotated files to read [default: matching; over SSH, skip]
    #[arg(long, value_name = "matching|skip|read")]
    archives: Option<Archives>,
    /// Settings for one product's logs: objectscale
    #[arg(long, value_name = "NAME")]
    preset: Option<Preset>,
    /// The text's encoding, such as utf-16le or latin1
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// Join lines into events; auto joins only stack traces
    #[arg(long, value_name = "auto|indent|timestamp", value_parser = preset)]
    multiline: Option<Multiline>,
    /// Join lines into events that begin where this matches
    #[arg(long, value_name = "REGEX", conflicts_with = "multiline")]
    multiline_start: Option<String>,
    /// Unwrap CRI and Docker JSON lines
    #[arg(long)]
    container: bool,
    /// The strftime format of the time in each line [default: recognised]
    #[arg(long, value_name = "FORMAT")]
    time_format: Option<String>,
    /// The zone of times that name none, such as Europe/Paris [default: the system's]
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
    /// Parse events into fields: json, logfmt, combined, w3c, csv, tsv, syslog, cef or leef
    #[arg(long, value_name = "NAME")]
    parser: Option<Parser>,
    /// Drop the events that match; repeatable
    #[arg(long, value_name = "REGEX")]
    drop: Vec<String>,
    /// Replace each match with [REDACTED]; repeatable
    #[arg(long, value_name = "REGEX")]
    #[allow(rustdoc::broken_intra_doc_links, reason = "this is help text")]
    redact: Vec<String>,
    /// The events' host [default: this machine]
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// The events' sourcetype [default: the file's name without its extension]
    #[arg(long, value_name = "NAME")]
    sourcetype: Option<String>,
    /// The events' index [default: main]
    #[arg(long, value_name = "NAME")]
    index: Option<String>,
    /// A field for every event; repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = field)]
    field: Vec<(String, String)>,
    /// The private key for ssh:// sources [default: the agent and the usual keys]
    #[arg(long, value_name = "FILE")]
    ssh_key: Option<PathBuf>,
    /// The host keys for ssh:// sources [default: ~/.ssh/known_hosts]
    #[arg(long, value_name = "FILE")]
    ssh_known_hosts: Option<PathBuf>,
    /// The configuration of ssh, for ssh:// sources [default: ~/.ssh/config]
    #[arg(long, value_name = "FILE")]
    ssh_config: Option<PathBuf>,
}

fn preset(name: &str) -> Result<Multiline, &'static str> {
    parse_multiline(name).ok_or("use auto, indent or timestamp, or --multiline-start REGEX")
}

fn field(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

impl SourceArgs {
    pub(super) fn into_settings(self, sources: &[SourceConfig]) -> Result<SourceConfig, ConfigError> {
        let mut settings = SourceConfig::default();
        settings.include = self.include;
        settings.exclude = self.exclude;
        settings.ignore_older = self.ignore_older;
        settings.start_at_end = self.start_at_end;
        settings.archives = self.archives;
        settings.preset = self.preset;
        settings.ssh.key = self.ssh_key;
        settings.ssh.known_hosts = self.ssh_known_hosts;
        settings.ssh.config = self.ssh_config;
        settings.encoding = self.encoding;
        settings.multiline =
            self.multiline.or(self.multiline_start.map(EventStart::Pattern).map(Multiline::new));
        settings.container = self.container;
        settings.time_format = self.time_format;
        settings.time_zone = self.time_zone;
        settings.parser = self.parser;
        settings.drop = self.drop;
        settings.redact = self.redact.into_iter().map(Redaction::new).collect();
        settings.host = self.host;
        settings.sourcetype = self.sourcetype;
        settings.index = self.index;
        settings.fields = self.field.into_iter().collect();
        settings.check_as_flags(sources)?;
        Ok(settings)
    }
}
