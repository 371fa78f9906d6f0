//! The threads and sockets behind a receiver.

mod body;
mod datagrams;
mod listener;
mod pacing;
mod requests;
mod stream;

use std::fmt::{self, Display};
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Waker;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fishweir_event::source::{Flow, Turn};
use fishweir_event::{Decoding, Fault, FaultKind, Metadata, Notice, NoticeKind, StreamId, Timestamp};
use fishweir_net::Tls;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use crate::budget::Budget;
use crate::inbox::Inbox;
use crate::wire::Collector;
use crate::{Limits, Port, Protocol, Token};
use datagrams::Datagrams;
use listener::Listener;
use pacing::Pacing;

/// The most threads that decode for one receiver. It takes half of the cores, up to this.
const MAX_WORKERS: usize = 4;
/// The most that one read takes.
const READ_BYTES: usize = 256 << 10;
/// How long senders are still read once the pipeline is stopping.
const DRAIN_TIME: Duration = Duration::from_secs(2);
/// When connections that are still open then are cut.
const STOP_TIME: Duration = Duration::from_secs(3);

/// All of a receiver's settings.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) protocol: Protocol,
    pub(crate) port: Port,
    pub(crate) tls: Option<Tls>,
    pub(crate) tokens: Vec<Token>,
    pub(crate) decoding: Decoding,
    pub(crate) labels: Metadata,
    pub(crate) limits: Limits,
}

/// What one thread needs to decode. Connections borrow it, and so keep no buffers of their own.
struct Workbench {
    collector: Collector,
    buffer: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    Running,
    Stopping,
    Gone,
}

/// What a receiver's connections share.
struct Shared {
    name: String,
    /// The source of syslog events, such as `tcp:514`.
    source: String,
    port: Port,
    limits: Limits,
    idle_timeout: Duration,
    inbox: Inbox,
    budget: Budget,
    workbenches: Vec<Mutex<Workbench>>,
    phase: watch::Sender<Phase>,
    /// Whether senders are waiting to be accepted.
    is_crowded: watch::Sender<bool>,
    pacing: Arc<Pacing>,
    /// When a request was last refused for want of room.
    refused_at: Mutex<Option<tokio::time::Instant>>,
}

impl Shared {
    /// A free workbench, set to the time now. It is never held across an await.
    fn workbench(&self) -> MutexGuard<'_, Workbench> {
        let free = self.workbenches.iter().find_map(Mutex::try_lock);
        let mut workbench = free.unwrap_or_else(|| self.workbenches[0].lock());
        workbench.collector.set_now(Timestamp::now());
        if let Some(note) = workbench.collector.take_note() {
            self.notice(note);
        }
        workbench
    }

    fn is_stopping(&self) -> bool {
        *self.phase.borrow() >= Phase::Stopping
    }

    async fn reaches(&self, phase: Phase) {
        let _ = self.phase.subscribe().wait_for(|now| *now >= phase).await;
    }

    async fn becomes_crowded(&self) {
        let _ = self.is_crowded.subscribe().wait_for(|is_crowded| *is_crowded).await;
    }

    fn notice(&self, message: impl Display) {
        self.inbox.notice(|| Notice::new(NoticeKind::Note, &self.name, message));
    }
}

pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

enum Socket {
    Stream(Listener),
    Datagrams(Datagrams),
}

