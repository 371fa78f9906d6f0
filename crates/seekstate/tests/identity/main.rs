//! The catalog, taken through the things that happen to logs.

mod archives;
mod fixture;
mod histories;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fishweir_seekstate::{CheckMethod, FileVerdict, RecordRetention, Settings};

use crate::fixture::{Fixture, NOW_NS};

#[test]
fn a_file_is_new_then_unchanged_then_read_on_then_changed() {
    let mut logs = Fixture::with("app.log", 1);
    assert_eq!(logs.read(), [FileVerdict::New]);
    assert_eq!(logs.read(), [FileVerdict::Unchanged]);
    logs.append("app.log", 20);
    assert_eq!(logs.read(), [FileVerdict::ReadOn]);
    let other = logs.lines(30);
    logs.files.write("app.log", &other);
    assert_eq!(logs.read(), [FileVerdict::Changed]);
    logs.check();
}

#[test]
fn a_change_in_the_middle_is_found_when_the_file_did_not_grow() {
    let mut logs = Fixture::with("app.log", 10_000);
    logs.read();
    let mut bytes = logs.files.remove("app.log").unwrap_or_default();
    bytes[300_000] ^= 1;
    logs.files.write("app.log", &bytes);
    assert_eq!(logs.read(), [FileVerdict::New]);
    bytes[300_000] ^= 1;
    bytes[200_000] ^= 1;
    logs.files.write("app.log", &bytes);
    assert_eq!(logs.read(), [FileVerdict::Changed]);
}

#[test]
fn files_that_share_only_a_header_are_twins() {
    let mut logs = Fixture::default();
    logs.header("a.log");
    logs.read();
    logs.header("b.log");
    logs.append("b.log", 3);
    assert_eq!(logs.read(), [FileVerdict::Unchanged, FileVerdict::Twin]);
    logs.check();
}

#[test]
fn a_long_copy_waits_for_its_original_and_then_gives_only_its_own_lines() {
    let mut logs = Fixture::with("a.log", 3000);
    logs.copy("a.log", "b.log");
    logs.append("b.log", 5);
    logs.append("a.log", 7);
    assert_eq!(logs.read(), [FileVerdict::New, FileVerdict::Hold]);
    assert_eq!(logs.read(), [FileVerdict::Unchanged, FileVerdict::Copy]);
    logs.check();
}

#[test]
fn lines_read_between_a_copy_and_its_truncate_are_not_repeated() {
    let mut logs = Fixture::with("app.log", 2);
    logs.read();
    logs.append("app.log", 40);
    logs.copy("app.log", "app.log.1");
    logs.append("app.log", 3);
    assert_eq!(logs.read(), [FileVerdict::ReadOn, FileVerdict::Hold]);
    logs.files.write("app.log", b"");
    assert_eq!(logs.read(), [FileVerdict::Ignore, FileVerdict::Copy]);
    logs.check();
}

#[test]
fn a_copy_that_was_first_seen_after_the_truncate_is_compared_with_what_was_read() {
    for count in [3, 3000] {
        let mut logs = Fixture::with_header(count);
        logs.copy("app.log", "app.log.1");
        logs.append("app.log", 3);
        let live = &logs.files.scan()[..1];
        let stream = logs.catalog.resolve(live, &[], &mut logs.files, NOW_NS).decisions[0].stream.unwrap();
        logs.catalog.advance(stream, logs.files.get("app.log").unwrap()).unwrap();
        logs.files.write("app.log", b"");
        assert_eq!(logs.read(), [FileVerdict::Ignore, FileVerdict::Copy]);
        assert_eq!(logs.read.len(), 0);
    }
}

#[test]
fn a_rotation_that_was_remade_and_renumbered_during_the_scan_is_not_read_again() {
    let mut logs = Fixture::with("app.log.1", 5);
    logs.read();
    logs.copy("app.log.1", "app.log.2");
    logs.files.remove("app.log.1");
    let scan = logs.files.scan();
    let decisions = logs.catalog.resolve(&scan, &[], &mut logs.files, NOW_NS).decisions;
    assert_eq!(decisions[0].verdict, FileVerdict::Unchanged);
}

#[test]
fn a_shorter_file_with_the_same_header_does_not_take_over_an_unread_log() {
    let mut logs = Fixture::with_header(5);
    logs.read_some(0);
    logs.files.remove("app.log");
    logs.header("app.log");
    assert_eq!(logs.read(), [FileVerdict::New]);
}

#[test]
fn a_copy_that_was_held_is_recognised_after_a_restart() {
    let mut logs = Fixture::with_header(5);
    logs.copy("app.log", "app.log.1");
    logs.append("app.log", 3);
    assert_eq!(logs.read(), [FileVerdict::New, FileVerdict::Hold]);
    logs.restart();
    logs.files.write("app.log", b"");
    assert_eq!(logs.read(), [FileVerdict::Ignore, FileVerdict::Copy]);
    logs.check();
}

