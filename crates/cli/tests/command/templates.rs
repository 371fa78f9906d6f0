//! Files that a template names.

use std::fs;

use fishweir_test_support::eventually;
use rustix::process::Signal;

use crate::workdir::{Output, Running, Workdir};

const SOURCE: &str = "[[source]]\npaths = 'logs'\nparser = 'logfmt'\n";

fn configure(dir: &Workdir, name: &str, destination: &str) {
    dir.append(name, format!("{SOURCE}[[destination]]\n{destination}\n"));
}

fn count_entries(dir: &Workdir, folder: &str) -> usize {
    fs::read_dir(dir.path(folder)).map_or(0, Iterator::count)
}

#[test]
fn five_thousand_files_hold_each_line_once_through_kills_with_few_descriptors() {
    const FILES: usize = 5000;
    let dir = Workdir::new();
    configure(&dir, "many.toml", "url = 'file:out/{key}.log'");
    dir.append("limited.sh", "ulimit -n 256 && exec \"$FISHWEIR\" \"$@\"\n");
    let limited = |args: &str| {
        let mut command = dir.command_for("sh", &format!("limited.sh {args} --config many.toml"));
        command.env("FISHWEIR", env!("CARGO_BIN_EXE_fishweir"));
        command
    };
    let line = |key, round| format!("key={key} round={round}\n");
    for round in 0..4 {
        dir.append("logs/app.log", String::from_iter((0..FILES).map(|key| line(key, round))));
        let running = Running(limited("run -q").spawn().unwrap());
        // Files are written in the order of their names, so each kill comes later in its group.
        let watched = dir.path(format!("out/{}.log", 1500 + 1000 * round));
        eventually(|| fs::read_to_string(&watched).is_ok_and(|it| it.contains(&format!("round={round}"))));
        running.signal(Signal::KILL);
    }
    Output::of(&mut limited("ingest")).exits(0, "");

    assert_eq!(count_entries(&dir, "out"), FILES);
    for key in 0..FILES {
        assert_eq!(dir.read(&format!("out/{key}.log")), String::from_iter((0..4).map(|it| line(key, it))));
    }
}

#[test]
fn a_template_in_a_watched_folder_is_not_read_and_hides_no_other_log() {
    let dir = Workdir::new();
    configure(&dir, "watch.toml", "url = 'file:logs/{key}.log'");
    dir.append("logs/app.log", "key=a\nkey=app\n");
    let mut running = Running(dir.command("run -q --config watch.toml").spawn().unwrap());
    eventually(|| dir.path("logs/a.log").exists());
    dir.append("logs/new.log", "key=b\n");
    eventually(|| dir.path("logs/b.log").exists());
    running.signal(Signal::TERM);
    running.wait();
    dir.append("logs/app.log", "key=a n=2\n");
    dir.ok("ingest --config watch.toml");

    let texts = ["a", "b", "app"].map(|key| dir.read(&format!("logs/{key}.log")));
    assert_eq!(texts, ["key=a\nkey=a n=2\n", "key=b\n", "key=a\nkey=app\nkey=a n=2\n"]);
    assert_eq!((count_entries(&dir, "logs"), dir.json("status --json")[0]["read"].as_u64()), (5, Some(4)));
    let plan = dir.ok("check --config watch.toml");
    assert!(plan.contains("new.log") && !plan.contains("b.log"), "{plan}");
}

#[test]
fn a_file_that_gets_no_more_events_is_rolled_and_compressed() {
    let dir = Workdir::new();
    configure(&dir, "roll.toml", "url = 'file:out/{key}.log'\nroll_every = '1s'\ncompress = 'zstd'");
    dir.append("logs/app.log", "key=a\n");
    let _running = Running(dir.command("run -q --config roll.toml").spawn().unwrap());
    let paths = || fs::read_dir(dir.path("out")).into_iter().flatten().map(|entry| entry.unwrap().path());
    eventually(|| paths().map(|path| path.extension() == Some("zst".as_ref())).eq([true]));
    assert_eq!(zstd::decode_all(fs::File::open(paths().next().unwrap()).unwrap()).unwrap(), b"key=a\n");
}

#[test]
fn a_lone_line_does_not_wait_for_the_commit_interval() {
    for others in ["", "[[destination]]\nurl = 'store'"] {
        let dir = Workdir::new();
        dir.append("slow.toml", "commit_interval = '1d'\n");
        configure(&dir, "slow.toml", &format!("url = 'file:out/{{key}}.log'\n{others}"));
        let _running = dir.start("run --config slow.toml");
        eventually(|| dir.read("stderr").contains("following"));
        dir.append("logs/app.log", "key=a\n");
        eventually(|| fs::read_to_string(dir.path("out/a.log")).is_ok_and(|text| text == "key=a\n"));
    }
}

#[test]
fn only_the_url_is_a_template() {
    let dir = Workdir::new();
    configure(&dir, "{site}%Y/two.toml", "url = 'file:{key}.log'\n[[destination]]\nurl = \"file:{'{'}all}\"");
    dir.run("ingest --config {site}%Y/two.toml").exits(2, "closes nothing");
    configure(&dir, "{site}%Y/fine.toml", "url = 'file:{key}.log'\n[[destination]]\nurl = 'file:all.log'");
    dir.append("{site}%Y/logs/app.log", "key=../a\n");
    dir.ok("ingest --config {site}%Y/fine.toml");
    assert_eq!(["{site}%Y/%2E.%2Fa.log", "{site}%Y/all.log"].map(|it| dir.read(it)), ["key=../a\n"; 2]);
}

#[test]
fn another_tools_spelling_is_refused_with_a_hint() {
    let dir = Workdir::new();
    dir.append("logs/app.log", "line\n");
    for (url, hint) in [
        ("file:out/{{host}}.log", "write a value as {host}"),
        ("file:out/${host}.log", "write {host}"),
        ("file:out/%Y.log", "{time:%Y-%m-%d}"),
        ("file:out/{host}/", "name a file"),
        ("file:out/{host}/../x", "/../"),
        ("clickhouse://127.0.0.1/logs_{host}", "takes no template"),
        ("hec://127.0.0.1/{index}", "takes no template"),
    ] {
        dir.run(&format!("ingest logs --to {url}")).exits(2, hint);
    }
    configure(&dir, "plain.toml", "url = 'file:out.log'\nmax_files = 5");
    dir.run("ingest --config plain.toml").exits(2, "plain.toml:6: max_files: it is only for a path with a");
    assert!(!dir.path("out").exists() && !dir.path("state").exists());
    dir.ok("ingest logs --to file:out/{index}.log");
    assert_eq!(dir.read("out/main.log"), "line\n");
}

#[test]
#[cfg(feature = "kafka")]
fn a_template_names_each_events_kafka_topic() {
    let (dir, cluster) = (Workdir::new(), rdkafka::mocking::MockCluster::new(1).unwrap());
    ["logs-a", "logs-b"].iter().for_each(|topic| cluster.create_topic(topic, 1, 1).unwrap());
    let url = format!("kafka://{}/logs-", cluster.bootstrap_servers());
    dir.append("logs/app.log", "key=a n=1\nkey=b n=2\nkey=a n=3\n");
    dir.ok(&format!("ingest logs --parser logfmt --to {url}{{key}}"));
    let topics = ["a", "b"].map(|key| dir.ok(&format!("ingest {url}{key} --to - --state {key}")));
    assert_eq!(topics, ["key=a n=1\nkey=a n=3\n", "key=b n=2\n"]);
    dir.run(&format!("ingest logs --to {url}${{key}}")).exits(2, "no $ before it");
}
