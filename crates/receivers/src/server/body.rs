//! Reads a request's body into memory, within the budget and the size limit, inflating it as it comes.

use std::io::{self, Write};
use std::time::Duration;

use flate2::write::MultiGzDecoder;
use http_body_util::BodyExt;
use hyper::HeaderMap;
use hyper::body::{Body, Incoming};
use tokio::time::{Instant, timeout};

use super::Shared;
use crate::budget::Lease;
use crate::wire::grow;
use crate::wire::http::Refusal;

/// How long a body may pause.
const STALL_TIME: Duration = Duration::from_secs(30);
/// A body that holds memory for which others wait gets this long, and a second more for each MiB.
const GRACE_TIME: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(500);
/// How long an unwanted body is read, so that its sender gets to see the answer.
const DISCARD_TIME: Duration = Duration::from_secs(2);

enum Sink {
    Plain(Vec<u8>),
    Gzip(Box<MultiGzDecoder<Inflated>>),
}

struct Inflated(Vec<u8>);

impl Write for Inflated {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        grow(&mut self.0, bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Sink {
    /// Takes some of `bytes`, and grows by no more than their length or a few tens of KiB.
    fn take_some(&mut self, bytes: &[u8]) -> Result<usize, Refusal> {
        match self {
            Self::Plain(body) => {
                grow(body, bytes);
                Ok(bytes.len())
            }
            Self::Gzip(decoder) => {
                decoder.write(bytes).ok().filter(|&len| len > 0).ok_or(Refusal::Unreadable)
            }
        }
    }

    fn bytes(&self) -> &Vec<u8> {
        match self {
            Self::Plain(body) => body,
            Self::Gzip(decoder) => &decoder.get_ref().0,
        }
    }
}

pub(super) async fn read(
    headers: &HeaderMap,
    body: &mut Incoming,
    lease: &mut Lease<'_>,
    shared: &Shared,
) -> Result<Vec<u8>, Refusal> {
    let limit_bytes = shared.limits.max_body_bytes;
    let mut sink =
        match headers.get("content-encoding").map(|value| value.as_bytes().to_ascii_lowercase()).as_deref() {
            None | Some(b"" | b"identity") => Sink::Plain(Vec::new()),
            Some(b"gzip" | b"x-gzip") => Sink::Gzip(Box::new(MultiGzDecoder::new(Inflated(Vec::new())))),
            Some(_) => return Err(Refusal::UnknownEncoding),
        };
    if body.size_hint().lower() > limit_bytes as u64 {
        return Err(Refusal::TooLarge);
    }
    let (mut received_bytes, mut waited, mut stalled) = (0, Duration::ZERO, Duration::ZERO);
    loop {
        let asked = Instant::now();
        let frame = timeout(TICK, body.frame()).await;
        waited += asked.elapsed();
        let allowed = GRACE_TIME + Duration::from_micros(received_bytes as u64);
        let data = match frame {
            Ok(None) => break,
            _ if waited > allowed && lease.is_in_the_way() => return Err(Refusal::Busy),
            Ok(Some(frame)) => frame.map_err(|_| Refusal::Unreadable)?.into_data().unwrap_or_default(),
            Err(_) if shared.is_stopping() => return Err(Refusal::Stopping),
            // Senders repeat a request after this answer, and not after most others.
            Err(_) if stalled >= STALL_TIME => return Err(Refusal::Busy),
            Err(_) => {
                stalled += TICK;
                continue;
            }
        };
        (received_bytes, stalled) = (received_bytes + data.len(), Duration::ZERO);
        let mut rest = &data[..];
        while !rest.is_empty() {
            rest = &rest[sink.take_some(rest)?..];
            if received_bytes.max(sink.bytes().len()) > limit_bytes {
                return Err(Refusal::TooLarge);
            }
            let covered = lease.cover(sink.bytes().capacity());
            timeout(shared.limits.busy_timeout, covered).await.map_err(|_| Refusal::Busy)?;
        }
        tokio::task::consume_budget().await;
    }
    let bytes = match sink {
        Sink::Plain(bytes) => bytes,
        Sink::Gzip(_) if received_bytes == 0 => Vec::new(),
        Sink::Gzip(decoder) => decoder.finish().map_err(|_| Refusal::Unreadable)?.0,
    };
    if bytes.len() > limit_bytes { Err(Refusal::TooLarge) } else { Ok(bytes) }
}

pub(super) async fn discard(body: &mut Incoming) {
    let _ = timeout(DISCARD_TIME, async { while let Some(Ok(_)) = body.frame().await {} }).await;
}
