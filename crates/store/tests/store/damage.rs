use std::fs;
use std::path::Path;

use fishweir_event::{Batch, NoticeKind, Sink};
use fishweir_store::{Filter, StateError, StateWriter, repair, verify};
use tempfile::tempdir;

use crate::harness::{Harness, NOW, checkpoint, drain, group, segment, stored};

/// Three segments of two frames of three events.
fn fill(mut harness: Harness) -> Harness {
    (0..6).for_each(|frame| _ = harness.write(frame * 3..frame * 3 + 3));
    assert_eq!(harness.commit().end().segment, 12);
    harness
}

fn without(missing: std::ops::Range<u64>, end: u64) -> (Vec<u64>, u64) {
    ((0..end).filter(|event| !missing.contains(event)).collect(), missing.end - missing.start)
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[test]
fn any_flipped_byte_costs_exactly_its_frame() {
    let dir = tempdir().unwrap();
    let harness = fill(Harness::in_memory(dir.path(), 200));
    for first in [6, 12] {
        let path = segment(dir.path(), first);
        let bytes = fs::read(&path).unwrap();
        let second_frame = memchr::memmem::rfind(&bytes, b"\xFBFW\x02").unwrap();
        for at in 0..bytes.len() {
            // This also turns one version of a frame into another.
            edit(&path, |bytes| bytes[at] ^= 0x03);
            let frame = if at < second_frame { first } else { first + 3 };
            assert_eq!(harness.numbers(), without(frame..frame + 3, 18), "byte {at}");
            fs::write(&path, &bytes).unwrap();
        }
    }
}

#[test]
fn a_missing_segment_is_counted_wherever_it_was_and_the_writer_starts() {
    for first in [0, 6, 12] {
        let dir = tempdir().unwrap();
        drop(fill(Harness::open(dir.path(), 200)));
        fs::remove_file(segment(dir.path(), first)).unwrap();
        let report = verify(&dir).unwrap();
        assert_eq!((report.is_sound(), report.events, report.lost_events()), (false, 12, 6));
        let mut harness = Harness::open(dir.path(), 1000);
        assert_eq!((harness.notices.len(), &harness.notices), (usize::from(first == 12), &report.notices));
        harness.write(18..20).commit();
        assert_eq!(stored(dir.path()), without(first..first + 6, 20));
    }
}

#[test]
fn a_last_segment_shorter_than_the_mark_is_reported_once() {
    let dir = tempdir().unwrap();
    let mut harness = fill(Harness::in_memory(dir.path(), 200));
    edit(&segment(dir.path(), 12), |bytes| bytes.truncate(bytes.len() - 5));
    let notice = harness.reopen().notices.remove(0);
    assert!(notice.kind == NoticeKind::Lost && notice.message.contains(" 3 stored events"));
    assert_eq!(harness.reopen().notices, []);
    assert_eq!(harness.write(18..19).commit().numbers(), without(15..18, 19));
}

#[test]
fn the_writer_starts_when_the_whole_folder_of_segments_is_gone() {
    let dir = tempdir().unwrap();
    let mut harness = fill(Harness::in_memory(dir.path(), 200));
    fs::remove_dir_all(dir.path().join("segments")).unwrap();
    assert_eq!(harness.reopen().write(18..19).commit().numbers(), (vec![18], 18));
}

#[test]
fn a_frame_inside_an_event_is_not_taken_for_one_after_a_long_hole() {
    let (other, dir) = (tempdir().unwrap(), tempdir().unwrap());
    Harness::in_memory(other.path(), 200).write(0..1);
    let noise = (0..100_000u64).flat_map(|n| fishweir_event::StreamId(n).derive(b"noise").0.to_le_bytes());
    let text: Vec<u8> = noise.chain(fs::read(segment(other.path(), 0)).unwrap()).collect();
    let mut batch = Batch::new();
    batch.push(0, NOW, &text);
    let mut harness = Harness::in_memory(dir.path(), 1 << 20);
    harness.sink.write(&batch).unwrap();
    let mut reader = harness.write(1..3).commit().reader(Filter::new());
    edit(&segment(dir.path(), 0), |bytes| bytes[..4096].fill(0));
    assert_eq!(drain(|batch| reader.read(batch).unwrap(), |batch| vec![batch.len()]), (vec![2], 1));
}

#[test]
fn a_damaged_database_is_reported_kept_and_replaced_with_every_stored_event() {
    const STREAMS: u64 = 600;
    const INDEX_LEAF: u8 = 0x0a;
    fn blank_page(path: &Path, is_it: fn(&[u8]) -> bool) {
        edit(path, |bytes| bytes.rchunks_mut(4096).find(|page| is_it(page)).unwrap().fill(0));
    }
    type Harm = fn(&Path);
    let harms: [(Harm, std::ops::Range<u64>); 7] = [
        (|path| fs::remove_file(path).unwrap(), 0..1),
        (|path| edit(path, Vec::clear), 0..1),
        (|path| edit(path, |bytes| bytes.fill(0xAA)), 0..1),
        (|path| edit(path, |bytes| bytes.truncate(bytes.len() - 8192)), 400..STREAMS),
        (|path| blank_page(path, |page| memchr::memmem::find(page, b"state of 450").is_some()), 500..STREAMS),
        (|path| blank_page(path, |page| page[0] == INDEX_LEAF && page[3] > 0), STREAMS..STREAMS + 1),
        (
            |path| {
                edit(path, |bytes| {
                    let at = memchr::memmem::find(bytes, b"state of 300").unwrap();
                    bytes[at] ^= 1;
                });
            },
            STREAMS - 1..STREAMS,
        ),
    ];
    for (case, (harm, saved)) in harms.into_iter().enumerate() {
        let dir = tempdir().unwrap();
        let mut harness = fill(Harness::open(dir.path(), 200));
        let rows = (0..STREAMS).map(|id| checkpoint(id, &id.to_string(), id));
        harness.state.commit(&group(18, |changes| changes.checkpoints.extend(rows)), NOW).unwrap();
        drop(harness);
        assert_eq!(repair(&dir).unwrap(), None);
        let path = dir.path().join("state.db");
        harm(&path);
        let damaged = fs::read(&path).ok();

        let error = StateWriter::open(&dir).and_then(|state| state.load("files")).map(drop).unwrap_err();
        assert!(matches!(error, StateError::Damaged { .. }), "case {case}: {error}");
        assert!(error.to_string().contains("fishweir repair") && error.to_string().contains("repeat"));
        let report = verify(&dir).unwrap();
        assert_eq!((report.is_sound(), report.events, report.cut_bytes), (false, 18, 0));

        let repaired = repair(&dir).unwrap().unwrap();
        assert!(saved.contains(&repaired.streams), "case {case}: {repaired}");
        assert!(fs::read(repaired.kept.join("state.db")).ok() == damaged);
        assert!(verify(&dir).unwrap().is_sound());
        let mut harness = Harness::open(dir.path(), 200);
        assert_eq!(harness.state.load("files").unwrap().checkpoints.len() as u64, repaired.streams);
        harness.write(18..20).commit();
        assert_eq!(stored(dir.path()), ((0..20).collect(), 0));
    }
}

#[test]
fn segments_with_no_mark_are_adopted_and_never_cut() {
    let dir = tempdir().unwrap();
    drop(fill(Harness::in_memory(dir.path(), 200)));
    edit(&segment(dir.path(), 12), |bytes| bytes.truncate(100));
    let mut harness = Harness::in_memory(dir.path(), 200);
    assert_eq!(harness.notices.len(), 1);
    assert_eq!(harness.write(13..14).commit().numbers(), without(12..13, 14));
    assert_eq!(fs::read(segment(dir.path(), 12)).unwrap().len(), 100);
}
