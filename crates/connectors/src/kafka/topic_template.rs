//! Gives each event a legal topic name, and knows which of those topics can be written.

use std::collections::{BTreeSet, HashMap};
use std::io::Write;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use fishweir_conditions::{Scalar, Template};
use fishweir_event::{Batch, Event, Fault, Timestamp};
use rdkafka::error::RDKafkaErrorCode;
use xxhash_rust::xxh3::xxh3_64;

use super::topic::{NAME_BYTES, check_name, is_legal};

const MISSING: &[u8] = b"_missing";
const EMPTY: &[u8] = b"_empty";
/// A dash and 16 hex digits.
const HASH_BYTES: usize = 17;
/// The most topics that are asked about in one [`PERIOD`]. The client keeps memory for each.
const MAX_TOPICS: usize = 10_000;
const PERIOD: Duration = Duration::from_hours(1);
/// A broker that makes topics on demand says at first that there is none.
const CREATION_TRIES: usize = 8;
const CREATION_DELAY: Duration = Duration::from_millis(250);
/// How long a refusal stands before the cluster is asked again.
const REFUSAL_TIME: Duration = Duration::from_secs(30);

/// Why a topic cannot be written, and when the cluster said so.
type Refusal = (RDKafkaErrorCode, Instant);

pub(super) struct TopicTemplate {
    template: Template,
    known: HashMap<Arc<str>, Option<Refusal>>,
    known_since: Instant,
    /// The topic of each event of the latest batch.
    assigned: Vec<Arc<str>>,
}

impl TopicTemplate {
    pub(super) fn new(template: Template) -> Result<Self, Fault> {
        // Values are made legal, so any event shows whether the template's own text is.
        let (mut batch, mut sample) = (Batch::new(), Vec::new());
        batch.push(0, Timestamp::default(), b"");
        batch.events().for_each(|event| template.render(&event, &mut sample, |_, out| out.push(b'x')));
        check_name(&sample)?;
        Ok(Self { template, known: HashMap::new(), known_since: Instant::now(), assigned: Vec::new() })
    }

    /// Forgets the topics that could be written, since one may have been deleted, and refuses those `denied`.
    pub(super) fn reset(&mut self, denied: BTreeSet<String>) {
        self.known.retain(|_, refusal| refusal.is_some());
        let refusal = Some((RDKafkaErrorCode::TopicAuthorizationFailed, Instant::now()));
        self.known.extend(denied.into_iter().map(|topic| (topic.into(), refusal)));
    }

    pub(super) fn topic_of(&self, index: usize) -> Option<&str> {
        self.assigned.get(index).map(|topic| &**topic)
    }

    /// The topic that the template names for `event`, whether or not it exists.
    pub(super) fn name_for(&self, event: &Event<'_>) -> String {
        render(&self.template, event, &mut Vec::new()).to_owned()
    }

    /// Finds each event's topic, and asks `probe` about the new ones. Returns why, if one cannot be written.
    pub(super) fn assign(
        &mut self,
        batch: &Batch,
        probe: impl Fn(&str) -> Result<(), RDKafkaErrorCode>,
    ) -> Result<Option<String>, RDKafkaErrorCode> {
        let now = Instant::now();
        if now >= self.known_since + PERIOD {
            (self.known, self.known_since) = (HashMap::new(), now);
        }
        let (mut text, mut to_ask, mut new_count) = (Vec::new(), BTreeSet::<Arc<str>>::new(), 0);
        self.assigned.clear();
        for event in batch.events() {
            let name = render(&self.template, &event, &mut text);
            let topic = match (self.known.get_key_value(name), to_ask.get(name)) {
                (_, Some(topic)) | (Some((topic, None)), _) => topic.clone(),
                (Some((topic, Some((_, at)))), _) => {
                    to_ask.extend((now >= *at + REFUSAL_TIME).then(|| topic.clone()));
                    topic.clone()
                }
                (None, None) if self.known.len() + new_count >= MAX_TOPICS => {
                    return Ok(Some(format!(
                        "the template has given more than {MAX_TOPICS} topics in an hour"
                    )));
                }
                (None, None) => {
                    let topic = Arc::<str>::from(name);
                    new_count += usize::from(to_ask.insert(topic.clone()));
                    topic
                }
            };
            self.assigned.push(topic);
        }
        self.ask(to_ask, probe)?;
        let refusal =
            |topic: &Arc<str>| Some(format!("the topic {topic}: {}", self.known.get(topic)?.as_ref()?.0));
        Ok(self.assigned.chunk_by(Arc::ptr_eq).find_map(|same| refusal(&same[0])))
    }

