//! Any body gets an answer in its own encoding. Each record that the generated messages can read is stored or counted.

#![no_main]

mod receiving;

use fishweir_event::Flags;
use fishweir_receivers::Protocol;
use libfuzzer_sys::fuzz_target;
use opentelemetry_proto::tonic::collector::logs::v1::{ExportLogsServiceRequest, ExportLogsServiceResponse};
use prost::Message;
use receiving::{checked, receiver};

fuzz_target!(|data: &[u8]| {
    let [settings, body @ ..] = data else { return };
    let is_json = settings & 1 == 1;
    let content_type = if is_json { "application/json" } else { "application/x-protobuf" };
    // Random bytes seldom get as far as a record, so half of the inputs are put inside one.
    let (mut body, is_record) = (body.to_vec(), settings & 2 == 2);
    if is_record && is_json {
        body = [&br#"{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"#[..], &body, b"}]}]}]}"].concat();
    } else if is_record {
        for mut outer in [vec![0x12], vec![0x12], vec![0x0a]] {
            prost::encode_length_delimiter(body.len(), &mut outer).unwrap();
            body = [outer, body].concat();
        }
    }
    let headers = [("Authorization", "Bearer plain"), ("Content-Type", content_type)];
    let outcome = receiver(Protocol::Otlp, *settings).request("POST", "/v1/logs", &headers, &body);
    assert!(checked(&outcome.batch).is_empty() || outcome.status == 200);
    if is_json {
        let reply: serde_json::Value = serde_json::from_slice(&outcome.reply).unwrap();
        assert_eq!(outcome.status == 200, reply.get("message").is_none());
    } else if let (200, Ok(request)) = (outcome.status, ExportLogsServiceRequest::decode(&body[..])) {
        let partial = ExportLogsServiceResponse::decode(&outcome.reply[..]).unwrap().partial_success;
        let scopes = request.resource_logs.iter().flat_map(|resource| &resource.scope_logs);
        let sent: usize = scopes.map(|scope| scope.log_records.len()).sum();
        let counted = outcome.batch.len() + partial.unwrap_or_default().rejected_log_records as usize;
        let is_split = outcome.batch.events().any(|event| event.flags().contains(Flags::SPLIT));
        assert!(counted == sent || is_split && counted > sent);
    }
});
