//! The `[[source]]` section.

mod check;
mod keys;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fishweir_engine::Builder;
use fishweir_event::{Decoding, Labels, Multiline, Parser, Redaction, Source};
use fishweir_files::volume::Volume;
use fishweir_files::{Archives, Files, Ssh, Stdin};
use fishweir_governor::{Action, Bytes, CollectorSettings, Rate};
use fishweir_net::{SecretSource, Tls};
use fishweir_seekstate::{CheckMethod, Settings};
use serde::{Deserialize, Deserializer};

pub(crate) use self::check::check;
pub(crate) use self::keys::Setting;
use crate::address::{self, STANDARD_STREAM};
use crate::error::Invalid;
use crate::receiver::{self, Listen, TokenConfig};
use crate::standing::Succession;
use crate::values::{self, TextOr};
use crate::{Preset, SshConfig, cloud, multiline, ssh};

/// One `[[source]]`. Each field is the key of that name, and what is unset has its default.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [[source]] table")]
#[non_exhaustive]
pub struct SourceConfig {
    /// Its name in the ledger.
    pub name: Option<String>,
    /// Files, folders and globs, or `-` for standard input.
    #[serde(deserialize_with = "values::list")]
    pub paths: Vec<PathBuf>,
    /// A source on the network, in place of `paths`.
    pub url: Option<String>,
    /// The machines that `paths` are on, or how to reach that of an `ssh://` URL.
    pub ssh: SshConfig,
    /// Fills in the settings that are left out.
    #[serde(deserialize_with = "values::parsed")]
    pub preset: Option<Preset>,

    /// Its hard limit, in events or bytes a second.
    pub limit: Option<Rate>,
    /// What happens to its events over a rate limit, if not what the governor says.
    pub action: Option<Action>,

    /// See [`Files::include`].
    #[serde(deserialize_with = "values::list")]
    pub include: Vec<String>,
    /// See [`Files::exclude`].
    #[serde(deserialize_with = "values::list")]
    pub exclude: Vec<String>,
    /// See [`Files::ignore_older`].
    #[serde(deserialize_with = "values::duration")]
    pub ignore_older: Option<Duration>,
    /// See [`Files::start_at_end`].
    pub start_at_end: bool,
    /// See [`Files::archives`].
    #[serde(deserialize_with = "values::parsed")]
    pub archives: Option<Archives>,

    /// See [`Settings::head_bytes`].
    pub head_length: Option<Bytes>,
    /// See [`Settings::salt`].
    pub salt: Option<String>,
    /// See [`Settings::salt_with_path`].
    pub salt_with_path: bool,
    /// See [`Settings::check`].
    #[serde(deserialize_with = "values::parsed")]
    pub check_method: Option<CheckMethod>,

    /// See [`Decoding::encoding`].
    pub encoding: Option<String>,
    /// See [`Decoding::max_event_bytes`].
    pub max_event_size: Option<Bytes>,
    /// See [`Decoding::multiline`].
    #[serde(deserialize_with = "multiline::read")]
    pub multiline: Option<Multiline>,
    /// See [`Decoding::container`].
    pub container: bool,
    /// See [`Decoding::time_format`].
    pub time_format: Option<String>,
    /// See [`Decoding::time_zone`].
    pub time_zone: Option<String>,
    /// See [`Decoding::parser`].
    pub parser: Option<Parser>,
    /// See [`Decoding::drop`].
    #[serde(deserialize_with = "values::list")]
    pub drop: Vec<String>,
    /// See [`Decoding::redact`].
    #[serde(deserialize_with = "redactions")]
    pub redact: Vec<Redaction>,

    /// See [`Labels::host`].
    pub host: Option<String>,
    /// See [`Files::host_segment`].
    pub host_segment: Option<usize>,
    /// See [`Labels::sourcetype`].
    pub sourcetype: Option<String>,
    /// See [`Labels::index`].
    pub index: Option<String>,
    /// See [`Labels::fields`].
    #[serde(deserialize_with = "values::text_table")]
    pub fields: BTreeMap<String, String>,

    /// The tokens that a receiver takes. An HTTP receiver with none takes the one in `FISHWEIR_TOKEN`.
    #[serde(rename = "token", deserialize_with = "values::list")]
    pub tokens: Vec<TokenConfig>,
    /// The files of a receiver whose scheme ends in `+tls`.
    pub tls: Option<Tls>,
    /// See [`Limits::max_connections`](fishweir_receivers::Limits::max_connections).
    pub max_connections: Option<usize>,
    /// See [`Limits::max_body_bytes`](fishweir_receivers::Limits::max_body_bytes).
    pub max_body_size: Option<Bytes>,
    /// See [`Limits::idle_timeout`](fishweir_receivers::Limits::idle_timeout).
    #[serde(deserialize_with = "values::duration")]
    pub idle_timeout: Option<Duration>,
    /// See [`Limits::busy_timeout`](fishweir_receivers::Limits::busy_timeout).
    #[serde(deserialize_with = "values::duration")]
    pub busy_timeout: Option<Duration>,

