//! Logs that rotate to where their patterns do not lead.

use std::fs;
use std::time::{Duration, SystemTime};

use fishweir_event::NoticeKind;

use crate::site::{Site, gzip};

const LOG: &str = "logs/app.log";

/// Does what logrotate does with `olddir`.
fn rotate_into(site: &Site, folder: &str, copies: bool, compresses: bool) {
    let name = format!("{folder}/app.log");
    let newest = format!("{name}.1");
    fs::create_dir_all(site.path(folder)).unwrap();
    site.shift(&name);
    if copies {
        site.append_bytes(&newest, &site.bytes(LOG));
    } else {
        site.rename(LOG, &newest);
    }
    fs::write(site.path(LOG), "").unwrap();
    if compresses {
        site.compress(&newest);
    }
}

/// Writes lines that must not be read.
fn append_foreign(site: &mut Site, name: &str, count: usize) {
    site.append(name, count);
    site.written.truncate(site.written.len() - count);
}

#[test]
fn every_generation_that_went_to_a_folder_for_old_logs_while_stopped_is_read_in_order() {
    for folder in ["logs/old", "logs/kept", "archive", "attic"] {
        for (copies, compresses) in [(false, false), (false, true), (true, false), (true, true)] {
            let mut site = Site::new();
            site.append(LOG, 5);
            site.ingest(LOG);
            for rotations in [3, 1, 0, 2] {
                for _ in 0..rotations {
                    site.append(LOG, 4);
                    rotate_into(&site, folder, copies, compresses);
                }
                // The next rotations then start from an empty log, which leaves no stream to look for.
                site.append(LOG, rotations % 2);
                site.ingest(LOG);
                site.check_in_order();
            }
            assert_eq!(site.notices, []);
        }
    }
}

#[test]
fn a_folder_for_old_logs_is_found_and_followed_while_the_reader_is_behind() {
    for (copies, compresses) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut site = Site::new();
        site.append(LOG, 5);
        site.follow(LOG);
        for _ in 0..4 {
            site.append(LOG, 4);
            rotate_into(&site, "logs/old", copies, compresses);
            site.append(LOG, 3);
            site.pass(20);
        }
        site.check();
        assert_eq!(site.notices, []);
    }
}

#[test]
fn what_was_in_the_folder_for_old_logs_before_is_history() {
    let mut site = Site::new();
    append_foreign(&mut site, "logs/old/app.log.1", 5);
    append_foreign(&mut site, "logs/old/db.log.1", 5);
    site.age("logs/old/app.log.1", 3600);
    site.append(LOG, 5);
    site.ingest(LOG);
    for _ in 0..2 {
        site.append(LOG, 5);
        rotate_into(&site, "logs/old", true, true);
        site.append(LOG, 5);
        site.ingest(LOG);
    }
    site.check_in_order();
    assert_eq!(
        site.told(NoticeKind::Skipped),
        [
            "logs/old/app.log.2: it was rotated before fishweir found where its log rotates to; name it to read it"
        ]
    );
}

#[test]
fn rotations_into_a_folder_for_each_month_are_read() {
    let mut site = Site::new();
    site.append(LOG, 5);
    site.ingest(LOG);
    for months in [1..3, 3..6] {
        for month in months {
            let name = format!("logs/2027-0{month}/app-2027-0{month}-01-1.log");
            site.append(LOG, 5);
            site.append_bytes(&name, &site.bytes(LOG));
            site.compress(&name);
            site.remove(LOG);
        }
        site.append(LOG, 5);
        site.ingest(LOG);
    }
    site.check_in_order();
}

#[test]
fn a_log_that_is_moved_to_another_folder_under_its_own_name_is_drained() {
    let mut site = Site::new();
    site.append(LOG, 5);
    site.ingest(LOG);
    site.append(LOG, 5);
    fs::create_dir(site.path("logs/old")).unwrap();
    site.rename(LOG, "logs/old/app.log");
    site.append(LOG, 5);
    site.ingest(LOG);
    site.check();
}

