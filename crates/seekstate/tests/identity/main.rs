//! The catalog, taken through the things that happen to logs.

mod histories;
mod site;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fishweir_seekstate::{CheckMethod, FileVerdict, RecordRetention, Settings};

use crate::site::{NOW_NS, Site};

#[test]
fn a_file_is_new_then_unchanged_then_read_on_then_changed() {
    let mut site = Site::default();
    site.append("app.log", 1);
    assert_eq!(site.read(), [FileVerdict::New]);
    assert_eq!(site.read(), [FileVerdict::Unchanged]);
    site.append("app.log", 20);
    assert_eq!(site.read(), [FileVerdict::ReadOn]);
    let other = site.lines(30);
    site.files.write("app.log", &other);
    assert_eq!(site.read(), [FileVerdict::Changed]);
    site.check();
}

#[test]
fn a_change_in_the_middle_is_found_when_the_file_did_not_grow() {
    let mut site = Site::default();
    site.append("app.log", 10_000);
    site.read();
    let mut bytes = site.files.remove("app.log").unwrap_or_default();
    bytes[300_000] ^= 1;
    site.files.write("app.log", &bytes);
    assert_eq!(site.read(), [FileVerdict::New]);
    bytes[300_000] ^= 1;
    bytes[200_000] ^= 1;
    site.files.write("app.log", &bytes);
    assert_eq!(site.read(), [FileVerdict::Changed]);
}

#[test]
fn files_that_share_only_a_header_are_twins() {
    let mut site = Site::default();
    site.header("a.log");
    site.read();
    site.header("b.log");
    site.append("b.log", 3);
    assert_eq!(site.read(), [FileVerdict::Unchanged, FileVerdict::Twin]);
    site.check();
}

#[test]
fn a_long_copy_waits_for_its_original_and_then_gives_only_its_own_lines() {
    let mut site = Site::default();
    site.append("a.log", 3000);
    site.copy("a.log", "b.log");
    site.append("b.log", 5);
    site.append("a.log", 7);
    assert_eq!(site.read(), [FileVerdict::New, FileVerdict::Hold]);
    assert_eq!(site.read(), [FileVerdict::Unchanged, FileVerdict::Copy]);
    site.check();
}

#[test]
fn lines_read_between_a_copy_and_its_truncate_are_not_repeated() {
    let mut site = Site::default();
    site.append("app.log", 2);
    site.read();
    site.append("app.log", 40);
    site.copy("app.log", "app.log.1");
    site.append("app.log", 3);
    assert_eq!(site.read(), [FileVerdict::ReadOn, FileVerdict::Hold]);
    site.files.write("app.log", b"");
    assert_eq!(site.read(), [FileVerdict::Ignore, FileVerdict::Copy]);
    site.check();
}

#[test]
fn a_copy_that_was_first_seen_after_the_truncate_is_compared_with_what_was_read() {
    for count in [3, 3000] {
        let mut site = Site::default();
        site.header("app.log");
        site.append("app.log", count);
        site.copy("app.log", "app.log.1");
        site.append("app.log", 3);
        let live = &site.files.scan()[..1];
        let stream = site.catalog.resolve(live, &[], &mut site.files, NOW_NS).decisions[0].stream.unwrap();
        site.catalog.advance(stream, site.files.get("app.log").unwrap());
        site.files.write("app.log", b"");
        assert_eq!(site.read(), [FileVerdict::Ignore, FileVerdict::Copy]);
        assert_eq!(site.read.len(), 0);
    }
}

#[test]
fn a_rotation_that_was_remade_and_renumbered_during_the_scan_is_not_read_again() {
    let mut site = Site::default();
    site.append("app.log.1", 5);
    site.read();
    site.copy("app.log.1", "app.log.2");
    site.files.remove("app.log.1");
    let scan = site.files.scan();
    let decisions = site.catalog.resolve(&scan, &[], &mut site.files, NOW_NS).decisions;
    assert_eq!(decisions[0].verdict, FileVerdict::Unchanged);
}

#[test]
fn a_shorter_file_with_the_same_header_does_not_take_over_an_unread_log() {
    let mut site = Site::default();
    site.header("app.log");
    site.append("app.log", 5);
    site.read_some(0);
    site.files.remove("app.log");
    site.header("app.log");
    assert_eq!(site.read(), [FileVerdict::New]);
}

#[test]
fn a_copy_that_was_held_is_recognised_after_a_restart() {
    let mut site = Site::default();
    site.header("app.log");
    site.append("app.log", 5);
    site.copy("app.log", "app.log.1");
    site.append("app.log", 3);
    assert_eq!(site.read(), [FileVerdict::New, FileVerdict::Hold]);
    site.restart();
    site.files.write("app.log", b"");
    assert_eq!(site.read(), [FileVerdict::Ignore, FileVerdict::Copy]);
    site.check();
}

