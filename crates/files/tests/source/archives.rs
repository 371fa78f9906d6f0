use fishweir_event::NoticeKind;
use fishweir_event::source::{Allowance, Mode};
use fishweir_offsets::Status::{Complete, InProgress};

use crate::site::{Site, gzip};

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
        let mut site = Site::new();
        site.append("app.log", 4000);
        site.ingest("app.log");
        site.append("app.log", 4000);
        site.append_bytes(name, &pack(&site.bytes("app.log")));
        site.remove("app.log");
        site.ingest("app.log");
        site.check_in_order();
        assert_eq!(site.statuses(), [Complete]);
    }
}

#[test]
fn a_kill_in_mid_archive_resumes_and_completes_only_at_the_trailer() {
    for (name, pack) in PACKERS {
        let mut site = Site::new();
        let archive = pack(&site.lines(10_000));
        site.append_bytes(name, &archive);
        site.allowance = Allowance { events: 1000, ..Allowance::FULL };
        site.start(site.files(name), Mode::ToEnd);
        for _ in 0..4 {
            site.turn();
        }
        assert_eq!((site.read.len(), site.statuses()), (4000, vec![InProgress]));
        site.ingest(name);
        site.check_in_order();
        assert_eq!((site.statuses(), site.rows()[0].unread_bytes()), (vec![Complete], 0));
    }
}

#[test]
fn a_half_written_archive_means_not_yet() {
    for ((name, pack), is_following) in
        PACKERS.into_iter().zip([true, false]).chain(PACKERS.into_iter().zip([false, true]))
    {
        let mut site = Site::new();
        // Large enough to be decompressed ahead.
        let archive = pack(&site.lines(120_000));
        site.follow("*");
        let cuts = [0, 1, 9, archive.len() / 2, archive.len() - 2, archive.len()];
        for cut in cuts.windows(2) {
            assert!(
                !site.statuses().contains(&Complete),
                "{name} {cut:?} {:?} {:?}",
                site.rows(),
                site.notices
            );
            site.append_bytes(name, &archive[cut[0]..cut[1]]);
            if is_following { site.pass(2) } else { site.ingest("*") }
        }
        site.check_in_order();
        assert_eq!((site.statuses(), &site.rows()[0].error), (vec![Complete], &None));
    }
}

#[test]
fn a_damaged_archive_gives_its_good_part_and_one_report_with_no_hot_loop() {
    let mut site = Site::new();
    let good = gzip(&site.lines(100_000));
    site.append_bytes("app.log.1.gz", &[&good[..], b"\x1f\x8b\x08\0\0\0\0\0\0\xff\xff\xff\xff"].concat());
    site.follow("*");
    let opens = site.faults.lock().opens;
    site.pass(600);
    site.check_in_order();
    assert_eq!(site.faults.lock().opens, opens);
    assert_eq!(site.told(NoticeKind::Failed).len(), 1);
    assert!(site.rows()[0].error.as_ref().unwrap().contains("damaged"));
    site.ingest("*");
    assert_eq!((site.statuses(), site.told(NoticeKind::Failed).len()), (vec![InProgress], 2));
}

#[test]
fn no_line_comes_from_a_member_that_fails_its_check_and_all_come_once_it_is_repaired() {
    let packers: [(&str, Pack); 4] = [("gz", gzip), ("zst", checked_zstd), ("xz", xz), ("bz2", bzip2)];
    for (extension, pack) in packers {
        for (sound_lines, eighth) in [0, 20].into_iter().flat_map(|lines| (1..8).map(move |at| (lines, at))) {
            let (mut site, name) = (Site::new(), format!("app.log.1.{extension}"));
            let sound = if sound_lines > 0 { pack(&site.lines(sound_lines)) } else { Vec::new() };
            let member = pack(&site.lines(500));
            let mut damaged = member.clone();
            damaged[member.len() * eighth / 8] ^= 0xff;
            site.append_bytes(&name, &[&sound[..], &damaged].concat());
            site.ingest(&name);
            assert_eq!(site.read, site.written[..sound_lines], "{name} {eighth}");
            assert_eq!(site.told(NoticeKind::Failed).len(), 1, "{name} {eighth} {:?}", site.notices);

            std::fs::write(site.path(&name), [sound, member].concat()).unwrap();
            site.age(&name, 5);
            site.ingest(&name);
            assert!(site.read == site.written, "{name} {eighth} {:?}", site.notices);
        }
    }
}

