//! A folder of logs, and a stand-in for the engine that runs on virtual time.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, SystemTime};

use fishweir_event::source::{Allowance, Flow, Mode, Rewind, Start, Turn};
use fishweir_event::{
    Batch, Changes, Checkpoint, EventId, Flags, Metadata, Notice, NoticeKind, Now, Source, StreamId,
    Timestamp,
};
use fishweir_files::Files;
use fishweir_files::volume::{Handle, Hints, Kind, Local, Volume};
use fishweir_offsets::{Holder, Row, Status};
use fishweir_seekstate::{Located, Stat};
use parking_lot::Mutex;

/// The local file system with no notifications, few descriptors, and files that can be made unreadable.
#[derive(Clone, Default)]
pub(crate) struct FaultyVolume(Arc<Mutex<FaultState>>);

#[derive(Default)]
pub(crate) struct FaultState {
    pub(crate) forbidden: HashSet<PathBuf>,
    pub(crate) max_open: Option<usize>,
    pub(crate) opens: usize,
    pub(crate) lists: usize,
    pub(crate) read_bytes: usize,
    /// Whether it claims to report changes, which the test then reports to `hints`.
    pub(crate) is_watched: bool,
    pub(crate) hints: Option<Hints>,
    /// Whether no writer can be seen, as with another user's files.
    pub(crate) hides_writers: bool,
    /// What happens just after the next `stat` of a path.
    pub(crate) race: Option<(PathBuf, Box<dyn FnOnce() + Send>)>,
    /// The next read from this offset fails.
    pub(crate) failing_offset: Option<u64>,
    local: Local,
}

impl FaultyVolume {
    pub(crate) fn lock(&self) -> parking_lot::MutexGuard<'_, FaultState> {
        self.0.lock()
    }
}

impl Volume for FaultyVolume {
    fn node(&self) -> &str {
        "local"
    }
    fn host(&self) -> &str {
        "web1"
    }
    fn list(&mut self, folder: &Path) -> io::Result<Vec<(OsString, Kind)>> {
        self.lock().lists += 1;
        self.lock().local.list(folder)
    }
    fn stat(&mut self, path: &Path) -> io::Result<(Kind, Stat)> {
        let mut state = self.lock();
        let stat = state.local.stat(path);
        if let Some((_, race)) = state.race.take_if(|(at, _)| at == path) {
            race();
        }
        stat
    }
    fn real_path(&mut self, path: &Path) -> io::Result<PathBuf> {
        self.lock().local.real_path(path)
    }
    fn open(&mut self, path: &Path) -> io::Result<Box<dyn Handle>> {
        let mut state = self.lock();
        state.opens += 1;
        if state.forbidden.contains(path) {
            Err(io::ErrorKind::PermissionDenied.into())
        } else {
            Ok(Box::new(FaultyHandle(state.local.open(path)?, self.clone())))
        }
    }
    fn max_open(&self) -> usize {
        self.lock().max_open.unwrap_or(64)
    }
    fn being_written(&mut self) -> HashSet<(u64, u64)> {
        if self.lock().hides_writers { HashSet::new() } else { self.lock().local.being_written() }
    }
    fn watch(&mut self, _: &Path, hints: &Hints) -> bool {
        self.lock().hints = Some(hints.clone());
        self.lock().is_watched
    }
}

struct FaultyHandle(Box<dyn Handle>, FaultyVolume);

impl Handle for FaultyHandle {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.lock().failing_offset.take_if(|failing| *failing == offset).is_some() {
            return Err(io::Error::other("input/output error"));
        }
        self.0.read_at(offset, buffer).inspect(|read| self.1.lock().read_bytes += read)
    }
    fn shows_writers(&self) -> bool {
        !self.1.lock().hides_writers
    }
    fn stat(&mut self) -> io::Result<Located> {
        self.0.stat()
    }
    fn skip_hole(&mut self, offset: u64) -> u64 {
        self.0.skip_hole(offset)
    }
}

