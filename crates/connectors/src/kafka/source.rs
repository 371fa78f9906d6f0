//! A topic as a source, shared among the members of a consumer group.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use fishweir_event::source::{Flow, Start, Turn};
use fishweir_event::{Decoding, Fault, FaultKind, Metadata, Source};
use rdkafka::ClientConfig;

use super::Topic;
use super::handover::{Handover, Parcel};
use super::member::{Callbacks, Member};
use super::reader::Reader;
use super::topic::{misconfigured, unusable};

const PROPERTIES: [(&str, &str); 6] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    // Doubt repeats. What this passes over is reported as a gap.
    ("auto.offset.reset", "earliest"),
    ("enable.partition.eof", "true"),
    ("queued.max.messages.kbytes", "32768"),
    // The usual second would leave the pipeline idle each time the queue had filled.
    ("fetch.queue.backoff.ms", "10"),
];
/// A source that is stopping is polled without a pause.
const STOPPING_WAIT: Duration = Duration::from_millis(10);

/// When a [`KafkaSource`] tells the group that it is done with a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CommitAfter {
    /// Once it is committed here and every destination has it. A member can then be lost with its disk. While
    /// a destination is down, reading pauses after 64 MiB and the backlog stays in the topic.
    #[default]
    Delivery,
    /// Once it is committed here, perhaps only to the queue. A member that dies must come back to deliver that.
    Store,
}

/// Reads a topic as a member of a consumer group, from its beginning if the group is new.
///
/// Records from a [`KafkaSink`](super::KafkaSink) become the events that they were, ids included. Any other
/// record is one event, dated by its text or else by the record. Offsets that retention removes unread are
/// reported as lost. A run to the end reads what its partitions held when it got them.
pub struct KafkaSource {
    name: String,
    url: String,
    topic: String,
    config: ClientConfig,
    defaults: Metadata,
    decoding: Decoding,
    commit_after: CommitAfter,
    handover: Option<Arc<Handover>>,
}

impl KafkaSource {
    /// A source called `kafka://BROKERS/TOPIC`, in the consumer group `group`.
    ///
    /// # Errors
    ///
    /// [`FaultKind::Config`], if `group` is empty or a setting of `topic` cannot be used.
    pub fn new(topic: &Topic, group: &str) -> Result<Self, Fault> {
        if group.is_empty() {
            return Err(misconfigured("the group's name is empty"));
        }
        let config = topic.config(&[&PROPERTIES[..], &[("group.id", group)]].concat())?;
        let (decoding, commit_after, handover) = Default::default();
        let defaults = Metadata::new("", format!("kafka:{}", topic.name), &topic.name);
        let (name, url, topic) = (topic.url(), topic.url(), topic.name.clone());
        Ok(Self { name, url, topic, config, defaults, decoding, commit_after, handover })
    }

    /// Gives it another name in the ledger.
    #[must_use]
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// The labels of records that fishweir did not make: by default no host, and the topic as the sourcetype.
    /// Its fields go to every event.
    pub fn labels_mut(&mut self) -> &mut Metadata {
        &mut self.defaults
    }

    /// Sets the time format and zone, the parser and the rules. A record is never split, joined or converted.
    #[must_use]
    pub fn decoding(mut self, decoding: Decoding) -> Self {
        self.decoding = decoding;
        self
    }

    /// Sets when offsets are committed.
    #[must_use]
    pub fn commit_after(mut self, commit_after: CommitAfter) -> Self {
        self.commit_after = commit_after;
        self
    }
}

impl Source for KafkaSource {
    fn name(&self) -> &str {
        &self.name
    }

    fn open(&mut self, start: Start) -> Result<(), Fault> {
        let reader = Reader::new(&self.url, self.defaults.clone(), &self.decoding)?;
        let consumer = self.config.create_with_context(Callbacks::default()).map_err(unusable)?;
        let handover = self.handover.insert(Arc::new(Handover::new(start.waker))).clone();
        let member = Member::new(consumer, (self.name.clone(), self.topic.clone()), reader, handover.clone());
        thread::Builder::new().name("kafka".into()).spawn(move || {
            let end = catch_unwind(AssertUnwindSafe(|| member.run(start.mode)));
            let end = end.unwrap_or_else(|_| Err(Fault::new(FaultKind::Fatal, "the consumer panicked")));
            handover.announce(|desk| desk.end = Some(end));
        })?;
        Ok(())
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        let Some(handover) = &self.handover else { return Ok(Flow::Done) };
        if turn.stopping {
            handover.change(|desk| desk.is_stopping = true);
            handover.wait_until(STOPPING_WAIT, |desk| desk.end.is_some() || !desk.ready.is_empty());
        }
        handover.change(|desk| {
            if !turn.allowance.is_none()
                && let Some(Parcel { mut batch, changes, .. }) = desk.ready.pop_front()
            {
                batch.set_received(turn.batch.received());
                desk.keep_spare(std::mem::replace(turn.batch, batch));
                *turn.changes = changes;
                turn.changes.awaits_delivery = self.commit_after == CommitAfter::Delivery;
            }
            match (desk.end.take_if(|_| desk.ready.is_empty()), &desk.trouble) {
                (Some(Ok(())), _) if desk.is_broken && !turn.stopping => Err(Fault::new(
                    FaultKind::Fatal,
                    "a destination has ended, so no more offsets can be committed",
                )),
                (Some(end), _) => end.map(|()| Flow::Done),
                _ if turn.stopping || !desk.ready.is_empty() => Ok(Flow::More),
                (None, Some(trouble)) => Err(Fault::new(FaultKind::Temporary, trouble.clone())),
                (None, None) => Ok(Flow::Idle(Duration::MAX)),
            }
        })
    }
}

/// The thread is left to end by itself, since a cluster that is out of reach can hold it for a minute.
impl Drop for KafkaSource {
    fn drop(&mut self) {
        self.handover.iter().for_each(|handover| handover.change(|desk| desk.is_stopping = true));
    }
}
