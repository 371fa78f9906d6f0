//! Which stored events a reader wants.

use std::ops::Range;

use fishweir_conditions::Condition;
use fishweir_event::{Batch, Metadata, Run, StreamId, Timestamp};
use globset::{Glob, GlobMatcher};
use regex::bytes::{Regex, RegexBuilder};

/// Each regex search may scan to the end of the frame. After this many, events are tested one by one.
const MAX_SEARCHES: u32 = 64;

/// A regular expression that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("invalid pattern: {0}")]
pub struct FilterError(regex::Error);

/// Chooses events. An event must meet every kind of condition that is set; by default none is.
///
/// A name is matched exactly or as a glob, in which `*` also matches `/`. Several names of one kind mean
/// any of them.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Filter {
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    source: NamePatterns,
    host: NamePatterns,
    sourcetype: NamePatterns,
    index: NamePatterns,
    stream: Option<StreamId>,
    grep: Option<Grep>,
    conditions: Vec<Condition>,
    /// The inclusive bounds that the conditions put on time.
    earliest: Option<Timestamp>,
    latest: Option<Timestamp>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct NamePatterns(Vec<(String, Option<GlobMatcher>)>);

impl NamePatterns {
    pub(crate) fn add(&mut self, name: &str) {
        // A name that is not a valid glob, such as `app[1`, can still match exactly.
        self.0.push((name.to_owned(), Glob::new(name).ok().map(|glob| glob.compile_matcher())));
    }

    pub(crate) fn matches(&self, value: &str) -> bool {
        let fits = |(name, glob): &(String, Option<GlobMatcher>)| {
            name == value || glob.as_ref().is_some_and(|glob| glob.is_match(value))
        };
        self.0.is_empty() || self.0.iter().any(fits)
    }
}

#[derive(Clone, Debug)]
struct Grep {
    regex: Regex,
    /// Whether a search of the frame's joined text could miss a match in one event, as it would for `\A`.
    is_per_event: bool,
}

impl Grep {
    /// The next match in a frame's text, or a range that runs to its end if every event must be tried.
    fn next(&self, text: &[u8], from: usize) -> Option<Range<usize>> {
        if self.is_per_event {
            return Some(from..usize::MAX);
        }
        self.regex.find_at(text, from).map(|found| found.range())
    }
}

impl Filter {
    /// A filter that every event passes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only events that happened at or after `time`. It replaces any earlier one.
    pub fn since(self, time: Timestamp) -> Self {
        Self { since: Some(time), ..self }
    }

    /// Only events that happened before `time`. It replaces any earlier one.
    pub fn until(self, time: Timestamp) -> Self {
        Self { until: Some(time), ..self }
    }

    /// Only events from this source, such as a path.
    pub fn source(mut self, name: &str) -> Self {
        self.source.add(name);
        self
    }

    /// Only events from this host.
    pub fn host(mut self, name: &str) -> Self {
        self.host.add(name);
        self
    }

    /// Only events of this sourcetype.
    pub fn sourcetype(mut self, name: &str) -> Self {
        self.sourcetype.add(name);
        self
    }

    /// Only events of this index.
    pub fn index(mut self, name: &str) -> Self {
        self.index.add(name);
        self
    }

    /// Only events whose text has a match of `pattern`, which replaces any earlier one. `^` and `$` match
    /// at each line of an event.
    ///
    /// # Errors
    ///
    /// If it is not a regular expression, or compiles to more than 10 MiB.
    pub fn grep(self, pattern: &str) -> Result<Self, FilterError> {
        let regex = RegexBuilder::new(pattern).multi_line(true).build().map_err(FilterError)?;
        // A false positive here only costs speed.
        let changes_anchors =
            |group: &str| group.split([':', ')']).next().is_some_and(|flags| flags.contains(['m', 'R', 'x']));
        let is_per_event = pattern.contains(r"\A")
            || pattern.contains(r"\z")
            || pattern.split("(?").skip(1).any(changes_anchors);
        Ok(Self { grep: Some(Grep { regex, is_per_event }), ..self })
    }

