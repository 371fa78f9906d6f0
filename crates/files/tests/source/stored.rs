//! `tests/golden/vN.txt` is what `history` stores with format N. It never changes: a new format gets a new
//! file.

use std::ffi::OsString;
use std::fmt::Write as _;
use std::io::{self, Write as _};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fishweir_event::source::{Mode, Start};
use fishweir_event::{Checkpoint, Decoding, Source, StreamId};
use fishweir_files::Files;
use fishweir_files::volume::{Handle, Kind, Local, Volume};
use fishweir_offsets::{Row, Status};
use fishweir_seekstate::{Located, Stat};
use parking_lot::Mutex;

use crate::log_folder::LogFolder;

const THEN_NS: i64 = 1_798_625_702_123_456_789;

/// Shows a folder as the root, with the same inodes and times in every run.
#[derive(Clone)]
struct Deterministic {
    root: PathBuf,
    inodes: Arc<Mutex<Vec<u64>>>,
}

impl Deterministic {
    fn real(&self, path: &Path) -> PathBuf {
        self.root.join(path.strip_prefix("/").unwrap())
    }

    fn fixed(&self, Stat { size, inode, .. }: Stat) -> Stat {
        let mut inodes = self.inodes.lock();
        if !inodes.contains(&inode) {
            inodes.push(inode);
        }
        let inode = 1 + inodes.iter().position(|known| *known == inode).unwrap() as u64;
        Stat { size, modified_ns: THEN_NS, changed_ns: THEN_NS + 1, born_ns: THEN_NS - 1, device: 7, inode }
    }
}

impl Volume for Deterministic {
    fn node(&self) -> &str {
        "local"
    }
    fn host(&self) -> &str {
        "web1"
    }
    fn list(&mut self, folder: &Path) -> io::Result<Vec<(OsString, Kind)>> {
        Local::default().list(&self.real(folder))
    }
    fn stat(&mut self, path: &Path) -> io::Result<(Kind, Stat)> {
        let (kind, stat) = Local::default().stat(&self.real(path))?;
        Ok((kind, if kind == Kind::File { self.fixed(stat) } else { stat }))
    }
    fn real_path(&mut self, path: &Path) -> io::Result<PathBuf> {
        self.stat(path).map(|_| path.into())
    }
    fn open(&mut self, path: &Path) -> io::Result<Box<dyn Handle>> {
        Ok(Box::new(Open(Local::default().open(&self.real(path))?, self.clone())))
    }
    fn max_open(&self) -> usize {
        64
    }
}

struct Open(Box<dyn Handle>, Deterministic);

impl Handle for Open {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(offset, buffer)
    }
    fn stat(&mut self) -> io::Result<Located> {
        self.0.stat().map(|located| Located { stat: self.1.fixed(located.stat), ..located })
    }
}

/// Its bytes do not depend on the compressor's version.
fn stored_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Leaves streams that between them use each part of a record.
fn history(logs: &mut LogFolder, files: impl Fn() -> Files) {
    logs.append_bytes("logs/app.log.2.gz", &stored_gzip(b"skipped\n"));
    logs.append("logs/app.log", 2000);
    logs.append("logs/copied.log", 3);
    logs.append("logs/gone.log", 2);
    logs.append_text("logs/gone.log", &format!("2026-12-30T10:15:02Z {}\n", "long ".repeat(80)));
    logs.ingest_with(files());

    logs.rename("logs/app.log", "logs/app-1.log");
    logs.copy("logs/copied.log", "logs/copied.log.1");
    let lines = logs.lines(10);
    logs.append_bytes("logs/app.log.1.gz", stored_gzip(&lines).split_last_chunk::<4>().unwrap().0);
    logs.append("logs/app.log", 1);
    logs.remove("logs/gone.log");
    logs.ingest_with(files());
}

/// Takes `logs` through the history, and returns what reads on from there.
fn after_history(logs: &mut LogFolder) -> impl Fn() -> Files + use<> {
    logs.fixed_wall_ns = Some(THEN_NS + 60_000_000_000);
    let volume = Deterministic { root: logs.root.clone(), inodes: Arc::default() };
    let files = move || {
        let files = Files::on_volume(volume.clone(), "/logs/app.log").pattern("/logs/{copied,gone}.log");
        files.decoding(Decoding { time_zone: Some("UTC".into()), ..Decoding::default() })
    };
    history(logs, &files);
    files
}

