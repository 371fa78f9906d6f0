//! Searches for feeds, from the headers and summaries of frames. No event is read.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::RangeInclusive;
use std::sync::Arc;

use fishweir_entities::{FeedKey, Kind, Query, SearchError, Searcher, Summary, Time, Times};
use fishweir_event::Metadata;
use fishweir_event::source::StopSignal;

use super::frame::Header;
use super::position::Position;
use super::scanner::{Scanner, Step};
use super::segments::Segments;
use crate::StateError;

/// The most feeds whose newest time is remembered. Searches for the rest read summaries every time.
const MAX_FEEDS: usize = 1 << 20;

/// The bounds and newest times of one frame, or of all the frames of one segment.
#[derive(Clone, Copy, Debug)]
struct FrameRange {
    start: Position,
    end: Position,
    newest: Time,
    last_arrival: Time,
}

/// Answers the feed monitor's searches from the local store.
///
/// It reads each frame's summary once, and caches the newest times of each segment and each feed. A search
/// then reads only the segments that can match, and none for a feed with nothing new. Damaged frames are
/// skipped. If a frame has events from the future for a feed, only that feed's oldest event in the frame is
/// known to be valid.
#[derive(Debug)]
pub struct StoreSearcher {
    segments: Segments,
    end: Position,
    ranges: Vec<FrameRange>,
    /// The newest valid time of each feed, by a hash of its name. A collision only causes a needless search.
    newest: HashMap<u64, Time>,
    hasher: RandomState,
    interrupt: StopSignal,
}

impl StoreSearcher {
    /// A searcher with nothing to search until [`set_end`](Self::set_end).
    pub fn new(segments: Segments) -> Self {
        let (end, ranges, newest, hasher, interrupt) = Default::default();
        Self { segments, end, ranges, newest, hasher, interrupt }
    }

    /// Lets it search up to `end`, which must be a committed mark of the store.
    pub fn set_end(&mut self, end: Position) {
        self.end = end;
    }

    /// Makes a search fail promptly while `flag` is raised.
    #[must_use]
    pub fn interrupted_by(self, flag: StopSignal) -> Self {
        Self { interrupt: flag, ..self }
    }

    fn hash(&self, kind: Kind, name: &str) -> u64 {
        self.hasher.hash_one((kind, name))
    }

    /// Finds the next intact frame, and leaves `scanner` at its start.
    fn next_frame(&self, scanner: &mut Scanner) -> Result<Option<(Header, FrameRange)>, SearchError> {
        while !self.interrupt.is_raised() {
            let header = match scanner.step()? {
                Step::Frame(header) => header,
                Step::Damage(_) => continue,
                Step::End => return Ok(None),
            };
            let [newest, last_arrival] =
                [header.latest, header.received].map(|time| Time::from_nanos(time.as_nanos()));
            let (start, end) = (scanner.position(), scanner.after(&header));
            return Ok(Some((header, FrameRange { start, end, newest, last_arrival })));
        }
        Err("the pipeline is stopping".into())
    }

    /// Adds the frames that were committed since the last search to the cache.
    fn catch_up(&mut self) -> Result<(), SearchError> {
        let reached = self.ranges.last().map(|range| range.end).unwrap_or_default();
        if reached.events >= self.end.events {
            return Ok(());
        }
        let (mut scanner, mut buffer) = (Scanner::between(&self.segments, reached, self.end)?, Vec::new());
        while let Some((header, range)) = self.next_frame(&mut scanner)? {
            for (metadata, times) in read_entries(&mut scanner, &header, &mut buffer)? {
                let Some(valid) = times.newest_valid else { continue };
                for (kind, name) in FeedKey::names_of(&metadata.index, &metadata.sourcetype, &metadata.host) {
                    let hash = self.hash(kind, &name);
                    if self.newest.len() < MAX_FEEDS || self.newest.contains_key(&hash) {
                        let newest = self.newest.entry(hash).or_insert(valid);
                        *newest = valid.max(*newest);
                    }
                }
            }
            match self.ranges.last_mut().filter(|last| last.start.segment == range.start.segment) {
                Some(last) => {
                    (last.end, last.newest) = (range.end, last.newest.max(range.newest));
                    last.last_arrival = last.last_arrival.max(range.last_arrival);
                }
                None => self.ranges.push(range),
            }
        }
        Ok(())
    }

    fn search(&self, query: &Query, only: Option<&FeedKey>) -> Result<Vec<Summary<'static>>, SearchError> {
        let may_match = |range: &FrameRange| {
            range.newest >= *query.event.start() && range.last_arrival >= *query.arrival.start()
        };
        let mut found = HashMap::new();
        for range in self.ranges.iter().filter(|range| may_match(range)) {
            let (mut scanner, mut buffer) =
                (Scanner::between(&self.segments, range.start, range.end)?, Vec::new());
            while let Some((header, frame)) = self.next_frame(&mut scanner)? {
                if !may_match(&frame) {
                    scanner.advance(&header);
                    continue;
                }
                for (metadata, mut times) in read_entries(&mut scanner, &header, &mut buffer)? {
                    let Metadata { index, sourcetype, host, .. } = Arc::unwrap_or_clone(metadata);
                    if !overlaps(&query.event, &times)
                        || !query.arrival.contains(&times.arrival)
                        || only.is_some_and(|feed| !feed.covers(&index, &sourcetype, &host))
                    {
                        continue;
                    }
                    if !query.counted.contains(&times.arrival) {
                        times.count = 0;
                    }
                    let merge = |sum: &mut Times| *sum = sum.merge(times);
                    found.entry((index, sourcetype, host)).and_modify(merge).or_insert(times);
                }
            }
        }
        let summary = |((index, sourcetype, host), times)| Summary::new(index, sourcetype, host, times);
        Ok(found.into_iter().map(summary).collect())
    }
}

fn overlaps(range: &RangeInclusive<Time>, times: &Times) -> bool {
    times.newest >= *range.start() && times.oldest <= *range.end()
}

impl Searcher for StoreSearcher {
    fn search_range(&mut self, query: &Query) -> Result<Vec<Summary<'static>>, SearchError> {
        self.catch_up()?;
        self.search(query, None)
    }

    fn search_feed(&mut self, feed: &FeedKey, query: &Query) -> Result<Vec<Summary<'static>>, SearchError> {
        self.catch_up()?;
        let has_nothing = match self.newest.get(&self.hash(feed.kind, &feed.name)) {
            Some(newest) => newest < query.event.start(),
            None => self.newest.len() < MAX_FEEDS,
        };
        if has_nothing { Ok(Vec::new()) } else { self.search(query, Some(feed)) }
    }
}

/// Reads the summary of the frame at `scanner`, and moves past the frame. A damaged summary has no entries.
fn read_entries(
    scanner: &mut Scanner,
    header: &Header,
    buffer: &mut Vec<u8>,
) -> Result<Vec<(Arc<Metadata>, Times)>, StateError> {
    let summary = scanner.summary(header, buffer)?;
    scanner.advance(header);
    let arrival = Time::from_nanos(header.received.as_nanos());
    let entries = summary.into_iter().flat_map(|summary| summary.entries).filter_map(|entry| {
        let times = Times::of([entry.earliest.as_nanos(), entry.latest.as_nanos()], arrival)?;
        Some((entry.metadata, Times { count: entry.events.into(), ..times }))
    });
    Ok(entries.collect())
}
