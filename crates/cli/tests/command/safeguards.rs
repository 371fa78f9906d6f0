//! Limits, `notables`, `replay` and `store prune`.

use fishweir_test_support::eventually;

use crate::workdir::{Workdir, lines};

impl Workdir {
    #[track_caller]
    fn status_when_full(&self) -> serde_json::Value {
        let output = self.run("status --json");
        assert_eq!(output.code, Some(1));
        serde_json::from_str(&output.stdout).unwrap()
    }
}

#[test]
fn a_full_store_stops_ingest_with_advice_and_replay_and_prune_then_lose_nothing() {
    let dir = Workdir::new();
    dir.append("logs/app.log", lines(0..150));
    dir.run("ingest logs --queue-limit 100events").exits(1, "raise the queue limit");
    let queue = &dir.status_when_full()["safeguards"]["queue"];
    assert_eq!((&queue["state"], &queue["stored_events"]), (&"full".into(), &100.into()));
    assert_eq!(
        dir.json("notables --json").iter().filter(|it| it["kind"] == "safeguard").count(),
        2,
        "a warning, and that it is full"
    );

    dir.ok("replay --to file:out.log");
    dir.run("store prune").exits(2, "say what to delete");
    dir.run("store prune --max-size 0").exits(0, "Removed 100 events");
    assert_eq!(dir.json("status --json")[0]["safeguards"]["queue"]["state"], "normal");
    dir.ok("ingest logs --queue-limit 100events");
    dir.ok("replay --to file:out.log");
    assert_eq!(dir.read("out.log"), lines(0..150));
    assert_eq!(dir.ok("replay --to - --grep request=149"), lines(149..150));
    dir.run("replay --to store").exits(2, "in the store already");
}

#[test]
fn pruning_beside_a_running_pipeline_lets_it_resume() {
    let dir = Workdir::new();
    dir.append("logs/app.log", lines(0..100));
    let _running = dir.start("run logs --queue-limit 160events");
    dir.wait_stored(&lines(0..100));
    dir.append("logs/app.log", lines(100..200));
    dir.wait_stored(&lines(0..160));
    eventually(|| dir.run("status").code == Some(1));
    eventually(|| dir.status_when_full()["safeguards"]["governor"]["sources"][0]["held"] == true);
    dir.run("store prune --max-size 0").exits(0, "Removed 100 events");
    dir.wait_stored(&lines(100..200));
}

#[test]
fn the_limit_flag_takes_a_slow_rate_and_yields_to_a_source_with_its_own() {
    let dir = Workdir::new();
    dir.append("own.log", lines(0..50));
    dir.append("other.log", lines(100..150));
    dir.append(
        "c.toml",
        "[governor]\naction = 'drop'\n[[source]]\nname = 'a'\npaths = 'own.log'\nlimit = '3/day'\n",
    );
    dir.run("ingest other.log --limit 10/week").exits(2, "10/min");
    dir.run("ingest other.log --config c.toml --limit 10/day");
    let stored = dir.ok("cat");
    assert!(stored.contains(&lines(0..3)) && stored.contains(&lines(100..110)), "{stored}");
    assert_eq!(stored.lines().count(), 13);
}

#[test]
fn the_totals_balance_with_a_rule_a_dropping_limit_and_several_destinations() {
    let dir = Workdir::new();
    dir.append("logs/app.log", lines(0..5000));
    dir.append(
        "c.toml",
        "[[source]]\nname = 'a'\npaths = 'logs'\nlimit = '100/s'\naction = 'drop'\ndrop = '=7'\n",
    );
    dir.run("ingest -c c.toml --to store --to file:a.log --to file:b.log").exits(0, "dropping the excess");
    let status = &dir.json("status --json")[0];
    let [read, delivered, queued, dropped, filtered] =
        ["read", "delivered", "queued", "dropped", "filtered"].map(|key| status[key].as_u64().unwrap());
    assert_eq!((read, delivered + dropped + filtered, queued, filtered), (5000, 5000, 0, 111));
    assert!(dropped > 0 && dir.read("b.log").lines().count() as u64 == delivered);
}

