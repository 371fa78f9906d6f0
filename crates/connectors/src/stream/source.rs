//! The source that every streaming service is read through.

use std::sync::Arc;
use std::thread;

use fishweir_event::source::{Flow, Mode, Start, Turn};
use fishweir_event::{Decoding, Fault, Labels, Metadata, Source};

use super::{Gatherer, Handover};

/// When a [`StreamSource`] tells its service that it is done with a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CommitAfter {
    /// Once it is committed here and every destination has it. This machine can then be lost with its disk.
    /// While a destination is down, reading pauses after 64 MiB and the backlog stays with the service.
    #[default]
    Delivery,
    /// Once it is committed here, perhaps only to the queue. A reader that dies must come back to deliver that.
    Store,
}

/// What a service's threads are given.
pub(crate) struct Link {
    pub(crate) mode: Mode,
    pub(crate) handover: Arc<Handover>,
    name: String,
    labels: Arc<Metadata>,
    decoding: Decoding,
}

impl Link {
    pub(crate) fn gatherer(&self) -> Result<Gatherer, Fault> {
        Gatherer::new(&self.name, self.labels.clone(), &self.decoding, self.handover.clone())
    }
}

/// Reads until it is done or reading is over, and acknowledges what is safe.
type Work = Box<dyn FnOnce() -> Result<(), Fault> + Send>;
type Prepare = Box<dyn Fn(Link, &Start) -> Result<Work, Fault> + Send>;

/// Reads a topic, a subscription or a stream, on threads of its own. Each service's settings have a `source`
/// method that makes one.
///
/// A message is one event, dated by its text or else by the service, and has the same id each time that it is
/// read. It is acknowledged only once it is safe: see [`CommitAfter`].
pub struct StreamSource {
    name: String,
    labels: Metadata,
    decoding: Decoding,
    commit_after: CommitAfter,
    prepare: Prepare,
    handover: Option<Arc<Handover>>,
}

impl StreamSource {
    /// `prepare` runs when the source is opened, and what it gives runs on a thread.
    pub(crate) fn new<W: FnOnce() -> Result<(), Fault> + Send + 'static>(
        name: String,
        labels: Metadata,
        prepare: impl Fn(Link, &Start) -> Result<W, Fault> + Send + 'static,
    ) -> Self {
        let (decoding, commit_after, handover) = Default::default();
        let prepare: Prepare = Box::new(move |link, start| Ok(Box::new(prepare(link, start)?)));
        Self { name, labels, decoding, commit_after, prepare, handover }
    }

    /// Gives it another name, in the ledger and for its saved state.
    #[must_use]
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Sets the labels of messages that bring none. By default there is no host, and the sourcetype is the name of
    /// what is read.
    #[must_use]
    pub fn labels(mut self, labels: Labels) -> Self {
        self.labels = labels.applied_to(self.labels.clone());
        self
    }

    /// Sets the time format and zone, the parser and the rules. A message is never split, joined or converted.
    #[must_use]
    pub fn decoding(mut self, decoding: Decoding) -> Self {
        self.decoding = decoding;
        self
    }

    /// Sets when messages are acknowledged.
    #[must_use]
    pub fn commit_after(mut self, commit_after: CommitAfter) -> Self {
        self.commit_after = commit_after;
        self
    }
}

impl Source for StreamSource {
    fn name(&self) -> &str {
        &self.name
    }

    fn open(&mut self, start: Start) -> Result<(), Fault> {
        let handover = Arc::new(Handover::new(start.waker.clone(), start.mode));
        let link = Link {
            mode: start.mode,
            handover: handover.clone(),
            name: self.name.clone(),
            labels: Arc::new(self.labels.clone()),
            decoding: self.decoding.clone(),
        };
        // Settings that cannot be used keep the pipeline from starting.
        link.gatherer()?;
        let work = (self.prepare)(link, &start)?;
        self.handover = Some(handover.clone());
        thread::Builder::new().name("stream".into()).spawn(move || {
            handover.attempt(work);
            handover.end();
        })?;
        Ok(())
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        let Some(handover) = &self.handover else { return Ok(Flow::Done) };
        handover.poll(turn, self.commit_after == CommitAfter::Delivery)
    }
}

/// The threads are left to end by themselves, since a server that is out of reach can hold one for a minute.
impl Drop for StreamSource {
    fn drop(&mut self) {
        self.handover.iter().for_each(|handover| handover.stop());
    }
}
