use fishweir_event::NoticeKind;
use fishweir_event::source::{Allowance, Mode};
use fishweir_offsets::Status::{Complete, InProgress};

use crate::log_folder::{LogFolder, gzip};

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

fn checked_zstd(bytes: &[u8]) -> Vec<u8> {
    let mut compressor = zstd::bulk::Compressor::new(1).unwrap();
    compressor.include_checksum(true).unwrap();
    compressor.compress(bytes).unwrap()
}

fn xz(bytes: &[u8]) -> Vec<u8> {
    liblzma::encode_all(bytes, 0).unwrap()
}

fn bzip2(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    std::io::copy(&mut bzip2::read::BzEncoder::new(bytes, Default::default()), &mut packed).unwrap();
    packed
}

type Pack = fn(&[u8]) -> Vec<u8>;

const PACKERS: [(&str, Pack); 2] = [("app.log.1.gz", gzip), ("app.log-20270102.zst", zstd)];

#[test]
fn a_file_compressed_while_stopped_gives_only_its_unread_rest() {
    for (name, pack) in PACKERS {
        let mut logs = LogFolder::ingested("app.log", 4000);
        logs.append("app.log", 4000);
        logs.append_bytes(name, &pack(&logs.bytes("app.log")));
        logs.remove("app.log");
        logs.ingest("app.log");
        logs.check_in_order();
        assert_eq!(logs.statuses(), [Complete]);
    }
}

#[test]
fn a_kill_in_mid_archive_resumes_and_completes_only_at_the_trailer() {
    for (name, pack) in PACKERS {
        let mut logs = LogFolder::new();
        let archive = pack(&logs.lines(10_000));
        logs.append_bytes(name, &archive);
        logs.allowance = Some(Allowance { events: 1000, ..Allowance::FULL });
        logs.start(logs.files(name), Mode::ToEnd);
        for _ in 0..4 {
            logs.turn();
        }
        assert_eq!((logs.read.len(), logs.statuses()), (4000, vec![InProgress]));
        logs.ingest(name);
        logs.check_in_order();
        assert_eq!((logs.statuses(), logs.rows()[0].unread_bytes()), (vec![Complete], 0));
    }
}

#[test]
fn a_half_written_archive_means_not_yet() {
    for ((name, pack), is_following) in PACKERS.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let mut logs = LogFolder::new();
        // Large enough to be decompressed ahead.
        let archive = pack(&logs.lines(120_000));
        logs.follow("*");
        let cuts = [0, 1, 9, archive.len() / 2, archive.len() - 2, archive.len()];
        for cut in cuts.windows(2) {
            assert!(!logs.statuses().contains(&Complete), "{name} {cut:?} {:?}", logs.notices);
            logs.append_bytes(name, &archive[cut[0]..cut[1]]);
            logs.catch_up(is_following, 2, "*");
        }
        logs.check_in_order();
        assert_eq!((logs.statuses(), &logs.rows()[0].error), (vec![Complete], &None));
    }
}

#[test]
fn a_damaged_archive_gives_its_good_part_and_one_report_with_no_hot_loop() {
    let mut logs = LogFolder::new();
    let good = gzip(&logs.lines(100_000));
    logs.append_bytes("app.log.1.gz", &[&good[..], b"\x1f\x8b\x08\0\0\0\0\0\0\xff\xff\xff\xff"].concat());
    logs.follow("*");
    let opens = logs.faults.lock().opens;
    logs.wait(600);
    logs.check_in_order();
    assert_eq!(logs.faults.lock().opens, opens);
    assert_eq!(logs.notices_of(NoticeKind::Failed).len(), 1);
    assert!(logs.rows()[0].error.as_ref().unwrap().contains("damaged"));
    logs.ingest("*");
    assert_eq!((logs.statuses(), logs.notices_of(NoticeKind::Failed).len()), (vec![InProgress], 2));
}

