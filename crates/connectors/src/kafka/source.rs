//! A topic as a source, shared among the members of a consumer group.

use fishweir_event::{Fault, Metadata};

use super::Topic;
use super::member::{Callbacks, Member};
use super::reader::Reader;
use super::topic::{misconfigured, unusable};
use crate::StreamSource;

const PROPERTIES: [(&str, &str); 6] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    // Doubt repeats. What this passes over is reported as a gap.
    ("auto.offset.reset", "earliest"),
    ("enable.partition.eof", "true"),
    ("queued.max.messages.kbytes", "32768"),
    // The usual second would leave the pipeline idle each time the queue had filled.
    ("fetch.queue.backoff.ms", "10"),
];

impl Topic {
    /// A source called `kafka://BROKERS/TOPIC`, which reads the topic as a member of the consumer group
    /// `group`, from its beginning if the group is new.
    ///
    /// Records from a [`KafkaSink`](super::KafkaSink) become the events that they were, ids included. Offsets
    /// that retention removes unread are reported as lost. A run to the end reads what its partitions held
    /// when it got them.
    ///
    /// # Errors
    ///
    /// [`FaultKind::Config`](fishweir_event::FaultKind::Config), if `group` is empty or a setting cannot be used.
    pub fn source(&self, group: &str) -> Result<StreamSource, Fault> {
        if group.is_empty() {
            return Err(misconfigured("the group's name is empty"));
        }
        let config = self.config(&[&PROPERTIES[..], &[("group.id", group)]].concat())?;
        let (url, topic, splits_records) = (self.url(), self.name.clone(), self.splits_records);
        let labels = Metadata::new("", format!("kafka:{topic}"), &topic);
        Ok(StreamSource::new(url.clone(), labels, move |link, _| {
            let consumer = config.create_with_context(Callbacks::default()).map_err(unusable)?;
            let reader = Reader::new(&url, link.gatherer()?, splits_records);
            let member = Member::new(consumer, topic.clone(), reader, link.handover);
            Ok(move || member.run(link.mode))
        }))
    }
}
