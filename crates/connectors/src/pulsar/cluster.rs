//! Finds the broker of each partition, and finds it again whenever a session lets one go.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use fishweir_event::Fault;
use fishweir_event::source::Mode;
use pulsar::message::proto::base_command::Type;
use pulsar::message::proto::command_lookup_topic_response::LookupType;
use pulsar::message::proto::command_partitioned_topic_metadata_response::LookupType as Outcome;
use pulsar::message::proto::{BaseCommand, CommandLookupTopic, CommandPartitionedTopicMetadata};

use super::Subscription;
use super::connection::{Access, Connection, Route, command, trouble};
use super::partition::Partition;
use super::session::Session;
use crate::stream::{Desk, Link};

const TICK: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How often a topic is asked whether it has more partitions.
const SURVEY_INTERVAL: Duration = Duration::from_mins(1);
const REDIRECT_LIMIT: usize = 20;
const PARTITION_LIMIT: u32 = 65_536;

/// A partition that a session has let go, with the fault if there was one.
pub(super) type Returned = (Partition, Option<Fault>);

type Shares = BTreeMap<Route, Vec<Partition>>;

pub(super) struct Cluster {
    subscription: Arc<Subscription>,
    access: Arc<Access>,
    link: Link,
    /// How many partitions the topic is known to have.
    count: u32,
    /// Those that no session has.
    idle: Vec<Partition>,
    sessions: Vec<JoinHandle<()>>,
}

/// The connections of one round of questions.
struct Directory<'a> {
    access: &'a Arc<Access>,
    front: Route,
    connections: BTreeMap<Route, Connection>,
}

impl<'a> Directory<'a> {
    fn open(brokers: &str, access: &'a Arc<Access>) -> Result<Self, Fault> {
        let mut outcome = Err(trouble("there are no brokers"));
        for address in brokers.split(',') {
            let front = Route { address: address.trim().to_owned(), behind: None };
            outcome = outcome.or_else(|_| Ok((Connection::open(&front, access)?, front)));
        }
        let (connection, front) = outcome?;
        Ok(Self { access, connections: BTreeMap::from([(front.clone(), connection)]), front })
    }

    fn to(&mut self, route: &Route) -> Result<&mut Connection, Fault> {
        Ok(match self.connections.entry(route.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Connection::open(route, self.access)?),
        })
    }

    /// Zero for a topic that is not partitioned.
    fn partitions(&mut self, topic: &str) -> Result<u32, Fault> {
        let reply = self.to(&self.front.clone())?.ask(|request_id| {
            command!(PartitionedMetadata, partition_metadata: CommandPartitionedTopicMetadata {
                topic: topic.to_owned(),
                request_id,
                ..Default::default()
            })
        })?;
        let reply = reply.partition_metadata_response.unwrap_or_default();
        match reply.response() {
            Outcome::Failed => Err(self.access.refusal(reply.error(), reply.message())),
            _ if reply.partitions() > PARTITION_LIMIT => Err(trouble("the topic has over 65,536 partitions")),
            Outcome::Success => Ok(reply.partitions()),
        }
    }

    fn owner(&mut self, topic: &str) -> Result<Route, Fault> {
        let (mut route, mut authoritative) = (self.front.clone(), None);
        for _ in 0..REDIRECT_LIMIT {
            let reply = self.to(&route)?.ask(|request_id| {
                let topic = topic.to_owned();
                command!(Lookup, lookup_topic: CommandLookupTopic { topic, request_id, authoritative, ..Default::default() })
            })?;
            let reply = reply.lookup_topic_response.unwrap_or_default();
            if reply.response() == LookupType::Failed {
                return Err(self.access.refusal(reply.error(), reply.message()));
            }
            let url = if self.access.tls.is_some() {
                reply.broker_service_url_tls()
            } else {
                reply.broker_service_url()
            };
            let Some((_, broker)) = url.trim_end_matches('/').split_once("://") else {
                let wanted = if self.access.tls.is_some() { "with" } else { "without" };
                return Err(trouble(format!("the topic's broker has no address {wanted} TLS")));
            };
            route = if reply.proxy_through_service_url() || route.behind.is_some() {
                Route { address: self.front.address.clone(), behind: Some(broker.to_owned()) }
            } else {
                Route { address: broker.to_owned(), behind: None }
            };
            if reply.response() == LookupType::Connect {
                return Ok(route);
            }
            authoritative = reply.authoritative;
        }
        Err(trouble("the brokers keep naming one another as the topic's owner"))
    }
}

