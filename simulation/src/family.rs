//! One log: the program that writes it, and the job that rotates it one system call at a time.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::time::Duration;

use crate::dice::Dice;
use crate::generation::{Generation, HEADER_START, LONG_BYTES, TAG, UNIFORM_LINE};
use crate::habits::{Copying, Habits, Method, Naming};
use crate::logs::Logs;
use crate::mirror::{LONGEST_ROUND, Mirror, ORIGIN};
use crate::scenario::{LOGS, Scenario};

enum Step {
    Move(String, Option<String>),
    Create,
    /// The link moves on to the live log.
    Point,
    /// The program closes its file and opens the live log.
    Reopen,
    Copy(String),
    Truncate,
    Compress(String, String),
    /// The rest of an archive, with what it will hold and the time that it is given.
    Pack {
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
    habits: Habits,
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
    pub(crate) fn new(letter: char, scenario: Scenario, logs: &mut Logs, dice: &mut Dice) -> Self {
        let habits = Habits::new(letter, &scenario, dice);
        let live = match habits.method {
            Method::Link => format!("{}/{letter}-{}.log", habits.folder, date(0)),
            _ => format!("{}/{letter}.log", if habits.mirror.is_some() { ORIGIN } else { LOGS }),
        };
        dice.note("seed", format_args!("{live}: {habits:?}"));
        let node = logs.create(&live, dice);
        logs.set_writer(node, true);
        if habits.method == Method::Link {
            logs.link(&format!("{LOGS}/{letter}.log"), &live, dice);
        }
        let ((unwritten, rotations, steps), mirror) = (Default::default(), habits.mirror.map(Mirror::new));
        Self { letter, live, habits, scenario, mirror, node, lines: 0, unwritten, rotations, days: 0, steps }
    }

    pub(crate) fn act(&mut self, logs: &mut Logs, dice: &mut Dice) {
        dice.monotonic += Duration::from_micros(10);
        if let Some(mirror) = self.mirror.as_mut().filter(|mirror| mirror.is_busy()) {
            return mirror.step(logs, dice);
        } else if self.mirror.is_some() && dice.one_in(3) {
            return self.begin_mirroring(logs, dice);
        }
        if self.steps.is_empty() && dice.one_in(4) {
            self.plan(logs, dice);
        }
        if self.steps.is_empty() || dice.one_in(4) { self.write(logs, dice) } else { self.step(logs, dice) }
    }

    fn begin_mirroring(&mut self, logs: &mut Logs, dice: &mut Dice) {
        self.finish_rotation(logs, dice);
        self.finish_tag(logs, dice);
        self.mirror.iter_mut().for_each(|mirror| mirror.begin(self.letter, logs, dice));
    }

    /// Finishes a round of copies that would have taken too long by the monotonic time `by`.
    pub(crate) fn hurry(&mut self, by: Duration, logs: &mut Logs, dice: &mut Dice) {
        while let Some(mirror) =
            self.mirror.as_mut().filter(|it| it.is_busy() && by > it.began + LONGEST_ROUND)
        {
            mirror.step(logs, dice);
        }
    }

    pub(crate) fn is_copying(&self) -> bool {
        matches!(self.steps.front(), Some(Step::Copy(_) | Step::Truncate))
            || self.mirror.as_ref().is_some_and(Mirror::is_busy)
    }

    pub(crate) fn is_overwritten_in_place(&self) -> bool {
        self.habits.mirror == Some(Copying::InPlace)
    }

    /// Whether the pipeline is to see one of its rotations before any fault.
    pub(crate) fn is_known(&self) -> bool {
        self.habits.is_known
    }

    /// Writes enough for a generation to be known by.
    pub(crate) fn write_some(&mut self, logs: &mut Logs, dice: &mut Dice) {
        for _ in 0..2 {
            self.write(logs, dice);
            self.finish_line(logs, dice);
        }
    }

    pub(crate) fn rotate(&mut self, logs: &mut Logs, dice: &mut Dice) {
        self.plan_rotation(logs, dice);
        self.finish_rotation(logs, dice);
    }

    fn finish_rotation(&mut self, logs: &mut Logs, dice: &mut Dice) {
        while !self.steps.is_empty() {
            self.step(logs, dice);
        }
    }

    pub(crate) fn finish(&mut self, logs: &mut Logs, dice: &mut Dice) {
        self.hurry(Duration::MAX, logs, dice);
        self.finish_rotation(logs, dice);
        self.finish_line(logs, dice);
    }

    fn write(&mut self, logs: &mut Logs, dice: &mut Dice) {
        let Habits { header_bytes, block_bytes, .. } = self.habits;
        if !self.unwritten.is_empty() && block_bytes == 0 {
            return self.finish_line(logs, dice);
        }
        let mut bytes = std::mem::take(&mut self.unwritten);
        let (generation, len) = *logs.nodes[self.node].holds.get_or_insert((logs.generations.len(), 0));
        if generation == logs.generations.len() {
            logs.generations.push(Generation {
                is_hard_to_find: self.habits.needs_shape(&self.scenario) && !self.habits.is_known,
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
            if dice.rng.bool() || block_bytes > 0 {
                return self.append(&bytes, logs, dice);
            }
        }
        let is_burst = dice.one_in(self.habits.burst_odds);
        let mut last_line = 0;
        // A mirror's copies are known by their bytes, and one line alone could be a header.
        let least = if is_new && self.mirror.is_some() { 3 } else { 1 };
        for index in 0..if is_burst { LONG_BYTES / 1000 + 8 } else { dice.rng.usize(least..=4) } {
            if self.habits.is_uniform {
                bytes.extend(UNIFORM_LINE);
                continue;
            }
            let is_indented = self.scenario.is_multiline && index > 0 && dice.rng.bool();
            let (prefix, tag) = (if is_indented { "  " } else { self.habits.prefix }, TAG as char);
            (last_line, self.lines) = (bytes.len(), self.lines + 1);
            bytes.extend(format!("{prefix}{tag}{generation}{tag}{:03}", self.lines).bytes());
            let filler_bytes = if is_burst { 1000 } else { dice.rng.usize(..=self.habits.filler_bytes) };
            bytes.resize(bytes.len() + filler_bytes, b'x');
            bytes.push(b'\n');
        }
        if block_bytes > 0 {
            self.unwritten = bytes.split_off(bytes.len().saturating_sub((len + bytes.len()) % block_bytes));
        } else if dice.one_in(self.habits.half_line_odds) {
            self.unwritten = bytes.split_off(dice.rng.usize(last_line + 1..bytes.len()));
        }
        if !bytes.is_empty() {
            self.append(&bytes, logs, dice);
        }
    }

    fn append(&self, bytes: &[u8], logs: &mut Logs, dice: &mut Dice) {
        let Some((generation, len)) = &mut logs.nodes[self.node].holds else { return };
        *len += bytes.len();
        logs.generations[*generation].bytes.extend(bytes);
        logs.generations[*generation].pauses.insert(*len);
        logs.append(self.node, bytes, dice);
    }

    fn finish_line(&mut self, logs: &mut Logs, dice: &mut Dice) {
        let rest = std::mem::take(&mut self.unwritten);
        if !rest.is_empty() {
            self.append(&rest, logs, dice);
        }
    }

    /// A file may end for good in half a line, but the oracle has to be able to tell whose that is.
    fn finish_tag(&mut self, logs: &mut Logs, dice: &mut Dice) {
        // In a file that is not known to be rotated, and whose writer cannot be seen, it would wait an hour.
        let would_wait = !self.scenario.shows_writers
            && (self.habits.naming == Naming::Stamped || self.habits.folder != LOGS || self.mirror.is_some());
        if self.unwritten.contains(&TAG) || would_wait {
            self.finish_line(logs, dice);
        }
    }

    fn plan(&mut self, logs: &Logs, dice: &mut Dice) {
        if !dice.one_in(self.habits.accident_odds) {
            return self.plan_rotation(logs, dice);
        }
        dice.monotonic += Duration::from_millis(5);
        let is_own =
            |path: &&String| path.rsplit('/').next().is_some_and(|name| name.starts_with(self.letter));
        let (live, own): (_, Vec<_>) = (&self.live, logs.names.keys().filter(is_own).collect());
        match dice.pick(&own) {
            name if name != live => self.steps.push_back(Step::Move(name.clone(), None)),
            _ if dice.rng.bool() => self.steps.push_back(Step::Truncate),
            _ => self.steps.extend([Step::Move(live.clone(), None), Step::Create, Step::Reopen]),
        }
    }

    fn plan_rotation(&mut self, logs: &Logs, dice: &mut Dice) {
        let Habits { method, naming, kept, archive, delays_compression, .. } = self.habits;
        let (letter, folder) = (self.letter, if self.mirror.is_some() { ORIGIN } else { self.habits.folder });
        // Two rotations of one log never fall in one tick of the kernel's clock.
        dice.monotonic += Duration::from_millis(5);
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
            Method::Link => self.steps.extend([Step::Create, Step::Point, Step::Reopen]),
            Method::CopyTruncate => self.steps.extend([Step::Copy(newest), Step::Truncate]),
        }
        if let Some(name) = archive.and(self.rotations.get(usize::from(delays_compression))) {
            self.steps.extend([Step::Compress(name.clone(), packed(name)), Step::Move(name.clone(), None)]);
        }
    }

    fn step(&mut self, logs: &mut Logs, dice: &mut Dice) {
        let Some(step) = self.steps.pop_front() else { return };
        dice.monotonic += Duration::from_micros(10);
        match step {
            Step::Move(from, to) => logs.rename(&from, to.as_deref(), dice),
            Step::Create => _ = logs.create(&self.live, dice),
            Step::Point => logs.link(&format!("{LOGS}/{}.log", self.letter), &self.live, dice),
            Step::Reopen => {
                self.finish_tag(logs, dice);
                self.unwritten.clear();
                logs.set_writer(self.node, false);
                self.node = logs.names[&self.live];
                logs.set_writer(self.node, true);
                dice.note("logs", format_args!("the writer reopens {}", self.live));
            }
            Step::Copy(name) => self.copy(name, logs, dice),
            Step::Truncate => {
                self.finish_tag(logs, dice);
                self.unwritten.clear();
                logs.truncate(self.node, dice);
            }
            Step::Compress(from, to) => {
                let Some(original) = logs.names.get(&from).map(|node| &logs.nodes[*node]) else { return };
                let (holds, modified_ns) = (original.holds, original.stat.modified_ns);
                let rest = compress(&original.bytes, &to).unwrap_or_default();
                logs.archive_excess_bytes += rest.len().saturating_sub(original.bytes.len());
                self.steps.push_front(Step::Pack { node: logs.create(&to, dice), rest, holds, modified_ns });
            }
            Step::Pack { node, rest, holds, modified_ns } if rest.is_empty() => {
                logs.nodes[node].holds = holds;
                logs.set_modified(node, modified_ns, dice);
            }
            Step::Pack { node, mut rest, holds, modified_ns } => {
                logs.append(node, rest.drain(..piece(rest.len(), dice)).as_slice(), dice);
                self.steps.push_front(Step::Pack { node, rest, holds, modified_ns });
            }
        }
    }

    /// Copies a little more of the live log, and goes on until the copy has caught up.
    fn copy(&mut self, name: String, logs: &mut Logs, dice: &mut Dice) {
        let Some(&copy) = logs.names.get(&name) else {
            logs.create(&name, dice);
            return self.steps.push_front(Step::Copy(name));
        };
        self.finish_tag(logs, dice);
        let Some((generation, len)) = logs.nodes[self.node].holds else { return };
        let start = logs.nodes[copy].bytes.len();
        let end = start + piece(len - start, dice);
        let bytes = logs.nodes[self.node].bytes[start..end].to_vec();
        logs.nodes[copy].holds = Some((generation, end));
        logs.append(copy, &bytes, dice);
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
fn piece(len: usize, dice: &mut Dice) -> usize {
    if len == 0 || dice.rng.bool() { len } else { dice.rng.usize(1..=len) }
}

fn compress(bytes: &[u8], name: &str) -> io::Result<Vec<u8>> {
    if name.ends_with("zst") {
        return zstd::bulk::compress(bytes, 1);
    }
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes)?;
    encoder.finish()
}