#[test]
fn a_copy_that_was_held_is_read_if_its_original_was_truncated_unread_behind_the_same_header() {
    let mut logs = Fixture::with_header(5);
    logs.copy("app.log", "app.log.1");
    assert_eq!(logs.read_some(0), [FileVerdict::New, FileVerdict::Hold]);
    logs.files.write("app.log", b"");
    logs.header("app.log");
    logs.append("app.log", 9);
    let (stream, _) = logs.catalog.iter().next().unwrap();
    logs.catalog.advance(stream, logs.files.get("app.log").unwrap()).unwrap();
    logs.catalog.observe(stream, logs.files.scan()[0].stat, NOW_NS);
    logs.restart();
    logs.files.write("app.log", b"");
    logs.read();
    assert_eq!(logs.read, logs.written[..6]);
}

#[test]
fn a_shorter_generation_with_the_same_header_and_time_is_read_whole() {
    for restarts in [false, true] {
        let mut logs = Fixture { is_one_tick: true, ..Fixture::with_header(20) };
        logs.read();
        logs.files.write("app.log", b"");
        logs.header("app.log.1");
        logs.append("app.log.1", 2);
        if restarts {
            logs.restart();
        }
        logs.read();
        logs.check();
    }
}

#[test]
fn a_rotation_that_was_taken_for_a_copy_is_read_whole_if_it_grows() {
    let mut logs = Fixture { is_one_tick: true, ..Fixture::with_header(20) };
    logs.read();
    logs.files.write("app.log", b"");
    logs.header("app.log.1");
    assert_eq!(logs.read(), [FileVerdict::Ignore, FileVerdict::Copy]);
    logs.append("app.log.1", 2);
    assert_eq!(logs.read(), [FileVerdict::Ignore, FileVerdict::Changed]);
    logs.check();
}

#[test]
fn a_copy_that_ends_inside_the_recorded_head_can_be_read_on() {
    let mut logs = Fixture::with("app.log", 2);
    logs.copy("app.log", "app.log.1");
    logs.files.append("app.log", b"in no copy\n");
    logs.read_some(1);
    logs.files.write("app.log", b"");
    assert_eq!(logs.read_some(0), [FileVerdict::Ignore, FileVerdict::ReadOn]);
    let (_, record) = logs.catalog.iter().next().unwrap();
    assert!(record.confirms(logs.files.get("app.log.1").unwrap()));
}

#[test]
fn a_generation_that_was_never_read_does_not_take_the_copy_of_a_later_one() {
    let mut logs = Fixture::default();
    logs.files.append("app.log", &[b"#Fields\n", &b"never read\n".repeat(40)[..]].concat());
    logs.read_some(0);
    logs.files.write("app.log", b"#Fields\none\n");
    logs.read();
    logs.files.append("app.log", b"two\n");
    logs.copy("app.log", "app.log.1");
    logs.files.append("app.log", b"three\n");
    logs.read();
    logs.files.write("app.log", b"");
    logs.read();
    assert_eq!(logs.read.concat(), "#Fields\none\ntwo\nthree\n");
}

#[test]
fn a_stream_that_is_cut_off_from_its_inode_is_listed_for_saving() {
    let mut logs = Fixture::with("app.log", 3);
    logs.read();
    let (stream, _) = logs.catalog.iter().next().unwrap();
    logs.files.write("app.log", b"other\n");
    assert_eq!(logs.catalog.resolve(&logs.files.scan(), &[], &mut logs.files, NOW_NS).amended, [stream]);
}

#[test]
fn a_copy_that_ends_in_its_first_line_is_recognised() {
    let mut logs = Fixture::default();
    logs.files.append("app.log", b"sta");
    logs.copy("app.log", "app.log.1");
    logs.files.append("app.log", b"rted\n");
    logs.read();
    logs.files.write("app.log", b"");
    assert_eq!(logs.read(), [FileVerdict::Ignore, FileVerdict::Copy]);
}

#[test]
fn a_generation_that_was_seen_as_half_a_line_does_not_take_the_early_copy_of_a_later_one() {
    let mut logs = Fixture::default();
    logs.files.append("app.log", b"line");
    logs.read();
    logs.files.write("app.log", b"");
    logs.read();
    logs.append("app.log", 2);
    logs.copy("app.log", "app.log.1");
    logs.append("app.log", 2);
    logs.read();
    logs.files.write("app.log", b"");
    logs.read();
    logs.check();
}

#[test]
fn a_new_rotation_continues_a_file_of_its_family_that_went_during_the_scan() {
    let mut logs = Fixture::with("app.log.1", 3);
    logs.read();
    logs.append("app.log.1", 3);
    logs.copy("app.log.1", "app.log.2");
    let scan = logs.files.scan();
    logs.files.remove("app.log.1");
    let decisions = logs.catalog.resolve(&scan, &[], &mut logs.files, NOW_NS).decisions;
    assert_eq!(decisions[1].verdict, FileVerdict::ReadOn);
    assert_eq!(logs.read(), [FileVerdict::ReadOn]);
    logs.check();
}