    /// Where the password of a `kafka://` source is kept, or the connection string of an `eventhubs://` one.
    #[serde(alias = "connection_string")]
    pub password: Option<SecretSource>,

    /// When a job runs: five cron fields in UTC, or a preset such as `hourly`.
    pub schedule: Option<String>,
    /// How many of a job's tasks are done at once.
    pub workers: Option<usize>,
    /// The least time from the start of one of a job's runs to the next.
    #[serde(deserialize_with = "values::duration")]
    pub min_interval: Option<Duration>,
    /// The size past which a job's record is dead-lettered.
    pub max_record_size: Option<Bytes>,
    /// How far behind the present a job that reads by time stops.
    #[serde(deserialize_with = "values::duration")]
    pub lag: Option<Duration>,
    /// How far back it looks again for records that came late.
    #[serde(deserialize_with = "values::duration")]
    pub overlap: Option<Duration>,
    /// How far back it looks again once an hour.
    #[serde(deserialize_with = "values::duration")]
    pub recheck: Option<Duration>,
    /// How far back its first run begins.
    #[serde(deserialize_with = "values::duration")]
    pub backfill: Option<Duration>,

    pub(crate) aws_cloudwatch_logs: Option<cloud::aws_cloudwatch_logs::Table>,
    pub(crate) aws_cloudwatch_metrics: Option<cloud::aws_cloudwatch_metrics::Table>,
    pub(crate) aws_metadata: Option<cloud::aws_metadata::Table>,
    pub(crate) aws_s3: Option<cloud::aws_s3::Table>,
    pub(crate) azure_monitor: Option<cloud::azure_monitor::Table>,
    pub(crate) aws_kinesis: Option<cloud::aws_kinesis::Table>,
    pub(crate) google_monitoring: Option<cloud::google::MonitoringTable>,
    pub(crate) google_pubsub: Option<cloud::google::PubSubTable>,
    pub(crate) microsoft_365: Option<cloud::microsoft_365::Table>,
    pub(crate) pulsar: Option<cloud::pulsar::Table>,

    /// What a relative path in its URL or its password starts from.
    #[serde(skip)]
    pub(crate) folder: PathBuf,
}

fn redactions<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Redaction>, D::Error> {
    let rule = |rule| match rule {
        TextOr::Text(pattern) => Redaction::new(pattern),
        TextOr::Table(rule) => rule,
    };
    Ok(values::list(from)?.into_iter().map(rule).collect())
}

fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == STANDARD_STREAM
}

pub(crate) fn size(bytes: Bytes) -> usize {
    usize::try_from(bytes.0).unwrap_or(usize::MAX)
}

impl SourceConfig {
    /// The sources that the words of a command line name: one for all the paths, and one for each URL.
    pub fn from_words(words: impl IntoIterator<Item = PathBuf>) -> Vec<Self> {
        let (urls, paths): (Vec<_>, Vec<_>) = words.into_iter().partition(|word| address::is_url(word));
        let files = (!paths.is_empty()).then(|| Self { paths, ..Self::default() });
        let remote = |url: PathBuf| Self { url: Some(url.to_string_lossy().into_owned()), ..Self::default() };
        files.into_iter().chain(urls.into_iter().map(remote)).collect()
    }

    /// Whether it reads standard input.
    #[doc(hidden)]
    pub fn reads_stdin(&self) -> bool {
        self.paths.iter().any(|path| is_stdin(path))
    }

    pub(crate) fn resolve(&mut self, folder: &Path) {
        receiver::resolve(self, folder);
        folder.clone_into(&mut self.folder);
        self.ssh.resolve(folder);
        if self.ssh.has_nodes() {
            return;
        }
        let is_path = |path: &Path| !(is_stdin(path) || address::is_url(path) || path.as_os_str().is_empty());
        for path in self.paths.iter_mut().filter(|path| is_path(path)) {
            *path = values::resolve(folder, path);
        }
    }

    fn identity(&self) -> Settings {
        let usual = Settings::default();
        Settings {
            head_bytes: self.head_length.map_or(usual.head_bytes, size),
            salt: self.salt.clone().unwrap_or(usual.salt),
            salt_with_path: self.salt_with_path,
            check: self.check_method.unwrap_or(usual.check),
        }
    }

    pub(crate) fn decoding(&self) -> Decoding {
        Decoding {
            encoding: self.encoding.clone(),
            max_event_bytes: self.max_event_size.map_or(Decoding::default().max_event_bytes, size),
            multiline: self.multiline.clone(),
            container: self.container,
            time_format: self.time_format.clone(),
            time_zone: self.time_zone.clone(),
            parser: self.parser.clone(),
            drop: self.drop.clone(),
            redact: self.redact.clone(),
        }
    }

