use std::fs;
use std::io::Write;
use std::os::unix::fs::FileExt;

use fishweir_event::source::{Allowance, Mode};
use fishweir_event::{Flags, NoticeKind};
use fishweir_offsets::Status::{Complete, InProgress};

use crate::site::{Site, gzip};

#[test]
fn copytruncate_with_the_reader_behind_and_the_copy_half_made_gives_each_line_once() {
    for count in [20, 5000] {
        let mut site = Site::new();
        site.append("app.log", count);
        site.follow("app.log");
        site.allowance = Allowance::NONE;
        site.append("app.log", count);
        let bytes = site.bytes("app.log");
        for part in bytes.chunks(bytes.len() / 3) {
            site.append_bytes("app.log.1", part);
            site.pass(1);
        }
        site.rewrite("app.log", 3 * count);
        site.allowance = Allowance::FULL;
        site.pass(10);
        site.check_in_order();
        assert_eq!(site.statuses(), [InProgress, Complete]);
    }
}

#[test]
fn lines_read_between_the_copy_and_the_truncate_are_not_repeated() {
    let mut site = Site::new();
    site.append("app.log", 10);
    site.follow("app.log");
    site.append("app.log", 10);
    site.append_bytes("app.log.1", &site.bytes("app.log"));
    site.append("app.log", 10);
    site.pass(1);
    site.rewrite("app.log", 5);
    site.compress("app.log.1");
    site.pass(10);
    site.check_in_order();
}

#[test]
fn a_rewrite_of_any_size_is_noticed_and_a_held_half_line_is_not_joined_to_it() {
    for new_len in [300, 606, 900] {
        let mut site = Site::new();
        fs::write(site.path("app.log"), "first\n".repeat(100) + "half a").unwrap();
        site.follow("app.log");
        fs::write(site.path("app.log"), "other\n".repeat(new_len / 6)).unwrap();
        site.pass(10);
        assert_eq!(site.read, [vec!["first"; 100], vec!["other"; new_len / 6]].concat());
        assert_eq!(site.lost_bytes, 6);
    }
}

#[test]
fn holes_left_by_a_writer_without_o_append_are_passed_over_in_flat_memory() {
    let mut site = Site::new();
    site.append("app.log", 100);
    site.follow("app.log");
    let writer = fs::File::create(site.path("app.log")).unwrap();
    for offset in [500_000_001, 40_000_000_000] {
        writer.write_all_at(&site.lines(1), offset).unwrap();
        site.pass(1);
    }
    drop(writer);
    site.rotate("app.log");
    site.ingest("app.log");
    site.check_in_order();
    assert!(site.largest_batch_bytes < 4 << 20);
}

#[test]
fn a_file_moved_away_is_followed_while_it_is_written_and_let_go_when_quiet() {
    let mut site = Site::new();
    let mut writer = site.open("logs/app.log");
    writer.write_all(&site.lines(5)).unwrap();
    site.follow("logs/app.log");
    site.rename("logs/app.log", "elsewhere");
    for _ in 0..3 {
        site.append("logs/app.log", 2);
        writer.write_all(&site.lines(2)).unwrap();
        site.pass(60);
    }
    drop(writer);
    site.pass(60);
    site.check();
    assert_eq!((site.open_files(), site.statuses()), (1, vec![InProgress, Complete]));
}

#[test]
fn what_a_writer_adds_after_its_file_was_compressed_and_deleted_is_read() {
    let mut site = Site::new();
    let mut writer = site.open("app.log");
    writer.write_all(&site.lines(5)).unwrap();
    site.follow("app.log");
    writer.write_all(&site.lines(5)).unwrap();
    site.rotate_and_compress("app.log");
    site.pass(1);
    writer.write_all(&site.lines(5)).unwrap();
    drop(writer);
    site.pass(20);
    site.ingest("app.log");
    site.check_in_order();
}

#[test]
fn a_file_renamed_to_any_other_name_while_stopped_is_drained() {
    let mut site = Site::new();
    site.append("app.log", 5);
    site.ingest("app.log");
    site.append("app.log", 5);
    site.rename("app.log", "before-the-upgrade");
    site.append("app.log", 5);
    site.ingest("app.log");
    site.check_in_order();
}

#[test]
fn every_generation_is_read_oldest_first_after_a_stall_or_a_stop() {
    for is_stalled in [false, true] {
        let mut site = Site::new();
        site.append("app.log", 5);
        site.follow("app.log");
        site.allowance = Allowance::NONE;
        for _ in 0..12 {
            site.append("app.log", 7);
            site.rotate_and_compress("app.log");
            if is_stalled {
                site.pass(1);
            }
        }
        site.append("app.log", 1);
        site.allowance = Allowance::FULL;
        if is_stalled {
            site.pass(20)
        } else {
            site.ingest("app.log")
        }
        site.check_in_order();
        assert_eq!(site.statuses(), [vec![InProgress], vec![Complete; 12]].concat());
    }
}

