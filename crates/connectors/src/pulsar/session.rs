//! The thread that reads some partitions from one broker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use fishweir_event::source::Mode;
use fishweir_event::{Fault, Timestamp};
use pulsar::message::proto::base_command::Type;
use pulsar::message::proto::command_subscribe::{InitialPosition, SubType};
use pulsar::message::proto::{
    BaseCommand, CommandAck, CommandCloseConsumer, CommandFlow, CommandGetLastMessageId, CommandSubscribe,
    KeySharedMeta,
};

use super::SubscriptionType;
use super::cluster::Returned;
use super::connection::{Client, Connection, Route, command};
use super::entry::Unpacker;
use super::frame::Frame;
use super::partition::{EntryId, Partition, Phase};
use crate::stream::idle_timer::IdleTimer;
use crate::stream::{BatchBuilder, Handover, ReaderContext};

/// How many messages a broker may send ahead, for each partition. Memory use does not depend on it, because the
/// socket is not read while the pipeline has no room.
const PERMITS: u32 = 10_000;
/// Keeps the command well within the frame limit of 5 MB.
const ACKS_IN_A_COMMAND: usize = 10_000;
/// A batch is handed over after this long without a message, or at the latest after `LINGER`.
const GAP: Duration = Duration::from_millis(1);
const LINGER: Duration = Duration::from_millis(20);
/// How soon after a commit its acknowledgement is sent.
const BUSY_TICK: Duration = Duration::from_millis(10);
const IDLE_TICK: Duration = Duration::from_millis(200);

pub(super) struct Session {
    client: Arc<Client>,
    mode: Mode,
    handover: Arc<Handover>,
    builder: BatchBuilder,
    unpacker: Unpacker,
    /// By consumer id.
    partitions: BTreeMap<u64, Partition>,
    returns: Sender<Returned>,
}

impl Session {
    pub(super) fn new(
        client: &Arc<Client>,
        context: &ReaderContext,
        partitions: Vec<Partition>,
        returns: Sender<Returned>,
    ) -> Result<Self, Fault> {
        Ok(Self {
            client: client.clone(),
            mode: context.mode,
            handover: context.handover.clone(),
            builder: BatchBuilder::new(context)?,
            unpacker: Unpacker::default(),
            partitions: (0..).zip(partitions).collect(),
            returns,
        })
    }

    /// Reads until it is done or the connection is lost, and then returns every partition to the cluster.
    pub(super) fn run(mut self, route: &Route) {
        let outcome = Connection::open(route, &self.client).and_then(|mut connection| {
            self.subscribe(&mut connection)?;
            self.read(&mut connection)?;
            self.close(&mut connection)
        });
        self.hand_over();
        while let Some((_, mut partition)) = self.partitions.pop_first() {
            if outcome.is_ok() {
                partition.phase = Phase::Finished;
            }
            let fault = outcome.as_ref().err().map(|fault| Fault::new(fault.kind(), fault.to_string()));
            let _ = self.returns.send((partition, fault));
        }
    }

    fn return_partition(&mut self, consumer_id: u64, fault: Option<Fault>) {
        self.hand_over();
        if let Some(partition) = self.partitions.remove(&consumer_id) {
            let _ = self.returns.send((partition, fault));
        }
    }

    fn subscribe(&mut self, connection: &mut Connection) -> Result<(), Fault> {
        let sub_type = match self.client.subscription.subscription_type {
            SubscriptionType::Failover => SubType::Failover,
            SubscriptionType::Exclusive => SubType::Exclusive,
            SubscriptionType::Shared => SubType::Shared,
            SubscriptionType::KeyShared => SubType::KeyShared,
        };
        // The broker distributes keys by this name, so it must differ between consumers.
        let name = format!("fishweir-{:x}", Timestamp::now().as_nanos());
        let mut refused = Vec::new();
        for (&consumer_id, partition) in &mut self.partitions {
            let start =
                if partition.starts_at_latest { InitialPosition::Latest } else { InitialPosition::Earliest };
            let reply = connection.request(|request_id| {
                command!(Subscribe, subscribe: CommandSubscribe {
                    topic: partition.topic.clone(),
                    subscription: self.client.subscription.name.clone(),
                    sub_type: sub_type.into(),
                    consumer_id,
                    request_id,
                    consumer_name: Some(name.clone()),
                    initial_position: Some(start.into()),
                    key_shared_meta: (sub_type == SubType::KeyShared).then(KeySharedMeta::default),
                    ..CommandSubscribe::default()
                })
            })?;
            if let Err(fault) = reply {
                refused.push((consumer_id, fault));
                continue;
            }
            partition.begin(PERMITS);
            if self.mode == Mode::ToEnd && partition.end.is_none() {
                let reply = connection.ask(|request_id| {
                    command!(GetLastMessageId, get_last_message_id: CommandGetLastMessageId { consumer_id, request_id })
                })?;
                let reply = reply.get_last_message_id_response.unwrap_or_default();
                let done = reply.consumer_mark_delete_position.as_ref().map(EntryId::of);
                partition.end_at(EntryId::of(&reply.last_message_id), done);
            }
            self.handover.mark_working(&partition.topic);
        }
        refused.into_iter().for_each(|(consumer_id, fault)| self.return_partition(consumer_id, Some(fault)));
        Ok(())
    }

