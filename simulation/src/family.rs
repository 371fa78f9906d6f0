//! One log: the program that writes it, and the job that rotates it one system call at a time.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::time::Duration;

use crate::env::Env;
use crate::generation::{Generation, HEADER_START, LONG_BYTES, TAG, UNIFORM_LINE};
use crate::logs::Logs;
use crate::mirror::{LONGEST_ROUND, Mirror, ORIGIN};
use crate::profile::{Copying, Method, Naming, Profile};
use crate::scenario::{LOGS, Scenario};

enum Step {
    Move(String, Option<String>),
    Create,
    /// The link is pointed to the live log.
    Relink,
    /// The program closes its file and opens the live log.
    Reopen,
    Copy(String),
    Truncate,
    Compress(String, String),
    /// The rest of an archive, with what it will hold and the time that it is given.
    WriteArchive {
        node: usize,
        rest: Vec<u8>,
        holds: Option<(usize, usize)>,
        modified_ns: i64,
    },
}

pub(crate) struct Family {
    letter: char,
    /// The path that the program writes to.
    live: String,
    profile: Profile,
    scenario: Scenario,
    mirror: Option<Mirror>,
    /// The file that the program has open.
    node: usize,
    lines: usize,
    /// The rest of a line that is half written.
    unwritten: Vec<u8>,
    /// The names of the rotations, newest first, with no archive's extension.
    rotations: VecDeque<String>,
    days: usize,
    steps: VecDeque<Step>,
}

impl Family {
    pub(crate) fn new(letter: char, scenario: Scenario, logs: &mut Logs, env: &mut Env) -> Self {
        let profile = Profile::new(letter, &scenario, env);
        let live = match profile.method {
            Method::Link => format!("{}/{letter}-{}.log", profile.folder, date(0)),
            _ => format!("{}/{letter}.log", if profile.mirror.is_some() { ORIGIN } else { LOGS }),
        };
        env.trace("seed", format_args!("{live}: {profile:?}"));
        let node = logs.create(&live, env);
        logs.set_writer(node, true);
        if profile.method == Method::Link {
            logs.link(&format!("{LOGS}/{letter}.log"), &live, env);
        }
        let ((unwritten, rotations, steps), mirror) = (Default::default(), profile.mirror.map(Mirror::new));
        Self { letter, live, profile, scenario, mirror, node, lines: 0, unwritten, rotations, days: 0, steps }
    }

    pub(crate) fn act(&mut self, logs: &mut Logs, env: &mut Env) {
        env.monotonic += Duration::from_micros(10);
        if let Some(mirror) = self.mirror.as_mut().filter(|mirror| mirror.is_busy()) {
            return mirror.step(logs, env);
        } else if self.mirror.is_some() && env.one_in(3) {
            return self.begin_mirroring(logs, env);
        }
        if self.steps.is_empty() && env.one_in(4) {
            self.plan(logs, env);
        }
        if self.steps.is_empty() || env.one_in(4) { self.write(logs, env) } else { self.step(logs, env) }
    }

    fn begin_mirroring(&mut self, logs: &mut Logs, env: &mut Env) {
        self.finish_rotation(logs, env);
        self.finish_tag(logs, env);
        self.mirror.iter_mut().for_each(|mirror| mirror.begin(self.letter, logs, env));
    }

    /// Finishes a round of copies that would have taken too long by the monotonic time `by`.
    pub(crate) fn finish_overdue(&mut self, by: Duration, logs: &mut Logs, env: &mut Env) {
        while let Some(mirror) =
            self.mirror.as_mut().filter(|it| it.is_busy() && by > it.began + LONGEST_ROUND)
        {
            mirror.step(logs, env);
        }
    }

    pub(crate) fn is_copying(&self) -> bool {
        matches!(self.steps.front(), Some(Step::Copy(_) | Step::Truncate))
            || self.mirror.as_ref().is_some_and(Mirror::is_busy)
    }

    pub(crate) fn is_overwritten_in_place(&self) -> bool {
        self.profile.mirror == Some(Copying::InPlace)
    }

    /// Whether the pipeline is to see one of its rotations before any fault.
    pub(crate) fn rotates_first(&self) -> bool {
        self.profile.rotates_first
    }

    /// Writes enough lines to identify a generation.
    pub(crate) fn write_some(&mut self, logs: &mut Logs, env: &mut Env) {
        for _ in 0..2 {
            self.write(logs, env);
            self.finish_line(logs, env);
        }
    }

    pub(crate) fn rotate(&mut self, logs: &mut Logs, env: &mut Env) {
        self.plan_rotation(logs, env);
        self.finish_rotation(logs, env);
    }

    fn finish_rotation(&mut self, logs: &mut Logs, env: &mut Env) {
        while !self.steps.is_empty() {
            self.step(logs, env);
        }
    }

    pub(crate) fn finish(&mut self, logs: &mut Logs, env: &mut Env) {
        self.finish_overdue(Duration::MAX, logs, env);
        self.finish_rotation(logs, env);
        self.finish_line(logs, env);
    }

