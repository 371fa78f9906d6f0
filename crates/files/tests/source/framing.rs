use std::collections::HashSet;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use fishweir_event::source::{Allowance, Mode};
use fishweir_event::{Decoding, EventStart, Flags, Multiline, NoticeKind, Redaction};
use fishweir_files::Files;
use fishweir_offsets::Holder;

use crate::site::Site;

fn with_stack_traces(site: &Site) -> Files {
    site.files("app.log")
        .decoding(Decoding { multiline: Some(Multiline::new(EventStart::Indent)), ..Decoding::default() })
}

#[test]
fn half_a_line_and_then_the_rest_is_one_event_through_a_pause_and_a_restart() {
    let mut site = Site::new();
    let (line, mut writer) = (site.lines(1), site.open("app.log"));
    writer.write_all(&line[..5]).unwrap();
    site.follow("app.log");
    site.pass(200);
    writer.write_all(&line[5..10]).unwrap();
    site.ingest("app.log");
    writer.write_all(&line[10..]).unwrap();
    site.ingest("app.log");
    site.check_in_order();
}

#[test]
fn a_last_line_with_no_newline_waits_three_seconds_in_a_run_to_the_end() {
    let mut site = Site::new();
    site.append_bytes("app.log", b"one\r\ntwo");
    site.ingest("app.log");
    assert_eq!((site.read.join(" "), site.details[1].0), ("one two".into(), Flags::UNTERMINATED));
    assert!(site.elapsed > Duration::from_secs(2) && site.elapsed <= Duration::from_secs(3));
    site.append_bytes("app.log", b"\r\nthree\r\n");
    site.ingest("app.log");
    assert_eq!(site.read, ["one", "two", "three"]);
}

#[test]
fn a_last_line_waits_for_as_long_as_its_writer_is_there() {
    let mut site = Site::new();
    let mut writer = site.open("app.log");
    writer.write_all(b"half").unwrap();
    site.ingest("app.log");
    assert!(site.told(NoticeKind::Note).concat().contains("waits for the program"));
    assert_eq!(site.rows()[0].holder, Holder::Unterminated);
    site.follow("app.log");
    site.pass(3700);
    assert!(site.read.is_empty());
    drop(writer);
    site.pass(31);
    assert_eq!((site.read.concat(), site.rows()[0].holder), ("half".into(), Holder::Plain));
}

#[test]
fn a_last_line_whose_writer_cannot_be_seen_waits_an_hour_whatever_the_wall_clock_does() {
    let mut site = Site::new();
    site.faults.lock().hides_writers = true;
    site.append_bytes("app.log", b"half");
    site.ingest("app.log");
    assert!(site.told(NoticeKind::Note).concat().contains("its writer cannot be seen"));
    site.follow("app.log");
    site.wall_step_ns = 2 * 86_400 * 1_000_000_000;
    site.pass(3500);
    assert!(site.read.is_empty());
    site.pass(200);
    assert_eq!(site.read, ["half"]);

    site.append_bytes("job.log", b"long ago");
    site.ingest("job.log");
    assert_eq!(site.read, ["half", "long ago"]);
}

#[test]
fn the_rest_of_a_delivered_fragment_gives_the_whole_line_redacted_and_with_an_id_of_its_own() {
    let padding = "x".repeat(600);
    for (is_multiline, rotates) in [(false, false), (true, false), (false, true)] {
        let mut site = Site::new();
        let files = |site: &Site| {
            let multiline = is_multiline.then(|| Multiline::new(EventStart::Indent));
            let redact = vec![Redaction { pattern: r"key=\S+".into(), replacement: "KEY".into() }];
            site.files("app.log").decoding(Decoding { multiline, redact, ..Decoding::default() })
        };
        for part in [&format!("first\n{padding} key=se"), "cr"] {
            site.append_bytes("app.log", part.as_bytes());
            site.ingest_with(files(&site));
        }
        site.append_bytes("app.log", b"et done\nlast\n");
        if rotates {
            site.rotate_and_compress("app.log");
        }
        site.ingest_with(files(&site));
        let read: Vec<_> = site.read.iter().map(|line| line.replace(&padding, "..")).collect();
        assert_eq!(read, ["first", ".. KEY", ".. KEY", ".. KEY done", "last"]);
        let flags: Vec<_> = site.details[1..4].iter().map(|(flags, _)| *flags).collect();
        assert_eq!(flags, [Flags::UNTERMINATED, Flags::UNTERMINATED | Flags::COMPLETED, Flags::COMPLETED]);
        assert_eq!(site.ids.iter().collect::<HashSet<_>>().len(), 5);
    }
}

#[test]
fn a_stack_trace_is_flushed_by_silence_but_not_by_a_stall_or_a_restart() {
    let mut site = Site::new();
    site.append_bytes("app.log", b"boom\n  at a\n");
    site.start(with_stack_traces(&site), Mode::Follow);
    site.pass(1);
    site.allowance = Allowance::NONE;
    site.append_bytes("app.log", b"  at b\n");
    site.pass(60);
    site.allowance = Allowance::FULL;
    site.append_bytes("app.log", b"  at c\n");
    site.pass(1);
    site.start(with_stack_traces(&site), Mode::Follow);
    site.append_bytes("app.log", b"  at d\n");
    site.pass(1);
    assert!(site.read.is_empty());
    site.pass(3);
    assert_eq!(site.read, ["boom\n  at a\n  at b\n  at c\n  at d"]);
}

