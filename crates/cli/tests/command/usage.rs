use crate::site::Site;

#[test]
fn wrong_usage_exits_2_before_any_state_is_made() {
    let site = Site::new();
    site.append("typo.toml", "[[source]]\npaths = ['logs']\nexlude = ['a']\n");
    let cases = [
        ("ingest", "nothing to read"),
        ("run", "nothing to read"),
        ("ingest gopher://me:hunter2@host/a", "no gopher:// source"),
        ("ingest logs --to gopher://me:hunter2@host", "--to: this build of fishweir has no gopher://"),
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
    for (words, message) in cases {
        let ran = site.run(words).ends(2, message);
        assert!(!ran.err.contains("hunter2") && ran.out.is_empty(), "{ran:?}");
        assert!(!site.path("state").exists(), "{words}");
    }
}

#[test]
fn inspecting_where_there_is_no_state_says_so_and_makes_none() {
    let site = Site::new();
    for verb in ["cat", "offsets", "status", "verify", "repair"] {
        site.run(verb).ends(1, "no fishweir state");
    }
    assert!(!site.path("state").exists());
}
