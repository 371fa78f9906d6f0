//! The keys of a `[[source]]` that are also command-line flags.

use std::path::PathBuf;
use std::time::Duration;

use fishweir_event::{Multiline, Parser};
use fishweir_files::Archives;

use super::{Preset, SourceConfig};
use crate::document::Keys;
use crate::error::Invalid;
use crate::{ConfigError, schemes};

#[cfg(feature = "clap")]
const SETTINGS: &str = "Settings for each source that they apply to (a config file has more)";
#[cfg(feature = "clap")]
const TLS: &str = "Receivers with +tls";

/// Settings to apply to sources, as the command's flags give them. The feature `clap` derives `clap::Args`.
#[derive(Clone, Default)]
#[cfg_attr(feature = "clap", derive(clap::Args), command(next_help_heading = SETTINGS))]
#[non_exhaustive]
pub struct SourceFlags {
    /// Read only the files that match; repeatable
    #[cfg_attr(feature = "clap", arg(long, value_name = "GLOB"))]
    pub include: Vec<String>,
    /// Leave out the files and folders that match; repeatable
    #[cfg_attr(feature = "clap", arg(long, value_name = "GLOB"))]
    pub exclude: Vec<String>,
    /// Skip what a file holds if it is this old when first seen, such as 7d
    #[cfg_attr(feature = "clap", arg(long, value_name = "AGE", value_parser = crate::parse_duration))]
    pub ignore_older: Option<Duration>,
    /// The first time that a pattern is used, skip what its files already hold
    #[cfg_attr(feature = "clap", arg(long))]
    pub start_at_end: bool,
    /// The first time that a pattern is used, which rotated files to read [default: matching; over SSH, skip]
    #[cfg_attr(feature = "clap", arg(long, value_name = "matching|skip|read"))]
    pub archives: Option<Archives>,
    /// Settings for one product's logs: kubernetes, docker or objectscale
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME"))]
    pub preset: Option<Preset>,
    /// With --preset kubernetes, the API server that gives pods' labels and owners [default: none]
    #[cfg_attr(feature = "clap", arg(long, value_name = "in-cluster|URL"))]
    pub kubernetes_api: Option<String>,
    /// The text's encoding, such as utf-16le or latin1
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME"))]
    pub encoding: Option<String>,
    /// Join lines into events; auto joins only stack traces
    #[cfg_attr(feature = "clap", arg(long, value_name = "auto|indent|timestamp", value_parser = multiline))]
    pub multiline: Option<Multiline>,
    /// Join lines into events that begin where this matches
    #[cfg_attr(feature = "clap", arg(long, value_name = "REGEX", conflicts_with = "multiline"))]
    pub multiline_start: Option<String>,
    /// Unwrap CRI and Docker JSON lines
    #[cfg_attr(feature = "clap", arg(long))]
    pub container: bool,
    /// The strftime format of the time in each line [default: recognised]
    #[cfg_attr(feature = "clap", arg(long, value_name = "FORMAT"))]
    pub time_format: Option<String>,
    /// The zone of times that name none, such as Europe/Paris [default: the system's]
    #[cfg_attr(feature = "clap", arg(long, value_name = "ZONE"))]
    pub time_zone: Option<String>,
    /// Parse events into fields: json, logfmt, combined, w3c, csv, tsv, syslog, cef or leef
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME"))]
    pub parser: Option<Parser>,
    /// Drop the events that match; repeatable
    #[cfg_attr(feature = "clap", arg(long, value_name = "REGEX"))]
    pub drop: Vec<String>,
    /// Replace each match with [REDACTED]; repeatable
    #[cfg_attr(feature = "clap", arg(long, value_name = "REGEX"))]
    #[allow(rustdoc::broken_intra_doc_links, reason = "this is help text")]
    pub redact: Vec<String>,
    /// The events' host [default: this machine]
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME"))]
    pub host: Option<String>,
    /// The events' sourcetype [default: the file's name without its extension]
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME"))]
    pub sourcetype: Option<String>,
    /// The events' index [default: main]
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME"))]
    pub index: Option<String>,
    /// A field for every event; repeatable
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME=VALUE", value_parser = field))]
    pub field: Vec<(String, String)>,
    /// The private key for ssh:// sources [default: the agent and the usual keys]
    #[cfg_attr(feature = "clap", arg(long, value_name = "FILE"))]
    pub ssh_key: Option<PathBuf>,
    /// The host keys for ssh:// sources [default: ~/.ssh/known_hosts]
    #[cfg_attr(feature = "clap", arg(long, value_name = "FILE"))]
    pub ssh_known_hosts: Option<PathBuf>,
    /// The configuration of ssh, for ssh:// sources [default: ~/.ssh/config]
    #[cfg_attr(feature = "clap", arg(long, value_name = "FILE"))]
    pub ssh_config: Option<PathBuf>,
    /// The certificate and any intermediate ones, in PEM
    #[cfg_attr(feature = "clap", arg(long, value_name = "FILE", help_heading = TLS))]
    pub tls_cert: Option<PathBuf>,
    /// Its private key [default: in the certificate's file]
    #[cfg_attr(feature = "clap", arg(long, value_name = "FILE", help_heading = TLS, requires = "tls_cert"))]
    pub tls_key: Option<PathBuf>,
    /// Require client certificates from these authorities
    #[cfg_attr(feature = "clap", arg(long, value_name = "FILE", help_heading = TLS, requires = "tls_cert"))]
    pub tls_ca: Option<PathBuf>,
}

