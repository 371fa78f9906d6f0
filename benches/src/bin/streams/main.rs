//! Each streaming source beside its bare client library, which takes the same messages from the same server,
//! decodes them, acknowledges them at once and keeps nothing.
//!
//! The servers send replies that were made beforehand, so the figures are the reader's own. It prints a
//! Markdown table.

mod http;
#[cfg(feature = "pulsar")]
mod pulsar;

use std::path::PathBuf;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::Parser;
use fishweir::connectors::StreamSource;
use fishweir::{Fault, Pipeline, sink};
use fishweir_benches::lines::{Lines, Style};
use fishweir_benches::stopwatch::{Stopwatch, Timing};
use fishweir_benches::{comparison, scratch_folder};

/// The number of distinct lines, which is also the most that Kinesis gives in one reply.
const LINES: usize = 10_000;
const TIMEOUT: Duration = Duration::from_mins(10);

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
    /// A multiple of [`LINES`].
    events: usize,
    lines: Vec<String>,
}

/// One server, and the two ways to read it.
struct Case<'a> {
    name: &'a str,
    library: &'a str,
    /// The server's time from its first message to the last acknowledgement. Without acknowledgements, a
    /// reader is timed until it ends.
    reports: Option<Receiver<Timing>>,
    /// Reads with the bare library, and returns the number of messages.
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

    fn compare(&self, case: &Case<'_>) -> Result<()> {
        if !case.name.starts_with(&self.options.only) {
            return Ok(());
        }
        let time = |read: &dyn Fn() -> Result<usize>| {
            let _ = std::fs::remove_dir_all(self.folder.join("state"));
            let (stopwatch, count) = (Stopwatch::start(), read()?);
            ensure!(count == self.events, "{}: {count} events were read", case.name);
            Ok(case.reports.as_ref().map_or(Ok(stopwatch.read()), |it| it.recv_timeout(TIMEOUT))?)
        };
        let rows: [comparison::Row<'_>; 3] = [
            (case.library, &|| time(case.bare)),
            ("fishweir, to nowhere", &|| time(&|| self.read(case, false))),
            ("fishweir, to the store", &|| time(&|| self.read(case, true))),
        ];
        comparison::compare(case.name, &rows, self.options.runs, self.events as u64)
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    let folder = scratch_folder(options.dir.as_deref())?;
    let (mut maker, mut lines) = (Lines::new(Style::Access, 1), vec![String::new(); LINES]);
    lines.iter_mut().try_for_each(|line| maker.next(line))?;
    let events = options.events as usize / LINES * LINES;
    let bench = Bench { options, folder: folder.path().to_owned(), events, lines };
    println!("{}", comparison::HEADER);
    http::kinesis(&bench)?;
    http::pubsub(&bench)?;
    #[cfg(feature = "pulsar")]
    [100, 1].into_iter().try_for_each(|batch| pulsar::measure(&bench, batch))?;
    println!("\nCPU includes the server's.");
    Ok(())
}
