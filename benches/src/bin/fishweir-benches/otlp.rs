//! OTLP requests as an SDK makes them: one resource, and records with a severity, attributes and a trace.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use fishweir_net::protobuf::{put_bytes, put_fixed64, put_message, put_varint};
use serde_json::json;

use crate::traffic::TOKEN;

/// What the SDKs put in a request by default.
pub(crate) const RECORDS_PER_REQUEST: usize = 512;
const TIME_NANOS: u64 = 1_767_225_600_250_000_000;
const RESOURCE: [(&str, &str); 6] = [
    ("service.name", "shop"),
    ("service.version", "2.4.1"),
    ("host.name", "web1"),
    ("telemetry.sdk.language", "python"),
    ("telemetry.sdk.name", "opentelemetry"),
    ("telemetry.sdk.version", "1.46.2"),
];
const ATTRIBUTES: [(&str, &str); 2] =
    [("code.file.path", "/srv/shop/cart.py"), ("code.function.name", "checkout")];
const LINE_ATTRIBUTE: &str = "code.line.number";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Transport {
    Protobuf,
    Json,
    Grpc,
}

impl Transport {
    /// An HTTP request, or a gRPC message.
    pub(crate) fn request(self, lines: &[&str]) -> Vec<u8> {
        let (content_type, body) = match self {
            Self::Json => ("application/json", as_json(lines)),
            _ => ("application/x-protobuf", as_protobuf(lines)),
        };
        let head = match self {
            Self::Grpc => [&[0][..], &(body.len() as u32).to_be_bytes()].concat(),
            _ => Vec::from(format!(
                "POST /v1/logs HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n\
                 Content-Type: {content_type}\r\nContent-Length: {}\r\n\r\n",
                body.len()
            )),
        };
        [head, body].concat()
    }
}

/// A time, a line number and a trace id that differ from one line to the next.
fn details(line: &str) -> (u64, u64, u128) {
    let hash = xxhash_rust::xxh3::xxh3_128(line.as_bytes());
    (TIME_NANOS + hash as u64 % 1_000_000_000, hash as u64 % 500, hash)
}

fn as_protobuf(lines: &[&str]) -> Vec<u8> {
    let put_attribute = |out: &mut Vec<u8>, number, key: &str, value: &dyn Fn(&mut Vec<u8>)| {
        put_message(out, number, |out| {
            put_bytes(out, 1, key.as_bytes());
            put_message(out, 2, value);
        });
    };
    let put_strings = |out: &mut Vec<u8>, number, pairs: &[(&str, &str)]| {
        for (key, text) in pairs {
            put_attribute(out, number, key, &|out| put_bytes(out, 1, text.as_bytes()));
        }
    };
    let put_record = |out: &mut Vec<u8>, line: &str| {
        let (time, line_number, trace) = details(line);
        put_fixed64(out, 1, time);
        put_varint(out, 2, 9);
        put_bytes(out, 3, b"INFO");
        put_message(out, 5, |out| put_bytes(out, 1, line.as_bytes()));
        put_strings(out, 6, &ATTRIBUTES);
        put_attribute(out, 6, LINE_ATTRIBUTE, &|out| put_varint(out, 3, line_number));
        put_bytes(out, 9, &trace.to_be_bytes());
        put_bytes(out, 10, &(trace as u64).swap_bytes().to_be_bytes());
        put_fixed64(out, 11, time + 20_000);
    };
    let mut body = Vec::new();
    put_message(&mut body, 1, |out| {
        put_message(out, 1, |out| put_strings(out, 1, &RESOURCE));
        put_message(out, 2, |out| {
            put_message(out, 1, |out| put_bytes(out, 1, b"cart"));
            lines.iter().for_each(|line| put_message(out, 2, |out| put_record(out, line)));
        });
    });
    body
}

fn as_json(lines: &[&str]) -> Vec<u8> {
    let string = |(key, text)| json!({ "key": key, "value": { "stringValue": text } });
    let record = |line: &&str| {
        let (time, line_number, trace) = details(line);
        let mut attributes = ATTRIBUTES.map(string).to_vec();
        attributes.push(json!({ "key": LINE_ATTRIBUTE, "value": { "intValue": line_number.to_string() } }));
        json!({
            "timeUnixNano": time.to_string(), "observedTimeUnixNano": (time + 20_000).to_string(),
            "severityNumber": 9, "severityText": "INFO", "body": { "stringValue": line }, "attributes": attributes,
            "traceId": format!("{trace:032x}"), "spanId": format!("{:016x}", (trace as u64).swap_bytes()),
        })
    };
    let scope =
        json!({ "scope": { "name": "cart" }, "logRecords": lines.iter().map(record).collect::<Vec<_>>() });
    let resource = json!({ "resource": { "attributes": RESOURCE.map(string) }, "scopeLogs": [scope] });
    json!({ "resourceLogs": [resource] }).to_string().into()
}

/// Sends gRPC messages over one connection, each once the last is answered.
pub(crate) fn export<'a>(messages: impl Iterator<Item = &'a Vec<u8>>, to: SocketAddr) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let stream = tokio::net::TcpStream::connect(to).await?;
        stream.set_nodelay(true)?;
        let (mut client, connection) = h2::client::handshake(stream).await?;
        tokio::spawn(connection);
        for message in messages {
            let head = ureq::http::Request::post(format!(
                "http://{to}/opentelemetry.proto.collector.logs.v1.LogsService/Export"
            ))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .header("authorization", format!("Bearer {TOKEN}"));
            client = client.ready().await?;
            let (response, mut sender) = client.send_request(head.body(())?, false)?;
            sender.send_data(Bytes::copy_from_slice(message), true)?;
            let (head, mut body) = response.await?.into_parts();
            while let Some(data) = body.data().await {
                body.flow_control().release_capacity(data?.len())?;
            }
            let trailers = body.trailers().await?.unwrap_or(head.headers);
            ensure!(
                trailers.get("grpc-status").context("it gave no status")? == "0",
                "it answered {trailers:?}"
            );
        }
        Ok(())
    })
}
