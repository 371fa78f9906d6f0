//! Which topic, and how to reach its cluster.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use fishweir_event::Fault;
use fishweir_net::rustls::RootCertStore;
use fishweir_net::{Secret, Tls};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::metadata::Metadata;
use rdkafka::{ClientConfig, ClientContext, client::Client};

use crate::fault::misconfigured;

pub(super) const NAME_BYTES: usize = 249;
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
/// The properties that the delivery guarantees depend on, with their aliases. Users may not set them.
const FIXED: [&str; 10] = [
    "acks",
    "request.required.acks",
    "enable.auto.commit",
    "auto.commit.enable",
    "enable.auto.offset.store",
    "auto.offset.reset",
    "enable.partition.eof",
    "delivery.report.only.error",
    "transactional.id",
    "group.id",
];

/// A topic, and how to reach it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Topic {
    /// Some of the cluster's brokers, as `host:port`, with commas between them.
    pub brokers: String,
    /// The topic's name. For a [`KafkaSink`](super::KafkaSink) it may be a template, such as `logs-{index}`.
    pub name: String,
    /// Turns on TLS. Without a `ca`, the system's authorities are trusted.
    pub tls: Option<Tls>,
    /// Turns on SASL.
    pub sasl: Option<Sasl>,
    /// Further librdkafka properties. One that a guarantee depends on, such as `acks`, is refused.
    pub properties: BTreeMap<String, String>,
    /// Whether a source gives an event for each item of a message that is just `{"records": [...]}`, as Azure
    /// writes its logs. By default it does for an event hub.
    pub splits_records: bool,
}

/// The credentials for SASL authentication.
#[derive(Clone, Debug)]
pub struct Sasl {
    /// `PLAIN`, `SCRAM-SHA-256` or `SCRAM-SHA-512`, in any letter case.
    pub mechanism: String,
    /// The user's name.
    pub user: String,
    /// The user's password.
    pub password: Secret,
}

impl Topic {
    /// The topic `name`, with neither TLS nor SASL.
    pub fn new(brokers: impl Into<String>, name: impl Into<String>) -> Self {
        let (brokers, name) = (brokers.into(), name.into());
        Self { brokers, name, tls: None, sasl: None, properties: BTreeMap::new(), splits_records: false }
    }

    /// The event hub `hub`, or else the one that `connection_string` names, with the settings that Azure asks for.
    ///
    /// # Errors
    ///
    /// If the string has no endpoint, or no hub is named, or the two names differ.
    pub fn event_hub(connection_string: &Secret, hub: Option<&str>) -> Result<Self, Fault> {
        let part = |key: &str| {
            let mut pairs = connection_string.expose().split(';').filter_map(|pair| pair.split_once('='));
            pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(key)).map(|(_, value)| value.trim())
        };
        let host =
            part("Endpoint").and_then(|url| url.split_once("://")).map(|(_, it)| it.trim_end_matches('/'));
        let is_host = |host: &&str| host.chars().all(|it| it.is_ascii_alphanumeric() || "-.:".contains(it));
        let host = host.filter(is_host).ok_or_else(|| {
            misconfigured("the connection string needs `Endpoint=sb://NAMESPACE.servicebus.windows.net/`")
        })?;
        let name = match (hub, part("EntityPath")) {
            (Some(hub), Some(own)) if !hub.eq_ignore_ascii_case(own) => {
                return Err(misconfigured(format!("the connection string is for another hub than {hub}")));
            }
            (hub, own) => {
                hub.or(own).ok_or_else(|| misconfigured("name the hub: the connection string does not"))?
            }
        };
        let properties = [
            // Azure closes a connection after four idle minutes, and after a request of a megabyte.
            ("socket.keepalive.enable", "true"),
            ("metadata.max.age.ms", "180000"),
            ("connections.max.idle.ms", "180000"),
            ("message.max.bytes", "1000000"),
            ("request.timeout.ms", "60000"),
            ("session.timeout.ms", "30000"),
            ("compression.type", "none"),
            // A throughput unit takes 1,000 events a second. A request over that is delayed, and is refused with a
            // policy violation if the delay would pass its timeout. Meanwhile the other records wait here.
            ("batch.num.messages", "1000"),
            ("message.timeout.ms", "900000"),
        ];
        let (mechanism, user) = ("PLAIN".to_owned(), "$ConnectionString".to_owned());
        Ok(Self {
            brokers: if host.contains(':') { host.to_owned() } else { format!("{host}:9093") },
            name: name.to_owned(),
            tls: Some(Tls::default()),
            sasl: Some(Sasl { mechanism, user, password: connection_string.clone() }),
            properties: properties.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
            splits_records: true,
        })
    }

    /// Its address, with no credentials.
    pub(super) fn url(&self) -> String {
        format!("kafka://{}/{}", self.brokers, self.name)
    }

    /// The validated client configuration. [`properties`](Self::properties) override `defaults`.
    pub(super) fn config(&self, defaults: &[(&str, &str)]) -> Result<ClientConfig, Fault> {
        check_name(self.name.as_bytes())?;
        self.client_config(defaults)
    }

    /// Like [`config`](Self::config), whatever the topic's name is.
    pub(super) fn client_config(&self, defaults: &[(&str, &str)]) -> Result<ClientConfig, Fault> {
        let mut config = ClientConfig::new();
        let protocol = ["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"];
        let protocol = protocol[usize::from(self.tls.is_some()) + 2 * usize::from(self.sasl.is_some())];
        let common = [
            ("bootstrap.servers", self.brokers.as_str()),
            ("security.protocol", protocol),
            ("client.id", "fishweir"),
            ("reconnect.backoff.max.ms", "2000"),
        ];
        common.iter().chain(defaults).for_each(|(key, value)| _ = config.set(*key, *value));
        if let Some(tls) = &self.tls {
            if !tls.fingerprints.is_empty() {
                return Err(misconfigured("tls.fingerprint: librdkafka cannot pin a certificate; set `ca`"));
            }
            tls.client(RootCertStore::empty).map_err(misconfigured)?;
            let key = tls.key.as_ref().or(tls.cert.as_ref());
            for (name, path) in [("ca", tls.ca.as_ref()), ("certificate", tls.cert.as_ref()), ("key", key)] {
                path.map(|path| config.set(format!("ssl.{name}.location"), path.to_string_lossy()));
            }
        }
        if let Some(Sasl { mechanism, user, password }) = &self.sasl {
            let mechanism = MECHANISMS.into_iter().find(|it| it.eq_ignore_ascii_case(mechanism));
            let unknown = || misconfigured(format!("the SASL mechanism is one of {}", MECHANISMS.join(", ")));
            config.set("sasl.mechanism", mechanism.ok_or_else(unknown)?);
            config.set("sasl.username", user).set("sasl.password", password.expose());
        }
        for (key, value) in &self.properties {
            if FIXED.contains(&key.trim_start_matches("topic.")) {
                return Err(misconfigured(format!("the property {key} is fishweir's own to set")));
            }
            config.set(key, value);
        }
        config.create_native_config().map_err(config_fault)?;
        Ok(config)
    }
}

