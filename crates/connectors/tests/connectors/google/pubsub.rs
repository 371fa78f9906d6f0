use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fishweir_connectors::StreamSource;
use fishweir_connectors::google::{Google, PubSub};
use fishweir_event::Timestamp;
use fishweir_test_support::eventually;
use fishweir_test_support::http::{Request, Response, Server};
use serde_json::{Value, json};

use super::{ACCOUNT, emulated, signed_in, token_endpoint};
use crate::fixture::{Fixture, numbers};
use crate::recorder::Recorder;

const NAME: &str = "projects/p/subscriptions/logs";
const SCOPE: &str = "https://www.googleapis.com/auth/pubsub";

#[derive(Default)]
struct State {
    messages: Vec<Value>,
    waiting: VecDeque<usize>,
    acknowledged: BTreeSet<usize>,
    extended: BTreeSet<usize>,
    /// The next calls of these methods get these statuses, and an empty object.
    statuses: Vec<(&'static str, u16)>,
    /// The next calls of these methods fail for these messages alone, as with exactly-once delivery.
    failures: Vec<(&'static str, usize, &'static str)>,
    /// Every pull finds a message that has just been published.
    is_busy: bool,
}

/// A subscription, written from the service's discovery document.
struct Subscription {
    server: Server,
    state: Arc<Mutex<State>>,
}

impl State {
    fn publish(&mut self, mut message: Value) {
        message["messageId"] = json!((1000 + self.messages.len()).to_string());
        message.as_object_mut().unwrap().entry("publishTime").or_insert(json!("2026-01-02T03:04:05.678Z"));
        self.waiting.push_back(self.messages.len());
        self.messages.push(message);
    }

    fn publish_texts(&mut self, texts: Vec<String>) {
        texts.into_iter().for_each(|text| self.publish(json!({ "data": STANDARD.encode(text) })));
    }

