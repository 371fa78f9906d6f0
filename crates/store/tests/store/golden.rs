//! `tests/golden/v1` is what `write` made with format 1. It never changes: a new format gets a new folder.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use fishweir_event::{
    Batch, Entry, FieldEntry, Flags, Metadata, Notice, NoticeKind, Sink, Span, StreamId, Timestamp,
};
use fishweir_store::{Filter, StateReader, StoreReader, verify};
use tempfile::tempdir;

use crate::rig::{NOW, Rig, checkpoint, describe, drain, group, segment};

fn batch() -> Batch {
    let mut batch = Batch::new();
    batch.set_received(NOW);
    batch.begin_run(StreamId(1), Arc::new(Metadata::new("web1", "/var/log/app.log", "app")));
    batch.push(0, Timestamp::from_nanos(1_000), b"started");
    batch.push(8, Timestamp::from_nanos(1_000), b"not UTF-8: \xff");
    let fields = vec![("zone".into(), "eu".into())];
    batch.begin_run(StreamId(2), Arc::new(Metadata { fields, ..Metadata::new("db1", "db.log", "db") }));
    let span = batch.append(b"level=warn\n  in two lines");
    batch.push_entry(Entry::new(span, Timestamp::from_nanos(-7), 4096, Flags::UNTERMINATED));
    let (name, value) = (batch.append(b"level"), Span { start: span.start + 6, end: span.start + 10 });
    batch.push_field(FieldEntry { name, value, is_json: false });
    let (name, value) = (batch.append(b"lines"), batch.append(b"2"));
    batch.push_field(FieldEntry { name, value, is_json: true });
    batch
}

fn write(dir: &Path) {
    let mut rig = Rig::open(dir, 1 << 20);
    (0..2).for_each(|_| rig.sink.write(&batch()).unwrap());
    let changes = group(6, |changes| {
        changes.checkpoints.push(checkpoint(1, "/var/log/app.log", 21));
        changes.cursors.push(("page".into(), Some(vec![7])));
        changes.notices.push(Notice::new(NoticeKind::Skipped, "wtmp", "is not text"));
        (changes.read_bytes, changes.filtered, changes.unparsed, changes.lost_bytes) = (90, 3, 2, 1);
    });
    rig.commit().state.commit(&changes, NOW).unwrap();
}

#[test]
fn format_one_is_still_read_and_written() {
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/v1");
    let (old, new) = (tempdir().unwrap(), tempdir().unwrap());
    write(new.path());
    fs::create_dir(old.path().join("segments")).unwrap();
    fs::copy(golden.join("state.db"), old.path().join("state.db")).unwrap();
    fs::copy(segment(&golden, 0), segment(old.path(), 0)).unwrap();

    let mut reader = StoreReader::open(&old, Filter::new()).unwrap();
    let expected = [describe(&batch()), describe(&batch())].concat();
    assert_eq!(drain(|batch| reader.read(batch).unwrap(), describe), (expected, 0));
    assert_eq!(fs::read(segment(old.path(), 0)).unwrap(), fs::read(segment(new.path(), 0)).unwrap());
    assert!(verify(&old).unwrap().is_sound());
    let contents = |dir: &Path| {
        let state = StateReader::open(dir).unwrap();
        let database = rusqlite::Connection::open(dir.join("state.db")).unwrap();
        let schema: String =
            database.query_one("SELECT group_concat(sql) FROM sqlite_schema", [], |row| row.get(0)).unwrap();
        (
            schema,
            state.load("files").unwrap(),
            state.ledger().unwrap(),
            state.notices(9).unwrap(),
            state.marks().unwrap(),
        )
    };
    assert_eq!(contents(old.path()), contents(new.path()));
}
