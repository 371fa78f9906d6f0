//! A small reader built on the catalog, taken through the things that happen to logs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fishweir_seekstate::{Catalog, CheckMethod, InMemory, Retention, Settings, Verdict};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const NOW_NS: i64 = 1 << 60;

#[derive(Default)]
struct Site {
    files: InMemory,
    catalog: Catalog,
    written: Vec<String>,
    read: Vec<String>,
    /// Whether everything happens in one tick of the file system's clock.
    is_one_tick: bool,
}

impl Site {
    fn lines(&mut self, count: usize) -> Vec<u8> {
        let first = self.written.len();
        self.written.extend((first..first + count).map(|n| format!("line {n} {}\n", "x".repeat(n * 7 % 90))));
        self.written[first..].concat().into_bytes()
    }

    fn append(&mut self, path: &str, count: usize) {
        let lines = self.lines(count);
        self.files.append(path, &lines);
    }

    fn header(&mut self, path: &str) {
        let header = format!("#Fields: {}\n", "column ".repeat(300));
        self.files.append(path, header.as_bytes());
        self.written.push(header);
    }

    fn copy(&mut self, from: &str, to: &str) {
        let bytes = self.files.get(from).unwrap_or_default().to_vec();
        self.files.write(to, &bytes);
    }

    /// Scans, and reads up to `most` lines of each file.
    fn read_some(&mut self, most: usize) -> Vec<Verdict> {
        let mut scan = self.files.scan();
        scan.iter_mut().filter(|_| self.is_one_tick).for_each(|file| file.stat.modified_ns = 1);
        let missing = self.catalog.iter().filter(|(_, record)| self.files.get(record.path()).is_none());
        let missing: Vec<_> = missing.map(|(stream, _)| stream).collect();
        let decisions = self.catalog.resolve(&scan, &missing, &mut self.files, NOW_NS).decisions;
        for (file, decision) in scan.iter().zip(&decisions) {
            let (Some(stream), Some(bytes)) = (decision.stream, self.files.get(&file.path)) else { continue };
            let offset = decision.offset as usize;
            let lines = bytes[offset..].split_inclusive(|&byte| byte == b'\n').take(most);
            let lines: Vec<_> =
                lines.filter(|line| line.ends_with(b"\n")).map(String::from_utf8_lossy).collect();
            let from = offset - self.catalog.get(stream).map_or(0, |record| record.window_len());
            self.catalog.advance(stream, &bytes[from..offset + lines.concat().len()]);
            self.read.extend(lines.into_iter().map(String::from));
        }
        decisions.iter().map(|decision| decision.verdict).collect()
    }

    fn read(&mut self) -> Vec<Verdict> {
        self.read_some(usize::MAX)
    }

    fn restart(&mut self) {
        self.catalog = self.catalog.iter().map(|(stream, record)| (stream, record.clone())).collect();
    }

    fn check(mut self) {
        self.written.sort();
        self.read.sort();
        assert!(self.read == self.written, "read {} lines of {}", self.read.len(), self.written.len());
    }
}

#[test]
fn a_file_is_new_then_unchanged_then_read_on_then_changed() {
    let mut site = Site::default();
    site.append("app.log", 1);
    assert_eq!(site.read(), [Verdict::New]);
    assert_eq!(site.read(), [Verdict::Unchanged]);
    site.append("app.log", 20);
    assert_eq!(site.read(), [Verdict::ReadOn]);
    let other = site.lines(30);
    site.files.write("app.log", &other);
    assert_eq!(site.read(), [Verdict::Changed]);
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
    assert_eq!(site.read(), [Verdict::New]);
    bytes[300_000] ^= 1;
    bytes[200_000] ^= 1;
    site.files.write("app.log", &bytes);
    assert_eq!(site.read(), [Verdict::Changed]);
}

#[test]
fn files_that_share_only_a_header_are_twins() {
    let mut site = Site::default();
    site.header("a.log");
    site.read();
    site.header("b.log");
    site.append("b.log", 3);
    assert_eq!(site.read(), [Verdict::Unchanged, Verdict::Twin]);
    site.check();
}

#[test]
fn a_long_copy_waits_for_its_original_and_then_gives_only_its_own_lines() {
    let mut site = Site::default();
    site.append("a.log", 3000);
    site.copy("a.log", "b.log");
    site.append("b.log", 5);
    site.append("a.log", 7);
    assert_eq!(site.read(), [Verdict::New, Verdict::Hold]);
    assert_eq!(site.read(), [Verdict::Unchanged, Verdict::Copy]);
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
    assert_eq!(site.read(), [Verdict::ReadOn, Verdict::Hold]);
    site.files.write("app.log", b"");
    assert_eq!(site.read(), [Verdict::Ignore, Verdict::Copy]);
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
        assert_eq!(site.read(), [Verdict::Ignore, Verdict::Copy]);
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
    assert_eq!(decisions[0].verdict, Verdict::Unchanged);
}