#[derive(Default)]
pub(crate) struct LogFolder {
    _folder: Option<tempfile::TempDir>,
    pub(crate) root: PathBuf,
    pub(crate) faults: FaultyVolume,
    pub(crate) own_paths: Vec<PathBuf>,
    /// What each turn may read. `None` is no limit.
    pub(crate) allowance: Option<Allowance>,
    pub(crate) written: Vec<String>,
    pub(crate) read: Vec<String>,
    pub(crate) details: Vec<(Flags, Metadata)>,
    pub(crate) ids: Vec<EventId>,
    pub(crate) notices: Vec<Notice>,
    pub(crate) lost_bytes: i64,
    pub(crate) largest_batch_bytes: usize,
    pub(crate) checkpoints: BTreeMap<StreamId, Checkpoint>,
    pub(crate) wall_step_ns: i64,
    pub(crate) fixed_wall_ns: Option<i64>,
    pub(crate) elapsed: Duration,
    pub(crate) cursors: BTreeMap<String, Vec<u8>>,
    serial: usize,
    running: Option<Files>,
}

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Waits until the next write gets a later time. File times are as coarse as the kernel's tick.
pub(crate) fn tick() {
    std::thread::sleep(Duration::from_millis(20));
}

/// Every combination of `N` flags.
pub(crate) fn combinations<const N: usize>() -> impl Iterator<Item = [bool; N]> {
    (0..1 << N).map(|bits| std::array::from_fn(|at| bits >> at & 1 == 1))
}

