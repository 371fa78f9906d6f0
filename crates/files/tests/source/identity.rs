use std::fs;

use fishweir_event::{Decoding, NoticeKind, Redaction, Source};
use fishweir_files::Files;
use fishweir_seekstate::{CheckMethod, Settings};

use crate::log_folder::LogFolder;

#[test]
fn files_that_share_a_long_header_are_each_read_in_full() {
    let mut logs = LogFolder::new();
    let header = format!("#Fields: {}", "column ".repeat(300));
    for n in 0..200 {
        logs.append_text(&format!("u_ex{n}.log"), &format!("{header}\n"));
        logs.append(&format!("u_ex{n}.log"), n % 3);
    }
    logs.ingest("");
    (0..200).for_each(|n| logs.append(&format!("u_ex{n}.log"), 2));
    logs.ingest("");
    logs.check();
}

#[test]
fn a_tiny_file_is_read_at_once_and_keeps_one_record_as_it_grows() {
    let mut logs = LogFolder::new();
    for count in [1, 1, 10, 3000] {
        logs.append("app.log", count);
        logs.ingest("app.log");
        logs.check_in_order();
    }
    let rows = logs.rows();
    assert_eq!((rows.len(), rows[0].records, rows[0].offset), (1, 3012, logs.bytes("app.log").len() as u64));
}

#[test]
fn a_longer_file_on_a_reused_inode_is_read_from_its_start() {
    let mut logs = LogFolder::new();
    for count in [5, 50, 500] {
        logs.append("app.log", count);
        logs.ingest("app.log");
        logs.remove("app.log");
    }
    logs.check_in_order();
}

#[test]
fn new_inode_numbers_repeat_nothing_whether_stopped_or_following() {
    for is_following in [false, true] {
        let mut logs = LogFolder::following("app.log", "app.log", 0);
        for count in [3, 0, 5000, 1] {
            logs.write("new", logs.bytes("app.log"));
            logs.append("new", count);
            logs.rename("new", "app.log");
            logs.catch_up(is_following, 1, "app.log");
        }
        logs.check_in_order();
        assert_eq!(logs.rows().len(), 1);
    }
}

#[test]
fn changing_the_head_length_or_the_event_size_limit_repeats_nothing() {
    let mut logs = LogFolder::new();
    for (head_bytes, max_event_bytes) in [(256, 1 << 20), (16, 200), (8192, 4096)] {
        logs.append("app.log", 30);
        logs.rotate_and_compress("app.log");
        logs.append("app.log", 30);
        let files = logs.files("app.log*").identity(Settings { head_bytes, ..Settings::default() });
        logs.ingest_with(files.decoding(Decoding { max_event_bytes, ..Decoding::default() }));
    }
    logs.check_in_order();
}

#[test]
fn a_file_reached_by_links_and_several_patterns_is_read_once_under_one_name() {
    let mut logs = LogFolder::new();
    logs.append("real/app.log", 5);
    logs.link("current.log", "real/app.log");
    logs.link("folder", "real");
    fs::hard_link(logs.path("real/app.log"), logs.path("real/same.log")).unwrap();
    for _ in 0..3 {
        let mut files = logs.files("current.log").pattern(logs.path("folder/*.log"));
        assert!(files.merge(Box::new(logs.files("real"))));
        logs.ingest_with(files);
        logs.check_in_order();
        logs.append("real/app.log", 2);
    }
    assert!(logs.details.iter().all(|(_, metadata)| metadata.source.ends_with("real/app.log")));
    assert_eq!(logs.rows().len(), 1);
}

#[test]
fn a_long_copy_gives_only_what_follows_the_shared_part_and_the_skip_is_recorded() {
    let mut logs = LogFolder::new();
    logs.append("app.log", 5000);
    let shared = logs.bytes("app.log");
    logs.append_bytes("backup.txt", &shared);
    logs.append("backup.txt", 3);
    logs.append("app.log", 3);
    logs.ingest("");
    logs.check();
    let skip = format!(
        "backup.txt: its first {} bytes are not read: it starts with a copy of app.log",
        shared.len()
    );
    assert_eq!(logs.notices_of(NoticeKind::Skipped), [skip]);
}

#[test]
fn the_entire_check_method_reads_a_file_whole_each_time_that_it_changes() {
    let mut logs = LogFolder::new();
    let settings = Settings { check: CheckMethod::Entire, ..Settings::default() };
    logs.append("app.conf", 3);
    logs.start(logs.files("app.conf").identity(settings), fishweir_event::source::Mode::Follow);
    logs.wait(3);
    logs.append("app.conf", 1);
    logs.wait(3);
    assert_eq!(logs.read, [&logs.written[..3], &logs.written[..]].concat());
}

#[test]
fn a_truncation_is_noticed_when_the_header_is_shared_and_long_lines_end_alike() {
    let mut logs = LogFolder::new();
    for (generation, count) in [(1, 600), (2, 700)] {
        let lines = (0..count).map(|n| format!("{generation} {n} {}", "x".repeat(500)));
        let lines: Vec<_> = ["#".repeat(300)].into_iter().chain(lines).collect();
        logs.write("app.log", lines.join("\n") + "\n");
        logs.written.extend(lines);
        logs.ingest("app.log");
    }
    logs.check_in_order();
}

#[test]
fn a_file_that_two_sources_cover_gets_the_redactions_of_both() {
    let mut logs = LogFolder::new();
    let redacting = |files: Files, word: &str| {
        let redact = vec![Redaction { pattern: word.into(), replacement: "_".into() }];
        files.decoding(Decoding { redact, ..Decoding::default() })
    };
    for _ in 0..2 {
        logs.append_bytes("logs/pay.log", b"card pin\n");
        logs.append_bytes("logs/web.log", b"card pin\n");
        if !logs.read.is_empty() {
            logs.rotate_and_compress("logs/pay.log");
        }
        let mut files = redacting(logs.files("logs"), "pin");
        assert!(files.merge(Box::new(redacting(logs.files("logs/pay.log"), "card"))));
        logs.ingest_with(files);
    }
    logs.read.sort();
    assert_eq!(logs.read, ["_ _", "_ _", "card _", "card _"]);
}

#[test]
fn a_drop_rule_that_an_earlier_source_keeps_from_being_used_is_reported_once() {
    let mut logs = LogFolder::new();
    logs.append("logs/pay.log", 2);
    logs.append("logs/web.log", 2);
    let mut files = logs.files("logs");
    let dropping =
        logs.files("logs/*.log").decoding(Decoding { drop: vec![".".into()], ..Decoding::default() });
    assert!(files.merge(Box::new(dropping)));
    logs.ingest_with(files);
    logs.check();
    assert_eq!(
        logs.notices_of(NoticeKind::Note).iter().filter(|note| note.contains("drop rules")).count(),
        1
    );
}
