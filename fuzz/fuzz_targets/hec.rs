//! Any body, on any route, gets an answer in JSON whose code agrees with its status.

#![no_main]

mod receiving;

use fishweir_receivers::Protocol;
use libfuzzer_sys::fuzz_target;
use receiving::{checked, receiver};

const ROUTES: [&str; 8] = ["", "/event", "/event/1.0", "", "/event", "/raw", "/ack", "/s2s"];

fuzz_target!(|data: &[u8]| {
    let [settings, body @ ..] = data else { return };
    let target = format!(
        "/services/collector{}?auto_extract_timestamp={}",
        ROUTES[usize::from(settings % 8)],
        settings / 8 % 2
    );
    let headers = [
        ("Authorization", if settings & 16 == 0 { "Splunk plain" } else { "Splunk acked" }),
        ("X-Splunk-Request-Channel", "0a1b2c3d-0000-4000-8000-000000000001"),
    ];
    let outcome = receiver(Protocol::Hec, *settings).request("POST", &target, &headers, body);
    checked(&outcome.batch);
    let reply: serde_json::Value = serde_json::from_slice(&outcome.reply).unwrap();
    assert_eq!(outcome.status == 200, reply["code"] == 0 || reply["acks"].is_object());
});
