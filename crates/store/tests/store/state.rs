use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use fishweir_event::{Changes, Notice, NoticeKind, Receipt, StreamId};
use fishweir_store::*;
use tempfile::tempdir;

use crate::harness::{NOW, checkpoint, group, stored};

fn files(reader: &StateReader) -> Vec<String> {
    let mut files = Vec::new();
    let collect = |_, row: fishweir_offsets::Row| {
        files.push(row.file.to_string());
        Ok::<(), StateError>(())
    };
    reader.offsets(collect).unwrap();
    files
}

#[test]
fn the_last_change_in_a_group_is_what_a_restart_loads() {
    let dir = tempdir().unwrap();
    let mut state = StateWriter::open(&dir).unwrap();
    let mut both = group(3, |changes| {
        changes.checkpoints =
            vec![checkpoint(u64::MAX, "a", 10), checkpoint(2, "b", 5), checkpoint(3, "c", 1)];
        changes.forgotten.push(StreamId(3));
        changes.cursors = vec![("kept".into(), Some(vec![1])), ("gone".into(), Some(vec![2]))];
    });
    let mut later = Changes::default();
    later.checkpoints.push(checkpoint(u64::MAX, "a.1", u64::MAX));
    later.receipts.push(Receipt::new(|_| {}));
    both.add("files", "*.log", 0, &mut later);
    assert_eq!((later.checkpoints.len(), later.receipts.len()), (0, 1));
    both.set_mark("out", vec![9]);
    state.commit(&both, NOW).unwrap();
    let removals = group(0, |changes| {
        changes.forgotten.push(StreamId(2));
        changes.cursors.push(("gone".into(), None));
    });
    state.commit(&removals, NOW).unwrap();
    let id = state.id();
    drop(state);

    let state = StateWriter::open(&dir).unwrap();
    let saved = state.load("files").unwrap();
    assert_eq!(saved.checkpoints, [checkpoint(u64::MAX, "a.1", u64::MAX)]);
    assert_eq!(saved.cursors, [("kept".to_owned(), vec![1])]);
    assert_eq!((state.id(), state.mark("out")), (id, Some(&[9][..])));
    assert_eq!(state.load("another").unwrap(), SavedSource::default());
    assert_ne!(StateWriter::open(tempdir().unwrap()).unwrap().id(), id);
}

#[test]
fn every_event_read_is_delivered_queued_dropped_or_filtered() {
    let dir = tempdir().unwrap();
    let mut state = StateWriter::open(&dir).unwrap();
    state.commit(&group(10, |changes| (changes.filtered, changes.lost_bytes) = (4, 100)), NOW).unwrap();
    let mut queued = group(0, |changes| changes.lost_bytes = -30);
    queued.count_input("syslog", "udp", InputCounts { read: 9, dropped: 2, ..InputCounts::default() });
    queued.count_destination("kafka", DestinationCounts { accepted: 7, delivered: 1, dropped: 1 });
    queued.count_overall(DestinationCounts { accepted: 7, delivered: 1, dropped: 1 });
    state.commit(&queued, NOW).unwrap();
    let ledger = StateReader::open(&dir).unwrap().ledger().unwrap();
    assert_eq!(&ledger, state.ledger());
    let Totals { read, delivered, queued, dropped, filtered, lost_bytes, .. } = ledger.totals();
    assert_eq!([read, delivered, queued, dropped, filtered, lost_bytes], [23, 11, 5, 3, 4, 70]);
}

#[test]
fn a_failed_commit_can_be_repeated_whether_or_not_it_took_effect() {
    for (failure, visible) in [(CommitFailure::Before, 0), (CommitFailure::After, 5)] {
        let memory = MemoryState::new().unwrap();
        let mut state = memory.open("state").unwrap();
        let mut pending = group(5, |_| {});
        memory.fail_next_commit(Some(failure));
        assert!(state.commit(&pending, NOW).unwrap_err().is_temporary());
        assert_eq!(memory.open("state").unwrap().ledger().totals().read, visible);
        pending.add("files", "*.log", 1, &mut Changes::default());
        state.commit(&pending, NOW).unwrap();
        assert_eq!(memory.open("state").unwrap().ledger().totals().read, 6);
    }
}

#[test]
fn a_commit_that_changes_nothing_writes_nothing() {
    let dir = tempdir().unwrap();
    let mut marked = CommitGroup::new();
    marked.set_mark("out", vec![1]);
    StateWriter::open(&dir).unwrap().commit(&marked, NOW).unwrap();
    let mut state = StateWriter::open(&dir).unwrap();
    marked.add("files", "*.log", 0, &mut Changes::default());
    state.commit(&marked, NOW).unwrap();
    assert_eq!(fs::metadata(dir.path().join("state.db-wal")).unwrap().len(), 0);
}

