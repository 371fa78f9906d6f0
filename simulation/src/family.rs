//! One log: the program that writes it, and the job that rotates it one system call at a time.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::time::Duration;

use crate::dice::Dice;
use crate::generation::{Generation, HEADER_START, LONG_BYTES, TAG};
use crate::logs::Logs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Method {
    Rename,
    CopyTruncate,
}

#[derive(Clone, Copy, Debug)]
struct Habits {
    method: Method,
    is_dated: bool,
    /// How many rotations are kept.
    kept: usize,
    /// The extension of archives.
    archive: Option<&'static str>,
    /// Whether a rotation is compressed only at the next one.
    delays_compression: bool,
    header_bytes: usize,
    /// What every line starts with.
    prefix: &'static str,
    /// The most filler in a line. With none, generations often have the same length.
    filler_bytes: usize,
    half_line_odds: u32,
    burst_odds: u32,
    accident_odds: u32,
}

enum Step {
    Move(String, Option<String>),
    Create,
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
    live: String,
    habits: Habits,
    is_multiline: bool,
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
    pub(crate) fn new(letter: char, is_multiline: bool, logs: &mut Logs, dice: &mut Dice) -> Self {
        let habits = Habits {
            method: dice.pick(&[Method::Rename, Method::CopyTruncate]),
            is_dated: dice.one_in(3),
            kept: dice.pick(&[1, 2, 9, 9]),
            archive: dice.pick(&[None, None, Some("gz"), Some("zst")]),
            delays_compression: dice.rng.bool(),
            header_bytes: dice.pick(&[0, 0, 0, 20, 300]),
            prefix: dice.pick(&["", "2027-01-02T00:00:00Z "]),
            filler_bytes: dice.pick(&[0, 30, 200]),
            half_line_odds: dice.pick(&[0, 3]),
            burst_odds: if dice.one_in(40) { 6 } else { 0 },
            accident_odds: dice.pick(&[0, 0, 4]),
        };
        let live = format!("{letter}.log");
        dice.note("seed", format_args!("{live}: {habits:?}"));
        let node = logs.create(&live, dice);
        (logs.nodes[node].handles, logs.nodes[node].has_writer) = (1, true);
        let (unwritten, rotations, steps) = Default::default();
        Self { live, habits, is_multiline, node, lines: 0, unwritten, rotations, days: 0, steps }
    }

    pub(crate) fn act(&mut self, logs: &mut Logs, dice: &mut Dice) {
        dice.monotonic += Duration::from_micros(10);
        if self.steps.is_empty() && dice.one_in(4) {
            self.plan(logs, dice);
        }
        if self.steps.is_empty() || dice.one_in(4) { self.write(logs, dice) } else { self.step(logs, dice) }
    }

    pub(crate) fn is_copying(&self) -> bool {
        matches!(self.steps.front(), Some(Step::Copy(_) | Step::Truncate))
    }

    pub(crate) fn finish(&mut self, logs: &mut Logs, dice: &mut Dice) {
        while !self.steps.is_empty() {
            self.step(logs, dice);
        }
        self.finish_line(logs, dice);
    }

    fn write(&mut self, logs: &mut Logs, dice: &mut Dice) {
        if !self.unwritten.is_empty() {
            return self.finish_line(logs, dice);
        }
        let mut bytes = Vec::new();
        let (generation, len) = *logs.nodes[self.node].holds.get_or_insert((logs.generations.len(), 0));
        if generation == logs.generations.len() {
            logs.generations.push(Generation::default());
        }
        if len == 0 && self.habits.header_bytes > 0 {
            bytes.extend(HEADER_START);
            bytes.resize(self.habits.header_bytes - 1, b'-');
            bytes.push(b'\n');
            logs.generations[generation].header_bytes = bytes.len();
            if dice.rng.bool() {
                return self.append(&bytes, logs, dice);
            }
        }
        let is_burst = dice.one_in(self.habits.burst_odds);
        let mut last_line = 0;
        for index in 0..if is_burst { LONG_BYTES / 1000 + 8 } else { dice.rng.usize(1..=4) } {
            let is_indented = self.is_multiline && index > 0 && dice.rng.bool();
            let (prefix, tag) = (if is_indented { "  " } else { self.habits.prefix }, TAG as char);
            (last_line, self.lines) = (bytes.len(), self.lines + 1);
            bytes.extend(format!("{prefix}{tag}{generation}{tag}{:03}", self.lines).bytes());
            let filler_bytes = if is_burst { 1000 } else { dice.rng.usize(..=self.habits.filler_bytes) };
            bytes.resize(bytes.len() + filler_bytes, b'x');
            bytes.push(b'\n');
        }
        if dice.one_in(self.habits.half_line_odds) {
            self.unwritten = bytes.split_off(dice.rng.usize(last_line + 1..bytes.len()));
        }
        self.append(&bytes, logs, dice);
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
        if self.unwritten.contains(&TAG) {
            self.finish_line(logs, dice);
        }
    }

    fn plan(&mut self, logs: &Logs, dice: &mut Dice) {
        let Habits { method, is_dated, kept, archive, delays_compression, accident_odds, .. } = self.habits;
        let live = &self.live;
        // Two rotations of one log never fall in one tick of the kernel's clock.
        dice.monotonic += Duration::from_millis(5);
        if dice.one_in(accident_odds) {
            let own: Vec<_> = logs.names.keys().filter(|name| name.starts_with(live)).collect();
            return match dice.pick(&own) {
                name if name != live => self.steps.push_back(Step::Move(name.clone(), None)),
                _ if dice.rng.bool() => self.steps.push_back(Step::Truncate),
                _ => self.steps.extend([Step::Move(live.clone(), None), Step::Create, Step::Reopen]),
            };
        }
        let packed = |name: &str| format!("{name}.{}", archive.unwrap_or_default());
        let mut shift = |from: &str, to: Option<&str>| {
            self.steps.push_back(Step::Move(from.to_owned(), to.map(str::to_owned)));
            self.steps.push_back(Step::Move(packed(from), to.map(packed)));
        };
        if self.rotations.len() == kept {
            self.rotations.pop_back().inspect(|oldest| shift(oldest, None));
        }
        self.days += 1;
        if is_dated {
            self.rotations.push_front(format!(
                "{live}-2027{:02}{:02}",
                1 + self.days / 28,
                1 + self.days % 28
            ));
        } else {
            self.rotations.push_back(format!("{live}.{}", self.rotations.len() + 1));
            (1..self.rotations.len())
                .rev()
                .for_each(|to| shift(&self.rotations[to - 1], Some(&self.rotations[to])));
        }
        self.steps.retain(|step| matches!(step, Step::Move(from, _) if logs.names.contains_key(from)));
        let newest = self.rotations[0].clone();
        match method {
            Method::Rename => {
                self.steps.extend([Step::Move(live.clone(), Some(newest)), Step::Create, Step::Reopen])
            }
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
            Step::Reopen => {
                self.finish_tag(logs, dice);
                self.unwritten.clear();
                logs.nodes[self.node].handles -= 1;
                logs.nodes[self.node].has_writer = false;
                self.node = logs.names[&self.live];
                logs.nodes[self.node].handles += 1;
                logs.nodes[self.node].has_writer = true;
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
