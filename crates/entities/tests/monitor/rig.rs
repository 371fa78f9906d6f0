use std::time::Duration;

use fishweir_entities::{
    Action, Command, FeedKey, FeedNotice, FeedRow, Monitor, Purpose, Query, SearchError, Searcher, State,
    Summary, TenantSettings, Time, Times,
};

pub(crate) const HOUR: u64 = 3_600;
pub(crate) const DAY: u64 = 24 * HOUR;
/// A Monday, at midnight UTC.
pub(crate) const START: Time = Time::from_secs(1_803_859_200);

/// Single events: sourcetype, event time and arrival.
#[derive(Default)]
pub(crate) struct Store {
    pub(crate) events: Vec<(String, Time, Time)>,
    pub(crate) is_down: bool,
}

impl Searcher for Store {
    fn search_range(&mut self, query: &Query) -> Result<Vec<Summary<'static>>, SearchError> {
        if self.is_down {
            return Err("connection refused".into());
        }
        let found = self
            .events
            .iter()
            .filter(|(_, time, at)| query.event.contains(time) && query.arrival.contains(at));
        let summary = |(name, time, at): &(String, Time, Time)| {
            let times = Times::of([time.as_nanos()], *at).unwrap();
            Summary::new(
                "main",
                name.clone(),
                "",
                Times { count: query.counted.contains(at).into(), ..times },
            )
        };
        Ok(found.map(summary).collect())
    }
}

pub(crate) struct Rig {
    pub(crate) monitor: Monitor,
    pub(crate) now: Time,
    pub(crate) store: Store,
    pub(crate) notices: Vec<FeedNotice>,
    pub(crate) inspections: Vec<(Time, FeedKey)>,
}

pub(crate) fn key(sourcetype: &str) -> FeedKey {
    FeedKey::source(&format!("main:{sourcetype}"))
}

impl Rig {
    /// `settings` are one tenant's, in JSON.
    pub(crate) fn new(settings: &str) -> Self {
        let settings: TenantSettings = serde_json::from_str(settings).unwrap();
        let monitor = Monitor::new(vec![settings], [], START).unwrap();
        Self { monitor, now: START, store: Store::default(), notices: Vec::new(), inspections: Vec::new() }
    }

    pub(crate) fn commit(&mut self, sourcetype: &str, times: &[Time]) {
        let times = Times::of(times.iter().map(|time| time.as_nanos()), self.now).unwrap();
        self.monitor.observe(&Summary::new("main", sourcetype, "", times), "files", self.now);
    }

    pub(crate) fn commit_aged(&mut self, sourcetype: &str, age_s: u64) {
        self.commit(sourcetype, &[self.now.minus_s(age_s)]);
    }

    pub(crate) fn command(&mut self, sourcetype: &str, action: Action) {
        self.monitor.handle_command(&Command { feed: key(sourcetype), at: self.now, action }).unwrap();
    }

    /// Jumps from deadline to deadline.
    pub(crate) fn run(&mut self, seconds: u64) {
        let end = self.now.plus_s(seconds);
        loop {
            self.monitor.handle_timeout(self.now);
            while let Some(search) = self.monitor.poll_search(self.now) {
                if let Purpose::Inspection(feed) = &search.purpose {
                    self.inspections.push((self.now, feed.clone()));
                }
                let result = search.run(&mut self.store);
                self.monitor.handle_search(search, result, Duration::from_millis(7), self.now);
            }
            self.notices.extend(std::iter::from_fn(|| self.monitor.poll_notice()));
            if self.now == end {
                return;
            }
            let deadline = self.monitor.poll_timeout(self.now);
            assert!(deadline > self.now);
            self.now = deadline.min(end);
        }
    }

    pub(crate) fn row(&self, sourcetype: &str) -> FeedRow {
        self.monitor.record(&key(sourcetype)).unwrap().row(self.now)
    }

    pub(crate) fn announced(&self) -> Vec<State> {
        let state = |notice: &FeedNotice| {
            if let FeedNotice::Changed(change) = notice { Some(change.row.state) } else { None }
        };
        self.notices.iter().filter_map(state).collect()
    }
}