    pub(crate) fn labels(&self) -> Labels {
        Labels {
            host: self.host.clone(),
            sourcetype: self.sourcetype.clone(),
            index: self.index.clone(),
            fields: self.fields.clone().into_iter().collect(),
            ..Labels::default()
        }
    }

    /// The settings, with those that its preset fills in.
    fn filled(&self) -> Self {
        let mut filled = self.clone();
        self.preset.inspect(|preset| preset.fill(&mut filled));
        filled
    }

    /// The files on this machine that it reads.
    pub(crate) fn files(&self) -> Option<Files> {
        let source = self.filled();
        let mut paths = source.paths.iter().filter(|path| !is_stdin(path) && !self.ssh.has_nodes());
        let files = Files::new(paths.next()?);
        Some(source.configure(source.name.iter().fold(paths.fold(files, Files::pattern), Files::named)))
    }

    fn is_ssh_url(&self) -> bool {
        self.url.as_deref().and_then(address::scheme).is_some_and(|scheme| scheme == "ssh")
    }

    /// The files on each other machine that it reads.
    fn remote_files(&self) -> Result<Vec<Files>, Invalid> {
        let in_table = |invalid: Invalid| invalid.key("ssh");
        let (nodes, paths) = match self.url.as_ref().filter(|_| self.is_ssh_url()) {
            Some(_) if self.ssh.has_nodes() => {
                return Err(in_table(
                    Invalid::new("give a source nodes and paths, or a url, not both").key("nodes"),
                ));
            }
            Some(url) => {
                let here = |invalid: Invalid| {
                    if invalid.steps.is_empty() { invalid.key("url") } else { in_table(invalid) }
                };
                let (address, path) = ssh::split_url(url).map_err(here)?;
                (vec![self.ssh.node(address, None).map_err(here)?], vec![path.to_owned()])
            }
            None => (self.ssh.nodes().map_err(in_table)?, self.paths.clone()),
        };
        let Some((first, others)) = paths.split_first() else { return Ok(Vec::new()) };
        let has_several = nodes.len() > 1;
        let files = |node: Ssh| {
            let name = self.name.as_ref().map(|name| match has_several {
                true => format!("{name}@{}", Volume::node(&node)),
                false => name.clone(),
            });
            let files = others.iter().fold(Files::on(node, first), Files::pattern);
            let mut files = self.configure(name.into_iter().fold(files, Files::named));
            files
                .validate()
                .map_err(|fault| Invalid::new(fault).key(if self.is_ssh_url() { "url" } else { "paths" }))?;
            Ok(files)
        };
        nodes.into_iter().map(files).collect()
    }

    fn configure(&self, mut files: Files) -> Files {
        files = self.archives.into_iter().fold(files, Files::archives);
        files = self.include.iter().fold(files, Files::include);
        files = self.exclude.iter().fold(files, Files::exclude);
        files = self.ignore_older.into_iter().fold(files, Files::ignore_older);
        files = self.host_segment.into_iter().fold(files, Files::host_segment);
        files = files.start_at_end(self.start_at_end).identity(self.identity());
        files.decoding(self.decoding()).labels(self.labels())
    }

    pub(crate) fn add_to(
        &self,
        mut builder: Builder,
        succession: &mut Succession<'_>,
    ) -> Result<Builder, Invalid> {
        let source = &self.filled();
        let remote_files = source.remote_files()?;
        let own = CollectorSettings { limit: self.limit, action: self.action };
        if own != CollectorSettings::default() {
            // Each node is an input of its own.
            let mut inputs: Vec<_> = remote_files.iter().flat_map(Source::inputs).collect();
            inputs.extend(self.name.clone().filter(|_| remote_files.is_empty()));
            builder = inputs.into_iter().fold(builder, |builder, input| builder.limit(input, own));
        }
        if source.cloud().is_some() {
            return source.add_cloud(builder);
        }
        if let Some(listen) = Listen::of(source) {
            let (receiver, secrets) = listen.receiver(source)?;
            return Ok(builder.source(succession.receiver(receiver, &secrets)));
        }
        if let Some(remote) = source.remote() {
            return remote?.add_source(builder, source);
        }
        if source.reads_stdin() {
            let stdin = Stdin::new().decoding(source.decoding()).labels(source.labels());
            let settings = (&source.name, source.decoding(), source.labels());
            builder =
                builder.source(succession.stdin(source.name.iter().fold(stdin, Stdin::named), settings));
        }
        Ok(self.files().into_iter().chain(remote_files).fold(builder, Builder::source))
    }
}

/// Leaves out the URL and the rules, which may hold secrets.
impl std::fmt::Debug for SourceConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SourceConfig")
            .field("name", &self.name)
            .field("paths", &self.paths)
            .finish_non_exhaustive()
    }
}
