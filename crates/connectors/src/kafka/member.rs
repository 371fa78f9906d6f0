//! The thread that is a member of the consumer group. It polls whatever the pipeline is doing.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use fishweir_event::source::Mode;
use fishweir_event::{Fault, FaultKind, NoticeKind, Timestamp};
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};

use super::gaps::Progress;
use super::reader::{Reader, SafeOffsets};
use super::topic::probe;
use crate::stream::{Desk, Handover};

const POLL_TIMEOUT: Duration = Duration::from_millis(100);
/// Pausing throws away what was fetched ahead, so a short wait for room is only waited out.
const PAUSE_AFTER: Duration = Duration::from_millis(500);
const COMMIT_INTERVAL: Duration = Duration::from_millis(500);
const QUERY_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a rebalance waits for what was read to be safe. The rest of the group waits too.
const REVOKE_TIMEOUT: Duration = Duration::from_secs(20);

enum Rebalance {
    Assign(TopicPartitionList),
    Revoke(TopicPartitionList),
}

/// Leaves each rebalance for the member's loop, which has the events in hand.
#[derive(Default)]
pub(super) struct Callbacks {
    rebalance: Mutex<Option<Rebalance>>,
    is_closing: AtomicBool,
    reason: Mutex<String>,
}

impl ClientContext for Callbacks {
    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, PartitionEOF};
        if !matches!(error.rdkafka_error_code(), Some(AllBrokersDown | PartitionEOF)) {
            reason.clone_into(&mut self.reason.lock());
        }
    }
}

impl ConsumerContext for Callbacks {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, code: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let is_assign = code == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        let rebalance =
            if is_assign { Rebalance::Assign(list.clone()) } else { Rebalance::Revoke(list.clone()) };
        if self.is_closing.load(Ordering::Relaxed) {
            let _ = rebalance.apply(consumer);
        } else {
            *self.rebalance.lock() = Some(rebalance);
        }
    }
}

impl Rebalance {
    fn apply(&self, consumer: &BaseConsumer<Callbacks>) -> KafkaResult<()> {
        match (self, consumer.rebalance_protocol()) {
            (Self::Assign(list), RebalanceProtocol::Cooperative) => consumer.incremental_assign(list),
            (Self::Revoke(list), RebalanceProtocol::Cooperative) => consumer.incremental_unassign(list),
            (Self::Assign(list), _) => consumer.assign(list),
            (Self::Revoke(_), _) => consumer.unassign(),
        }
    }
}

pub(super) struct Member {
    consumer: BaseConsumer<Callbacks>,
    topic: String,
    reader: Reader,
    handover: Arc<Handover>,
    /// Replaced at each revocation. A verdict from before one may be about a partition that is now another's.
    safe: SafeOffsets,
    partitions: BTreeMap<i32, Progress>,
    is_assigned: bool,
    is_paused: bool,
    /// A connection has failed, and the cluster has not answered since.
    is_in_doubt: bool,
}

impl Member {
    pub(super) fn new(
        consumer: BaseConsumer<Callbacks>,
        topic: String,
        reader: Reader,
        handover: Arc<Handover>,
    ) -> Self {
        let (safe, partitions, is_assigned, is_paused) = Default::default();
        Self {
            consumer,
            topic,
            reader,
            handover,
            safe,
            partitions,
            is_assigned,
            is_paused,
            is_in_doubt: true,
        }
    }

    /// Reads until it is done or told to stop, commits what is safe, and leaves the group.
    pub(super) fn run(mut self, mode: Mode) -> Result<(), Fault> {
        let outcome = self.consume(mode);
        self.look_for_gaps();
        self.hand_over();
        self.handover.settle(Duration::MAX);
        if let Err(error) = self.commit() {
            self.note(
                NoticeKind::Note,
                format!("the last offsets are not committed, so events will repeat: {error}"),
            );
            self.hand_over();
        }
        outcome.map_err(|error| Fault::new(FaultKind::Fatal, error.to_string()))
    }

    fn consume(&mut self, mode: Mode) -> KafkaResult<()> {
        self.consumer.subscribe(&[&self.topic])?;
        let mut committed_at = Instant::now();
        loop {
            let patience = if self.is_paused { Duration::ZERO } else { PAUSE_AFTER };
            let has_room = self.handover.wait_for_room(patience);
            let has_all = self.is_assigned && self.partitions.values().all(|it| it.has_met_end);
            if self.handover.is(Desk::is_over) || mode == Mode::ToEnd && has_all {
                return Ok(());
            }
            self.set_paused(!has_room)?;
            self.gather()?;
            self.hand_over();
            let rebalance = self.consumer.context().rebalance.lock().take();
            rebalance.map(|rebalance| self.rebalance(&rebalance)).transpose()?;
            if self.is_in_doubt {
                let failure = probe(self.consumer.client(), &self.topic).err();
                self.is_in_doubt = failure.is_some();
                self.set_trouble(failure);
            } else if committed_at.elapsed() >= COMMIT_INTERVAL {
                self.look_for_gaps();
                // What fails is tried again, and a failure only makes events repeat.
                let _ = self.commit();
                committed_at = Instant::now();
            }
        }
    }

