//! A Kafka topic or an event hub, as a source or a destination.

#[cfg(feature = "kafka")]
use fishweir_connectors::CommitAfter;
#[cfg(feature = "kafka")]
use fishweir_connectors::kafka::{KafkaSink, Sasl, Topic};
use fishweir_engine::Builder;
use fishweir_event::Format;

use super::Server;
use super::url::OptionType::{Switch, Text};
use super::url::{Options, Syntax, Url};
use crate::destination::{DestinationKind, Target};
use crate::document::Keys;
use crate::error::{Invalid, Result, ensure};
use crate::reload::Handover;
use crate::source::{Payload, SourceKind, SourceSettings};

pub(super) const KAFKA: Syntax = Syntax {
    form: "kafka://[USER@]HOST[:PORT][,HOST[:PORT]]/TOPIC",
    ports: Some((9092, 9093)),
    accepts: |it| !it.hosts.is_empty() && it.path.len() == 1,
    has_properties: true,
    takes_template: true,
};
const EVENT_HUBS: Syntax = Syntax {
    form: "eventhubs://HUB",
    ports: None,
    accepts: |it| it.path.len() <= 1,
    has_properties: true,
    takes_template: true,
};
const SOURCE_OPTIONS: &Options = &[("group", Text), ("commit_after", Text), ("split_records", Switch)];

#[derive(Clone)]
pub(crate) struct KafkaTopic {
    server: Server,
    is_event_hub: bool,
}

impl KafkaTopic {
    fn new(keys: &mut Keys<'_>, secret_keys: &[&'static str]) -> Self {
        Self { server: Server::read(keys, secret_keys), is_event_hub: keys.kind == "eventhubs://" }
    }

    fn url(&self, own_options: &Options) -> Result<Url> {
        let (syntax, login): (_, &Options) =
            if self.is_event_hub { (EVENT_HUBS, &[]) } else { (KAFKA, &[("mechanism", Text)]) };
        self.server.parse_url(&syntax, &[own_options, login, &[("ca", Text)]].concat())
    }

    #[cfg(feature = "kafka")]
    fn topic(&self, url: &Url) -> Result<Topic> {
        let name = url.location.path.first().map(String::as_str);
        let mut topic = if self.is_event_hub {
            let connection_string = self.server.secret(None, "FISHWEIR_CONNECTION_STRING")?;
            Topic::event_hub(&connection_string, name).map_err(Invalid::new)?
        } else {
            let broker = |(host, port): &(String, u16)| {
                if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
            };
            let brokers: Vec<_> = url.location.hosts.iter().map(broker).collect();
            Topic::new(brokers.join(","), name.unwrap_or_default())
        };
        topic.tls = self.server.tls(url);
        topic.splits_records = url.switch("split_records").unwrap_or(topic.splits_records);
        let mechanism = url.options.get("mechanism").cloned();
        if let Some(user) = url.user.clone() {
            let password = self.server.secret(url.password.as_ref(), Server::PASSWORD_VARIABLE)?;
            let mechanism = mechanism.unwrap_or_else(|| "PLAIN".to_owned());
            topic.sasl = Some(Sasl { mechanism, user, password });
        } else if topic.sasl.is_none()
            && (self.server.password.is_some() || url.password.is_some() || mechanism.is_some())
        {
            return Err(Invalid::new("SASL needs a user: write kafka://USER@HOST/TOPIC"));
        }
        topic.properties.extend(url.options.clone().into_iter().filter(|(key, _)| key.contains('.')));
        Ok(topic)
    }
}

impl SourceKind for KafkaTopic {
    fn read(keys: &mut Keys<'_>) -> Self {
        // Among sources, `token` is a receiver's key.
        Self::new(keys, &["password", "connection_string"])
    }

    fn payload(&self) -> Payload {
        Payload::Messages
    }

    fn check(&self, _: &SourceSettings) -> Result<()> {
        let is_template = self.url(SOURCE_OPTIONS)?.location.path.iter().any(|name| name.contains('{'));
        ensure(!is_template, "url", "a source reads one topic: only a destination takes a template")
    }

    #[cfg(feature = "kafka")]
    fn build(&self, builder: Builder, settings: &SourceSettings, _: &mut Handover) -> Result<Builder> {
        let url = self.url(SOURCE_OPTIONS)?;
        let option = |key| url.options.get(key).map(String::as_str);
        let commit_after = match option("commit_after").map(str::to_ascii_lowercase).as_deref() {
            None | Some("delivery") => CommitAfter::Delivery,
            Some("store") => CommitAfter::Store,
            Some(_) => return Err(Invalid::new("the option commit_after is delivery or store")),
        };
        let source = self.topic(&url)?.source(option("group").unwrap_or("fishweir")).map_err(Invalid::new)?;
        Ok(builder.source(settings.configure_stream(source).commit_after(commit_after)))
    }

    #[cfg(not(feature = "kafka"))]
    fn build(&self, _: Builder, _: &SourceSettings, _: &mut Handover) -> Result<Builder> {
        Err(Invalid::missing_feature("kafka"))
    }
}

impl DestinationKind for KafkaTopic {
    fn read(keys: &mut Keys<'_>) -> Self {
        Self::new(keys, Server::SECRET_KEYS)
    }

    fn check(&self) -> Result<Target> {
        Ok(Target::Server(self.url(&[])?.location))
    }

    fn takes_format(&self) -> bool {
        true
    }

    #[cfg(feature = "kafka")]
    fn build(&self, builder: Builder, format: Format) -> Result<Builder> {
        let sink = KafkaSink::new(&self.topic(&self.url(&[])?)?).map_err(Invalid::new)?;
        Ok(builder.sink(sink.format(format)))
    }

    #[cfg(not(feature = "kafka"))]
    fn build(&self, _: Builder, _: Format) -> Result<Builder> {
        Err(Invalid::missing_feature("kafka"))
    }
}