fn read_on(mut logs: LogFolder, files: Files) {
    for name in ["logs/app.log", "logs/app-1.log", "logs/copied.log"] {
        logs.append(name, 2);
    }
    logs.ingest_with(files);
    logs.check();
}

#[test]
fn format_one_is_still_read() {
    let mut logs = LogFolder::new();
    let files = after_history(&mut logs);
    let rows = logs.rows();
    (logs.checkpoints, logs.cursors) = Default::default();
    for (name, bytes) in include_str!("../golden/v1.txt").lines().filter_map(|line| line.split_once(':')) {
        let state = bytes.split_whitespace().map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect();
        let (id, file) = name.split_once(' ').unwrap();
        let Ok(stream) = u64::from_str_radix(id, 16).map(StreamId) else {
            logs.cursors.insert(name.into(), state);
            continue;
        };
        let row = rows.iter().find(|row| *row.file == *file).unwrap().clone();
        logs.checkpoints.insert(stream, Checkpoint { stream, range: row.offset..row.offset, row, state });
    }
    assert_eq!(logs.checkpoints.len(), rows.len());
    read_on(logs, files());
}

#[test]
fn a_line_that_was_cut_under_format_one_is_completed_and_its_tail_is_no_event() {
    for head in ["half".to_owned(), "long ".repeat(200)] {
        let mut logs = LogFolder::new();
        logs.append_bytes("app.log", format!("first\n{head}").as_bytes());
        logs.fixed_wall_ns = Some(fishweir_event::Timestamp::now().as_nanos());
        logs.ingest("app.log");
        for Checkpoint { state, .. } in logs.checkpoints.values_mut() {
            // Format 1 lacks the history, which here is a time and three zeros.
            state.truncate(state.len() - 8);
            // It lacks the fragment before that too: its presence, its offset, and its state with a length.
            let is_fragment = |at: &usize| state[*at..].starts_with(&[1, 6, (state.len() - at - 3) as u8]);
            state.truncate((0..state.len() - 2).rfind(is_fragment).unwrap());
            state[0] = 1;
        }
        logs.ingest("app.log");
        logs.append_bytes("app.log", b" and the rest\nlast\n");
        logs.ingest("app.log");
        assert_eq!(logs.read, ["first", &head, &format!("{head} and the rest"), "last"]);
    }
}

#[test]
fn format_two_is_written_and_read() {
    let mut logs = LogFolder::new();
    // Made first, it cannot get the inode of a file that the history deletes.
    logs.append_bytes("later", b"no newline");
    let files = after_history(&mut logs);
    logs.rename("later", "logs/app.log.3");
    logs.written.push("no newline".into());
    logs.ingest_with(files());

    let streams = logs.checkpoints.values().map(|it| (format!("{} {}", it.stream, it.row.file), &it.state));
    let mut stored = String::new();
    for (name, bytes) in streams.chain(logs.cursors.iter().map(|(key, value)| (key.clone(), value))) {
        write!(stored, "{name}:").unwrap();
        bytes.iter().for_each(|byte| write!(stored, " {byte:02x}").unwrap());
        stored.push('\n');
    }
    assert!(stored == include_str!("../golden/v2.txt"), "it now stores:\n{stored}");
    read_on(logs, files());
}

#[test]
fn a_stream_or_a_known_log_of_a_later_format_is_refused_and_not_read_again() {
    let [mut stream, mut log] = [(); 2].map(|()| Start::new(Mode::ToEnd, std::task::Waker::noop().clone()));
    let row = Row::new("local", "app", "/logs/app.log", Status::InProgress, 0);
    stream.checkpoints.push(Checkpoint { stream: StreamId(1), range: 0..0, row, state: vec![3, 0] });
    log.cursors.push(("log /logs/app.log".into(), vec![3, 0]));
    for start in [stream, log] {
        let fault = Files::new("/logs").open(start).unwrap_err();
        assert!(fault.to_string().contains("a later version of fishweir"), "{fault}");
    }
}
