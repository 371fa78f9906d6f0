//! The watch of a node's pods, against a server whose every answer the test chooses.

use std::fs;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::task::Waker;
use std::time::Duration;

use fishweir_connectors::kubernetes::{ApiServer, PodWatch};
use fishweir_connectors::{Endpoint, SecretSource};
use fishweir_files::PodSource;
use fishweir_test_support::http::{Request, Response, Server};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

struct Rig {
    watch: PodWatch,
    token: NamedTempFile,
    requests: Receiver<Request>,
    responses: Sender<Response>,
}

impl Rig {
    fn start() -> Self {
        let ((asked, requests), (responses, answers)) = (channel(), channel());
        let answers = Mutex::new(answers);
        let server = Server::start_unrecorded(move |request| {
            let _ = asked.send(request.clone());
            answers.lock().recv().unwrap_or_else(|_| Response::hang_up())
        });
        let token = NamedTempFile::new().unwrap();
        fs::write(&token, "first\n").unwrap();
        let mut api = ApiServer::new(Endpoint::new("127.0.0.1", server.port));
        api.token = Some(SecretSource::File(token.path().to_owned()));
        let watch = PodWatch::new(api).unwrap().start_wait(Duration::ZERO);
        watch.start("node-1", Waker::noop());
        Self { watch, token, requests, responses }
    }

    /// Waits for the next request, which shows that the last answer has been dealt with.
    fn request(&self) -> Request {
        self.requests.recv_timeout(Duration::from_mins(1)).unwrap()
    }

    /// Answers the request that waits, and returns the next.
    fn answer(&self, response: Response) -> Request {
        self.responses.send(response).unwrap();
        self.request()
    }

    fn has_ended(&self, uid: &str) -> Option<bool> {
        self.watch.pod(uid).map(|pod| pod.has_ended)
    }

    fn notices(&self) -> Vec<String> {
        let mut notices = Vec::new();
        self.watch.poll(&mut notices);
        notices.into_iter().map(|notice| notice.message).collect()
    }
}

fn pod(uid: &str, version: u32) -> Value {
    json!({ "metadata": { "uid": uid, "name": uid, "namespace": "shop", "resourceVersion": version.to_string() } })
}

fn list(version: u32, items: &[Value]) -> Response {
    Response::json(200, json!({ "metadata": { "resourceVersion": version.to_string() }, "items": items }))
}

fn events(events: &[(&str, Value)]) -> Response {
    let lines =
        events.iter().map(|(name, object)| format!("{}\n", json!({ "type": name, "object": object })));
    Response::new(200, lines.collect::<String>())
}

/// Whether it is a watch, and its version.
fn asked(request: &Request) -> (bool, String) {
    assert_eq!(request.query("fieldSelector").unwrap(), "spec.nodeName=node-1");
    (request.query("watch").is_some(), request.query("resourceVersion").unwrap())
}

#[test]
fn a_watch_resumes_from_its_bookmark_and_lists_again_when_that_has_expired() {
    let rig = Rig::start();
    assert_eq!(asked(&rig.request()), (false, "0".into()));
    assert_eq!(asked(&rig.answer(list(7, &[pod("a", 3), pod("b", 5), pod("c", 6)]))), (true, "7".into()));

    let (mut finished, mut mirror) = (pod("a", 8), pod("mirror", 9));
    let containers = json!([
        { "name": "web", "restartCount": 2, "state": { "terminated": { "exitCode": 0 } } },
        { "name": "proxy", "restartCount": 0, "state": { "running": {} } },
    ]);
    finished["status"] = json!({ "phase": "Succeeded", "containerStatuses": containers });
    mirror["metadata"]["annotations"] = json!({ "kubernetes.io/config.mirror": "static" });
    let bookmark = json!({ "metadata": { "resourceVersion": "42" } });
    let changes =
        [("MODIFIED", finished), ("ADDED", mirror), ("DELETED", pod("b", 10)), ("BOOKMARK", bookmark)];
    assert_eq!(asked(&rig.answer(events(&changes))), (true, "42".into()));
    let states = ["a", "b", "c", "static", "mirror", ""].map(|uid| rig.has_ended(uid));
    assert_eq!(states, [Some(true), Some(true), Some(false), Some(false), None, None]);
    assert_eq!(rig.watch.pod("a").unwrap().terminated, [("web".to_owned(), 2)].into());

    // The server says so either in the stream or with the status.
    for expired in [events(&[("ERROR", json!({ "kind": "Status", "code": 410 }))]), Response::new(410, "")] {
        assert_eq!(asked(&rig.answer(expired)), (false, "0".into()));
        assert_eq!(asked(&rig.answer(list(90, &[pod("d", 80)]))), (true, "90".into()));
    }
    assert_eq!(["c", "d"].map(|uid| rig.has_ended(uid)), [Some(true), Some(false)]);
    assert_eq!(rig.notices(), [""; 0]);
}

#[test]
fn a_failure_is_reported_once_and_the_next_token_is_taken_up() {
    let rig = Rig::start();
    rig.request();
    rig.answer(list(7, &[pod("a", 3)]));
    assert_eq!(rig.answer(Response::new(401, "first")).header("authorization"), "Bearer first");
    fs::write(&rig.token, "second").unwrap();
    assert_eq!(rig.answer(Response::new(401, "first")).header("authorization"), "Bearer second");
    assert_eq!(rig.has_ended("a"), Some(false));
    rig.answer(list(8, &[pod("a", 3)]));
    rig.answer(events(&[]));
    let notices = rig.notices();
    assert!(notices[0].starts_with("it answered 401") && !notices[0].contains("first"), "{notices:?}");
    assert_eq!(notices[1..], ["its pods are watched again"]);
}

#[test]
fn what_would_leave_lines_without_labels_gets_a_notice() {
    let rig = Rig::start();
    rig.request();
    rig.answer(list(7, &[]));
    let mut crowded = pod("a", 8);
    crowded["metadata"]["labels"] = (0..200).map(|number| (format!("label-{number}"), "x")).collect();
    rig.answer(events(&[("ADDED", crowded)]));
    rig.answer(Response::new(200, "<html>\n"));
    assert_eq!(rig.watch.pod("a").unwrap().labels.len(), 128);
    let (notices, words) =
        (rig.notices(), ["no pods on a node called \"node-1\"", "first 128", "not that of"]);
    assert!(
        notices.len() == 3 && notices.iter().zip(words).all(|(it, words)| it.contains(words)),
        "{notices:?}"
    );
}