#[test]
fn the_history_of_notices_is_bounded() {
    let dir = tempdir().unwrap();
    let mut state = StateWriter::open(&dir).unwrap();
    let notice = |number: usize| Notice::new(NoticeKind::Lost, "app.log", number);
    state
        .commit(&group(0, |changes| changes.notices.extend((0..NOTICE_HISTORY + 5).map(notice))), NOW)
        .unwrap();
    let long = Notice::new(NoticeKind::Note, "app.log", "€".repeat(5000));
    state.commit(&group(0, |changes| changes.notices.push(long)), NOW).unwrap();
    let reader = StateReader::open(&dir).unwrap();
    let all = reader.notices(usize::MAX).unwrap();
    assert_eq!((all.len(), &all[0].notice, all[0].time), (NOTICE_HISTORY, &notice(6), NOW));
    assert_eq!(reader.notices(1).unwrap()[0].notice.message, "€".repeat(1365));
}

#[test]
fn the_folder_is_private_and_has_one_writer() {
    let parent = tempdir().unwrap();
    let dir = parent.path().join("deep/state");
    let state = StateWriter::open(&dir).unwrap();
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(
        [mode(&dir), mode(&dir.join("state.db")), mode(&dir.join("state.db-wal"))],
        [0o700, 0o600, 0o600]
    );
    let refusal = StateWriter::open(&dir).unwrap_err().to_string();
    assert!(refusal.contains("deep/state") && refusal.contains(&format!("pid {}", std::process::id())));
    let reader = StateReader::open(&dir).unwrap();
    assert!(reader.is_running());
    drop(state);
    assert!(!reader.is_running());
    StateWriter::open(&dir).unwrap();
}

#[test]
fn a_later_format_is_refused_and_left_alone() {
    let dir = tempdir().unwrap();
    drop(StateWriter::open(&dir).unwrap());
    let database = rusqlite::Connection::open(dir.path().join("state.db")).unwrap();
    database.execute_batch("PRAGMA user_version = 3").unwrap();
    assert!(matches!(StateWriter::open(&dir), Err(StateError::Newer { found: 3, .. })));
    assert!(matches!(StateReader::open(&dir), Err(StateError::Newer { .. })));
    assert!(matches!(repair(&dir), Err(StateError::Newer { .. })));
}

#[test]
fn readers_never_make_a_state() {
    let dir = tempdir().unwrap();
    for path in [dir.path().to_owned(), dir.path().join("absent")] {
        assert!(matches!(StateReader::open(&path), Err(StateError::Missing { .. })));
        assert!(matches!(verify(&path), Err(StateError::Missing { .. })));
        assert!(matches!(repair(&path), Err(StateError::Missing { .. })));
    }
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}

#[test]
fn a_kill_during_the_first_start_leaves_an_empty_state() {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("lock"), "4242\n").unwrap();
    fs::write(dir.path().join("state.db.new"), "SQLite form").unwrap();
    let reader = StateReader::open(&dir).unwrap();
    assert!(files(&reader).is_empty() && stored(dir.path()).0.is_empty() && verify(&dir).unwrap().is_sound());
    let mut state = StateWriter::open(&dir).unwrap();
    state.commit(&group(1, |changes| changes.checkpoints.push(checkpoint(1, "a", 1))), NOW).unwrap();
    assert_eq!(files(&reader), ["a"]);
}

#[test]
fn a_reader_sees_commits_that_a_killed_writer_left_in_its_log() {
    let (dir, left) = (tempdir().unwrap(), tempdir().unwrap());
    let mut state = StateWriter::open(&dir).unwrap();
    let rows = vec![checkpoint(1, "b", 1), checkpoint(2, "c", 1), checkpoint(3, "a", 1)];
    state.commit(&group(3, |changes| changes.checkpoints = rows), NOW).unwrap();
    for name in ["lock", "state.db", "state.db-wal", "state.db-shm"] {
        fs::copy(dir.path().join(name), left.path().join(name)).unwrap();
    }
    let reader = StateReader::open(&left).unwrap();
    assert!(!reader.is_running());
    assert_eq!(files(&reader), ["a", "b", "c"]);
    assert_eq!(StateWriter::open(&left).unwrap().load("files").unwrap().checkpoints.len(), 3);
}

#[test]
fn a_closed_state_can_be_read_where_no_file_can_be_made() {
    let parent = tempdir().unwrap();
    let dir = parent.path().join("odd?name#%");
    StateWriter::open(&dir).unwrap().commit(&group(3, |_| {}), NOW).unwrap();
    std::os::unix::fs::symlink("nowhere/shm", dir.join("state.db-shm")).unwrap();
    assert!(StateWriter::open(&dir).unwrap_err().is_temporary());
    assert_eq!(StateReader::open(&dir).unwrap().ledger().unwrap().totals().read, 3);
}
