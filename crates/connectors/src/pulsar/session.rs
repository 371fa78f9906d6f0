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

use super::cluster::Returned;
use super::connection::{Access, Connection, Route, command};
use super::entry::Unpacker;
use super::frame::Frame;
use super::partition::{Partition, Place};
use super::{Subscription, SubscriptionType};
use crate::stream::{Desk, Gatherer, Handover, Link, Lull};

/// The messages that a broker may send ahead, for each partition. Memory does not depend on it: without room,
/// the socket is not read.
const PERMITS: u32 = 10_000;
/// Well within a frame of 5 MB.
const ACKS_IN_A_COMMAND: usize = 10_000;
/// How long a parcel waits for the next message, and for how long at most.
const GAP: Duration = Duration::from_millis(1);
const LINGER: Duration = Duration::from_millis(20);
/// How soon an acknowledgement that has become safe is sent.
const BUSY_TICK: Duration = Duration::from_millis(10);
const IDLE_TICK: Duration = Duration::from_millis(200);

pub(super) struct Session {
    subscription: Arc<Subscription>,
    mode: Mode,
    handover: Arc<Handover>,
    gatherer: Gatherer,
    unpacker: Unpacker,
    /// By consumer id.
    partitions: BTreeMap<u64, Partition>,
    back: Sender<Returned>,
}

impl Session {
    pub(super) fn new(
        subscription: &Arc<Subscription>,
        link: &Link,
        partitions: Vec<Partition>,
        back: Sender<Returned>,
    ) -> Result<Self, Fault> {
        Ok(Self {
            subscription: subscription.clone(),
            mode: link.mode,
            handover: link.handover.clone(),
            gatherer: link.gatherer()?,
            unpacker: Unpacker::default(),
            partitions: (0..).zip(partitions).collect(),
            back,
        })
    }

    /// Reads until it is done or the connection is lost, and gives every partition back.
    pub(super) fn run(mut self, route: &Route, access: &Arc<Access>) {
        let outcome = Connection::open(route, access).and_then(|mut connection| {
            self.subscribe(&mut connection)?;
            self.read(&mut connection)?;
            self.close(&mut connection)
        });
        self.hand_over();
        while let Some((_, mut partition)) = self.partitions.pop_first() {
            partition.is_finished = outcome.is_ok();
            let fault = outcome.as_ref().err().map(|fault| Fault::new(fault.kind(), fault.to_string()));
            let _ = self.back.send((partition, fault));
        }
    }

    fn give_back(&mut self, consumer_id: u64, fault: Option<Fault>) {
        self.hand_over();
        if let Some(partition) = self.partitions.remove(&consumer_id) {
            let _ = self.back.send((partition, fault));
        }
    }

