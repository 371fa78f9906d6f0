//! What each rule has done, in `status` and the metrics.

use serde_json::json;

use crate::console::get;
use crate::workdir::Workdir;

const CONFIG: &str = "
[[source]]
paths = ['app.log']
parser = 'json'

[[rule]]
where = \"token = 'hunter2'\"
drop = true

[[rule]]
name = 'sizes \"in bytes\"'
types = { size = 'integer' }
";

#[test]
fn status_and_the_metrics_have_the_counts_of_every_run_and_no_values() {
    let dir = Workdir::new();
    dir.append("f.toml", CONFIG);
    for _ in 0..2 {
        dir.append("app.log", "{\"token\":\"hunter2\"}\n{\"size\":\"7\"}\n{\"size\":\"large\"}\n");
        dir.run("ingest --config f.toml").exits(0, "Read 3 events");
    }
    let [status] = &dir.json("status --json")[..] else { panic!("not one object") };
    let named = json!({
        "number": 2, "id": "sizes \"in bytes\"", "actions": ["types"], "matched": 4, "dropped": 0, "unconverted": 2,
        "emitted": 0
    });
    assert_eq!(status["read"], 6);
    assert_eq!((&status["filtered"], &status["rules"][1]), (&json!(2), &named));

    let (table, id) = (dir.ok("status"), status["rules"][0]["id"].as_str().unwrap());
    assert!(
        table.lines().any(|line| line.split_whitespace().eq(["1", id, "drop", "2", "2", "0"])),
        "{table}"
    );
    let _console = dir.start("console localhost:0");
    let metrics = get(&dir, "/metrics", "Host: localhost");
    assert!(
        metrics.contains(&format!("\nfishweir_rule_dropped_events_total{{rule=\"{id}\"}} 2\n")),
        "{metrics}"
    );
    assert!(metrics.contains(r#"fishweir_rule_unconverted_values_total{rule="sizes \"in bytes\""} 2"#));
    assert!(![status.to_string(), table, metrics].concat().contains("hunter2"));
}

#[test]
fn a_name_with_dots_needs_no_quotes() {
    let dir = Workdir::new();
    dir.append("app.log", "{\"user\":{\"id\":7},\"http\":{\"status\":\"200\"}}\n");
    let steps = "rename = { user.id = 'uid' }\ntypes.http.status = 'integer'\nset = { geo.city = 'Oslo' }";
    dir.append("f.toml", format!("[[source]]\npaths = 'app.log'\nparser = 'json'\n[[rule]]\n{steps}\n"));
    dir.ok("ingest --config f.toml");
    let expected = json!({ "user": {}, "uid": 7, "http": { "status": 200 }, "geo.city": "Oslo" });
    assert_eq!(dir.json("cat --format json")[0]["fields"], expected);
    dir.append("f.toml", "[[rule]]\nset = { a.b = 1, 'a.b' = 2 }\n");
    dir.run("check --config f.toml").exits(2, "f.toml:9: set: `a.b` is given twice");
}
