//! Start-up and the inspecting commands, with many files that are each a feed.

use anyhow::{Result, ensure};
use fishweir_benches::lines::Style;

use super::Bench;
use crate::data::{Data, Encoding};
use crate::process::run_to_end;

pub(super) fn run(bench: &Bench<'_>) -> Result<()> {
    let files = bench.scaled(100_000);
    let data = Data { style: Style::Access, files, events_per_file: 10, encoding: Encoding::Plain };
    data.write(&bench.folder.join("logs"))?;
    run_to_end(&bench.shell("$F ingest logs"))?;
    for (line, least_lines) in [
        ("$F ingest logs", 0),
        ("$F check logs", 1),
        ("$F status", 1),
        ("$F offsets", files),
        ("$F offsets --json", files),
        ("$F feeds --json", files),
        ("$F feeds show main:app0", 1),
        ("$F notables", 0),
        ("$F probe logs/app0.log", 1),
        ("$F verify", 1),
    ] {
        let lines = bench.time_shell(line)?;
        ensure!(lines >= least_lines, "`{line}` printed only {lines} lines");
    }
    Ok(())
}
