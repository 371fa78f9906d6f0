//! Amazon CloudWatch Logs.

mod api;
mod group;

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use fishweir_event::{Fault, Metadata, NoticeKind};
use parking_lot::Mutex;

use self::api::{Group, Logs};
use self::group::Reader;
use super::Aws;
use super::client::Session;
use crate::fault::{misconfigured, temporary};
use crate::jobs::{Job, Output, Run, Windows};

/// A job that reads log groups by the times of their events. To find late events, it looks further back in a
/// stream that is catching up, and periodically in each stream that has received events.
#[non_exhaustive]
pub struct CloudWatchLogs {
    session: Session,
    groups: Vec<String>,
    /// Only streams whose names begin with this are read.
    pub stream_prefix: Option<String>,
    /// Only events that match this, in CloudWatch's own syntax, are read.
    pub filter_pattern: Option<String>,
    /// How time is read. By default it lags by a minute. The retention is each group's own.
    pub windows: Windows,
    /// How often a group's streams are listed to find events that came too late for the windows: an hour by default.
    pub sweep_every: Duration,
    /// The group and the subject of each note that has been given.
    notes_given: Mutex<HashSet<(String, &'static str)>>,
}

impl CloudWatchLogs {
    /// Reads `groups`. A name that ends in `*` matches every group with that prefix, including those created later.
    ///
    /// # Errors
    ///
    /// If a setting is not valid. The message begins with its name.
    pub fn new(aws: &Aws, groups: impl IntoIterator<Item: Into<String>>) -> Result<Self, Fault> {
        let groups: Vec<String> = groups.into_iter().map(Into::into).collect();
        let is_bad = |group: &String| {
            group.is_empty() || group.strip_suffix('*').unwrap_or(group).contains(['*', ':'])
        };
        if groups.is_empty() || groups.iter().any(is_bad) {
            let expected = "groups: expected names, each of which may end in *, such as /aws/lambda/*";
            return Err(misconfigured(expected));
        }
        let windows =
            Windows { lag: Duration::from_mins(1), slice: Duration::from_mins(30), ..Windows::default() };
        Ok(Self {
            session: Session::new(aws)?,
            groups,
            stream_prefix: None,
            filter_pattern: None,
            windows,
            sweep_every: Duration::from_hours(1),
            notes_given: Mutex::default(),
        })
    }

    /// The groups by name. A group that was named and does not exist has `None`.
    fn list(&self, logs: &Logs<'_>) -> Result<BTreeMap<String, Option<Group>>, Fault> {
        let mut found = BTreeMap::new();
        for given in &self.groups {
            let is_name = !given.ends_with('*');
            if is_name {
                found.entry(given.clone()).or_default();
            }
            logs.groups(given.trim_end_matches('*'), |groups| {
                let wanted = groups.into_iter().filter(|it| !is_name || it.log_group_name == *given);
                found.extend(wanted.map(|it| (it.log_group_name.clone(), Some(it))));
                !is_name || found.get(given).is_some_and(Option::is_none)
            })?;
        }
        Ok(found)
    }

    /// Gives a note about a lasting condition, only the first time that it is met.
    fn note_once(
        &self,
        group: &str,
        subject: &'static str,
        message: String,
        out: &mut Output<'_>,
    ) -> Result<(), Fault> {
        if self.notes_given.lock().insert((group.to_owned(), subject)) {
            out.notice(NoticeKind::Note, group, message);
        }
        out.checkpoint()
    }

    fn read(&self, logs: &Logs<'_>, group: &Group, out: &mut Output<'_>) -> Result<(), Fault> {
        let name = &group.log_group_name;
        match logs.why_unsearchable(group)? {
            None => {}
            Some(why) if self.groups.contains(name) => return Err(temporary(why)),
            Some(why) => return self.note_once(name, "class", format!("it is skipped: {why}"), out),
        }
        out.begin(Metadata::new(&logs.client.region, name, "aws:cloudwatchlogs"));
        let retention = group.retention_in_days.map(|days| Duration::from_hours(24 * u64::from(days)));
        let (mut reader, mut first_start) = (Reader::new(self, logs, name, out)?, None);
        Windows { retention, ..self.windows.clone() }.read(name, out, |window, out| {
            first_start.get_or_insert(window.start());
            reader.read_window(window, out)
        })?;
        first_start.map_or(Ok(()), |start| reader.sweep_if_due(start, out))
    }
}

impl Job for CloudWatchLogs {
    fn run(&self, run: &Run) -> Result<(), Fault> {
        let logs = Logs::new(self, run.stop())?;
        let groups = self.list(&logs)?;
        run.task(|out| {
            group::forget_unless(|name| groups.contains_key(name), out);
            Ok(())
        })?;
        run.each(groups, |(name, found), out| {
            let missing = || temporary(format!("{} has no log group {name}", logs.client.region));
            self.read(&logs, &found.ok_or_else(missing)?, out).map_err(|fault| fault.at(&name))
        })?;
        self.windows.forget_stale(run)
    }

    fn kind(&self) -> &str {
        "aws_cloudwatch_logs"
    }
}