    /// Polls until a parcel is full, or nothing more is at hand.
    fn gather(&mut self) -> KafkaResult<()> {
        use RDKafkaErrorCode::*;
        let (mut timeout, mut has_heard, now) = (POLL_TIMEOUT, false, Timestamp::now());
        while !self.reader.gatherer.is_full() {
            match self.consumer.poll(std::mem::take(&mut timeout)) {
                None => break,
                Some(Ok(record)) => {
                    let (partition, offset) = (record.partition(), record.offset());
                    if let Some(expected) = self.partitions.entry(partition).or_default().saw(offset) {
                        let message = format!(
                            "partition {partition} went back from offset {expected} to {offset}, as it does if \
                             the topic is made anew; events may repeat"
                        );
                        self.reader.gatherer.note(NoticeKind::Note, message);
                    }
                    self.reader.add(&record, now);
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    self.partitions.entry(partition).and_modify(|progress| progress.has_met_end = true);
                }
                Some(Err(KafkaError::MessageConsumption(code))) => {
                    match code {
                        AllBrokersDown
                        | BrokerTransportFailure
                        | Resolve
                        | Authentication
                        | SSL
                        | OperationTimedOut
                        | UnknownTopicOrPartition => self.is_in_doubt = true,
                        _ => self.set_trouble(Some(code)),
                    }
                    return Ok(());
                }
                Some(Err(error)) => return Err(error),
            }
            has_heard = true;
        }
        if has_heard && !self.is_in_doubt {
            self.set_trouble(None);
        }
        Ok(())
    }

    fn hand_over(&mut self) {
        self.reader.hand_over(&self.safe);
    }

    fn set_trouble(&self, code: Option<RDKafkaErrorCode>) {
        let trouble = code.map(|code| match self.consumer.context().reason.lock().as_str() {
            "" => code.to_string(),
            reason => format!("{code}: {reason}"),
        });
        self.handover.set_trouble(&self.topic, trouble);
    }

    fn set_paused(&mut self, is_paused: bool) -> KafkaResult<()> {
        if std::mem::replace(&mut self.is_paused, is_paused) == is_paused {
            return Ok(());
        }
        let all = self.consumer.assignment()?;
        if is_paused { self.consumer.pause(&all) } else { self.consumer.resume(&all) }
    }

    fn rebalance(&mut self, rebalance: &Rebalance) -> KafkaResult<()> {
        // A partition would stay paused when it came back.
        self.set_paused(false)?;
        self.is_assigned = matches!(rebalance, Rebalance::Assign(_));
        match rebalance {
            Rebalance::Assign(list) => {
                self.set_trouble(None);
                self.survey(list);
            }
            Rebalance::Revoke(list) => {
                self.look_for_gaps();
                self.hand_over();
                self.handover.settle(REVOKE_TIMEOUT);
                // The next owner reads again whatever this leaves uncommitted.
                let _ = self.commit();
                self.safe = SafeOffsets::default();
                list.elements().iter().for_each(|it| _ = self.partitions.remove(&it.partition()));
            }
        }
        rebalance.apply(&self.consumer)
    }

    /// Finds where the new partitions stand. Whatever it cannot learn, their records will show.
    fn survey(&mut self, list: &TopicPartitionList) {
        self.partitions.extend(list.elements().iter().map(|it| (it.partition(), Progress::default())));
        let Ok(committed) = self.consumer.committed_offsets(list.clone(), QUERY_TIMEOUT) else { return };
        for element in committed.elements() {
            let partition = element.partition();
            let Ok((low, high)) = self.consumer.fetch_watermarks(&self.topic, partition, QUERY_TIMEOUT)
            else {
                return;
            };
            let committed = if let Offset::Offset(offset) = element.offset() { Some(offset) } else { None };
            let (progress, lost) = Progress::resume(committed, low..high);
            self.partitions.insert(partition, progress);
            if let Some(lost) = lost {
                self.reader.advance(partition, lost.end);
                self.report_gap(partition, lost);
            }
        }
    }

    fn look_for_gaps(&mut self) {
        let mut gaps = Vec::new();
        for (&partition, progress) in self.partitions.iter_mut().filter(|(_, it)| it.has_holes()) {
            let Ok((low, _)) = self.consumer.fetch_watermarks(&self.topic, partition, QUERY_TIMEOUT) else {
                break;
            };
            gaps.extend(progress.take_lost(low).map(|lost| (partition, lost)));
        }
        gaps.into_iter().for_each(|(partition, lost)| self.report_gap(partition, lost));
    }

    fn report_gap(&mut self, partition: i32, Range { start, end }: Range<i64>) {
        let message = format!(
            "a gap in partition {partition}: retention removed the {} offsets from {start} before they were read",
            end - start
        );
        self.note(NoticeKind::Lost, message);
    }

    fn note(&mut self, kind: NoticeKind, message: String) {
        self.reader.gatherer.note(kind, message);
    }

    fn commit(&self) -> KafkaResult<()> {
        let (safe, mut list) = (self.safe.lock().clone(), TopicPartitionList::new());
        for (&partition, &offset) in &safe {
            list.add_partition_offset(&self.topic, partition, Offset::Offset(offset))?;
        }
        if !safe.is_empty() {
            self.consumer.commit(&list, CommitMode::Sync)?;
            self.safe.lock().retain(|partition, offset| safe.get(partition) != Some(offset));
        }
        Ok(())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.consumer.context().is_closing.store(true, Ordering::Relaxed);
    }
}
