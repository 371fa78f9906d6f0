//! Fills a state folder with the made-up history of some remote nodes and a job, to try the console on.
//!
//! ```sh
//! cargo run -p fishweir-console --example history -- /tmp/state
//! cargo run -- console --state /tmp/state
//! ```

use std::error::Error;

use fishweir_event::{Changes, Checkpoint, Notice, NoticeKind, StreamId, Timestamp};
use fishweir_offsets::{Holder, Node, Row, Status};
use fishweir_store::{CommitGroup, JobHistory, StateWriter, Trigger};

const MINUTE_NS: i64 = 60_000_000_000;
/// The ages of each node's archives in hours: 20 in the last day, and one more for each longer window.
fn ages() -> impl Iterator<Item = i64> {
    (1..=20).chain([2 * 24, 5 * 24, 20 * 24, 60 * 24, 200 * 24])
}

fn history(name: &str, device: &str, kind: &str, error: Option<&str>, now_ns: i64) -> Changes {
    let mut changes = Changes::default();
    let mut add = |suffix: &str, status, age_ns: i64, unread_bytes: u64, error: Option<&str>| {
        let file = format!("/var/log/{kind}/{kind}.log{suffix}");
        let stream = StreamId::from_name(name).derive(file.as_bytes());
        let offset = if status == Status::Skipped { 0 } else { 1_000_000 + stream.0 % 900_000_000 };
        let row = Row {
            holder: if suffix.is_empty() { Holder::Plain } else { Holder::Archive },
            offset,
            size: offset + unread_bytes,
            records: offset / (150 + stream.0 % 100),
            error: error.map(str::to_owned),
            ..Row::new(name, kind, file, status, now_ns - age_ns)
        };
        changes.checkpoints.push(Checkpoint { stream, range: offset..offset, row, state: Vec::new() });
    };
    let outage_ns = if error.is_some() { 47 * MINUTE_NS } else { 0 };
    add("", Status::InProgress, outage_ns, if error.is_some() { 3_400_000 } else { 0 }, None);
    for (number, age_h) in (1..).zip(ages()) {
        add(&format!(".{number}.gz"), Status::Complete, age_h * 60 * MINUTE_NS, 0, None);
    }
    add(".30.gz", Status::Skipped, 300 * 24 * 60 * MINUTE_NS, 52_000_000, None);
    if error.is_some() {
        add(".0.gz", Status::InProgress, 3 * 24 * 60 * MINUTE_NS, 18_000_000, Some("the archive ends early"));
    }
    let (error, synced_ns) = (error.map(str::to_owned), Some(now_ns - outage_ns));
    changes.node = Some(Node { name: name.into(), device: device.into(), error, synced_ns });
    changes
}

/// A run that succeeded, a firing that was skipped, and a run that failed.
fn job(now: Timestamp) -> Changes {
    let ago = |minutes: i64| Timestamp::from_nanos(now.as_nanos() - minutes * MINUTE_NS);
    let (mut history, mut changes) =
        (JobHistory::resume(&mut Vec::new(), "aws_s3", "hourly", 4), Changes::default());
    history.begin(Trigger::Start, ago(130));
    history.count(48_200, &changes);
    history.skip(ago(70)..=ago(70), 1, "the last run was still under way");
    history.end(false, ago(65));
    history.begin(Trigger::Schedule, ago(10));
    changes.notices.push(Notice::new(NoticeKind::Failed, "trail", "HTTP 403: AccessDenied"));
    history.count(0, &std::mem::take(&mut changes));
    history.end(false, ago(9));
    history.save(None, now, &mut changes);
    changes
}

fn main() -> Result<(), Box<dyn Error>> {
    let dir = std::env::args_os().nth(1).ok_or("name a state folder")?;
    let (mut group, now) = (CommitGroup::new(), Timestamp::now());
    for (name, device, kind, error) in [
        ("east-1", "storage-east", "access", None),
        ("east-2", "storage-east", "access", None),
        ("east-3", "storage-east", "access", Some("the connection timed out")),
        ("west-1", "storage-west", "access", None),
        ("vault", "vault", "audit", None),
    ] {
        group.add(&format!("files@{name}"), name, 0, &mut history(name, device, kind, error, now.as_nanos()));
    }
    group.add("trail", "trail", 0, &mut job(now));
    Ok(StateWriter::open(dir)?.commit(&group, now)?)
}
