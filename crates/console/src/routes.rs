//! Routes each request to its handler.

use std::path::PathBuf;

use hyper::header::CONTENT_TYPE;
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use serde::de::DeserializeOwned;

use crate::access::AccessControl;
use crate::api::{Parameters, feeds, handlers, jobs, offsets, overview};
use crate::rates::Rates;
use crate::reply::{self, HttpError, Reply};
use crate::{assets, health, metrics};

const HEALTH: &str = "/healthz";

pub(crate) struct Routes {
    pub(crate) state_dir: PathBuf,
    pub(crate) rates: Rates,
    access: AccessControl,
}

impl Routes {
    pub(crate) fn new(state_dir: PathBuf, access: AccessControl) -> Self {
        Self { state_dir, rates: Rates::default(), access }
    }

    /// Checks access before the body is read. Returns the response if the request is for a static file.
    pub(crate) fn authorize(&self, head: &Parts) -> Result<Option<Reply>, HttpError> {
        self.access.check_site(&head.headers)?;
        match assets::find(head.uri.path()) {
            Some((kind, text)) if is_read(head) => Ok(Some(reply::content(kind, text))),
            _ if head.uri.path() == HEALTH => Ok(None),
            _ => self.access.check_token(&head.headers).map(|()| None),
        }
    }

    /// Handles a request that has passed [`authorize`](Self::authorize). It may block.
    pub(crate) fn handle(&self, head: &Parts, body: &[u8]) -> Result<Reply, HttpError> {
        if !is_read(head) {
            self.access.check_change(&head.headers)?;
        }
        let dir = self.state_dir.as_path();
        let query = || require_method(is_read(head), "GET").map(|()| Parameters::of(head.uri.query()));
        match head.uri.path() {
            HEALTH => query().and_then(|_| health::check(dir)),
            "/metrics" => query().and_then(|_| metrics::render(dir)),
            "/api/overview" => query().and_then(|_| overview::show(dir, &self.rates)),
            "/api/offsets" => offsets::list(dir, query()?),
            "/api/offsets/clear" => offsets::clear(dir, &json_body(head, body)?),
            "/api/offsets/reset" => offsets::reset(dir, &json_body(head, body)?),
            "/api/offsets/clear/preview" => offsets::preview_clear(dir, query()?),
            "/api/offsets/reset/preview" => offsets::preview_reset(dir, query()?),
            "/api/nodes/forget" => offsets::forget(dir, &json_body(head, body)?),
            "/api/feeds" => feeds::list(dir, query()?),
            "/api/feed" => feeds::show(dir, query()?),
            "/api/feed/ack" => feeds::ack(dir, json_body(head, body)?),
            "/api/feed/unack" => feeds::unack(dir, &json_body(head, body)?),
            "/api/handlers" => handlers::list(dir, query()?),
            "/api/jobs" => jobs::list(dir, query()?),
            "/api/job" => jobs::show(dir, query()?),
            "/api/jobs/run" => jobs::run(dir, &json_body(head, body)?),
            _ => Err(HttpError::new(StatusCode::NOT_FOUND, "there is nothing at this path")),
        }
    }
}

fn is_read(head: &Parts) -> bool {
    head.method == Method::GET || head.method == Method::HEAD
}

fn require_method(is_right: bool, method: &str) -> Result<(), HttpError> {
    if is_right {
        Ok(())
    } else {
        Err(HttpError::new(StatusCode::METHOD_NOT_ALLOWED, format!("use {method}")))
    }
}

fn json_body<T: DeserializeOwned>(head: &Parts, body: &[u8]) -> Result<T, HttpError> {
    require_method(head.method == Method::POST, "POST")?;
    // An HTML form cannot send this type, so a browser that omits `Origin` cannot be tricked either.
    let kind = head.headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.split(';').next());
    if !kind.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("application/json")) {
        let message = "send `Content-Type: application/json`";
        return Err(HttpError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    }
    serde_json::from_slice(body).map_err(|error| HttpError::bad_request(format!("the body: {error}")))
}
