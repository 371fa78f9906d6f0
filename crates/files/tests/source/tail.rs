//! The tail, with a cursor that the test keeps.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use fishweir_event::{Notice, Source};
use fishweir_files::volume::{Handle, Kind, Local, Volume};
use fishweir_files::{Cursor, Files, Tail, TailBatch};
use fishweir_seekstate::Stat;

use crate::log_folder::{LogFolder, tick};

const PATIENCE: Duration = Duration::from_mins(2);
const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden/cursor-1");

/// What a user's database holds. It keeps the cursor both ways.
#[derive(Default)]
struct Database {
    lines: Vec<String>,
    notices: Vec<Notice>,
    whole: Option<Vec<u8>>,
    entries: BTreeMap<i64, Vec<u8>>,
}

impl Database {
    fn commit(&mut self, batch: TailBatch<'_>) {
        self.lines.extend(batch.events().map(|event| event.text().into_owned()));
        self.notices.extend_from_slice(batch.notices());
        self.whole = Some(batch.cursor().to_bytes());
        for (key, value) in batch.cursor_changes() {
            match value {
                Some(value) => self.entries.insert(key, value.into()),
                None => self.entries.remove(&key),
            };
        }
    }

    fn cursor(&self) -> Cursor {
        let cursor = self.whole.as_ref().map(|bytes| Cursor::from_bytes(bytes).unwrap()).unwrap_or_default();
        assert_eq!(Cursor::from_entries(self.entries.values().rev()).unwrap(), cursor);
        cursor
    }

    fn read_to_end(&mut self, files: Files) {
        let mut tail = Tail::to_end(files, self.cursor()).unwrap();
        while let Some(batch) = tail.recv().unwrap() {
            self.commit(batch);
        }
        assert!(tail.has_ended());
    }

    fn read_until(&mut self, tail: &mut Tail, lines: usize) {
        while self.lines.len() < lines {
            self.commit(tail.recv_timeout(PATIENCE).unwrap().unwrap());
        }
    }
}

#[test]
fn it_resumes_exactly_after_any_batch_and_through_rotations_while_stopped() {
    for seed in 0..4 {
        let (mut logs, mut database, mut random) =
            (LogFolder::new(), Database::default(), fastrand::Rng::with_seed(seed));
        logs.append("app.log", 40);
        database.read_to_end(Files::new(logs.path("app.log")));
        for _ in 0..8 {
            for _ in 0..random.usize(0..3) {
                logs.append("app.log", random.usize(30..200));
                tick();
                if random.bool() { logs.rotate_and_compress("app.log") } else { logs.rotate("app.log") }
            }
            logs.append("app.log", random.usize(30..200));
            let mut tail =
                Tail::follow(Files::new(logs.path("app.log")), database.cursor()).unwrap().max_events(50);
            for _ in 0..random.usize(0..8) {
                tail.try_recv().unwrap().into_iter().for_each(|batch| database.commit(batch));
            }
            // It is killed with a batch that was not committed.
            tail.try_recv().unwrap();
        }
        database.read_to_end(Files::new(logs.path("app.log")));
        assert_eq!(database.lines, logs.written, "seed {seed}: {:?}", database.notices);
    }
}

#[test]
fn it_starts_at_the_end_that_the_file_has_when_it_opens_and_only_the_first_time() {
    let (mut logs, mut database) = (LogFolder::new(), Database::default());
    logs.append_bytes("app.log", b"history\n");
    let files = |logs: &LogFolder| Files::new(logs.path("app.log")).start_at_end(true);
    let mut tail = Tail::follow(files(&logs), Cursor::default()).unwrap();
    logs.append("app.log", 3);
    database.read_until(&mut tail, 3);
    drop(tail);
    logs.append("app.log", 3);
    database.read_to_end(files(&logs));
    assert_eq!(database.lines, logs.written);
}

