//! The Ingest API, without sockets.

use fishweir_event::Decoding;
use fishweir_receivers::Protocol;
use fishweir_receivers::offline::Outcome;
use serde_json::Value;

use crate::harness::{fields, labels, offline, texts, token};
use crate::s2s::{WHOLE, channel, handshake, record, string};

fn post(protocol: Protocol, path: &str, authorization: &str, body: &str) -> Outcome {
    let headers = [("Authorization", authorization)];
    offline(protocol, &[token("shop")], Decoding::default()).request("POST", path, &headers, body.as_bytes())
}

fn ingest(path: &str, body: &str) -> Outcome {
    post(Protocol::Ingest, path, "Bearer shop", body)
}

#[test]
fn events_arrive_bare_and_under_a_tenant() {
    let body = r#"[{"body":"up","host":"h","source":"s","sourcetype":"t","timestamp":1772532902250,"nanos":7,"id":"e1",
        "kind":"event","attributes":{"index":"ops","deep":{"a":1}}}, {"body":{"n":1},"host":null}]"#;
    for path in ["/events", "/acme/ingest/v1beta2/events"] {
        let outcome = ingest(path, body);
        assert_eq!((outcome.status, texts(&outcome.batch)), (200, vec!["up".into(), r#"{"n":1}"#.into()]));
        let seen: Vec<_> =
            outcome.batch.events().map(|e| format!("{} {} {}", e.time(), labels(e), fields(e))).collect();
        assert_eq!(seen[0], r#"2026-03-03T10:15:02.250000007Z h s t ops deep={"a":1} id=e1"#);
        assert_eq!(seen[1], "2026-03-03T12:00:00Z 192.0.2.1 ingest:shop ingest main ");
    }
}

#[test]
fn bad_members_are_listed_and_the_others_are_kept() {
    let outcome =
        ingest("/events", r#"[{"body":null},{"body":"a"},{"body":1,"extra":2},7,{"body":"b"},{"body":"#);
    let reply: Value = serde_json::from_slice(&outcome.reply).unwrap();
    let failed =
        reply["details"]["failedEvents"].as_array().unwrap().iter().map(|it| it["index"].as_u64().unwrap());
    assert_eq!(
        (outcome.status, &reply["code"], failed.collect()),
        (400, &"INVALID_DATA".into(), vec![0, 2, 3, 5])
    );
    assert_eq!(texts(&outcome.batch), ["a", "b"]);
}

#[test]
fn other_requests_are_refused() {
    let status = |path, authorization, body| post(Protocol::Ingest, path, authorization, body).status;
    assert_eq!(status("/events", "Bearer sho", r#"[{"body":1}]"#), 401);
    assert_eq!(status("/events", "", r#"[{"body":1}]"#), 401);
    assert_eq!(status("/events", "Bearer shop", ""), 400);
    assert_eq!(status("/acme/ingest/v1beta2/files", "Bearer shop", ""), 404);
    assert_eq!(status("/metrics", "Bearer shop", r#"[{"body":[{"value":1}]}]"#), 400);
}

#[test]
fn a_metric_has_one_shape_whichever_way_it_arrives() {
    let hec = |body| post(Protocol::Hec, "/services/collector", "Splunk shop", body);
    let measurement = |name, offset| [vec![0x33], string(name), vec![offset]].concat();
    let members = [
        measurement("metric_name:load", 0),
        measurement("metric_name:jobs", 8),
        [vec![7], string("zone"), string("a")].concat(),
    ];
    let forwarded =
        [handshake(), channel(1, "/m", &[]), record(1, WHOLE | 0x1_0000, 2, &members, "")].concat();
    let ways = [
        ingest(
            "/metrics",
            r#"[{"attributes":{"defaultDimensions":{"zone":"b"},"defaultType":"g"},
            "body":[{"name":"load","value":1.5,"dimensions":{"zone":"a"}},{"name":"jobs","value":42,"dimensions":{"zone":"a"}}]}]"#,
        ),
        hec(r#"{"event":"metric","fields":{"metric_name:load":1.5,"zone":"a","metric_name:jobs":42}}"#),
        hec(r#"{"event":"metric","fields":{"metric_name":"load","_value":1.5,"zone":"a"}}
               {"fields":{"metric_name":"jobs","_value":"42","zone":"a"}}"#),
        offline(Protocol::Forwarder, &[], Decoding::default()).stream([&forwarded[..]], true),
    ];
    for way in ways {
        let seen: Vec<_> =
            way.batch.events().map(|event| format!("{} {}", event.text(), fields(event))).collect();
        let expected = [
            r#"{"name":"load","value":1.5,"type":"g","dimensions":{"zone":"a"}} zone=a metric_name=load _value=1.5"#,
            r#"{"name":"jobs","value":42,"type":"g","dimensions":{"zone":"a"}} zone=a metric_name=jobs _value=42"#,
        ];
        assert_eq!(seen, expected);
    }
}

#[test]
fn metrics_that_would_multiply_without_bound_are_refused() {
    let many = vec![r#"{"name":"m"}"#; 5000].join(",");
    let outcome = ingest(
        "/metrics",
        &format!(r#"[{{"attributes":{{"big":"{}"}},"body":[{many}]}}]"#, "x".repeat(50_000)),
    );
    assert_eq!((outcome.status, outcome.batch.len()), (400, 0));
}

#[test]
fn a_label_may_be_as_long_as_a_path_and_no_longer() {
    let outcome = |len| ingest("/events", &format!(r#"[{{"body":"a","source":"{}"}}]"#, "s".repeat(len)));
    assert_eq!([4096, 4097].map(outcome).map(|it| (it.status, it.batch.len())), [(200, 1), (400, 0)]);
}