#[test]
fn a_huge_line_arrives_in_flagged_parts_between_its_neighbours_in_flat_memory() {
    let mut site = Site::new();
    site.append_bytes("app.log", &[b"before\n", &vec![b'Z'; 100_000_000][..], b"\nafter\n"].concat());
    site.ingest("app.log");
    let last = site.read.len() - 1;
    assert_eq!((&*site.read[0], &*site.read[last]), ("before", "after"));
    assert_eq!(site.read[1..last].iter().map(String::len).sum::<usize>(), 100_000_000);
    assert!(site.details[1..last].iter().all(|(flags, _)| *flags == Flags::SPLIT));
    assert!(site.largest_batch_bytes < 4 << 20);
}

#[test]
fn utf_16_survives_an_odd_byte_and_a_restart_with_offsets_in_source_bytes() {
    let lines = ["Anmeldung für Ċensu", "数据库已启动", "third"];
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let mut site = Site::new();
        let text = format!("\u{feff}{}\r\n", lines.join("\r\n"));
        let (bytes, mut writer): (Vec<_>, _) =
            (text.encode_utf16().flat_map(to_bytes).collect(), site.open("ERRORLOG"));
        for part in bytes.chunks(11) {
            writer.write_all(part).unwrap();
            site.ingest("ERRORLOG");
        }
        assert_eq!(site.read, lines);
        assert_eq!((site.rows().len(), site.rows()[0].offset), (1, bytes.len() as u64));
    }
}

#[test]
fn the_cursor_waits_before_trailing_nuls_that_later_turn_into_data() {
    for (is_following, nuls) in [(false, 100), (true, 100), (false, 5 << 20), (true, 5 << 20)] {
        let mut site = Site::new();
        let bytes = site.lines(6);
        let writer = std::fs::File::create(site.path("app.log")).unwrap();
        writer.set_len((bytes.len() + nuls) as u64).unwrap();
        drop(writer);
        site.follow("app.log");
        for (index, part) in bytes.chunks(50).enumerate() {
            let writer = std::fs::OpenOptions::new().write(true).open(site.path("app.log")).unwrap();
            writer.write_all_at(part, 50 * index as u64).unwrap();
            drop(writer);
            if is_following { site.pass(1) } else { site.ingest("app.log") }
        }
        site.remove("app.log");
        site.ingest("*");
        site.check_in_order();
    }
}

#[test]
fn a_small_allowance_is_kept_to_and_still_gets_everything() {
    let mut site = Site::new();
    site.append("app.log", 300);
    site.allowance = Allowance { events: 7, bytes: 20 };
    site.start(site.files("app.log"), Mode::ToEnd);
    site.turn();
    assert_eq!(site.read.len(), 1);
    site.ingest("app.log");
    site.check_in_order();
}

#[test]
fn a_secret_that_copytruncate_cuts_in_two_does_not_escape_its_redaction() {
    let cuts = [
        ("login key=sec", "ret ok key=other end", "login KEY", "*** ok KEY end"),
        ("login ke", "y=secret ok", "login ke", "******** ok"),
        ("login key=secret o", "k", "login KEY o", "k"),
        ("login key=secret\n", "next", "login KEY", "next"),
    ];
    for (head, tail, read_head, read_tail) in cuts {
        for (compresses, reads_between) in [(false, false), (false, true), (true, false), (true, true)] {
            let mut site = Site::new();
            let ingest = |site: &mut Site| {
                let redact = vec![Redaction { pattern: r"key=\S+".into(), replacement: "KEY".into() }];
                site.ingest_with(site.files("app.log").decoding(Decoding { redact, ..Decoding::default() }));
            };
            site.append_bytes("app.log", b"first\nsecond\n");
            ingest(&mut site);
            site.append_bytes("app.log", head.as_bytes());
            site.append_bytes("app.log.1", &site.bytes("app.log"));
            std::fs::write(site.path("app.log"), "").unwrap();
            if compresses {
                site.compress("app.log.1");
            }
            if reads_between {
                ingest(&mut site);
            }
            site.append_bytes("app.log", format!("{tail}\nlast\n").as_bytes());
            ingest(&mut site);
            let mut expected = ["first", "second", read_head, read_tail, "last"];
            expected.sort_unstable();
            site.read.sort();
            assert_eq!(site.read, expected, "{compresses} {reads_between}");
        }
    }
}

#[test]
fn a_secret_that_a_truncation_cuts_in_two_is_masked_with_no_copy_to_look_at() {
    let mut site = Site::new();
    let redact = vec![Redaction { pattern: r"key=\S+".into(), replacement: "KEY".into() }];
    site.append_bytes("app.log", b"first\nsecond\nlogin key=sec");
    site.age("app.log", 1);
    site.start(site.files("app.log").decoding(Decoding { redact, ..Decoding::default() }), Mode::Follow);
    site.pass(1);
    std::fs::write(site.path("app.log"), "ret ok\n").unwrap();
    site.pass(10);
    assert_eq!(site.read.last().unwrap(), "*** ok");
}