#[test]
fn another_programs_rotations_are_not_read_when_a_log_vanishes() {
    let mut site = Site::new();
    site.append_bytes(LOG, b"#Fields\n");
    site.written.push("#Fields".into());
    site.ingest(LOG);
    // One has a log of its own, one has only the header in common, and one has nothing.
    for name in ["logs/other/app.log", "logs/other/app.log.1", "web/app.log.1", "logs/app-1.log"] {
        site.append_bytes(name, b"#Fields\n");
        append_foreign(&mut site, name, 3);
    }
    append_foreign(&mut site, "logs/old/app.log.1", 3);
    site.rewrite(LOG, 2);
    site.ingest(LOG);
    site.check_in_order();
}

#[test]
fn an_excluded_folder_is_not_searched() {
    let mut site = Site::new();
    site.append(LOG, 5);
    site.ingest(LOG);
    append_foreign(&mut site, LOG, 5);
    rotate_into(&site, "logs/old", false, false);
    site.ingest_with(site.files(LOG).exclude("old"));
    site.check_in_order();
}

#[test]
fn a_rotation_that_cannot_be_found_is_reported_and_is_read_on_once_it_is_named() {
    for (copies, what) in [(false, "replaced"), (true, "truncated")] {
        let mut site = Site::new();
        site.append(LOG, 3);
        site.ingest(LOG);
        let offset = site.bytes(LOG).len();
        site.append(LOG, 3);
        rotate_into(&site, "far/away", copies, false);
        site.ingest(LOG);
        let told = site.told(NoticeKind::Note).concat();
        assert!(told.starts_with(&format!("{LOG}: it was {what}, and no rotation")), "{told}");
        assert!(told.contains(&format!("after offset {offset} are missed")), "{told}");
        site.ingest_with(site.files(LOG).pattern(site.path("far/away")));
        site.check_in_order();
    }
}

#[test]
fn numbers_before_the_extension_are_rotations_once_the_log_has_turned_up_under_one() {
    for name in
        [|n| format!("logs/app-{n}.log"), |n| format!("logs/app_{n}.log"), |n| format!("logs/app.{n}.log")]
    {
        for counts_up in [false, true] {
            let mut site = Site::new();
            site.append(LOG, 5);
            site.ingest(LOG);
            for generation in 1..=6_u32 {
                site.append(LOG, 4);
                for number in (1..generation).rev().filter(|_| !counts_up) {
                    site.rename(&name(number), &name(number + 1));
                }
                site.rename(LOG, &name(if counts_up { generation } else { 1 }));
                if generation % 3 == 0 {
                    site.append(LOG, 2);
                    site.ingest(LOG);
                }
            }
            site.check();
            assert!(site.details.iter().all(|(_, metadata)| metadata.sourcetype == "app"));
        }
    }
}

#[test]
fn the_numbered_logs_of_other_writers_are_not_read() {
    let mut site = Site::new();
    append_foreign(&mut site, "logs/app-7.log", 3);
    // Birth times are as coarse as the kernel's tick.
    std::thread::sleep(Duration::from_millis(20));
    site.append(LOG, 5);
    site.ingest(LOG);
    for rotation in ["logs/app.log.1", "logs/app-1.log", "logs/app-2.log"] {
        site.append(LOG, 5);
        site.rename(LOG, rotation);
        site.append(LOG, 5);
        append_foreign(&mut site, "logs/app-7.log", 3);
        site.ingest(LOG);
    }
    site.check();
}

