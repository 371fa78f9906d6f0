//! The `[[source]]` section.

pub(crate) mod files;
mod flags;
pub(crate) mod journald;
mod kubernetes;
mod multiline;
mod preset;
pub(crate) mod receiver;
mod settings;
pub(crate) mod ssh;
pub(crate) mod stdin;

use std::io::Read;
use std::path::{Path, PathBuf};

use fishweir_engine::{Builder, Pipeline};
use fishweir_event::{Decoding, Labels, Source};
use fishweir_files::{Files, Stdin};
use fishweir_governor::CollectorSettings;
use fishweir_journald::Journal;
use serde::Deserialize;

pub use self::flags::SourceFlags;
pub use self::preset::Preset;
pub(crate) use self::settings::{Payload, SourceSettings};
use self::ssh::SshSource;
use crate::document::{Keys, Value};
use crate::error::{Invalid, Result, check_each, ensure};
use crate::reload::Handover;
use crate::schemes::{self, ReadSource};
use crate::{ConfigError, DestinationConfig, address, values};

/// One kind of source, with the keys that are its own. Each has a line in the table of [`schemes`].
pub(crate) trait SourceKind: CloneKind + Send + Sync {
    /// Takes its keys. It must ask for all of them, whatever their values.
    fn read(keys: &mut Keys<'_>) -> Self
    where
        Self: Sized;

    fn payload(&self) -> Payload;

    /// Takes the flags that apply to it out of `flags`.
    fn take_flags(&mut self, _flags: &mut SourceFlags) -> Result<()> {
        Ok(())
    }

    /// Checks its values. Commands that only inspect the state call this too, so secrets are left to `build`.
    fn check(&self, settings: &SourceSettings) -> Result<()>;

    /// Adds the source to the pipeline.
    fn build(&self, builder: Builder, settings: &SourceSettings, reload: &mut Handover) -> Result<Builder>;

    /// The names under which the governor counts its events.
    fn input_names(&self, settings: &SourceSettings) -> Result<Vec<String>> {
        Ok(settings.name.iter().cloned().collect())
    }

    /// A source that decodes `lines` as this one would its own input.
    fn sample(&self, lines: Stdin, settings: &SourceSettings) -> Result<Box<dyn Source>> {
        Ok(Box::new(settings.configure_stdin(lines)))
    }

    /// Turns off `start_at_end`.
    fn read_from_start(&mut self) {}

    /// Leaves out the logs of the container that this process runs in.
    fn exclude_own_container(&mut self) {}

    /// Leaves out the objects that a destination of the same pipeline writes.
    fn exclude_own_objects(&mut self, _: crate::destination::OwnObjects) {}

    fn local_files(&self, _settings: &SourceSettings) -> Option<Files> {
        None
    }

    fn local_journal(&self, _settings: &SourceSettings) -> Option<Journal> {
        None
    }

    fn reads_stdin(&self) -> bool {
        false
    }

    /// The socket that it listens on.
    fn socket(&self) -> Option<receiver::Socket<'_>> {
        None
    }

    /// Its schedule, if it is a job. That is empty if the job has its default schedule.
    fn schedule(&self) -> Option<&str> {
        None
    }
}

pub(crate) trait CloneKind {
    fn clone_kind(&self) -> Box<dyn SourceKind>;
}

impl<T: SourceKind + Clone + 'static> CloneKind for T {
    fn clone_kind(&self) -> Box<dyn SourceKind> {
        Box::new(self.clone())
    }
}

/// One `[[source]]`, or one source of a command line.
pub struct SourceConfig {
    kind: Box<dyn SourceKind>,
    settings: SourceSettings,
}

impl SourceConfig {
    /// The sources that the words of a command line name: one for all the paths, and one for each URL.
    ///
    /// # Errors
    ///
    /// If no source has the scheme of a URL.
    pub fn from_words(words: impl IntoIterator<Item = PathBuf>) -> Result<Vec<Self>, ConfigError> {
        let (urls, paths): (Vec<_>, Vec<_>) = words.into_iter().partition(|word| address::is_url(word));
        let mut sources = Vec::from_iter((!paths.is_empty()).then(|| Self::from_paths(paths)));
        for url in urls {
            let mut keys = Keys::empty("");
            keys.url = Some(url.to_string_lossy().into_owned());
            sources.push(Self::from_keys(keys)?);
        }
        Ok(sources)
    }

    /// A source that reads the usual files of `preset`.
    pub fn from_preset(preset: Preset) -> Self {
        let mut source = Self::from_paths(vec![preset.path()]);
        source.settings.preset = Some(preset);
        source
    }

    /// Whether it reads files on this machine.
    pub fn reads_local_files(&self) -> bool {
        self.local_files().is_some()
    }