    fn write(&mut self, logs: &mut Logs, env: &mut Env) {
        let Profile { header_bytes, block_bytes, .. } = self.profile;
        if !self.unwritten.is_empty() && block_bytes == 0 {
            return self.finish_line(logs, env);
        }
        let mut bytes = std::mem::take(&mut self.unwritten);
        let (generation, len) = *logs.nodes[self.node].holds.get_or_insert((logs.generations.len(), 0));
        if generation == logs.generations.len() {
            logs.generations.push(Generation {
                letter: self.letter,
                may_be_continued: self.profile.looks_copied(&self.scenario),
                may_lack_template: self.profile.needs_template(&self.scenario) && !self.profile.rotates_first,
                may_have_fragments: !self.scenario.shows_writers || self.mirror.is_some(),
                ..Generation::default()
            });
        }
        let is_new = logs.generations[generation].bytes.is_empty() && bytes.is_empty();
        if is_new && header_bytes > 0 {
            bytes.extend(HEADER_START);
            bytes.resize(header_bytes - 1, b'-');
            bytes.push(b'\n');
            logs.generations[generation].header_bytes = bytes.len();
            if env.rng.bool() || block_bytes > 0 {
                return self.append(&bytes, logs, env);
            }
        }
        let is_burst = env.one_in(self.profile.burst_odds);
        let mut last_line = 0;
        // A mirror's copies are identified only by their bytes, and one line alone could be a header.
        let least = if is_new && self.mirror.is_some() { 3 } else { 1 };
        for index in 0..if is_burst { LONG_BYTES / 1000 + 8 } else { env.rng.usize(least..=4) } {
            if self.profile.is_uniform {
                bytes.extend(UNIFORM_LINE);
                continue;
            }
            let is_indented = self.scenario.is_multiline && index > 0 && env.rng.bool();
            let (prefix, tag) = (if is_indented { "  " } else { self.profile.prefix }, TAG as char);
            (last_line, self.lines) = (bytes.len(), self.lines + 1);
            bytes.extend(format!("{prefix}{tag}{generation}{tag}{:03}", self.lines).bytes());
            let filler_bytes = if is_burst { 1000 } else { env.rng.usize(..=self.profile.filler_bytes) };
            bytes.resize(bytes.len() + filler_bytes, b'x');
            bytes.push(b'\n');
        }
        if block_bytes > 0 {
            self.unwritten = bytes.split_off(bytes.len().saturating_sub((len + bytes.len()) % block_bytes));
        } else if env.one_in(self.profile.half_line_odds) {
            self.unwritten = bytes.split_off(env.rng.usize(last_line + 1..bytes.len()));
        }
        if !bytes.is_empty() {
            self.append(&bytes, logs, env);
        }
    }

    fn append(&self, bytes: &[u8], logs: &mut Logs, env: &mut Env) {
        let Some((generation, len)) = &mut logs.nodes[self.node].holds else { return };
        *len += bytes.len();
        logs.generations[*generation].bytes.extend(bytes);
        logs.generations[*generation].pauses.insert(*len);
        logs.append(self.node, bytes, env);
    }

    fn finish_line(&mut self, logs: &mut Logs, env: &mut Env) {
        let rest = std::mem::take(&mut self.unwritten);
        if !rest.is_empty() {
            self.append(&rest, logs, env);
        }
    }

    /// A file may end in half a line, but that must include the tag, so that the oracle knows its generation.
    fn finish_tag(&mut self, logs: &mut Logs, env: &mut Env) {
        // Half a line would wait an hour in a file that is not known to be rotated, if its writer cannot be seen.
        let would_wait = !self.scenario.shows_writers
            && (self.profile.naming == Naming::Stamped
                || self.profile.folder != LOGS
                || self.mirror.is_some());
        if self.unwritten.contains(&TAG) || would_wait {
            self.finish_line(logs, env);
        }
    }

    fn plan(&mut self, logs: &Logs, env: &mut Env) {
        if !env.one_in(self.profile.deletion_odds) {
            return self.plan_rotation(logs, env);
        }
        env.monotonic += Duration::from_millis(5);
        let is_own =
            |path: &&String| path.rsplit('/').next().is_some_and(|name| name.starts_with(self.letter));
        let (live, own): (_, Vec<_>) = (&self.live, logs.names.keys().filter(is_own).collect());
        match env.pick(&own) {
            name if name != live => self.steps.push_back(Step::Move(name.clone(), None)),
            _ if env.rng.bool() => self.steps.push_back(Step::Truncate),
            _ => self.steps.extend([Step::Move(live.clone(), None), Step::Create, Step::Reopen]),
        }
    }