#[test]
fn no_line_comes_from_a_member_that_fails_its_check_and_all_come_once_it_is_repaired() {
    let packers: [(&str, Pack); 4] = [("gz", gzip), ("zst", checked_zstd), ("xz", xz), ("bz2", bzip2)];
    for (extension, pack) in packers {
        for (sound_lines, eighth) in [0, 20].into_iter().flat_map(|lines| (1..8).map(move |at| (lines, at))) {
            let (mut logs, name) = (LogFolder::new(), format!("app.log.1.{extension}"));
            let sound = if sound_lines > 0 { pack(&logs.lines(sound_lines)) } else { Vec::new() };
            let member = pack(&logs.lines(500));
            let mut damaged = member.clone();
            damaged[member.len() * eighth / 8] ^= 0xff;
            logs.append_bytes(&name, &[&sound[..], &damaged].concat());
            logs.ingest(&name);
            assert_eq!(logs.read, logs.written[..sound_lines], "{name} {eighth}");
            assert_eq!(logs.notices_of(NoticeKind::Failed).len(), 1, "{name} {eighth} {:?}", logs.notices);

            logs.write(&name, [sound, member].concat());
            logs.age(&name, 5);
            logs.ingest(&name);
            assert!(logs.read == logs.written, "{name} {eighth} {:?}", logs.notices);
        }
    }
}

#[test]
fn checks_that_take_many_turns_end_with_two_descriptors_and_keep_the_order_of_generations() {
    let mut logs = LogFolder::new();
    logs.faults.lock().max_open = Some(2);
    let mut archives = [(); 2].map(|()| gzip(&logs.lines(80_000)));
    logs.written.drain(..80_000);
    let checksum = archives[0].len() - 8;
    archives[0][checksum] ^= 1;
    logs.append_bytes("app.log.2.gz", &archives[0]);
    logs.append_bytes("app.log.1.gz", &archives[1]);
    logs.append("app.log", 5);
    logs.follow("*");
    logs.check_in_order();
    assert_eq!(logs.notices_of(NoticeKind::Failed).len(), 1);
}

#[test]
fn an_archive_that_ends_early_gives_the_lines_that_it_has() {
    for (name, pack) in [("app.log.1.gz", gzip as Pack), ("app.log.1.xz", xz), ("app.log.1.bz2", bzip2)] {
        let mut logs = LogFolder::new();
        let archive = pack(&logs.lines(500));
        logs.append_bytes(name, &archive[..archive.len() - 4]);
        logs.ingest(name);
        logs.check_in_order();
        assert_eq!(logs.statuses(), [InProgress]);
    }
}

#[test]
fn every_member_of_an_archive_is_read_once_even_if_it_is_appended_later() {
    for (name, pack) in PACKERS {
        let mut logs = LogFolder::new();
        for members in [2, 0, 1, 3] {
            for _ in 0..members {
                let member = pack(&logs.lines(50));
                logs.append_bytes(name, &member);
            }
            logs.ingest("*");
            logs.check_in_order();
            assert_eq!(logs.statuses(), [Complete]);
        }
    }
}

#[test]
fn an_archive_kept_beside_its_original_is_not_read_too() {
    let mut logs = LogFolder::new();
    logs.append("app.log.1", 20);
    logs.append_bytes("app.log.1.gz", &gzip(&logs.bytes("app.log.1")));
    logs.ingest("");
    logs.remove("app.log.1");
    logs.ingest("");
    logs.check_in_order();
}

const LZ4: &[u8] = b"\x04\x22\x4d\x18\x64\x40\xa7\0\0\0\0\x05\x5d\xcc\x02";

#[test]
fn a_format_that_is_not_read_is_named() {
    let mut logs = LogFolder::new();
    logs.append_bytes("app.log.1.lz4", LZ4);
    logs.ingest("");
    assert_eq!(
        logs.notices_of(NoticeKind::Skipped),
        ["app.log.1.lz4: it is compressed with lz4; only gzip, zstd, xz and bzip2 are read"]
    );
}

#[test]
fn a_rotation_that_cannot_be_decompressed_counts_as_lost_once_unless_it_is_history_or_was_read() {
    let mut logs = LogFolder::new();
    let pack = |logs: &LogFolder, name: &str, modified| {
        logs.append_bytes(name, LZ4);
        logs.open(name).set_modified(modified).unwrap();
    };
    pack(&logs, "app.log.4.lz4", std::time::UNIX_EPOCH);
    logs.append("app.log", 3);
    logs.ingest("app.log");
    pack(&logs, "app.log.3.lz4", logs.open("app.log").metadata().unwrap().modified().unwrap());
    logs.remove("app.log");
    logs.append("app.log", 3);
    logs.ingest("app.log");
    logs.check_in_order();

    logs.append_bytes("app.log.1.lz4", LZ4);
    logs.ingest("app.log");
    logs.rename("app.log.1.lz4", "app.log.2.lz4");
    logs.ingest("app.log");
    assert_eq!((logs.lost_bytes, logs.notices_of(NoticeKind::Lost).len()), (LZ4.len() as i64, 1));
}

