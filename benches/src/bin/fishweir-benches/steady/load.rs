//! Writes lines at a steady rate, one `write` each.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use fishweir_benches::lines::Lines;
use xxhash_rust::xxh3::xxh3_64;

use crate::data::Logs;

const FILE_LIFETIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Load {
    pub(crate) origin: Origin,
    pub(crate) lines_a_second: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    /// Each line goes to one of the case's files, at random.
    Files,
    /// Each line goes to a new file, which is deleted two seconds later.
    ShortLived,
    /// Over one TCP connection.
    Syslog,
}

pub(super) struct Sent {
    pub(super) hash: u64,
    pub(super) size_bytes: usize,
    pub(super) at: Instant,
}

pub(super) struct Sender {
    load: Load,
    lines: Lines,
    random: fastrand::Rng,
    outputs: Vec<Box<dyn Write>>,
    folder: PathBuf,
    short_lived: VecDeque<(Instant, PathBuf)>,
    count: u64,
}

impl Sender {
    pub(super) fn new(load: Load, logs: &Logs, receiver: Option<SocketAddr>) -> Result<Self> {
        let mut outputs = Vec::<Box<dyn Write>>::new();
        if let Some(address) = receiver {
            let stream = TcpStream::connect(address)?;
            stream.set_nodelay(true)?;
            outputs.push(Box::new(stream));
        } else {
            for entry in fs::read_dir(&logs.folder)? {
                outputs.push(Box::new(File::options().append(true).open(entry?.path())?));
            }
        }
        let (lines, random) = (Lines::new(logs.data.style, 2), fastrand::Rng::with_seed(3));
        Ok(Self {
            load,
            lines,
            random,
            outputs,
            folder: logs.folder.clone(),
            short_lived: VecDeque::new(),
            count: 0,
        })
    }

    pub(super) fn send_for(&mut self, time: Duration) -> Result<Vec<Sent>> {
        let (started, gap) = (Instant::now(), Duration::from_secs(1) / self.load.lines_a_second);
        let (mut sent, mut line) = (Vec::new(), String::new());
        for due in (0..time.div_duration_f64(gap) as u32).map(|number| started + gap * number) {
            self.lines.next(&mut line)?;
            let hash = xxh3_64(line.as_bytes());
            line.push('\n');
            sleep(due.saturating_duration_since(Instant::now()));
            sent.push(Sent { hash, size_bytes: line.len(), at: Instant::now() });
            self.send(line.as_bytes())?;
        }
        Ok(sent)
    }

    fn send(&mut self, line: &[u8]) -> Result<()> {
        self.count += 1;
        if self.load.origin != Origin::ShortLived {
            let output = self.random.usize(..self.outputs.len());
            return Ok(self.outputs[output].write_all(line)?);
        }
        let path = self.folder.join(format!("job{}.log", self.count));
        fs::write(&path, line)?;
        self.short_lived.push_back((Instant::now(), path));
        while self.short_lived.front().is_some_and(|(made, _)| made.elapsed() >= FILE_LIFETIME) {
            self.short_lived.pop_front().map(|(_, path)| fs::remove_file(path)).transpose()?;
        }
        Ok(())
    }
}
