//! A log on another machine that rotates faster than it is polled, between any two requests.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::StreamId;
use fishweir_event::source::{Mode, StopSignal};
use fishweir_files::Files;
use fishweir_files::volume::{Handle, Kind, Remote, Volume};
use fishweir_seekstate::{Located, Stat};
use parking_lot::{Mutex, MutexGuard};

use crate::log_folder::{LogFolder, gzip};

const LOG: &str = "/logs/app.log";
const START_SECONDS: i64 = 1_800_000_000;
const TURN: Duration = Duration::from_millis(50);

/// One system call of the log's writer, or of logrotate. A number is an index into [`Machine::files`].
enum Call {
    Create(String),
    Append(usize, Vec<u8>),
    CopyTime { from: usize, to: usize },
    Rename(String, String),
    Remove(String),
}

struct Machine {
    /// The bytes and the modification time of each file that there has been.
    files: Vec<(Vec<u8>, i64)>,
    names: BTreeMap<PathBuf, usize>,
    seconds: i64,
    calls: VecDeque<Call>,
    random: fastrand::Rng,
    /// Calls are made before one request in this many.
    race_odds: u32,
}

impl Machine {
    fn make_calls(&mut self, odds: u32) {
        let count = if self.random.u32(..odds) == 0 { self.random.usize(1..12) } else { 0 };
        for call in self.calls.drain(..count.min(self.calls.len())) {
            match call {
                Call::Create(name) => {
                    self.names.insert(name.into(), self.files.len());
                    self.files.push((Vec::new(), self.seconds));
                }
                Call::Append(file, bytes) => {
                    self.files[file].0.extend(bytes);
                    self.files[file].1 = self.seconds;
                }
                Call::CopyTime { from, to } => self.files[to].1 = self.files[from].1,
                Call::Rename(from, to) => {
                    let file = self.names.remove(Path::new(&from)).unwrap();
                    self.names.insert(to.into(), file);
                }
                Call::Remove(name) => _ = self.names.remove(Path::new(&name)),
            }
        }
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        self.names.get(path).copied().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    /// As over SFTP, times are in whole seconds and the path stands in for the inode.
    fn stat(&self, file: usize, path: &Path) -> Stat {
        let ((bytes, seconds), path) = (&self.files[file], path.as_os_str().as_encoded_bytes());
        let inode = StreamId::default().derive(path).0;
        Stat { size: bytes.len() as u64, modified_ns: seconds * 1_000_000_000, inode, ..Stat::default() }
    }
}

struct Sftp {
    machine: Arc<Mutex<Machine>>,
    /// The attributes from the last listing.
    listed: HashMap<PathBuf, Stat>,
}

fn request(machine: &Mutex<Machine>) -> MutexGuard<'_, Machine> {
    let mut machine = machine.lock();
    let odds = machine.race_odds;
    machine.make_calls(odds);
    machine
}

impl Volume for Sftp {
    fn node(&self) -> &str {
        "web1"
    }
    fn host(&self) -> &str {
        "web1"
    }
    fn remote(&self) -> Option<Remote> {
        Some(Remote { device: "web1".into(), poll_interval: Duration::from_millis(250) })
    }
    fn connect(&mut self, _: &StopSignal) -> io::Result<()> {
        self.listed.clear();
        Ok(())
    }
    fn list(&mut self, _: &Path) -> io::Result<Vec<(OsString, Kind)>> {
        let machine = request(&self.machine);
        self.listed =
            machine.names.iter().map(|(path, it)| (path.clone(), machine.stat(*it, path))).collect();
        Ok(machine.names.keys().map(|path| (path.file_name().unwrap().into(), Kind::File)).collect())
    }
    fn stat(&mut self, path: &Path) -> io::Result<(Kind, Stat)> {
        if Path::new("/logs").starts_with(path) {
            return Ok((Kind::Folder, Stat::default()));
        } else if let Some(stat) = self.listed.remove(path) {
            return Ok((Kind::File, stat));
        }
        let machine = request(&self.machine);
        Ok((Kind::File, machine.stat(machine.find(path)?, path)))
    }
    fn real_path(&mut self, path: &Path) -> io::Result<PathBuf> {
        Ok(path.into())
    }
    fn open(&mut self, path: &Path) -> io::Result<Box<dyn Handle>> {
        let file = request(&self.machine).find(path)?;
        Ok(Box::new(RemoteFile { machine: self.machine.clone(), file, path: path.into() }))
    }
    fn max_open(&self) -> usize {
        16
    }
}

