//! Searches of a store, as the monitor asks for them.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::{FeedKey, Kind, Summary, Time};

/// Why a search failed. Its text is shown and stored, so it must hold no secret.
pub type SearchError = Box<dyn std::error::Error + Send + Sync>;

/// A store that can summarize its events.
///
/// Both methods return summaries of the events that match: one or more for each index, sourcetype and host.
/// A store that works from an index may include events just outside the ranges. The monitor applies the
/// tenant's filter.
pub trait Searcher {
    /// Summarizes every feed within `query`.
    ///
    /// # Errors
    ///
    /// If the store cannot answer. No feed is changed, and the search is made again when it is next due.
    fn search_range(&mut self, query: &Query) -> Result<Vec<Summary<'static>>, SearchError>;

    /// Summarizes one feed within `query`. By default it searches the range and leaves out the other feeds.
    ///
    /// # Errors
    ///
    /// As for [`search_range`](Self::search_range).
    fn search_feed(&mut self, feed: &FeedKey, query: &Query) -> Result<Vec<Summary<'static>>, SearchError> {
        let mut found = self.search_range(query)?;
        found.retain(|summary| feed.covers(&summary.index, &summary.sourcetype, &summary.host));
        Ok(found)
    }
}

/// Which events a search is for. Each bound is a whole second.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Query {
    /// Their event times.
    pub event: RangeInclusive<Time>,
    /// Their arrival times.
    pub arrival: RangeInclusive<Time>,
    /// Only events that arrived in this range go into [`Times::count`](crate::Times::count), so that
    /// overlapping searches count none twice. Other events still contribute their times.
    pub counted: RangeInclusive<Time>,
}

/// Who wants a search.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// The tracker of this name.
    Tracker(String),
    /// The inspector, for this feed.
    Inspection(FeedKey),
}

/// A search that is due. It displays as what it asks.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Search {
    /// Its tenant.
    pub tenant: Arc<str>,
    /// Who wants it.
    pub purpose: Purpose,
    /// What it asks.
    pub query: Query,
}

impl Search {
    /// Runs it on `searcher`. Pass the result to [`Monitor::handle_search`](crate::Monitor::handle_search).
    ///
    /// # Errors
    ///
    /// If the searcher fails.
    pub fn run(&self, searcher: &mut dyn Searcher) -> Result<Vec<Summary<'static>>, SearchError> {
        match &self.purpose {
            Purpose::Tracker(_) => searcher.search_range(&self.query),
            Purpose::Inspection(feed) => self.query.inspect(feed, searcher),
        }
    }
}

impl Query {
    /// Searches for one feed.
    ///
    /// # Errors
    ///
    /// If the searcher fails, or the feed is that of a field, which no search can see.
    pub fn inspect(
        &self,
        feed: &FeedKey,
        searcher: &mut dyn Searcher,
    ) -> Result<Vec<Summary<'static>>, SearchError> {
        if feed.kind == Kind::Field {
            return Err("a search sees no fields; try `fishweir cat --where`".into());
        }
        searcher.search_feed(feed, self)
    }
}

impl fmt::Display for Search {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.purpose {
            Purpose::Tracker(name) => write!(f, "search by tracker {name:?} of tenant {:?}", self.tenant)?,
            Purpose::Inspection(feed) => write!(f, "inspection of {feed}")?,
        }
        write!(f, " for events from {} to {}", self.query.event.start(), self.query.event.end())
    }
}
