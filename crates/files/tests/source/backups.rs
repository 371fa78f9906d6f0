//! Copies that people make of a log, under names that a rotation could have.

use std::fs;

use crate::site::Site;

const LOG: &str = "logs/app.log";

#[test]
fn a_backup_of_a_log_is_not_read_when_the_log_rotates() {
    for copy in ["logs/app.log.bak", "logs/app.log.old", "logs/app.log.20270102"] {
        for [is_seen, truncates, compresses] in (0..8).map(|bits| [1, 2, 4].map(|bit| bits & bit != 0)) {
            let mut site = Site::new();
            site.append(LOG, 3);
            site.ingest(LOG);
            site.append(LOG, 3);
            site.append_bytes(copy, &site.bytes(LOG));
            if is_seen {
                site.ingest(LOG);
            }
            for _ in 0..2 {
                site.append(LOG, 3);
                if truncates {
                    site.shift(LOG);
                    site.append_bytes("logs/app.log.1", &site.bytes(LOG));
                    fs::write(site.path(LOG), "").unwrap();
                } else {
                    site.rotate(LOG);
                }
                if compresses {
                    site.compress("logs/app.log.1");
                }
                site.ingest(LOG);
            }
            site.remove(if compresses { "logs/app.log.2.gz" } else { "logs/app.log.2" });
            site.ingest(LOG);
            site.check();
        }
    }
}

#[test]
fn a_backup_that_shares_only_a_header_with_a_rotation_is_read() {
    let mut site = Site::new();
    site.append(LOG, 3);
    site.ingest(LOG);
    site.rotate(LOG);
    for name in ["logs/app.log.2", "logs/app.log.bak"] {
        site.append_bytes(name, b"#Fields\n");
        site.written.push("#Fields".into());
        site.append(name, 3);
    }
    site.ingest(LOG);
    site.check();
}

#[test]
fn a_backup_does_not_hide_a_rotation_into_another_folder() {
    for truncates in [false, true] {
        let mut site = Site::new();
        site.append(LOG, 3);
        site.ingest(LOG);
        site.append(LOG, 3);
        site.append_bytes("logs/app.log.bak", &site.bytes(LOG));
        site.append(LOG, 3);
        site.append_bytes("logs/old/app.log.1", &site.bytes(LOG));
        if !truncates {
            site.remove(LOG);
        }
        site.rewrite(LOG, 3);
        site.ingest(LOG);
        site.check();
    }
}

#[test]
fn a_log_that_is_copied_to_a_backup_and_truncated_is_read_on_there() {
    for is_following in [false, true] {
        let mut site = Site::new();
        site.append(LOG, 3);
        if is_following {
            site.follow(LOG)
        } else {
            site.ingest(LOG)
        }
        for _ in 0..3 {
            site.append(LOG, 3);
            fs::write(site.path("logs/app.log.bak"), site.bytes(LOG)).unwrap();
            site.rewrite(LOG, 2);
            if is_following { site.pass(20) } else { site.ingest(LOG) }
        }
        site.check();
        assert_eq!(site.notices, []);
    }
}
