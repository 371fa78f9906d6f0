//! The Ingest API of Splunk's Data Stream Processor. A bad member is reported, and the others are kept.

use std::sync::Arc;

use fishweir_event::{Json, Timestamp, Value};
use hyper::{Method, StatusCode};
use serde_json::json;

use super::Collector;
use super::http::{Api, BodyDecoder, Refusal, Reply, Request};
use super::json_body::{Members, Objects, add_field, event_text, non_null, read_labels, read_members};
use super::labels;
use super::metric::{Dimensions, EXPANSION_BYTES, Metrics, is_number, text_of};
use crate::Token;

/// A reply lists this many bad members, and counts them all.
const LISTED_FAILURES: usize = 1000;

const INVALID: &str = "The request isn't valid.";

type MemberError = &'static str;

pub(crate) struct Ingest {
    tokens: Vec<Arc<Token>>,
}

fn reply(status: StatusCode, code: &str, message: &'static str, details: serde_json::Value) -> Reply {
    let body = json!({ "code": code, "message": message, "details": details }).to_string();
    Reply { notice: (!status.is_success()).then_some(message), ..Reply::new(status, body) }
}

fn error(status: StatusCode, code: &str, message: &'static str) -> Reply {
    reply(status, code, message, json!({}))
}

impl Ingest {
    pub(crate) fn new(tokens: &[Token]) -> Self {
        Self { tokens: tokens.iter().cloned().map(Arc::new).collect() }
    }
}

impl Api for Ingest {
    fn route(&self, request: &Request<'_>) -> Result<Box<dyn BodyDecoder>, Reply> {
        let segments: Vec<_> = request.head.uri.path().splitn(6, '/').collect();
        let has_metrics = match segments[..] {
            ["", "events"] | ["", _, "ingest", "v1beta2", "events"] => false,
            ["", "metrics"] | ["", _, "ingest", "v1beta2", "metrics"] => true,
            _ => return Err(error(StatusCode::NOT_FOUND, "NOT_FOUND", "The resource wasn't found.")),
        };
        if request.head.method != Method::POST {
            let reply = error(StatusCode::METHOD_NOT_ALLOWED, "METHOD_NOT_ALLOWED", "Use POST.");
            return Err(Reply { allow: Some("POST"), ..reply });
        }
        let find = |offered| Token::position(self.tokens.iter().map(Arc::as_ref), offered);
        let Some(token) = request.credentials("Bearer").and_then(find).map(|at| &self.tokens[at]) else {
            let message = "The bearer token is missing or unknown.";
            return Err(error(StatusCode::UNAUTHORIZED, "UNAUTHORIZED", message));
        };
        if token.disabled {
            return Err(error(StatusCode::FORBIDDEN, "FORBIDDEN", "The token is disabled."));
        }
        Ok(Box::new(Post {
            source: format!("ingest:{}", token.name),
            token: token.clone(),
            peer: request.peer.to_owned(),
            has_metrics,
            objects: Objects::default(),
            failures: Vec::new(),
            failed: 0,
            scratch: Default::default(),
        }))
    }

    fn refuse(&self, _: &Request<'_>, refusal: Refusal) -> Reply {
        let (status, code, message) = match refusal {
            Refusal::Busy => (StatusCode::SERVICE_UNAVAILABLE, "SERVICE_UNAVAILABLE", "The server is busy."),
            Refusal::Stopping => {
                (StatusCode::SERVICE_UNAVAILABLE, "SERVICE_UNAVAILABLE", "The server is shutting down.")
            }
            Refusal::TooLarge => {
                (StatusCode::PAYLOAD_TOO_LARGE, "PAYLOAD_TOO_LARGE", "The request is too large.")
            }
            Refusal::Unreadable => (StatusCode::BAD_REQUEST, "INVALID_DATA", INVALID),
            Refusal::UnknownEncoding => {
                (StatusCode::UNSUPPORTED_MEDIA_TYPE, "INVALID_DATA", "The only content encoding is gzip.")
            }
        };
        error(status, code, message)
    }
}

struct Post {
    token: Arc<Token>,
    peer: String,
    source: String,
    has_metrics: bool,
    objects: Objects,
    failures: Vec<(usize, MemberError)>,
    failed: usize,
    scratch: ([Vec<u8>; 4], [Vec<u8>; 2]),
}