#[test]
fn a_copy_that_was_held_is_read_if_its_original_was_truncated_unread_behind_the_same_header() {
    let mut site = Site::default();
    site.header("app.log");
    site.append("app.log", 5);
    site.copy("app.log", "app.log.1");
    assert_eq!(site.read_some(0), [FileVerdict::New, FileVerdict::Hold]);
    site.files.write("app.log", b"");
    site.header("app.log");
    site.append("app.log", 9);
    let (stream, _) = site.catalog.iter().next().unwrap();
    site.catalog.advance(stream, site.files.get("app.log").unwrap());
    site.catalog.observe(stream, site.files.scan()[0].stat, NOW_NS);
    site.restart();
    site.files.write("app.log", b"");
    site.read();
    assert_eq!(site.read, site.written[..6]);
}

#[test]
fn a_shorter_generation_with_the_same_header_and_time_is_read_whole() {
    for restarts in [false, true] {
        let mut site = Site { is_one_tick: true, ..Site::default() };
        site.header("app.log");
        site.append("app.log", 20);
        site.read();
        site.files.write("app.log", b"");
        site.header("app.log.1");
        site.append("app.log.1", 2);
        if restarts {
            site.restart();
        }
        site.read();
        site.check();
    }
}

#[test]
fn a_rotation_that_was_taken_for_a_copy_is_read_whole_if_it_grows() {
    let mut site = Site { is_one_tick: true, ..Site::default() };
    site.header("app.log");
    site.append("app.log", 20);
    site.read();
    site.files.write("app.log", b"");
    site.header("app.log.1");
    assert_eq!(site.read(), [FileVerdict::Ignore, FileVerdict::Copy]);
    site.append("app.log.1", 2);
    assert_eq!(site.read(), [FileVerdict::Ignore, FileVerdict::Changed]);
    site.check();
}

#[test]
fn a_copy_that_ends_inside_the_recorded_head_can_be_read_on() {
    let mut site = Site::default();
    site.append("app.log", 2);
    site.copy("app.log", "app.log.1");
    site.files.append("app.log", b"in no copy\n");
    site.read_some(1);
    site.files.write("app.log", b"");
    assert_eq!(site.read_some(0), [FileVerdict::Ignore, FileVerdict::ReadOn]);
    let (_, record) = site.catalog.iter().next().unwrap();
    assert!(record.confirms(site.files.get("app.log.1").unwrap()));
}

#[test]
fn a_generation_that_was_never_read_does_not_take_the_copy_of_a_later_one() {
    let mut site = Site::default();
    site.files.append("app.log", &[b"#Fields\n", &b"never read\n".repeat(40)[..]].concat());
    site.read_some(0);
    site.files.write("app.log", b"#Fields\none\n");
    site.read();
    site.files.append("app.log", b"two\n");
    site.copy("app.log", "app.log.1");
    site.files.append("app.log", b"three\n");
    site.read();
    site.files.write("app.log", b"");
    site.read();
    assert_eq!(site.read.concat(), "#Fields\none\ntwo\nthree\n");
}

#[test]
fn a_stream_that_is_cut_off_from_its_inode_is_listed_for_saving() {
    let mut site = Site::default();
    site.append("app.log", 3);
    site.read();
    let (stream, _) = site.catalog.iter().next().unwrap();
    site.files.write("app.log", b"other\n");
    assert_eq!(site.catalog.resolve(&site.files.scan(), &[], &mut site.files, NOW_NS).amended, [stream]);
}

#[test]
fn a_copy_that_ends_in_its_first_line_is_recognised() {
    let mut site = Site::default();
    site.files.append("app.log", b"sta");
    site.copy("app.log", "app.log.1");
    site.files.append("app.log", b"rted\n");
    site.read();
    site.files.write("app.log", b"");
    assert_eq!(site.read(), [FileVerdict::Ignore, FileVerdict::Copy]);
}

#[test]
fn a_generation_that_was_seen_as_half_a_line_does_not_take_the_early_copy_of_a_later_one() {
    let mut site = Site::default();
    site.files.append("app.log", b"line");
    site.read();
    site.files.write("app.log", b"");
    site.read();
    site.append("app.log", 2);
    site.copy("app.log", "app.log.1");
    site.append("app.log", 2);
    site.read();
    site.files.write("app.log", b"");
    site.read();
    site.check();
}

#[test]
fn a_new_rotation_continues_a_file_of_its_family_that_went_during_the_scan() {
    let mut site = Site::default();
    site.append("app.log.1", 3);
    site.read();
    site.append("app.log.1", 3);
    site.copy("app.log.1", "app.log.2");
    let scan = site.files.scan();
    site.files.remove("app.log.1");
    assert_eq!(
        site.catalog.resolve(&scan, &[], &mut site.files, NOW_NS).decisions[1].verdict,
        FileVerdict::ReadOn
    );
    assert_eq!(site.read(), [FileVerdict::ReadOn]);
    site.check();
}

