//! OpenTelemetry's protocol for logs, over HTTP and gRPC. A bad record is reported, and the others are kept.

mod json;
mod record;
mod replies;
mod scope;
mod value;

use std::collections::HashMap;
use std::sync::Arc;

use fishweir_event::Metadata;
use fishweir_net::protobuf::{self, Field};
use hyper::{Method, StatusCode, Version};

use self::record::Record;
use self::replies::{Encoding, PartialSuccess};
use self::scope::{Header, Scope};
use super::Collector;
use super::http::{Api, BodyDecoder, Refusal, Reply, Request};
use super::labels;
use crate::Token;

const HTTP_PATH: &str = "/v1/logs";
const GRPC_PATH: &str = "/opentelemetry.proto.collector.logs.v1.LogsService/Export";

/// Why a record or a request is refused. It never quotes what was sent.
type Flaw = &'static str;

pub(crate) struct Otlp {
    tokens: Vec<Arc<Token>>,
}

impl Otlp {
    pub(crate) fn new(tokens: &[Token]) -> Self {
        Self { tokens: tokens.iter().cloned().map(Arc::new).collect() }
    }
}

fn encoding_of(request: &Request<'_>) -> Option<Encoding> {
    let media_type = request.header("content-type")?.split(|byte| *byte == b';').next()?.trim_ascii();
    match &media_type.to_ascii_lowercase()[..] {
        b"application/x-protobuf" => Some(Encoding::Protobuf),
        b"application/json" => Some(Encoding::Json),
        b"application/grpc" | b"application/grpc+proto" if request.head.version == Version::HTTP_2 => {
            Some(Encoding::Grpc)
        }
        _ => None,
    }
}

impl Api for Otlp {
    fn route(&self, request: &Request<'_>) -> Result<Box<dyn BodyDecoder>, Reply> {
        let encoding = encoding_of(request);
        let fail = |status, flaw| encoding.unwrap_or(Encoding::Json).failure(status, flaw);
        if request.head.uri.path() != if encoding == Some(Encoding::Grpc) { GRPC_PATH } else { HTTP_PATH } {
            return Err(fail(
                StatusCode::NOT_FOUND,
                "only logs are taken, at /v1/logs or by gRPC's LogsService",
            ));
        }
        if request.head.method != Method::POST {
            return Err(Reply { allow: Some("POST"), ..fail(StatusCode::METHOD_NOT_ALLOWED, "use POST") });
        }
        let find = |offered| Token::position(self.tokens.iter().map(Arc::as_ref), offered);
        let Some(token) = request.credentials("Bearer").and_then(find).map(|at| &self.tokens[at]) else {
            let flaw = "the token is missing or unknown: send the header Authorization: Bearer TOKEN";
            return Err(fail(StatusCode::UNAUTHORIZED, flaw));
        };
        if token.disabled {
            return Err(fail(StatusCode::FORBIDDEN, "the token is disabled"));
        }
        let Some(encoding) = encoding else {
            let flaw =
                "Content-Type must be application/x-protobuf or application/json, or gRPC's over HTTP/2";
            return Err(fail(StatusCode::UNSUPPORTED_MEDIA_TYPE, flaw));
        };
        Ok(Box::new(Export {
            encoding,
            source: format!("otlp:{}", token.name),
            token: token.clone(),
            peer: request.peer.to_owned(),
            transcoded: None,
            scopes: None,
            resumed: None,
            outcome: Ok(PartialSuccess::default()),
        }))
    }

    fn refuse(&self, request: &Request<'_>, refusal: Refusal) -> Reply {
        let (status, flaw) = match refusal {
            Refusal::Busy => (StatusCode::SERVICE_UNAVAILABLE, "the server is busy"),
            Refusal::Stopping => (StatusCode::SERVICE_UNAVAILABLE, "the server is shutting down"),
            Refusal::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "the request is over max_body_size"),
            Refusal::Unreadable => {
                (StatusCode::BAD_REQUEST, "the body is cut off, or is not framed or compressed as it says")
            }
            Refusal::UnknownEncoding => (StatusCode::UNSUPPORTED_MEDIA_TYPE, "the only compression is gzip"),
        };
        encoding_of(request).unwrap_or(Encoding::Json).failure(status, flaw)
    }

    fn speaks_http2(&self) -> bool {
        true
    }
}

struct Export {
    encoding: Encoding,
    token: Arc<Token>,
    peer: String,
    source: String,
    /// A JSON body as protobuf.
    transcoded: Option<Vec<u8>>,
    /// The scopes with records yet to be read, the last first. They are found at the first step.
    scopes: Option<Vec<Scope>>,
    /// The metadata of the scope in which the last step ended.
    resumed: Option<Result<Arc<Metadata>, Flaw>>,
    outcome: Result<PartialSuccess, Reply>,
}

impl Export {
    /// Checks the whole request's structure, so that nothing is stored of one that is refused.
    fn begin(&mut self, body: &[u8]) -> Result<PartialSuccess, Reply> {
        let mut partial = PartialSuccess::default();
        if self.encoding == Encoding::Json {
            let transcoded = json::transcode(body, &mut partial);
            self.transcoded = Some(transcoded.map_err(|(at, flaw)| self.encoding.bad_data(at, flaw))?);
        }
        let scopes = scope::find_all(self.transcoded.as_deref().unwrap_or(body));
        let mut scopes = scopes.map_err(|(status, flaw)| self.encoding.failure(status, flaw))?;
        scopes.reverse();
        self.scopes = Some(scopes);
        Ok(partial)
    }
}

impl BodyDecoder for Export {
    fn step(&mut self, body: &[u8], out: &mut Collector) -> bool {
        if self.scopes.is_none() {
            self.outcome = self.begin(body);
        }
        let (Some(scopes), Ok(partial)) = (&mut self.scopes, &mut self.outcome) else { return true };
        let body = self.transcoded.as_deref().unwrap_or(body);
        let fallback = [self.peer.as_bytes(), self.source.as_bytes(), b"otlp", b"main"];
        // Collectors often repeat a resource for each record, and its metadata is then made once.
        let mut known = HashMap::<Header<'_>, Result<Arc<Metadata>, Flaw>>::new();
        let mut record = Record::default();
        while let Some(scope) = scopes.last_mut() {
            let metadata = self.resumed.take().unwrap_or_else(|| {
                let made = known.entry(scope.header(body)).or_insert_with_key(|header| {
                    let fields = header.fields()?;
                    let stated = labels::or(scope::labels(&fields), self.token.defaults());
                    Ok(out.metadata_with(stated, fallback, &fields))
                });
                made.clone()
            });
            let usable = metadata.clone().map(|metadata| out.begin_run(metadata));
            let mut rest = scope.unread.of(body);
            while let Some(field) = protobuf::read(&mut rest) {
                let (scope::LOG_RECORDS, Field::Bytes(encoded)) = field else { continue };
                match usable.and_then(|()| record.read(encoded, out.limit_bytes())) {
                    Ok(()) => record.add_to(out, partial),
                    Err(flaw) => partial.reject(None, flaw),
                }
                if out.is_full() {
                    scope.unread.keep_last(rest.len());
                    self.resumed = Some(metadata);
                    return false;
                }
            }
            scopes.pop();
        }
        out.count_rejected(partial.rejected());
        true
    }

    fn reply(self: Box<Self>) -> Reply {
        self.outcome.map_or_else(|failure| failure, |partial| self.encoding.success(&partial))
    }

    fn is_grpc(&self) -> bool {
        self.encoding == Encoding::Grpc
    }
}