#[test]
fn a_shorter_file_with_the_same_header_does_not_take_over_an_unread_log() {
    let mut site = Site::default();
    site.header("app.log");
    site.append("app.log", 5);
    site.read_some(0);
    site.files.remove("app.log");
    site.header("app.log");
    assert_eq!(site.read(), [Verdict::New]);
}

#[test]
fn a_copy_that_was_held_is_recognised_after_a_restart() {
    let mut site = Site::default();
    site.header("app.log");
    site.append("app.log", 5);
    site.copy("app.log", "app.log.1");
    site.append("app.log", 3);
    assert_eq!(site.read(), [Verdict::New, Verdict::Hold]);
    site.restart();
    site.files.write("app.log", b"");
    assert_eq!(site.read(), [Verdict::Ignore, Verdict::Copy]);
    site.check();
}

#[test]
fn a_copy_that_was_held_is_read_if_its_original_was_truncated_unread_behind_the_same_header() {
    let mut site = Site::default();
    site.header("app.log");
    site.append("app.log", 5);
    site.copy("app.log", "app.log.1");
    assert_eq!(site.read_some(0), [Verdict::New, Verdict::Hold]);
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
    assert_eq!(site.read(), [Verdict::Ignore, Verdict::Copy]);
    site.append("app.log.1", 2);
    assert_eq!(site.read(), [Verdict::Ignore, Verdict::Changed]);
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
    assert_eq!(site.read_some(0), [Verdict::Ignore, Verdict::ReadOn]);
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
    assert_eq!(site.read(), [Verdict::Ignore, Verdict::Copy]);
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
        Verdict::ReadOn
    );
    assert_eq!(site.read(), [Verdict::ReadOn]);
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
        [(CheckMethod::Entire, Verdict::Unchanged), (CheckMethod::Modtime, Verdict::Changed)]
    {
        let mut site = Site::default();
        site.files.settings = Arc::new(Settings { check, ..Settings::default() });
        site.append("app.conf", 3000);
        site.read();
        site.append("app.conf", 0);
        assert_eq!(site.read(), [after_touch]);
        site.read.clear();
        site.append("app.conf", 1);
        assert_eq!(site.read(), [Verdict::Changed]);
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
    assert_eq!(site.catalog.expire(Retention::default(), &mut site.files, days(2)).len(), 0);
    assert_eq!(site.catalog.expire(Retention::default(), &mut site.files, days(900)).len(), 1);
    site.read();
    site.check();
}

#[derive(Clone, Debug)]
enum Action {
    Append(usize),
    /// Renames the log, and perhaps moves its bytes to a new file as compression does.
    Rotate {
        to_new_file: bool,
    },
    /// Copies this many sixteenths of the log, reads, copies the rest, and truncates.
    CopyTruncate(usize),
    NewInode,
    Read(usize),
    Restart,
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        4 => prop_oneof![8 => 1..6usize, 1 => 1000..3000usize].prop_map(Action::Append),
        2 => any::<bool>().prop_map(|to_new_file| Action::Rotate { to_new_file }),
        2 => (0..=16usize).prop_map(Action::CopyTruncate),
        1 => Just(Action::NewInode),
        4 => prop_oneof![0..4usize, Just(usize::MAX)].prop_map(Action::Read),
        1 => Just(Action::Restart),
    ]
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
    assert_eq!(site.read_some(usize::MAX)[1], Verdict::Hold);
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
    assert_eq!(site.read_some(usize::MAX), [Verdict::Ignore, Verdict::ReadOn]);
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

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_history_of_appends_rotations_and_restarts_gives_each_line_once(
        has_header in any::<bool>(),
        actions in prop::collection::vec(action(), 1..30),
    ) {
        let mut site = Site::default();
        for action in actions {
            if matches!(action, Action::Rotate { .. } | Action::CopyTruncate(_)) {
                for number in (1..30).rev() {
                    site.files.rename(format!("app.log.{number}"), format!("app.log.{}", number + 1));
                }
            }
            match action {
                Action::Append(count) => {
                    if has_header && site.files.get("app.log").is_none_or(<[u8]>::is_empty) {
                        site.header("app.log");
                    }
                    site.append("app.log", count);
                }
                Action::Rotate { to_new_file: false } => site.files.rename("app.log", "app.log.1"),
                Action::Rotate { to_new_file: true } => {
                    site.copy("app.log", "app.log.1");
                    site.files.remove("app.log");
                }
                Action::CopyTruncate(sixteenths) => {
                    let bytes = site.files.get("app.log").unwrap_or_default().to_vec();
                    let (first, rest) = bytes.split_at(bytes.len() * sixteenths / 16);
                    site.files.append("app.log.1", first);
                    site.read_some(1);
                    site.files.append("app.log.1", rest);
                    site.files.write("app.log", b"");
                }
                Action::NewInode => {
                    site.copy("app.log", "new");
                    site.files.rename("new", "app.log");
                    // Unseen and then copied, it could as well be a new log that says the same again.
                    site.read_some(0);
                }
                Action::Read(most) => drop(site.read_some(most)),
                Action::Restart => site.restart(),
            }
        }
        site.read();
        site.read();
        site.check();
    }
}