impl LogFolder {
    pub(crate) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        Self { root, _folder: Some(folder), ..Self::default() }
    }

    /// A folder with `count` lines in `log`, which a run has read to its end.
    pub(crate) fn ingested(log: &str, count: usize) -> Self {
        let mut logs = Self::new();
        logs.append(log, count);
        logs.ingest(log);
        logs
    }

    /// A folder with `count` lines in `log`, in which a run follows `pattern`.
    pub(crate) fn following(pattern: &str, log: &str, count: usize) -> Self {
        let mut logs = Self::new();
        logs.append(log, count);
        logs.follow(pattern);
        logs
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub(crate) fn files(&self, pattern: &str) -> Files {
        Files::on_volume(self.faults.clone(), self.path(pattern))
    }

    /// Makes distinct lines of uneven length, and records them as written.
    pub(crate) fn lines(&mut self, count: usize) -> Vec<u8> {
        let line = |n: usize| format!("request={n:07} path=/{}", "x".repeat(n * 7 % 90));
        let lines: Vec<_> = (self.serial..self.serial + count).map(line).collect();
        self.serial += count;
        self.written.extend(lines.iter().cloned());
        lines.iter().flat_map(|line| [line, "\n"]).collect::<String>().into_bytes()
    }

    pub(crate) fn open(&self, name: &str) -> fs::File {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        OpenOptions::new().create(true).append(true).open(self.path(name)).unwrap()
    }

    pub(crate) fn append_bytes(&self, name: &str, bytes: &[u8]) {
        self.open(name).write_all(bytes).unwrap();
    }

    pub(crate) fn append(&mut self, name: &str, count: usize) {
        let lines = self.lines(count);
        self.append_bytes(name, &lines);
    }

    /// Appends `text`, and records its lines as written.
    pub(crate) fn append_text(&mut self, name: &str, text: &str) {
        self.append_bytes(name, text.as_bytes());
        self.written.extend(text.lines().map(String::from));
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub(crate) fn rewrite(&mut self, name: &str, count: usize) {
        let lines = self.lines(count);
        self.write(name, lines);
    }

    pub(crate) fn copy(&self, from: &str, to: &str) {
        self.append_bytes(to, &self.bytes(from));
    }

    pub(crate) fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub(crate) fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub(crate) fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    pub(crate) fn link(&self, name: &str, target: &str) {
        let _ = fs::remove_file(self.path(name));
        std::os::unix::fs::symlink(self.path(target), self.path(name)).unwrap();
    }

    /// Does what `gzip` does, keeping the modification time.
    pub(crate) fn compress(&self, name: &str) {
        let mut archive = self.open(&format!("{name}.gz"));
        archive.write_all(&gzip(&self.bytes(name))).unwrap();
        archive.set_modified(fs::metadata(self.path(name)).unwrap().modified().unwrap()).unwrap();
        self.remove(name);
    }

    /// Does what `gunzip -k` does, keeping the modification time.
    pub(crate) fn decompress(&self, name: &str) {
        let (archive, mut plain) =
            (fs::File::open(self.path(&format!("{name}.gz"))).unwrap(), self.open(name));
        io::copy(&mut flate2::read::GzDecoder::new(&archive), &mut plain).unwrap();
        plain.set_modified(archive.metadata().unwrap().modified().unwrap()).unwrap();
    }

    /// Sets the modification time of `name` to `seconds` ago.
    pub(crate) fn age(&self, name: &str, seconds: u64) {
        self.open(name).set_modified(SystemTime::now() - Duration::from_secs(seconds)).unwrap();
    }

    /// Renumbers the generations of `name`, which frees `.1`.
    pub(crate) fn shift(&self, name: &str) {
        for (number, suffix) in (1..20).rev().flat_map(|number| [(number, ""), (number, ".gz")]) {
            let [from, to] =
                [number, number + 1].map(|number| self.path(&format!("{name}.{number}{suffix}")));
            let _ = fs::rename(from, to);
        }
    }

    pub(crate) fn rotate(&self, name: &str) {
        self.shift(name);
        self.rename(name, &format!("{name}.1"));
        self.open(name);
    }

    pub(crate) fn rotate_and_compress(&self, name: &str) {
        self.rotate(name);
        self.compress(&format!("{name}.1"));
    }

    /// Starts `files` from what is committed. Whatever was running is killed.
    pub(crate) fn start(&mut self, mut files: Files, mode: Mode) {
        self.running = None;
        let mut start = Start::new(mode, Waker::noop().clone());
        start.checkpoints = self.checkpoints.values().cloned().collect();
        start.cursors = self.cursors.clone().into_iter().collect();
        start.own_paths.clone_from(&self.own_paths);
        files.open(start).unwrap();
        self.running = Some(files);
    }

    pub(crate) fn follow(&mut self, pattern: &str) {
        self.start(self.files(pattern), Mode::Follow);
        self.wait(1);
    }

    pub(crate) fn ingest(&mut self, pattern: &str) {
        self.ingest_with(self.files(pattern));
    }

    pub(crate) fn ingest_with(&mut self, files: Files) {
        self.start(files, Mode::ToEnd);
        assert!(self.run_for(Duration::from_secs(10)), "it did not end");
        self.running = None;
    }

    /// Does what `fishweir offsets reset` does to the file that is called `name`.
    pub(crate) fn reset(&mut self, name: &str) {
        let file = self.path(name).display().to_string();
        let is_named = |it: &&mut Checkpoint| *it.row.file == file && it.row.holder != Holder::Gone;
        let checkpoint = self.checkpoints.values_mut().find(is_named).unwrap();
        checkpoint.row.clear(0);
        let rewind = Rewind::Stream { stream: checkpoint.stream, file };
        self.running.iter_mut().for_each(|files| assert!(files.rewind(&rewind).unwrap()));
    }

    /// Does what `fishweir offsets clear` does.
    pub(crate) fn clear(&mut self) {
        let checkpoints = std::mem::take(&mut self.checkpoints).into_values().collect();
        let cursors: Vec<_> = std::mem::take(&mut self.cursors).into_iter().collect();
        let now_ns = Timestamp::now().as_nanos();
        self.cursors.extend(fishweir_files::cursors_after_clear(checkpoints, &cursors, now_ns));
        self.running.iter_mut().for_each(|files| assert!(files.rewind(&Rewind::Everything).unwrap()));
    }

    /// Lets `seconds` go by.
    pub(crate) fn wait(&mut self, seconds: u64) {
        self.run_for(Duration::from_secs(seconds));
    }

    /// Lets `seconds` go by if a run `is_following`, and otherwise reads `pattern` to its end.
    pub(crate) fn catch_up(&mut self, is_following: bool, seconds: u64, pattern: &str) {
        if is_following { self.wait(seconds) } else { self.ingest(pattern) }
    }

    /// Returns whether the source ended.
    fn run_for(&mut self, duration: Duration) -> bool {
        let end = self.elapsed + duration;
        for _ in 0..100_000 {
            match self.turn() {
                Flow::Done => return true,
                Flow::More if !self.allowance.is_some_and(|it| it.is_none()) => {}
                _ if self.elapsed >= end => return false,
                Flow::More => self.elapsed += Duration::from_millis(250),
                Flow::Idle(delay) => self.elapsed = end.min(self.elapsed + delay),
            }
        }
        unreachable!("it is in a hot loop");
    }

    /// Polls each input once, and commits what they give.
    pub(crate) fn turn(&mut self) -> Flow {
        let inputs = self.running.as_ref().unwrap().inputs().len();
        let flows: Vec<_> = (0..inputs).map(|input| self.poll(input)).collect();
        let urgency = |flow: &Flow| match flow {
            Flow::More => (0, Duration::ZERO),
            Flow::Idle(delay) => (1, *delay),
            Flow::Done => (2, Duration::ZERO),
        };
        flows.into_iter().min_by_key(urgency).unwrap()
    }

    fn poll(&mut self, input: usize) -> Flow {
        let wall_ns = self.fixed_wall_ns.unwrap_or(Timestamp::now().as_nanos()) + self.wall_step_ns;
        let now = Now { monotonic: self.elapsed, wall: Timestamp::from_nanos(wall_ns) };
        let (mut batch, mut changes) = (Batch::new(), Changes::default());
        let mut turn = Turn::new(now, &mut batch, &mut changes);
        (turn.input, turn.allowance) = (input, self.allowance.unwrap_or(Allowance::FULL));
        let flow = self.running.as_mut().unwrap().poll(turn).unwrap();

        self.largest_batch_bytes = self.largest_batch_bytes.max(batch.memory_bytes());
        self.read.extend(batch.events().map(|event| event.text().into_owned()));
        self.ids.extend(batch.events().map(|event| event.id()));
        self.details.extend(batch.events().map(|event| (event.flags(), event.metadata().clone())));
        for checkpoint in changes.checkpoints {
            if let Some(last) = self.checkpoints.get(&checkpoint.stream) {
                assert_eq!(last.range.end, checkpoint.range.start, "{}", checkpoint.row.file);
                assert!(!last.row.status.is_terminal() || last.row.status == checkpoint.row.status);
            }
            self.checkpoints.insert(checkpoint.stream, checkpoint);
        }
        changes.forgotten.iter().for_each(|stream| drop(self.checkpoints.remove(stream)));
        for (key, value) in changes.cursors {
            match value {
                Some(value) => self.cursors.insert(key, value),
                None => self.cursors.remove(&key),
            };
        }
        // Most lines of these tests have no times.
        self.notices
            .extend(changes.notices.into_iter().filter(|it| !it.message.starts_with("no time was found")));
        self.lost_bytes += changes.lost_bytes;
        flow
    }

    pub(crate) fn can_wait(&self) -> bool {
        self.running.as_ref().unwrap().can_wait(0)
    }

    pub(crate) fn rows(&self) -> Vec<Row> {
        let mut rows: Vec<_> = self.checkpoints.values().map(|checkpoint| checkpoint.row.clone()).collect();
        rows.sort_by(|a, b| (&a.file, a.status).cmp(&(&b.file, b.status)));
        rows
    }

    pub(crate) fn statuses(&self) -> Vec<Status> {
        self.rows().iter().map(|row| row.status).collect()
    }

    /// The notices of one kind, with paths relative to the folder.
    pub(crate) fn notices_of(&self, kind: NoticeKind) -> Vec<String> {
        let notices = self.notices.iter().filter(|notice| notice.kind == kind);
        notices.map(|notice| notice.to_string().replace(&format!("{}/", self.root.display()), "")).collect()
    }

    /// How many of this process's descriptors lead into the folder.
    pub(crate) fn open_files(&self) -> usize {
        let descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten();
        descriptors
            .filter(|entry| fs::read_link(entry.path()).is_ok_and(|path| path.starts_with(&self.root)))
            .count()
    }

    #[track_caller]
    pub(crate) fn check_in_order(&self) {
        let differs = self.read.iter().zip(&self.written).find(|(read, written)| read != written);
        assert_eq!((differs, self.read.len()), (None, self.written.len()), "{:?}", self.notices);
        assert_eq!(self.lost_bytes, 0, "{:?}", self.notices);
    }

    #[track_caller]
    pub(crate) fn check(&mut self) {
        self.read.sort();
        self.written.sort();
        self.check_in_order();
    }
}
