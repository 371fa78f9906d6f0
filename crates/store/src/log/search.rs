//! Searches for feeds, from the headers and summaries of frames. No event is read.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::RangeInclusive;
use std::sync::Arc;

use fishweir_entities::{FeedKey, Kind, Query, SearchError, Searcher, Summary, Time, Times};
use fishweir_event::Metadata;
use fishweir_event::source::StopSignal;

use super::frame::{HEADER_BYTES, Header};
use super::layout::{Position, Segments};
use super::walk::{Step, Walk};

/// The most feeds whose newest time is remembered. Searches for the rest read summaries every time.
const MAX_FEEDS: usize = 1 << 20;

/// What is remembered of one segment.
#[derive(Clone, Copy, Debug)]
struct Extent {
    start: Position,
    end: Position,
    newest: Time,
    last_arrival: Time,
}

/// Searches the local store.
///
/// It reads each frame's summary once, to remember the newest times of each segment and each feed. A
/// search then visits only the segments that can match, and one for a feed with nothing new visits none.
/// Damaged frames are passed over. Where a feed has events from the future in a frame, only its oldest
/// event there is known to be valid.
#[derive(Debug)]
pub struct StoreSearcher {
    segments: Segments,
    end: Position,
    extents: Vec<Extent>,
    /// By a hash of the feed's name. A collision only costs a visit.
    newest: HashMap<u64, Time>,
    hasher: RandomState,
    interrupt: StopSignal,
}

impl StoreSearcher {
    /// A searcher with nothing to search until [`set_end`](Self::set_end).
    pub fn new(segments: Segments) -> Self {
        let (end, extents, newest, hasher, interrupt) = Default::default();
        Self { segments, end, extents, newest, hasher, interrupt }
    }

    /// Lets it search up to `end`, which must be a committed mark of the store.
    pub fn set_end(&mut self, end: Position) {
        self.end = end;
    }

    /// Has a search fail promptly while `flag` is set.
    #[must_use]
    pub fn interrupted_by(self, flag: StopSignal) -> Self {
        Self { interrupt: flag, ..self }
    }

    fn frames(&self, start: Position, end: Position) -> Result<Frames, SearchError> {
        let mut walk = Walk::new(self.segments.clone());
        walk.set_end(end)?;
        walk.seek(start);
        Ok(Frames { walk, summary: Vec::new(), interrupt: self.interrupt.clone() })
    }

    fn hash(&self, kind: Kind, name: &str) -> u64 {
        self.hasher.hash_one((kind, name))
    }

    /// Takes in the frames that were committed since the last search.
    fn catch_up(&mut self) -> Result<(), SearchError> {
        let reached = self.extents.last().map(|extent| extent.end).unwrap_or_default();
        if reached.events >= self.end.events {
            return Ok(());
        }
        let mut frames = self.frames(reached, self.end)?;
        while let Some(Frame { extent, feeds }) = frames.next(|_| true)? {
            for (metadata, times) in feeds {
                let Some(valid) = times.newest_valid else { continue };
                for (kind, name) in FeedKey::names_of(&metadata.index, &metadata.sourcetype, &metadata.host) {
                    let hash = self.hash(kind, &name);
                    if self.newest.len() < MAX_FEEDS || self.newest.contains_key(&hash) {
                        self.newest
                            .entry(hash)
                            .and_modify(|newest| *newest = valid.max(*newest))
                            .or_insert(valid);
                    }
                }
            }
            match self.extents.last_mut().filter(|last| last.start.segment == extent.start.segment) {
                Some(last) => {
                    (last.end, last.newest) = (extent.end, last.newest.max(extent.newest));
                    last.last_arrival = last.last_arrival.max(extent.last_arrival);
                }
                None => self.extents.push(extent),
            }
        }
        Ok(())
    }

    fn search(&self, query: &Query, only: Option<&FeedKey>) -> Result<Vec<Summary<'static>>, SearchError> {
        let may_match = |extent: &Extent| {
            extent.newest >= *query.event.start() && extent.last_arrival >= *query.arrival.start()
        };
        let mut found = HashMap::new();
        for extent in self.extents.iter().filter(|extent| may_match(extent)) {
            let mut frames = self.frames(extent.start, extent.end)?;
            while let Some(frame) = frames.next(may_match)? {
                for (metadata, mut times) in frame.feeds {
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
        Ok(found
            .into_iter()
            .map(|((index, sourcetype, host), times)| Summary::new(index, sourcetype, host, times))
            .collect())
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

struct Frame {
    extent: Extent,
    feeds: Vec<(Arc<Metadata>, Times)>,
}

struct Frames {
    walk: Walk,
    summary: Vec<u8>,
    interrupt: StopSignal,
}

impl Frames {
    /// The next frame whose header `is_wanted`.
    fn next(&mut self, is_wanted: impl Fn(&Extent) -> bool) -> Result<Option<Frame>, SearchError> {
        loop {
            if self.interrupt.is_raised() {
                return Err("the pipeline is stopping".into());
            }
            let header = match self.walk.step()? {
                Step::Frame(header) => header,
                Step::Damage(_) => continue,
                Step::End => return Ok(None),
            };
            let start = self.walk.position();
            self.walk.pass(&header);
            let [newest, last_arrival] =
                [header.latest, header.received].map(|time| Time::from_nanos(time.as_nanos()));
            let extent = Extent { start, end: self.walk.position(), newest, last_arrival };
            if is_wanted(&extent) {
                self.walk.read(
                    start.offset + HEADER_BYTES as u64,
                    header.summary_bytes as usize,
                    &mut self.summary,
                )?;
                return Ok(Some(Frame { extent, feeds: summarize(&header, &self.summary, last_arrival) }));
            }
        }
    }
}

fn summarize(header: &Header, summary: &[u8], arrival: Time) -> Vec<(Arc<Metadata>, Times)> {
    let feeds = header.summary(summary).into_iter().flat_map(|summary| summary.feeds).filter_map(|feed| {
        let times = Times::of([feed.earliest.as_nanos(), feed.latest.as_nanos()], arrival)?;
        Some((feed.metadata, Times { count: feed.events.into(), ..times }))
    });
    feeds.collect()
}
