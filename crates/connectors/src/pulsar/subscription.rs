//! Which topic is read, and how.

use std::sync::Arc;
use std::time::Duration;

use fishweir_event::{Fault, Metadata};
use fishweir_net::{Secret, Tls};

use super::cluster::Cluster;
use super::connection::Client;
use crate::StreamSource;
use crate::fault::misconfigured;
use crate::roots::system_roots;
use crate::stream::{self, idle_timer::IdleTimer};

/// How the consumers of one subscription share its messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SubscriptionType {
    /// One consumer reads each partition, in order, and another takes over if it goes.
    #[default]
    Failover,
    /// One consumer reads everything, and a second is refused.
    Exclusive,
    /// Each message goes to any consumer.
    Shared,
    /// The messages of one key go to one consumer, in order.
    KeyShared,
}

/// A durable subscription to a persistent topic, partitioned or not.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Subscription {
    /// Brokers or proxies, as `host:port` with commas between them. The first that answers finds the rest.
    pub brokers: String,
    /// `TENANT/NAMESPACE/TOPIC`, perhaps after `persistent://`, or a topic of `public/default`.
    pub topic: String,
    /// By default `fishweir`. The subscription is made if it does not exist.
    pub name: String,
    /// How its consumers share it.
    pub subscription_type: SubscriptionType,
    /// Whether a new subscription skips the messages that the topic already holds. By default it does not.
    pub starts_at_latest: bool,
    /// For token authentication. It goes to `brokers`, and to the brokers that they name.
    pub token: Option<Secret>,
    /// Turns on TLS, to every broker. Without a `ca`, the system's authorities are trusted.
    pub tls: Option<Tls>,
    /// A run to the end reads up to the last message that each partition held. If that does not come, as when
    /// another consumer has it, the run ends after this long with no message. By default 5 s.
    pub lull: Duration,
}

impl Subscription {
    /// The subscription `fishweir`, with no TLS or token.
    pub fn new(brokers: impl Into<String>, topic: impl Into<String>) -> Self {
        let (brokers, topic, name) = (brokers.into(), topic.into(), "fishweir".to_owned());
        let (subscription_type, lull) = (SubscriptionType::default(), IdleTimer::DEFAULT);
        Self {
            brokers,
            topic,
            name,
            subscription_type,
            starts_at_latest: false,
            token: None,
            tls: None,
            lull,
        }
    }

    /// A source called `pulsar://BROKERS/TENANT/NAMESPACE/TOPIC`.
    ///
    /// A message's properties become fields, and so does its key, as `partition_key`. One that cannot be read,
    /// such as an encrypted one, is reported and stays in the backlog.
    ///
    /// # Errors
    ///
    /// If a setting is not valid.
    pub fn source(&self) -> Result<StreamSource, Fault> {
        let parts: Vec<_> = self.topic.trim_start_matches("persistent://").split('/').collect();
        let (path, topic) = match parts[..] {
            [topic] if !topic.is_empty() => (format!("public/default/{topic}"), topic),
            [_, _, topic] if !parts.contains(&"") => (parts.join("/"), topic),
            _ => {
                return Err(misconfigured("the topic is TOPIC or TENANT/NAMESPACE/TOPIC, and is persistent"));
            }
        };
        let has_port = |broker: &str| broker.rsplit_once(':').is_some_and(|it| it.1.parse::<u16>().is_ok());
        if !self.brokers.split(',').all(|broker| has_port(broker) && !broker.contains(['/', '@'])) {
            return Err(misconfigured("each broker is written as HOST:PORT"));
        }
        if self.name.is_empty() {
            return Err(misconfigured("the subscription's name is empty"));
        }
        let tls = self.tls.as_ref().map(|tls| tls.client(system_roots).map(Arc::new));
        let subscription = Self { topic: format!("persistent://{path}"), ..self.clone() };
        let client = Arc::new(Client { subscription, tls: tls.transpose().map_err(misconfigured)? });
        let labels = Metadata::new("", format!("pulsar:{path}"), topic);
        Ok(stream::source(format!("pulsar://{}/{path}", self.brokers), labels, move |context, _| {
            let cluster = Cluster::new(client.clone(), context);
            Ok(move || cluster.run())
        }))
    }
}
