//! A Kafka topic or an event hub, from its settings.

use fishweir_connectors::kafka::{KafkaSink, Sasl, Topic};
use fishweir_connectors::{CommitAfter, StreamSource};

use super::{PASSWORD_VARIABLE, Remote, System};
use crate::SourceConfig;
use crate::error::Invalid;

const CONNECTION_STRING_VARIABLE: &str = "FISHWEIR_CONNECTION_STRING";
const GROUP: &str = "fishweir";

impl Remote<'_> {
    fn topic(&self) -> Result<Topic, Invalid> {
        let Self { url, keys } = self;
        let name = url.place.path.first().map(String::as_str);
        let mut topic = if url.place.system == System::EventHubs {
            Topic::event_hub(&self.secret(None, CONNECTION_STRING_VARIABLE)?, name).map_err(Invalid::new)?
        } else {
            let broker = |(host, port): &(String, u16)| {
                if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
            };
            Topic::new(
                url.place.servers.iter().map(broker).collect::<Vec<_>>().join(","),
                name.unwrap_or_default(),
            )
        };
        topic.tls = self.tls();
        topic.splits_records = url.switch("split_records")?.unwrap_or(topic.splits_records);
        let mechanism = url.options.get("mechanism").cloned();
        if let Some(user) = url.user.clone() {
            let password = self.secret(url.password.as_ref(), PASSWORD_VARIABLE)?;
            topic.sasl =
                Some(Sasl { mechanism: mechanism.unwrap_or_else(|| "PLAIN".to_owned()), user, password });
        } else if topic.sasl.is_none()
            && (keys.secret.is_some() || url.password.is_some() || mechanism.is_some())
        {
            return Err(Invalid::new("SASL needs a user: write kafka://USER@HOST/TOPIC").key("url"));
        }
        topic.properties.extend(url.options.clone().into_iter().filter(|(key, _)| key.contains('.')));
        Ok(topic)
    }

    pub(super) fn kafka_sink(&self) -> Result<KafkaSink, Invalid> {
        KafkaSink::new(&self.topic()?).map_err(Invalid::new)
    }

    pub(super) fn kafka_source(&self, config: &SourceConfig) -> Result<StreamSource, Invalid> {
        let option = |key| self.url.options.get(key).map(String::as_str);
        let commit_after = match option("commit_after").map(str::to_ascii_lowercase).as_deref() {
            None | Some("delivery") => CommitAfter::Delivery,
            Some("store") => CommitAfter::Store,
            Some(_) => return Err(Invalid::new("the option commit_after is delivery or store").key("url")),
        };
        let source = self.topic()?.source(option("group").unwrap_or(GROUP)).map_err(Invalid::new)?;
        Ok(config.streamed(source).commit_after(commit_after))
    }
}
