//! What the journal source does without a real journal. `scripts/test-services journal` has the rest.

use crate::workdir::Workdir;

#[test]
fn a_journal_among_the_logs_is_passed_over_with_the_source_that_reads_it() {
    let dir = Workdir::new();
    dir.append("logs/journal/system.journal", [&b"LPKSHHRH"[..], &[0; 300]].concat());
    let folder = dir.path("logs/journal").canonicalize().unwrap();
    dir.run("ingest logs").exits(0, &format!("read it with the source journald://{}", folder.display()));
}

#[test]
fn a_mistake_in_the_url_is_named() {
    let dir = Workdir::new();
    for (url, message) in [
        ("journald://var/log/journal", "journald:///FOLDER with its whole path"),
        ("journald://?priority=loud", "expected emerg, alert"),
        ("journald://?units=ssh", "its options are unit=NAME"),
        ("journald://?match=_UID", "write a match as FIELD=VALUE"),
        ("journald://?match=_uid=0", "`_uid` is not a field of the journal"),
        ("journald://?unit=[a", "unit: `[a`"),
    ] {
        dir.run(&format!("check {url}")).exits(2, message);
    }
}

#[test]
fn check_fails_for_a_folder_that_is_not_there() {
    let dir = Workdir::new();
    dir.run(&format!("check journald://{}", dir.path("missing").display())).exits(1, "that cannot be read");
}

#[test]
fn a_missing_journalctl_is_named() {
    let dir = Workdir::new();
    let mut command = dir.command(&format!("ingest journald://{}", dir.path("logs").display()));
    crate::workdir::Output::of(command.env("PATH", dir.path("logs"))).exits(1, "cannot run journalctl");
}