#[test]
fn a_numbered_log_that_was_born_while_the_log_was_being_written_is_not_its_rotation() {
    for (rotation, later, neighbour) in [
        ("logs/app-1.log", "logs/app-2.log", "logs/app-7.log"),
        ("logs.1/app.log", "logs.2/app.log", "logs.7/app.log"),
    ] {
        for is_there_at_first in [true, false] {
            let mut site = Site::new();
            site.append(LOG, 5);
            if is_there_at_first {
                append_foreign(&mut site, neighbour, 3);
            }
            site.ingest(LOG);
            for name in [rotation, later] {
                append_foreign(&mut site, neighbour, 3);
                tick();
                site.append(LOG, 5);
                fs::create_dir_all(site.path(name).parent().unwrap()).unwrap();
                site.rename(LOG, name);
                site.append(LOG, 5);
                site.ingest(LOG);
            }
            site.rotate(neighbour);
            site.remove(neighbour);
            site.ingest(LOG);
            site.check_in_order();
            let told = site.told(NoticeKind::Skipped);
            assert!(told.len() == 1 && told[0].starts_with(neighbour), "{told:?}");
        }
    }
}

#[test]
fn a_generation_whose_predecessor_had_a_late_writer_is_not_a_neighbour() {
    let mut site = Site::new();
    site.append(LOG, 5);
    site.ingest(LOG);
    site.rename(LOG, "logs/app-1.log");
    site.append(LOG, 5);
    tick();
    site.append("logs/app-1.log", 5);
    site.ingest(LOG);
    site.append(LOG, 5);
    site.rename(LOG, "logs/app-2.log");
    site.append(LOG, 5);
    site.ingest(LOG);
    site.check();
    assert_eq!(site.notices, []);
}

#[test]
fn a_file_that_only_its_number_makes_a_rotation_is_named_in_a_notice() {
    let mut site = Site::new();
    site.append(LOG, 5);
    site.ingest(LOG);
    for name in ["logs/app-1.log", "logs/app-2.log"] {
        site.append(LOG, 5);
        site.rename(LOG, name);
    }
    site.append(LOG, 5);
    site.ingest(LOG);
    site.check();
    let told = site.told(NoticeKind::Note);
    assert!(told.len() == 1 && told[0].starts_with("logs/app-2.log: it is taken for a rotation"), "{told:?}");
}

#[test]
fn a_file_beside_an_empty_log_that_was_touched_is_left_alone_or_named_in_a_notice() {
    for is_written_first in [false, true] {
        let mut site = Site::new();
        site.open(LOG);
        site.ingest(LOG);
        for is_write in [is_written_first, !is_written_first] {
            tick();
            if is_write { site.append("other/app.log.1", 3) } else { site.age(LOG, 0) }
        }
        site.ingest(LOG);
        let is_named = site.told(NoticeKind::Note).iter().any(|note| note.starts_with("other/app.log.1: "));
        assert_eq!((!site.read.is_empty(), is_named), (is_written_first, is_written_first));
    }
}

#[test]
fn numbered_backups_are_rotations() {
    let mut site = Site::new();
    site.append(LOG, 5);
    site.ingest(LOG);
    for number in 1..4 {
        site.append(LOG, 5);
        site.rename(LOG, &format!("{LOG}.bak{number}"));
        site.compress(&format!("{LOG}.bak{number}"));
    }
    site.append(LOG, 5);
    site.ingest(LOG);
    site.check();
}

/// Has a log of which only `header` was read, and writes `other` with the same header.
fn beside_a_twin(header: &str, other: &str) -> Site {
    let mut site = Site::new();
    site.append_bytes(LOG, header.as_bytes());
    site.written.extend(header.lines().map(String::from));
    site.append_bytes(other, header.as_bytes());
    append_foreign(&mut site, other, 3);
    site
}

#[test]
fn a_rotation_in_a_sibling_folder_is_not_trusted_for_a_header_alone() {
    for other in ["web/app.log.1", "backup/app.log.1"] {
        let mut site = beside_a_twin("#Fields\n", other);
        site.ingest(LOG);
        site.remove(LOG);
        site.ingest(LOG);
        site.check();
    }
}

