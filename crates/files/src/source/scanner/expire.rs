//! Forgets the records and templates of files that have been gone for long enough.

use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fishweir_event::Timestamp;
use fishweir_seekstate::{Name, Record, RecordRetention};

use super::select::family_of;
use crate::source::context::Context;
use crate::source::pool::is_missing;

pub(super) fn expire_records(cx: &mut Context) {
    let (retention, now) = (RecordRetention::default(), cx.now.wall);
    let ages: HashMap<_, _> = (cx.inputs.iter())
        .map(|input| (input.name.clone(), input.description.record_retention.unwrap_or(retention.max_age)))
        .collect();
    // A source that this run lacks may have been renamed, so its records get the longest time of any.
    let longest = ages.values().copied().fold(retention.max_age, Ord::max);
    let max_age = |record: &Record| ages.get(record.source()).copied().unwrap_or(longest);
    let mut expired =
        cx.catalog.expire_each(retention, max_age, &mut cx.pool.contents(&cx.inputs, cx.now), now.as_nanos());

    // A stream that no pattern of this run covers is never displaced. It expires once its whole family is gone.
    let mut folders: HashMap<PathBuf, Option<HashSet<Vec<u8>>>> = HashMap::new();
    let is_stale = |id, record| {
        let stream = cx.streams.get(&id).filter(|stream| stream.input.is_none());
        stream.is_some_and(|it| now.since(Timestamp::from_nanos(it.row.updated_ns)) > max_age(record))
    };
    for (id, record) in cx.catalog.iter().filter(|(id, it)| !it.is_displaced() && is_stale(*id, it)) {
        let (folder, family) = family_of(record.path());
        let families = folders.entry(folder).or_insert_with_key(|folder| {
            let entries = cx.pool.volume.list(folder).ok()?;
            Some(entries.iter().map(|(name, _)| Name::new(name.as_bytes()).family().into()).collect())
        });
        expired.extend(families.as_ref().is_some_and(|it| !it.contains(&family)).then_some(id));
    }
    expired.sort_unstable();
    for id in expired {
        cx.forget(id);
    }
    expire_logs(cx);
}

/// Forgets what is known of the logs that are gone and have no streams left.
fn expire_logs(cx: &mut Context) {
    let logs = cx.catalog.logs();
    let is_gone = |path: &&Path| cx.pool.volume.stat(path).is_err_and(|error| is_missing(&error));
    let mut gone: HashSet<_> = logs.iter().map(|(path, _)| path).filter(is_gone).map(PathBuf::from).collect();
    for (_, record) in cx.catalog.iter() {
        if gone.is_empty() {
            return;
        }
        let log = logs.find(record.path(), 0).map(|(log, _)| log.into());
        gone.remove(&log.unwrap_or_else(|| logs.log_of(record.path())));
    }
    gone.iter().for_each(|path| cx.catalog.logs_mut().forget(path));
}
