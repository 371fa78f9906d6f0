//! Batches as lines of text.

mod json;
mod json_fields;
mod json_writer;
mod raw;
mod rfc3339;

use std::fmt;
use std::io::{self, Write};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Batch;
use crate::sink::Encoder;
use json::JsonLines;

/// How events are written to a file or a pipe.
///
/// ```
/// use fishweir_event::{Batch, Format, Timestamp};
///
/// let mut batch = Batch::new();
/// batch.push(0, Timestamp::now(), b"started");
/// let (mut scratch, mut out) = (Vec::new(), Vec::new());
/// Format::Raw.write(&batch, &mut scratch, &mut out)?;
/// assert_eq!(out, b"started\n");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
#[non_exhaustive]
pub enum Format {
    /// Each event's bytes, and a newline.
    #[default]
    Raw,
    /// One JSON object a line, with the keys `time`, `received`, `host`, `source`, `sourcetype`, `index`,
    /// `message`, `fields` (if it has any), `id` and `flags` (if it has any).
    Json,
}

impl Format {
    /// An encoder that makes the bytes which [`write`](Self::write) would write, or `None` if writing has
    /// no costly step to give to another thread.
    pub fn encoder(self) -> Option<Box<dyn Encoder>> {
        match self {
            Self::Raw => None,
            Self::Json => Some(Box::new(JsonLines::default())),
        }
    }

    /// Writes all of `batch` in a few large pieces, so `out` needs no buffering, and returns the number of
    /// bytes. `scratch` is working memory: pass the same one each time.
    ///
    /// # Errors
    ///
    /// Those of `out`, which may then have taken a part of the batch.
    pub fn write(
        self,
        batch: &Batch,
        scratch: &mut Vec<u8>,
        out: &mut (impl Write + ?Sized),
    ) -> io::Result<u64> {
        match self {
            Self::Raw => raw::write(batch, scratch, out),
            Self::Json => {
                JsonLines::default().encode_range(batch, 0..batch.len(), scratch);
                out.write_all(scratch).map(|()| scratch.len() as u64)
            }
        }
    }
}

/// A name that is not that of a [`Format`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown format {0:?}: use raw or json")]
pub struct UnknownFormat(String);

/// Accepts any letter case.
impl FromStr for Format {
    type Err = UnknownFormat;

    fn from_str(name: &str) -> Result<Self, UnknownFormat> {
        match name.trim().to_ascii_lowercase().as_str() {
            "raw" => Ok(Self::Raw),
            "json" => Ok(Self::Json),
            _ => Err(UnknownFormat(name.to_owned())),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Raw => "raw",
            Self::Json => "json",
        })
    }
}

impl TryFrom<String> for Format {
    type Error = UnknownFormat;

    fn try_from(name: String) -> Result<Self, UnknownFormat> {
        name.parse()
    }
}

impl From<Format> for String {
    fn from(format: Format) -> Self {
        format.to_string()
    }
}
