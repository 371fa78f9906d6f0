//! Folders that another program keeps in step with logs elsewhere.

use std::fs;
use std::io::Write;

use fishweir_event::NoticeKind;

use crate::site::{Site, gzip};

/// Writes `bytes` to `name` in steps, between which the source runs or is restarted.
fn copy_slowly(site: &mut Site, name: &str, bytes: &[u8], truncates: bool, restarts: bool) {
    let mut options = fs::OpenOptions::new();
    let mut copy = options.write(true).create(true).truncate(truncates).open(site.path(name)).unwrap();
    for part in bytes.chunks(bytes.len().div_ceil(4)) {
        if restarts {
            site.follow("")
        } else {
            site.pass(1)
        }
        copy.write_all(part).unwrap();
    }
    copy.set_len(bytes.len() as u64).unwrap();
    site.pass(1);
}

#[test]
fn a_log_that_is_refreshed_through_a_scratch_file_or_copied_over_gives_each_line_once() {
    for scratch in [".app.log.x7Qa2B", ".~tmp~/app.log", "app.log.partial", "app.log"] {
        for (count, restarts) in [(20, false), (20, true), (3000, false), (3000, true)] {
            let mut site = Site::new();
            fs::create_dir_all(site.path(".~tmp~")).unwrap();
            let mut bytes = site.lines(count);
            site.append_bytes("app.log", &bytes);
            site.follow("");
            for _ in 0..3 {
                bytes.extend(site.lines(count));
                copy_slowly(&mut site, scratch, &bytes, true, restarts);
                site.rename(scratch, "app.log");
                site.pass(30);
                site.check_in_order();
            }
            assert!(site.details.iter().all(|(_, metadata)| metadata.source.ends_with("/app.log")));
        }
    }
}

#[test]
fn rotations_that_are_mirrored_in_place_or_by_scratch_files_are_never_spliced_or_repeated() {
    for (count, is_in_place, restarts) in
        [20, 3000].into_iter().flat_map(|it| [(it, true, false), (it, true, true), (it, false, false)])
    {
        let mut site = Site::new();
        let mut generations = vec![site.lines(count)];
        site.append_bytes("app.log", &generations[0]);
        site.follow("");
        for tenths in [15, 7, 12] {
            generations[0].extend(site.lines(count / 2));
            generations.insert(0, site.lines(count * tenths / 10));
            for (number, bytes) in generations.iter().enumerate() {
                let name = if number == 0 { "app.log".into() } else { format!("app.log.{number}") };
                let scratch = if is_in_place { name.clone() } else { format!(".{name}.x7Qa2B") };
                copy_slowly(&mut site, &scratch, bytes, false, restarts);
                site.rename(&scratch, &name);
            }
            site.pass(30);
            site.check();
        }
    }
}

#[test]
fn later_generations_wait_for_one_that_took_the_place_of_another_of_its_size() {
    let mut site = Site::new();
    let first = site.lines(20);
    site.append_bytes("app.log.2", &first);
    site.ingest("");
    let mut second = site.lines(10);
    let padding = "x".repeat(first.len() - second.len() - 1);
    site.written.push(padding.clone());
    second.extend(format!("{padding}\n").bytes());
    std::fs::write(site.path("app.log.2"), second).unwrap();
    site.append("app.log.1", 7);
    site.append("app.log", 3);
    site.ingest("");
    site.check_in_order();
}

#[test]
fn an_archive_that_is_made_under_a_scratch_name_continues_its_log() {
    for count in [20, 3000] {
        let mut site = Site::new();
        site.append("current", count);
        site.follow("");
        for generation in 0..3 {
            let [plain, scratch, archive] =
                ["u", "t", "s"].map(|it| format!("@400000006b38f00{generation}.{it}"));
            site.append("current", count);
            site.rename("current", &plain);
            site.append("current", 5);
            let packed = gzip(&site.bytes(&plain));
            copy_slowly(&mut site, &scratch, &packed, true, false);
            site.rename(&scratch, &archive);
            site.remove(&plain);
            site.pass(30);
        }
        site.check();
    }
}

#[test]
fn a_truncated_log_that_slowly_says_the_same_again_is_read_again() {
    let mut site = Site::new();
    site.append_bytes("app.log", &b"ok\n".repeat(20));
    site.follow("");
    fs::write(site.path("app.log"), "").unwrap();
    for _ in 0..30 {
        site.append_bytes("app.log", b"ok\n");
        site.pass(1);
    }
    assert_eq!(site.read.len(), 50);
}

#[test]
fn a_long_log_that_is_copied_over_with_nothing_new_gives_a_notice_and_no_line() {
    let mut site = Site::new();
    site.append("app.log", 3000);
    site.follow("");
    let bytes = site.bytes("app.log");
    copy_slowly(&mut site, "app.log", &bytes, true, false);
    site.pass(30);
    site.check_in_order();
    assert!(site.told(NoticeKind::Note).concat().contains("written again with the bytes that it had"));
}
