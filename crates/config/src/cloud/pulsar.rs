//! `[source.pulsar]`.

use std::time::Duration;

use fishweir_net::SecretSource;
use serde::Deserialize;

use super::stream::{CommitAfter, Start};
use super::{Connector, Manner, require};
use crate::error::Invalid;
use crate::values;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Type {
    #[default]
    #[serde(alias = "Failover")]
    Failover,
    #[serde(alias = "Exclusive")]
    Exclusive,
    #[serde(alias = "Shared")]
    Shared,
    #[serde(alias = "Key_Shared")]
    KeyShared,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [source.pulsar] table")]
pub(crate) struct Table {
    service_url: String,
    topic: String,
    subscription: Option<String>,
    #[serde(default)]
    subscription_type: Type,
    #[serde(default)]
    start: Start,
    token: Option<SecretSource>,
    #[serde(default)]
    commit_after: CommitAfter,
    #[serde(default, deserialize_with = "values::duration")]
    lull: Option<Duration>,
}

impl Table {
    /// The brokers, each with its port, and whether there is TLS.
    fn brokers(&self) -> Result<(String, bool), Invalid> {
        let invalid =
            || Invalid::new("expected pulsar://HOST[:PORT] or pulsar+ssl://HOST[:PORT]").key("service_url");
        let (scheme, hosts) =
            self.service_url.trim().trim_end_matches('/').split_once("://").ok_or_else(invalid)?;
        let (has_tls, port) = match scheme.to_ascii_lowercase().as_str() {
            "pulsar" => (false, 6650),
            "pulsar+ssl" | "pulsar+tls" => (true, 6651),
            _ => return Err(invalid()),
        };
        if hosts.split(',').any(|host| host.is_empty() || host.contains(['/', '@', '?'])) {
            return Err(invalid());
        }
        let has_port = |host: &str| host.contains(':') && !host.ends_with(']');
        let broker = |host: &str| if has_port(host) { host.to_owned() } else { format!("{host}:{port}") };
        Ok((hosts.split(',').map(broker).collect::<Vec<_>>().join(","), has_tls))
    }
}

impl Connector for Table {
    fn key(&self) -> &'static str {
        "pulsar"
    }

    fn manner(&self) -> Manner {
        Manner::Stream
    }

    fn check(&self) -> Result<(), Invalid> {
        self.brokers()?;
        require(&[("topic", &self.topic)])
    }

    #[cfg(feature = "pulsar")]
    fn add_to(
        &self,
        builder: fishweir_engine::Builder,
        source: &crate::SourceConfig,
    ) -> Result<fishweir_engine::Builder, Invalid> {
        use fishweir_connectors::pulsar::{Subscription, SubscriptionType};
        let (brokers, has_tls) = self.brokers()?;
        if source.tls.is_some() && !has_tls {
            return Err(Invalid::new("write pulsar+ssl://, to turn TLS on").key("service_url"));
        }
        let mut subscription = Subscription::new(brokers, self.topic.trim());
        self.subscription.iter().for_each(|name| subscription.name.clone_from(name));
        subscription.subscription_type = match self.subscription_type {
            Type::Failover => SubscriptionType::Failover,
            Type::Exclusive => SubscriptionType::Exclusive,
            Type::Shared => SubscriptionType::Shared,
            Type::KeyShared => SubscriptionType::KeyShared,
        };
        subscription.starts_at_latest = self.start == Start::Latest;
        subscription.token = self.token.as_ref().map(|token| source.secret("token", token)).transpose()?;
        subscription.tls = has_tls.then(|| source.tls.clone().unwrap_or_default());
        subscription.lull = self.lull.unwrap_or(subscription.lull);
        let stream = subscription.source().map_err(Invalid::new)?;
        Ok(builder.source(source.streamed(stream).commit_after(self.commit_after.into())))
    }
}
