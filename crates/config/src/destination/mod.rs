//! The `[[destination]]` section.

pub(crate) mod local;
mod route;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use fishweir_engine::Builder;
use fishweir_event::Format;
use fishweir_event::sink::OwnFiles;
use fishweir_governor::TransferSettings;
use serde::Deserialize;

pub use self::route::RouteConfig;
use crate::address::{self, STANDARD_STREAM};
use crate::document::{Keys, Value};
use crate::error::{Invalid, Result, check_each, ensure};
use crate::server::Location;
use crate::{ConfigError, SourceConfig, safeguards, schemes};

/// One kind of destination, with the keys that are its own. Each has a line in the table of [`schemes`].
/// For one that a URL names, start from `server/hec.rs`.
pub(crate) trait DestinationKind: Send + Sync {
    /// Takes its keys. It must ask for all of them, whatever their values.
    fn read(keys: &mut Keys<'_>) -> Self
    where
        Self: Sized;

    /// Checks its URL and its keys, and says where it writes. Secrets are left to `build`.
    fn check(&self) -> Result<Target>;

    /// Whether it writes each event as one piece of text, so that `format` applies.
    fn takes_format(&self) -> bool {
        false
    }

    /// Recognises the files that it writes, if a template names them.
    fn own_files(&self) -> Option<Arc<dyn OwnFiles>> {
        None
    }

    /// Where its objects go, if it writes to a bucket.
    fn own_objects(&self) -> Option<OwnObjects> {
        None
    }

    /// Adds the sink to the pipeline. Its mark is saved under `Sink::name`, so that must differ for each target.
    fn build(&self, builder: Builder, format: Format) -> Result<Builder>;
}

/// Where a destination writes. No two destinations may have the same.
#[derive(PartialEq)]
pub(crate) enum Target {
    Store,
    Stdout,
    File(PathBuf),
    Server(Location),
}

/// Where a destination's objects go. Sources of the same pipeline skip them.
#[derive(Clone, PartialEq)]
pub(crate) struct OwnObjects {
    pub(crate) endpoint: Option<String>,
    pub(crate) bucket: String,
    pub(crate) prefix: String,
}

/// One `[[destination]]`, or one `--to`.
#[derive(Clone)]
pub struct DestinationConfig {
    /// How events are written, if it [takes a format](Self::takes_format).
    pub format: Format,
    /// Its own transfer cache limit.
    pub transfer_cache: Option<TransferSettings>,
    /// Which events it gets.
    pub route: RouteConfig,
    kind: Arc<dyn DestinationKind>,
}

impl DestinationConfig {
    /// The destination that `url` names: `store`, `-`, `file:PATH`, or the URL of a server. A relative path
    /// starts from the working folder.
    ///
    /// # Errors
    ///
    /// If `url` names no destination.
    pub fn new(url: impl Into<String>, format: Format) -> Result<Self, ConfigError> {
        let destination = Self { format, ..Self::from_keys(url.into(), Keys::empty(""))? };
        destination.target()?;
        Ok(destination)
    }

    /// Whether it is the store.
    pub fn is_store(&self) -> bool {
        matches!(self.target(), Ok(Target::Store))
    }

    /// Whether it is standard output.
    pub fn is_stdout(&self) -> bool {
        matches!(self.target(), Ok(Target::Stdout))
    }

    /// Whether `format` applies to it. The store, ClickHouse and an event collector keep an event's parts apart.
    pub fn takes_format(&self) -> bool {
        self.kind.takes_format()
    }

    /// Recognises the files that it has written, if a template names them.
    pub fn own_files(&self) -> Option<Arc<dyn OwnFiles>> {
        self.kind.own_files()
    }

    /// The absolute path that it writes, if it is a file. It may be a template.
    pub fn file_path(&self) -> Option<PathBuf> {
        if let Ok(Target::File(path)) = self.target() { Some(path) } else { None }
    }

    pub(crate) fn read(table: Value<'_>, folder: &Path) -> Result<Self> {
        let mut keys =
            Keys::of(table, folder).map_err(|_| Invalid::new("expected a [[destination]] table"))?;
        Self::from_keys(keys.require_url()?, keys)
    }

    fn from_keys(url: String, mut keys: Keys<'_>) -> Result<Self> {
        let name = match (url.trim().to_ascii_lowercase().as_str(), url.split_once(':')) {
            ("store", _) => schemes::STORE.to_owned(),
            (STANDARD_STREAM, _) => schemes::STDOUT.to_owned(),
            (_, Some((scheme, _))) if scheme.eq_ignore_ascii_case("file") => schemes::FILE.to_owned(),
            _ => schemes::name_of(&url).unwrap_or_default(),
        };
        let Some((name, read)) = schemes::destinations().find(|(known, _)| *known == name) else {
            return Err(unknown_scheme(&url).key("url"));
        };
        (keys.kind, keys.url) = (name, Some(url));
        let destination = Self {
            format: keys.get("format", Deserialize::deserialize),
            transfer_cache: keys.get("transfer_cache", Option::deserialize),
            route: RouteConfig::read(&mut keys),
            kind: read(&mut keys),
        };
        keys.finish_among(
            schemes::destinations(),
            |read, keys| drop(read(keys)),
            |owners| format!("it is only for {}", schemes::join(owners, "and")),
        )?;
        Ok(destination)
    }

    pub(crate) fn own_objects(&self) -> Option<OwnObjects> {
        self.kind.own_objects()
    }

    pub(crate) fn target(&self) -> Result<Target> {
        self.kind.check()
    }

    pub(crate) fn build(&self, builder: Builder, sources: &[SourceConfig]) -> Result<Builder> {
        let mut builder = self.kind.build(builder, self.format)?;
        let sink = builder.sink_names().last().filter(|_| !self.is_store());
        let name = sink.unwrap_or(schemes::STORE).to_owned();
        if let Some(settings) = self.transfer_cache {
            builder = builder.transfer_cache_of(&name, settings);
        }
        self.route.build(builder, &name, sources)
    }
}

/// Leaves out the URL, which may hold a password.
impl std::fmt::Debug for DestinationConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DestinationConfig").field("format", &self.format).finish_non_exhaustive()
    }
}

/// Names only the scheme, because the rest of a URL may hold a password.
fn unknown_scheme(url: &str) -> Invalid {
    let known = schemes::join(&schemes::built_destinations(), "or");
    Invalid::new(match address::scheme(url) {
        Some(scheme) => format!("{scheme}:// is not a destination; this build writes to {known}"),
        None => format!("a destination is {known}"),
    })
}

/// Checks each destination, alone and against those before it.
pub(crate) fn check(destinations: &[DestinationConfig], sources: &[SourceConfig]) -> Result<()> {
    check_each("destination", destinations, |destination, earlier| {
        let target = destination.target()?;
        let is_repeated = earlier.iter().any(|other| other.target().is_ok_and(|other| other == target));
        ensure(!is_repeated, "url", "an earlier destination is the same")?;
        if let Some(settings) = destination.transfer_cache {
            ensure(target != Target::Store, "transfer_cache", "the store has none: its limit is in [queue]")?;
            safeguards::check_transfer_cache(settings)?;
        }
        destination.route.check(sources)
    })
}
