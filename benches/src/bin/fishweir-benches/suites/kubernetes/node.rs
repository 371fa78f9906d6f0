//! Writes a node's logs as containerd does, and rotates and removes them as the kubelet does, only more often.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use chrono::Utc;
use fastrand::Rng;
use fishweir_benches::lines::{Lines, Style};
use flate2::write::GzEncoder;

/// The most that the kubelet runs by default.
const PODS: usize = 110;
/// The kubelet's own are 10 MiB, 5 files and 10 seconds. Logs rotate far sooner here, so more are kept: no reader can
/// have what is written and removed while it is down.
const ROTATE_BYTES: u64 = 256 << 10;
const MAX_FILES: usize = 16;
pub(super) const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
/// After how many rounds of upkeep the logs of a pod that ended are removed.
const KEPT_ROUNDS: usize = 15;
/// containerd cuts a longer line into partial records.
const RECORD_BYTES: usize = 16 << 10;

struct Pod {
    name: String,
    folder: PathBuf,
    restarts: u32,
    log: File,
}

pub(super) struct Node {
    root: PathBuf,
    pods: Vec<Pod>,
    ended: VecDeque<PathBuf>,
    random: Rng,
    lines: Lines,
    /// How many events have been written. Each begins with `event=NUMBER POD`.
    pub(super) events: usize,
}

impl Pod {
    fn start(root: &Path, workload: usize, random: &mut Rng) -> Result<Self> {
        let mut word = |letters: &str, len| {
            String::from_iter((0..len).flat_map(|_| random.choice(letters.bytes())).map(char::from))
        };
        let name =
            format!("app{workload}-{}-{}", word("456789bcdf", 10), word("bcdfghjklmnpqrstvwxz2456789", 5));
        let uid = [8, 4, 4, 4, 12].map(|len| word("0123456789abcdef", len)).join("-");
        let folder = root.join(format!("team{}_{name}_{uid}/main", workload % 7));
        fs::create_dir_all(&folder)?;
        Ok(Self { log: File::create(folder.join("0.log"))?, name, folder, restarts: 0 })
    }

    fn path(&self) -> PathBuf {
        self.folder.join(format!("{}.log", self.restarts))
    }

    /// Deletes the oldest, compresses the last, renames the live log, and has the runtime open a new one.
    fn rotate(&mut self) -> Result<()> {
        let prefix = format!("{}.log.", self.restarts);
        let mut old: Vec<_> = fs::read_dir(&self.folder)?.flatten().map(|entry| entry.path()).collect();
        old.retain(|path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&prefix)));
        old.sort();
        let (excess, kept) = old.split_at(old.len().saturating_sub(MAX_FILES - 2));
        excess.iter().try_for_each(fs::remove_file)?;
        for plain in kept.iter().filter(|path| path.extension() != Some("gz".as_ref())) {
            let scratch = plain.with_added_extension("tmp");
            let mut archive = GzEncoder::new(File::create(&scratch)?, flate2::Compression::fast());
            io::copy(&mut File::open(plain)?, &mut archive)?;
            archive.finish()?;
            fs::rename(scratch, plain.with_added_extension("gz"))?;
            fs::remove_file(plain)?;
        }
        fs::rename(
            self.path(),
            self.path().with_added_extension(Utc::now().format("%Y%m%d-%H%M%S").to_string()),
        )?;
        self.log = File::create(self.path())?;
        Ok(())
    }
}

impl Node {
    pub(super) fn new(root: PathBuf) -> Result<Self> {
        let mut random = Rng::with_seed(1);
        let pods = (0..PODS).map(|index| Pod::start(&root, index / 2, &mut random)).collect::<Result<_>>()?;
        Ok(Self {
            root,
            pods,
            ended: VecDeque::new(),
            random,
            lines: Lines::new(Style::Access, 1),
            events: 0,
        })
    }

    /// Writes one event, with a write for each record. A few pods write most. Some events are stack traces, and a few
    /// are long lines.
    pub(super) fn write_event(&mut self) -> Result<()> {
        let pod = &mut self.pods[(self.random.f64().powi(2) * PODS as f64) as usize];
        let mut text = String::new();
        self.lines.next(&mut text)?;
        text = format!("event={} {} {text}\n", self.events, pod.name);
        self.events += 1;
        let mut stream = "stdout";
        match self.random.u32(..2000) {
            0 => text = format!("{} {}\n", text.trim_end(), "x".repeat(2 * RECORD_BYTES)),
            1..20 => {
                stream = "stderr";
                text += &"\tat com.example.shop.Cart.add(Cart.java:71)\n".repeat(8);
            }
            _ => {}
        }
        for line in text.lines() {
            let mut parts = line.as_bytes().chunks(RECORD_BYTES).peekable();
            while let Some(part) = parts.next() {
                let tag = if parts.peek().is_some() { 'P' } else { 'F' };
                let wrapper = format!("{} {stream} {tag} ", Utc::now().format("%FT%T%.9fZ"));
                pod.log.write_all(&[wrapper.as_bytes(), part, b"\n"].concat())?;
            }
        }
        Ok(())
    }

    /// Rotates the logs that are too long, replaces a pod, and restarts a container.
    pub(super) fn upkeep(&mut self) -> Result<()> {
        for pod in &mut self.pods {
            if pod.log.metadata()?.len() >= ROTATE_BYTES {
                pod.rotate()?;
            }
        }
        let index = self.random.usize(..PODS);
        let new = Pod::start(&self.root, index / 2, &mut self.random)?;
        self.ended.extend(std::mem::replace(&mut self.pods[index], new).folder.parent().map(Path::to_owned));
        self.ended.drain(..self.ended.len().saturating_sub(KEPT_ROUNDS)).try_for_each(fs::remove_dir_all)?;
        let pod = &mut self.pods[self.random.usize(..PODS)];
        pod.restarts += 1;
        pod.log = File::create(pod.path())?;
        Ok(())
    }
}
