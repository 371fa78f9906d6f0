//! `tests/golden/v1` holds [`batch`] twice and [`changes`], in format 1, and `v2` what [`add_to`] made of that. They
//! never change: a new format gets a new folder, which `FISHWEIR_NEW_GOLDEN=v3` has a test here write.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fishweir_event::{
    Batch, Entry, FieldEntry, Flags, Metadata, Notice, NoticeKind, Sink, Span, StreamId, Timestamp,
};
use fishweir_store::{
    CommitGroup, Filter, Ledger, SavedSource, StateReader, StateWriter, StoreReader, StoredNotice, verify,
};
use tempfile::{TempDir, tempdir};

use crate::harness::{Harness, NOW, checkpoint, describe, drain, group, segment};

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

/// The same events, as if they had been read a second later.
fn later_batch() -> Batch {
    let mut batch = batch();
    batch.set_received(Timestamp::from_nanos(NOW.as_nanos() + 1_000_000_000));
    batch
}

fn changes() -> CommitGroup {
    group(6, |changes| {
        changes.checkpoints.push(checkpoint(1, "/var/log/app.log", 21));
        changes.cursors.push(("page".into(), Some(vec![7])));
        changes.notices.push(Notice::new(NoticeKind::Skipped, "wtmp", "is not text"));
        (changes.read_bytes, changes.filtered, changes.unparsed, changes.lost_bytes) = (90, 3, 2, 1);
    })
}

/// Adds what format 2 brought: a frame of two batches in zstd, one in LZ4, and an entry of the journal.
fn add_to(dir: &Path) {
    let mut harness = Harness::open(dir, 1 << 20);
    [batch(), later_batch()].iter().for_each(|batch| harness.sink.write(batch).unwrap());
    harness.commit().sink.write(&later_batch()).unwrap();
    let more = group(9, |changes| changes.checkpoints.extend((2..9).map(|id| checkpoint(id, "db.log", id))));
    harness.state.enable_journal();
    harness.commit().state.commit(&more, NOW).unwrap();
}

fn golden(version: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden").join(version)
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to.join("segments")).unwrap();
    fs::copy(from.join("state.db"), to.join("state.db")).unwrap();
    fs::copy(segment(from, 0), segment(to, 0)).unwrap();
}

fn copy_of(version: &str) -> TempDir {
    let dir = tempdir().unwrap();
    copy(&golden(version), dir.path());
    dir
}

fn assert_stored(dir: &Path, batches: &[Batch]) {
    let mut reader = StoreReader::open(dir, Filter::new()).unwrap();
    let expected = batches.iter().flat_map(describe).collect();
    assert_eq!(drain(|batch| reader.read(batch).unwrap(), describe), (expected, 0));
    assert!(verify(dir).unwrap().is_sound());
}

fn contents(dir: &Path) -> (SavedSource, Ledger, Vec<StoredNotice>) {
    let state = StateReader::open(dir).unwrap();
    (state.load("files").unwrap(), state.ledger().unwrap(), state.notices(9).unwrap())
}

fn version_and_schema(dir: &Path) -> (u32, String) {
    let select = "SELECT (SELECT * FROM pragma_user_version), group_concat(sql) FROM sqlite_schema";
    rusqlite::Connection::open(dir.join("state.db"))
        .unwrap()
        .query_row(select, [], |row| row.try_into())
        .unwrap()
}

#[test]
fn format_one_is_read_and_left_as_it_is_until_a_commit() {
    let (old, new) = (copy_of("v1"), tempdir().unwrap());
    StateWriter::open(&new).unwrap().commit(&changes(), NOW).unwrap();
    assert_eq!(StateWriter::open(&old).unwrap().resume("files").unwrap(), contents(new.path()).0);
    assert_stored(old.path(), &[batch(), batch()]);
    assert_eq!(contents(old.path()), contents(new.path()));
    assert_eq!(version_and_schema(old.path()).0, 1);
}

#[test]
fn format_two_is_read_and_is_what_a_commit_makes_of_format_one() {
    let (upgraded, new) = (copy_of("v1"), tempdir().unwrap());
    add_to(upgraded.path());
    if let Ok(version) = std::env::var("FISHWEIR_NEW_GOLDEN") {
        assert!(!golden(&version).exists(), "a golden folder is never overwritten");
        copy(upgraded.path(), &golden(&version));
    }
    let two = copy_of("v2");
    drop(StateWriter::open(&new).unwrap());
    for dir in [&upgraded, &two] {
        assert_stored(dir.path(), &[batch(), batch(), batch(), later_batch(), later_batch()]);
        assert_eq!(version_and_schema(dir.path()), version_and_schema(new.path()));
    }
    assert_eq!(contents(two.path()), contents(upgraded.path()));
    assert_eq!(contents(two.path()).0.checkpoints.len(), 8);
}
