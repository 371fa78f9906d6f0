//! One version of an object's bytes, across connections that break.

use std::cell::Cell;
use std::io::{self, Read};
use std::{error, fmt};

use chrono::DateTime;
use fishweir_event::source::StopSignal;
use fishweir_event::{Fault, FaultKind, Timestamp};

use super::Object;
use super::buckets::Buckets;
use crate::aws::error_code;
use crate::http::{Reply, Request, backoff, encode, pause, stopped};

/// Connections in a row that may break without giving a byte.
const BREAKS: u32 = 5;

/// Why an object's bytes cannot be had.
#[derive(Debug)]
pub(super) enum Trouble {
    Replaced,
    Deleted,
    /// It is in a storage class from which it must first be restored.
    Archived,
    Refused(Fault),
    /// The service itself is failing, or the pipeline is stopping.
    Unanswered(Fault),
    /// They are not the archive that they begin as.
    Damaged(io::Error),
}

impl fmt::Display for Trouble {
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

impl error::Error for Trouble {}

/// A [`Download`] passes its troubles up through the readers above it. Any other error is one of theirs.
impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(Self::Damaged)
    }
}

/// What the service says of the object that it is sending.
#[derive(Clone)]
pub(super) struct Facts {
    pub(super) etag: String,
    pub(super) size_bytes: u64,
    pub(super) modified: Timestamp,
}

pub(super) struct Download<'a> {
    buckets: &'a Buckets<'a>,
    object: Object,
    stop: &'a StopSignal,
    body: Box<dyn Read + 'a>,
    /// Shared, since the download lies under other readers.
    position: &'a Cell<u64>,
    pub(super) facts: Facts,
}

fn facts(reply: &Reply) -> Option<Facts> {
    let size = reply.header("content-range").and_then(|range| range.rsplit('/').next());
    let modified = reply.header("last-modified").and_then(|text| DateTime::parse_from_rfc2822(text).ok());
    Some(Facts {
        etag: reply.header("etag")?.trim_matches('"').to_owned(),
        size_bytes: size.or(reply.header("content-length"))?.parse().ok()?,
        modified: modified.map_or_else(Timestamp::now, |time| time.to_utc().into()),
    })
}

impl<'a> Download<'a> {
    /// Begins at `position`, which lies within the object.
    pub(super) fn open(
        buckets: &'a Buckets<'a>,
        object: &Object,
        position: &'a Cell<u64>,
        stop: &'a StopSignal,
    ) -> Result<Self, Trouble> {
        let segments: Vec<_> = object.key.split('/').map(|segment| encode(segment).to_string()).collect();
        let mut request = Request::get(format!("/{}", segments.join("/")));
        if let Some(version) = &object.version {
            request = request.query("versionId", version);
        }
        if let Some(etag) = &object.etag {
            request = request.header("if-match", format_args!("\"{etag}\""));
        }
        if position.get() > 0 {
            request = request.header("range", format_args!("bytes={}-", position.get()));
        }
        let answer = buckets.ask(&object.bucket, |service| service.open(&request, stop));
        let (reply, mut body) = answer.map_err(Trouble::Unanswered)?.map_err(|(reply, fault)| {
            match error_code(&reply).as_str() {
                _ if reply.status == 412 => Trouble::Replaced,
                "NoSuchKey" | "NoSuchVersion" => Trouble::Deleted,
                "InvalidObjectState" => Trouble::Archived,
                _ => Trouble::Refused(fault),
            }
        })?;
        let failed = |cause: String| Trouble::Refused(Fault::new(FaultKind::Temporary, cause));
        let facts = facts(&reply).ok_or_else(|| failed("the reply has no ETag or no length".to_owned()))?;
        if object.etag.as_ref().is_some_and(|etag| *etag != facts.etag) {
            return Err(Trouble::Replaced);
        }
        // A server may send the whole in place of a range.
        let passed = if reply.status == 206 { 0 } else { position.get() };
        io::copy(&mut (&mut body).take(passed), &mut io::sink())
            .map_err(|error| failed(error.to_string()))?;
        let object = Object { etag: Some(facts.etag.clone()), ..object.clone() };
        Ok(Self { buckets, object, stop, body: Box::new(body), position, facts })
    }

    fn fetch(&mut self, buffer: &mut [u8]) -> Result<usize, Trouble> {
        let mut breaks = 0;
        loop {
            if self.stop.is_raised() {
                return Err(Trouble::Unanswered(stopped()));
            }
            let is_whole = self.position.get() >= self.facts.size_bytes;
            // The read that finds the end also frees the connection for the next request.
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
            if breaks == BREAKS {
                let message =
                    format!("the download keeps breaking off at byte {}: {cause}", self.position.get());
                return Err(Trouble::Unanswered(Fault::new(FaultKind::Temporary, message)));
            } else if breaks > 1 {
                pause(backoff(breaks - 1), self.stop).map_err(Trouble::Unanswered)?;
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
