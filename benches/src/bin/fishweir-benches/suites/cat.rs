//! `cat` with each filter, beside `zstd -dc | grep` on the same lines.

use std::fs;

use anyhow::{Result, ensure};
use fishweir_benches::lines::{Lines, Style};

use super::Bench;
use crate::process::run_to_end;

const FILES: u64 = 10;
const PATTERNS: [&str; 3] = ["r=abcde", " 50[0-9] [0-9]+ ", "(POST|PUT) /(cart|orders)/.*Firefox"];

pub(super) fn run(bench: &Bench<'_>) -> Result<()> {
    let (each, mut lines) = (bench.scaled(5_000_000), Lines::new(Style::Access, 2));
    for number in 0..FILES {
        let file = format!("app{number}x.log");
        fs::write(bench.folder.join(&file), lines.text(each)?)?;
        let labels = format!("--host web{number} --index shop{number}");
        run_to_end(
            &bench.shell(&format!("$F ingest {file} {labels} && zstd -1 -c {file} >>all.zst && rm {file}")),
        )?;
    }
    let expect = |line: &str, expected: u64| {
        let found = bench.time_shell(line)?;
        ensure!(found == expected, "`{line}` printed {found} lines, for {expected}");
        Ok(())
    };
    expect("$F cat", FILES * each)?;
    expect("$F cat --format json", FILES * each)?;
    expect("zstd -dc all.zst", FILES * each)?;
    for filter in ["--source '*app3x.log'", "--host web3", "--sourcetype app3x", "--index shop3"] {
        expect(&format!("$F cat {filter}"), each)?;
    }
    expect("$F cat --host nobody", 0)?;
    let grep = |pattern| {
        bench.time_shell(&format!("zstd -dc all.zst | {{ LC_ALL=C grep -E '{pattern}' || true; }}"))
    };
    expect("$F cat --since 2026-01-01T00:01:00Z --until 2026-01-01T00:02:00Z", grep("01/Jan/2026:00:01:")?)?;
    PATTERNS.into_iter().try_for_each(|pattern| expect(&format!("$F cat --grep '{pattern}'"), grep(pattern)?))
}