    /// All the topics share one wait for their creation.
    fn ask(
        &mut self,
        mut topics: BTreeSet<Arc<str>>,
        probe: impl Fn(&str) -> Result<(), RDKafkaErrorCode>,
    ) -> Result<(), RDKafkaErrorCode> {
        use RDKafkaErrorCode::*;
        for tries_left in (0..CREATION_TRIES).rev() {
            for topic in std::mem::take(&mut topics) {
                let may_wait = tries_left > 0 && !self.known.contains_key(&topic);
                let refusal = match probe(&topic) {
                    Err(UnknownTopicOrPartition | LeaderNotAvailable) if may_wait => {
                        topics.insert(topic);
                        continue;
                    }
                    Err(
                        code @ (UnknownTopicOrPartition
                        | TopicAuthorizationFailed
                        | InvalidTopic
                        | PolicyViolation),
                    ) => Some((code, Instant::now())),
                    Err(code) => return Err(code),
                    Ok(()) => None,
                };
                self.known.insert(topic, refusal);
            }
            if topics.is_empty() {
                break;
            }
            thread::sleep(CREATION_DELAY);
        }
        Ok(())
    }
}

fn render<'a>(template: &Template, event: &Event<'_>, out: &'a mut Vec<u8>) -> &'a str {
    out.clear();
    template.render(event, out, escape);
    // A time code such as %e can give a space. Kafka keeps names that begin with two underscores for itself.
    let is_internal = out.starts_with(b"__") && !template.prefix().starts_with("__");
    if is_internal || check_name(out).is_err() || matches!(&**out, b"." | b"..") {
        make_legal(out, 0);
        if out.starts_with(b"__") {
            out[0] = b'-';
        }
    }
    str::from_utf8(out).unwrap_or_default()
}

fn escape(value: Scalar<'_>, out: &mut Vec<u8>) {
    let start = out.len();
    value.write(out);
    match &out[start..] {
        [] => out.extend_from_slice(if value == Scalar::Null { MISSING } else { EMPTY }),
        text if text != MISSING && text != EMPTY && text.iter().all(is_legal) => {}
        _ => make_legal(out, start),
    }
}

/// Replaces what is not legal from `start` on. A hash of the original keeps distinct values apart.
fn make_legal(out: &mut Vec<u8>, start: usize) {
    let hash = xxh3_64(&out[start..]);
    out.truncate(start + NAME_BYTES - HASH_BYTES);
    out[start..].iter_mut().filter(|byte| !is_legal(byte)).for_each(|byte| *byte = b'_');
    // Writing to a `Vec` cannot fail.
    let _ = write!(out, "-{hash:016x}");
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    fn batch(messages: impl IntoIterator<Item: AsRef<[u8]>>) -> Batch {
        let mut batch = Batch::new();
        messages.into_iter().for_each(|it| batch.push(0, Timestamp::default(), it.as_ref()));
        batch
    }

    fn template(text: &str) -> Result<TopicTemplate, Fault> {
        TopicTemplate::new(text.parse().unwrap())
    }

    #[test]
    fn any_value_gives_a_legal_name_of_its_own() {
        let (long, longer) = ("x".repeat(300), "x".repeat(301));
        let values = [
            "web_1",
            "web 1",
            "web/1",
            "",
            "_empty",
            ".",
            "..",
            "__consumer_offsets",
            "kö\0",
            &long,
            &longer,
        ];
        let mut topics = template("{message}").unwrap();
        assert_eq!(topics.assign(&batch(values), |_| Ok(())), Ok(None));
        let names = BTreeSet::from_iter(&topics.assigned);
        assert_eq!((names.len(), topics.topic_of(0)), (values.len(), Some("web_1")));
        for name in names {
            assert!(
                check_name(name.as_bytes()).is_ok() && !name.starts_with("__") && name.len() > 2,
                "{name}"
            );
        }
        assert!(template("logs {host}").is_err() && template("{time:%H:%M}").is_err());
    }

    #[test]
    fn a_topic_that_is_being_made_is_waited_for_and_asked_about_once() {
        let (mut topics, asked) = (template("{message}").unwrap(), Cell::new(0));
        let probe = |_: &str| match asked.replace(asked.get() + 1) {
            0 => Err(RDKafkaErrorCode::UnknownTopicOrPartition),
            _ => Ok(()),
        };
        (0..2).for_each(|_| assert_eq!(topics.assign(&batch(["a", "a"]), probe), Ok(None)));
        assert_eq!(asked.get(), 2);
    }

    #[test]
    fn topics_past_the_limit_are_refused_and_the_others_go_on() {
        let mut topics = template("t{message}").unwrap();
        let mut assign = |numbers: std::ops::Range<usize>| {
            topics.assign(&batch(numbers.map(|it| it.to_string())), |_| Ok(())).unwrap()
        };
        assert_eq!(assign(0..MAX_TOPICS), None);
        assert!(assign(0..MAX_TOPICS + 1).unwrap().contains("more than 10000 topics"));
        assert_eq!(assign(0..3), None);
    }
}
