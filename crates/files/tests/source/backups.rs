//! Copies that people make of a log, under names that a rotation could have.

use crate::log_folder::{LogFolder, combinations};

const LOG: &str = "logs/app.log";

#[test]
fn a_backup_of_a_log_is_not_read_when_the_log_rotates() {
    for copy in ["logs/app.log.bak", "logs/app.log.old", "logs/app.log.20270102"] {
        for [is_seen, truncates, compresses] in combinations() {
            let mut logs = LogFolder::ingested(LOG, 3);
            logs.append(LOG, 3);
            logs.copy(LOG, copy);
            if is_seen {
                logs.ingest(LOG);
            }
            for _ in 0..2 {
                logs.append(LOG, 3);
                if truncates {
                    logs.shift(LOG);
                    logs.copy(LOG, "logs/app.log.1");
                    logs.write(LOG, "");
                } else {
                    logs.rotate(LOG);
                }
                if compresses {
                    logs.compress("logs/app.log.1");
                }
                logs.ingest(LOG);
            }
            logs.remove(if compresses { "logs/app.log.2.gz" } else { "logs/app.log.2" });
            logs.ingest(LOG);
            logs.check();
        }
    }
}

#[test]
fn a_backup_that_shares_only_a_header_with_a_rotation_is_read() {
    let mut logs = LogFolder::ingested(LOG, 3);
    logs.rotate(LOG);
    for name in ["logs/app.log.2", "logs/app.log.bak"] {
        logs.append_text(name, "#Fields\n");
        logs.append(name, 3);
    }
    logs.ingest(LOG);
    logs.check();
}

#[test]
fn a_backup_does_not_hide_a_rotation_into_another_folder() {
    for truncates in [false, true] {
        let mut logs = LogFolder::ingested(LOG, 3);
        logs.append(LOG, 3);
        logs.copy(LOG, "logs/app.log.bak");
        logs.append(LOG, 3);
        logs.copy(LOG, "logs/old/app.log.1");
        if !truncates {
            logs.remove(LOG);
        }
        logs.rewrite(LOG, 3);
        logs.ingest(LOG);
        logs.check();
    }
}

#[test]
fn a_log_that_is_copied_to_a_backup_and_truncated_is_read_on_there() {
    for is_following in [false, true] {
        let mut logs = LogFolder::new();
        logs.append(LOG, 3);
        if is_following {
            logs.follow(LOG)
        } else {
            logs.ingest(LOG)
        }
        for _ in 0..3 {
            logs.append(LOG, 3);
            logs.write("logs/app.log.bak", logs.bytes(LOG));
            logs.rewrite(LOG, 2);
            logs.catch_up(is_following, 20, LOG);
        }
        logs.check();
        assert_eq!(logs.notices, []);
    }
}
