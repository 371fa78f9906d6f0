use std::sync::Arc;
use std::time::Duration;

use fishweir_event::{Batch, Entry, FieldEntry, Flags, Metadata, Sink, Span, StreamId, Timestamp};
use fishweir_store::{Filter, Position, Segments, StoreReader, verify};
use proptest::collection::vec;
use proptest::prelude::*;
use tempfile::tempdir;

use crate::harness::{Harness, NOW, describe, drain, numbers, seeded, segment, stored};

#[derive(Clone, Debug)]
struct Line {
    new_run: Option<u8>,
    text: Vec<u8>,
    /// What lies between it and the next in the buffer.
    gap: &'static [u8],
    time: i64,
    position: u64,
    flags: u8,
    /// A name, and whether the value is a part of the text.
    fields: Vec<(&'static str, bool)>,
}

fn line() -> impl Strategy<Value = Line> {
    let gap = prop::sample::select(vec![&b"\n"[..], b"\n", b"\r\n", b"", b"#", b"\nSECRET\n"]);
    let time = prop_oneof![Just(5), any::<i64>()];
    let fields = vec((prop::sample::select(vec!["", "a", "status"]), any::<bool>()), 0..3);
    (prop::option::weighted(0.3, 0..3u8), vec(any::<u8>(), 0..40), gap, time, any::<u64>(), 0..3u8, fields)
        .prop_map(|(new_run, text, gap, time, position, flags, fields)| Line {
            new_run,
            text,
            gap,
            time,
            position,
            flags,
            fields,
        })
}

fn build(lines: &[Line]) -> Batch {
    let mut batch = Batch::new();
    batch.set_received(NOW);
    for line in lines {
        if let Some(run) = line.new_run {
            let fields = vec![("zone".into(), run.to_string())];
            let metadata = Metadata { fields, ..Metadata::new("web1", "app.log", "app") };
            batch.begin_run(StreamId(u64::MAX - u64::from(run)), Arc::new(metadata));
        }
        let span = batch.append(&line.text);
        batch.append(line.gap);
        let time = Timestamp::from_nanos(line.time);
        batch.push_entry(Entry::new(span, time, line.position, Flags::from_bits(line.flags * 100)));
        for &(name, in_text) in &line.fields {
            let value = if in_text {
                Span { start: span.start.midpoint(span.end), ..span }
            } else {
                batch.append(b"42")
            };
            let name = batch.append(name.as_bytes());
            batch.push_field(FieldEntry { name, value, is_json: !in_text });
        }
    }
    batch
}

#[derive(Clone, Debug)]
enum Action {
    Write(u64),
    Commit,
    Reopen,
    Follow,
    /// Deletes what the follower has read.
    Prune,
}

fn action() -> impl Strategy<Value = Action> {
    use Action::*;
    prop_oneof![5 => (1..30u64).prop_map(Write), 3 => Just(Commit), 1 => Just(Reopen), 2 => Just(Follow), 1 => Just(Prune)]
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn a_frame_keeps_everything_of_its_events_and_nothing_else(batches in vec(vec(line(), 1..12), 1..4)) {
        let dir = tempdir().unwrap();
        let mut harness = Harness::in_memory(dir.path(), 1 << 20);
        let (mut encoder, mut encoded, mut expected) = (fishweir_event::sink::Setup::of(&mut harness.sink, 0).encoder().unwrap(), Vec::new(), Vec::new());
        for batch in batches.iter().map(|lines| build(lines)) {
            encoder.encode(&batch, &mut encoded).unwrap();
            harness.sink.write_encoded(&batch, &encoded).unwrap();
            expected.extend(describe(&batch));
        }
        let mut reader = harness.commit_unsynced().reader(Filter::new());
        prop_assert_eq!(drain(|batch| reader.read(batch).unwrap(), describe), (expected, 0));
        let bytes = std::fs::read(segment(dir.path(), 0)).unwrap();
        prop_assert!(memchr::memmem::find(&bytes, b"SECRET").is_none());
    }

    #[test]
    fn a_follower_gets_each_committed_event_once(actions in vec(action(), 0..40), segment_bytes in 1..800u64) {
        let dir = tempdir().unwrap();
        let mut harness = Harness::in_memory(dir.path(), segment_bytes);
        let (mut written, mut committed, mut followed) = (0, 0, Vec::new());
        let mut live = harness.reader(Filter::new());
        for action in actions.into_iter().chain([Action::Follow]) {
            match action {
                Action::Write(events) => {
                    harness.write(written..written + events);
                    written += events;
                }
                Action::Commit => committed = harness.commit_unsynced().end().events,
                Action::Reopen => written = harness.reopen().end().events,
                Action::Follow => {
                    let mut restarted = harness.reader(Filter::new());
                    restarted.seek(Position::from_bytes(&live.position().to_bytes()).unwrap());
                    live.set_end(harness.end()).unwrap();
                    let (found, lost) = numbers(|batch| live.read(batch).unwrap());
                    prop_assert_eq!(numbers(|batch| restarted.read(batch).unwrap()), (found.clone(), lost));
                    prop_assert_eq!(lost, 0);
                    followed.extend(found);
                }
                Action::Prune => drop(Segments::new(&dir).remove(0..live.position().events, harness.end()).unwrap()),
            }
        }
        prop_assert_eq!(followed, (0..committed).collect::<Vec<_>>());
        let (kept, lost) = harness.numbers();
        prop_assert_eq!((kept.clone(), lost), ((committed - kept.len() as u64..committed).collect(), 0));
    }
}

#[test]
fn verify_names_exactly_what_the_next_start_cuts() {
    let dir = tempdir().unwrap();
    let size = || Segments::new(&dir).list().unwrap().iter().map(|segment| segment.size_bytes).sum::<u64>();
    Harness::open(dir.path(), 200).write(0..3).commit().write(3..6).write(6..9);
    assert_eq!(stored(dir.path()), (vec![0, 1, 2], 0));
    let (report, before) = (verify(&dir).unwrap(), size());
    assert!(report.is_sound() && report.segments == 2 && report.events == 3);
    drop(Harness::open(dir.path(), 200));
    assert_eq!((before - size(), verify(&dir).unwrap().cut_bytes), (report.cut_bytes, 0));
}

#[test]
fn segments_removed_on_purpose_are_no_damage_even_to_a_reader_among_them() {
    let dir = tempdir().unwrap();
    let mut harness = Harness::in_memory(dir.path(), 200);
    (0..10).for_each(|event| _ = harness.write(event..event + 1));
    let mut reader = harness.commit().reader(Filter::new());
    assert_eq!(reader.read(&mut Batch::new()).unwrap(), fishweir_store::Read::Events);
    let segments = Segments::new(&dir);
    assert!(segments.remove(3..7, harness.end()).unwrap() > 0);
    assert_eq!(harness.numbers(), (vec![0, 1, 2, 3, 6, 7, 8, 9], 0));
    segments.remove(0..u64::MAX, harness.end()).unwrap();
    assert_eq!(numbers(|batch| reader.read(batch).unwrap()), (vec![8, 9], 0));
    let on_disk = std::fs::read_dir(dir.path().join("segments")).unwrap();
    let used: u64 = on_disk.map(|entry| entry.unwrap().metadata().unwrap().len()).sum();
    assert_eq!(used, harness.end().offset);
}

#[test]
fn a_waiting_reader_wakes_for_a_commit_and_not_for_a_write() {
    let dir = tempdir().unwrap();
    let mut harness = Harness::open(dir.path(), 1);
    harness.write(0..1).commit();
    let mut reader = StoreReader::open(&dir, Filter::new()).unwrap();
    reader.seek(reader.end());
    harness.write(1..3);
    assert!(!reader.wait(Duration::from_millis(5)).unwrap());
    let follower = std::thread::spawn(move || {
        assert!(reader.wait(Duration::MAX).unwrap());
        numbers(|batch| reader.read(batch).unwrap())
    });
    harness.commit();
    assert_eq!(follower.join().unwrap(), (vec![1, 2], 0));
}

#[test]
fn after_a_failed_write_the_store_refuses_more_until_it_is_opened_again() {
    let dir = tempdir().unwrap();
    let mut harness = Harness::in_memory(dir.path(), 1);
    harness.write(0..1).commit().write(1..2);
    std::fs::create_dir(segment(dir.path(), 2)).unwrap();
    let mut batch = Batch::new();
    batch.push(2, NOW, b"2");
    assert!(harness.sink.write(&batch).unwrap_err().to_string().contains("00002.seg"));
    std::fs::remove_dir(segment(dir.path(), 2)).unwrap();
    assert!(harness.sink.write(&batch).is_err() && harness.sink.flush().is_err());
    assert_eq!(harness.reopen().write(1..3).commit().numbers(), (vec![0, 1, 2], 0));
}

#[test]
fn a_trickle_from_many_streams_shares_frames_and_takes_under_half_of_its_text() {
    let dir = tempdir().unwrap();
    let mut harness = Harness::in_memory(dir.path(), 1 << 20);
    let (mut expected, mut text_bytes) = (Vec::new(), 0);
    for read in 0..20u64 {
        let mut batch = Batch::new();
        batch.set_received(Timestamp::from_nanos(NOW.as_nanos() + read as i64 * 200_000_000));
        for line in read * 20..(read + 1) * 20 {
            let stream = StreamId(line).derive(b"file");
            let name = format!("service-{}", stream.0 % 1000);
            batch.begin_run(stream, Arc::new(Metadata::new("web1", format!("/var/log/{name}.log"), name)));
            let text = format!(
                "{} INFO [http-worker-{}] com.example.shop.OrderController - the order {line} was placed, and \
                 its payment was accepted by the provider after {} ms",
                batch.received(),
                stream.0 % 7,
                stream.0 % 900
            );
            batch.push(line, batch.received(), text.as_bytes());
            text_bytes += text.len() as u64;
        }
        harness.sink.write(&batch).unwrap();
        expected.extend(describe(&batch));
        if read % 5 == 4 {
            harness.commit();
        }
    }
    let (mut reader, mut frames) = (harness.reader(Filter::new()), 0);
    let count = |batch: &Batch| {
        frames += 1;
        describe(batch)
    };
    assert_eq!(drain(|batch| reader.read(batch).unwrap(), count), (expected, 0));
    assert!(frames == 4 && harness.end().offset < text_bytes / 2, "{frames} frames of {:?}", harness.end());
}