impl Cluster {
    pub(super) fn new(subscription: Arc<Subscription>, access: Arc<Access>, link: Link) -> Self {
        Self { subscription, access, link, count: 0, idle: Vec::new(), sessions: Vec::new() }
    }

    pub(super) fn run(mut self) -> Result<(), Fault> {
        let handover = self.link.handover.clone();
        // A fault tells the sessions to end.
        handover.attempt(|| self.supervise());
        self.sessions.into_iter().for_each(|session| _ = session.join());
        Ok(())
    }

    fn supervise(&mut self) -> Result<(), Fault> {
        let ((back, returned), handover) = (mpsc::channel::<Returned>(), self.link.handover.clone());
        let (mut tried_at, mut pause, mut finished) = (Instant::now(), Duration::ZERO, 0);
        while !handover.is(Desk::is_over) && (self.count == 0 || finished < self.count) {
            let is_survey_due = self.link.mode == Mode::Follow && tried_at.elapsed() >= SURVEY_INTERVAL;
            // Subscribing before the last acknowledgements are in hand would bring their messages again.
            let has_work = self.count == 0 || self.idle.iter().any(Partition::is_settled);
            if is_survey_due || has_work && tried_at.elapsed() >= pause {
                let is_fresh = tried_at.elapsed() > 2 * LONGEST_PAUSE;
                pause = if is_fresh { TICK } else { (pause * 2).clamp(TICK, LONGEST_PAUSE) };
                let mut shares = BTreeMap::new();
                let fault = self.look_up(&mut shares).err().filter(|_| has_work);
                self.start(shares, &back)?;
                self.report("", fault)?;
                tried_at = Instant::now();
            }
            for (partition, fault) in returned.recv_timeout(TICK).into_iter().chain(returned.try_iter()) {
                if partition.is_finished {
                    finished += 1;
                } else {
                    self.report(&partition.topic, fault)?;
                    self.idle.push(partition);
                }
            }
        }
        Ok(())
    }

    fn report(&self, part: &str, fault: Option<Fault>) -> Result<(), Fault> {
        match fault {
            Some(fault) => return self.link.handover.bear(part, fault),
            None => self.link.handover.set_trouble(part, None),
        }
        Ok(())
    }

    /// Moves each idle partition to the share of its broker.
    fn look_up(&mut self, shares: &mut Shares) -> Result<(), Fault> {
        let (subscription, access) = (self.subscription.clone(), self.access.clone());
        let mut directory = Directory::open(&subscription.brokers, &access)?;
        if self.count == 0 || self.link.mode == Mode::Follow {
            let partitions = directory.partitions(&subscription.topic)?;
            // Everything in a partition that is added later came after the subscription began.
            let starts_at_latest = subscription.starts_at_latest && self.count == 0;
            for index in self.count..partitions.max(1) {
                let topic = &subscription.topic;
                let topic =
                    if partitions == 0 { topic.clone() } else { format!("{topic}-partition-{index}") };
                self.idle.push(Partition::new(topic, &subscription.brokers, starts_at_latest));
                self.count += 1;
            }
        }
        let mut outcome = Ok(());
        for partition in std::mem::take(&mut self.idle) {
            let is_due = partition.is_settled() && !self.link.handover.is(Desk::is_over);
            match is_due.then(|| directory.owner(&partition.topic)) {
                Some(Ok(route)) => shares.entry(route).or_default().push(partition),
                owner => {
                    outcome = outcome.and(owner.transpose().map(drop));
                    self.idle.push(partition);
                }
            }
        }
        outcome
    }

    fn start(&mut self, shares: Shares, back: &Sender<Returned>) -> Result<(), Fault> {
        self.sessions.retain(|session| !session.is_finished());
        for (route, partitions) in shares {
            let session = Session::new(&self.subscription, &self.link, partitions, back.clone())?;
            let access = self.access.clone();
            self.sessions.push(self.link.handover.spawn("pulsar", move || {
                session.run(&route, &access);
                Ok(())
            })?);
        }
        Ok(())
    }
}