/// An Event or a MetricEvent. A null counts as absent.
#[derive(Default)]
struct Member<'a> {
    body: Option<Json<'a>>,
    attributes: Option<Json<'a>>,
    /// Host, source and sourcetype. The index is never set here.
    names: [Option<Json<'a>>; 4],
    timestamp: Option<Json<'a>>,
    nanos: Option<Json<'a>>,
    id: Option<Json<'a>>,
    has_unknown_key: bool,
}

impl<'a> Member<'a> {
    fn read(item: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let mut member = Self::default();
        let rest = Json::read_object(item, |name, value| {
            let slot = match &*text_of(name) {
                b"body" => &mut member.body,
                b"attributes" => &mut member.attributes,
                b"host" => &mut member.names[0],
                b"source" => &mut member.names[1],
                b"sourcetype" => &mut member.names[2],
                b"timestamp" => &mut member.timestamp,
                b"nanos" => &mut member.nanos,
                b"id" => &mut member.id,
                name => return member.has_unknown_key |= name != b"kind",
            };
            *slot = non_null(value);
        })?;
        Some((member, rest))
    }

    /// Nanoseconds below a million are within the millisecond, and larger ones within the second.
    fn time(&self) -> Result<Option<Timestamp>, MemberError> {
        let integer = |value: Json<'_>| str::from_utf8(value.as_bytes()).ok()?.parse::<i64>().ok();
        let Some(timestamp) = self.timestamp else { return Ok(None) };
        let millis = integer(timestamp).and_then(|millis| millis.checked_mul(1_000_000));
        let base = millis.ok_or("timestamp must be whole milliseconds since the epoch")?;
        let nanos = match self.nanos.map_or(Some(0), integer) {
            Some(nanos @ 0..1_000_000) => nanos,
            Some(nanos @ 1_000_000..1_000_000_000) => nanos - base.rem_euclid(1_000_000_000),
            _ => return Err("nanos must be a whole number from 0 to 999,999,999"),
        };
        Ok(Some(Timestamp::from_nanos(base.saturating_add(nanos))))
    }
}

impl Post {
    fn fail(&mut self, reason: MemberError) {
        self.failed += 1;
        if self.failures.len() < LISTED_FAILURES {
            self.failures.push((self.objects.count, reason));
        }
    }

    fn add<'a>(
        &mut self,
        member: &Member<'a>,
        attributes: &mut Members<'a>,
        out: &mut Collector,
    ) -> Result<(), MemberError> {
        if member.has_unknown_key {
            return Err("the keys are body, attributes, host, source, sourcetype, timestamp, nanos and id");
        }
        let body = member.body.ok_or("body is required")?;
        let time = member.time()?.unwrap_or(out.now());
        attributes.clear();
        read_members(member.attributes, attributes)
            .ok_or("attributes must be an object of up to 16,384 members")?;
        let (for_names, for_field) = &mut self.scratch;
        let mut names =
            read_labels(member.names, for_names).ok_or("host, source and sourcetype must be strings")?;
        // The API has no key for the index, so senders put it among the attributes.
        let is_index = |&(name, value): &(Json<'_>, Json<'_>)| {
            name.as_bytes() == br#""index""# && value.as_bytes().starts_with(b"\"")
        };
        let index = attributes.iter().rposition(is_index).map(|at| text_of(attributes.remove(at).1));
        names[3] = index.as_deref().unwrap_or_default();
        if !self.token.allows(names[3]) {
            return Err("the token may not write to this index");
        }
        if labels::is_too_long(names) {
            return Err("host, source, sourcetype and index may each have up to 4096 bytes");
        }
        let fallback = [self.peer.as_bytes(), self.source.as_bytes(), b"ingest", b"main"];
        out.label(labels::or(names, self.token.defaults()), fallback);
        if self.has_metrics {
            read_metrics(body, attributes)?.iter().for_each(|metrics| metrics.add_to(out, time));
        } else if out.event(event_text(body, &mut for_field[0]), time).is_some() {
            attributes.iter().for_each(|&(name, value)| add_field(name, value, for_field, out));
            if let Some(id) = member.id {
                out.field(b"id", Value::Text(&text_of(id)));
            }
        }
        Ok(())
    }
}

