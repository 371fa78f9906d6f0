//! What the HTTP protocols have in common.

use fishweir_event::{Json, Value};
use hyper::StatusCode;
use hyper::http::request::Parts;

use super::Collector;

/// The answer to a request.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Reply {
    pub(crate) status: StatusCode,
    /// JSON, or nothing.
    pub(crate) body: Vec<u8>,
    /// The methods that the path takes, if the request asked or used another.
    pub(crate) allow: Option<&'static str>,
    /// What the operator should hear of it.
    pub(crate) complaint: Option<&'static str>,
}

impl Reply {
    pub(super) fn new(status: StatusCode, body: impl Into<Vec<u8>>) -> Self {
        Self { status, body: body.into(), allow: None, complaint: None }
    }
}

/// Why the server, and not the protocol, turns a request away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Busy,
    Stopping,
    TooLarge,
    /// The body was cut off or too slow, or is not the gzip that it claims to be.
    Unreadable,
    UnknownEncoding,
}

/// A request whose body has yet to be read.
pub(crate) struct Request<'a> {
    pub(crate) head: &'a Parts,
    /// The sender's address.
    pub(crate) peer: &'a str,
    /// Why a health check would fail now.
    pub(crate) trouble: Option<Refusal>,
    /// Time since an arbitrary start.
    pub(crate) monotonic: std::time::Duration,
}

impl Request<'_> {
    pub(super) fn header(&self, name: &str) -> Option<&[u8]> {
        self.head.headers.get(name).map(|value| value.as_bytes()).filter(|value| !value.is_empty())
    }

    /// The credentials in the `Authorization` header, if it uses `scheme`.
    pub(super) fn credentials(&self, scheme: &str) -> Option<&[u8]> {
        let (given, rest) = self.header("authorization")?.split_at_checked(scheme.len())?;
        (given.eq_ignore_ascii_case(scheme.as_bytes()) && rest.starts_with(b" ")).then(|| rest.trim_ascii())
    }
}

/// An HTTP protocol.
pub(crate) trait Api: Send + Sync {
    /// What reads the request's body, or else the answer to it.
    fn route(&self, request: &Request<'_>) -> Result<Box<dyn BodyDecoder>, Reply>;

    fn refuse(&self, refusal: Refusal) -> Reply;
}

/// Decodes one request's body.
pub(crate) trait BodyDecoder: Send {
    /// Decodes as much more of the whole `body` as suits one batch. Returns whether that was the end.
    fn step(&mut self, body: &[u8], out: &mut Collector) -> bool;

    /// The answer. It is asked for once everything that was decoded is committed.
    fn reply(self: Box<Self>) -> Reply;

    /// Whether the body can hold events, and so must wait for room.
    fn has_events(&self) -> bool {
        true
    }
}

/// Walks the objects of a body, whether they are back to back or in an array.
#[derive(Default)]
pub(super) struct Objects {
    /// Where the unread part of the body begins.
    at: usize,
    in_array: bool,
    /// How many have been read.
    pub(super) count: usize,
}

pub(super) enum Next<'a> {
    /// The rest of the body, which should begin with an object.
    Item(&'a [u8]),
    End,
    Malformed,
}

impl Objects {
    #[inline]
    pub(super) fn next<'a>(&mut self, body: &'a [u8]) -> Next<'a> {
        let mut rest = &body[self.at..];
        if self.at == 0 {
            rest = rest.strip_prefix("\u{feff}".as_bytes()).unwrap_or(rest);
        }
        loop {
            match (self.in_array, rest.trim_ascii_start()) {
                (false, []) => return Next::End,
                (false, [b'[', after @ ..]) => match after.trim_ascii_start() {
                    [b']', after @ ..] => rest = after,
                    first => {
                        self.in_array = true;
                        return Next::Item(first);
                    }
                },
                (true, [b']', after @ ..]) => (self.in_array, rest) = (false, after),
                (true, [b',', item @ ..]) | (false, item) => return Next::Item(item),
                (true, _) => return Next::Malformed,
            }
        }
    }

    /// Moves past an item, which `rest` follows.
    #[inline]
    pub(super) fn advance(&mut self, body: &[u8], rest: &[u8]) {
        self.at = body.len() - rest.len();
        self.count += 1;
    }
}

/// The text of an event: a string's own, or any other value's JSON on one line.
#[inline]
pub(super) fn event_text<'a>(value: Json<'a>, scratch: &'a mut Vec<u8>) -> &'a [u8] {
    match value.as_bytes() {
        [b'"', ..] => value.string(scratch).unwrap_or_default(),
        json if memchr::memchr2(b'\n', b'\r', json).is_none() => json,
        json => {
            // JSON has line breaks, and the indentation after them, only between tokens.
            scratch.clear();
            let lines = json.split(|byte| b"\r\n".contains(byte));
            lines.for_each(|line| scratch.extend_from_slice(line.trim_ascii()));
            scratch
        }
    }
}

/// Gives the last event a member of a JSON object as a field.
pub(super) fn add_field(name: Json<'_>, value: Json<'_>, scratch: &mut [Vec<u8>; 2], out: &mut Collector) {
    let [for_name, for_value] = scratch;
    let value = value.string(for_value).map_or(Value::Json(value.as_bytes()), Value::Text);
    out.field(name.string(for_name).unwrap_or_default(), value);
}