#[test]
fn a_stream_is_found_after_a_crash_left_two_records_at_one_path() {
    for swapped in [false, true] {
        let mut site = Site::default();
        site.append("padding", usize::from(swapped));
        site.append("app.log.1", 3);
        site.read();
        let before: Vec<_> = site.catalog.iter().map(|(stream, record)| (stream, record.clone())).collect();
        let bytes = site.files.remove("app.log.1").unwrap();
        site.append("app.log.1", 3);
        site.read();
        let mut saved: BTreeMap<_, _> =
            site.catalog.iter().map(|(id, record)| (id, record.clone())).collect();
        saved.extend(before);
        site.catalog = saved.into_iter().collect();
        site.files.write("app.log.2", &bytes);
        site.read();
        site.check();
    }
}

#[test]
fn a_job_that_logs_the_same_line_each_time_is_read_each_time() {
    let mut site = Site::default();
    for day in 1..5 {
        site.files.append("job.log", b"ok\n");
        site.written.push("ok\n".into());
        if day % 3 == 1 {
            site.read();
        }
        site.copy("job.log", &format!("job.log-2027010{day}"));
        site.files.remove("job.log");
    }
    site.read();
    site.check();
}

#[test]
fn changing_the_head_length_repeats_nothing() {
    let mut site = Site::default();
    for head_bytes in [256, 16, 4096] {
        site.files.settings = Arc::new(Settings { head_bytes, ..Settings::default() });
        site.append("app.log", 20);
        site.copy("app.log", "new");
        site.files.rename("new", "app.log");
        site.read();
    }
    site.check();
}

#[test]
fn a_salt_with_the_path_makes_a_renamed_file_new() {
    let mut site = Site::default();
    site.files.settings = Arc::new(Settings { salt_with_path: true, ..Settings::default() });
    site.append("app.log", 3);
    site.read();
    site.files.rename("app.log", "app.log.1");
    site.read();
    assert_eq!(site.read.len(), 6);
}

#[test]
fn the_other_check_methods_read_a_changed_file_whole() {
    for (check, after_touch) in
        [(CheckMethod::Entire, FileVerdict::Unchanged), (CheckMethod::Modtime, FileVerdict::Changed)]
    {
        let mut site = Site::default();
        site.files.settings = Arc::new(Settings { check, ..Settings::default() });
        site.append("app.conf", 3000);
        site.read();
        site.append("app.conf", 0);
        assert_eq!(site.read(), [after_touch]);
        site.read.clear();
        site.append("app.conf", 1);
        assert_eq!(site.read(), [FileVerdict::Changed]);
        site.check();
    }
}

#[test]
fn retention_forgets_only_files_that_are_gone() {
    let mut site = Site::default();
    for path in ["a.log", "b.log", "c.log"] {
        site.append(path, 3);
    }
    site.read();
    site.files.remove("a.log");
    let streams: Vec<_> = site.catalog.iter().map(|(stream, _)| stream).collect();
    // A scan that saw nothing, as when a mount is briefly away.
    site.catalog.resolve(&[], &streams, &mut site.files, NOW_NS);
    let days = |count: u64| NOW_NS + Duration::from_hours(24 * count).as_nanos() as i64;
    assert_eq!(site.catalog.expire(RecordRetention::default(), &mut site.files, days(2)).len(), 0);
    assert_eq!(site.catalog.expire(RecordRetention::default(), &mut site.files, days(900)).len(), 1);
    site.read();
    site.check();
}

#[test]
fn a_copy_in_the_making_does_not_continue_an_earlier_generation_that_was_only_a_header() {
    let mut site = Site::default();
    site.header("a.log");
    site.read_some(usize::MAX);
    site.files.write("a.log", b"");
    site.read_some(usize::MAX);
    site.header("a.log");
    site.append("a.log", 3);
    site.read_some(usize::MAX);
    site.copy("a.log", "a.log.1");
    assert_eq!(site.read_some(usize::MAX)[1], FileVerdict::Hold);
    assert_eq!(site.read, site.written);
}

#[test]
fn a_copy_continues_a_stream_that_was_last_seen_in_the_middle_of_its_first_line() {
    let mut site = Site::default();
    site.files.append("a.log", b"2027-");
    site.read_some(usize::MAX);
    site.files.append("a.log", b"01-02 started\n");
    site.copy("a.log", "a.log.1");
    site.files.write("a.log", b"");
    assert_eq!(site.read_some(usize::MAX), [FileVerdict::Ignore, FileVerdict::ReadOn]);
}

#[test]
fn a_first_read_that_is_shorter_than_the_recorded_head_confirms_nothing() {
    let mut site = Site::default();
    site.append("a.log", 3);
    site.read_some(0);
    let (_, record) = site.catalog.iter().next().unwrap();
    assert!(record.confirms(site.files.get("a.log").unwrap()));
    assert!(!record.confirms(b"rewritten\n"));
}
