//! What destinations over HTTP share, through the simplest of them.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fishweir_connectors::http::HttpSink;
use fishweir_connectors::{Endpoint, HttpServer};
use fishweir_engine::Push;
use fishweir_event::Metadata;
use fishweir_store::StateReader;
use fishweir_test_support::eventually;
use fishweir_test_support::http::{Request, Response, Server};
use serde_json::Value;

use crate::fixture::{Fixture, batch, numbered, serve};

/// The numbers of the events that a server has taken.
#[derive(Clone, Default)]
struct Kept(Arc<Mutex<Vec<usize>>>);

impl Kept {
    fn take(&self, request: &Request) -> Response {
        self.0.lock().unwrap().extend(numbers_in(request));
        Response::new(204, "")
    }

    fn sorted(&self) -> Vec<usize> {
        let mut numbers = self.0.lock().unwrap().clone();
        numbers.sort_unstable();
        numbers
    }

    fn has_once(&self, count: usize) -> bool {
        self.sorted().into_iter().eq(0..count)
    }
}

fn numbers_in(request: &Request) -> Vec<usize> {
    let events = serde_json::Deserializer::from_slice(&request.body).into_iter::<Value>();
    events.map(|event| event.unwrap()["message"].as_str().unwrap().parse().unwrap()).collect()
}

/// Each request has about 25 events.
fn server_at(endpoint: Endpoint) -> HttpServer {
    HttpServer::new(endpoint).request_bytes(4096)
}

fn sink(server: &HttpServer) -> HttpSink {
    HttpSink::new(server, "/").unwrap()
}

#[test]
fn several_requests_are_in_flight_and_nothing_is_committed_past_one_that_has_no_reply() {
    let (fixture, kept, is_released) = (Fixture::new(), Kept::default(), Arc::new(AtomicBool::new(false)));
    let (stored, released) = (kept.clone(), is_released.clone());
    let server = Server::start_unrecorded(move |request| {
        if numbers_in(request).contains(&150) {
            eventually(|| released.load(SeqCst));
        }
        stored.take(request)
    });
    let (source, pusher) = Push::new(Metadata::default());
    let sink = sink(&server_at(Endpoint::new("127.0.0.1", server.port)));
    let pipeline = fixture.builder().source(source).sink(sink).spawn_to_end().unwrap();
    for batch in numbered(4, 100) {
        pusher.send_batch(&batch, None).unwrap();
        pusher.flush().unwrap();
    }
    eventually(|| kept.sorted().contains(&350));
    let ledger = StateReader::open(fixture.0.path().join("state")).unwrap().ledger().unwrap();
    assert!(ledger.totals().delivered <= 100 && !kept.sorted().contains(&150));
    is_released.store(true, SeqCst);
    drop(pusher);
    assert_eq!(pipeline.wait().unwrap().queued, 0);
    assert!(kept.has_once(400));
}

#[test]
fn random_failures_repeat_and_lose_nothing_and_one_request_at_a_time_keeps_the_order() {
    for concurrency in [1, 8] {
        let (kept, mut random) = (Kept::default(), fastrand::Rng::with_seed(7));
        let stored = kept.clone();
        let endpoint = serve(move |request| match random.u8(..16) {
            0 => Response::new(429, ""),
            1 => Response::new(503, ""),
            2 => Response::hang_up(),
            _ => stored.take(request),
        });
        Fixture::new().send(&numbered(10, 100), sink(&server_at(endpoint).concurrency(concurrency))).unwrap();
        assert!(kept.has_once(1000));
        assert!(concurrency > 1 || kept.0.lock().unwrap().is_sorted());
    }
}

#[test]
fn an_outage_is_reported_and_what_was_delivered_or_rejected_before_it_is_not_sent_again() {
    let (fixture, kept, is_down) = (Fixture::new(), Kept::default(), Arc::new(AtomicBool::new(true)));
    let (stored, down) = (kept.clone(), is_down.clone());
    let endpoint = serve(move |request| match numbers_in(request) {
        numbers if numbers.contains(&999) => Response::new(400, "not that one"),
        numbers if numbers.contains(&500) && down.load(SeqCst) => Response::new(502, "upstream is down"),
        _ => stored.take(request),
    });
    let (source, pusher) = Push::new(Metadata::default());
    let pipeline = fixture.builder().source(source).sink(sink(&server_at(endpoint))).spawn_to_end().unwrap();
    pusher.send_batch(&numbered(1, 1000)[0], None).unwrap();
    drop(pusher);
    let notice = pipeline.notices().find(|it| it.message.contains("trying again")).unwrap();
    assert!(notice.message.contains("HTTP 502: upstream is down"));
    is_down.store(false, SeqCst);
    assert_eq!(pipeline.wait().unwrap().dropped, 1);
    assert!(kept.has_once(999));
    assert_eq!(fixture.dead_letters(), ["999"]);
}

