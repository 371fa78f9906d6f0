//! Limits, `notables`, `replay` and `store prune`.

use crate::site::{Site, eventually, lines};

impl Site {
    #[track_caller]
    fn status_when_full(&self) -> serde_json::Value {
        let ran = self.run("status --json");
        assert_eq!(ran.code, Some(1));
        serde_json::from_str(&ran.out).unwrap()
    }
}

#[test]
fn a_full_store_stops_ingest_with_advice_and_replay_and_prune_then_lose_nothing() {
    let site = Site::new();
    site.append("logs/app.log", lines(0..150));
    site.run("ingest logs --queue-limit 100events").ends(1, "raise the queue limit");
    let queue = &site.status_when_full()["safeguards"]["queue"];
    assert_eq!((&queue["state"], &queue["stored_events"]), (&"full".into(), &100.into()));
    assert_eq!(
        site.json("notables --json").iter().filter(|it| it["kind"] == "safeguard").count(),
        2,
        "a warning, and that it is full"
    );

    site.ok("replay --to file:out.log");
    site.run("store prune").ends(2, "say what to delete");
    site.run("store prune --max-size 0").ends(0, "Removed 100 events");
    assert_eq!(site.json("status --json")[0]["safeguards"]["queue"]["state"], "normal");
    site.ok("ingest logs --queue-limit 100events");
    site.ok("replay --to file:out.log");
    assert_eq!(site.read("out.log"), lines(0..150));
    assert_eq!(site.ok("replay --to - --grep request=149"), lines(149..150));
    site.run("replay --to store").ends(2, "in the store already");
}

#[test]
fn pruning_beside_a_running_pipeline_lets_it_resume() {
    let site = Site::new();
    site.append("logs/app.log", lines(0..100));
    let _running = site.start("run logs --queue-limit 160events");
    site.wait_stored(&lines(0..100));
    site.append("logs/app.log", lines(100..200));
    site.wait_stored(&lines(0..160));
    eventually(|| site.run("status").code == Some(1));
    eventually(|| site.status_when_full()["safeguards"]["governor"]["sources"][0]["held"] == true);
    site.run("store prune --max-size 0").ends(0, "Removed 100 events");
    site.wait_stored(&lines(100..200));
}

#[test]
fn the_totals_balance_with_a_rule_a_dropping_limit_and_several_destinations() {
    let site = Site::new();
    site.append("logs/app.log", lines(0..5000));
    site.append(
        "c.toml",
        "[[source]]\nname = 'a'\npaths = 'logs'\nlimit = '100/s'\naction = 'drop'\ndrop = '=7'\n",
    );
    site.run("ingest -c c.toml --to store --to file:a.log --to file:b.log").ends(0, "dropping the excess");
    let status = &site.json("status --json")[0];
    let [read, delivered, queued, dropped, filtered] =
        ["read", "delivered", "queued", "dropped", "filtered"].map(|key| status[key].as_u64().unwrap());
    assert_eq!((read, delivered + dropped + filtered, queued, filtered), (5000, 5000, 0, 111));
    assert!(dropped > 0 && site.read("b.log").lines().count() as u64 == delivered);
}

#[test]
fn a_bad_safeguard_setting_is_named_with_its_line() {
    for (text, message) in [
        ("[governor]\naction = 'wait'\nwindow = '1ms'", "c.toml:3: window"),
        ("[queue]\nlimit = 5000", "c.toml:2: limit"),
        ("[queue]\nwhen_full = 'drop'", "drop_newest or drop_oldest"),
        ("[[source]]\npaths = 'logs'\nlimit = '5/s'", "needs a name"),
        ("[[destination]]\nurl = '-'\ntransfer_cache = { limit = 0 }", "c.toml:3: limit"),
    ] {
        let site = Site::new();
        site.append("c.toml", text);
        site.run("ingest logs -c c.toml").ends(2, message);
    }
}
