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

use super::listener::EVICTION_IDLE_TIME;
use super::{Phase, Shared, body};
use crate::memory::Reservation;
use crate::queue::{EntryId, Sender};
use crate::wire::http::{Api, BodyDecoder, Refusal, Reply, Request};

/// The most that a request's line and headers may take, and that is read at a time.
const BUFFER_BYTES: usize = 16 << 10;
/// How long a request waits for its commit once the pipeline has taken some of its events.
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
        if let Some(notice) = reply.notice {
            shared.notice(format_args!("answered {peer} with {}: {notice}", reply.status.as_u16()));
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
    let must_evict = async {
        loop {
            shared.reaches_limit().await;
            let due = *used_at.lock() + EVICTION_IDLE_TIME;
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
        () = must_evict => {}
    }
    connection.as_mut().graceful_shutdown();
    // Without a timeout, a client that has sent only part of a request's head would keep its connection.
    let _ = timeout(EVICTION_IDLE_TIME, connection).await;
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
    let unhealthy = shared.is_stopping().then_some(Refusal::Stopping).or(is_behind.then_some(Refusal::Busy));
    let mut decoder = match api.route(&Request { head, peer, unhealthy, monotonic }) {
        Ok(decoder) => decoder,
        Err(reply) => return reply,
    };
    let mut reservation = shared.memory.reservation();
    let stored = match body::read(&head.headers, body, &mut reservation, shared).await {
        Ok(bytes) => store(bytes, reservation, &mut *decoder, peer, shared).await,
        Err(refusal) => Err(refusal),
    };
    stored.map_or_else(|refusal| api.refuse(refusal), |()| decoder.reply())
}

/// Decodes a body, and waits until its events are committed.
async fn store(
    bytes: Vec<u8>,
    reservation: Reservation<'_>,
    decoder: &mut dyn BodyDecoder,
    peer: &str,
    shared: &Shared,
) -> Result<(), Refusal> {
    if !decoder.has_events() {
        decoder.step(&bytes, &mut shared.slot().collector);
        return Ok(());
    }
    let deadline = Instant::now() + shared.limits.busy_timeout;
    let mut queued = QueuedRequest { ids: Vec::new(), shared };
    let (sender, (answer, verdict)) = (Sender::new(), oneshot::channel());
    let mut receipt = Some(Receipt::new(move |verdict| _ = answer.send(verdict)));
    while receipt.is_some() {
        queued.wait(shared.queue.room_for(&sender), deadline).await?;
        {
            let collector = &mut shared.slot().collector;
            let is_last = decoder.step(&bytes, collector);
            let collected = shared.queue.collect(collector);
            if queued.ids.is_empty() {
                // If a client's requests all took turns, each would be begun and none could be refused.
                sender.identify((peer, collected.batch.runs().next().map(|(run, _)| &run.metadata)));
            }
            queued.ids.extend(shared.queue.push(collected, receipt.take_if(|_| is_last), &sender));
        }
        if receipt.is_some() {
            tokio::task::yield_now().await;
        }
    }
    drop((bytes, reservation));
    match queued.wait(verdict, deadline).await? {
        Ok(Verdict::Committed) => Ok(()),
        _ => Err(Refusal::Stopping),
    }
}

/// The entries that one request has in the queue.
struct QueuedRequest<'a> {
    ids: Vec<EntryId>,
    shared: &'a Shared,
}

impl QueuedRequest<'_> {
    /// Waits for `future`. At `deadline` the request is withdrawn and refused, unless the pipeline has taken
    /// some of its events. Then it waits longer, because the sender's retry would duplicate those events.
    async fn wait<T>(&self, future: impl Future<Output = T>, deadline: Instant) -> Result<T, Refusal> {
        let mut future = pin!(future);
        if let Ok(outcome) = timeout_at(deadline, &mut future).await {
            return Ok(outcome);
        }
        if !self.shared.queue.withdraw(&self.ids)
            && let Ok(outcome) = timeout(COMMIT_TIME, future).await
        {
            return Ok(outcome);
        }
        *self.shared.refused_at.lock() = Some(Instant::now());
        Err(Refusal::Busy)
    }
}
