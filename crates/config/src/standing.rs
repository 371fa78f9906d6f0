//! What outlives a pipeline when another takes its place.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};

use fishweir_event::source::{Flow, Start, Turn};
use fishweir_event::{Fault, Source};
use fishweir_receivers::{Port, Receiver};
use parking_lot::Mutex;

use crate::ConfigError;
use crate::error::Invalid;

/// A pipeline's receivers, their ports and its standard input: all that has senders who would notice a
/// restart. [`Config::builder_after`](crate::Config::builder_after) makes one.
///
/// To replace a pipeline, make the next one's builder and `Standing` after this one, and then:
///
/// 1. call [`keep_for`](Self::keep_for), and shut the pipeline down;
/// 2. call the next one's [`listen`](Self::listen), spawn its builder, and call its [`settle`](Self::settle).
///
/// A source whose settings and secrets are the same goes on, with its connections and whatever it holds. A
/// receiver whose settings differ is replaced, on the same socket. Call [`close`](Self::close) before the
/// last shutdown.
#[derive(Clone, Default)]
pub struct Standing {
    sources: Vec<Arc<Lasting>>,
    ports: Vec<Port>,
    /// The fingerprint of the source that reads standard input.
    stdin: Option<u64>,
}

struct Lasting {
    name: String,
    /// Of its settings and secrets.
    fingerprint: u64,
    /// Whether it goes on when its pipeline stops.
    stays: AtomicBool,
    relay: Arc<Relay>,
    source: Mutex<(Box<dyn Source>, Phase)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    New,
    Open,
    Stopping,
    Done,
}

/// Wakes whichever pipeline has the source now.
#[derive(Default)]
struct Relay(Mutex<Option<Waker>>);

/// A lasting source, as one pipeline sees it.
pub(crate) struct Loan(Arc<Lasting>);

/// A [`Standing`] in the making.
pub(crate) struct Succession<'a> {
    previous: Option<&'a Standing>,
    next: Standing,
}

impl Standing {
    /// Has what `next` shares go on when the pipeline stops, and the rest end with it.
    pub fn keep_for(&self, next: &Self) {
        self.sources.iter().for_each(|source| source.stays.store(next.has(source), Ordering::SeqCst));
        self.ports.iter().filter(|port| !next.has_port(port)).for_each(Port::release);
    }

    /// Opens every port, so that one which is taken is found before any receiver has read anything.
    ///
    /// # Errors
    ///
    /// The first address that cannot be listened on.
    pub fn listen(&self) -> Result<(), ConfigError> {
        self.ports.iter().try_for_each(|port| {
            port.open().map_err(|error| ConfigError::at(port.address(), format!("cannot listen: {error}")))
        })
    }

    /// Has every source end with the pipeline again, and so hand over all that it holds.
    pub fn settle(&self) {
        self.sources.iter().for_each(|source| source.stays.store(false, Ordering::SeqCst));
    }

    /// Has every source and port end with the pipeline.
    pub fn close(&self) {
        self.keep_for(&Self::default());
    }

    fn has(&self, source: &Arc<Lasting>) -> bool {
        self.sources.iter().any(|own| Arc::ptr_eq(own, source))
    }

    fn has_port(&self, port: &Port) -> bool {
        self.ports.iter().any(|own| own.is(port))
    }
}

impl std::fmt::Debug for Standing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.sources.iter().map(|source| &source.name)).finish()
    }
}

fn fingerprint(settings: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    settings.hash(&mut hasher);
    hasher.finish()
}

impl<'a> Succession<'a> {
    pub(crate) fn after(previous: Option<&'a Standing>) -> Self {
        Self { previous, next: Standing::default() }
    }

    /// `secrets` are its tokens and the contents of its TLS files.
    pub(crate) fn receiver(&mut self, receiver: Receiver, secrets: &[Vec<u8>]) -> Loan {
        let fingerprint = fingerprint((format!("{receiver:?}"), secrets));
        let mut earlier = self.previous.iter().flat_map(|previous| &previous.ports);
        let earlier = earlier.find(|port| port.is_like(receiver.port()) && !self.next.has_port(port));
        let receiver = earlier.cloned().into_iter().fold(receiver, Receiver::on);
        receiver.port().hold();
        self.next.ports.push(receiver.port().clone());
        self.lend(receiver, fingerprint)
    }

    pub(crate) fn stdin(&mut self, stdin: impl Source, settings: impl std::fmt::Debug) -> Loan {
        let fingerprint = fingerprint(format!("{settings:?}"));
        self.next.stdin = Some(fingerprint);
        self.lend(stdin, fingerprint)
    }

    pub(crate) fn finish(self) -> Result<Standing, Invalid> {
        // A read of it cannot be interrupted, so a second reader would lose lines to the first.
        if self.previous.is_some_and(|previous| previous.stdin != self.next.stdin) {
            return Err(Invalid::new("adding, changing or removing standard input takes a restart"));
        }
        Ok(self.next)
    }

    fn lend(&mut self, source: impl Source, fingerprint: u64) -> Loan {
        let mut earlier = self.previous.iter().flat_map(|previous| &previous.sources);
        let earlier = earlier.find(|it| it.fingerprint == fingerprint && !self.next.has(it));
        let lasting = earlier.cloned().unwrap_or_else(|| {
            let (name, stays, relay) = (source.name().to_owned(), AtomicBool::new(false), Arc::default());
            let source = Mutex::new((Box::new(source) as Box<dyn Source>, Phase::New));
            Arc::new(Lasting { name, fingerprint, stays, relay, source })
        });
        self.next.sources.push(lasting.clone());
        Loan(lasting)
    }
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.0.lock().iter().for_each(Waker::wake_by_ref);
    }
}

impl Source for Loan {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn is_replayable(&self) -> bool {
        false
    }

    fn open(&mut self, mut start: Start) -> Result<(), Fault> {
        let (source, phase) = &mut *self.0.source.lock();
        let waker = std::mem::replace(&mut start.waker, self.0.relay.clone().into());
        *self.0.relay.0.lock() = Some(waker);
        if *phase == Phase::New {
            source.open(start)?;
            *phase = Phase::Open;
        }
        Ok(())
    }

    fn poll(&mut self, mut turn: Turn<'_>) -> Result<Flow, Fault> {
        let (source, phase) = &mut *self.0.source.lock();
        match *phase {
            Phase::Done => return Ok(Flow::Done),
            Phase::Open if turn.stopping && self.0.stays.load(Ordering::SeqCst) => return Ok(Flow::Done),
            Phase::Open if turn.stopping => *phase = Phase::Stopping,
            _ => {}
        }
        turn.stopping |= *phase == Phase::Stopping;
        let flow = source.poll(turn)?;
        if flow == Flow::Done {
            *phase = Phase::Done;
        }
        Ok(flow)
    }
}