#[test]
fn a_stream_is_found_after_a_crash_left_two_records_at_one_path() {
    for swapped in [false, true] {
        let mut logs = Fixture::with("padding", usize::from(swapped));
        logs.append("app.log.1", 3);
        logs.read();
        let before: Vec<_> = logs.catalog.iter().map(|(stream, record)| (stream, record.clone())).collect();
        let bytes = logs.files.remove("app.log.1").unwrap();
        logs.append("app.log.1", 3);
        logs.read();
        let mut saved: BTreeMap<_, _> =
            logs.catalog.iter().map(|(id, record)| (id, record.clone())).collect();
        saved.extend(before);
        logs.catalog = saved.into_iter().collect();
        logs.files.write("app.log.2", &bytes);
        logs.read();
        logs.check();
    }
}

#[test]
fn a_job_that_logs_the_same_line_each_time_is_read_each_time() {
    let mut logs = Fixture::default();
    for day in 1..5 {
        logs.files.append("job.log", b"ok\n");
        logs.written.push("ok\n".into());
        if day % 3 == 1 {
            logs.read();
        }
        logs.copy("job.log", &format!("job.log-2027010{day}"));
        logs.files.remove("job.log");
    }
    logs.read();
    logs.check();
}

#[test]
fn changing_the_head_length_repeats_nothing() {
    let mut logs = Fixture::default();
    for head_bytes in [256, 16, 4096] {
        logs.files.settings = Arc::new(Settings { head_bytes, ..Settings::default() });
        logs.append("app.log", 20);
        logs.copy("app.log", "new");
        logs.files.rename("new", "app.log");
        logs.read();
    }
    logs.check();
}

#[test]
fn a_salt_with_the_path_makes_a_renamed_file_new() {
    let mut logs = Fixture::default();
    logs.files.settings = Arc::new(Settings { salt_with_path: true, ..Settings::default() });
    logs.append("app.log", 3);
    logs.read();
    logs.files.rename("app.log", "app.log.1");
    logs.read();
    assert_eq!(logs.read.len(), 6);
}

#[test]
fn the_other_check_methods_read_a_changed_file_whole() {
    for (check, after_touch) in
        [(CheckMethod::Entire, FileVerdict::Unchanged), (CheckMethod::Modtime, FileVerdict::Changed)]
    {
        let mut logs = Fixture::default();
        logs.files.settings = Arc::new(Settings { check, ..Settings::default() });
        logs.append("app.conf", 3000);
        logs.read();
        logs.append("app.conf", 0);
        assert_eq!(logs.read(), [after_touch]);
        logs.read.clear();
        logs.append("app.conf", 1);
        assert_eq!(logs.read(), [FileVerdict::Changed]);
        logs.check();
    }
}

#[test]
fn retention_forgets_only_files_that_are_gone() {
    let mut logs = Fixture::default();
    for path in ["a.log", "b.log", "c.log"] {
        logs.append(path, 3);
    }
    logs.read();
    logs.files.remove("a.log");
    let streams: Vec<_> = logs.catalog.iter().map(|(stream, _)| stream).collect();
    // A scan that saw nothing, as when a mount is briefly away.
    logs.catalog.resolve(&[], &streams, &mut logs.files, NOW_NS);
    let days = |count: u64| NOW_NS + Duration::from_hours(24 * count).as_nanos() as i64;
    assert_eq!(logs.catalog.expire(RecordRetention::default(), &mut logs.files, days(2)).len(), 0);
    assert_eq!(logs.catalog.expire(RecordRetention::default(), &mut logs.files, days(900)).len(), 1);
    logs.read();
    logs.check();
}

#[test]
fn a_copy_in_the_making_does_not_continue_an_earlier_generation_that_was_only_a_header() {
    let mut logs = Fixture::default();
    logs.header("a.log");
    logs.read();
    logs.files.write("a.log", b"");
    logs.read();
    logs.header("a.log");
    logs.append("a.log", 3);
    logs.read();
    logs.copy("a.log", "a.log.1");
    assert_eq!(logs.read()[1], FileVerdict::Hold);
    assert_eq!(logs.read, logs.written);
}

#[test]
fn a_copy_continues_a_stream_that_was_last_seen_in_the_middle_of_its_first_line() {
    let mut logs = Fixture::default();
    logs.files.append("a.log", b"2027-");
    logs.read();
    logs.files.append("a.log", b"01-02 started\n");
    logs.copy("a.log", "a.log.1");
    logs.files.write("a.log", b"");
    assert_eq!(logs.read(), [FileVerdict::Ignore, FileVerdict::ReadOn]);
}

#[test]
fn a_first_read_that_is_shorter_than_the_recorded_head_confirms_nothing() {
    let mut logs = Fixture::with("a.log", 3);
    logs.read_some(0);
    let (_, record) = logs.catalog.iter().next().unwrap();
    assert!(record.confirms(logs.files.get("a.log").unwrap()));
    assert!(!record.confirms(b"rewritten\n"));
}