    /// The journal that it reads, if it is such a source.
    pub fn journal(&self) -> Option<Journal> {
        self.kind.local_journal(&self.settings)
    }

    /// Its `name`, if it has one.
    pub fn name(&self) -> Option<&str> {
        self.settings.name.as_deref()
    }

    /// Its name, if it is a job.
    pub fn job_name(&self) -> Option<&str> {
        self.kind.schedule().and(self.name())
    }

    /// Its `schedule`, if it is a job that has one.
    pub fn schedule(&self) -> Option<&str> {
        self.kind.schedule().filter(|schedule| !schedule.is_empty())
    }

    /// Whether it listens for senders, and so has no end.
    pub fn is_receiver(&self) -> bool {
        self.kind.socket().is_some()
    }

    /// Whether it reads standard input.
    pub fn reads_stdin(&self) -> bool {
        self.kind.reads_stdin()
    }

    /// How it turns bytes into events.
    pub fn decoding(&self) -> Decoding {
        self.settings.decoding()
    }

    /// The labels that it gives its events.
    pub fn labels(&self) -> Labels {
        self.settings.labels()
    }

    /// The names under which a pipeline counts its events: its own, or one for each machine that it reads.
    ///
    /// # Errors
    ///
    /// As for [`Config::builder`](crate::Config::builder).
    pub fn inputs(&self) -> Result<Vec<String>, ConfigError> {
        Ok(self.build(Pipeline::builder(""), &mut Handover::new(None))?.input_names().collect())
    }

    /// A source for [`Builder::preview_sample`], which reads `lines` with this source's decoding and labels. For a
    /// syslog receiver each line is a message.
    ///
    /// # Errors
    ///
    /// If a setting is invalid.
    pub fn sample(
        &self,
        name: &str,
        lines: impl Read + Send + 'static,
    ) -> Result<Box<dyn Source>, ConfigError> {
        Ok(self.kind.sample(Stdin::from_reader(name, lines), &self.settings)?)
    }

    /// Turns off `start_at_end`, with which a preview would have nothing to show.
    pub fn read_from_start(&mut self) {
        self.kind.read_from_start();
    }

    fn from_paths(paths: Vec<PathBuf>) -> Self {
        let kind: Box<dyn SourceKind> = match stdin::is_only_stdin(&paths) {
            true => Box::new(stdin::StdinSource),
            false => Box::new(files::FileSource::new(paths)),
        };
        Self { kind, settings: SourceSettings::default() }
    }

    pub(crate) fn read(table: Value<'_>, folder: &Path) -> Result<Self> {
        let mut keys = Keys::of(table, folder).map_err(|_| Invalid::new("expected a [[source]] table"))?;
        keys.url = keys.get("url", |url| String::deserialize(url).map(Some));
        Self::from_keys(keys)
    }

    fn from_keys(mut keys: Keys<'_>) -> Result<Self> {
        let name = choose_kind(&mut keys)?;
        let Some((name, read)) = schemes::sources().find(|(known, _)| *known == name) else {
            return Err(unknown_scheme(keys.url.as_deref().unwrap_or_default()).key("url"));
        };
        keys.kind = name;
        let source = Self::take_keys(read, &mut keys);
        keys.finish_among(
            schemes::sources(),
            |read, keys| drop(Self::take_keys(read, keys)),
            |owners| format!("it does not apply to {name}: it is only for {}", schemes::join(owners, "and")),
        )?;
        Ok(source)
    }

    fn take_keys(read: ReadSource, keys: &mut Keys<'_>) -> Self {
        let kind = read(keys);
        Self { settings: SourceSettings::read(keys, kind.payload()), kind }
    }

    /// Applies the flags that are for this source, and returns the rest.
    fn take_flags(&mut self, flags: &SourceFlags) -> Result<SourceFlags> {
        let mut rest = flags.clone();
        let unused_preset = rest.preset.take_if(|it| it.is_for_containers() && !self.reads_local_files());
        let is_kubernetes = rest.preset.or(self.settings.preset) == Some(Preset::Kubernetes);
        let unused_api = rest.kubernetes_api.take_if(|_| !is_kubernetes);
        self.kind.take_flags(&mut rest)?;
        self.settings.take_flags(&mut rest, self.kind.payload());
        (rest.preset, rest.kubernetes_api) = (rest.preset.or(unused_preset), unused_api);
        Ok(rest)
    }

    fn check(&self) -> Result<()> {
        let is_misplaced =
            self.settings.preset.is_some_and(Preset::is_for_containers) && !self.reads_local_files();
        ensure(
            !is_misplaced,
            "preset",
            "it is only for files on this machine; elsewhere use `container = true`",
        )?;
        self.kind.check(&self.settings)?;
        self.settings.check()
    }