#[test]
fn a_status_follows_its_stream_as_generations_are_renumbered() {
    let mut site = Site::new();
    site.open("app.log");
    site.follow("app.log*");
    for generation in 0..8 {
        site.append("app.log", 4);
        site.rotate("app.log");
        if generation > 0 {
            site.compress("app.log.2");
        }
        site.pass(generation);
    }
    site.pass(10);
    site.check_in_order();
    assert_eq!(site.statuses(), [Complete; 8]);
    assert!(site.rows().iter().all(|row| row.records == 4 && fs::exists(&*row.file).unwrap()));
}

#[test]
fn a_finished_rotation_that_grows_after_all_is_read_on() {
    let mut site = Site::new();
    site.append("app.log", 3);
    site.follow("app.log");
    site.rotate("app.log");
    site.pass(10);
    assert_eq!(site.statuses(), [Complete]);
    site.append("app.log.1", 3);
    site.pass(10);
    site.check_in_order();
    assert_eq!((site.statuses(), site.rows()[0].records), (vec![Complete], 6));
}

#[test]
fn rotation_into_a_folder_for_old_logs_repeats_nothing() {
    let mut site = Site::new();
    site.append("app.log", 5);
    site.follow("");
    site.append("app.log", 5);
    site.append_bytes("old/app.log.1", &site.bytes("app.log"));
    site.pass(1);
    site.rewrite("app.log", 2);
    site.compress("old/app.log.1");
    site.pass(10);
    site.check();
}

#[test]
fn a_link_that_is_pointed_elsewhere_or_dangles_has_both_targets_read() {
    for is_following in [false, true] {
        let mut site = Site::new();
        site.append("a/out.log", 3);
        site.link("current.log", "a/out.log");
        site.follow("current.log");
        let look = |site: &mut Site| if is_following { site.pass(1) } else { site.ingest("current.log") };
        site.append("a/out.log", 3);
        site.link("current.log", "b/out.log");
        look(&mut site);
        site.append("b/out.log", 3);
        look(&mut site);
        site.check_in_order();
        site.follow("current.log");
        site.pass(10);
        assert_eq!(site.statuses(), [Complete, InProgress]);
    }
}

#[test]
fn an_unreadable_file_is_shown_and_retried_with_no_notification() {
    let mut site = Site::new();
    site.append("app.log", 3);
    site.faults.lock().forbidden.insert(site.path("app.log"));
    site.follow("app.log");
    site.pass(100);
    assert_eq!(site.told(NoticeKind::Failed), ["app.log: permission denied"]);
    assert_eq!(site.rows()[0].error.as_deref(), Some("permission denied"));
    site.faults.lock().forbidden.clear();
    site.pass(60);
    site.check_in_order();
    assert_eq!(site.rows().iter().map(|row| &row.error).collect::<Vec<_>>(), [&None]);
}

#[test]
fn a_last_line_with_no_newline_is_delivered_once_its_file_has_rotated() {
    let mut site = Site::new();
    site.faults.lock().hides_writers = true;
    site.append_bytes("app.log", b"whole\nhalf");
    site.follow("app.log");
    site.pass(60);
    assert_eq!(site.read, ["whole"]);
    site.rotate("app.log");
    site.pass(10);
    assert_eq!((&*site.read[1], site.details[1].0), ("half", Flags::UNTERMINATED));
}

#[test]
fn copytruncate_is_noticed_when_only_a_short_shared_header_has_been_read() {
    let mut site = Site::new();
    site.written.push("#Fields".into());
    site.append_bytes("app.log", b"#Fields\n");
    site.append("app.log", 5);
    site.allowance.events = 1;
    site.start(site.files("app.log"), Mode::Follow);
    site.turn();
    site.append_bytes("app.log.1", &site.bytes("app.log"));
    site.written.push("#Fields".into());
    fs::write(site.path("app.log"), [b"#Fields\n", &site.lines(9)[..]].concat()).unwrap();
    site.pass(10);
    site.ingest("app.log");
    site.check();
}

#[test]
fn a_log_that_is_written_and_copied_just_after_it_was_seen_empty_is_read_once() {
    let mut site = Site::new();
    let writers = ["app.log", "app.log.1"].map(|name| site.open(name));
    site.follow("app.log*");
    let lines = site.lines(5);
    let race = move || writers.iter().for_each(|mut writer| writer.write_all(&lines).unwrap());
    site.faults.lock().race = Some((site.path("app.log"), Box::new(race)));
    site.pass(10);
    site.rewrite("app.log", 2);
    site.pass(10);
    site.check();
}