#[test]
fn it_waits_only_when_asked_to_and_wakes_for_a_line_or_a_new_path() {
    let (mut logs, mut database) = (LogFolder::new(), Database::default());
    logs.append("a/app.log", 1);
    let mut tail = Tail::follow(Files::new(logs.path("a/app.log")), Cursor::default()).unwrap();
    database.read_until(&mut tail, 1);
    assert!(tail.try_recv().unwrap().is_none());
    assert!(tail.recv_timeout(Duration::from_millis(5)).unwrap().is_none() && !tail.has_ended());

    let paths = tail.paths();
    thread::scope(|scope| {
        scope.spawn(|| database.read_until(&mut tail, 3));
        logs.append("a/app.log", 1);
        logs.append("b/job.log", 1);
        paths.add(logs.path("b")).unwrap();
    });
    logs.read = database.lines;
    logs.check();
}

#[test]
fn a_batch_of_one_event_may_be_larger_than_its_share_of_bytes() {
    let (mut logs, mut database) = (LogFolder::new(), Database::default());
    logs.append("app.log", 2);
    logs.append_text("app.log", &format!("{}\n", "long ".repeat(20_000)));
    logs.append("app.log", 2);
    let mut tail = Tail::to_end(Files::new(logs.path("app.log")), Cursor::default()).unwrap().max_events(1);
    while let Some(batch) = tail.recv().unwrap() {
        assert!(batch.len() <= 1);
        database.commit(batch);
    }
    assert_eq!(database.lines, logs.written);
}

#[test]
fn merged_files_are_all_read() {
    let (mut logs, mut database) = (LogFolder::new(), Database::default());
    logs.append("a.log", 20);
    logs.append("b.log", 20);
    let mut files = Files::new(logs.path("a.log"));
    assert!(files.merge(Box::new(Files::new(logs.path("b.log")))));
    database.read_to_end(files);
    logs.read = database.lines;
    logs.check();
}

/// It runs again in a process of its own, where no other test starts a thread.
#[cfg(target_os = "linux")]
#[test]
fn it_starts_no_thread() {
    const ALONE: &str = "FISHWEIR_TEST_IS_ALONE";
    if std::env::var_os(ALONE).is_none() {
        let mut test = std::process::Command::new(std::env::current_exe().unwrap());
        let output = test.args(["--exact", "tail::it_starts_no_thread"]).env(ALONE, "1").output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        return assert!(printed.contains(" 1 passed"), "{printed}");
    }
    let mut logs = LogFolder::new();
    logs.append("app.log", 60_000);
    logs.compress("app.log");
    let threads = || fs::read_dir("/proc/self/task").unwrap().count();
    let (before, mut read) = (threads(), 0);
    let mut tail = Tail::follow(Files::new(&logs.root), Cursor::default()).unwrap();
    while read < logs.written.len() {
        read += tail.recv_timeout(PATIENCE).unwrap().unwrap().len();
        assert_eq!(threads(), before);
    }
}

#[test]
fn a_line_changes_one_entry_however_many_files_there_are() {
    let (mut logs, mut database) = (LogFolder::new(), Database::default());
    (0..200).for_each(|number| logs.append(&format!("{number}.log"), 30));
    database.read_to_end(Files::new(&logs.root));
    let most_bytes = 250 + 2 * logs.path("199.log").as_os_str().len();
    let largest = database.entries.values().map(Vec::len).max().unwrap();
    assert!(largest <= most_bytes, "{largest} > {most_bytes}");

    let mut tail = Tail::follow(Files::new(&logs.root), database.cursor()).unwrap();
    logs.append("7.log", 1);
    let batch = tail.recv_timeout(PATIENCE).unwrap().unwrap();
    assert_eq!((batch.len(), batch.cursor_changes().len(), batch.cursor().offsets().len()), (1, 1, 200));
}