#[test]
fn checks_that_take_many_turns_end_with_two_descriptors_and_keep_the_order_of_generations() {
    let mut site = Site::new();
    site.faults.lock().max_open = Some(2);
    let mut archives = [(); 2].map(|()| gzip(&site.lines(80_000)));
    site.written.drain(..80_000);
    let checksum = archives[0].len() - 8;
    archives[0][checksum] ^= 1;
    site.append_bytes("app.log.2.gz", &archives[0]);
    site.append_bytes("app.log.1.gz", &archives[1]);
    site.append("app.log", 5);
    site.follow("*");
    site.check_in_order();
    assert_eq!(site.told(NoticeKind::Failed).len(), 1);
}

#[test]
fn an_archive_that_ends_early_gives_the_lines_that_it_has() {
    for (name, pack) in [("app.log.1.gz", gzip as Pack), ("app.log.1.xz", xz), ("app.log.1.bz2", bzip2)] {
        let mut site = Site::new();
        let archive = pack(&site.lines(500));
        site.append_bytes(name, &archive[..archive.len() - 4]);
        site.ingest(name);
        site.check_in_order();
        assert_eq!(site.statuses(), [InProgress]);
    }
}

#[test]
fn every_member_of_an_archive_is_read_once_even_if_it_is_appended_later() {
    for (name, pack) in PACKERS {
        let mut site = Site::new();
        for members in [2, 0, 1, 3] {
            for _ in 0..members {
                let member = pack(&site.lines(50));
                site.append_bytes(name, &member);
            }
            site.ingest("*");
            site.check_in_order();
            assert_eq!(site.statuses(), [Complete]);
        }
    }
}

#[test]
fn an_archive_kept_beside_its_original_is_not_read_too() {
    let mut site = Site::new();
    site.append("app.log.1", 20);
    site.append_bytes("app.log.1.gz", &gzip(&site.bytes("app.log.1")));
    site.ingest("");
    site.remove("app.log.1");
    site.ingest("");
    site.check_in_order();
}

const LZ4: &[u8] = b"\x04\x22\x4d\x18\x64\x40\xa7\0\0\0\0\x05\x5d\xcc\x02";

#[test]
fn a_format_that_is_not_read_is_named() {
    let mut site = Site::new();
    site.append_bytes("app.log.1.lz4", LZ4);
    site.ingest("");
    assert_eq!(
        site.told(NoticeKind::Skipped),
        ["app.log.1.lz4: it is compressed with lz4; only gzip, zstd, xz and bzip2 are read"]
    );
}

#[test]
fn a_rotation_that_cannot_be_decompressed_counts_as_lost_once_unless_it_is_history_or_was_read() {
    let mut site = Site::new();
    let pack = |site: &Site, name: &str, modified| {
        site.append_bytes(name, LZ4);
        site.open(name).set_modified(modified).unwrap();
    };
    pack(&site, "app.log.4.lz4", std::time::UNIX_EPOCH);
    site.append("app.log", 3);
    site.ingest("app.log");
    pack(&site, "app.log.3.lz4", site.open("app.log").metadata().unwrap().modified().unwrap());
    site.remove("app.log");
    site.append("app.log", 3);
    site.ingest("app.log");
    site.check_in_order();

    site.append_bytes("app.log.1.lz4", LZ4);
    site.ingest("app.log");
    site.rename("app.log.1.lz4", "app.log.2.lz4");
    site.ingest("app.log");
    assert_eq!((site.lost_bytes, site.told(NoticeKind::Lost).len()), (LZ4.len() as i64, 1));
}

#[test]
fn rotations_in_xz_and_bzip2_continue_their_log() {
    let mut site = Site::new();
    site.append("app.log", 5);
    site.ingest("app.log");
    for name in ["app.log-20270101.xz", "app.log-20270102.bz2"] {
        site.append("app.log", 3000);
        let (plain, mut archive) = (&site.bytes("app.log")[..], site.open(name));
        if name.ends_with("xz") {
            std::io::copy(&mut liblzma::read::XzEncoder::new(plain, 0), &mut archive).unwrap();
        } else {
            std::io::copy(&mut bzip2::read::BzEncoder::new(plain, Default::default()), &mut archive).unwrap();
        }
        site.remove("app.log");
    }
    site.append("app.log", 5);
    site.ingest("app.log");
    site.check_in_order();
}

