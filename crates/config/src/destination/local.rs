//! The destinations on this machine: the store, standard output and files.

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fishweir_engine::Builder;
use fishweir_event::Format;
use fishweir_files::{Compression, FileSink, Rolling, StdoutSink};
use fishweir_governor::Bytes;
use serde::Deserialize;

use super::{DestinationKind, Target};
use crate::document::Keys;
use crate::error::{Invalid, Result, ensure};
use crate::values;

pub(crate) struct StoreDestination;

impl DestinationKind for StoreDestination {
    fn read(_: &mut Keys<'_>) -> Self {
        Self
    }

    fn check(&self) -> Result<Target> {
        Ok(Target::Store)
    }

    fn build(&self, builder: Builder, _: Format) -> Result<Builder> {
        Ok(builder.store())
    }
}

pub(crate) struct StdoutDestination;

impl DestinationKind for StdoutDestination {
    fn read(_: &mut Keys<'_>) -> Self {
        Self
    }

    fn check(&self) -> Result<Target> {
        Ok(Target::Stdout)
    }

    fn takes_format(&self) -> bool {
        true
    }

    fn build(&self, builder: Builder, format: Format) -> Result<Builder> {
        Ok(builder.sink(StdoutSink::new(format)))
    }
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct FileDestination {
    roll_size: Option<Bytes>,
    #[serde(deserialize_with = "values::duration")]
    roll_every: Option<Duration>,
    #[serde(deserialize_with = "values::parsed")]
    compress: Option<Compression>,
    #[serde(skip)]
    url: String,
    #[serde(skip)]
    folder: PathBuf,
}

impl FileDestination {
    fn path(&self) -> Result<PathBuf> {
        let path = self.url.split_once(':').map_or("", |(_, path)| path);
        let has_host = path.strip_prefix("//").is_some_and(|rest| !rest.starts_with('/'));
        let form = "write file:PATH, such as file:out.log or file:/srv/out.log";
        ensure(!path.is_empty() && !has_host, "url", form)?;
        let path = values::resolve(&self.folder, Path::new(path));
        let path = std::path::absolute(path).map_err(|error| Invalid::new(error).key("url"))?;
        ensure(!path.is_dir(), "url", &format!("{} is a folder; name a file to write", path.display()))?;
        Ok(path)
    }
}

impl DestinationKind for FileDestination {
    fn read(keys: &mut Keys<'_>) -> Self {
        Self { url: keys.url.clone().unwrap_or_default(), folder: keys.folder.to_owned(), ..keys.take() }
    }

    fn check(&self) -> Result<Target> {
        let Self { roll_size, roll_every, compress, .. } = self;
        ensure(roll_size.is_none_or(|size| size.0 >= 1024), "roll_size", "it is at least 1KiB")?;
        ensure(roll_every.is_none_or(|every| every.as_secs() > 0), "roll_every", "it is at least 1s")?;
        let rolls = roll_size.is_some() || roll_every.is_some();
        let cause = "only rolled files are compressed: set roll_size or roll_every";
        ensure(rolls || compress.is_none(), "compress", cause)?;
        self.path().map(Target::File)
    }

    fn takes_format(&self) -> bool {
        true
    }

    fn build(&self, builder: Builder, format: Format) -> Result<Builder> {
        let size_bytes = self.roll_size.and_then(|size| NonZeroU64::new(size.0));
        let rolling = Rolling { size_bytes, every: self.roll_every, compression: self.compress };
        Ok(builder.sink(FileSink::new(self.path()?, format).rolling(rolling)))
    }
}
