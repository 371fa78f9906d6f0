use std::fs;
use std::io::Write;
use std::os::unix::fs::FileExt;

use fishweir_event::source::{Allowance, Mode};
use fishweir_event::{Flags, NoticeKind};
use fishweir_offsets::Status::{Complete, InProgress};

use crate::log_folder::{LogFolder, gzip};

#[test]
fn copytruncate_with_the_reader_behind_and_the_copy_half_made_gives_each_line_once() {
    for count in [20, 5000] {
        let mut logs = LogFolder::following("app.log", "app.log", count);
        logs.allowance = Some(Allowance::NONE);
        logs.append("app.log", count);
        let bytes = logs.bytes("app.log");
        for part in bytes.chunks(bytes.len() / 3) {
            logs.append_bytes("app.log.1", part);
            logs.wait(1);
        }
        logs.rewrite("app.log", 3 * count);
        logs.allowance = None;
        logs.wait(10);
        logs.check_in_order();
        assert_eq!(logs.statuses(), [InProgress, Complete]);
    }
}

#[test]
fn a_log_cannot_wait_from_when_it_rotates_past_its_reader_until_that_file_is_read() {
    let ways: [fn(&mut LogFolder); 4] = [
        |logs| logs.rotate("app.log"),
        |logs| logs.rotate_and_compress("app.log"),
        |logs| logs.remove("app.log"),
        |logs| {
            logs.copy("app.log", "app.log.1");
            logs.rewrite("app.log", 1);
        },
    ];
    for (number, rotate) in ways.into_iter().enumerate() {
        let mut logs = LogFolder::following("app.log", "app.log", 10);
        let read_a_little = |logs: &mut LogFolder| {
            logs.allowance = Some(Allowance::NONE);
            logs.wait(3);
            logs.allowance = Some(Allowance { events: 1, ..Allowance::FULL });
            logs.turn();
        };
        logs.append("app.log", 100);
        read_a_little(&mut logs);
        assert!(logs.can_wait());
        rotate(&mut logs);
        read_a_little(&mut logs);
        assert!(!logs.can_wait(), "{number}: {:?}", logs.rows());
        logs.allowance = None;
        logs.wait(10);
        assert!(logs.can_wait(), "{number}");
        logs.check_in_order();
    }
}

#[test]
fn lines_read_between_the_copy_and_the_truncate_are_not_repeated() {
    let mut logs = LogFolder::following("app.log", "app.log", 10);
    logs.append("app.log", 10);
    logs.copy("app.log", "app.log.1");
    logs.append("app.log", 10);
    logs.wait(1);
    logs.rewrite("app.log", 5);
    logs.compress("app.log.1");
    logs.wait(10);
    logs.check_in_order();
}

#[test]
fn a_rewrite_of_any_size_is_noticed_and_a_held_half_line_is_not_joined_to_it() {
    for new_len in [300, 606, 900] {
        let mut logs = LogFolder::new();
        logs.write("app.log", "first\n".repeat(100) + "half a");
        logs.follow("app.log");
        logs.write("app.log", "other\n".repeat(new_len / 6));
        logs.wait(10);
        assert_eq!(logs.read, [vec!["first"; 100], vec!["other"; new_len / 6]].concat());
        assert_eq!(logs.lost_bytes, 6);
    }
}

#[test]
fn holes_left_by_a_writer_without_o_append_are_passed_over_in_flat_memory() {
    let mut logs = LogFolder::following("app.log", "app.log", 100);
    let writer = fs::File::create(logs.path("app.log")).unwrap();
    for offset in [500_000_001, 40_000_000_000] {
        writer.write_all_at(&logs.lines(1), offset).unwrap();
        logs.wait(1);
    }
    drop(writer);
    logs.rotate("app.log");
    logs.ingest("app.log");
    logs.check_in_order();
    assert!(logs.largest_batch_bytes < 4 << 20);
}