#[test]
fn gunzip_of_a_small_archive_that_was_read_repeats_nothing() {
    for name in ["app.log.1", "app.log-20270102", "export.log"] {
        for (count, pauses) in [(1, false), (1, true), (5, false), (5, true)] {
            let mut site = Site::new();
            site.append(name, count);
            site.compress(name);
            site.ingest("");
            site.decompress(name);
            if pauses {
                site.ingest("");
            }
            site.remove(&format!("{name}.gz"));
            site.ingest("");
            site.append(name, 2);
            site.ingest("");
            site.check_in_order();
        }
    }
}

#[test]
fn a_generation_that_says_the_same_as_the_archive_that_it_replaces_is_read() {
    let mut site = Site::new();
    for _ in 0..2 {
        site.append_bytes("job.log.1", b"started\nok\n");
        site.written.extend(["started".into(), "ok".into()]);
        site.ingest("");
        site.age("job.log.1", 3600);
        site.compress("job.log.1");
        site.ingest("");
        site.remove("job.log.1.gz");
    }
    site.check_in_order();
}

#[test]
fn a_restored_family_with_one_header_is_not_read_again_and_takes_linear_work() {
    for name in [|n: u64| format!("app.log.{n}.gz"), |n| format!("app.log-{}.gz", 1_798_625_702 + n)] {
        for (keeps_times, is_seen_gone) in [(true, false), (true, true), (false, false)] {
            let (mut site, mut archives) = (Site::new(), Vec::new());
            for n in 1..=150 {
                site.written.push("#Fields".into());
                let lines = site.lines(2);
                site.append_bytes(&name(n), &gzip(&[b"#Fields\n", &lines[..]].concat()));
                site.age(&name(n), n);
                let modified = std::fs::metadata(site.path(&name(n))).unwrap().modified().unwrap();
                archives.push((name(n), site.bytes(&name(n)), modified));
            }
            site.ingest("");
            archives.iter().for_each(|(name, ..)| site.remove(name));
            if is_seen_gone {
                site.ingest("");
            }
            for (name, bytes, modified) in &archives {
                site.append_bytes(name, bytes);
                if keeps_times {
                    site.open(name).set_modified(*modified).unwrap();
                }
            }
            site.faults.lock().opens = 0;
            site.ingest("");
            site.check();
            assert!(site.faults.lock().opens <= 3 * archives.len());
        }
    }
}

#[test]
fn an_unread_archive_that_was_given_up_for_gone_is_read_on_when_it_turns_up() {
    let mut site = Site::new();
    site.append("logs/app.log", 200);
    site.follow("logs");
    site.allowance = Allowance::NONE;
    site.append("logs/app.log", 2);
    site.append_bytes("logs/app.log.1", &site.bytes("logs/app.log"));
    site.compress("logs/app.log.1");
    site.rewrite("logs/app.log", 0);
    site.pass(5);
    site.allowance = Allowance::FULL;
    site.rename("logs/app.log.1.gz", "away");
    site.ingest("logs");
    site.rename("away", "logs/app.log.2.gz");
    site.ingest("logs");
    site.check_in_order();
}

#[test]
fn a_rotation_that_is_compressed_straight_into_the_next_number_is_not_read_again() {
    for (lines, is_whole) in [(100, false), (100, true), (3000, false)] {
        let mut site = Site::new();
        site.append("app.log", lines);
        site.follow("app.log");
        site.rename("app.log", "app.log.1");
        site.append("app.log", 10);
        site.pass(2);
        let archive = gzip(&site.bytes("app.log.1"));
        let (first, rest) = archive.split_at(if is_whole { archive.len() } else { archive.len() / 4 * 3 });
        site.append_bytes("app.log.2.gz", first);
        site.pass(10);
        site.append_bytes("app.log.2.gz", rest);
        site.remove("app.log.1");
        site.pass(120);
        site.check_in_order();
    }
}
