//! Finds new objects by listing every key.
//!
//! A new key can sort anywhere, and a multipart upload is dated from its start. So no cursor or time can say what
//! is new, and each key is compared with its row in the offsets.

use std::collections::HashSet;
use std::sync::mpsc::{self, SyncSender};
use std::thread;

use chrono::DateTime;
use fishweir_event::threads;
use fishweir_event::{Fault, FaultKind, StreamId, Timestamp};
use serde_json::Value;

use super::notification::decode_key;
use super::progress::{self, Progress};
use super::{Object, Reader};
use crate::aws::client::xml;
use crate::cloud::{Request, each_page};
use crate::fault::{stopped, temporary};

/// One page of keys, so that the next page is fetched while the workers read.
const AHEAD_OBJECTS: usize = 1000;

/// Reads what is new under a bucket and a prefix, and forgets what is gone.
pub(super) fn read(bucket: &str, prefix: &str, reader: &Reader<'_>) -> Result<(), Fault> {
    let (root, run) = (format!("s3://{bucket}/{prefix}"), reader.run);
    let (sender, objects) = mpsc::sync_channel(AHEAD_OBJECTS);
    let (read, listed) = thread::scope(|scope| {
        let lister = threads::spawn_scoped(scope, "s3 listing", move || {
            run.on_own_thread(|| list(bucket, prefix, reader, &sender))
        })?;
        let read = run.each(objects, |object, out| reader.read(&object, out));
        Ok::<_, Fault>((read, lister.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))))
    })?;
    let listed = match listed {
        Ok(listed) => listed,
        Err(fault) if fault.kind() == FaultKind::Closed => return read.and(Err(fault)),
        Err(fault) => return Err(fault.at(root)),
    };
    let unlisted = run.streams().into_iter().filter(|stream| !listed.contains(stream));
    // A key outside the current prefix was not listed, so it may still exist.
    let gone =
        unlisted.filter_map(|stream| run.checkpoint(stream)).filter(|it| it.row.file.starts_with(&root));
    read.and(progress::forget_all(gone, "it was deleted", run))
}

/// Sends the objects that need reading to `due`, and returns the stream id of every listed key.
fn list(
    bucket: &str,
    prefix: &str,
    reader: &Reader<'_>,
    due: &SyncSender<Object>,
) -> Result<HashSet<StreamId>, Fault> {
    let (Reader { job, run, .. }, mut listed) = (reader, HashSet::new());
    each_page(|token| {
        let request =
            Request::get("/").query("list-type", 2).query("encoding-type", "url").query("prefix", prefix);
        let request = token.iter().fold(request, |request, token| request.query("continuation-token", token));
        let request = request.header("x-amz-optional-object-attributes", "RestoreStatus");
        let reply = reader.buckets.request(bucket, |service| service.send(&request, run.stop()))?;
        let mut page = xml::read(&reply, &[])?;
        // If some other reply were taken for a complete listing, keys would be forgotten and then read again.
        let next = match (page["IsTruncated"].as_str(), page["NextContinuationToken"].as_str()) {
            (Some("false"), _) => None,
            (Some("true"), Some(next)) => Some(next.to_owned()),
            _ => return Err(temporary("the reply is not that of ListObjectsV2").into()),
        };
        let is_encoded = page["EncodingType"] == "url";
        for entry in xml::take_list(&mut page, "/Contents") {
            let object = object(bucket, &entry, is_encoded);
            let url = object.url();
            // Some servers list a key twice, and two workers must not read it at once.
            if !listed.insert(progress::stream(run, &url)) || !job.wants(&object) {
                continue;
            }
            let progress = Progress::of(run, &url)?;
            let is_too_old = || {
                let modified =
                    entry["LastModified"].as_str().and_then(|it| DateTime::parse_from_rfc3339(it).ok());
                let age = modified.map(|time| run.previous().since(Timestamp::from(time.to_utc())));
                job.ignore_older.zip(age).is_some_and(|(limit, age)| age > limit)
            };
            let is_due = if progress.is_new() { !is_too_old() } else { !progress.is_done_with(&object) };
            if is_due {
                due.send(object).map_err(|_| stopped())?;
            }
        }
        Ok(next)
    })?;
    Ok(listed)
}

fn object(bucket: &str, entry: &Value, is_encoded: bool) -> Object {
    let key = entry["Key"].as_str().unwrap_or_default();
    Object {
        bucket: bucket.to_owned(),
        key: if is_encoded { decode_key(key) } else { key.to_owned() },
        etag: entry["ETag"].as_str().map(|etag| etag.trim_matches('"').to_owned()),
        size_bytes: entry["Size"].as_str().and_then(|size| size.parse().ok()),
        is_restored: entry["RestoreStatus"]["IsRestoreInProgress"] == "false",
        ..Object::default()
    }
}
