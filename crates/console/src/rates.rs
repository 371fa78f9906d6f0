//! Events a second over time, from the ledger. The history starts with the console.

use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use fishweir_event::Now;
use fishweir_store::StateReader;
use parking_lot::Mutex;
use serde::Serialize;

pub(crate) const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);
/// Commits come about once a second, so one sample may hold one of them or three.
const AVERAGED_S: i64 = 60;
/// Half an hour.
const MAX_SAMPLES: usize = 900;

#[derive(Default)]
pub(crate) struct Rates(Mutex<History>);

#[derive(Default)]
struct History {
    /// When the ledger was last read, and the events that had been admitted by then.
    last: Option<(Duration, u64)>,
    /// Seconds since the Unix epoch, and events a second until then.
    samples: VecDeque<(i64, f64)>,
}

impl Rates {
    pub(crate) fn sample(&self, state_dir: &Path) {
        // Skip this sample. API requests report the error.
        let Ok(ledger) = StateReader::open(state_dir).and_then(|state| state.ledger()) else { return };
        let admitted = ledger.inputs.values().map(|counts| counts.read.saturating_sub(counts.dropped));
        self.0.lock().record(admitted.fold(0, u64::saturating_add), Now::system());
    }

    /// The rate over the last minute.
    pub(crate) fn average(&self) -> Option<Average> {
        self.0.lock().average()
    }

    /// Oldest first.
    pub(crate) fn samples(&self) -> Vec<(i64, f64)> {
        self.0.lock().samples.iter().copied().collect()
    }
}

#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Average {
    eps: f64,
    /// The seconds that it covers, which is under a minute only just after the start.
    over_s: i64,
}

impl History {
    /// Each sample counts for the time since the one before it.
    fn average(&self) -> Option<Average> {
        let (mut events, mut over_s) = (0.0, 0);
        for ((end, eps), (start, _)) in self.samples.iter().rev().zip(self.samples.iter().rev().skip(1)) {
            let seconds = (end - start).max(1);
            (events, over_s) = (events + eps * seconds as f64, over_s + seconds);
            if over_s >= AVERAGED_S {
                break;
            }
        }
        (over_s > 0).then(|| Average { eps: events / over_s as f64, over_s })
    }

    fn record(&mut self, admitted: u64, now: Now) {
        let Some((then, before)) = self.last.replace((now.monotonic, admitted)) else { return };
        let eps = admitted.saturating_sub(before) as f64 / now.monotonic.saturating_sub(then).as_secs_f64();
        if self.samples.len() == MAX_SAMPLES {
            self.samples.pop_front();
        }
        self.samples.push_back((now.wall.as_nanos() / 1_000_000_000, (eps * 10.0).round() / 10.0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_follow_the_time_that_really_passed_and_only_the_latest_are_kept() {
        let mut history = History::default();
        let at = |seconds| Now { monotonic: Duration::from_secs(seconds), ..Now::default() };
        for (admitted, seconds) in [(1_000_000, 0), (1_000_010, 2), (1_000_020, 6), (5, 8)] {
            history.record(admitted, at(seconds));
        }
        assert!(history.samples.iter().map(|sample| sample.1).eq([5.0, 2.5, 0.0]));
        (9..2000).for_each(|second| history.record(second, at(second)));
        assert_eq!(history.samples.len(), MAX_SAMPLES);
    }

    #[test]
    fn the_average_of_a_bursty_load_is_steady_and_forgets_what_is_over_a_minute_old() {
        let mut history = History::default();
        for second in (0..200).step_by(2) {
            let wall = fishweir_event::Timestamp::from_nanos(second as i64 * 1_000_000_000);
            let admitted = second / 10 * 1000 + if second > 20 { 1_000_000 } else { 0 };
            history.record(admitted, Now { monotonic: Duration::from_secs(second), wall });
            if second > 100 {
                assert_eq!(history.average(), Some(Average { eps: 100.0, over_s: 60 }));
            }
        }
    }
}