impl Server {
    pub(crate) fn start(
        name: &str,
        plan: &Plan,
        waker: Waker,
        gather_delay: Duration,
    ) -> Result<Self, Fault> {
        let is_udp = plan.protocol == Protocol::SyslogUdp;
        let workers =
            if is_udp { 1 } else { thread::available_parallelism().map_or(1, |cores| cores.get() / 2) };
        let workers = workers.clamp(1, MAX_WORKERS);
        let pacing = Arc::new(Pacing::default());
        let for_workers = pacing.clone();
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(workers)
            .thread_name("fishweir-net")
            .on_thread_park(move || for_workers.pause())
            .enable_all()
            .build()?;
        let context = runtime.enter();
        let bound = if is_udp {
            Datagrams::bind(&plan.port).map(|(socket, address)| (Socket::Datagrams(socket), address))
        } else {
            Listener::bind(plan).map(|(socket, address)| (Socket::Stream(socket), address))
        };
        drop(context);
        match &bound {
            Ok((Socket::Datagrams(socket), _)) => pacing.allow(gather_delay.min(socket.safe_pause())),
            Ok(_) if plan.protocol == Protocol::SyslogTcp => pacing.allow(gather_delay),
            // Other senders wait for answers.
            _ => {}
        }
        // Dropping a runtime waits, which a caller inside another runtime may not do.
        let (socket, address, shared) = match bound.and_then(|(socket, address)| {
            Ok((socket, address, share(name, plan, address, workers, waker, pacing)?))
        }) {
            Ok(ready) => ready,
            Err(cause) => {
                runtime.shutdown_background();
                return Err(Fault::new(FaultKind::Fatal, format!("cannot listen: {cause}")));
            }
        };
        let (for_task, for_thread) = (shared.clone(), shared.clone());
        let serving = runtime.spawn(async move {
            match socket {
                Socket::Stream(listener) => listener.serve(for_task).await,
                Socket::Datagrams(datagrams) => datagrams.serve(&for_task).await,
            }
        });
        let thread = thread::Builder::new().name("fishweir-listen".to_owned()).spawn(move || {
            runtime.block_on(async {
                tokio::select! {
                    _ = serving => {}
                    () = for_thread.reaches(Phase::Gone) => {}
                }
            });
            drop(runtime);
            for_thread.inbox.close();
        })?;
        Ok(Self { address, shared, thread: Some(thread) })
    }

    pub(crate) fn hand_over(&self, turn: Turn<'_>) -> Flow {
        if turn.stopping && !self.shared.is_stopping() {
            self.shared.phase.send_replace(Phase::Stopping);
        }
        self.shared.inbox.hand_over(turn)
    }
}

fn share(
    name: &str,
    plan: &Plan,
    address: SocketAddr,
    workers: usize,
    waker: Waker,
    pacing: Arc<Pacing>,
) -> std::io::Result<Arc<Shared>> {
    // Positions start again in each run, so each run needs streams of its own for ids to differ.
    let run = StreamId::from_name(name)
        .derive(&Timestamp::now().as_nanos().to_le_bytes())
        .derive(&std::process::id().to_le_bytes());
    let workbench = |worker: usize| {
        let collector = Collector::new(&plan.decoding, &plan.labels, run.derive(&worker.to_le_bytes()));
        collector.map(|collector| Mutex::new(Workbench { collector, buffer: vec![0; READ_BYTES] }))
    };
    let usual_idle_s = if plan.protocol == Protocol::SyslogTcp { 86_400 } else { 600 };
    Ok(Arc::new(Shared {
        name: name.to_owned(),
        source: format!(
            "{}:{}",
            if plan.protocol == Protocol::SyslogUdp { "udp" } else { "tcp" },
            address.port()
        ),
        port: plan.port.clone(),
        limits: plan.limits.clone(),
        idle_timeout: plan.limits.idle_timeout.unwrap_or(Duration::from_secs(usual_idle_s)),
        inbox: Inbox::new(waker),
        budget: Budget::new(),
        workbenches: (0..workers).map(workbench).collect::<Result<_, _>>().map_err(std::io::Error::other)?,
        phase: watch::Sender::new(Phase::Running),
        is_crowded: watch::Sender::new(false),
        pacing,
        refused_at: Mutex::new(None),
    }))
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Server({})", self.address)
    }
}

/// The port, unless it is held, is free once this returns.
impl Drop for Server {
    fn drop(&mut self) {
        self.shared.phase.send_replace(Phase::Gone);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
