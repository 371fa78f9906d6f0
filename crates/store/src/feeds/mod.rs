//! Listing feeds and giving commands, whether or not a pipeline runs.

pub(crate) mod causes;
pub(crate) mod filter;
pub(crate) mod findings;
mod pending;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use fishweir_entities::{
    Action, Command, FeedKey, FeedRecord, FeedRow, HandlerEvent, Inspection, Overrides, State, StateChange,
    Time, UnknownFeed,
};
use fishweir_event::Timestamp;
use serde::Serialize;

use self::findings::{HandlerFinding, HandlerQuery};
use self::pending::PendingCommands;
use crate::state::{feeds, handler_events};
use crate::{FeedFiles, FeedFilter, Segments, StateError, StateReader, StoreSearcher};

const INSPECTION_POLL: Duration = Duration::from_millis(50);

/// Why a feed could not be shown or changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FeedError {
    /// There is no such feed.
    #[error(transparent)]
    Unknown(#[from] UnknownFeed),
    /// The state could not be read or written.
    #[error(transparent)]
    State(#[from] StateError),
}

/// All that is known of one feed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Feed {
    /// Its current state and figures.
    #[serde(flatten)]
    pub row: FeedRow,
    /// Its own settings.
    pub overrides: Overrides,
    /// Its last changes of state, oldest first.
    pub changes: Vec<StateChange>,
    /// The handlers that updated it recently, oldest first.
    pub handlers: Vec<HandlerEvent>,
    /// The result of its last inspection.
    pub last_inspection: Option<Inspection>,
    /// The events that arrived in each of the last 24 clock hours, ending with the present one.
    pub volume: [u64; 24],
}

/// The feeds of a state folder, from any process or thread, whether or not a pipeline runs.
///
/// A command is on disk when its method returns, and is visible at once. A running pipeline applies it within
/// a second. Otherwise the next pipeline does. Every method fails if the state cannot be used, and one that
/// takes a key fails with [`FeedError::Unknown`] if there is no such feed.
///
/// ```
/// use fishweir_entities::{Action, State};
/// use fishweir_store::{FeedFilter, Feeds};
///
/// # let dir = tempfile::tempdir()?;
/// # fishweir_store::StateWriter::open(&dir)?;
/// let feeds = Feeds::open(&dir)?;
/// let late = feeds.list(&FeedFilter::new().name("test:*").state(State::Red))?;
/// feeds.apply(late.iter().map(|row| row.key()), &Action::Disable)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Feeds {
    state: StateReader,
    fixed_time: Option<Time>,
}

