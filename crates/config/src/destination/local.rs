//! The destinations on this machine: the store, standard output and files.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fishweir_conditions::Template;
use fishweir_engine::Builder;
use fishweir_event::Format;
use fishweir_event::sink::OwnFiles;
use fishweir_files::{Compression, FileSink, Rolling, StdoutSink, TemplatedFileSink};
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
    max_files: Option<usize>,
    #[serde(skip)]
    url: String,
    #[serde(skip)]
    folder: PathBuf,
}

/// What a `file:` URL names.
enum Output {
    Plain(PathBuf),
    Templated(Box<TemplatedFileSink>),
}

impl FileDestination {
    /// Only the URL is a template, and not the folder that it starts from.
    fn output(&self, format: Format) -> Result<Output> {
        let text = self.url.split_once(':').map_or("", |(_, path)| path);
        let has_host = text.strip_prefix("//").is_some_and(|rest| !rest.starts_with('/'));
        let form = "write file:PATH, such as file:out.log or file:/srv/out.log";
        ensure(!text.is_empty() && !has_host, "url", form)?;
        let template = parse_template(text)?;
        if let Some(path) = template.literal() {
            let path = values::resolve(&self.folder, Path::new(path));
            let path = std::path::absolute(path).map_err(|error| Invalid::new(error).key("url"))?;
            ensure(!path.is_dir(), "url", &format!("{} is a folder; name a file to write", path.display()))?;
            return Ok(Output::Plain(path));
        }
        let (folder, template) = match text.strip_prefix("~/") {
            Some(rest) => (values::resolve(&self.folder, Path::new("~")), parse_template(rest)?),
            None => (self.folder.clone(), template),
        };
        let sink = TemplatedFileSink::new(folder, template, format);
        Ok(Output::Templated(Box::new(sink.map_err(|fault| Invalid::new(fault).key("url"))?)))
    }
}

fn parse_template(text: &str) -> Result<Template> {
    text.parse().map_err(|error| Invalid::new(error).key("url"))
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
        let output = self.output(Format::default())?;
        let may_limit = self.max_files.is_none() || matches!(output, Output::Templated(_));
        ensure(may_limit, "max_files", "it is only for a path with a template, such as {host}.log")?;
        ensure(self.max_files != Some(0), "max_files", "it is at least 1")?;
        Ok(Target::File(match output {
            Output::Plain(path) => path,
            Output::Templated(sink) => sink.path().to_owned(),
        }))
    }

    fn own_files(&self) -> Option<Arc<dyn OwnFiles>> {
        match self.output(Format::default()).ok()? {
            Output::Plain(_) => None,
            Output::Templated(sink) => Some(sink.own_files()),
        }
    }

    fn takes_format(&self) -> bool {
        true
    }

    fn build(&self, builder: Builder, format: Format) -> Result<Builder> {
        let size_bytes = self.roll_size.and_then(|size| NonZeroU64::new(size.0));
        let rolling = Rolling { size_bytes, every: self.roll_every, compression: self.compress };
        Ok(match self.output(format)? {
            Output::Plain(path) => builder.sink(FileSink::new(path, format).rolling(rolling)),
            Output::Templated(sink) => {
                let max_files = self.max_files.and_then(NonZeroUsize::new);
                builder.sink(max_files.into_iter().fold(sink.rolling(rolling), TemplatedFileSink::max_files))
            }
        })
    }
}
