//! Each streaming source beside its bare client library, which takes the same messages from the same server,
//! decodes them, acknowledges them at once and keeps nothing.
//!
//! The servers send replies that were made beforehand, so the figures are the reader's own. It prints a
//! Markdown table.

mod http;
#[allow(dead_code, reason = "only one style is needed here")]
#[path = "../src/lines.rs"]
mod lines;
#[cfg(feature = "pulsar")]
mod pulsar;
#[path = "../src/stopwatch.rs"]
mod stopwatch;

use std::path::PathBuf;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::Parser;
use fishweir::connectors::StreamSource;
use fishweir::{Fault, Pipeline, sink};

use lines::{Lines, Style};
use stopwatch::{Sample, Stopwatch};

/// The distinct lines, which is also the most that Kinesis gives in one reply.
const LINES: usize = 10_000;
const PATIENCE: Duration = Duration::from_mins(10);

/// Measures the Kinesis, Pub/Sub and Pulsar sources.
#[derive(Parser)]
struct Options {
    /// The number of 200-byte messages
    #[arg(long, default_value_t = 2_000_000, value_parser = clap::value_parser!(u64).range(LINES as u64..))]
    events: u64,
    /// How many times each row is measured
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Only the cases whose names begin with this
    #[arg(long, default_value = "")]
    only: String,
    /// A folder on the disk to measure [default: the one that holds this program]
    #[arg(long)]
    dir: Option<PathBuf>,
}

struct Bench {
    options: Options,
    folder: PathBuf,
    /// A multiple of the lines.
    events: usize,
    lines: Vec<String>,
}

/// One server, and the two ways to read it.
struct Case<'a> {
    name: &'a str,
    library: &'a str,
    /// The server's time from its first message to the last acknowledgement. Without acknowledgements, a
    /// reader is timed until it ends.
    reports: Option<Receiver<Sample>>,
    /// Gives the number of messages.
    bare: &'a dyn Fn() -> Result<usize>,
    source: &'a dyn Fn() -> Result<StreamSource, Fault>,
}

impl Bench {
    fn read(&self, case: &Case<'_>, is_stored: bool) -> Result<usize> {
        let source = (case.source)().map_err(|fault| anyhow!("{fault}"))?;
        let builder = Pipeline::builder(self.folder.join("state")).source(source);
        let report =
            if is_stored { builder } else { builder.sink(sink::from_fn(|_| Ok(()))) }.run_to_end()?;
        Ok(report.events as usize)
    }

    /// Lets the rows take turns, and prints each one's median beside that of the first.
    fn compare(&self, case: &Case<'_>) -> Result<()> {
        if !case.name.starts_with(&self.options.only) {
            return Ok(());
        }
        let (discarded, stored) = (|| self.read(case, false), || self.read(case, true));
        let rows: [(&str, &dyn Fn() -> Result<usize>); 3] = [
            (case.library, case.bare),
            ("fishweir, to nowhere", &discarded),
            ("fishweir, to the store", &stored),
        ];
        let mut samples = [const { Vec::new() }; 3];
        for _ in 0..self.options.runs {
            for ((name, read), samples) in rows.iter().zip(&mut samples) {
                let _ = std::fs::remove_dir_all(self.folder.join("state"));
                let (stopwatch, count) = (Stopwatch::start(), read()?);
                ensure!(count == self.events, "{name} read {count} events");
                samples.push(
                    case.reports.as_ref().map_or(Ok(stopwatch.read()), |it| it.recv_timeout(PATIENCE))?,
                );
            }
        }
        let (mut bare_s, millions) = (None, self.events as f64 / 1e6);
        for ((name, _), samples) in rows.iter().zip(&mut samples) {
            samples.sort_by(|a, b| a.wall_s.total_cmp(&b.wall_s));
            let Sample { wall_s, cpu_s } = samples[samples.len() / 2];
            let (rate, share) = (millions * 1e3 / wall_s, *bare_s.get_or_insert(wall_s) / wall_s * 100.0);
            let cpu_s = cpu_s / millions;
            println!("| {} | {name} | {wall_s:.2} s | {rate:.0}k | {share:.0}% | {cpu_s:.2} s |", case.name);
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let (options, beside) = (Options::parse(), std::env::current_exe()?.with_file_name(""));
    let folder =
        tempfile::Builder::new().prefix("bench").tempdir_in(options.dir.as_ref().unwrap_or(&beside))?;
    let (mut maker, mut lines) = (Lines::new(Style::Access, 1), vec![String::new(); LINES]);
    lines.iter_mut().try_for_each(|line| maker.next(line))?;
    let events = options.events as usize / LINES * LINES;
    let bench = Bench { options, folder: folder.path().to_owned(), events, lines };
    println!("| Case | Path | Median | Events a second | Of the bare rate | CPU a million events |");
    println!("|---|---|--:|--:|--:|--:|");
    http::kinesis(&bench)?;
    http::pubsub(&bench)?;
    #[cfg(feature = "pulsar")]
    [100, 1].into_iter().try_for_each(|batch| pulsar::measure(&bench, batch))?;
    println!("\nCPU includes the server's.");
    Ok(())
}