#[test]
fn retry_after_is_obeyed() {
    let (kept, mut refused_at) = (Kept::default(), None::<Instant>);
    let stored = kept.clone();
    let endpoint = serve(move |request| match refused_at {
        None => {
            refused_at = Some(Instant::now());
            Response::new(429, "").header("Retry-After", 1)
        }
        Some(then) if then.elapsed() < Duration::from_secs(1) => Response::new(403, "too soon"),
        Some(_) => stored.take(request),
    });
    Fixture::new().send(&numbered(1, 100), sink(&server_at(endpoint))).unwrap();
    assert!(kept.has_once(100));
}

#[test]
fn a_size_limit_is_learned_whether_the_server_says_so_or_hangs_up() {
    for (refusal, events, most_refusals) in
        [(Response::new(413, ""), 15_000, 8), (Response::hang_up(), 700, 12)]
    {
        let (kept, refusals) = (Kept::default(), Arc::new(AtomicUsize::new(0)));
        let (stored, counted) = (kept.clone(), refusals.clone());
        let endpoint = serve(move |request| match request.body.len() {
            ..100_000 => stored.take(request),
            _ => (counted.fetch_add(1, SeqCst), refusal.clone()).1,
        });
        let server = HttpServer::new(endpoint).concurrency(1);
        Fixture::new().send(&numbered(1, events), sink(&server)).unwrap();
        assert!(kept.has_once(events as usize));
        assert!((1..=most_refusals).contains(&refusals.load(SeqCst)), "{refusals:?}");
    }
}

#[test]
fn the_events_at_fault_are_found_and_the_others_arrive_once() {
    for status in [400, 413, 422] {
        let (fixture, kept, bad) = (Fixture::new(), Kept::default(), [0, 137, 138, 999]);
        let stored = kept.clone();
        let endpoint = serve(move |request| match numbers_in(request).iter().any(|it| bad.contains(it)) {
            true => Response::new(status, "no"),
            false => stored.take(request),
        });
        let report = fixture.send(&numbered(10, 100), sink(&HttpServer::new(endpoint))).unwrap();
        assert!(kept.sorted().into_iter().eq((0..1000).filter(|it| !bad.contains(it))));
        assert_eq!(fixture.dead_letters(), bad.map(|it| it.to_string()));
        assert!(report.dropped == 4 && fixture.reasons()[0].starts_with(&format!("HTTP {status}: ")));
    }
}

#[test]
fn a_server_that_refuses_everything_leaves_the_events_queued() {
    for (status, path) in [(400, "/"), (403, "/{host}")] {
        let (fixture, endpoint) = (Fixture::new(), serve(move |_| Response::new(status, "no")));
        let (source, pusher) = Push::new(Metadata::default());
        let builder = fixture.builder().give_up_after(Duration::ZERO).source(source);
        let pipeline =
            builder.sink(HttpSink::new(&HttpServer::new(endpoint), path).unwrap()).spawn_to_end().unwrap();
        pusher.send_batch(&numbered(1, 3000)[0], None).unwrap();
        drop(pusher);
        let error = pipeline.wait().unwrap_err();
        assert!(error.to_string().contains(&format!("refused every event: HTTP {status}: no")), "{error}");
        assert_eq!(error.report().unwrap().queued, 3000);
    }
}

#[test]
fn a_path_that_is_refused_at_the_start_holds_up_no_other() {
    let (fixture, texts) = (Fixture::new(), std::iter::repeat_n("gone", 1500).chain(["here"]));
    let endpoint = serve(|request| Response::new(if request.path() == "/here" { 204 } else { 404 }, ""));
    let sink = HttpSink::new(&HttpServer::new(endpoint), "/{message}").unwrap();
    let report = fixture.send(&[batch(0, texts)], sink).unwrap();
    assert_eq!((report.queued, fixture.dead_letters().len()), (0, 1500));
}

#[test]
fn hosts_share_the_requests_each_gets_only_its_own_cookies_and_one_that_fails_is_avoided() {
    let kept = Kept::default();
    let host = |name: &'static str| {
        let stored = kept.clone();
        Server::start(move |request| {
            stored.take(request).header("Set-Cookie", format!("node={name}; Path=/"))
        })
    };
    let (broken, hosts) = (Server::script([Response::hang_up()]), [host("a"), host("b")]);
    let at = |server: &Server| Endpoint::new("127.0.0.1", server.port);
    let server = server_at(at(&broken)).host(at(&hosts[0])).host(at(&hosts[1])).concurrency(1);
    Fixture::new().send(&numbered(1, 1000), sink(&server)).unwrap();
    assert!(kept.has_once(1000) && broken.requests().len() < 5);
    for (host, cookie) in hosts.iter().zip(["node=a", "node=b"]) {
        let requests = host.requests();
        assert!(requests.len() > 10 && requests[1..].iter().all(|it| it.header("cookie") == cookie));
    }
}
