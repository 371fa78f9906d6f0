//! Downloads one version of an object, and resumes if the connection breaks.

use std::cell::Cell;
use std::io::{self, Read};
use std::{error, fmt};

use chrono::DateTime;
use fishweir_event::source::StopSignal;
use fishweir_event::{Fault, Timestamp};

use super::Object;
use super::buckets::{Buckets, path_of};
use crate::aws::client::errors::error_code;
use crate::cloud::{Reply, Request, RequestError, backoff, check_stop, pause};
use crate::fault::temporary;

/// A download fails once this many connections in a row have broken without returning a byte.
const MAX_BREAKS: u32 = 5;

/// Why an object cannot be read.
#[derive(Debug)]
pub(super) enum ObjectError {
    Replaced,
    Deleted,
    /// It is in a storage class from which it must first be restored.
    Archived,
    Refused(Fault),
    /// The service itself is failing, or the pipeline is stopping.
    Unanswered(Fault),
    /// The object begins as a compressed file, but cannot be decompressed.
    Damaged(io::Error),
}

impl fmt::Display for ObjectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Replaced => f.write_str("it was replaced before it had been read"),
            Self::Deleted => f.write_str("it was deleted before it had been read"),
            Self::Archived => {
                f.write_str("it is in archive storage, such as Glacier; restore it to have it read")
            }
            Self::Refused(fault) | Self::Unanswered(fault) => fault.fmt(f),
            Self::Damaged(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                f.write_str("the archive ends early")
            }
            Self::Damaged(error) => error.fmt(f),
        }
    }
}

impl error::Error for ObjectError {}

/// A [`Download`]'s errors pass through the decompressors as I/O errors. Any other error is a decompressor's own.
impl From<io::Error> for ObjectError {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(Self::Damaged)
    }
}

/// What the reply's headers say about the object.
#[derive(Clone)]
pub(super) struct ObjectInfo {
    pub(super) etag: String,
    pub(super) size_bytes: u64,
    pub(super) modified: Timestamp,
}

pub(super) struct Download<'a> {
    buckets: &'a Buckets,
    object: Object,
    stop: &'a StopSignal,
    body: Box<dyn Read + 'a>,
    /// Shared with the caller, which cannot reach the download once decompressors wrap it.
    position: &'a Cell<u64>,
    pub(super) info: ObjectInfo,
}

fn info(reply: &Reply) -> Option<ObjectInfo> {
    let size = reply.header("content-range").and_then(|range| range.rsplit('/').next());
    let modified = reply.header("last-modified").and_then(|text| DateTime::parse_from_rfc2822(text).ok());
    Some(ObjectInfo {
        etag: reply.header("etag")?.trim_matches('"').to_owned(),
        size_bytes: size.or(reply.header("content-length"))?.parse().ok()?,
        modified: modified.map_or_else(Timestamp::now, |time| time.to_utc().into()),
    })
}

impl<'a> Download<'a> {
    /// Begins at `position`, which lies within the object.
    pub(super) fn open(
        buckets: &'a Buckets,
        object: &Object,
        position: &'a Cell<u64>,
        stop: &'a StopSignal,
    ) -> Result<Self, ObjectError> {
        let mut request = Request::get(path_of(&object.key));
        if let Some(version) = &object.version {
            request = request.query("versionId", version);
        }
        if let Some(etag) = &object.etag {
            request = request.header("if-match", format_args!("\"{etag}\""));
        }
        if position.get() > 0 {
            request = request.header("range", format_args!("bytes={}-", position.get()));
        }
        let opened = buckets.request(&object.bucket, |service| service.open(&request, stop));
        let (reply, mut body) = opened.map_err(|error| match error {
            RequestError::Refused(fault, reply) => match error_code(&reply).as_str() {
                _ if reply.status == 412 => ObjectError::Replaced,
                "NoSuchKey" | "NoSuchVersion" => ObjectError::Deleted,
                "InvalidObjectState" => ObjectError::Archived,
                _ => ObjectError::Refused(fault),
            },
            error => ObjectError::Unanswered(error.into()),
        })?;
        let failed = |cause: String| ObjectError::Refused(temporary(cause));
        let info = info(&reply).ok_or_else(|| failed("the reply has no ETag or no length".to_owned()))?;
        if object.etag.as_ref().is_some_and(|etag| *etag != info.etag) {
            return Err(ObjectError::Replaced);
        }
        // A server may ignore the range and send the whole object.
        let passed = if reply.status == 206 { 0 } else { position.get() };
        io::copy(&mut (&mut body).take(passed), &mut io::sink())
            .map_err(|error| failed(error.to_string()))?;
        let object = Object { etag: Some(info.etag.clone()), ..object.clone() };
        Ok(Self { buckets, object, stop, body: Box::new(body), position, info })
    }

    fn fetch(&mut self, buffer: &mut [u8]) -> Result<usize, ObjectError> {
        let mut breaks = 0;
        loop {
            check_stop(self.stop).map_err(ObjectError::Unanswered)?;
            let is_whole = self.position.get() >= self.info.size_bytes;
            // Read even when the object is complete, because finding the end frees the connection for reuse.
            let cause = match self.body.read(buffer) {
                _ if is_whole || buffer.is_empty() => return Ok(0),
                Ok(0) => "the reply ends early".to_owned(),
                Ok(read) => {
                    self.position.set(self.position.get() + read as u64);
                    return Ok(read);
                }
                Err(error) => error.to_string(),
            };
            breaks += 1;
            if breaks == MAX_BREAKS {
                let message =
                    format!("the download keeps breaking off at byte {}: {cause}", self.position.get());
                return Err(ObjectError::Unanswered(temporary(message)));
            } else if breaks > 1 {
                pause(backoff(breaks - 1), self.stop).map_err(ObjectError::Unanswered)?;
            }
            self.body = Self::open(self.buckets, &self.object, self.position, self.stop)?.body;
        }
    }
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fetch(buffer).map_err(io::Error::other)
    }
}