#[test]
fn a_file_moved_away_is_followed_while_it_is_written_and_let_go_when_quiet() {
    let mut logs = LogFolder::new();
    let mut writer = logs.open("logs/app.log");
    writer.write_all(&logs.lines(5)).unwrap();
    logs.follow("logs/app.log");
    logs.rename("logs/app.log", "elsewhere");
    for _ in 0..3 {
        logs.append("logs/app.log", 2);
        writer.write_all(&logs.lines(2)).unwrap();
        logs.wait(60);
    }
    drop(writer);
    logs.wait(60);
    logs.check();
    assert_eq!((logs.open_files(), logs.statuses()), (1, vec![InProgress, Complete]));
}

#[test]
fn what_a_writer_adds_after_its_file_was_compressed_and_deleted_is_read() {
    let mut logs = LogFolder::new();
    let mut writer = logs.open("app.log");
    writer.write_all(&logs.lines(5)).unwrap();
    logs.follow("app.log");
    writer.write_all(&logs.lines(5)).unwrap();
    logs.rotate_and_compress("app.log");
    logs.wait(1);
    writer.write_all(&logs.lines(5)).unwrap();
    drop(writer);
    logs.wait(20);
    logs.ingest("app.log");
    logs.check_in_order();
}

#[test]
fn a_file_renamed_to_any_other_name_while_stopped_is_drained() {
    let mut logs = LogFolder::ingested("app.log", 5);
    logs.append("app.log", 5);
    logs.rename("app.log", "before-the-upgrade");
    logs.append("app.log", 5);
    logs.ingest("app.log");
    logs.check_in_order();
}

#[test]
fn every_generation_is_read_oldest_first_after_a_stall_or_a_stop() {
    for is_stalled in [false, true] {
        let mut logs = LogFolder::following("app.log", "app.log", 5);
        logs.allowance = Some(Allowance::NONE);
        for _ in 0..12 {
            logs.append("app.log", 7);
            logs.rotate_and_compress("app.log");
            if is_stalled {
                logs.wait(1);
            }
        }
        logs.append("app.log", 1);
        logs.allowance = None;
        logs.catch_up(is_stalled, 20, "app.log");
        logs.check_in_order();
        assert_eq!(logs.statuses(), [vec![InProgress], vec![Complete; 12]].concat());
    }
}

#[test]
fn a_status_follows_its_stream_as_generations_are_renumbered() {
    let mut logs = LogFolder::following("app.log*", "app.log", 0);
    for generation in 0..8 {
        logs.append("app.log", 4);
        logs.rotate("app.log");
        if generation > 0 {
            logs.compress("app.log.2");
        }
        logs.wait(generation);
    }
    logs.wait(10);
    logs.check_in_order();
    assert_eq!(logs.statuses(), [Complete; 8]);
    assert!(logs.rows().iter().all(|row| row.records == 4 && fs::exists(&*row.file).unwrap()));
}

#[test]
fn a_finished_rotation_that_grows_after_all_is_read_on() {
    let mut logs = LogFolder::following("app.log", "app.log", 3);
    logs.rotate("app.log");
    logs.wait(10);
    assert_eq!(logs.statuses(), [Complete]);
    logs.append("app.log.1", 3);
    logs.wait(10);
    logs.check_in_order();
    assert_eq!((logs.statuses(), logs.rows()[0].records), (vec![Complete], 6));
}

#[test]
fn rotation_into_a_folder_for_old_logs_repeats_nothing() {
    let mut logs = LogFolder::following("", "app.log", 5);
    logs.append("app.log", 5);
    logs.copy("app.log", "old/app.log.1");
    logs.wait(1);
    logs.rewrite("app.log", 2);
    logs.compress("old/app.log.1");
    logs.wait(10);
    logs.check();
}

#[test]
fn a_link_that_is_pointed_elsewhere_or_dangles_has_both_targets_read() {
    for is_following in [false, true] {
        let mut logs = LogFolder::new();
        logs.append("a/out.log", 3);
        logs.link("current.log", "a/out.log");
        logs.follow("current.log");
        logs.append("a/out.log", 3);
        logs.link("current.log", "b/out.log");
        logs.catch_up(is_following, 1, "current.log");
        logs.append("b/out.log", 3);
        logs.catch_up(is_following, 1, "current.log");
        logs.check_in_order();
        logs.follow("current.log");
        logs.wait(10);
        assert_eq!(logs.statuses(), [Complete, InProgress]);
    }
}