#[test]
fn a_file_that_was_there_before_a_long_header_was_written_is_not_its_rotation() {
    for other in ["web/app.log.1", "logs/tenant/app.log.1"] {
        let mut site = beside_a_twin("#Software\n#Fields\n", other);
        for name in [LOG, other] {
            site.open(name).set_modified(SystemTime::now() + Duration::from_secs(10)).unwrap();
        }
        // Birth times are as coarse as the kernel's tick.
        std::thread::sleep(Duration::from_millis(20));
        let (bytes, modified) = (site.bytes(LOG), site.open(LOG).metadata().unwrap().modified().unwrap());
        site.remove(LOG);
        site.append_bytes(LOG, &bytes);
        site.open(LOG).set_modified(modified).unwrap();
        site.ingest(LOG);
        site.remove(LOG);
        site.ingest(LOG);
        site.check();
    }
}

#[test]
fn a_later_writer_with_the_same_banner_is_not_the_rotation_of_a_deleted_log() {
    let mut site = beside_a_twin("starting\nready\n", "logs/app-2.log");
    site.ingest(LOG);
    let bytes = site.bytes("logs/app-2.log");
    site.remove("logs/app-2.log");
    site.append_bytes("logs/app-2.log", &bytes);
    site.remove(LOG);
    site.ingest(LOG);
    site.check();
}

#[test]
fn a_log_that_is_empty_at_every_run_is_followed_into_its_folder_for_old_logs() {
    for folder in ["logs/old", "attic"] {
        for (copies, compresses) in [(false, false), (false, true), (true, false), (true, true)] {
            let mut site = Site::new();
            append_foreign(&mut site, LOG, 5);
            rotate_into(&site, folder, copies, compresses);
            tick();
            fs::write(site.path(LOG), "").unwrap();
            site.ingest(LOG);
            for _ in 0..3 {
                tick();
                site.append(LOG, 4);
                rotate_into(&site, folder, copies, compresses);
                site.ingest(LOG);
            }
            site.check_in_order();
            let notes = site.told(NoticeKind::Note);
            assert_eq!(notes.len(), usize::from(copies || compresses), "{notes:?}");
            assert!(notes.iter().all(|note| note.contains("by its name and time alone")));
        }
    }
}

/// File times are as coarse as the kernel's tick.
fn tick() {
    std::thread::sleep(Duration::from_millis(12));
}

#[test]
fn an_empty_log_that_was_rotated_out_of_reach_gives_a_notice() {
    for copies in [false, true] {
        let mut site = Site::new();
        site.open(LOG);
        site.ingest(LOG);
        tick();
        site.append(LOG, 4);
        rotate_into(&site, "far/away", copies, false);
        site.ingest(LOG);
        assert!(
            site.told(NoticeKind::Note).concat().contains("it was empty and has been"),
            "{:?}",
            site.notices
        );
    }
}

/// Has `rotate` put each generation of `log` away, with stops of several lengths in between.
fn check_missed_generations(log: &str, pattern: &str, rotate: impl Fn(&Site, usize)) {
    for starts_empty in [false, true] {
        let mut site = Site::new();
        rotate(&site, 0);
        site.append(log, if starts_empty { 0 } else { 5 });
        site.ingest(pattern);
        for generation in 1..8 {
            tick();
            site.append(log, 4);
            rotate(&site, generation);
            if [3, 4, 7].contains(&generation) {
                tick();
                site.append(log, 2);
                site.ingest(pattern);
                site.check_in_order();
            }
        }
    }
}

#[test]
fn generations_that_svlogd_made_while_stopped_are_read() {
    check_missed_generations("logs/current", "logs/current", |site, number| {
        if number > 0 {
            site.rename("logs/current", &format!("logs/@400000006b38f0{:02x}1a2b3c4d.s", number * 30));
        }
    });
}

#[test]
fn generations_in_folders_that_were_renamed_whole_while_stopped_are_read() {
    for pattern in [LOG, "logs", "logs/*.log"] {
        check_missed_generations(LOG, pattern, |site, number| {
            for older in (1..number).rev() {
                site.rename(&format!("logs.{older}"), &format!("logs.{}", older + 1));
            }
            if number > 0 {
                site.rename("logs", "logs.1");
            }
            fs::create_dir(site.path("logs")).unwrap();
        });
    }
}