#[test]
fn a_noisy_file_is_held_alone_and_named_and_a_restart_without_the_limit_reads_the_rest() {
    let dir = Workdir::new();
    let source = "[[source]]\nname = 'pods'\npaths = 'logs/*.log'\n";
    dir.append("c.toml", format!("{source}limit = '100/s'\nlimit_by = 'source'"));
    dir.append("logs/noisy.log", lines(0..100_000));
    let running = dir.start("run -c c.toml");
    eventually(|| dir.run("notables").stdout.contains("noisy.log\" is held to its limit of 100 events/s"));
    for pod in 0..20 {
        dir.append(format!("logs/{pod}.log"), format!("quiet {pod}\n").repeat(90));
    }
    eventually(|| dir.ok("cat --grep quiet").lines().count() == 1800);
    eventually(|| dir.ok("status").contains("100 events/s for each source"));
    drop(running);
    assert!(dir.ok("cat").lines().count() < 100_000);
    dir.append("free.toml", source);
    dir.ok("ingest -c free.toml");
    assert_eq!(dir.ok("cat --grep request="), lines(0..100_000));
}

#[test]
fn dropping_spares_a_quiet_file_with_a_key_and_without() {
    for key in ["", "limit_by = 'source'"] {
        let dir = Workdir::new();
        dir.append(
            "c.toml",
            format!("[[source]]\nname = 'a'\npaths = 'logs'\nlimit = 1000\naction = 'drop'\n{key}"),
        );
        (0..3).for_each(|pod| dir.append(format!("logs/{pod}.log"), lines(pod * 20_000..(pod + 1) * 20_000)));
        dir.append("logs/quiet.log", "quiet\n".repeat(100));
        dir.run("ingest -c c.toml");
        assert_eq!(dir.ok("cat --grep quiet").lines().count(), 100);
        let dropped = dir.json("status --json")[0]["dropped"].as_u64().unwrap();
        assert!(dropped > 0 && dropped + dir.ok("cat").lines().count() as u64 == 60_100);
    }
}

#[test]
fn a_bad_safeguard_setting_is_named_with_its_line() {
    for (text, message) in [
        ("[governor]\naction = 'wait'\nwindow = '1ms'", "c.toml:3: window"),
        ("[queue]\nlimit = 5000", "c.toml:2: limit"),
        ("[queue]\nwhen_full = 'drop'", "drop_newest or drop_oldest"),
        ("[[source]]\npaths = 'logs'\nlimit = '5/s'", "needs a name"),
        ("[[source]]\npaths = 'logs'\nlimit_by = 'source'", "c.toml:3: limit_by: it needs a limit"),
        ("[[source]]\npaths = 'logs'\nlimit = 5\nlimit_by = 'time'", "c.toml:4: limit_by: expected host"),
        ("[[source]]\npaths = 'logs'\nlimit = 5\nlimit_by = '{host}'", "c.toml:4: limit_by"),
        ("[[destination]]\nurl = '-'\ntransfer_cache = { limit = 0 }", "c.toml:3: limit"),
    ] {
        let dir = Workdir::new();
        dir.append("c.toml", text);
        dir.run("ingest logs -c c.toml").exits(2, message);
    }
}

#[test]
fn a_limit_by_key_does_not_show_a_value_that_a_rule_removes() {
    let dir = Workdir::new();
    dir.append("app.log", "token=hunter2 n=1\n".repeat(500));
    let source = "name = 'app'\npaths = ['app.log']\nparser = 'logfmt'\nlimit = '10/s'\naction = 'drop'";
    dir.append("f.toml", format!("[[source]]\n{source}\nlimit_by = 'token'\n[[rule]]\nremove = ['token']\n"));
    let said = dir.run("ingest --config f.toml --verbose").stderr + &dir.ok("notables");
    assert!(said.contains("a value of token is over its limit") && !said.contains("hunter2"), "{said}");
}