    fn subscribe(&mut self, connection: &mut Connection) -> Result<(), Fault> {
        let sub_type = match self.subscription.subscription_type {
            SubscriptionType::Failover => SubType::Failover,
            SubscriptionType::Exclusive => SubType::Exclusive,
            SubscriptionType::Shared => SubType::Shared,
            SubscriptionType::KeyShared => SubType::KeyShared,
        };
        // Keys are shared out by this name, so it must differ among consumers.
        let name = format!("fishweir-{:x}", Timestamp::now().as_nanos());
        let mut refused = Vec::new();
        for (&consumer_id, partition) in &mut self.partitions {
            let start =
                if partition.starts_at_latest { InitialPosition::Latest } else { InitialPosition::Earliest };
            let reply = connection.request(|request_id| {
                command!(Subscribe, subscribe: CommandSubscribe {
                    topic: partition.topic.clone(),
                    subscription: self.subscription.name.clone(),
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
                let done = reply.consumer_mark_delete_position.as_ref().map(Place::of);
                partition.end_at(Place::of(&reply.last_message_id), done);
            }
            self.handover.worked(&partition.topic);
        }
        refused.into_iter().for_each(|(consumer_id, fault)| self.give_back(consumer_id, Some(fault)));
        Ok(())
    }

    fn read(&mut self, connection: &mut Connection) -> Result<(), Fault> {
        let mut lull = Lull::new(self.subscription.lull);
        while !self.handover.is(Desk::is_over) && !self.partitions.values().all(|it| it.has_met_end) {
            self.speak(connection, true)?;
            // A broker holds messages back while too many are unacknowledged.
            let is_busy = !self.is_settled();
            let tick = if is_busy { BUSY_TICK } else { IDLE_TICK };
            if !self.handover.wait_for_room(tick) || self.gather(connection, tick)? || is_busy {
                lull.restart();
            } else if self.mode == Mode::ToEnd && lull.has_passed() {
                break;
            }
        }
        Ok(())
    }

    /// Hands over what comes within `patience` and close behind it, and says whether a message came.
    fn gather(&mut self, connection: &mut Connection, patience: Duration) -> Result<bool, Fault> {
        let mut began = None;
        while !self.gatherer.is_full() {
            if let Some(frame) = connection.next()? {
                if self.take(frame) {
                    began.get_or_insert_with(Instant::now);
                }
            } else if began.is_some_and(|at| at.elapsed() >= LINGER) || {
                self.speak(connection, true)?;
                !connection.fill(if began.is_some() { GAP } else { patience })?
            } {
                break;
            }
        }
        self.hand_over();
        Ok(began.is_some())
    }

    /// Says whether the frame was a message.
    fn take(&mut self, Frame { command, payload }: Frame) -> bool {
        if let Some(message) = &command.message {
            if let Some(partition) = self.partitions.get_mut(&message.consumer_id) {
                partition.take(message, payload, &mut self.unpacker, &mut self.gatherer);
            }
            return true;
        }
        // The topic is moving to another broker.
        if let Some(CommandCloseConsumer { consumer_id, .. }) = command.close_consumer {
            self.give_back(consumer_id, None);
        }
        false
    }

    fn hand_over(&mut self) {
        let receipts: Vec<_> = self.partitions.values_mut().filter_map(Partition::receipt).collect();
        if !(receipts.is_empty() && self.gatherer.changes.is_empty()) {
            self.gatherer.hand_over(move || receipts.into_iter().for_each(|on_safe| on_safe()));
        }
    }

    fn is_settled(&self) -> bool {
        self.partitions.values().all(Partition::is_settled)
    }

    /// Acknowledges what is safe, and with `wants_more` replaces the permits that have been used.
    fn speak(&mut self, connection: &mut Connection, wants_more: bool) -> Result<(), Fault> {
        for (&consumer_id, partition) in &mut self.partitions {
            // Singly, since a cumulative one would also cover what could not be read, or went to another.
            for places in partition.take_safe().chunks(ACKS_IN_A_COMMAND) {
                let message_id = places.iter().map(|place| place.id()).collect();
                connection.send(
                    command!(Ack, ack: CommandAck { consumer_id, message_id, ..CommandAck::default() }),
                );
            }
            if wants_more && !partition.has_met_end && partition.used_permits >= PERMITS / 2 {
                let message_permits = std::mem::take(&mut partition.used_permits);
                connection.send(command!(Flow, flow: CommandFlow { consumer_id, message_permits }));
            }
        }
        connection.flush()
    }

    /// The broker's answer to each farewell shows that it has had the acknowledgements.
    fn close(&mut self, connection: &mut Connection) -> Result<(), Fault> {
        while !self.is_settled() && !self.handover.wait_until(BUSY_TICK, Desk::is_over) {
            self.speak(connection, false)?;
        }
        if !self.is_settled() {
            self.handover.settle(Duration::ZERO);
        }
        self.speak(connection, false)?;
        for &consumer_id in self.partitions.keys() {
            let _ = connection.request(|request_id| {
                command!(CloseConsumer, close_consumer: CommandCloseConsumer { consumer_id, request_id })
            })?;
        }
        Ok(())
    }
}