    /// The source for a pipeline that writes to `destinations`. What a container prints comes back as its own log.
    pub(crate) fn writing_to(&self, destinations: &[DestinationConfig]) -> Self {
        let mut source = self.clone();
        if destinations.iter().any(DestinationConfig::is_stdout) {
            source.kind.exclude_own_container();
        }
        for objects in destinations.iter().filter_map(DestinationConfig::own_objects) {
            source.kind.exclude_own_objects(objects);
        }
        source
    }

    pub(crate) fn local_files(&self) -> Option<Files> {
        self.kind.local_files(&self.settings)
    }

    pub(crate) fn build(&self, mut builder: Builder, reload: &mut Handover) -> Result<Builder> {
        let limit = self.settings.rate_limit;
        if limit != CollectorSettings::default() {
            for input in self.kind.input_names(&self.settings)? {
                builder =
                    self.settings.limit_by.iter().fold(builder, |it, key| it.limit_by(&input, key.clone()));
                builder = builder.limit(input, limit);
            }
        }
        self.kind.build(builder, &self.settings, reload)
    }
}

impl Clone for SourceConfig {
    fn clone(&self) -> Self {
        Self { kind: self.kind.clone_kind(), settings: self.settings.clone() }
    }
}

/// Leaves out the URL and the rules, which may hold secrets.
impl std::fmt::Debug for SourceConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SourceConfig").field("name", &self.name()).finish_non_exhaustive()
    }
}

/// The name in the table of schemes that `keys` ask for.
fn choose_kind(keys: &mut Keys<'_>) -> Result<String> {
    let services: Vec<_> = schemes::service_keys().filter(|key| keys.has(key)).collect();
    let SshSource { paths, ssh, .. } = keys.peek()?;
    let name = match (&services[..], &keys.url) {
        ([_, second, ..], _) => {
            return Err(
                Invalid::new("a source reads one service: give this a [[source]] of its own").key(second)
            );
        }
        ([service], Some(_)) => {
            return Err(Invalid::new(format!("it does not apply to {service}")).key("url"));
        }
        ([service], None) => service,
        ([], Some(url)) => {
            ensure(paths.is_empty(), "url", "give a source paths or a url, not both")?;
            return Ok(schemes::name_of(url).unwrap_or_default());
        }
        ([], None) if ssh.has_nodes() => schemes::SSH_NODES,
        ([], None) if stdin::is_only_stdin(&paths) => schemes::STDIN,
        ([], None) => schemes::FILES,
    };
    Ok(name.to_owned())
}

/// Names only the scheme, because the rest of a URL may hold a password.
fn unknown_scheme(url: &str) -> Invalid {
    let Some(scheme) = address::scheme(url) else {
        return Invalid::new("expected SCHEME://...; files go in `paths`");
    };
    Invalid::new(format!(
        "{scheme}:// is not a source; this build reads a file, a folder, a glob, - for standard input, {}",
        schemes::join(&schemes::built_sources(), "or")
    ))
}

/// Reads the key `sources`. An empty list is refused, since it would mean every source.
pub(crate) fn read_names(list: Value<'_>) -> Result<Vec<String>> {
    let names = Some(values::list(list)?).filter(|names| !names.is_empty());
    names.ok_or_else(|| Invalid::new("the list is empty; leave it out to take every source"))
}

/// The inputs of the sources that the key `sources` names.
pub(crate) fn input_names(sources: &[SourceConfig], names: &[String]) -> Result<Vec<String>> {
    let mut inputs = Vec::new();
    for (index, name) in names.iter().enumerate() {
        let Some(source) = sources.iter().find(|source| source.name() == Some(name)) else {
            let known: Vec<_> = sources.iter().filter_map(SourceConfig::name).collect();
            let hint = match known.is_empty() {
                true => "give the source a `name`".to_owned(),
                false => format!("use {}", schemes::join(&known, "or")),
            };
            let cause = format!("no [[source]] has the name `{name}`; {hint}");
            return Err(Invalid::new(cause).item("sources", index));
        };
        inputs.extend(source.kind.input_names(&source.settings)?);
    }
    Ok(inputs)
}

/// Checks each source, alone and against those before it.
pub(crate) fn check(sources: &[SourceConfig]) -> Result<()> {
    check_each("source", sources, |source, earlier| {
        source.check()?;
        let socket = source.kind.socket().filter(receiver::Socket::has_fixed_port);
        earlier.iter().try_for_each(|other| {
            let shares_name = source.name().is_some() && other.name() == source.name();
            ensure(!shares_name, "name", "an earlier source has this name")?;
            let shares_socket = socket.is_some() && other.kind.socket() == socket;
            ensure(!shares_socket, "url", "an earlier source listens on this address")?;
            let shares_stdin = source.reads_stdin() && other.reads_stdin();
            ensure(!shares_stdin, "paths", "an earlier source reads standard input")
        })
    })
}
