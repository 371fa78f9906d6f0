use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fishweir_connectors::hec::HecSink;
use fishweir_connectors::{Endpoint, HttpServer, Secret, Tls};
use fishweir_event::{Batch, OwnedEvent};
use fishweir_receivers::{Protocol, Receiver, Token};
use fishweir_test_support::http::{Request, Response, Server};
use fishweir_testkit::Collector;
use serde_json::{Value, json};

use crate::fixture::{Fixture, awkward, batch, describe, numbered, numbers, serve};

type Kept = Arc<Mutex<Vec<String>>>;

fn token() -> Secret {
    Secret::new("sesame").unwrap()
}

fn sink_to(endpoint: &Endpoint) -> HecSink {
    HecSink::new(endpoint, &token()).unwrap()
}

fn texts(request: &Request) -> Vec<String> {
    let envelopes = serde_json::Deserializer::from_reader(flate2::read::GzDecoder::new(&request.body[..]));
    envelopes.into_iter::<Value>().map(|it| it.unwrap()["event"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn one_fishweir_forwards_to_another_over_tls_with_acknowledgements() {
    let (near, far, kept) = (Fixture::new(), Fixture::new(), Collector::new());
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let pem = far.0.path().join("pair.pem");
    std::fs::write(&pem, pair.cert.pem() + &pair.signing_key.serialize_pem()).unwrap();
    let both_ways = Tls { cert: Some(pem.clone()), key: None, ca: Some(pem), ..Tls::default() };
    let mut accepted = Token::new("near", token());
    accepted.ack = true;
    let receiver = Receiver::new(Protocol::Hec, "127.0.0.1:0").token(accepted).tls(both_ways.clone());
    let address = receiver.local_address();
    let pipeline = far.builder().source(receiver).sink(kept.clone()).spawn().unwrap();

    let endpoint =
        Endpoint { tls: Some(both_ways), ..Endpoint::new("127.0.0.1", address.get().unwrap().port()) };
    let batches = [awkward(), numbered(1, 20_000).remove(0)];
    near.send(&batches, sink_to(&endpoint).require_ack(true)).unwrap();
    pipeline.shutdown().unwrap();
    let sent = batches.iter().flat_map(Batch::events).map(|it| format!("{} {}", it.id(), describe(it)));
    let id = |event: &OwnedEvent| event.field("fishweir_id").unwrap().text().into_owned();
    let kept: Vec<_> =
        kept.events().iter().map(|it| format!("{} {}", id(it), describe(it.as_event()))).collect();
    assert!(sent.eq(kept.iter().cloned()), "{:?}", kept.first());
}

#[test]
fn a_refused_event_is_dead_lettered_and_those_around_it_arrive_once() {
    // Code 7 counts from 1, and HTTP 413 does not count at all.
    for (status, code, base) in [(400, 13, 0), (400, 7, 1), (413, 0, 0)] {
        for batches in [numbered(5, 10), numbered(1, 15_000)] {
            let (fixture, kept) = (Fixture::new(), Kept::default());
            let (stored, is_bad) = (kept.clone(), |text: &String| ["0", "23", "24", "49"].contains(&&**text));
            let endpoint = serve(move |request| {
                let mut texts = texts(request);
                let bad = texts.iter().position(is_bad);
                texts.truncate(bad.map_or(usize::MAX, |at| if status == 413 { 0 } else { at }));
                stored.lock().unwrap().extend(texts);
                bad.map_or(Response::json(200, json!({"code": 0})), |at| {
                    Response::json(status, json!({"code": code, "invalid-event-number": at + base}))
                })
            });
            assert!(fixture.send(&batches, sink_to(&endpoint)).unwrap().has_failures());
            let all = numbers(0..batches.iter().map(Batch::len).sum());
            let (bad, good): (Vec<_>, Vec<_>) = all.into_iter().partition(is_bad);
            assert_eq!(fixture.dead_letters(), bad);
            assert!(*kept.lock().unwrap() == good, "{status} {code}");
        }
    }
}

#[test]
fn a_busy_or_silent_collector_is_tried_again_and_a_warning_is_a_success() {
    let (kept, mut replies) =
        (Kept::default(), [(503, 9), (429, 26), (500, 8), (0, 0), (503, 23)].into_iter());
    let stored = kept.clone();
    let endpoint = serve(move |request| match replies.next() {
        Some((0, _)) => Response::hang_up(),
        Some((status, code)) => Response::json(status, json!({"text": "later", "code": code})),
        None => {
            assert_eq!(request.header("authorization"), "Splunk sesame");
            stored.lock().unwrap().extend(texts(request));
            Response::json(200, json!({"code": 24}))
        }
    });
    Fixture::new().send(&numbered(3, 10), sink_to(&endpoint)).unwrap();
    assert_eq!(*kept.lock().unwrap(), numbers(0..30));
}

#[test]
fn what_is_never_acknowledged_is_sent_again() {
    let (kept, mut next_id) = (Kept::default(), 0);
    let stored = kept.clone();
    let endpoint = serve(move |request| {
        assert_eq!(request.query("channel").unwrap().len(), 36);
        if request.target.starts_with("/services/collector/ack") {
            return Response::json(200, json!({"acks": {"0": false, "1": true}}));
        }
        stored.lock().unwrap().extend(texts(request));
        next_id += 1;
        Response::json(200, json!({"code": 0, "ackId": next_id - 1}))
    });
    Fixture::new()
        .send(&[batch(0, ["only"])], sink_to(&endpoint).ack_timeout(Duration::from_millis(20)))
        .unwrap();
    assert_eq!(*kept.lock().unwrap(), ["only", "only"]);
}

#[test]
fn wrong_settings_end_the_run_with_the_events_queued_and_no_secret_shown() {
    for (status, body, words) in [
        (403, r#"{"text":"Invalid token","code":4}"#, "Invalid token"),
        (200, "<html>Sign in</html>", "not one of an event collector's"),
        (200, r#"{"code":0}"#, "no indexer acknowledgement"),
    ] {
        let endpoint = serve(move |_| Response::new(status, body));
        let error = Fixture::new().send(&numbered(1, 3), sink_to(&endpoint).require_ack(true)).unwrap_err();
        assert!(error.to_string().contains(words) && !format!("{error:?}").contains("sesame"), "{error}");
        assert_eq!(error.report().unwrap().queued, 3);
    }
}

/// Three collectors behind a balancer that deals out requests in turn, unless they bring its latest cookies.
fn balancer(has_acks: bool, kept: Kept) -> Server {
    let state = Mutex::new((0, HashMap::<(usize, String), u64>::new()));
    Server::start(move |request| {
        let (turn, issued) = &mut *state.lock().unwrap();
        *turn += 1;
        let stuck = request.header("cookie").strip_prefix("CORS=1; LB=").map(|it| it.parse().unwrap());
        let collector = stuck.unwrap_or(*turn) % 3;
        let issued = issued.entry((collector, request.query("channel").unwrap())).or_default();
        let body = if request.path().ends_with("/ack") {
            let asked: Vec<u64> = serde_json::from_value(request.json()["acks"].take()).unwrap();
            json!({"acks": asked.iter().map(|id| (id, *id < *issued)).collect::<HashMap<_, _>>()})
        } else {
            kept.lock().unwrap().extend(texts(request));
            *issued += 1;
            json!({"code": 0, "ackId": has_acks.then_some(*issued - 1)})
        };
        let cookie = format!("LB={}; Expires=Fri, 01 Jan 2100 00:00:00 GMT; Path=/", *turn * 3 + collector);
        Response::json(200, body).header("Set-Cookie", cookie).header("set-cookie", "CORS=1; Secure")
    })
}

#[test]
fn a_channel_stays_with_its_collector_behind_a_balancer_only_if_it_awaits_acknowledgements() {
    for has_acks in [true, false] {
        let kept = Kept::default();
        let server = balancer(has_acks, kept.clone());
        let sink = sink_to(&Endpoint::new("127.0.0.1", server.port)).ack_timeout(Duration::ZERO);
        Fixture::new().send(&numbered(3, 15_000), sink).unwrap();
        assert!(*kept.lock().unwrap() == numbers(0..45_000));
        assert_eq!(server.requests().iter().any(|it| !it.header("cookie").is_empty()), has_acks);
    }
}

#[test]
fn what_a_collector_lost_in_a_restart_is_sent_again_without_waiting_for_the_timeout() {
    let (kept, mut requests, mut issued) = (Kept::default(), 0, HashMap::<String, u64>::new());
    let stored = kept.clone();
    let endpoint = serve(move |request| {
        let count = issued.entry(request.query("channel").unwrap()).or_default();
        if request.path().ends_with("/ack") {
            let acks: HashMap<_, _> = (0..*count).map(|id| (id, true)).collect();
            return Response::json(200, json!({ "acks": acks }));
        }
        requests += 1;
        if requests == 2 {
            issued.clear();
            stored.lock().unwrap().clear();
            return Response::hang_up();
        }
        stored.lock().unwrap().extend(texts(request));
        *count += 1;
        Response::json(200, json!({"code": 0, "ackId": *count - 1}))
    });
    let server = HttpServer::new(endpoint).request_bytes(4096);
    let sink = HecSink::with_server(&server, &token()).unwrap().ack_timeout(Duration::from_hours(1));
    Fixture::new().send(&numbered(1, 100), sink).unwrap();
    assert!(kept.lock().unwrap().ends_with(&numbers(0..100)));
}
