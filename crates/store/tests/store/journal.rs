//! Commits that are appended to the journal read just as those that are written in place.

use std::fs;
use std::ops::Range;
use std::path::Path;

use fishweir_event::{Checkpoint, StreamId};
use fishweir_offsets::Status;
use fishweir_store::{
    CommitGroup, OffsetQuery, Offsets, StateError, StateReader, StateWriter, repair, verify,
};
use proptest::prelude::*;
use tempfile::tempdir;

use crate::harness::{NOW, checkpoint, group, seeded};

fn steady(dir: &Path) -> StateWriter {
    let mut state = StateWriter::open(dir).unwrap();
    state.enable_journal();
    state
}

/// Its state is as large as a file's, and compresses as little.
fn advanced(id: u64, offset: u64) -> Checkpoint {
    let noise =
        |word: u64| StreamId(id).derive(&[word, offset].map(u64::to_le_bytes).concat()).0.to_le_bytes();
    Checkpoint { state: (0..40).flat_map(noise).collect(), ..checkpoint(id, &format!("{id}.log"), offset) }
}

fn advance(ids: impl Iterator<Item = u64>, offset: u64) -> CommitGroup {
    group(1, |changes| changes.checkpoints.extend(ids.map(|id| advanced(id, offset))))
}

fn saved(dir: &Path) -> Vec<Checkpoint> {
    let mut saved = StateReader::open(dir).unwrap().load("files").unwrap().checkpoints;
    saved.sort_by_key(|it| it.stream);
    saved
}

fn expected(ids: Range<u64>, offset: u64) -> Vec<Checkpoint> {
    ids.map(|id| advanced(id, offset)).collect()
}

fn database(dir: &Path) -> rusqlite::Connection {
    rusqlite::Connection::open(dir.join("state.db")).unwrap()
}

fn entries(dir: &Path) -> u32 {
    database(dir).query_row("SELECT count(*) FROM journal", [], |row| row.get(0)).unwrap()
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn any_commits_read_as_they_would_in_place(
        commits in prop::collection::vec(prop::collection::vec((0..30u64, any::<bool>()), 0..12), 1..12),
    ) {
        let (journaled, plain) = (tempdir().unwrap(), tempdir().unwrap());
        let mut states = [steady(journaled.path()), StateWriter::open(&plain).unwrap()];
        let views = [&journaled, &plain].map(|dir| Offsets::open(dir).unwrap());
        for (offset, commit) in (0..).zip(commits) {
            let changes = group(1, |changes| for (id, is_kept) in commit {
                match is_kept {
                    true => changes.checkpoints.push(advanced(id, offset)),
                    false => changes.forgotten.push(StreamId(id)),
                }
            });
            states.iter_mut().for_each(|state| state.commit(&changes, NOW).unwrap());
            let [first, second] = views.each_ref().map(|view| view.list(&OffsetQuery::default()).unwrap());
            prop_assert_eq!(first, second);
        }
        drop(states);
        prop_assert_eq!(saved(journaled.path()), saved(plain.path()));
        prop_assert_eq!(verify(&journaled).unwrap(), verify(&plain).unwrap());
    }
}

#[test]
fn a_hundred_scattered_rows_do_not_rewrite_a_hundred_pages() {
    let dir = tempdir().unwrap();
    StateWriter::open(&dir).unwrap().commit(&advance(0..5000, 0), NOW).unwrap();
    let mut state = steady(dir.path());
    state.commit(&advance((0..5000).step_by(50), 1), NOW).unwrap();
    let written_bytes = fs::metadata(dir.path().join("state.db-wal")).unwrap().len();
    assert!(written_bytes < 20 * 4096, "{written_bytes} bytes");
}

#[test]
fn the_journal_is_applied_before_it_outgrows_the_tables() {
    let dir = tempdir().unwrap();
    let mut state = steady(dir.path());
    let commit = |offset| {
        state.commit(&advance(0..200, offset), NOW).unwrap();
        entries(dir.path())
    };
    let counts: Vec<_> = (1..=40).map(commit).collect();
    assert!(counts.contains(&0) && counts.iter().all(|count| *count < 20), "{counts:?}");
    assert_eq!(saved(dir.path()), expected(0..200, 40));
}