fn add_dimensions<'a>(object: Json<'a>, dimensions: &mut Dimensions<'a>) -> Result<(), MemberError> {
    let mut members = Vec::new();
    read_members(Some(object), &mut members).ok_or("dimensions must be an object of up to 16,384 members")?;
    dimensions.extend(members.into_iter().map(|(name, value)| (text_of(name), text_of(value))));
    Ok(())
}

/// Reads a member's metrics. One bad metric fails them all.
fn read_metrics<'a>(
    body: Json<'a>,
    attributes: &[(Json<'a>, Json<'a>)],
) -> Result<Vec<Metrics<'a>>, MemberError> {
    let mut defaults = Metrics::default();
    for &(name, value) in attributes.iter().filter(|(_, value)| non_null(*value).is_some()) {
        match &*text_of(name) {
            b"defaultDimensions" => add_dimensions(value, &mut defaults.dimensions)?,
            b"defaultType" => defaults.kind = text_of(value),
            b"defaultUnit" => defaults.unit = text_of(value),
            _ => _ = defaults.dimensions.insert(text_of(name), text_of(value)),
        }
    }
    let (mut all, mut size_bytes, mut outcome) = (Vec::new(), 0, Ok(()));
    Json::read_array(body.as_bytes(), |item| {
        outcome = outcome.and_then(|()| {
            let metrics = read_metric(item, defaults.clone())?;
            size_bytes += metrics.size_bytes();
            all.push(metrics);
            let fits = size_bytes <= EXPANSION_BYTES;
            fits.then_some(()).ok_or("its metrics, each with its dimensions, exceed 8 MiB")
        });
    })
    .ok_or("body must be an array of metrics")?;
    outcome.map(|()| all)
}

fn read_metric<'a>(item: Json<'a>, mut metrics: Metrics<'a>) -> Result<Metrics<'a>, MemberError> {
    let (mut members, mut name, mut number) = (Vec::new(), None, b"0"[..].into());
    read_members(Some(item), &mut members).ok_or("each metric must be an object")?;
    for (key, value) in members.into_iter().filter(|(_, value)| non_null(*value).is_some()) {
        match &*text_of(key) {
            b"name" => name = Some(text_of(value)).filter(|name| !name.is_empty()),
            b"value" => match text_of(value) {
                text if is_number(&text) => number = text,
                _ => return Err("a metric's value must be a number"),
            },
            b"dimensions" => add_dimensions(value, &mut metrics.dimensions)?,
            b"type" => metrics.kind = text_of(value),
            b"unit" => metrics.unit = text_of(value),
            _ => return Err("a metric's keys are name, value, dimensions, type and unit"),
        }
    }
    metrics.measurements.push((name.ok_or("each metric needs a name")?, number));
    Ok(metrics)
}

impl BodyDecoder for Post {
    fn step(&mut self, body: &[u8], out: &mut Collector) -> bool {
        let mut attributes = Vec::new();
        while !out.is_full() {
            let Some(item) = self.objects.next(body) else { return true };
            let read =
                Member::read(item).map(|(member, rest)| (self.add(&member, &mut attributes, out), rest));
            let Some((outcome, rest)) =
                read.or_else(|| Some((Err("it must be an object"), Json::read(item)?.1)))
            else {
                self.fail("the JSON is malformed or nested 100 deep here, and nothing after it was read");
                return true;
            };
            outcome.unwrap_or_else(|reason| self.fail(reason));
            self.objects.advance(body, rest);
        }
        false
    }

    fn reply(self: Box<Self>) -> Reply {
        if self.failed == 0 {
            return match self.objects.count {
                0 => error(StatusCode::BAD_REQUEST, "INVALID_DATA", INVALID),
                _ => reply(StatusCode::OK, "SUCCESS", "Success", json!({})),
            };
        }
        let describe = |(index, reason): &_| json!({ "index": index, "message": reason });
        let list: Vec<_> = self.failures.iter().map(describe).collect();
        let details = json!({ "failedEvents": list, "failedCount": self.failed });
        let notice = self.failures.first().map(|(_, reason)| *reason);
        Reply { notice, ..reply(StatusCode::BAD_REQUEST, "INVALID_DATA", INVALID, details) }
    }
}
