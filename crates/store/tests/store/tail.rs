//! Reading the last events.

use std::fs;
use std::path::Path;
use std::time::Duration;

use fishweir_event::{Batch, Timestamp};
use fishweir_store::{Filter, Order, StoreReader};
use proptest::collection::vec;
use proptest::prelude::*;
use tempfile::tempdir;

use crate::harness::{Harness, NOW, drain, numbers, seeded, segment};

fn last(dir: &Path, filter: Filter, count: usize, order: Order) -> (Vec<u64>, u64) {
    let mut reader = StoreReader::open(dir, filter).unwrap();
    reader.seek_last(count, order).unwrap();
    let positions = |batch: &Batch| batch.events().map(|event| event.id().position).collect();
    drain(|batch| reader.read(batch).unwrap(), positions)
}

proptest! {
    #![proptest_config(seeded(20))]

    #[test]
    fn the_last_events_are_those_that_reading_everything_ends_with(
        frames in vec(vec((0..12i64, any::<bool>()), 1..9), 0..25),
        segment_bytes in 1..600u64,
    ) {
        let dir = tempdir().unwrap();
        let (mut harness, mut wanted, mut number) = (Harness::open(dir.path(), segment_bytes), Vec::new(), 0);
        for events in frames {
            let mut batch = Batch::new();
            for (time, is_wanted) in events {
                batch.push(number, Timestamp::from_nanos(time), if is_wanted { b"yes" } else { b"no" });
                wanted.extend(is_wanted.then_some((time, number)));
                number += 1;
            }
            harness.write_frame(&batch);
        }
        harness.commit_unsynced();
        for order in [Order::Stored, Order::Time] {
            if order == Order::Time {
                wanted.sort_unstable();
            }
            for count in [0, 1, 2, 7, wanted.len(), usize::MAX] {
                let mut expected: Vec<_> = wanted.iter().rev().take(count).map(|(_, number)| *number).collect();
                expected.sort_unstable();
                prop_assert_eq!(last(dir.path(), Filter::new().grep("yes").unwrap(), count, order), (expected, 0));
            }
        }
    }
}

#[test]
fn a_long_segment_is_read_in_parts() {
    let dir = tempdir().unwrap();
    let mut harness = Harness::open(dir.path(), 1 << 30);
    for number in 0..4000 {
        let mut batch = Batch::new();
        batch.push(number, NOW, number.to_string().as_bytes());
        harness.write_frame(&batch);
    }
    harness.commit_unsynced();
    assert!(harness.end().offset > 300 << 10);
    for order in [Order::Stored, Order::Time] {
        assert_eq!(last(dir.path(), Filter::new(), 3500, order).0, Vec::from_iter(500..4000));
        assert_eq!(last(dir.path(), Filter::new().grep("^.000").unwrap(), 2, order).0, [2000, 3000]);
    }
}

#[test]
fn damage_is_reported_only_if_it_may_hide_one_of_the_last_events() {
    let dir = tempdir().unwrap();
    Harness::open(dir.path(), 1).write(0..3).write(3..6).write(6..9).write(9..12).commit();
    fs::remove_file(segment(dir.path(), 0)).unwrap();
    fs::write(segment(dir.path(), 6), "noise").unwrap();
    let found = |count| last(dir.path(), Filter::new(), count, Order::Stored);
    assert_eq!(found(3), (vec![9, 10, 11], 0));
    assert_eq!(found(4), (vec![5, 9, 10, 11], 3));
    assert_eq!(found(7), (vec![3, 4, 5, 9, 10, 11], 6));
}

#[test]
fn what_is_committed_meanwhile_follows_with_no_gap_or_repeat() {
    let dir = tempdir().unwrap();
    let mut harness = Harness::open(dir.path(), 1);
    harness.write(0..3).write(3..6).commit();
    let mut reader = StoreReader::open(&dir, Filter::new()).unwrap();
    harness.write(6..8).commit();
    reader.seek_last(4, Order::Stored).unwrap();
    harness.write(8..9).commit();
    assert!(reader.wait(Duration::ZERO).unwrap());
    assert_eq!(numbers(|batch| reader.read(batch).unwrap()), (Vec::from_iter(2..9), 0));
}
