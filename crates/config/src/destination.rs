//! The `[[destination]]` section.

use std::path::{Path, PathBuf};

use fishweir_engine::Builder;
use fishweir_event::Format;
use fishweir_files::{FileSink, StdoutSink};
use fishweir_governor::TransferSettings;
use serde::Deserialize;

use crate::address::{self, STANDARD_STREAM};
use crate::error::Invalid;
use crate::values;

const CHOICES: &str = "store, - for standard output, or file:PATH";

/// One `[[destination]]`, or one `--to`.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[destination]] table")]
#[non_exhaustive]
pub struct DestinationConfig {
    /// `store`, `-` or `file:PATH`.
    pub url: String,
    /// How a file or standard output is written.
    #[serde(default)]
    pub format: Format,
    /// Its own transfer cache limit.
    pub transfer_cache: Option<TransferSettings>,
    /// What a relative path starts from.
    #[serde(skip)]
    pub(crate) folder: PathBuf,
}

#[derive(PartialEq)]
pub(crate) enum Target {
    Store,
    Stdout,
    File(PathBuf),
}

impl DestinationConfig {
    /// The destination that `url` names. A relative path starts from the working folder.
    pub fn new(url: impl Into<String>, format: Format) -> Self {
        Self { url: url.into(), format, transfer_cache: None, folder: PathBuf::new() }
    }

    /// Whether it is the store.
    pub fn is_store(&self) -> bool {
        matches!(self.target(), Ok(Target::Store))
    }

    /// Whether it is standard output.
    pub fn is_stdout(&self) -> bool {
        matches!(self.target(), Ok(Target::Stdout))
    }

    pub(crate) fn target(&self) -> Result<Target, Invalid> {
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
            Target::File(path) => builder.sink(FileSink::new(path, self.format)),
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
        let target = destination.target().map_err(here)?;
        if targets.contains(&target) {
            return Err(here(Invalid::new("an earlier destination is the same")));
        }
        targets.push(target);
    }
    Ok(())
}
