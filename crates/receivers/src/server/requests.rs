//! Serves an [`Api`] on one connection. A request is answered only once its events are committed.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use fishweir_event::{Now, Receipt, Verdict};
use http_body_util::Full;
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::listener::CROWDED_IDLE_TIME;
use super::{Phase, Shared, body};
use crate::budget::Lease;
use crate::inbox::Ticket;
use crate::wire::http::{Api, BodyDecoder, Refusal, Reply, Request};

/// The most that a request's line and headers may take, and that is read at a time.
const BUFFER_BYTES: usize = 16 << 10;
/// How long a request waits for a commit once the pipeline has begun on it.
const COMMIT_TIME: Duration = Duration::from_secs(120);
/// Health checks fail for this long after a request was refused for want of room.
const UNHEALTHY_TIME: Duration = Duration::from_secs(5);

pub(super) async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    api: &dyn Api,
    peer: &str,
    shared: &Shared,
) {
    let used_at = &Mutex::new(Instant::now());
    let service = service_fn(|request: hyper::Request<Incoming>| async move {
        *used_at.lock() = Instant::now();
        let (head, mut body) = request.into_parts();
        let reply = answer(&head, &mut body, api, peer, shared).await;
        if !body.is_end_stream() && !reply.status.is_success() {
            body::discard(&mut body).await;
        }
        if let Some(complaint) = reply.complaint {
            shared.notice(format_args!("answered {peer} with {}: {complaint}", reply.status.as_u16()));
        }
        Ok::<_, Infallible>(response(reply))
    });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(shared.idle_timeout)
        .max_buf_size(BUFFER_BYTES)
        .half_close(true);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    let must_make_way = async {
        loop {
            shared.becomes_crowded().await;
            let due = *used_at.lock() + CROWDED_IDLE_TIME;
            if Instant::now() >= due {
                break;
            }
            sleep_until(due).await;
        }
    };
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = shared.reaches(Phase::Stopping) => {}
        () = must_make_way => {}
    }
    connection.as_mut().graceful_shutdown();
    // One that has sent part of a request's head would otherwise keep its place.
    let _ = timeout(CROWDED_IDLE_TIME, connection).await;
}

fn response(reply: Reply) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(reply.body.into()));
    *response.status_mut() = reply.status;
    let is_temporary =
        matches!(reply.status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS);
    let headers = [
        (header::CONTENT_TYPE, Some("application/json; charset=UTF-8")),
        (header::X_CONTENT_TYPE_OPTIONS, Some("nosniff")),
        (header::ALLOW, reply.allow),
        (header::RETRY_AFTER, is_temporary.then_some("1")),
    ];
    let headers =
        headers.into_iter().filter_map(|(name, value)| Some((name, HeaderValue::from_static(value?))));
    response.headers_mut().extend(headers);
    response
}

async fn answer(head: &Parts, body: &mut Incoming, api: &dyn Api, peer: &str, shared: &Shared) -> Reply {
    let monotonic = Now::system().monotonic;
    let is_behind = shared.refused_at.lock().is_some_and(|at| at.elapsed() < UNHEALTHY_TIME);
    let trouble = shared.is_stopping().then_some(Refusal::Stopping).or(is_behind.then_some(Refusal::Busy));
    let mut decoder = match api.route(&Request { head, peer, trouble, monotonic }) {
        Ok(decoder) => decoder,
        Err(reply) => return reply,
    };
    let mut lease = shared.budget.lease();
    let stored = match body::read(&head.headers, body, &mut lease, shared).await {
        Ok(bytes) => store(bytes, lease, &mut *decoder, shared).await,
        Err(refusal) => Err(refusal),
    };
    stored.map_or_else(|refusal| api.refuse(refusal), |()| decoder.reply())
}

/// Decodes a body, and waits until its events are committed.
async fn store(
    bytes: Vec<u8>,
    lease: Lease<'_>,
    decoder: &mut dyn BodyDecoder,
    shared: &Shared,
) -> Result<(), Refusal> {
    if !decoder.has_events() {
        decoder.step(&bytes, &mut shared.workbench().collector);
        return Ok(());
    }
    let patience = Instant::now() + shared.limits.busy_timeout;
    let mut queued = Queued { tickets: Vec::new(), shared };
    let (sender, verdict) = oneshot::channel();
    let mut receipt = Some(Receipt::new(move |verdict| _ = sender.send(verdict)));
    while receipt.is_some() {
        queued.wait(shared.inbox.room(), patience).await?;
        {
            let collector = &mut shared.workbench().collector;
            let is_last = decoder.step(&bytes, collector);
            queued.tickets.extend(shared.inbox.submit(collector, receipt.take_if(|_| is_last)));
        }
        if receipt.is_some() {
            tokio::task::yield_now().await;
        }
    }
    drop((bytes, lease));
    match queued.wait(verdict, patience).await? {
        Ok(Verdict::Committed) => Ok(()),
        _ => Err(Refusal::Stopping),
    }
}

/// The loads that one request has in the queue.
struct Queued<'a> {
    tickets: Vec<Ticket>,
    shared: &'a Shared,
}

impl Queued<'_> {
    /// Waits for `future`. Once `patience` runs out the request is withdrawn and refused, unless the
    /// pipeline has begun on it: sending it again would then repeat events.
    async fn wait<T>(&self, future: impl Future<Output = T>, patience: Instant) -> Result<T, Refusal> {
        let mut future = pin!(future);
        if let Ok(outcome) = timeout_at(patience, &mut future).await {
            return Ok(outcome);
        }
        if !self.shared.inbox.withdraw(&self.tickets)
            && let Ok(outcome) = timeout(COMMIT_TIME, future).await
        {
            return Ok(outcome);
        }
        *self.shared.refused_at.lock() = Some(Instant::now());
        Err(Refusal::Busy)
    }
}
