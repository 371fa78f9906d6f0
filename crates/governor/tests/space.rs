//! The queue limit, retention and the transfer cache.
#![cfg(test)]

use std::time::Duration;

use fishweir_governor::{
    Admission, AgeClock, Amount, Bytes, Disk, QueueChange, QueueLimit, QueueSettings, QueueUsage, Removal,
    Retention, Segment, Shortage, TransferCache, TransferSettings, drop_oldest,
};
use proptest::prelude::*;

const MIB: u64 = 1 << 20;
const HOUR: Duration = Duration::from_secs(3_600);

fn queue(limit: &str, when_full: &str) -> QueueLimit {
    let (limit, when_full) = (limit.parse().unwrap(), when_full.parse().unwrap());
    QueueLimit::new(QueueSettings { limit, when_full, reserve: None }).unwrap()
}

fn holding(bytes: u64) -> QueueUsage {
    QueueUsage { stored: Amount::new(1, bytes), ..Default::default() }
}

#[test]
fn the_defaults_suit_a_tiny_file_system_and_a_huge_one() {
    let mut limit = QueueLimit::new(QueueSettings::default()).unwrap();
    for (total_bytes, reserve_bytes) in [(16_000_000, 4_000_000), (10_000_000_000_000, 1 << 30)] {
        let disk = Disk { total_bytes, free_bytes: total_bytes };
        assert_eq!(limit.reserve_bytes(disk), reserve_bytes);
        assert_eq!(limit.allowance(disk, QueueUsage::default()).bytes, total_bytes / 10 * 3);
    }
}

#[test]
fn bytes_in_flight_count_against_the_cap_and_the_reserve() {
    let usage = QueueUsage { in_flight: Amount::new(5, MIB), ..holding(2 * MIB) };
    let disk = |free_bytes| Disk { total_bytes: 100 * MIB, free_bytes };
    let mut limit = queue("10MiB", "wait");
    assert_eq!(limit.allowance(disk(90 * MIB), usage).bytes, 7 * MIB);
    assert_eq!(limit.allowance(disk(8 * MIB), usage).bytes, 2 * MIB);
    assert_eq!(
        limit.admit(Amount::new(1, 1), disk(6 * MIB), usage),
        Admission::Wait(Shortage::Reserve(5 * MIB))
    );
}

#[test]
fn a_queue_that_cannot_drain_is_stuck_and_each_change_is_told_once() {
    let disk = Disk { total_bytes: 100 * MIB, free_bytes: 50 * MIB };
    let mut limit = queue("10MiB", "wait");
    let full = Shortage::Bytes(10 * MIB);
    assert_eq!(limit.admit(Amount::new(1, 1), disk, holding(10 * MIB)), Admission::Stuck(full));
    assert!(limit.poll_change().unwrap().to_string().contains("raise the queue limit"));
    assert_eq!(limit.allowance(disk, holding(10 * MIB - 5)).bytes, 5);
    assert_eq!(limit.poll_change(), None);
    limit.allowance(disk, holding(9 * MIB));
    assert_eq!((limit.poll_change(), limit.poll_change()), (Some(QueueChange::Resumed), None));
}

#[test]
fn a_batch_cut_to_nothing_is_accepted_even_over_the_cap() {
    let disk = Disk { total_bytes: 100 * MIB, free_bytes: 50 * MIB };
    let mut limit = queue("10MiB", "drop_newest");
    assert_eq!(limit.admit(Amount::new(5, 500), disk, holding(20 * MIB)), Admission::KeepFirst(0));
    assert_eq!(limit.admit(Amount::NONE, disk, holding(20 * MIB)), Admission::Accept);
}

#[test]
fn retention_frees_the_oldest_kept_segments_and_never_a_pending_one() {
    let segment = |hour, is_kept, is_pending| Segment {
        size: Amount::new(1, 10),
        written: HOUR * hour,
        is_kept,
        is_pending,
    };
    let segments =
        [segment(1, true, false), segment(2, false, false), segment(8, true, false), segment(9, true, true)];
    let removals = |max_age, max_size| Retention { max_age, max_size }.removals(&segments, HOUR * 10);
    let delivered = (1, Removal::Delivered);
    assert_eq!(removals(None, None), [delivered]);
    assert_eq!(removals(Some(HOUR * 2), None), [(0, Removal::Age), delivered]);
    assert_eq!(removals(None, Some(Bytes(20))), [(0, Removal::Size), delivered]);
    assert_eq!(removals(None, Some(Bytes(0))), [(0, Removal::Size), delivered, (2, Removal::Size)]);
}

