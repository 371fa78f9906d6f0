//! Each destination beside its bare client library, which sends the same bytes to the same server.
//!
//! The servers only count what they get, so the figures are the sender's own. It prints a Markdown table.

mod http;
#[cfg(feature = "kafka")]
mod kafka;
#[allow(dead_code, reason = "only one style is needed here")]
#[path = "../src/lines.rs"]
mod lines;
#[path = "../src/http.rs"]
mod requests;
#[path = "../src/stopwatch.rs"]
mod stopwatch;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use fishweir::{Builder, Fault, FaultKind, Files, Pipeline, Sink, sink};

use lines::{Lines, Style};
use stopwatch::{Sample, Stopwatch};

/// Enough streams to fill a topic's partitions evenly.
const FILES: u64 = 250;

/// Measures the ClickHouse, HEC and Kafka destinations, and the Kafka source.
#[derive(Parser)]
struct Options {
    /// The number of 200-byte lines
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(FILES..))]
    events: u64,
    /// How many times each row is measured
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// A folder on the disk to measure [default: the one that holds this program]
    #[arg(long)]
    dir: Option<PathBuf>,
}

struct Bench {
    folder: PathBuf,
    events: u64,
    runs: u32,
}

type Row<'a> = (&'a str, &'a dyn Fn() -> Result<Sample>);

impl Bench {
    fn new(folder: &Path, options: &Options) -> Result<Self> {
        let (mut lines, mut text, each) =
            (Lines::new(Style::Access, 1), String::new(), options.events / FILES);
        let mut line = String::new();
        for file in 0..FILES {
            text.clear();
            for _ in 0..each {
                lines.next(&mut line)?;
                text.extend([&line, "\n"]);
            }
            fs::write(folder.join(format!("web{file}.log")), &text)?;
        }
        Ok(Self { folder: folder.to_owned(), events: each * FILES, runs: options.runs })
    }

    fn pipeline(&self) -> Builder {
        Pipeline::builder(self.folder.join("state"))
    }

    fn with_files(&self) -> Builder {
        self.pipeline().source(Files::new(self.folder.join("*.log")))
    }

    fn forget(&self) {
        let _ = fs::remove_dir_all(self.folder.join("state"));
        nix::unistd::sync();
    }

    fn time(&self, sink: impl Sink) -> Result<Sample> {
        let stopwatch = Stopwatch::start();
        let report = self.with_files().sink(sink).run_to_end()?;
        let sample = stopwatch.read();
        ensure!(report.queued == 0 && !report.has_failures(), "not everything was delivered");
        Ok(sample)
    }

    /// From the files, through the store.
    fn whole(&self, sink: impl Sink) -> Result<Sample> {
        self.forget();
        self.time(sink)
    }

    /// From the store, as after an outage. This is the work that the bare client is compared with.
    fn queued(&self, sink: impl Sink) -> Result<Sample> {
        self.forget();
        let down = || sink::from_fn(|_| Err(Fault::new(FaultKind::Temporary, "down")));
        // A second destination keeps the first from being written directly.
        let filling =
            self.with_files().named_sink(sink.name(), down()).named_sink("other", sink::from_fn(|_| Ok(())));
        let queued =
            filling.give_up_after(Duration::ZERO).run_to_end().err().and_then(|it| Some(it.report()?.queued));
        ensure!(queued == Some(self.events), "{queued:?} events were queued");
        self.time(sink)
    }

    /// Lets `rows` take turns, and prints each one's median beside that of the first.
    fn compare(&self, case: &str, rows: &[Row<'_>]) -> Result<()> {
        let mut samples = vec![Vec::new(); rows.len()];
        for _ in 0..self.runs {
            for ((_, measure), samples) in rows.iter().zip(&mut samples) {
                samples.push(measure()?);
            }
        }
        let mut bare_s = None;
        for ((name, _), samples) in rows.iter().zip(&mut samples) {
            samples.sort_by(|a, b| a.wall_s.total_cmp(&b.wall_s));
            let (Sample { wall_s, cpu_s }, millions) = (samples[samples.len() / 2], self.events as f64 / 1e6);
            let (rate, share) = (millions * 1e3 / wall_s, *bare_s.get_or_insert(wall_s) / wall_s * 100.0);
            println!(
                "| {case} | {name} | {wall_s:.2} s | {rate:.0}k | {share:.0}% | {:.2} s |",
                cpu_s / millions
            );
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    let beside = std::env::current_exe()?.with_file_name("");
    let folder =
        tempfile::Builder::new().prefix("bench").tempdir_in(options.dir.as_ref().unwrap_or(&beside))?;
    let bench = Bench::new(folder.path(), &options)?;
    println!("| Case | Path | Median | Events a second | Of the bare rate | CPU a million events |");
    println!("|---|---|--:|--:|--:|--:|");
    let sizes = http::measure(&bench)?;
    #[cfg(feature = "kafka")]
    kafka::measure(&bench)?;
    println!("\nCPU includes the server's. Bytes sent for each event: {sizes}.");
    Ok(())
}