#[test]
fn a_cursor_goes_through_serde_and_any_damage_is_refused() {
    let (mut logs, mut database) = (LogFolder::new(), Database::default());
    logs.append("app.log", 3);
    database.read_to_end(Files::new(&logs.root));
    let (cursor, bytes) = (database.cursor(), database.cursor().to_bytes());
    let json = serde_json::to_value(&cursor).unwrap();
    assert!(json.is_string());
    assert_eq!(serde_json::from_value::<Cursor>(json).unwrap(), cursor);
    let binary = fishweir_event::codec::encode(&cursor).unwrap();
    assert_eq!(fishweir_event::codec::decode::<Cursor>(&binary).unwrap(), cursor);

    let refusal = |bytes: &[u8]| Cursor::from_bytes(bytes).unwrap_err().kind();
    for at in 0..bytes.len() {
        assert_eq!(refusal(&bytes[..at]), ErrorKind::InvalidData);
        let mut changed = bytes.clone();
        changed[at] ^= 0x10;
        let is_version = at == "fishweir tail".len();
        assert_eq!(
            refusal(&changed),
            if is_version { ErrorKind::Unsupported } else { ErrorKind::InvalidData }
        );
    }
    assert_eq!(refusal(&[&bytes[..], &[0]].concat()), ErrorKind::InvalidData);
    assert!(Cursor::from_entries(database.entries.values().chain(database.entries.values())).is_err());
}

#[test]
fn wrong_settings_and_another_machines_cursor_are_refused() {
    let refusal = |files, cursor| Tail::follow(files, cursor).unwrap_err();
    assert_eq!(refusal(Files::new("/logs/["), Cursor::default()).kind(), ErrorKind::InvalidInput);
    let golden = Cursor::from_bytes(fs::read(GOLDEN).unwrap()).unwrap();
    let message = refusal(Files::default(), golden).to_string();
    assert_eq!(message, "the cursor is for the files of golden, not of local");
}

/// A folder that is seen as the root, so that saved paths are the same on every machine.
struct Rooted(PathBuf, Local);

impl Rooted {
    fn files(logs: &LogFolder) -> Files {
        Files::on_volume(Self(logs.root.clone(), Local::default()), "/*.log").start_at_end(true)
    }

    fn path(&self, path: &Path) -> PathBuf {
        self.0.join(path.strip_prefix("/").unwrap())
    }
}

impl Volume for Rooted {
    fn node(&self) -> &str {
        "golden"
    }
    fn host(&self) -> &str {
        "web1"
    }
    fn list(&mut self, folder: &Path) -> io::Result<Vec<(OsString, Kind)>> {
        self.1.list(&self.path(folder))
    }
    fn stat(&mut self, path: &Path) -> io::Result<(Kind, Stat)> {
        self.1.stat(&self.path(path))
    }
    fn real_path(&mut self, path: &Path) -> io::Result<PathBuf> {
        Ok(path.into())
    }
    fn open(&mut self, path: &Path) -> io::Result<Box<dyn Handle>> {
        self.1.open(&self.path(path))
    }
    fn max_open(&self) -> usize {
        8
    }
}

/// The files that the golden cursor has read.
fn golden_logs() -> LogFolder {
    let mut logs = LogFolder::new();
    logs.append("app.log", 200);
    logs.open("empty.log");
    logs.written.clear();
    logs
}

#[test]
fn the_golden_cursor_resumes() {
    let (mut logs, golden) = (golden_logs(), fs::read(GOLDEN).unwrap());
    let cursor = Cursor::from_bytes(&golden).unwrap();
    assert_eq!(cursor.to_bytes(), golden);
    let offsets: Vec<_> = cursor.offsets().iter().map(|row| (row.file.to_string(), row.offset)).collect();
    assert_eq!(offsets, [("/app.log".to_owned(), logs.bytes("app.log").len() as u64)]);

    logs.append("app.log", 10);
    logs.rotate_and_compress("app.log");
    logs.append("app.log", 10);
    let entries = cursor.entries().map(|(key, value)| (key, value.into())).collect();
    let mut database = Database { whole: Some(golden), entries, ..Database::default() };
    database.read_to_end(Rooted::files(&logs));
    assert_eq!(database.lines, logs.written, "{:?}", database.notices);
}

/// Run it for a new version of the format, with a new name in `GOLDEN`. Keep the released copies under test.
#[test]
#[ignore = "it writes the golden cursor"]
fn write_the_golden_cursor() {
    let mut database = Database::default();
    database.read_to_end(Rooted::files(&golden_logs()));
    fs::write(GOLDEN, database.whole.unwrap()).unwrap();
}