#[test]
fn a_clock_that_steps_two_days_either_way_expires_nothing_early() {
    let retention = Retention { max_age: Some(HOUR * 24), max_size: None };
    for stepped in [HOUR * 1_048, HOUR * 952] {
        let (mut clock, mut segments) = (AgeClock::default(), Vec::new());
        for hour in 0..100 {
            let wall = HOUR * hour + if (3..9).contains(&hour) { stepped } else { HOUR * 1_000 };
            segments.push(Segment { written: wall, is_kept: true, ..Default::default() });
            let removals = retention.removals(&segments, clock.read(HOUR * hour, wall));
            assert!(removals.iter().all(|(written_hour, _)| hour as usize - written_hour >= 24));
            assert!(hour < 75 || removals[0].0 == 0);
        }
    }
}

#[test]
fn a_full_transfer_cache_stops_ingestion_until_the_low_water_mark() {
    let mut cache =
        TransferCache::new("archive", TransferSettings { limit: 100, resume_percent: 80 }).unwrap();
    assert_eq!((cache.set_pending(99), cache.allowance()), (None, 1));
    let message = cache.set_pending(130).unwrap().to_string();
    assert!(message.starts_with("transfer cache full, stopping ingestion") && message.contains("archive"));
    assert_eq!((cache.set_pending(81), cache.allowance()), (None, 0));
    assert!(!cache.set_pending(80).unwrap().is_full);
    assert_eq!(cache.allowance(), 20);
}

proptest! {
    #![proptest_config(fishweir_test_seeds::config(256, 4))]

    #[test]
    fn the_queue_stays_within_its_limits_and_accounts_for_every_event(
        size in prop::sample::select(vec!["30%", "100%", "2MB", "3000 events"]),
        when_full in prop::sample::select(vec!["wait", "drop_newest", "drop-oldest"]),
        others_bytes in 0..12 * MIB,
        steps in prop::collection::vec((1..4_000u64, prop::bool::weighted(0.2)), 1..60),
    ) {
        let mut limit = queue(size, when_full);
        let mut segments: Vec<Segment> = Vec::new();
        let (mut read, mut delivered, mut dropped) = (0, 0, 0);
        let events_in = |segments: &[Segment]| segments.iter().map(|segment| segment.size.events).sum::<u64>();
        for (mut events, delivers) in steps {
            if delivers && !segments.is_empty() {
                delivered += segments.remove(0).size.events;
            }
            read += events;
            for attempt in 0.. {
                prop_assert!(attempt < 3);
                let stored = Amount::new(events_in(&segments), events_in(&segments) * 1_000);
                let disk = Disk { total_bytes: 16 * MIB, free_bytes: 16 * MIB - others_bytes - stored.bytes };
                let size = Amount::new(events, events * 1_000);
                match limit.admit(size, disk, QueueUsage { stored, is_draining: true, ..Default::default() }) {
                    Admission::Accept => {
                        let cap = limit.cap(disk);
                        prop_assert!(stored.bytes + size.bytes <= cap.bytes && stored.events + events <= cap.events);
                        prop_assert!(disk.free_bytes - size.bytes >= limit.reserve_bytes(disk));
                        segments.push(Segment { size, ..Default::default() });
                        break;
                    }
                    Admission::Wait(_) | Admission::Stuck(_) => {
                        prop_assert_eq!(when_full, "wait");
                        read -= events;
                        break;
                    }
                    Admission::KeepFirst(kept) => dropped += std::mem::replace(&mut events, kept) - kept,
                    Admission::DropOldest(excess) => {
                        let count = drop_oldest(&segments, excess).unwrap();
                        dropped += events_in(&segments.drain(..count).collect::<Vec<_>>());
                    }
                }
            }
            prop_assert_eq!(read, delivered + events_in(&segments) + dropped);
        }
        prop_assert!(when_full != "wait" || dropped == 0);
    }
}