#[cfg(feature = "clap")]
fn multiline(name: &str) -> Result<Multiline, &'static str> {
    super::multiline::parse_multiline(name).ok_or("use auto, indent or timestamp, or --multiline-start REGEX")
}

#[cfg(feature = "clap")]
fn field(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// Moves `flag`, if it was given, into `value`.
pub(super) fn replace<T>(value: &mut Option<T>, flag: &mut Option<T>) {
    *value = flag.take().or(value.take());
}

impl SourceFlags {
    /// Applies each setting to the sources that have its key: a single value replaces the source's own, and a
    /// list adds to it. Other sources are left alone.
    ///
    /// # Errors
    ///
    /// If a value is bad, or a setting applies to no source. The message names the flag, such as `--time-zone`.
    pub fn apply(&self, sources: &mut [SourceConfig]) -> Result<(), ConfigError> {
        // Files take every flag whose value can be bad. Trying the flags alone blames them, and not a config.
        let mut trial = SourceConfig::from_paths(vec!["/".into()]);
        trial.settings.preset = self.kubernetes_api.as_ref().map(|_| Preset::Kubernetes);
        trial.take_flags(self)?;
        trial.check().map_err(|invalid| match &invalid.label {
            Some(key) if key == "api" => ConfigError::at(flag("kubernetes_api"), &invalid),
            Some(key) => ConfigError::at(flag(key), &invalid),
            // With no label, the message begins with the key.
            None => Invalid::new(format!("--{invalid}")).into(),
        })?;

        let mut unused = self.given();
        for source in sources {
            let left = source.take_flags(self)?.given();
            unused.retain(|name| left.contains(name));
        }
        unused.first().map_or(Ok(()), |name| Err(ConfigError::at(flag(name), self.why_unused(name))))
    }

    fn why_unused(&self, name: &str) -> String {
        let takes_it = |&(kind, read): &(&'static str, _)| {
            let left = SourceConfig::take_keys(read, &mut Keys::empty(kind)).take_flags(self);
            left.is_ok_and(|left| !left.given().contains(&name))
        };
        let owners: Vec<_> = schemes::sources().filter(takes_it).map(|it| it.0).collect();
        match name {
            "tls_cert" => "no source uses TLS; add +tls to its scheme, as in hec+tls://".to_owned(),
            "kubernetes_api" => "it needs --preset kubernetes".to_owned(),
            "tls_key" | "tls_ca" => "it needs --tls-cert".to_owned(),
            _ => {
                format!("it applies to none of the sources: it is only for {}", schemes::join(&owners, "and"))
            }
        }
    }

    /// The names of the fields that are set.
    fn given(&self) -> Vec<&'static str> {
        let unset = Self::default();
        // The pattern has no `..`, so a new flag does not compile until it is listed.
        macro_rules! given {
            ($($field:ident)+) => {{
                let Self { $($field),+ } = self;
                [$((*$field != unset.$field).then_some(stringify!($field))),+].into_iter().flatten().collect()
            }};
        }
        given! {
            include exclude ignore_older start_at_end archives preset kubernetes_api encoding multiline
            multiline_start container time_format time_zone parser drop redact host sourcetype index field ssh_key
            ssh_known_hosts ssh_config tls_cert tls_key tls_ca
        }
    }
}

fn flag(field: &str) -> String {
    format!("--{}", field.replace('_', "-"))
}