    /// Only events of this stream, such as one generation of a file.
    pub fn stream(self, stream: StreamId) -> Self {
        Self { stream: Some(stream), ..self }
    }

    /// Only events that meet `condition`, and any earlier one. A frame is skipped unread if what the condition says
    /// of `time`, the labels or a source's fixed fields rules it out.
    pub fn condition(mut self, condition: Condition) -> Self {
        let (earliest, latest) = condition.time_range();
        self.earliest = self.earliest.max(earliest);
        self.latest = self.latest.into_iter().chain(latest).min();
        self.conditions.push(condition);
        self
    }

    pub(crate) fn overlaps(&self, earliest: Timestamp, latest: Timestamp) -> bool {
        self.since.max(self.earliest).is_none_or(|since| since <= latest)
            && self.until.is_none_or(|until| earliest < until)
            && self.latest.is_none_or(|last| earliest <= last)
    }

    /// Whether events with this metadata may pass. A frame's summary has no event's own fields, so a condition
    /// that needs those is left to `apply`.
    pub(crate) fn may_admit(&self, metadata: &Metadata) -> bool {
        self.admits(metadata) && self.conditions.iter().all(|it| it.for_labels(metadata) != Some(false))
    }

    fn admits(&self, metadata: &Metadata) -> bool {
        self.source.matches(&metadata.source)
            && self.host.matches(&metadata.host)
            && self.sourcetype.matches(&metadata.sourcetype)
            && self.index.matches(&metadata.index)
    }

    /// The first match in a frame's whole text. If there is none, no event of the frame passes.
    pub(crate) fn search(&self, text: &[u8]) -> Option<Range<usize>> {
        self.grep.as_ref().map_or(Some(0..0), |grep| grep.next(text, 0))
    }

    /// Removes the events that do not pass from a frame's batch. `first` is what `search` found in the
    /// first `text_bytes` of its buffer.
    pub(crate) fn apply(&self, batch: &mut Batch, text_bytes: usize, first: Range<usize>) {
        self.apply_names_times_and_grep(batch, text_bytes, first);
        let mut selected = Vec::new();
        for condition in &self.conditions {
            selected.clear();
            condition.select(batch, &mut selected);
            keep(batch, &selected);
        }
    }

    fn admits_run(&self, run: &Run) -> bool {
        self.stream.is_none_or(|stream| stream == run.stream) && self.admits(&run.metadata)
    }

    fn apply_names_times_and_grep(&self, batch: &mut Batch, text_bytes: usize, first: Range<usize>) {
        let has_times = self.since.is_some() || self.until.is_some();
        if !has_times && self.grep.is_none() && batch.runs().all(|(run, _)| self.admits_run(run)) {
            return;
        }
        let text = &batch.buffer()[..text_bytes];
        let (mut found, mut searches) = (Some(first), 0);
        let mut has_match = |grep: &Grep, event: Range<usize>| {
            if found.as_ref().is_some_and(|found| found.end < event.start) {
                searches += 1;
                found =
                    if searches < MAX_SEARCHES { grep.next(text, event.start) } else { Some(0..usize::MAX) };
            }
            match &found {
                Some(found) if event.start <= found.start && found.end <= event.end => true,
                // The match spans several events, so this event must be tested alone.
                Some(found) if found.start <= event.end => grep.regex.is_match(&text[event]),
                _ => false,
            }
        };
        let mut passes = Vec::with_capacity(batch.len());
        for (run, entries) in batch.runs() {
            let admitted = self.admits_run(run);
            passes.extend(entries.iter().map(|entry| {
                admitted
                    && self.overlaps(entry.time, entry.time)
                    && self.grep.as_ref().is_none_or(|grep| has_match(grep, entry.span.range()))
            }));
        }
        keep(batch, &passes);
    }
}

fn keep(batch: &mut Batch, passes: &[bool]) {
    let mut passes = passes.iter();
    batch.retain(|_| passes.next() == Some(&true));
}