    fn plan_rotation(&mut self, logs: &Logs, env: &mut Env) {
        let Profile { method, naming, kept, archive, delays_compression, .. } = self.profile;
        let (letter, folder) =
            (self.letter, if self.mirror.is_some() { ORIGIN } else { self.profile.folder });
        // Two rotations of one log never fall in one tick of the kernel's clock.
        env.monotonic += Duration::from_millis(5);
        let packed = |name: &str| format!("{name}.{}", archive.unwrap_or_default());
        let mut shift = |from: &str, to: Option<&str>| {
            self.steps.push_back(Step::Move(from.to_owned(), to.map(str::to_owned)));
            self.steps.push_back(Step::Move(packed(from), to.map(packed)));
        };
        if self.rotations.len() == kept {
            self.rotations.pop_back().inspect(|oldest| shift(oldest, None));
        }
        self.days += 1;
        if method == Method::Link {
            let next = format!("{folder}/{letter}-{}.log", date(self.days));
            self.rotations.push_front(std::mem::replace(&mut self.live, next));
        } else if naming == Naming::Dated {
            self.rotations.push_front(format!("{folder}/{letter}.log-{}", date(self.days)));
        } else if naming == Naming::Stamped {
            self.rotations.push_front(format!("{folder}/{letter}@400000006b38{:04x}.s", self.days * 7));
        } else {
            self.rotations.push_back(format!("{folder}/{letter}.log.{}", self.rotations.len() + 1));
            (1..self.rotations.len())
                .rev()
                .for_each(|to| shift(&self.rotations[to - 1], Some(&self.rotations[to])));
        }
        self.steps.retain(|step| matches!(step, Step::Move(from, _) if logs.names.contains_key(from)));
        let newest = self.rotations[0].clone();
        match method {
            Method::Rename => {
                self.steps.extend([Step::Move(self.live.clone(), Some(newest)), Step::Create, Step::Reopen])
            }
            Method::Link => self.steps.extend([Step::Create, Step::Relink, Step::Reopen]),
            Method::CopyTruncate => self.steps.extend([Step::Copy(newest), Step::Truncate]),
        }
        if let Some(name) = archive.and(self.rotations.get(usize::from(delays_compression))) {
            self.steps.extend([Step::Compress(name.clone(), packed(name)), Step::Move(name.clone(), None)]);
        }
    }

    fn step(&mut self, logs: &mut Logs, env: &mut Env) {
        let Some(step) = self.steps.pop_front() else { return };
        env.monotonic += Duration::from_micros(10);
        match step {
            Step::Move(from, to) => logs.rename(&from, to.as_deref(), env),
            Step::Create => _ = logs.create(&self.live, env),
            Step::Relink => logs.link(&format!("{LOGS}/{}.log", self.letter), &self.live, env),
            Step::Reopen => {
                self.finish_tag(logs, env);
                self.unwritten.clear();
                logs.set_writer(self.node, false);
                self.node = logs.names[&self.live];
                logs.set_writer(self.node, true);
                env.trace("logs", format_args!("the writer reopens {}", self.live));
            }
            Step::Copy(name) => self.copy(name, logs, env),
            Step::Truncate => {
                self.finish_tag(logs, env);
                self.unwritten.clear();
                logs.truncate(self.node, env);
            }
            Step::Compress(from, to) => {
                let Some(original) = logs.names.get(&from).map(|node| &logs.nodes[*node]) else { return };
                let (holds, modified_ns) = (original.holds, original.stat.modified_ns);
                let rest = compress(&original.bytes, &to).unwrap_or_default();
                logs.archive_excess_bytes += rest.len().saturating_sub(original.bytes.len());
                self.steps.push_front(Step::WriteArchive {
                    node: logs.create(&to, env),
                    rest,
                    holds,
                    modified_ns,
                });
            }
            Step::WriteArchive { node, rest, holds, modified_ns } if rest.is_empty() => {
                logs.nodes[node].holds = holds;
                logs.set_modified(node, modified_ns, env);
            }
            Step::WriteArchive { node, mut rest, holds, modified_ns } => {
                logs.append(node, rest.drain(..piece(rest.len(), env)).as_slice(), env);
                self.steps.push_front(Step::WriteArchive { node, rest, holds, modified_ns });
            }
        }
    }

    /// Copies a little more of the live log, and goes on until the copy has caught up.
    fn copy(&mut self, name: String, logs: &mut Logs, env: &mut Env) {
        let Some(&copy) = logs.names.get(&name) else {
            logs.create(&name, env);
            return self.steps.push_front(Step::Copy(name));
        };
        self.finish_tag(logs, env);
        let Some((generation, len)) = logs.nodes[self.node].holds else { return };
        let start = logs.nodes[copy].bytes.len();
        let end = start + piece(len - start, env);
        let bytes = logs.nodes[self.node].bytes[start..end].to_vec();
        logs.nodes[copy].holds = Some((generation, end));
        logs.append(copy, &bytes, env);
        if end < len {
            self.steps.push_front(Step::Copy(name));
        } else {
            logs.generations[generation].copy_ends.insert(end);
        }
    }
}

fn date(days: usize) -> String {
    format!("2027{:02}{:02}", 1 + days / 28, 1 + days % 28)
}

/// How many of `len` bytes the next write takes.
fn piece(len: usize, env: &mut Env) -> usize {
    if len == 0 || env.rng.bool() { len } else { env.rng.usize(1..=len) }
}

fn compress(bytes: &[u8], name: &str) -> io::Result<Vec<u8>> {
    if name.ends_with("zst") {
        return zstd::bulk::compress(bytes, 1);
    }
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes)?;
    encoder.finish()
}
