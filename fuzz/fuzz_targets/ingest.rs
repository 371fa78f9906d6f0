//! Any body gets an answer in JSON, and an accepted event is stored.

#![no_main]

mod receiving;

use fishweir_receivers::Protocol;
use libfuzzer_sys::fuzz_target;
use receiving::{checked, receiver};

fuzz_target!(|data: &[u8]| {
    let [settings, body @ ..] = data else { return };
    let path = if settings % 2 == 0 { "/events" } else { "/metrics" };
    let headers = [("Authorization", if settings & 2 == 0 { "Bearer plain" } else { "Bearer acked" })];
    let outcome = receiver(Protocol::Ingest, *settings).request("POST", path, &headers, body);
    let reply: serde_json::Value = serde_json::from_slice(&outcome.reply).unwrap();
    assert_eq!(outcome.status == 200, reply["code"] == "SUCCESS");
    assert!(!checked(&outcome.batch).is_empty() || outcome.status != 200 || path == "/metrics");
});
