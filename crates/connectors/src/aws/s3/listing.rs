//! Finding objects by listing every key.
//!
//! A new key can sort anywhere, and an upload in parts is dated from its start. So no cursor or time can say what
//! is new, and each key is compared with its row.

use std::collections::HashSet;
use std::sync::mpsc::{self, SyncSender};
use std::thread;

use chrono::DateTime;
use fishweir_event::{Fault, FaultKind, StreamId, Timestamp};
use serde_json::Value;

use super::notification::decode_key;
use super::progress::{self, Progress};
use super::{Object, Reader, S3};
use crate::aws::xml;
use crate::http::{Request, each_page, stopped};
use crate::jobs::Run;

/// A page's worth, so that the next is fetched while workers read.
const AHEAD_OBJECTS: usize = 1000;

/// Reads what is new under a bucket and a prefix, and forgets what is gone.
pub(super) fn read(job: &S3, place: (&str, &str), reader: &Reader<'_>, run: &Run) -> Result<(), Fault> {
    let root = format!("s3://{}/{}", place.0, place.1);
    let (sender, objects) = mpsc::sync_channel(AHEAD_OBJECTS);
    let (read, listed) = thread::scope(|scope| {
        let lister = thread::Builder::new().name("s3 listing".into());
        let lister = lister.spawn_scoped(scope, move || list(job, place, reader, run, &sender))?;
        let read = run.each(objects, |object, out| reader.read(&object, out));
        Ok::<_, Fault>((read, lister.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))))
    })?;
    let listed = match listed {
        Ok(listed) => listed,
        Err(fault) if fault.kind() == FaultKind::Closed => return read.and(Err(fault)),
        Err(fault) => return Err(fault.at(root)),
    };
    let forgotten = run.task(|out| {
        let gone = run.streams().into_iter().filter(|stream| !listed.contains(stream));
        // A key under an earlier prefix is not known to be gone.
        for known in
            gone.filter_map(|stream| run.checkpoint(stream)).filter(|it| it.row.file.starts_with(&root))
        {
            progress::forget(&known, "it was deleted", out);
            out.checkpoint()?;
        }
        Ok(())
    });
    read.and(forgotten)
}

/// Sends the objects that are due, and returns the stream of every key.
fn list(
    job: &S3,
    (bucket, prefix): (&str, &str),
    reader: &Reader<'_>,
    run: &Run,
    due: &SyncSender<Object>,
) -> Result<HashSet<StreamId>, Fault> {
    let mut listed = HashSet::new();
    each_page(|token| {
        let request =
            Request::get("/").query("list-type", 2).query("encoding-type", "url").query("prefix", prefix);
        let request = token.iter().fold(request, |request, token| request.query("continuation-token", token));
        let request = request.header("x-amz-optional-object-attributes", "RestoreStatus");
        let reply = reader.buckets.ask(bucket, |service| service.try_send(&request, run.stop()))?;
        let mut page = xml::read(&reply.map_err(|(_, fault)| fault)?, &[])?;
        // Taking anything else for a whole listing would have keys forgotten, and then read again.
        let next = match (page["IsTruncated"].as_str(), page["NextContinuationToken"].as_str()) {
            (Some("false"), _) => None,
            (Some("true"), Some(next)) => Some(next.to_owned()),
            _ => return Err(Fault::new(FaultKind::Temporary, "the reply is not that of ListObjectsV2")),
        };
        let is_encoded = page["EncodingType"] == "url";
        for entry in xml::take_list(&mut page, "/Contents") {
            let object = object(bucket, &entry, is_encoded);
            let url = object.url();
            // A second sight of one key, which some servers give, must not race with the first.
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
