//! Numbered lines: what was sent, what arrived, and the difference.

use std::collections::HashMap;

use chrono::{SecondsFormat, Utc};

/// The lines of one log or one sender. None is ever sent twice.
pub(crate) struct Stream {
    name: &'static str,
    /// For each line, whether it must arrive because it is in a file or was acknowledged.
    is_required: Vec<bool>,
}

/// What follows a line's number. Its length varies, and shows whether the line is whole.
fn padding(number: usize) -> String {
    "x".repeat(number % 90) + "."
}

impl Stream {
    pub(crate) fn new(name: &'static str) -> Self {
        Self { name, is_required: Vec::new() }
    }

    /// The next `count` lines, each with its newline.
    pub(crate) fn lines(&mut self, count: usize) -> String {
        let (first, now) = (self.is_required.len(), Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true));
        self.is_required.resize(first + count, false);
        (first..first + count)
            .map(|number| format!("{now} {} {number} {}\n", self.name, padding(number)))
            .collect()
    }

    /// Notes that the last `count` lines must arrive.
    pub(crate) fn require(&mut self, count: usize) {
        self.is_required.iter_mut().rev().take(count).for_each(|is_required| *is_required = true);
    }
}

/// How often each line reached one destination.
#[derive(Default)]
pub(crate) struct Tally {
    counts: HashMap<String, Vec<u8>>,
    /// Lines that nobody sent.
    damaged: usize,
}

impl Tally {
    pub(crate) fn add(&mut self, line: &str) {
        let words: Vec<_> = line.split(' ').collect();
        let number = words.get(2).and_then(|word| word.parse::<usize>().ok());
        let Some(number) = number.filter(|&it| it < 1 << 32 && words[3..] == [padding(it)]) else {
            self.damaged += 1;
            return;
        };
        let counts = self.counts.entry(words[1].to_owned()).or_default();
        counts.resize(counts.len().max(number + 1), 0);
        counts[number] = counts[number].saturating_add(1);
    }

    fn of(&self, stream: &Stream) -> &[u8] {
        self.counts.get(stream.name).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn lost(&self, stream: &Stream) -> usize {
        let counts = self.of(stream).iter().chain(std::iter::repeat(&0));
        stream
            .is_required
            .iter()
            .zip(counts)
            .filter(|&(&is_required, &count)| is_required && count == 0)
            .count()
    }

    fn arrived(&self, stream: &Stream) -> usize {
        self.of(stream).iter().filter(|&&count| count > 0).count()
    }

    fn repeated(&self, stream: &Stream) -> usize {
        self.of(stream).iter().map(|&count| usize::from(count.saturating_sub(1))).sum()
    }
}

/// Prints a row for each stream, and returns whether the guarantees held. `file` must get each required line
/// exactly once, and `server` at least once.
pub(crate) fn report(streams: &[Stream], file: &Tally, server: &Tally) -> bool {
    println!("{:<32}  {:-^27}  {:-^27}", "", " to the file ", " to the failing server ");
    let row = |name: &str, cells: [&dyn std::fmt::Display; 8]| {
        let [sent, required, a, b, c, d, e, f] = cells;
        println!("{name:<14}{sent:>9}{required:>9}  {a:>9}{b:>9}{c:>9}  {d:>9}{e:>9}{f:>9}");
    };
    row("stream", [&"sent", &"promised", &"arrived", &"lost", &"repeated", &"arrived", &"lost", &"repeated"]);
    let mut has_passed = file.damaged + server.damaged == 0;
    for stream in streams {
        let required = stream.is_required.iter().filter(|&&is_required| is_required).count();
        let [[arrived, lost, repeated], remote] =
            [file, server].map(|tally| [tally.arrived(stream), tally.lost(stream), tally.repeated(stream)]);
        let sent = stream.is_required.len();
        row(stream.name, [&sent, &required, &arrived, &lost, &repeated, &remote[0], &remote[1], &remote[2]]);
        // A stream that seldom got through would lose nothing and prove nothing.
        has_passed &= lost + repeated + remote[1] == 0 && arrived == remote[0] && arrived > sent / 4;
    }
    println!("damaged lines: {} in the file, {} at the server", file.damaged, server.damaged);
    has_passed
}
