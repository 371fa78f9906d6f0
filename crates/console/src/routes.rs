//! Which request gets which answer.

use std::path::PathBuf;

use fishweir_engine::SafeguardStatus;
use fishweir_store::StateReader;
use hyper::header::CONTENT_TYPE;
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::api::{Parameters, feeds, jobs, offsets, overview};
use crate::guard::Guard;
use crate::rates::Rates;
use crate::reply::{self, Refusal, Reply};
use crate::{assets, metrics};

const HEALTH: &str = "/healthz";

pub(crate) struct Routes {
    pub(crate) state_dir: PathBuf,
    pub(crate) rates: Rates,
    guard: Guard,
}

impl Routes {
    pub(crate) fn new(state_dir: PathBuf, guard: Guard) -> Self {
        Self { state_dir, rates: Rates::default(), guard }
    }

    /// Checks a request before its body is read, and answers it if it is for a page.
    pub(crate) fn admit(&self, head: &Parts) -> Result<Option<Reply>, Refusal> {
        self.guard.check_site(&head.headers)?;
        match assets::find(head.uri.path()) {
            Some((kind, text)) if is_read(head) => Ok(Some(reply::content(kind, text))),
            _ if head.uri.path() == HEALTH => Ok(None),
            _ => self.guard.check_token(&head.headers).map(|()| None),
        }
    }

    /// Answers a request that has been admitted. It may block.
    pub(crate) fn answer(&self, head: &Parts, body: &[u8]) -> Result<Reply, Refusal> {
        let dir = self.state_dir.as_path();
        let query = || only(is_read(head), "GET").map(|()| Parameters::of(head.uri.query()));
        match head.uri.path() {
            HEALTH => query().and_then(|_| self.health()),
            "/metrics" => query().and_then(|_| metrics::render(dir)),
            "/api/overview" => query().and_then(|_| overview::show(dir, &self.rates)),
            "/api/offsets" => offsets::list(dir, query()?),
            "/api/offsets/clear" => offsets::clear(dir, &posted(head, body)?),
            "/api/offsets/reset" => offsets::reset(dir, &posted(head, body)?),
            "/api/feeds" => feeds::list(dir, query()?),
            "/api/feed" => feeds::show(dir, query()?),
            "/api/feed/ack" => feeds::ack(dir, posted(head, body)?),
            "/api/feed/unack" => feeds::unack(dir, &posted(head, body)?),
            "/api/jobs" => jobs::list(dir, query()?),
            "/api/job" => jobs::show(dir, query()?),
            "/api/jobs/run" => jobs::run(dir, &posted(head, body)?),
            _ => Err(Refusal::new(StatusCode::NOT_FOUND, "there is nothing at this path")),
        }
    }

    /// Anyone may ask, so it does not say where the state is or what is wrong with it.
    fn health(&self) -> Result<Reply, Refusal> {
        let unhealthy = |why| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, why);
        let read = |state: StateReader| {
            state.marks().and(SafeguardStatus::read(&state)).map(|it| (it, state.is_running()))
        };
        let (safeguards, running) = StateReader::open(&self.state_dir)
            .and_then(read)
            .map_err(|_| unhealthy("the state cannot be read"))?;
        if safeguards.as_ref().and_then(SafeguardStatus::store_shortage).is_some() {
            return Err(unhealthy("the store is full"));
        }
        reply::json(&json!({ "status": "ok", "running": running }))
    }
}

fn is_read(head: &Parts) -> bool {
    head.method == Method::GET || head.method == Method::HEAD
}

fn only(is_right: bool, method: &str) -> Result<(), Refusal> {
    if is_right { Ok(()) } else { Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, format!("use {method}"))) }
}

fn posted<T: DeserializeOwned>(head: &Parts, body: &[u8]) -> Result<T, Refusal> {
    only(head.method == Method::POST, "POST")?;
    // No form can send this type, so even a browser that leaves out `Origin` cannot be tricked into a change.
    let kind = head.headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.split(';').next());
    if !kind.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("application/json")) {
        return Err(Refusal::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "send `Content-Type: application/json`",
        ));
    }
    serde_json::from_slice(body).map_err(|error| Refusal::bad(format!("the body: {error}")))
}