#[test]
fn an_operator_resets_and_clears_rows_that_are_only_in_the_journal() {
    let dir = tempdir().unwrap();
    let mut state = steady(dir.path());
    state.commit(&advance(0..10, 7), NOW).unwrap();
    let offsets = Offsets::open(&dir).unwrap();
    assert_eq!((entries(dir.path()), offsets.reset(StreamId(3)).unwrap().status), (1, Status::Cleared));
    state.commit(&advance(0..20, 8), NOW).unwrap();
    assert_eq!(saved(dir.path())[3].row.status, Status::Cleared);
    assert_eq!(offsets.clear("local").unwrap(), 20);
    state.commit(&advance(0..20, 9), NOW).unwrap();
    assert_eq!(saved(dir.path()), []);
}

#[test]
fn a_damaged_entry_is_reported_and_costs_only_its_own_rows() {
    let dir = tempdir().unwrap();
    let mut state = steady(dir.path());
    for (ids, offset) in [(0..30, 1), (0..10, 2), (10..20, 3)] {
        state.commit(&advance(ids, offset), NOW).unwrap();
    }
    drop(state);
    let second = "SELECT id FROM journal ORDER BY id LIMIT 1 OFFSET 1";
    database(dir.path())
        .execute(&format!("UPDATE journal SET entry = x'0100' WHERE id = ({second})"), [])
        .unwrap();
    assert!(matches!(StateWriter::open(&dir).unwrap().load("files"), Err(StateError::Damaged { .. })));
    assert!(StateReader::open(&dir).unwrap().load_cursors("files").is_ok(), "cursors need no journal");
    assert!(!verify(&dir).unwrap().is_sound());
    assert_eq!(repair(&dir).unwrap().unwrap().streams, 30);
    assert_eq!(saved(dir.path()), [expected(0..10, 1), expected(10..20, 3), expected(20..30, 1)].concat());
}

/// A container often has no folder for temporary files, and the disk may be full.
#[cfg(target_os = "linux")]
#[test]
fn a_large_journal_is_read_with_no_temporary_file() {
    let dir = tempdir().unwrap();
    let mut state = steady(dir.path());
    state.commit(&advance(0..10_000, 1), NOW).unwrap();
    let reader = StateReader::open(&dir).unwrap();
    for saved in [state.load("files"), reader.load("files")] {
        assert_eq!((entries(dir.path()), saved.unwrap().checkpoints.len()), (1, 10_000));
    }
    let mut open = fs::read_dir("/proc/self/fd").unwrap().flatten().flat_map(|it| fs::read_link(it.path()));
    // SQLite's temporary files have no name, or else this prefix.
    assert_eq!(
        open.find(|path| ["/#", "/etilqs_"].iter().any(|it| path.to_string_lossy().contains(it))),
        None
    );
    state.commit(&advance(0..10, 2), NOW).unwrap();
    let offsets = state.load("files").unwrap().checkpoints.into_iter().map(|it| it.row.offset);
    assert_eq!(offsets.sum::<u64>(), 10_010);
}

#[test]
fn a_reader_can_be_used_while_it_lists_offsets() {
    let dir = tempdir().unwrap();
    steady(dir.path()).commit(&advance(0..10, 1), NOW).unwrap();
    let (reader, mut read) = (StateReader::open(&dir).unwrap(), Vec::new());
    reader.offsets(|_, _| reader.ledger().map(|ledger| read.push(ledger.totals().read))).unwrap();
    assert_eq!(read, [1; 10]);
}

#[test]
fn a_backup_that_has_no_write_ahead_log_opens() {
    let (dir, restored) = (tempdir().unwrap(), tempdir().unwrap());
    steady(dir.path()).commit(&advance(0..10, 1), NOW).unwrap();
    let backup = restored.path().join("state.db");
    database(dir.path()).execute("VACUUM INTO ?", [backup.to_str()]).unwrap();
    steady(restored.path()).commit(&advance(5..10, 2), NOW).unwrap();
    assert_eq!(saved(restored.path()), [expected(0..5, 1), expected(5..10, 2)].concat());
}
