use std::collections::HashMap;
use std::time::Duration;

use bincode::config::standard;
use bincode::serde::{decode_from_slice, encode_to_vec};
use fishweir_entities::{
    Action, Command, FeedKey, FeedNotice, FeedRecord, FeedRow, Monitor, Purpose, Query, Save, SearchError,
    Searcher, State, Summary, TenantSettings, Time, Times,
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
    saved_rates: HashMap<FeedKey, Vec<u8>>,
}

pub(crate) fn key(sourcetype: &str) -> FeedKey {
    FeedKey::source(&format!("main:{sourcetype}"))
}

impl Rig {
    /// `settings` are one tenant's, in JSON.
    pub(crate) fn new(settings: &str) -> Self {
        let settings: TenantSettings = serde_json::from_str(settings).unwrap();
        let monitor = Monitor::new(vec![settings], [], START).unwrap();
        let (store, notices, inspections, saved_rates) = Default::default();
        Self { monitor, now: START, store, notices, inspections, saved_rates }
    }

    pub(crate) fn commit(&mut self, sourcetype: &str, times: &[Time]) {
        let times = Times::of(times.iter().map(|time| time.as_nanos()), self.now).unwrap();
        self.monitor.observe(&Summary::new("main", sourcetype, "", times), "files", self.now);
    }

    /// Commits `count` events of the present second.
    pub(crate) fn send(&mut self, sourcetype: &str, host: &str, count: u64) {
        let times = Times { count, ..Times::of([self.now.as_nanos()], self.now).unwrap() };
        self.monitor.observe(&Summary::new("main", sourcetype, host, times), "files", self.now);
    }

    /// Calls `send` once a minute.
    pub(crate) fn run_sending(&mut self, seconds: u64, mut send: impl FnMut(&mut Self)) {
        for _ in 0..seconds / 60 {
            send(self);
            self.run(60);
        }
    }

    /// Takes the changes that have been announced.
    pub(crate) fn take_alerts(&mut self) -> Vec<String> {
        let changes = self.notices.drain(..).filter(|notice| matches!(notice, FeedNotice::Changed(_)));
        changes.map(|notice| notice.to_string()).collect()
    }

    /// The records as they would be loaded, if the monitor saved now.
    pub(crate) fn reloaded(&mut self) -> Vec<FeedRecord> {
        for save in self.monitor.unsaved() {
            if let Save::PutRates(feed, rates) = save {
                self.saved_rates.insert(feed.clone(), encode_to_vec(rates, standard()).unwrap());
            }
        }
        self.monitor.mark_saved();
        let reload = |record: &FeedRecord| {
            let bytes = encode_to_vec(record, standard()).unwrap();
            let (mut loaded, _): (FeedRecord, _) = decode_from_slice(&bytes, standard()).unwrap();
            if let Some(rates) = self.saved_rates.get(record.key()) {
                loaded.restore_rates(decode_from_slice(rates, standard()).unwrap().0);
            }
            assert_eq!(loaded, *record);
            loaded
        };
        self.monitor.records().map(reload).collect()
    }

    /// Starts another monitor from what this one would have saved.
    pub(crate) fn restart(&mut self, settings: &str) {
        self.monitor =
            Monitor::new(vec![serde_json::from_str(settings).unwrap()], self.reloaded(), self.now).unwrap();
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
