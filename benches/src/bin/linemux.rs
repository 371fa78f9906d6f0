//! The smallest build of `Tail` beside the crate `linemux`: crates, build time and speed. It prints Markdown tables.
//!
//! It makes release builds of the two programs in `benches/linemux`, so it need not be one itself.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use fishweir_benches::lines::{Lines, Style};
use fishweir_benches::scratch_folder;
use fishweir_benches::stopwatch::{Stopwatch, Timing, median};

const PROGRAMS: [&str; 2] = ["with-fishweir", "with-linemux"];
const STEADY_LINES_A_SECOND: u32 = 1000;

/// Compares the smallest build of fishweir's tail with linemux.
#[derive(Parser)]
struct Options {
    /// The number of lines in each backlog
    #[arg(long, default_value_t = 2_000_000, value_parser = clap::value_parser!(u64).range(100..))]
    lines: u64,
    /// How long the steady load lasts
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// How many times each case is measured. The builds are measured once
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Keep the builds in this folder. Their times then mean something only if it was empty
    #[arg(long)]
    builds: Option<PathBuf>,
}

fn cargo(command: &str) -> Command {
    let mut cargo = Command::new("cargo");
    // A compiler cache would hide the time of a build.
    cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/linemux")).env("RUSTC_WRAPPER", "");
    cargo.args([command, "--quiet"]).stderr(Stdio::inherit());
    cargo
}

fn printed_by(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?}: {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// Builds `program` under `builds`, prints its row, and returns its path.
fn build(program: &str, builds: &Path) -> Result<PathBuf> {
    let tree = printed_by(cargo("tree").args(["-p", program, "-e", "normal,build", "--prefix", "none"]))?;
    let crates: HashSet<_> = tree.lines().skip(1).map(|line| line.trim_end_matches(" (*)")).collect();
    let (target, stopwatch) = (builds.join(program), Stopwatch::of_children());
    printed_by(cargo("build").args(["--release", "-p", program, "--target-dir"]).arg(&target))?;
    let (Timing { wall_s, cpu_s }, path) = (stopwatch.read(), target.join("release").join(program));
    let megabytes = fs::metadata(&path)?.len() as f64 / 1e6;
    println!("| {program} | {} | {wall_s:.0} s | {cpu_s:.0} s | {megabytes:.1} MB |", crates.len());
    Ok(path)
}

/// Some log files, and what a program has to find in them.
struct Logs {
    paths: Vec<PathBuf>,
    lines: u64,
    text_bytes: u64,
}

impl Logs {
    fn write(folder: &Path, style: Style, files: u64, lines: u64) -> Result<Self> {
        let (mut source, each) = (Lines::new(style, 1), lines / files);
        let mut logs = Self { paths: Vec::new(), lines: each * files, text_bytes: 0 };
        for path in (0..files).map(|number| folder.join(format!("web{number}-access.log"))) {
            let text = source.text(each)?;
            logs.text_bytes += text.len() as u64 - each;
            fs::write(&path, text)?;
            logs.paths.push(path);
        }
        Ok(logs)
    }

    /// Times `program` from its start to its exit, and calls `write` once it follows the files.
    fn time(&self, program: &Path, write: impl FnOnce() -> Result<()>) -> Result<Timing> {
        let (mut command, stopwatch) = (Command::new(program), Stopwatch::of_children());
        let mut child =
            command.arg(self.lines.to_string()).args(&self.paths).stdout(Stdio::piped()).spawn()?;
        let mut printed = BufReader::new(child.stdout.take().context("it has no output")?).lines();
        printed.next().context("it did not start")??;
        write()?;
        let bytes: u64 = printed.next().context("it did not finish")??.parse()?;
        ensure!(child.wait()?.success() && bytes == self.text_bytes, "{program:?} read {bytes} bytes");
        Ok(stopwatch.read())
    }

    fn read_backlog(&self, program: &Path) -> Result<Timing> {
        self.time(program, || Ok(()))
    }

    /// Writes the first file again while `program` follows it, with one write for each line.
    fn follow(&self, program: &Path) -> Result<Timing> {
        let (text, mut file) = (fs::read_to_string(&self.paths[0])?, File::create(&self.paths[0])?);
        self.time(program, || {
            let started = Instant::now();
            for (number, line) in (0..).zip(text.split_inclusive('\n')) {
                sleep(
                    (Duration::from_secs(number) / STEADY_LINES_A_SECOND).saturating_sub(started.elapsed()),
                );
                file.write_all(line.as_bytes())?;
            }
            Ok(())
        })
    }
}

fn main() -> Result<()> {
    let (options, scratch) = (Options::parse(), scratch_folder(None)?);
    let builds = std::path::absolute(options.builds.as_deref().unwrap_or(scratch.path()))?;
    printed_by(&mut cargo("fetch"))?;
    println!("| Program | Crates | Release build | Its processor time | Size |\n|---|--:|--:|--:|--:|");
    let programs = [build(PROGRAMS[0], &builds)?, build(PROGRAMS[1], &builds)?];

    println!("\n| Case | fishweir | linemux | Ratio | Processor: fishweir | linemux | Ratio |");
    println!("|---|--:|--:|--:|--:|--:|--:|");
    let compare = |case: &str, style, files, lines, measure: fn(&Logs, &Path) -> Result<Timing>| {
        let folder = scratch_folder(Some(scratch.path()))?;
        let (logs, mut timings) = (Logs::write(folder.path(), style, files, lines)?, [vec![], vec![]]);
        for _ in 0..options.runs {
            for (program, timings) in programs.iter().zip(&mut timings) {
                timings.push(measure(&logs, program)?);
            }
        }
        let [ours, theirs] = timings.map(median);
        let cells = |ours: f64, theirs: f64| format!("{ours:.3} s | {theirs:.3} s | {:.1}", theirs / ours);
        println!("| {case} | {} | {} |", cells(ours.wall_s, theirs.wall_s), cells(ours.cpu_s, theirs.cpu_s));
        anyhow::Ok(())
    };
    compare("200-byte lines in one file", Style::Access, 1, options.lines, Logs::read_backlog)?;
    compare("200-byte lines in 100 files", Style::Access, 100, options.lines, Logs::read_backlog)?;
    compare("40-byte lines in one file", Style::Short, 1, options.lines, Logs::read_backlog)?;
    let steady_lines = u64::from(options.seconds) * u64::from(STEADY_LINES_A_SECOND);
    compare("A steady 1,000 lines a second", Style::Access, 1, steady_lines, Logs::follow)
}
