//! What alerts keep in the state database, as cursors in JSON.

use std::collections::BTreeMap;

use fishweir_entities::{Cause, Change};
use fishweir_event::Changes;
use fishweir_store::{CommitGroup, StateError, StateWriter};
use serde::{Deserialize, Serialize};

use super::problems::ProblemRecord;
use super::{Alert, Problem};

const SOURCE: &str = "fishweir:alerts";
// Each key holds the version of its stored form.
const WAITING_PREFIX: &str = "waiting.1/";
const FOUND_KEY: &str = "found.1";
const PROBLEMS_KEY: &str = "problems.1";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredAlert {
    /// A change's own JSON has only a word for its cause.
    Feed(Box<Change>, Option<Cause>),
    Pipeline(Problem),
}

impl From<Alert> for StoredAlert {
    fn from(alert: Alert) -> Self {
        match alert {
            Alert::Feed(change) => {
                let cause = change.row.cause;
                Self::Feed(change, cause)
            }
            Alert::Pipeline(problem) => Self::Pipeline(problem),
        }
    }
}

impl From<StoredAlert> for Alert {
    fn from(stored: StoredAlert) -> Self {
        match stored {
            StoredAlert::Feed(mut change, cause) => {
                change.row.cause = cause;
                Self::Feed(change)
            }
            StoredAlert::Pipeline(problem) => Self::Pipeline(problem),
        }
    }
}

/// An alert that a hook has not taken yet.
#[derive(Clone)]
pub(super) struct Waiting {
    pub(super) alert: Alert,
    /// How many calls have failed.
    pub(super) tries: u32,
}

/// What the last run left.
#[derive(Default)]
pub(super) struct SavedAlerts {
    /// By the hook's id, and then in order.
    pub(super) waiting: BTreeMap<String, BTreeMap<u64, Waiting>>,
    /// Changes that a check found just before a crash, and that no hook has been given.
    pub(super) found: Vec<Alert>,
    pub(super) problems: Option<ProblemRecord>,
    /// How many values could not be decoded.
    pub(super) unreadable: usize,
}

impl SavedAlerts {
    /// Deletes through `group` what cannot be decoded.
    pub(super) fn load(state: &StateWriter, group: &mut CommitGroup) -> Result<Self, StateError> {
        let mut saved = Self::default();
        for (key, value) in state.load(SOURCE)?.cursors {
            if saved.add(&key, &value).is_none() {
                saved.unreadable += 1;
                put(group, key, None::<()>);
            }
        }
        Ok(saved)
    }

    fn add(&mut self, key: &str, value: &[u8]) -> Option<()> {
        if key == FOUND_KEY {
            let found: Vec<StoredAlert> = serde_json::from_slice(value).ok()?;
            self.found = found.into_iter().map(Alert::from).collect();
        } else if key == PROBLEMS_KEY {
            self.problems = Some(serde_json::from_slice(value).ok()?);
        } else {
            let (hook, number) = key.strip_prefix(WAITING_PREFIX)?.rsplit_once('/')?;
            let (tries, alert): (u32, StoredAlert) = serde_json::from_slice(value).ok()?;
            let (number, waiting) = (number.parse().ok()?, Waiting { alert: alert.into(), tries });
            self.waiting.entry(hook.to_owned()).or_default().insert(number, waiting);
        }
        Some(())
    }
}

pub(super) fn put_waiting(group: &mut CommitGroup, hook: &str, number: u64, waiting: Option<&Waiting>) {
    let stored = waiting.map(|it| (it.tries, StoredAlert::from(it.alert.clone())));
    put(group, format!("{WAITING_PREFIX}{hook}/{number:020}"), stored);
}

pub(super) fn put_found<'a>(group: &mut CommitGroup, found: impl IntoIterator<Item = &'a Change>) {
    let stored: Vec<_> =
        found.into_iter().map(|it| StoredAlert::from(Alert::Feed(it.clone().into()))).collect();
    put(group, FOUND_KEY.to_owned(), Some(stored).filter(|stored| !stored.is_empty()));
}

pub(super) fn put_problems(group: &mut CommitGroup, record: &ProblemRecord) {
    put(group, PROBLEMS_KEY.to_owned(), Some(record));
}

fn put(group: &mut CommitGroup, key: String, value: Option<impl Serialize>) {
    let mut changes = Changes::default();
    changes.cursors.push((key, value.and_then(|value| serde_json::to_vec(&value).ok())));
    group.add(SOURCE, SOURCE, 0, &mut changes);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_stable() {
        let problem = r#"[2,{"pipeline":{"at":"2027-01-02T03:04:05Z","kind":"queue","name":"store","from":"green",
            "state":"red","priority":"critical","message":"full"}}]"#;
        let change = r#"[0,{"feed":[{"at":"2027-01-02T03:04:05Z","from":"green","tenant":"default","kind":"host",
            "name":"web1","state":"red","delay_s":90000,"latency_s":0,"events":1,"priority":"low","delay_limit_s":1,
            "is_learned":false,"latency_limit_s":1,"has_future_data":false,"is_excused":false,"cause":"behind",
            "unread_bytes":7},{"behind":{"unread_bytes":7}}]}]"#;
        let mut saved = SavedAlerts::default();
        saved.add("waiting.1/a/b/1", problem.as_bytes()).unwrap();
        saved.add("waiting.1/a/b/2", change.as_bytes()).unwrap();
        let read: Vec<_> = saved.waiting["a/b"].values().map(|it| (it.tries, it.alert.to_string())).collect();
        assert_eq!(read[0], (2, r#"queue "store" is red: full"#.to_owned()));
        assert_eq!(
            read[1],
            (0, r#"host feed "web1" is red: delay 1d 1h; reading is 7 bytes behind"#.to_owned())
        );
    }
}