    fn read(&mut self, connection: &mut Connection) -> Result<(), Fault> {
        let mut idle_timer = IdleTimer::new(self.client.subscription.lull);
        while !self.handover.should_stop() && self.partitions.values().any(|it| it.phase == Phase::Reading) {
            self.send_acks_and_permits(connection, true)?;
            // A broker holds messages back while too many are unacknowledged.
            let is_busy = !self.is_drained();
            let tick = if is_busy { BUSY_TICK } else { IDLE_TICK };
            if !self.handover.wait_for_room(tick) || self.read_batch(connection, tick)? || is_busy {
                idle_timer.restart();
            } else if self.mode == Mode::ToEnd && idle_timer.has_passed() {
                break;
            }
        }
        Ok(())
    }

    /// Waits up to `timeout` for a message, and hands it over with any that closely follow. Returns whether one came.
    fn read_batch(&mut self, connection: &mut Connection, timeout: Duration) -> Result<bool, Fault> {
        let mut began = None;
        while !self.builder.is_full() {
            if let Some(frame) = connection.next()? {
                if self.take(frame) {
                    began.get_or_insert_with(Instant::now);
                }
                continue;
            }
            if began.is_some_and(|at| at.elapsed() >= LINGER) {
                break;
            }
            self.send_acks_and_permits(connection, true)?;
            if !connection.fill(if began.is_some() { GAP } else { timeout })? {
                break;
            }
        }
        self.hand_over();
        Ok(began.is_some())
    }

    /// Returns whether the frame was a message.
    fn take(&mut self, Frame { command, payload }: Frame) -> bool {
        if let Some(message) = &command.message {
            if let Some(partition) = self.partitions.get_mut(&message.consumer_id) {
                partition.take(message, payload, &mut self.unpacker, &mut self.builder);
            }
            return true;
        }
        // The topic is moving to another broker.
        if let Some(CommandCloseConsumer { consumer_id, .. }) = command.close_consumer {
            self.return_partition(consumer_id, None);
        }
        false
    }

    fn hand_over(&mut self) {
        let receipts: Vec<_> = self.partitions.values_mut().filter_map(Partition::receipt).collect();
        if !(receipts.is_empty() && self.builder.changes.is_empty()) {
            self.builder.hand_over(move || receipts.into_iter().for_each(|on_commit| on_commit()));
        }
    }

    fn is_drained(&self) -> bool {
        self.partitions.values().all(Partition::is_drained)
    }

    /// Acknowledges what is committed. With `wants_more`, also replaces the permits that have been used.
    fn send_acks_and_permits(&mut self, connection: &mut Connection, wants_more: bool) -> Result<(), Fault> {
        for (&consumer_id, partition) in &mut self.partitions {
            // Entries are acknowledged individually. A cumulative ack would also cover unreadable entries, and
            // those that went to another consumer.
            for entry_ids in partition.take_committed().chunks(ACKS_IN_A_COMMAND) {
                let message_id = entry_ids.iter().map(|entry_id| entry_id.id()).collect();
                let ack = CommandAck { consumer_id, message_id, ..CommandAck::default() };
                connection.send(command!(Ack, ack: ack));
            }
            if wants_more && partition.phase == Phase::Reading && partition.used_permits >= PERMITS / 2 {
                let message_permits = std::mem::take(&mut partition.used_permits);
                connection.send(command!(Flow, flow: CommandFlow { consumer_id, message_permits }));
            }
        }
        connection.flush()
    }

    /// Closes each consumer, and waits for the answer, which shows that the broker has received the acknowledgements.
    fn close(&mut self, connection: &mut Connection) -> Result<(), Fault> {
        while !self.is_drained() && !self.handover.wait_for_stop(BUSY_TICK) {
            self.send_acks_and_permits(connection, false)?;
        }
        if !self.is_drained() {
            self.handover.wait_for_commits(Duration::ZERO);
        }
        self.send_acks_and_permits(connection, false)?;
        for &consumer_id in self.partitions.keys() {
            let _ = connection.request(|request_id| {
                command!(CloseConsumer, close_consumer: CommandCloseConsumer { consumer_id, request_id })
            })?;
        }
        Ok(())
    }
}
