//! Wrong command lines.

use crate::workdir::Workdir;

#[test]
fn wrong_usage_exits_2_before_any_state_is_made() {
    let dir = Workdir::new();
    dir.append("typo.toml", "[[source]]\npaths = ['logs']\nexlude = ['a']\n");
    let cases = [
        ("ingest", "nothing to read"),
        ("run", "nothing to read"),
        ("ingest gopher://me:hunter2@host/a", "gopher:// is not a source"),
        ("ingest logs --to gopher://me:hunter2@host", "--to: gopher:// is not a destination"),
        ("ingest logs --to out.log", "file:PATH"),
        ("ingest logs --to file:logs", "is a folder"),
        ("ingest logs --format xml", "raw or json"),
        ("ingest logs/[", "logs/["),
        ("ingest logs --time-zone Mars", "--time-zone: "),
        ("ingest logs --drop (", "--drop: "),
        ("ingest logs --multiline-start (", "--multiline"),
        ("ingest logs --ignore-older 7", "unit"),
        ("ingest - --exclude *.gz", "--exclude: it applies to none of the sources: it is only for files"),
        ("run syslog+udp://127.0.0.1:0 --archives read", "--archives: it applies to none"),
        ("ingest logs --ssh-known-hosts hosts", "--ssh-known-hosts: it applies to none"),
        ("ingest --config typo.toml", "typo.toml:3: unknown key `exlude`"),
        ("ingest --config absent.toml", "absent.toml"),
        ("cat --grep (", "--grep: unclosed group"),
        ("cat --since 01/02/2027", "2027-01-02"),
        ("cat --since 1h --until 2h", "earlier"),
    ];
    for (args, message) in cases {
        let output = dir.run(args).exits(2, message);
        assert!(!output.stderr.contains("hunter2") && output.stdout.is_empty(), "{output:?}");
        assert!(!dir.path("state").exists(), "{args}");
    }
}

#[test]
fn inspecting_where_there_is_no_state_says_so_and_makes_none() {
    let dir = Workdir::new();
    for verb in ["cat", "offsets", "status", "verify", "repair"] {
        dir.run(verb).exits(1, "no fishweir state");
    }
    assert!(!dir.path("state").exists());
}
