//! `tests/golden/vN` is a state folder, its logs and its output, as [`make`] left them with format N. Once
//! released it never changes: a new format gets a new folder, which this command writes.
//!
//! ```text
//! FISHWEIR_NEW_GOLDEN=v3 cargo test -p fishweir --test golden made_today
//! ```

#![expect(clippy::unwrap_used, reason = "a test's set-up may fail as the test does")]

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, SystemTime};

use fishweir::entities::{Action, FeedKey, Overrides, Priority, State};
use fishweir::offsets::{Holder, Status};
use fishweir::source::{Flow, Start, Turn};
use fishweir::store::{Filter, Read, StateReader, StoreReader, verify};
use fishweir::{
    Batch, Builder, Fault, FaultKind, Feeds, FileSink, Files, Format, Labels, NoticeKind, Pipeline,
    SafeguardStatus, Sink, Source, Timestamp, sink,
};
use flate2::write::GzEncoder;

/// A state folder holds absolute paths, so it can be resumed only where it was made.
const ROOT: &str = "/tmp/fishweir-golden";
const LINES: usize = 40;

/// Has [`ROOT`] to itself, by a lock on the folder above it.
struct Site(#[expect(dead_code, reason = "it holds the lock")] File);

impl Site {
    fn new() -> Self {
        let lock = File::open(Path::new(ROOT).parent().unwrap()).unwrap();
        lock.lock().unwrap();
        let _ = fs::remove_dir_all(ROOT);
        fs::create_dir(ROOT).unwrap();
        Self(lock)
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(ROOT);
    }
}

fn at(name: &str) -> PathBuf {
    Path::new(ROOT).join(name)
}

fn golden(version: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden").join(version)
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy(&entry.path(), &to.join(entry.file_name()));
        } else if !["lock", "state.db-shm"].map(Into::into).contains(&entry.file_name()) {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

fn files() -> Files {
    let labels = Labels { host: Some("web1".into()), ..Labels::default() };
    let input = |name| Files::new(at("logs").join(name)).named(name).labels(labels.clone());
    let mut files = input("app.log").pattern(at("logs/wtmp"));
    assert!(files.merge(Box::new(input("db.log.1.gz"))));
    files
}

/// Ends each input after so many events, which leaves its file part-read.
struct Rationed(Files, [usize; 2]);

impl Source for Rationed {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn inputs(&self) -> Vec<String> {
        self.0.inputs()
    }

    fn open(&mut self, start: Start) -> Result<(), Fault> {
        self.0.open(start)
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        let left = &mut self.1[turn.input];
        let mut rationed = Turn::new(turn.now, turn.batch, turn.changes);
        (rationed.input, rationed.allowance.events) = (turn.input, turn.allowance.events.min(*left));
        let flow = self.0.poll(rationed)?;
        *left -= turn.batch.len();
        Ok(if *left == 0 { Flow::Done } else { flow })
    }
}

fn pipeline(source: impl Source, remote: impl Sink) -> Builder {
    let output = FileSink::new(at("out.log"), Format::Raw);
    Pipeline::builder(at("state")).source(source).store().sink(output).named_sink("remote", remote)
}

/// Reads 15 lines of a log and 10 of an archive. `remote` rejects one of the first 5 of each, and the others
/// are queued for it. The feeds are late, and a command for one of them waits.
fn make() {
    let time = Timestamp::from(SystemTime::now() - Duration::from_hours(5));
    let lines = |name| (0..LINES).map(|number| format!("{time} {name}-{number:02}\n")).collect::<String>();
    fs::create_dir(at("logs")).unwrap();
    fs::write(at("logs/app.log"), lines("app")).unwrap();
    fs::write(at("logs/wtmp"), [7, 1, 2, 3, 0, 0, 0, 4].repeat(48)).unwrap();
    let mut archive = GzEncoder::new(File::create(at("logs/db.log.1.gz")).unwrap(), Default::default());
    archive.write_all(lines("db").as_bytes()).unwrap();
    archive.finish().unwrap();

    let choosy = sink::from_fn(|batch| match batch.events().position(|it| it.text().ends_with("app-03")) {
        Some(index) => Err(Fault::rejected_at(index, "it is unwelcome")),
        None => Ok(()),
    });
    pipeline(Rationed(files(), [5, 5]), choosy).run_to_end().unwrap();
    let down = sink::from_fn(|_| Err(Fault::new(FaultKind::Fatal, "it is down")));
    pipeline(Rationed(files(), [10, 5]), down).run_to_end().unwrap_err();
    let urgent = Action::Set(Overrides { priority: Some(Priority::Critical), ..Overrides::default() });
    Feeds::open(at("state")).unwrap().apply([FeedKey::source("main:app")], &urgent).unwrap();
}

/// The lines with these numbers, of the log and then of the archive.
fn expected(app: std::ops::Range<usize>, db: std::ops::Range<usize>) -> Vec<String> {
    app.map(|number| format!("app-{number:02}")).chain(db.map(|number| format!("db-{number:02}"))).collect()
}

/// Without their times, and with each file's lines together but still in the order in which they came.
fn by_file<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut names: Vec<_> = lines.map(|line| line.split_once(' ').unwrap().1.to_owned()).collect();
    names.sort_by_key(|name| name.starts_with("db"));
    names
}

/// Checks that the store and the output hold just these lines, and that each file is one stream.
fn assert_delivered(app: usize, db: usize) {
    let mut reader = StoreReader::open(at("state"), Filter::new().host("web1")).unwrap();
    let (mut batch, mut stored, mut streams) = (Batch::new(), Vec::new(), BTreeSet::new());
    while matches!(reader.read(&mut batch).unwrap(), Read::Events) {
        stored.extend(batch.events().map(|event| event.text().into_owned()));
        streams.extend(batch.events().map(|event| event.id().stream));
    }
    assert_eq!((by_file(stored.iter().map(String::as_str)), streams.len()), (expected(0..app, 0..db), 2));
    assert_eq!(by_file(fs::read_to_string(at("out.log")).unwrap().lines()), expected(0..app, 0..db));
    assert!(verify(at("state")).unwrap().is_sound());
}

/// The archive's and the log's holder, status and count of events.
fn offsets(state: &StateReader) -> Vec<(Holder, Status, u64)> {
    let mut rows = Vec::new();
    let keep = |_, row| {
        rows.push(row);
        Ok::<_, fishweir::store::StateError>(())
    };
    state.offsets(keep).unwrap();
    rows.sort_by(|a, b| b.file.cmp(&a.file));
    rows.iter().filter(|row| row.records > 0).map(|row| (row.holder, row.status, row.records)).collect()
}

fn inspect() {
    assert_delivered(15, 10);
    let state = StateReader::open(at("state")).unwrap();
    assert_eq!(
        offsets(&state),
        [(Holder::Archive, Status::InProgress, 10), (Holder::Plain, Status::InProgress, 15)]
    );
    let remote = state.ledger().unwrap().destinations["remote"];
    assert_eq!((remote.delivered, remote.dropped, remote.queued()), (9, 1, 15));
    let dead = fs::read_to_string(at("state/dead-letters/remote.jsonl")).unwrap();
    assert!(dead.contains("app-03") && dead.ends_with("\"rejected\":\"it is unwelcome\"}\n"), "{dead}");
    let kinds: Vec<_> = state.notices(100).unwrap().iter().map(|it| it.notice.kind).collect();
    assert!([NoticeKind::Feed, NoticeKind::Skipped, NoticeKind::Failed].iter().all(|it| kinds.contains(it)));
    assert_eq!(SafeguardStatus::read(&state).unwrap().unwrap().inputs.len(), 2);

    let feed = Feeds::open(at("state")).unwrap().show(&FeedKey::source("main:app")).unwrap();
    assert_eq!((feed.row.events, feed.overrides.priority), (15, Some(Priority::Critical)));
    assert_eq!(feed.changes[0].to, State::Red);
}

fn resume() {
    let (sender, received) = mpsc::channel();
    let remote = sink::from_fn(move |batch| {
        Ok(batch.events().try_for_each(|event| sender.send(event.text().into_owned()))?)
    });
    let report = pipeline(files(), remote).run_to_end().unwrap();
    assert!(!report.has_failures(), "{:?}", report.notices);
    let received: Vec<_> = received.try_iter().collect();
    assert_eq!(by_file(received.iter().map(String::as_str)), expected(5..LINES, 5..LINES));
    assert_delivered(LINES, LINES);

    let state = StateReader::open(at("state")).unwrap();
    assert_eq!(
        offsets(&state),
        [(Holder::Archive, Status::Complete, 40), (Holder::Plain, Status::InProgress, 40)]
    );
    let totals = state.ledger().unwrap().totals();
    assert_eq!((totals.read, totals.queued, totals.lost_bytes), (80, 0, 0));
    let feed = Feeds::open(at("state")).unwrap().show(&FeedKey::source("main:app")).unwrap();
    assert_eq!((feed.row.events, feed.row.priority), (40, Priority::Critical));
}

#[test]
fn a_folder_of_each_format_is_inspected_and_resumed_with_no_loss_or_repeat() {
    for version in ["v1", "v2"] {
        let _site = Site::new();
        copy(&golden(version), Path::new(ROOT));
        inspect();
        resume();
    }
}

#[test]
fn a_file_destination_understands_its_mark_of_format_one() {
    let _site = Site::new();
    copy(&golden("v1"), Path::new(ROOT));
    fs::write(at("out.log"), "not what the mark describes\n").unwrap();
    let report = pipeline(files(), sink::from_fn(|_| Ok(()))).run_to_end().unwrap();
    assert!(report.notices.iter().any(|it| it.subject.ends_with("out.log")), "{:?}", report.notices);
}

#[test]
fn a_folder_made_today_is_like_the_golden_one() {
    let _site = Site::new();
    make();
    if let Ok(version) = std::env::var("FISHWEIR_NEW_GOLDEN") {
        assert!(!golden(&version).exists(), "a golden folder is never overwritten");
        copy(Path::new(ROOT), &golden(&version));
    }
    inspect();
    resume();
}