impl Feeds {
    /// Opens the feeds of the state folder `dir`, or fails as [`StateReader::open`] does.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, StateError> {
        Ok(Self { state: StateReader::open(dir)?, fixed_time: None })
    }

    /// Uses `time` as the current time, in place of the system's clock.
    #[must_use]
    pub fn as_of(self, time: Time) -> Self {
        Self { fixed_time: Some(time), ..self }
    }

    /// The time that it uses for rows and commands.
    pub fn now(&self) -> Time {
        self.fixed_time.unwrap_or_else(|| Time::from_nanos(Timestamp::now().as_nanos()))
    }

    /// The current rows of the feeds that pass `filter`, worst first.
    pub fn list(&self, filter: &FeedFilter) -> Result<Vec<FeedRow>, StateError> {
        let mut rows = Vec::new();
        self.each_row(|row| rows.extend(Some(row).filter(|row| filter.admits(row))))?;
        self.explain(&mut rows)?;
        rows.sort_unstable_by(FeedRow::worst_first);
        Ok(rows)
    }

    /// How many feeds are in each state. It holds none of them in memory.
    pub fn count(&self) -> Result<BTreeMap<State, u64>, StateError> {
        let mut counts: BTreeMap<_, _> = State::ALL.iter().map(|state| (*state, 0)).collect();
        self.each_row(|row| *counts.entry(row.state).or_default() += 1)?;
        Ok(counts)
    }

    /// One feed with its histories.
    pub fn show(&self, key: &FeedKey) -> Result<Feed, FeedError> {
        let (record, now) = (self.record(key)?, self.now());
        let mut row = record.row(now);
        self.explain(std::slice::from_mut(&mut row))?;
        Ok(Feed {
            row,
            overrides: record.overrides(),
            changes: record.changes().to_vec(),
            handlers: record.handler_events().to_vec(),
            last_inspection: record.last_inspection().cloned(),
            volume: record.volume(now),
        })
    }

    /// The [volume](Feed::volume) of one feed alone, which is quick enough to ask for each row of a list.
    pub fn volume(&self, key: &FeedKey) -> Result<[u64; 24], FeedError> {
        Ok(self.record(key)?.volume(self.now()))
    }

    /// The handler events that `query` asks for, newest first, including those of feeds that have been forgotten.
    pub fn handler_events(&self, query: &HandlerQuery) -> Result<Vec<HandlerFinding>, StateError> {
        let (commands, logged) = self
            .state
            .read(|snapshot| Ok((feeds::commands(snapshot, 0)?, handler_events::read(snapshot, query)?)))?;
        let pending = commands.into_iter().rev().map(|(_, command)| HandlerFinding::of_command(command));
        let mut findings: Vec<_> = pending.filter(|finding| query.admits(finding)).chain(logged).collect();
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.at));
        findings.truncate(query.limit.unwrap_or(usize::MAX));
        Ok(findings)
    }

    /// Does `action` to each of `keys`. If one of them is unknown, no feed is changed.
    pub fn apply(&self, keys: impl IntoIterator<Item = FeedKey>, action: &Action) -> Result<(), FeedError> {
        let (keys, at): (Vec<_>, _) = (keys.into_iter().collect(), self.now());
        self.records_of(&keys)?;
        let commands: Vec<_> =
            keys.into_iter().map(|feed| Command { feed, at, action: action.clone() }).collect();
        Ok(if commands.is_empty() { Ok(()) } else { feeds::submit(self.state.dir(), &commands) }?)
    }

    /// Searches now for newer events of a feed, and records the result. If a pipeline is running, that makes
    /// the search, and `None` means that it did not answer within `timeout`. Otherwise this call searches the
    /// local store. A failed search is reported in the result, and is not an error.
    pub fn inspect(&self, key: &FeedKey, timeout: Duration) -> Result<Option<Inspection>, FeedError> {
        let (asked_at, started) = (self.now(), Instant::now());
        if self.state.is_running() {
            self.apply([key.clone()], &Action::Inspect)?;
        }
        while self.state.is_running() {
            let record = self.record(key)?;
            let answer =
                record.last_inspection().filter(|last| last.at >= asked_at && !record.wants_inspection());
            if answer.is_some() {
                return Ok(answer.cloned());
            } else if started.elapsed() >= timeout {
                return Ok(None);
            }
            std::thread::sleep(INSPECTION_POLL);
        }
        let (at, started) = (self.now(), Instant::now());
        let query = self.record(key)?.inspection_query(at);
        let mut searcher = StoreSearcher::new(Segments::new(self.state.dir()));
        searcher.set_end(self.state.log_end()?);
        let found = query.inspect(key, &mut searcher).map_err(|error| error.to_string());
        let inspection = Inspection {
            at,
            from: *query.event.start(),
            took_ms: u64::try_from(started.elapsed().as_millis()).unwrap_or(u64::MAX),
            found: found.iter().flatten().filter_map(|summary| summary.times.newest_valid).max(),
            error: found.err(),
        };
        self.apply([key.clone()], &Action::Inspected(inspection.clone()))?;
        Ok(Some(inspection))
    }

    /// Whether a pipeline has the state open now.
    pub fn is_running(&self) -> bool {
        self.state.is_running()
    }

    fn explain(&self, rows: &mut [FeedRow]) -> Result<(), StateError> {
        let files = self.state.read_current(|connection| FeedFiles::load(connection, &*rows))?;
        let is_running = self.state.is_running();
        rows.iter_mut().for_each(|row| files.explain(row, is_running));
        Ok(())
    }

    fn record(&self, key: &FeedKey) -> Result<FeedRecord, FeedError> {
        Ok(self.records_of(std::slice::from_ref(key))?.pop().ok_or_else(|| UnknownFeed(key.clone()))?)
    }

    fn records_of(&self, keys: &[FeedKey]) -> Result<Vec<FeedRecord>, FeedError> {
        let records: Vec<FeedRecord> = self.state.read_current(|snapshot| {
            let mut pending = PendingCommands::load(snapshot)?;
            keys.iter().filter_map(|key| pending.find(key).transpose()).collect()
        })?;
        // `records` follows the order of `keys`, so the first mismatch is the first unknown feed.
        match keys.iter().enumerate().find(|(at, key)| records.get(*at).map(FeedRecord::key) != Some(key)) {
            Some((_, key)) => Err(UnknownFeed(key.clone()).into()),
            None => Ok(records),
        }
    }

    /// Calls `each` with every feed's current row, before its files have explained it.
    fn each_row(&self, mut each: impl FnMut(FeedRow)) -> Result<(), StateError> {
        let now = self.now();
        self.state.read_current(|snapshot| {
            let mut pending = PendingCommands::load(snapshot)?;
            feeds::each_record(snapshot, |record| {
                pending.apply(record)?.into_iter().for_each(|record| each(record.row(now)));
                Ok(())
            })
        })
    }
}