    fn answer(&mut self, request: &Request) -> Response {
        let (input, method) = (request.json(), request.path().strip_prefix(&format!("/v1/{NAME}:")).unwrap());
        if let Some(at) = self.statuses.iter().position(|failure| failure.0 == method) {
            return Response::json(self.statuses.remove(at).1, json!({}));
        } else if request.body.len() > 512_000 {
            return Response::json(400, json!({ "error": { "message": "the request is too large" } }));
        }
        let ids = input["ackIds"].as_array().into_iter().flatten();
        let ids = ids.map(|id| id.as_str().unwrap().trim_start_matches('-').parse::<usize>().unwrap());
        let (mut ids, mut reasons) = (Vec::from_iter(ids), serde_json::Map::new());
        self.failures.retain(|&(wanted, at, reason)| {
            let fails = wanted == method && ids.extract_if(.., |id| *id == at).count() > 0;
            reasons.extend(fails.then(|| (format!("{at:->600}"), reason.into())));
            !fails
        });
        match method {
            "acknowledge" => self.acknowledged.extend(ids),
            "modifyAckDeadline" if input["ackDeadlineSeconds"] == 0 => self.waiting.extend(ids),
            "modifyAckDeadline" => self.extended.extend(ids),
            _ if self.waiting.is_empty() && !self.is_busy => {}
            _ => {
                if self.is_busy {
                    self.publish(json!({ "data": "bmV3", "publishTime": Timestamp::now().to_string() }));
                }
                let count = self.waiting.len().min(input["maxMessages"].as_u64().unwrap() as usize);
                let received =
                    |at: usize| json!({ "ackId": format!("{at:->600}"), "message": self.messages[at] });
                let received: Value = self.waiting.drain(..count).map(received).collect();
                return Response::json(200, json!({ "receivedMessages": received }));
            }
        }
        let details = json!([{ "reason": "EXACTLY_ONCE_ACKID_FAILURE", "metadata": reasons }]);
        match reasons.is_empty() {
            true => Response::json(200, json!({})),
            false => {
                Response::json(400, json!({ "error": { "status": "INVALID_ARGUMENT", "details": details } }))
            }
        }
    }
}

impl Subscription {
    fn holding(texts: Vec<String>) -> Self {
        let state = Arc::<Mutex<State>>::default();
        state.lock().unwrap().publish_texts(texts);
        let served = state.clone();
        Self { server: Server::start(move |request| served.lock().unwrap().answer(request)), state }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn ingest(&self) -> Recorder {
        let recorder = Recorder::new();
        recorder.ingest(&Fixture::new(), source(emulated(&self.server))).unwrap();
        recorder
    }
}

fn source(google: Google) -> StreamSource {
    let mut settings = PubSub::new(google, NAME);
    settings.lull = Duration::from_secs(1);
    settings.source().unwrap()
}

#[test]
fn a_backlog_is_read_once_through_empty_replies_and_throttling_and_acknowledged_in_requests_that_fit() {
    let subscription = Subscription::holding(numbers(0..3500));
    let statuses = [("pull", 200), ("pull", 429), ("pull", 503), ("acknowledge", 429), ("acknowledge", 503)];
    subscription.state().statuses = [statuses, statuses].concat();
    let recorder = subscription.ingest();
    assert_eq!(BTreeSet::from_iter(recorder.texts()), BTreeSet::from_iter(numbers(0..3500)));
    assert_eq!((recorder.texts().len(), subscription.state().acknowledged.len()), (3500, 3500));
    assert!(subscription.server.requests().iter().all(|it| it.header("authorization").is_empty()));
}

#[test]
fn attributes_become_fields_and_stand_in_for_missing_data() {
    let subscription = Subscription::holding(Vec::new());
    subscription
        .state()
        .publish(json!({ "data": "aGk=", "attributes": { "kind": "a" }, "orderingKey": "k" }));
    subscription.state().publish(json!({ "attributes": { "kind": "b\"" } }));
    let shown = subscription.ingest().each(|it| {
        let fields = ["kind", "ordering_key"].map(|name| it.field(name).map_or("-".into(), |it| it.text()));
        format!(
            "{} {} {} {} {}",
            it.id().position,
            it.time(),
            it.metadata().source,
            fields.join(" "),
            it.text()
        )
    });
    let expected = [
        "1000 2026-01-02T03:04:05.678Z pubsub:p/logs a k hi",
        r#"1001 2026-01-02T03:04:05.678Z pubsub:p/logs b" - {"kind":"b\""}"#,
    ];
    assert_eq!(shown, expected);
}

#[test]
fn under_pressure_deadlines_are_extended_and_a_stop_gives_back_what_was_not_delivered() {
    let (subscription, recorder, fixture) =
        (Subscription::holding(numbers(0..1)), Recorder::down_after(1), Fixture::new());
    let pipeline = recorder.follow(&fixture, source(emulated(&subscription.server)));
    eventually(|| subscription.state().acknowledged.len() == 1);
    subscription.state().failures = vec![("modifyAckDeadline", 2, "TRANSIENT_FAILURE_OTHER")];
    subscription.state().publish_texts(numbers(1..4));
    eventually(|| subscription.state().extended.is_superset(&[1, 2, 3].into()));
    let _ = pipeline.shutdown();
    assert_eq!((recorder.texts(), subscription.state().acknowledged.len()), (numbers(0..1), 1));
    eventually(|| subscription.state().waiting.len() == 3);
    assert_eq!(subscription.ingest().texts(), numbers(1..4));
}

#[test]
fn a_run_to_the_end_ends_though_new_messages_keep_coming() {
    let subscription = Subscription::holding(numbers(0..2));
    subscription.state().is_busy = true;
    let texts = subscription.ingest().texts();
    assert!(numbers(0..2).iter().all(|old| texts.contains(old)));
    assert_eq!(subscription.state().acknowledged.len(), texts.len());
}

#[test]
fn an_acknowledgement_that_is_refused_for_good_is_noted_and_holds_nothing_up() {
    let subscription = Subscription::holding(numbers(0..1));
    subscription.state().statuses = vec![("acknowledge", 400)];
    assert!(subscription.ingest().notices()[0].starts_with("note: some messages will repeat"));
}

#[test]
fn a_key_is_exchanged_for_a_token_which_is_renewed_when_it_is_refused() {
    let (subscription, tokens, fixture, recorder) =
        (Subscription::holding(numbers(0..2)), token_endpoint(SCOPE), Fixture::new(), Recorder::new());
    subscription.state().statuses = vec![("acknowledge", 401)];
    recorder.ingest(&fixture, source(signed_in(&fixture, &subscription.server, &tokens, ACCOUNT))).unwrap();
    let sent: BTreeSet<_> =
        subscription.server.requests().iter().map(|it| it.header("authorization").to_owned()).collect();
    assert_eq!(sent, ["Bearer token-1", "Bearer token-2"].map(String::from).into());
    assert_eq!((recorder.texts(), subscription.state().acknowledged.len()), (numbers(0..2), 2));
}

#[test]
fn a_wrong_key_and_a_missing_permission_are_each_one_clear_error() {
    let (tokens, fixture) = (token_endpoint(SCOPE), Fixture::new());
    let denied =
        json!({ "error": { "code": 403, "status": "PERMISSION_DENIED", "message": "not for token-1" } });
    let service = Server::script([Response::json(403, denied)]);
    let error = |account| {
        Recorder::new()
            .ingest(&fixture, source(signed_in(&fixture, &service, &tokens, account)))
            .unwrap_err()
            .to_string()
    };
    let wrong = error("other@example.invalid");
    assert!(wrong.ends_with("key.json: OAuth token exchange rejected the source credential"), "{wrong}");
    assert!(service.requests().is_empty());
    let denied = error(ACCOUNT);
    assert!(denied.ends_with("HTTP 403: PERMISSION_DENIED: not for [secret]"), "{denied}");
}

#[test]
fn only_the_ids_whose_failure_is_transient_are_acknowledged_again() {
    let transient = ("acknowledge", 1, "TRANSIENT_FAILURE_UNORDERED_ACK_ID");
    let permanent = ("acknowledge", 2, "PERMANENT_FAILURE_INVALID_ACK_ID");
    for (failures, acknowledged, notes) in
        [([transient; 2], &[0, 1, 2][..], 0), ([transient, permanent], &[0, 1], 1)]
    {
        let subscription = Subscription::holding(numbers(0..3));
        subscription.state().failures = failures.into();
        assert_eq!(subscription.ingest().notices().len(), notes);
        assert!(subscription.state().acknowledged.iter().eq(acknowledged));
    }
}
