//! Finds each event's tenant and stream, and bounds the number of streams.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::time::{Duration, Instant};

use fishweir_conditions::{Scalar, Template};
use fishweir_event::{Event, Fault, Notice, NoticeKind, Timestamp};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::bulk::Rendered;
use crate::fault::misconfigured;

/// Each file is a stream, because Loki refuses a line that is an hour behind the newest of its stream.
const DEFAULT_LABELS: [(&str, &str); 3] =
    [("host", "{host}"), ("service_name", "{sourcetype}"), ("source", "{source}")];
/// By default Loki allows a tenant 5,000 streams in all, 15 labels, and values of 2,048 bytes.
const MAX_STREAMS: usize = 1000;
const MAX_LABELS: usize = 15;
const VALUE_BYTES: usize = 2048;
const TENANT_BYTES: usize = 150;
const PERIOD: Duration = Duration::from_hours(1);
const OVERFLOW: &str = r#"{service_name="fishweir_overflow"}"#;
/// A stream needs a label. This is the one that Loki itself gives if it finds no service.
const UNLABELLED: &str = r#"{service_name="unknown_service"}"#;

/// The time of a stream's last event, and how many in a row have had it.
#[derive(Clone, Copy, Default)]
struct LastTime(Timestamp, i64);

pub(super) struct Streams {
    tenant: Rendered,
    labels: BTreeMap<String, Rendered>,
    pub(super) max: usize,
    /// Where in `last_times` each stream of this period is, by its hash. The first there is the overflow stream.
    known: HashMap<u64, usize>,
    last_times: Vec<LastTime>,
    period_start: Instant,
    /// The current stream: its place in `last_times`, its tenant, and its labels as Loki reads them.
    current: usize,
    pub(super) current_tenant: String,
    pub(super) selector: String,
    has_overflowed: bool,
    pub(super) notices: Vec<Notice>,
}

pub(super) fn stream_hash(tenant: &str, selector: &[u8]) -> u64 {
    xxh3_64_with_seed(selector, xxh3_64(tenant.as_bytes()))
}

fn is_tenant_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "!-_.*'()".contains(letter)
}

pub(super) fn tenant_template(text: Option<&str>) -> Result<Rendered, Fault> {
    let template: Template = text.unwrap_or_default().parse().map_err(misconfigured)?;
    if text.is_some() && template.literal().is_some_and(|name| name.is_empty() || legal_tenant(name) != name)
    {
        return Err(misconfigured("a tenant has 1 to 150 letters, digits and signs among !-_.*'()"));
    }
    Ok(Rendered::new(template, |value, out| {
        let start = out.len();
        value.write(out);
        if out.len() == start {
            out.extend_from_slice(if value == Scalar::Null { b"_missing" } else { b"_empty" });
        }
    }))
}

/// A name that has to be changed gets a hash, so that distinct values never share a tenant.
fn legal_tenant(name: &str) -> String {
    if name.len() <= TENANT_BYTES && name.chars().all(is_tenant_letter) && ![".", ".."].contains(&name) {
        return name.to_owned();
    }
    let start = name.chars().map(|it| if is_tenant_letter(it) { it } else { '_' }).take(TENANT_BYTES - 17);
    format!("{}-{:016x}", String::from_iter(start), xxh3_64(name.as_bytes()))
}

impl Streams {
    pub(super) fn new(tenant: Rendered) -> Result<Self, Fault> {
        let mut streams = Self {
            tenant,
            labels: BTreeMap::new(),
            max: MAX_STREAMS,
            known: HashMap::new(),
            last_times: vec![LastTime::default()],
            period_start: Instant::now(),
            current: 0,
            current_tenant: String::new(),
            selector: String::new(),
            has_overflowed: false,
            notices: Vec::new(),
        };
        streams.set_labels(DEFAULT_LABELS).map(|()| streams)
    }

