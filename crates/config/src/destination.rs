//! The `[[destination]]` section.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fishweir_engine::Builder;
use fishweir_event::Format;
use fishweir_files::{Compression, FileSink, Rolling, StdoutSink};
use fishweir_governor::{Bytes, TransferSettings};
use fishweir_net::{SecretSource, Tls};
use serde::Deserialize;

use crate::address::{self, STANDARD_STREAM};
use crate::error::Invalid;
use crate::receiver::refuse_set;
use crate::remote::{Keys, Place, Remote, Role};
use crate::values;

const CHOICES: &str =
    "store, - for standard output, file:PATH, clickhouse://, kafka://, eventhubs:// or hec://";

/// One `[[destination]]`, or one `--to`.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[destination]] table")]
#[non_exhaustive]
pub struct DestinationConfig {
    /// `store`, `-`, `file:PATH`, or the URL of a server.
    pub url: String,
    /// How a file or standard output is written.
    #[serde(default)]
    pub format: Format,
    /// Its own transfer cache limit.
    pub transfer_cache: Option<TransferSettings>,
    /// See [`Rolling::size_bytes`].
    pub roll_size: Option<Bytes>,
    /// See [`Rolling::every`].
    #[serde(default, deserialize_with = "values::duration")]
    pub roll_every: Option<Duration>,
    /// See [`Rolling::compression`].
    #[serde(default, deserialize_with = "values::parsed")]
    pub compress: Option<Compression>,
    /// Where a server's password, token or connection string is kept.
    #[serde(alias = "token", alias = "connection_string")]
    pub password: Option<SecretSource>,
    /// The files for a scheme that ends in `+tls`.
    pub tls: Option<Tls>,
    /// A ClickHouse table's own name for each column that it calls otherwise.
    #[serde(default)]
    pub columns: BTreeMap<String, String>,
    /// What a relative path starts from.
    #[serde(skip)]
    pub(crate) folder: PathBuf,
}

#[derive(PartialEq)]
pub(crate) enum Target {
    Store,
    Stdout,
    File(PathBuf),
    Remote(Place),
}

impl DestinationConfig {
    /// The destination that `url` names. A relative path starts from the working folder.
    pub fn new(url: impl Into<String>, format: Format) -> Self {
        Self { url: url.into(), format, ..Self::default() }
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
        match self.target() {
            Ok(Target::Remote(place)) => place.system.is_kafka(),
            target => !matches!(target, Ok(Target::Store)),
        }
    }

    /// The absolute path that it writes, if it is a file.
    pub fn file_path(&self) -> Option<PathBuf> {
        if let Ok(Target::File(path)) = self.target() { Some(path) } else { None }
    }

    fn remote(&self) -> Option<Result<Remote<'_>, Invalid>> {
        let (secret, tls, columns) = (self.password.as_ref(), self.tls.as_ref(), Some(&self.columns));
        Remote::of(&self.url, Role::Destination, Keys { secret, tls, columns, folder: &self.folder })
    }

    fn rolling(&self) -> Rolling {
        let size_bytes = self.roll_size.and_then(|size| NonZeroU64::new(size.0));
        Rolling { size_bytes, every: self.roll_every, compression: self.compress }
    }

    /// Checks the keys that only some destinations have.
    fn check_keys(&self, target: &Target) -> Result<(), Invalid> {
        if !matches!(target, Target::Remote(_)) {
            let (password, columns) = (self.password.is_some(), !self.columns.is_empty());
            let keys = [("password", password), ("tls", self.tls.is_some()), ("columns", columns)];
            refuse_set("it is only for a server, such as clickhouse://", &keys)?;
        }
        let (size, every) = (self.roll_size, self.roll_every);
        if !matches!(target, Target::File(_)) {
            let keys = [
                ("roll_size", size.is_some()),
                ("roll_every", every.is_some()),
                ("compress", self.compress.is_some()),
            ];
            return refuse_set("it is only for file:PATH", &keys);
        }
        refuse_set("it is at least 1KiB", &[("roll_size", size.is_some_and(|size| size.0 < 1024))])?;
        refuse_set("it is at least 1s", &[("roll_every", every.is_some_and(|every| every.as_secs() == 0))])?;
        let is_idle = self.compress.is_some() && size.is_none() && every.is_none();
        refuse_set("only rolled files are compressed: set roll_size or roll_every", &[("compress", is_idle)])
    }

    pub(crate) fn target(&self) -> Result<Target, Invalid> {
        if let Some(remote) = self.remote() {
            return Ok(Target::Remote(remote?.place().clone()));
        }
        match (self.url.trim().to_ascii_lowercase().as_str(), self.url.split_once(':')) {
            ("store", _) => Ok(Target::Store),
            (STANDARD_STREAM, _) => Ok(Target::Stdout),
            (_, Some((scheme, path))) if scheme.eq_ignore_ascii_case("file") => self.file(path),
            _ => Err(match address::scheme(&self.url) {
                Some(scheme) => address::not_built(&scheme, "destination", CHOICES),
                None => Invalid::new(format!("a destination is {CHOICES}")),
            }),
        }
    }

    fn file(&self, path: &str) -> Result<Target, Invalid> {
        if path.is_empty() || path.strip_prefix("//").is_some_and(|rest| !rest.starts_with('/')) {
            return Err(Invalid::new("write file:PATH, such as file:out.log or file:/srv/out.log"));
        }
        let path = values::resolve(&self.folder, Path::new(path));
        let path = std::path::absolute(path).map_err(Invalid::new)?;
        if path.is_dir() {
            return Err(Invalid::new(format!("{} is a folder; name a file to write", path.display())));
        }
        Ok(Target::File(path))
    }

    pub(crate) fn add_to(&self, builder: Builder) -> Result<Builder, Invalid> {
        Ok(match self.target()? {
            Target::Store => builder.store(),
            Target::Stdout => builder.sink(StdoutSink::new(self.format)),
            Target::File(path) => builder.sink(FileSink::new(path, self.format).rolling(self.rolling())),
            Target::Remote(_) => self
                .remote()
                .into_iter()
                .try_fold(builder, |builder, it| it?.add_sink(builder, self.format))?,
        })
    }
}

/// Leaves out the URL, which may hold a password.
impl std::fmt::Debug for DestinationConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DestinationConfig").field("format", &self.format).finish_non_exhaustive()
    }
}

pub(crate) fn check(destinations: &[DestinationConfig]) -> Result<(), Invalid> {
    let mut targets = Vec::new();
    for (index, destination) in destinations.iter().enumerate() {
        let here = |invalid: Invalid| invalid.key("url").item("destination", index);
        let there = |invalid: Invalid| invalid.item("destination", index);
        destination.remote().transpose().map_err(there)?;
        let target = destination.target().map_err(here)?;
        destination.check_keys(&target).map_err(there)?;
        if targets.contains(&target) {
            return Err(here(Invalid::new("an earlier destination is the same")));
        }
        targets.push(target);
    }
    Ok(())
}
