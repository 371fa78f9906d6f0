//! Runs a range of seeds.

use std::process::ExitCode;

use clap::Parser;
use fishweir_simulation::Simulation;

/// Runs seeded simulations of fishweir, and prints the trace of the first that fails.
#[derive(Parser)]
struct Arguments {
    /// The first seed
    #[arg(default_value_t = 0)]
    first: u64,
    /// How many seeds to run
    #[arg(default_value_t = 1)]
    count: u64,
    /// Print the trace of every seed
    #[arg(long)]
    trace: bool,
    /// Go on after a failure, and print one line for each
    #[arg(long)]
    keep_going: bool,
}

fn main() -> ExitCode {
    let Arguments { first, count, trace, keep_going } = Arguments::parse();
    let (mut seeds, mut failures, mut lines, mut kills, mut power_cuts) = (0_u64, 0_u64, 0, 0, 0);
    for seed in first..first.saturating_add(count) {
        let outcome = Simulation::new(seed).run();
        seeds += 1;
        lines += outcome.lines;
        kills += outcome.kills;
        power_cuts += outcome.power_cuts;
        if trace || (outcome.failure.is_some() && !keep_going) {
            print!("{}", Simulation::new(seed).traced().run().trace);
        }
        if let Some(failure) = outcome.failure {
            println!("seed {seed}: {failure}");
            failures += 1;
            if !keep_going {
                break;
            }
        }
        if seeds % 10_000 == 0 {
            eprintln!("{seeds} seeds, {failures} failed");
        }
    }
    println!("{seeds} seeds, {failures} failed: {lines} lines, {kills} kills, {power_cuts} power cuts");
    ExitCode::from(u8::from(failures > 0))
}