#[test]
fn an_unreadable_file_is_shown_and_retried_with_no_notification() {
    let mut logs = LogFolder::new();
    logs.append("app.log", 3);
    logs.faults.lock().forbidden.insert(logs.path("app.log"));
    logs.follow("app.log");
    logs.wait(100);
    assert_eq!(logs.notices_of(NoticeKind::Failed), ["app.log: permission denied"]);
    assert_eq!(logs.rows()[0].error.as_deref(), Some("permission denied"));
    logs.faults.lock().forbidden.clear();
    logs.wait(60);
    logs.check_in_order();
    assert_eq!(logs.rows().iter().map(|row| &row.error).collect::<Vec<_>>(), [&None]);
}

#[test]
fn a_last_line_with_no_newline_is_delivered_once_its_file_has_rotated() {
    let mut logs = LogFolder::new();
    logs.faults.lock().hides_writers = true;
    logs.append_bytes("app.log", b"whole\nhalf");
    logs.follow("app.log");
    logs.wait(60);
    assert_eq!(logs.read, ["whole"]);
    logs.rotate("app.log");
    logs.wait(10);
    assert_eq!((&*logs.read[1], logs.details[1].0), ("half", Flags::UNTERMINATED));
}

#[test]
fn copytruncate_is_noticed_when_only_a_short_shared_header_has_been_read() {
    let mut logs = LogFolder::new();
    logs.append_text("app.log", "#Fields\n");
    logs.append("app.log", 5);
    logs.allowance = Some(Allowance { events: 1, ..Allowance::FULL });
    logs.start(logs.files("app.log"), Mode::Follow);
    logs.turn();
    logs.copy("app.log", "app.log.1");
    logs.written.push("#Fields".into());
    let lines = logs.lines(9);
    logs.write("app.log", [b"#Fields\n", &lines[..]].concat());
    logs.wait(10);
    logs.ingest("app.log");
    logs.check();
}

#[test]
fn a_log_that_is_written_and_copied_just_after_it_was_seen_empty_is_read_once() {
    let mut logs = LogFolder::new();
    let writers = ["app.log", "app.log.1"].map(|name| logs.open(name));
    logs.follow("app.log*");
    let lines = logs.lines(5);
    let race = move || writers.iter().for_each(|mut writer| writer.write_all(&lines).unwrap());
    logs.faults.lock().race = Some((logs.path("app.log"), Box::new(race)));
    logs.wait(10);
    logs.rewrite("app.log", 2);
    logs.wait(10);
    logs.check();
}

#[test]
fn an_archive_continues_its_stream_when_the_next_rotation_comes_during_the_scan() {
    let mut logs = LogFolder::following("app.log", "app.log", 5);
    logs.rotate("app.log");
    logs.wait(10);
    logs.compress("app.log.1");
    logs.shift("app.log");
    logs.open("app.log.1");
    logs.append("app.log", 5);
    let [from, to] = ["app.log", "app.log.1"].map(|name| logs.path(name));
    logs.faults.lock().race = Some((from.clone(), Box::new(move || fs::rename(from, to).unwrap())));
    logs.wait(60);
    logs.check();
}

#[test]
fn an_archive_goes_on_from_the_file_it_was_made_of_and_not_from_a_bare_header() {
    let mut logs = LogFolder::new();
    logs.append_bytes("app.log", b"#Fields\n");
    logs.follow("app.log");
    logs.allowance = Some(Allowance::NONE);
    logs.remove("app.log");
    logs.wait(1);
    logs.append_bytes("app.log", b"#Fields\n");
    logs.written = vec!["#Fields".into(); 2];
    logs.append("app.log", 5);
    logs.wait(1);
    logs.rotate("app.log");
    logs.wait(1);
    logs.compress("app.log.1");
    logs.wait(1);
    logs.allowance = None;
    logs.wait(60);
    logs.check();
}

