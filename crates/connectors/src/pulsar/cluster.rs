//! Finds the broker of each partition, and finds it again whenever a session returns the partition.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use fishweir_event::Fault;
use fishweir_event::source::Mode;

use super::connection::{Client, Route};
use super::lookup::Lookup;
use super::partition::{Partition, Phase};
use super::session::Session;
use crate::stream::ReaderContext;

const TICK: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How often to check whether the topic has more partitions.
const PARTITION_CHECK_INTERVAL: Duration = Duration::from_mins(1);

/// A partition that a session has stopped reading, with the fault if there was one.
pub(super) type Returned = (Partition, Option<Fault>);

type Assignments = BTreeMap<Route, Vec<Partition>>;

pub(super) struct Cluster {
    client: Arc<Client>,
    context: ReaderContext,
    /// How many partitions the topic is known to have.
    count: u32,
    /// The partitions that no session is reading.
    idle: Vec<Partition>,
    sessions: Vec<JoinHandle<()>>,
}

impl Cluster {
    pub(super) fn new(client: Arc<Client>, context: ReaderContext) -> Self {
        Self { client, context, count: 0, idle: Vec::new(), sessions: Vec::new() }
    }

    pub(super) fn run(mut self) -> Result<(), Fault> {
        let handover = self.context.handover.clone();
        // If this fails, the handover tells the sessions to stop.
        handover.run_guarded(|| self.supervise());
        self.sessions.into_iter().for_each(|session| _ = session.join());
        Ok(())
    }

    fn supervise(&mut self) -> Result<(), Fault> {
        let ((returns, returned), handover) = (mpsc::channel::<Returned>(), self.context.handover.clone());
        let (mut tried_at, mut pause, mut finished) = (Instant::now(), Duration::ZERO, 0);
        while !handover.should_stop() && (self.count == 0 || finished < self.count) {
            let is_check_due =
                self.context.mode == Mode::Follow && tried_at.elapsed() >= PARTITION_CHECK_INTERVAL;
            // Subscribing again while commits are pending would have their messages redelivered.
            let has_work = self.count == 0 || self.idle.iter().any(Partition::is_drained);
            if is_check_due || has_work && tried_at.elapsed() >= pause {
                let is_fresh = tried_at.elapsed() > 2 * LONGEST_PAUSE;
                pause = if is_fresh { TICK } else { (pause * 2).clamp(TICK, LONGEST_PAUSE) };
                let mut assignments = BTreeMap::new();
                let fault = self.look_up(&mut assignments).err().filter(|_| has_work);
                self.start(assignments, &returns)?;
                self.report("", fault)?;
                tried_at = Instant::now();
            }
            for (partition, fault) in returned.recv_timeout(TICK).into_iter().chain(returned.try_iter()) {
                if partition.phase == Phase::Finished {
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
            Some(fault) => return self.context.handover.report_or_fail(part, fault),
            None => self.context.handover.set_error(part, None),
        }
        Ok(())
    }

    /// Moves each idle partition into `assignments`, under the route to its broker.
    fn look_up(&mut self, assignments: &mut Assignments) -> Result<(), Fault> {
        let subscription = &self.client.subscription;
        let mut lookup = Lookup::open(&self.client)?;
        if self.count == 0 || self.context.mode == Mode::Follow {
            let partitions = lookup.partitions(&subscription.topic)?;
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
            let is_due = partition.is_drained() && !self.context.handover.should_stop();
            match is_due.then(|| lookup.owner(&partition.topic)) {
                Some(Ok(route)) => assignments.entry(route).or_default().push(partition),
                owner => {
                    outcome = outcome.and(owner.transpose().map(drop));
                    self.idle.push(partition);
                }
            }
        }
        outcome
    }

    fn start(&mut self, assignments: Assignments, returns: &Sender<Returned>) -> Result<(), Fault> {
        self.sessions.retain(|session| !session.is_finished());
        for (route, partitions) in assignments {
            let session = Session::new(&self.client, &self.context, partitions, returns.clone())?;
            self.sessions.push(self.context.handover.spawn("pulsar", move || {
                session.run(&route);
                Ok(())
            })?);
        }
        Ok(())
    }
}
