//! Accepts and serves connections. Handlers read the state, so they run on blocking threads.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{self, Runtime};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::rates::SAMPLE_INTERVAL;
use crate::reply::{HttpError, Reply};
use crate::routes::Routes;

/// Further connections wait in the listener's backlog.
const MAX_CONNECTIONS: usize = 256;
/// The most requests that read the state at once, so that the console cannot crowd the pipeline out.
const WORKERS: usize = 2;
const HEAD_LIMIT_BYTES: usize = 64 << 10;
const BODY_LIMIT_BYTES: usize = 64 << 10;
/// The time allowed for a request's head, and again for its body. It also closes an idle connection.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// After this a connection accepts no more requests, and has [`READ_TIMEOUT`] to finish its last response.
const CONNECTION_LIFE: Duration = Duration::from_secs(120);
/// Accepting fails when the process is out of descriptors, and would then spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Server {
    listener: TcpListener,
    runtime: Runtime,
    routes: Arc<Routes>,
}

impl Server {
    pub(crate) fn new(listener: std::net::TcpListener, routes: Routes) -> io::Result<Self> {
        let mut builder = runtime::Builder::new_current_thread();
        let runtime =
            builder.enable_all().max_blocking_threads(WORKERS).thread_name("weir-console").build()?;
        listener.set_nonblocking(true)?;
        let listener = {
            let _inside = runtime.enter();
            TcpListener::from_std(listener)?
        };
        Ok(Self { listener, runtime, routes: Arc::new(routes) })
    }

    /// Serves until the sender of `stopped` is dropped.
    pub(crate) fn run(self, stopped: oneshot::Receiver<()>) {
        self.runtime.spawn(accept(self.listener, self.routes.clone()));
        self.runtime.spawn(sample(self.routes));
        let _ = self.runtime.block_on(stopped);
        self.runtime.shutdown_timeout(STOP_TIMEOUT);
    }
}

async fn sample(routes: Arc<Routes>) {
    loop {
        let routes = routes.clone();
        let _ = spawn_blocking(move || routes.rates.sample(&routes.state_dir)).await;
        sleep(SAMPLE_INTERVAL).await;
    }
}

async fn accept(listener: TcpListener, routes: Arc<Routes>) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let routes = routes.clone();
        tokio::spawn(async move {
            serve(stream, routes).await;
            drop(permit);
        });
    }
}

async fn serve(stream: TcpStream, routes: Arc<Routes>) {
    let _ = stream.set_nodelay(true);
    let service = service_fn(|request| {
        let routes = routes.clone();
        async move { Ok::<_, Infallible>(handle(request, routes).await.unwrap_or_else(HttpError::into_reply)) }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(READ_TIMEOUT).max_buf_size(HEAD_LIMIT_BYTES);
    builder.half_close(true);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    // Connection errors are ignored: they affect only that client, which sees them itself.
    if timeout(CONNECTION_LIFE, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(READ_TIMEOUT, connection).await;
    }
}

async fn handle(request: Request<Incoming>, routes: Arc<Routes>) -> Result<Reply, HttpError> {
    let (head, body) = request.into_parts();
    if let Some(asset) = routes.authorize(&head)? {
        return Ok(asset);
    }
    let body = timeout(READ_TIMEOUT, Limited::new(body, BODY_LIMIT_BYTES).collect()).await;
    let body = body.map_err(|_| HttpError::new(StatusCode::REQUEST_TIMEOUT, "the body took over 10 s"))?;
    let too_large =
        |_| HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, "the body is over 64 KiB, or cut short");
    let body = body.map_err(too_large)?.to_bytes();
    spawn_blocking(move || routes.handle(&head, &body)).await.map_err(HttpError::internal)?
}