#[test]
fn a_rotation_whose_first_read_fails_is_retried() {
    let mut logs = LogFolder::new();
    logs.append("app.log.1", 5);
    logs.open("app.log.1").set_modified(std::time::UNIX_EPOCH).unwrap();
    logs.allowance = Some(Allowance::NONE);
    logs.follow("app.log*");
    (logs.faults.lock().failing_offset, logs.allowance) = (Some(0), None);
    logs.wait(60);
    logs.check_in_order();
}

#[test]
fn a_finished_rotation_that_grows_is_read_on_after_a_failed_look_at_its_end() {
    let mut logs = LogFolder::following("app.log", "app.log", 20);
    logs.rotate("app.log");
    logs.wait(10);
    logs.faults.lock().failing_offset = Some(logs.bytes("app.log.1").len() as u64);
    logs.append("app.log.1", 3);
    logs.wait(60);
    logs.check_in_order();
    assert_eq!(logs.faults.lock().failing_offset, None);
}

#[test]
fn a_rotation_that_is_only_a_header_does_not_wait_for_a_later_one_beside_an_empty_log() {
    let mut logs = LogFolder::new();
    logs.append_bytes("app.log.2", b"");
    logs.append_bytes("app.log", b"");
    logs.written = vec!["#Fields".into(); 2];
    logs.append_bytes("app.log.1", b"#Fields\n");
    logs.append("app.log.1", 3);
    logs.follow("app.log*");
    logs.remove("app.log.2");
    logs.append_bytes("app.log.2", b"#Fields\n");
    logs.wait(60);
    logs.check();
}

#[test]
fn log4j_archives_with_a_number_before_the_extension_continue_their_log() {
    for (pattern, is_following) in [("app.log", false), ("app.log", true), ("", false), ("", true)] {
        let mut logs = LogFolder::following(pattern, "app.log", 5);
        for generation in 1..4 {
            let name = format!("app-{generation}.log");
            logs.append("app.log", 5);
            logs.rename("app.log", &name);
            logs.compress(&name);
            logs.append("app.log", 5);
            logs.catch_up(is_following, 20, pattern);
        }
        logs.check();
    }
}

#[test]
fn the_kubelets_temporary_archive_repeats_nothing() {
    let mut logs = LogFolder::following("", "0.log", 5);
    logs.rename("0.log", "0.log.20270102-150405");
    logs.append("0.log", 5);
    logs.wait(1);
    logs.append_bytes("0.log.20270102-150405.tmp", &gzip(&logs.bytes("0.log.20270102-150405")));
    logs.wait(1);
    logs.rename("0.log.20270102-150405.tmp", "0.log.20270102-150405.gz");
    logs.remove("0.log.20270102-150405");
    logs.wait(10);
    logs.check_in_order();
}

#[test]
fn an_archive_of_logbacks_temporary_file_repeats_nothing() {
    let (mut logs, temporary) = (LogFolder::new(), "app.2027-01-02.0.log8812736450912.tmp");
    logs.append("app.log", 5);
    logs.follow("");
    logs.rename("app.log", temporary);
    logs.append("app.log", 5);
    logs.wait(1);
    logs.append_bytes("app.2027-01-02.0.log.gz", &gzip(&logs.bytes(temporary)));
    logs.wait(1);
    logs.remove(temporary);
    logs.wait(10);
    logs.check_in_order();
}

#[test]
fn renamecopy_repeats_nothing() {
    for copy in ["app.log.1", "old/app.log.1"] {
        let mut logs = LogFolder::following("", "app.log", 5);
        logs.rename("app.log", "app.log.tmp");
        logs.append("app.log", 5);
        logs.wait(1);
        logs.copy("app.log.tmp", copy);
        logs.wait(1);
        logs.remove("app.log.tmp");
        logs.wait(60);
        logs.check_in_order();
    }
}