#[test]
fn the_targets_that_a_link_had_while_stopped_are_read() {
    check_missed_generations("now.log", "now.log", |site, number| {
        site.open(&format!("days/app-2027-01-0{}.log", number + 1));
        site.link("now.log", &format!("days/app-2027-01-0{}.log", number + 1));
    });
    check_missed_generations("today/app.log", "today/app.log", |site, number| {
        site.open(&format!("days/2027010{}/app.log", number + 1));
        site.link("today", &format!("days/2027010{}", number + 1));
    });
}

#[test]
fn generations_that_passed_through_a_scratch_name_before_their_shape_was_known_are_not_history() {
    let mut site = Site::new();
    site.append("logs/current", 5);
    site.follow("logs/current");
    site.rename("logs/current", "logs/previous");
    site.open("logs/current");
    site.pass(10);
    for number in 0..3 {
        site.append_bytes(
            &format!("logs/@400000006b38f00{number}1a2b3c4d.s"),
            &gzip(&site.bytes("logs/previous")),
        );
        site.remove("logs/previous");
        tick();
        site.append("logs/current", 4);
        if number == 1 {
            site.pass(10);
        }
        tick();
        site.rename("logs/current", "logs/previous");
    }
    site.append("logs/current", 2);
    site.ingest("logs/current");
    site.check();
}

#[test]
fn archives_that_svlogd_made_while_stopped_are_read() {
    [5, 1, 0].into_iter().for_each(check_archives_of_svlogd);
}

fn check_archives_of_svlogd(first_lines: usize) {
    let mut site = Site::new();
    append_foreign(&mut site, "logs/@400000006b38e0001a2b3c4d.s", 3);
    tick();
    site.append("logs/current", first_lines);
    site.ingest("logs/current");
    tick();
    for name in ["logs/trace-400000006b38f0001a2b3c4d.s", "other/@400000006b38f0001a2b3c4d.s"] {
        append_foreign(&mut site, name, 3);
    }
    for number in 0..3 {
        tick();
        site.append("logs/current", 4);
        site.append_bytes(
            &format!("logs/@400000006b38f00{number}1a2b3c4d.s"),
            &gzip(&site.bytes("logs/current")),
        );
        site.remove("logs/current");
    }
    site.append("logs/current", 2);
    // The last archive is made while the next generation is being written.
    tick();
    site.age("logs/@400000006b38f0021a2b3c4d.s", 0);
    site.ingest("logs/current");
    site.check_in_order();
}

#[test]
fn an_empty_log_is_not_followed_into_other_programs_folders() {
    let mut site = Site::new();
    site.open(LOG);
    for _ in 0..2 {
        for name in ["old/app.log.1", "logs/web/app.log.1", "logs/old/app.log", "logs/old/app.log.1"] {
            append_foreign(&mut site, name, 3);
        }
        site.ingest(LOG);
    }
    assert_eq!((site.read, site.notices), (vec![], vec![]));
}

#[test]
fn a_link_that_moves_through_the_days_of_the_week_gives_each_day_and_one_with_no_form_is_reported() {
    for (names, is_found) in [(["Mon", "Tue", "Wed", "Thu"], true), (["red", "blue", "green", "grey"], false)]
    {
        let mut site = Site::new();
        for (number, name) in names.into_iter().enumerate() {
            let name = format!("app-{name}.log");
            site.append(&name, 5);
            site.link("now", &name);
            if number % 3 == 0 {
                site.ingest("now");
            }
        }
        assert_eq!(site.read.len(), if is_found { 20 } else { 10 });
        let is_told = site.told(NoticeKind::Note).iter().any(|note| note.contains("in between are missed"));
        assert_eq!(is_told, !is_found);
    }
}