#[test]
fn an_archive_continues_its_stream_when_the_next_rotation_comes_during_the_scan() {
    let mut site = Site::new();
    site.append("app.log", 5);
    site.follow("app.log");
    site.rotate("app.log");
    site.pass(10);
    site.compress("app.log.1");
    site.shift("app.log");
    site.open("app.log.1");
    site.append("app.log", 5);
    let [from, to] = ["app.log", "app.log.1"].map(|name| site.path(name));
    site.faults.lock().race = Some((from.clone(), Box::new(move || fs::rename(from, to).unwrap())));
    site.pass(60);
    site.check();
}

#[test]
fn an_archive_goes_on_from_the_file_it_was_made_of_and_not_from_a_bare_header() {
    let mut site = Site::new();
    site.append_bytes("app.log", b"#Fields\n");
    site.follow("app.log");
    site.allowance = Allowance::NONE;
    site.remove("app.log");
    site.pass(1);
    site.append_bytes("app.log", b"#Fields\n");
    site.written = vec!["#Fields".into(); 2];
    site.append("app.log", 5);
    site.pass(1);
    site.rotate("app.log");
    site.pass(1);
    site.compress("app.log.1");
    site.pass(1);
    site.allowance = Allowance::FULL;
    site.pass(60);
    site.check();
}

#[test]
fn a_rotation_whose_first_read_fails_is_retried() {
    let mut site = Site::new();
    site.append("app.log.1", 5);
    site.open("app.log.1").set_modified(std::time::UNIX_EPOCH).unwrap();
    site.allowance = Allowance::NONE;
    site.follow("app.log*");
    (site.faults.lock().failing_offset, site.allowance) = (Some(0), Allowance::FULL);
    site.pass(60);
    site.check_in_order();
}

#[test]
fn a_finished_rotation_that_grows_is_read_on_after_a_failed_look_at_its_end() {
    let mut site = Site::new();
    site.append("app.log", 20);
    site.follow("app.log");
    site.rotate("app.log");
    site.pass(10);
    site.faults.lock().failing_offset = Some(site.bytes("app.log.1").len() as u64);
    site.append("app.log.1", 3);
    site.pass(60);
    site.check_in_order();
    assert_eq!(site.faults.lock().failing_offset, None);
}

#[test]
fn a_rotation_that_is_only_a_header_does_not_wait_for_a_later_one_beside_an_empty_log() {
    let mut site = Site::new();
    site.append_bytes("app.log.2", b"");
    site.append_bytes("app.log", b"");
    site.written = vec!["#Fields".into(); 2];
    site.append_bytes("app.log.1", b"#Fields\n");
    site.append("app.log.1", 3);
    site.follow("app.log*");
    site.remove("app.log.2");
    site.append_bytes("app.log.2", b"#Fields\n");
    site.pass(60);
    site.check();
}

#[test]
fn log4j_archives_with_a_number_before_the_extension_continue_their_log() {
    for (pattern, is_following) in [("app.log", false), ("app.log", true), ("", false), ("", true)] {
        let mut site = Site::new();
        site.append("app.log", 5);
        site.follow(pattern);
        for generation in 1..4 {
            let name = format!("app-{generation}.log");
            site.append("app.log", 5);
            site.rename("app.log", &name);
            site.compress(&name);
            site.append("app.log", 5);
            if is_following { site.pass(20) } else { site.ingest(pattern) }
        }
        site.check();
    }
}

#[test]
fn the_kubelets_temporary_archive_repeats_nothing() {
    let mut site = Site::new();
    site.append("0.log", 5);
    site.follow("");
    site.rename("0.log", "0.log.20270102-150405");
    site.append("0.log", 5);
    site.pass(1);
    site.append_bytes("0.log.20270102-150405.tmp", &gzip(&site.bytes("0.log.20270102-150405")));
    site.pass(1);
    site.rename("0.log.20270102-150405.tmp", "0.log.20270102-150405.gz");
    site.remove("0.log.20270102-150405");
    site.pass(10);
    site.check_in_order();
}

#[test]
fn an_archive_of_logbacks_temporary_file_repeats_nothing() {
    let (mut site, temporary) = (Site::new(), "app.2027-01-02.0.log8812736450912.tmp");
    site.append("app.log", 5);
    site.follow("");
    site.rename("app.log", temporary);
    site.append("app.log", 5);
    site.pass(1);
    site.append_bytes("app.2027-01-02.0.log.gz", &gzip(&site.bytes(temporary)));
    site.pass(1);
    site.remove(temporary);
    site.pass(10);
    site.check_in_order();
}

#[test]
fn renamecopy_repeats_nothing() {
    for copy in ["app.log.1", "old/app.log.1"] {
        let mut site = Site::new();
        site.append("app.log", 5);
        site.follow("");
        site.rename("app.log", "app.log.tmp");
        site.append("app.log", 5);
        site.pass(1);
        site.append_bytes(copy, &site.bytes("app.log.tmp"));
        site.pass(1);
        site.remove("app.log.tmp");
        site.pass(60);
        site.check_in_order();
    }
}