    pub(super) fn set_labels<'a>(
        &mut self,
        labels: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<(), Fault> {
        self.labels.clear();
        for (name, template) in labels {
            let is_name = name.starts_with(|first: char| first.is_ascii_alphabetic())
                && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
            if !is_name {
                return Err(misconfigured(format!(
                    "the label {name:?} is not a letter and then letters, digits or _"
                )));
            }
            let template =
                template.parse().map_err(|error| misconfigured(format!("the label {name}: {error}")))?;
            self.labels.insert(name.to_owned(), Rendered::new(template, |value, out| value.write(out)));
        }
        match self.labels.len() {
            1..=MAX_LABELS => Ok(()),
            _ => Err(misconfigured(format!("a stream has from 1 to {MAX_LABELS} labels"))),
        }
    }

    /// The labels' names and their values for the current event, without those that are empty.
    pub(super) fn labels(&self) -> impl Iterator<Item = (&str, std::borrow::Cow<'_, str>)> {
        self.labels.iter().map(|(name, value)| (&**name, value.text())).filter(|(_, value)| !value.is_empty())
    }

    /// The events' values that a label has whole.
    pub(super) fn names_in_labels(&self) -> Vec<String> {
        let whole = |template: &Template| {
            let name = template
                .names()
                .next()
                .filter(|name| template.to_string() == format!("{{{}}}", name.as_str()));
            name.map(|name| name.as_str().to_owned())
        };
        self.labels.values().filter_map(|value| whole(value.template())).collect()
    }

    pub(super) fn is_overflow(&self) -> bool {
        self.current == 0
    }

    /// Makes the stream of `event` the current one. Returns whether it may be another than before.
    #[inline]
    pub(super) fn update(&mut self, event: &Event<'_>, is_first: bool) -> bool {
        if is_first && self.period_start.elapsed() >= PERIOD {
            (self.known, self.period_start, self.has_overflowed) = (HashMap::new(), Instant::now(), false);
            self.last_times.truncate(1);
        }
        let parts = self.labels.values_mut().chain([&mut self.tenant]);
        let has_changed = parts.fold(false, |has_changed, part| part.update(event, is_first) | has_changed);
        if has_changed {
            self.select();
        }
        has_changed
    }

    fn select(&mut self) {
        let mut selector = std::mem::take(&mut self.selector);
        selector.clear();
        for (name, value) in self.labels() {
            selector.extend([if selector.is_empty() { "{" } else { ", " }, name, "=\""]);
            for letter in value[..value.floor_char_boundary(VALUE_BYTES)].chars() {
                match letter {
                    '"' | '\\' => selector.extend(['\\', letter]),
                    // Loki's parser takes a plain U+FFFD for invalid UTF-8.
                    '\0'..' ' | '\u{fffd}' => _ = write!(selector, "\\u{:04x}", u32::from(letter)),
                    _ => selector.push(letter),
                }
            }
            selector.push('"');
        }
        selector.push_str(if selector.is_empty() { UNLABELLED } else { "}" });
        self.current_tenant = legal_tenant(&self.tenant.text());
        let hash = stream_hash(&self.current_tenant, selector.as_bytes());
        self.current = self.known.get(&hash).copied().unwrap_or(0);
        if self.current == 0 && self.known.len() < self.max {
            self.current = self.last_times.len();
            self.known.insert(hash, self.current);
            self.last_times.push(LastTime::default());
        } else if self.current == 0 {
            OVERFLOW.clone_into(&mut selector);
            if !std::mem::replace(&mut self.has_overflowed, true) {
                let message = format!(
                    "the labels have given {} streams in an hour, so events of further ones go to {OVERFLOW}; \
                     choose labels with fewer values, or raise max_streams",
                    self.max
                );
                self.notices.push(Notice::new(NoticeKind::Note, "", message));
            }
        }
        self.selector = selector;
    }

    /// The time to send for the current event. Before version 3.7, Loki drops a line that equals another of the same
    /// time. So events in a row with one time are set a nanosecond apart, which also keeps their order.
    #[inline]
    pub(super) fn distinct_time(&mut self, time: Timestamp) -> Timestamp {
        let last = &mut self.last_times[self.current];
        let earlier = if last.0 == time { last.1 } else { 0 };
        *last = LastTime(time, earlier + 1);
        Timestamp::from_nanos(time.as_nanos().saturating_add(earlier))
    }
}
