//! Searches for feeds.

use std::fs;
use std::sync::Arc;

use fishweir_entities::{FeedKey, Query, Searcher, Summary, Time};
use fishweir_event::{Batch, Metadata, Notice, NoticeKind, StreamId, Timestamp};
use fishweir_store::{Segments, StateReader, StoreSearcher};
use tempfile::tempdir;

use crate::harness::{Harness, NOW, group, segment};

fn seconds(seconds: i64) -> Timestamp {
    Timestamp::from_nanos(seconds * 1_000_000_000)
}

fn write(harness: &mut Harness, arrival: i64, events: &[(&str, i64)]) {
    let mut batch = Batch::new();
    batch.set_received(seconds(arrival));
    for (sourcetype, time) in events {
        batch.begin_run(StreamId(1), Arc::new(Metadata::new("web1", "a.log", *sourcetype)));
        batch.push(0, seconds(*time), b"some text");
    }
    harness.write_frame(&batch);
}

fn since(event: i64, counted: i64) -> Query {
    let from = |start| Time::from_secs(start)..=Time::from_secs(100_000);
    Query { event: from(event), arrival: from(0), counted: from(counted) }
}

fn brief(found: Vec<Summary<'_>>) -> Vec<(String, u64, Option<i64>)> {
    let brief =
        |it: Summary<'_>| (it.sourcetype.into(), it.times.count, it.times.newest_valid.map(Time::as_secs));
    let mut found: Vec<_> = found.into_iter().map(brief).collect();
    found.sort();
    found
}

#[test]
fn a_search_sums_up_the_committed_frames_within_its_ranges() {
    let dir = tempdir().unwrap();
    let (mut harness, mut searcher) =
        (Harness::in_memory(dir.path(), 300), StoreSearcher::new(Segments::new(&dir)));
    for arrival in 1..=10 {
        write(&mut harness, arrival * 100, &[("app", arrival * 100 - 1), ("db", 50)]);
    }
    searcher.set_end(harness.commit().end());
    write(&mut harness, 2_000, &[("db", 1_999), ("db", 90_000)]);
    assert_eq!(brief(searcher.search_range(&since(60, 801)).unwrap()), [("app".into(), 2, Some(999))]);
    assert_eq!(searcher.search_feed(&FeedKey::source("main:db"), &since(51, 0)).unwrap(), []);
    assert_eq!(searcher.search_feed(&FeedKey::host("web1"), &since(0, 0)).unwrap().len(), 2);

    searcher.set_end(harness.commit().end());
    let found = searcher.search_feed(&FeedKey::source("main:db"), &since(51, 0)).unwrap();
    assert_eq!(brief(found), [("db".into(), 2, Some(1_999))], "an event from the future is never the newest");
}

#[test]
fn a_search_reads_no_event_and_passes_over_damage() {
    let dir = tempdir().unwrap();
    let (mut harness, mut searcher) =
        (Harness::in_memory(dir.path(), 1 << 20), StoreSearcher::new(Segments::new(&dir)));
    write(&mut harness, 100, &[("lost", 100)]);
    write(&mut harness, 200, &[("app", 200)]);
    searcher.set_end(harness.commit().end());
    let mut bytes = fs::read(segment(dir.path(), 0)).unwrap();
    bytes[20] ^= 1;
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(segment(dir.path(), 0), bytes).unwrap();
    assert_eq!(harness.numbers(), (Vec::new(), 2));
    assert_eq!(brief(searcher.search_range(&since(0, 0)).unwrap()), [("app".into(), 1, Some(200))]);
}

#[test]
fn notices_about_feeds_do_not_push_the_others_out() {
    let dir = tempdir().unwrap();
    let mut harness = Harness::open(dir.path(), 1 << 20);
    let (loss, flap) =
        (Notice::new(NoticeKind::Lost, "a.log", "gone"), Notice::new(NoticeKind::Feed, "a", "red"));
    harness.state.commit(&group(0, |changes| changes.notices.push(loss.clone())), NOW).unwrap();
    for _ in 0..12 {
        harness.state.commit(&group(0, |changes| changes.notices = vec![flap.clone(); 1_000]), NOW).unwrap();
    }
    let kept = StateReader::open(&dir).unwrap().notices(usize::MAX).unwrap();
    assert_eq!((kept.len(), &kept[0].notice), (1_001, &loss));
}