struct RemoteFile {
    machine: Arc<Mutex<Machine>>,
    file: usize,
    path: PathBuf,
}

impl Handle for RemoteFile {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let machine = request(&self.machine);
        io::Read::read(&mut machine.files[self.file].0.get(offset as usize..).unwrap_or_default(), buffer)
    }
    fn stat(&mut self) -> io::Result<Located> {
        Ok(Located { stat: request(&self.machine).stat(self.file, &self.path), is_deleted: false })
    }
}

/// The calls that write and rotate some generations, which are `count` lines each. The live log is file 0.
fn rotations(logs: &mut LogFolder, count: usize, compresses: bool) -> VecDeque<Call> {
    let (mut calls, mut live, mut made) = (VecDeque::new(), 0, 1);
    let name = |number: usize| format!("{LOG}.{number}{}", if compresses { ".gz" } else { "" });
    let mut start = logs.written.iter().flat_map(|line| [line, "\n"]).collect::<String>().into_bytes();
    for generation in 0..4 {
        let (lines, plain) = (logs.lines(count), format!("{LOG}.1"));
        let packed = gzip(&[std::mem::take(&mut start), lines.clone()].concat());
        calls.push_back(Call::Append(live, lines));
        calls.extend((1..=generation).rev().map(|number| Call::Rename(name(number), name(number + 1))));
        calls.extend([Call::Rename(LOG.into(), plain.clone()), Call::Create(LOG.into())]);
        let (from, to) = (std::mem::replace(&mut live, made), made + 1);
        made += 1 + usize::from(compresses);
        if compresses {
            calls.push_back(Call::Create(name(1)));
            calls.extend(packed.chunks(packed.len().div_ceil(2)).map(|part| Call::Append(to, part.into())));
            calls.extend([Call::CopyTime { from, to }, Call::Remove(plain)]);
        }
    }
    calls.push_back(Call::Append(live, logs.lines(1)));
    calls
}

fn run(seed: u64) -> LogFolder {
    let (mut logs, mut random) = (LogFolder::default(), fastrand::Rng::with_seed(seed));
    let files = vec![(logs.lines(5), START_SECONDS)];
    let (names, seconds, race_odds) = ([(LOG.into(), 0)].into(), START_SECONDS, random.u32(5..200));
    let (count, compresses) = (if random.u32(..4) == 0 { 1200 } else { 10 }, random.u32(..4) > 0);
    let machine = Machine { files, names, seconds, calls: VecDeque::new(), random, race_odds };
    let machine = Arc::new(Mutex::new(machine));
    logs.start(
        Files::on_volume(Sftp { machine: machine.clone(), listed: HashMap::new() }, LOG),
        Mode::Follow,
    );
    for turn in 0..1000 {
        if turn == 10 {
            machine.lock().calls = rotations(&mut logs, count, compresses);
        } else if turn > 10 && logs.read.len() >= logs.written.len() {
            break;
        }
        logs.elapsed += TURN;
        logs.fixed_wall_ns = Some(START_SECONDS * 1_000_000_000 + logs.elapsed.as_nanos() as i64);
        machine.lock().seconds = START_SECONDS + logs.elapsed.as_secs().cast_signed();
        machine.lock().make_calls(4);
        logs.turn();
    }
    logs
}

#[test]
fn quick_rotations_are_read_oldest_first() {
    for seed in 0..150 {
        let logs = run(seed);
        assert!(logs.read == logs.written && logs.lost_bytes == 0, "seed {seed}: {:?}", logs.notices);
    }
}
