//! Gathers what the pipeline knows of each input, from which the monitor works out causes.

use std::time::Duration;

use fishweir_entities::{Facts, JobFacts, Time};
use fishweir_event::{Now, Timestamp};
use fishweir_store::{JobRecord, Outcome};
use parking_lot::Mutex;

use crate::database::Database;
use crate::feed_monitor::input_key;
use crate::lane::Lane;

/// A commit that is overdue by this much is being kept waiting by the destination.
const BLOCKED_AFTER: Duration = Duration::from_secs(5);

/// The facts of each input of `lane`, under the monitor's name for it.
pub(super) fn gather(lane: &Lane, database: &Mutex<Database>, now: Now) -> Vec<(String, Facts)> {
    let in_flight = lane.lock();
    let is_blocked = in_flight.overdue(now.monotonic) >= BLOCKED_AFTER;
    let intakes: Vec<_> =
        in_flight.intakes.iter().map(|it| (it.source.clone(), it.inputs.clone(), it.facts.clone())).collect();
    drop(in_flight);
    let mut all = Vec::new();
    for (source, inputs, facts) in intakes {
        // A state that cannot be read is reported by whoever commits.
        let job = database.lock().state.job_record(&source).ok().flatten().as_ref().map(job_facts);
        let keys = inputs.iter().map(|input| input_key(&source, input));
        all.extend(keys.zip(facts.into_iter().map(|facts| Facts { is_blocked, job, ..facts })));
    }
    all
}

fn job_facts(record: &JobRecord) -> JobFacts {
    let time = |time: Timestamp| Time::from_nanos(time.as_nanos());
    let last_run = |outcome| record.last_run.as_ref().filter(|run| run.outcome == outcome);
    JobFacts {
        running_since: last_run(Outcome::Running).map(|run| time(run.started)),
        has_failed: last_run(Outcome::Failed).is_some(),
        last_success: record.last_success.map(time),
    }
}
