//! The Markdown table that compares a connector with its bare client library.

use anyhow::Result;

use crate::stopwatch::{Timing, median};

/// The first two lines of the table.
pub const HEADER: &str = "| Case | Path | Median | Events a second | Of the bare rate | CPU a million events |\n\
                          |---|---|--:|--:|--:|--:|";

/// The name of a row, and how to measure it once.
pub type Row<'a> = (&'a str, &'a dyn Fn() -> Result<Timing>);

/// Measures `rows` in turn, `runs` times over, and prints each one's median beside that of the first.
pub fn compare(case: &str, rows: &[Row<'_>], runs: u32, events: u64) -> Result<()> {
    let mut timings = vec![Vec::new(); rows.len()];
    for _ in 0..runs {
        for ((_, measure), timings) in rows.iter().zip(&mut timings) {
            timings.push(measure()?);
        }
    }
    let (mut bare_s, millions) = (None, events as f64 / 1e6);
    for ((name, _), timings) in rows.iter().zip(timings) {
        let Timing { wall_s, cpu_s } = median(timings);
        let (rate, share) = (millions * 1e3 / wall_s, *bare_s.get_or_insert(wall_s) / wall_s * 100.0);
        println!(
            "| {case} | {name} | {wall_s:.2} s | {rate:.0}k | {share:.0}% | {:.2} s |",
            cpu_s / millions
        );
    }
    Ok(())
}
