//! Asks the brokers how many partitions a topic has, and which broker owns each.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use fishweir_event::Fault;
use pulsar::message::proto::base_command::Type;
use pulsar::message::proto::command_lookup_topic_response::LookupType;
use pulsar::message::proto::command_partitioned_topic_metadata_response::LookupType as Outcome;
use pulsar::message::proto::{BaseCommand, CommandLookupTopic, CommandPartitionedTopicMetadata};

use super::connection::{Client, Connection, Route, command};
use crate::fault::temporary;

const REDIRECT_LIMIT: usize = 20;
const PARTITION_LIMIT: u32 = 65_536;

/// The connections that one round of lookups shares.
pub(super) struct Lookup<'a> {
    client: &'a Arc<Client>,
    bootstrap: Route,
    connections: BTreeMap<Route, Connection>,
}

impl<'a> Lookup<'a> {
    /// Connects to the first broker that answers.
    pub(super) fn open(client: &'a Arc<Client>) -> Result<Self, Fault> {
        let mut outcome = Err(temporary("there are no brokers"));
        for address in client.subscription.brokers.split(',') {
            let bootstrap = Route { address: address.trim().to_owned(), behind: None };
            outcome = outcome.or_else(|_| Ok((Connection::open(&bootstrap, client)?, bootstrap)));
        }
        let (connection, bootstrap) = outcome?;
        Ok(Self { client, connections: BTreeMap::from([(bootstrap.clone(), connection)]), bootstrap })
    }

    fn to(&mut self, route: &Route) -> Result<&mut Connection, Fault> {
        Ok(match self.connections.entry(route.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Connection::open(route, self.client)?),
        })
    }

    /// The number of partitions, which is zero for a topic that is not partitioned.
    pub(super) fn partitions(&mut self, topic: &str) -> Result<u32, Fault> {
        let reply = self.to(&self.bootstrap.clone())?.ask(|request_id| {
            command!(PartitionedMetadata, partition_metadata: CommandPartitionedTopicMetadata {
                topic: topic.to_owned(),
                request_id,
                ..Default::default()
            })
        })?;
        let reply = reply.partition_metadata_response.unwrap_or_default();
        match reply.response() {
            Outcome::Failed => Err(self.client.refusal(reply.error(), reply.message())),
            _ if reply.partitions() > PARTITION_LIMIT => {
                Err(temporary("the topic has over 65,536 partitions"))
            }
            Outcome::Success => Ok(reply.partitions()),
        }
    }

    pub(super) fn owner(&mut self, topic: &str) -> Result<Route, Fault> {
        let (mut route, mut authoritative) = (self.bootstrap.clone(), None);
        for _ in 0..REDIRECT_LIMIT {
            let reply = self.to(&route)?.ask(|request_id| {
                let topic = topic.to_owned();
                command!(Lookup, lookup_topic: CommandLookupTopic { topic, request_id, authoritative, ..Default::default() })
            })?;
            let reply = reply.lookup_topic_response.unwrap_or_default();
            if reply.response() == LookupType::Failed {
                return Err(self.client.refusal(reply.error(), reply.message()));
            }
            let (url, wanted) = match self.client.tls {
                Some(_) => (reply.broker_service_url_tls(), "with"),
                None => (reply.broker_service_url(), "without"),
            };
            let Some((_, broker)) = url.trim_end_matches('/').split_once("://") else {
                return Err(temporary(format!("the topic's broker has no address {wanted} TLS")));
            };
            route = if reply.proxy_through_service_url() || route.behind.is_some() {
                Route { address: self.bootstrap.address.clone(), behind: Some(broker.to_owned()) }
            } else {
                Route { address: broker.to_owned(), behind: None }
            };
            if reply.response() == LookupType::Connect {
                return Ok(route);
            }
            authoritative = reply.authoritative;
        }
        Err(temporary("the brokers keep naming one another as the topic's owner"))
    }
}
