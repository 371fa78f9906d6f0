use std::sync::atomic::{AtomicU32, Ordering};

use fishweir_event::FaultKind;
use fishweir_event::source::StopSignal;
use fishweir_net::Secret;
use fishweir_test_support::http::{Response, Server};
use serde_json::json;

use super::*;
use crate::cloud::{Anonymous, Bearer, Request, Service, backoff, each_page};

/// A service whose tokens are `token-1`, `token-2` and so on.
fn service(server: &Server, life: Duration) -> Service {
    let count = AtomicU32::new(1);
    let fetch =
        move |_: &_| Ok((Secret::new(&format!("token-{}", count.fetch_add(1, Ordering::Relaxed)))?, life));
    Service::new(&server.url, None, Bearer::new(fetch)).unwrap()
}

fn get(server: &Server, url: &str) -> Result<Reply, Fault> {
    Ok(service(server, Duration::from_hours(1)).send(&Request::get(url), &StopSignal::default())?)
}

fn get_root(service: &Service, stop: &StopSignal) -> Result<Reply, Fault> {
    Ok(service.send(&Request::get("/"), stop)?)
}

fn failure(server: &Server, url: &str) -> (FaultKind, String) {
    let fault = get(server, url).err().unwrap();
    (fault.kind(), fault.to_string())
}

fn tokens(server: &Server) -> Vec<String> {
    server.requests().iter().map(|it| it.header("authorization").replace("Bearer token-", "")).collect()
}

#[test]
fn throttling_outages_and_cut_replies_are_waited_out() {
    let whole = Response::new(200, "whole");
    let throttled = Response::new(429, "").header("retry-after", "Thu, 01 Jan 1970 00:00:00 GMT");
    let server = Server::script([throttled, whole.clone().cut_after(2), Response::new(503, ""), whole]);
    assert_eq!(get(&server, "/").unwrap().body, b"whole");
    assert_eq!(tokens(&server), ["1"; 4]);
}

#[test]
fn a_service_that_stays_down_or_asks_for_a_long_wait_is_given_up() {
    let server = Server::script([Response::hang_up()]);
    let impatient = service(&server, Duration::MAX).attempts(2, Duration::from_mins(1));
    let fault = get_root(&impatient, &StopSignal::default()).err().unwrap();
    assert!(fault.to_string().ends_with("(attempts: 2)"), "{fault}");
    for wait in ["3600", "Fri, 01 Jan 2100 00:00:00 GMT"] {
        let server = Server::script([Response::new(429, "").header("Retry-After", wait)]);
        assert!(failure(&server, "/").1.contains("it asks for a wait of"));
    }
}

#[test]
fn a_stop_ends_the_wait_that_a_service_asked_for() {
    let stop = StopSignal::default();
    let raised = stop.clone();
    let server = Server::start(move |_| {
        raised.raise();
        Response::new(429, "").header("retry-after", 890)
    });
    let fault = get_root(&service(&server, Duration::MAX), &stop).err().unwrap();
    assert_eq!((fault.kind(), server.requests().len()), (FaultKind::Closed, 1));
}

#[test]
fn a_token_is_renewed_at_its_end_and_when_the_service_calls_it_expired() {
    let server = Server::script([Response::new(401, ""), Response::new(200, "")]);
    let brief = service(&server, Duration::ZERO);
    get(&server, "/").unwrap();
    (0..2).for_each(|_| _ = get_root(&brief, &StopSignal::default()).unwrap());
    assert_eq!(tokens(&server), ["1", "2", "1", "2"]);
}

#[test]
fn wrong_credentials_are_one_fatal_error_that_does_not_echo_them() {
    let server = Server::start(|request| {
        Response::json(401, json!({ "error": { "code": "Bad", "message": request.header("authorization") } }))
    });
    let message =
        format!("127.0.0.1:{}: the credentials were refused: HTTP 401: Bad: Bearer [secret]", server.port);
    assert_eq!((failure(&server, "/"), server.requests().len()), ((FaultKind::Fatal, message), 2));
}

#[test]
fn neither_a_redirect_nor_a_link_takes_a_token_to_another_origin() {
    let other = Server::script([Response::new(200, "")]);
    let server = Server::script([Response::new(307, "").header("location", &other.url)]);
    assert!(failure(&server, "/").1.contains("a redirect, which is not followed"));
    let disguised = format!("{}@127.0.0.1:{}/", server.url, other.port);
    for link in [&other.url, &disguised, &server.url.replace("http", "https"), "nonsense"] {
        assert!(failure(&server, link).1.contains("credentials go to no other host"), "{link}");
    }
    assert!(failure(&server, &format!("{}/next", server.url)).1.contains("HTTP 307"));
    assert_eq!((server.requests().len(), other.requests().len()), (2, 0));
}

#[test]
fn a_reply_is_bounded_unless_it_is_streamed() {
    let server = Server::script([Response::new(200, [b'x'; 2000])]);
    let (service, stop) = (service(&server, Duration::MAX).limit_bytes(1000), StopSignal::default());
    assert!(get_root(&service, &stop).err().unwrap().to_string().contains("limit of 1000 bytes"));
    let (_, body) = service.open(&Request::get("/"), &stop).ok().unwrap();
    assert_eq!(std::io::read_to_string(body).unwrap().len(), 2000);
}

#[test]
fn an_endpoint_is_a_bare_url() {
    for url in
        ["localhost", "ftp://localhost", "http://ann:pw@localhost", "http://localhost:99999", "http://h/?a"]
    {
        assert_eq!(Service::new(url, None, Anonymous).err().unwrap().kind(), FaultKind::Config, "{url}");
    }
    assert_eq!(Service::new("http://[::1]:9/a/", None, Anonymous).unwrap().endpoint.to_string(), "[::1]:9");
}

#[test]
fn paging_ends_at_an_empty_token_and_refuses_a_circle() {
    let follow = |tokens: &[&str]| {
        let (mut tokens, mut sent) = (tokens.iter(), String::new());
        let result = each_page(|token| {
            sent += token.unwrap_or("-");
            Ok(tokens.next().map(|token| (*token).to_owned()))
        });
        (sent, result.is_ok())
    };
    assert_eq!(follow(&["a", "b", "", "c"]), ("-ab".to_owned(), true));
    assert_eq!(follow(&["a", "b", "a", "c"]), ("-ab".to_owned(), false));
}

#[test]
fn backoff_grows_to_a_limit() {
    assert!(backoff(1) <= Duration::from_millis(200) && backoff(4) >= Duration::from_millis(800));
    assert!((15..=30).contains(&backoff(u32::MAX).as_secs()));
}
