//! Serves an [`Api`] on one connection. A request is answered only once its events are committed.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::{Now, Receipt, Verdict};
use http_body_util::combinators::WithTrailers;
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::service::service_fn;
use hyper::{HeaderMap, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::listener::EVICTION_IDLE_TIME;
use super::{Phase, Shared, body};
use crate::memory::Reservation;
use crate::queue::{EntryId, Sender};
use crate::wire::grpc;
use crate::wire::http::{Api, BodyDecoder, RETRY_AFTER_S, Refusal, Reply, Request};

/// The most that a request's line and headers may take, and that is read at a time.
const BUFFER_BYTES: usize = 16 << 10;
/// The most requests that one HTTP/2 connection has under way, and how much of their bodies may wait to be read.
const MAX_STREAMS: u32 = 100;
const WINDOW_BYTES: u32 = 1 << 20;
/// How long a request waits for its commit once the pipeline has taken some of its events.
const COMMIT_TIME: Duration = Duration::from_secs(120);
/// Health checks fail for this long after a request was refused for want of room.
const UNHEALTHY_TIME: Duration = Duration::from_secs(5);

/// What the requests of one connection share. Over HTTP/2 each is a task of its own.
struct Client {
    api: Arc<dyn Api>,
    peer: String,
    shared: Arc<Shared>,
    used_at: Mutex<Instant>,
}

type ResponseBody =
    Either<Full<Bytes>, WithTrailers<Full<Bytes>, Ready<Option<Result<HeaderMap, Infallible>>>>>;

pub(super) async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    api: &Arc<dyn Api>,
    peer: &str,
    shared: &Arc<Shared>,
) {
    let used_at = Mutex::new(Instant::now());
    let client =
        &Arc::new(Client { api: api.clone(), peer: peer.to_owned(), shared: shared.clone(), used_at });
    let service = service_fn(|request| client.clone().respond(request));
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(shared.idle_timeout)
        .max_buf_size(BUFFER_BYTES)
        .half_close(true);
    builder
        .http2()
        .timer(TokioTimer::new())
        .max_header_list_size(BUFFER_BYTES as u32)
        .max_concurrent_streams(MAX_STREAMS)
        .initial_connection_window_size(WINDOW_BYTES);
    let builder = if api.speaks_http2() { builder } else { builder.http1_only() };
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    let must_evict = async {
        loop {
            shared.reaches_limit().await;
            let due = *client.used_at.lock() + EVICTION_IDLE_TIME;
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
        // Only HTTP/1 has a timeout of its own.
        () = client.becomes_idle(), if api.speaks_http2() => {}
    }
    connection.as_mut().graceful_shutdown();
    // Without a timeout, a client that has sent only part of a request's head would keep its connection.
    let _ = timeout(EVICTION_IDLE_TIME, connection).await;
}

impl Client {
    async fn respond(
        self: Arc<Self>,
        request: hyper::Request<Incoming>,
    ) -> Result<Response<ResponseBody>, Infallible> {
        let Self { api, peer, shared, used_at } = &*self;
        *used_at.lock() = Instant::now();
        let (head, mut body) = request.into_parts();
        let reply = answer(&head, &mut body, &**api, peer, shared).await;
        if !body.is_end_stream() && !reply.status.is_success() {
            body::discard(&mut body).await;
        }
        *used_at.lock() = Instant::now();
        let is_grpc = reply.content_type == grpc::CONTENT_TYPE;
        match reply.notice {
            Some(notice) if is_grpc => {
                shared.notice(format_args!(
                    "answered {peer} with {:?}: {notice}",
                    grpc::Code::of(reply.status)
                ));
            }
            Some(notice) => {
                shared.notice(format_args!("answered {peer} with {}: {notice}", reply.status.as_u16()))
            }
            None => {}
        }
        Ok(if is_grpc { grpc_response(&reply) } else { response(reply) })
    }

    async fn becomes_idle(self: &Arc<Self>) {
        loop {
            // Each request that is under way holds a reference.
            let since = if Arc::strong_count(self) > 1 { Instant::now() } else { *self.used_at.lock() };
            if since.elapsed() >= self.shared.idle_timeout {
                break;
            }
            sleep_until(since + self.shared.idle_timeout).await;
        }
    }
}

fn response(reply: Reply) -> Response<ResponseBody> {
    let mut response = Response::new(Either::Left(Full::new(reply.body.into())));
    *response.status_mut() = reply.status;
    let is_temporary =
        matches!(reply.status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS);
    let headers = [
        (header::CONTENT_TYPE, Some(HeaderValue::from_static(reply.content_type))),
        (header::X_CONTENT_TYPE_OPTIONS, Some(HeaderValue::from_static("nosniff"))),
        (header::ALLOW, reply.allow.map(HeaderValue::from_static)),
        (header::RETRY_AFTER, is_temporary.then(|| RETRY_AFTER_S.into())),
    ];
    response.headers_mut().extend(headers.into_iter().filter_map(|(name, value)| Some((name, value?))));
    response
}

/// HTTP's status is always 200. A failure has no message, and so its trailers go with the headers.
fn grpc_response(reply: &Reply) -> Response<ResponseBody> {
    let trailers = grpc::trailers(reply);
    let (mut headers, body) = if reply.status.is_success() {
        let message = Full::new(grpc::framed(&reply.body).into());
        (HeaderMap::new(), Either::Right(message.with_trailers(ready(Some(Ok(trailers))))))
    } else {
        (trailers, Either::Left(Full::default()))
    };
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(grpc::CONTENT_TYPE));
    headers.insert("grpc-accept-encoding", HeaderValue::from_static("gzip"));
    let mut response = Response::new(body);
    *response.headers_mut() = headers;
    response
}

async fn answer(head: &Parts, body: &mut Incoming, api: &dyn Api, peer: &str, shared: &Shared) -> Reply {
    let monotonic = Now::system().monotonic;
    let is_behind = shared.refused_at.lock().is_some_and(|at| at.elapsed() < UNHEALTHY_TIME);
    let unhealthy = shared.is_stopping().then_some(Refusal::Stopping).or(is_behind.then_some(Refusal::Busy));
    let request = Request { head, peer, unhealthy, monotonic };
    let mut decoder = match api.route(&request) {
        Ok(decoder) => decoder,
        Err(reply) => return reply,
    };
    let mut reservation = shared.memory.reservation();
    let stored = match body::read(&head.headers, decoder.is_grpc(), body, &mut reservation, shared).await {
        Ok(bytes) => store(bytes, reservation, &mut *decoder, peer, shared).await,
        Err(refusal) => Err(refusal),
    };
    stored.map_or_else(|refusal| api.refuse(&request, refusal), |()| decoder.reply())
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