#[test]
fn rotations_in_xz_and_bzip2_continue_their_log() {
    let mut logs = LogFolder::ingested("app.log", 5);
    for (name, pack) in [("app.log-20270101.xz", xz as Pack), ("app.log-20270102.bz2", bzip2)] {
        logs.append("app.log", 3000);
        logs.append_bytes(name, &pack(&logs.bytes("app.log")));
        logs.remove("app.log");
    }
    logs.append("app.log", 5);
    logs.ingest("app.log");
    logs.check_in_order();
}

#[test]
fn gunzip_of_a_small_archive_that_was_read_repeats_nothing() {
    for name in ["app.log.1", "app.log-20270102", "export.log"] {
        for (count, pauses) in [(1, false), (1, true), (5, false), (5, true)] {
            let mut logs = LogFolder::new();
            logs.append(name, count);
            logs.compress(name);
            logs.ingest("");
            logs.decompress(name);
            if pauses {
                logs.ingest("");
            }
            logs.remove(&format!("{name}.gz"));
            logs.ingest("");
            logs.append(name, 2);
            logs.ingest("");
            logs.check_in_order();
        }
    }
}

#[test]
fn a_generation_that_says_the_same_as_the_archive_that_it_replaces_is_read() {
    let mut logs = LogFolder::new();
    for _ in 0..2 {
        logs.append_text("job.log.1", "started\nok\n");
        logs.ingest("");
        logs.age("job.log.1", 3600);
        logs.compress("job.log.1");
        logs.ingest("");
        logs.remove("job.log.1.gz");
    }
    logs.check_in_order();
}

#[test]
fn a_restored_family_with_one_header_is_not_read_again_and_takes_linear_work() {
    for name in [|n: u64| format!("app.log.{n}.gz"), |n| format!("app.log-{}.gz", 1_798_625_702 + n)] {
        for (keeps_times, is_seen_gone) in [(true, false), (true, true), (false, false)] {
            let (mut logs, mut archives) = (LogFolder::new(), Vec::new());
            for n in 1..=150 {
                logs.written.push("#Fields".into());
                let lines = logs.lines(2);
                logs.append_bytes(&name(n), &gzip(&[b"#Fields\n", &lines[..]].concat()));
                logs.age(&name(n), n);
                let modified = std::fs::metadata(logs.path(&name(n))).unwrap().modified().unwrap();
                archives.push((name(n), logs.bytes(&name(n)), modified));
            }
            logs.ingest("");
            archives.iter().for_each(|(name, ..)| logs.remove(name));
            if is_seen_gone {
                logs.ingest("");
            }
            for (name, bytes, modified) in &archives {
                logs.append_bytes(name, bytes);
                if keeps_times {
                    logs.open(name).set_modified(*modified).unwrap();
                }
            }
            logs.faults.lock().opens = 0;
            logs.ingest("");
            logs.check();
            assert!(logs.faults.lock().opens <= 3 * archives.len());
        }
    }
}

#[test]
fn an_unread_archive_that_was_given_up_for_gone_is_read_on_when_it_turns_up() {
    let mut logs = LogFolder::following("logs", "logs/app.log", 200);
    logs.allowance = Some(Allowance::NONE);
    logs.append("logs/app.log", 2);
    logs.copy("logs/app.log", "logs/app.log.1");
    logs.compress("logs/app.log.1");
    logs.rewrite("logs/app.log", 0);
    logs.wait(5);
    logs.allowance = None;
    logs.rename("logs/app.log.1.gz", "away");
    logs.ingest("logs");
    logs.rename("away", "logs/app.log.2.gz");
    logs.ingest("logs");
    logs.check_in_order();
}

#[test]
fn a_rotation_that_is_compressed_straight_into_the_next_number_is_not_read_again() {
    for (lines, is_whole) in [(100, false), (100, true), (3000, false)] {
        let mut logs = LogFolder::following("app.log", "app.log", lines);
        logs.rename("app.log", "app.log.1");
        logs.append("app.log", 10);
        logs.wait(2);
        let archive = gzip(&logs.bytes("app.log.1"));
        let (first, rest) = archive.split_at(if is_whole { archive.len() } else { archive.len() / 4 * 3 });
        logs.append_bytes("app.log.2.gz", first);
        logs.wait(10);
        logs.append_bytes("app.log.2.gz", rest);
        logs.remove("app.log.1");
        logs.wait(120);
        logs.check_in_order();
    }
}
