//! A program that copies logs from another machine into the folder, one system call at a time.

use std::collections::VecDeque;
use std::time::Duration;

use crate::env::Env;
use crate::logs::Logs;
use crate::profile::Copying;
use crate::scenario::LOGS;

/// Where the originals are. It cannot be listed.
pub(crate) const ORIGIN: &str = "/far/away";
/// A round of copies that has taken this long is finished at once, since a stalled copy is taken for a log.
pub(crate) const LONGEST_ROUND: Duration = Duration::from_millis(1500);
/// A copy's first write is long enough to show which log it is of.
const FIRST_WRITE_BYTES: usize = 64;

/// One file as it was when the round began.
struct Job {
    name: String,
    bytes: Vec<u8>,
    holds: Option<(usize, usize)>,
    modified_ns: i64,
    /// Whether it is copied with no step of the pipeline in between.
    is_atomic: bool,
    /// The file that is being written, and how far.
    copy: Option<(usize, usize)>,
}

pub(crate) struct Mirror {
    copying: Copying,
    jobs: VecDeque<Job>,
    pub(crate) began: Duration,
}

impl Mirror {
    pub(crate) fn new(copying: Copying) -> Self {
        Self { copying, jobs: VecDeque::new(), began: Duration::ZERO }
    }

    pub(crate) fn is_busy(&self) -> bool {
        !self.jobs.is_empty()
    }

    /// Begins to copy the files whose names start with `letter`, and that differ from their copies.
    pub(crate) fn begin(&mut self, letter: char, logs: &mut Logs, env: &Env) {
        self.began = env.monotonic;
        for (path, node) in &logs.names {
            let Some(name) = path.strip_prefix(ORIGIN).and_then(|name| name.strip_prefix('/')) else {
                continue;
            };
            let (original, copy) = (&logs.nodes[*node], logs.names.get(&format!("{LOGS}/{name}")));
            if name.starts_with(letter) && copy.is_none_or(|copy| logs.nodes[*copy].bytes != original.bytes) {
                let (name, bytes) = (name.into(), original.bytes.clone());
                let (holds, modified_ns) = (original.holds, original.stat.modified_ns);
                self.jobs.push_back(Job { name, bytes, holds, modified_ns, is_atomic: false, copy: None });
            }
        }
    }

    pub(crate) fn step(&mut self, logs: &mut Logs, env: &mut Env) {
        self.call(logs, env);
        while self.jobs.front().is_some_and(|job| job.is_atomic) {
            self.call(logs, env);
        }
    }

    fn call(&mut self, logs: &mut Logs, env: &mut Env) {
        let Some(job) = self.jobs.front_mut() else { return };
        env.monotonic += Duration::from_micros(10);
        let (path, scratch) = (format!("{LOGS}/{}", job.name), format!("{LOGS}/.{}.x7Qa2B", job.name));
        let Some((node, done)) = job.copy else {
            let node = match (self.copying, logs.names.get(&path).copied()) {
                (Copying::ByScratchFile, _) => logs.create(&scratch, env),
                (_, None) => logs.create(&path, env),
                (Copying::InPlace, Some(node)) => {
                    // A file that was never seen whole cannot be known to be half overwritten.
                    job.is_atomic = !logs.committed.remove(&(path, logs.nodes[node].stat.size));
                    node
                }
                (Copying::Over, Some(node)) => {
                    logs.note_copying_over(node);
                    logs.truncate(node, env);
                    node
                }
            };
            logs.set_writer(node, true);
            job.copy = Some((node, 0));
            return;
        };
        if done < job.bytes.len() {
            let end = if env.rng.bool() { job.bytes.len() } else { env.rng.usize(done..job.bytes.len()) + 1 };
            let end = end.max(FIRST_WRITE_BYTES).min(job.bytes.len());
            logs.nodes[node].holds = None;
            logs.write_at(node, done, &job.bytes[done..end], env);
            job.copy = Some((node, end));
            return;
        }
        logs.cut(node, done, env);
        logs.nodes[node].holds = job.holds;
        logs.set_writer(node, false);
        if self.copying != Copying::Over {
            logs.set_modified(node, job.modified_ns, env);
        }
        if self.copying == Copying::ByScratchFile {
            logs.rename(&scratch, Some(&path), env);
        }
        self.jobs.pop_front();
    }
}