pub(super) fn is_legal(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"._-".contains(byte)
}

pub(super) fn check_name(name: &[u8]) -> Result<(), Fault> {
    if (1..=NAME_BYTES).contains(&name.len()) && name.iter().all(is_legal) {
        return Ok(());
    }
    Err(misconfigured("a topic's name is 1 to 249 letters, digits, dots, dashes and underscores"))
}

/// Leaves out the properties, which may hold secrets.
impl fmt::Debug for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Topic").field(&self.url()).finish()
    }
}

/// The fault for a client that cannot be created. The library's own message is not used, because it quotes the
/// value, which may be a secret.
pub(super) fn config_fault(error: KafkaError) -> Fault {
    match error {
        KafkaError::ClientConfig(_, _, key, _) => {
            misconfigured(format!("librdkafka has no property {key}, or refuses its value"))
        }
        other => misconfigured(other),
    }
}

/// Asks the cluster whether `topic` can be used.
pub(super) fn probe(client: &Client<impl ClientContext>, topic: &str) -> Result<(), RDKafkaErrorCode> {
    let found = metadata(client, Some(topic))?;
    found.topics().iter().find_map(|topic| topic.error()).map_or(Ok(()), |error| Err(error.into()))
}

/// What the cluster says of `topic`, or of every topic.
pub(super) fn metadata(
    client: &Client<impl ClientContext>,
    topic: Option<&str>,
) -> Result<Metadata, RDKafkaErrorCode> {
    let found = client.fetch_metadata(topic, PROBE_TIMEOUT);
    found.map_err(|error| error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail))
}

#[cfg(test)]
mod tests {
    use super::*;

    const STRING: &str =
        "Endpoint=sb://logs.servicebus.windows.net/;SharedAccessKeyName=send;SharedAccessKey=c2VzYW1l=";

    fn hub(suffix: &str, hub: Option<&str>) -> Result<Topic, Fault> {
        Topic::event_hub(&Secret::new(&format!("{STRING}{suffix}")).unwrap(), hub)
    }

    #[test]
    fn a_connection_string_gives_the_settings_of_the_kafka_endpoint() {
        let topic = hub(";entitypath=web", None).unwrap();
        let config = topic.config(&[("compression.type", "lz4")]).unwrap();
        assert_eq!(topic.url(), "kafka://logs.servicebus.windows.net:9093/web");
        let keys = ["security.protocol", "sasl.mechanism", "sasl.username", "compression.type"];
        assert_eq!(
            keys.map(|key| config.get(key).unwrap()),
            ["sasl_ssl", "PLAIN", "$ConnectionString", "none"]
        );
        assert!(config.get("sasl.password").unwrap().starts_with(STRING));
    }

    #[test]
    fn mistakes_are_named_and_never_quote_a_secret() {
        let with = |key: &str| {
            let mut topic = hub("", Some("web")).unwrap();
            topic.properties.insert(key.into(), "c2VzYW1l".into());
            topic.config(&[]).map(|_| topic)
        };
        for (result, words) in [
            (hub("", None), "name the hub"),
            (hub(";EntityPath=a", Some("b")), "another hub"),
            (Topic::event_hub(&Secret::new("SharedAccessKey=c2VzYW1l").unwrap(), None), "Endpoint="),
            (with("topic.acks"), "fishweir's own"),
            (with("sasl.pasword"), "sasl.pasword"),
            (with("linger.ms"), "linger.ms"),
        ] {
            let message = result.unwrap_err().to_string();
            assert!(message.contains(words) && !message.contains("c2VzYW1l"), "{message}");
        }
    }
}
