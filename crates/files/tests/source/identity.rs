use std::fs;

use fishweir_event::{Decoding, NoticeKind, Redaction, Source};
use fishweir_files::Files;
use fishweir_seekstate::{CheckMethod, Settings};

use crate::site::Site;

#[test]
fn files_that_share_a_long_header_are_each_read_in_full() {
    let mut site = Site::new();
    let header = format!("#Fields: {}", "column ".repeat(300));
    for n in 0..200 {
        site.append_bytes(&format!("u_ex{n}.log"), format!("{header}\n").as_bytes());
        site.written.push(header.clone());
        site.append(&format!("u_ex{n}.log"), n % 3);
    }
    site.ingest("");
    (0..200).for_each(|n| site.append(&format!("u_ex{n}.log"), 2));
    site.ingest("");
    site.check();
}

#[test]
fn a_tiny_file_is_read_at_once_and_keeps_one_record_as_it_grows() {
    let mut site = Site::new();
    for count in [1, 1, 10, 3000] {
        site.append("app.log", count);
        site.ingest("app.log");
        site.check_in_order();
    }
    let rows = site.rows();
    assert_eq!((rows.len(), rows[0].records, rows[0].offset), (1, 3012, site.bytes("app.log").len() as u64));
}

#[test]
fn a_longer_file_on_a_reused_inode_is_read_from_its_start() {
    let mut site = Site::new();
    for count in [5, 50, 500] {
        site.append("app.log", count);
        site.ingest("app.log");
        site.remove("app.log");
    }
    site.check_in_order();
}

#[test]
fn new_inode_numbers_repeat_nothing_whether_stopped_or_following() {
    for is_following in [false, true] {
        let mut site = Site::new();
        site.open("app.log");
        site.follow("app.log");
        for count in [3, 0, 5000, 1] {
            fs::write(site.path("new"), site.bytes("app.log")).unwrap();
            site.append("new", count);
            site.rename("new", "app.log");
            if is_following { site.pass(1) } else { site.ingest("app.log") }
        }
        site.check_in_order();
        assert_eq!(site.rows().len(), 1);
    }
}

#[test]
fn changing_the_head_length_or_the_event_size_limit_repeats_nothing() {
    let mut site = Site::new();
    for (head_bytes, max_event_bytes) in [(256, 1 << 20), (16, 200), (8192, 4096)] {
        site.append("app.log", 30);
        site.rotate_and_compress("app.log");
        site.append("app.log", 30);
        let files = site.files("app.log*").identity(Settings { head_bytes, ..Settings::default() });
        site.ingest_with(files.decoding(Decoding { max_event_bytes, ..Decoding::default() }));
    }
    site.check_in_order();
}

#[test]
fn a_file_reached_by_links_and_several_patterns_is_read_once_under_one_name() {
    let mut site = Site::new();
    site.append("real/app.log", 5);
    site.link("current.log", "real/app.log");
    site.link("folder", "real");
    fs::hard_link(site.path("real/app.log"), site.path("real/same.log")).unwrap();
    for _ in 0..3 {
        let mut files = site.files("current.log").pattern(site.path("folder/*.log"));
        assert!(files.merge(Box::new(site.files("real"))));
        site.ingest_with(files);
        site.check_in_order();
        site.append("real/app.log", 2);
    }
    assert!(site.details.iter().all(|(_, metadata)| metadata.source.ends_with("real/app.log")));
    assert_eq!(site.rows().len(), 1);
}

#[test]
fn a_long_copy_gives_only_what_follows_the_shared_part_and_the_skip_is_recorded() {
    let mut site = Site::new();
    site.append("app.log", 5000);
    let shared = site.bytes("app.log");
    site.append_bytes("backup.txt", &shared);
    site.append("backup.txt", 3);
    site.append("app.log", 3);
    site.ingest("");
    site.check();
    let skip = format!(
        "backup.txt: its first {} bytes are not read: it starts with a copy of app.log",
        shared.len()
    );
    assert_eq!(site.told(NoticeKind::Skipped), [skip]);
}

#[test]
fn the_entire_check_method_reads_a_file_whole_each_time_that_it_changes() {
    let mut site = Site::new();
    let settings = Settings { check: CheckMethod::Entire, ..Settings::default() };
    site.append("app.conf", 3);
    site.start(site.files("app.conf").identity(settings), fishweir_event::source::Mode::Follow);
    site.pass(3);
    site.append("app.conf", 1);
    site.pass(3);
    assert_eq!(site.read, [&site.written[..3], &site.written[..]].concat());
}

#[test]
fn a_truncation_is_noticed_when_the_header_is_shared_and_long_lines_end_alike() {
    let mut site = Site::new();
    for (generation, count) in [(1, 600), (2, 700)] {
        let lines = (0..count).map(|n| format!("{generation} {n} {}", "x".repeat(500)));
        let lines: Vec<_> = ["#".repeat(300)].into_iter().chain(lines).collect();
        fs::write(site.path("app.log"), lines.join("\n") + "\n").unwrap();
        site.written.extend(lines);
        site.ingest("app.log");
    }
    site.check_in_order();
}

#[test]
fn a_file_that_two_sources_cover_gets_the_redactions_of_both() {
    let mut site = Site::new();
    let redacting = |files: Files, word: &str| {
        let redact = vec![Redaction { pattern: word.into(), replacement: "_".into() }];
        files.decoding(Decoding { redact, ..Decoding::default() })
    };
    for _ in 0..2 {
        site.append_bytes("logs/pay.log", b"card pin\n");
        site.append_bytes("logs/web.log", b"card pin\n");
        if !site.read.is_empty() {
            site.rotate_and_compress("logs/pay.log");
        }
        let mut files = redacting(site.files("logs"), "pin");
        assert!(files.merge(Box::new(redacting(site.files("logs/pay.log"), "card"))));
        site.ingest_with(files);
    }
    site.read.sort();
    assert_eq!(site.read, ["_ _", "_ _", "card _", "card _"]);
}

#[test]
fn a_drop_rule_that_an_earlier_source_keeps_from_being_used_is_reported_once() {
    let mut site = Site::new();
    site.append("logs/pay.log", 2);
    site.append("logs/web.log", 2);
    let mut files = site.files("logs");
    let dropping =
        site.files("logs/*.log").decoding(Decoding { drop: vec![".".into()], ..Decoding::default() });
    assert!(files.merge(Box::new(dropping)));
    site.ingest_with(files);
    site.check();
    assert_eq!(site.told(NoticeKind::Note).iter().filter(|note| note.contains("drop rules")).count(), 1);
}
