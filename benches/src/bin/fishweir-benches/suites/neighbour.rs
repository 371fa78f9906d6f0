//! A flood beside a program that wants half of the cores, with and without the governor.
//!
//! The flood is JSON lines on standard input, which are parsed, redacted and encoded. The governor's windows are a
//! second, so that it acts after five seconds and not five minutes.

use std::fs::{self, File};
use std::hint::black_box;
use std::process::Stdio;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fishweir::SafeguardStatus;
use fishweir::governor::State;
use fishweir::store::StateReader;
use fishweir_benches::lines::Style;

use super::Bench;
use crate::cases::one_file;
use crate::data;
use crate::process::Daemon;
use crate::report::median;

pub(crate) const NAME: &str = "neighbour";
pub(crate) const HEADER: &str = "| Governor | The neighbour's speed, of that alone | fishweir's cores | Events a second \
                                 | Runs that were limited |\n|---|--:|--:|--:|--:|";

const ROUND_EVENTS: u64 = 200_000;
/// Five windows before it acts, and a few to settle.
const WARM_UP: Duration = Duration::from_secs(9);
const MEASURED: Duration = Duration::from_secs(5);
const SETTINGS: [(&str, &str); 3] =
    [("off", "eps_threshold = 'off'"), ("default, 50%", ""), ("cpu = \"25%\"", "cpu = '25%'")];
const PIPELINE: &str = "
source = { paths = '-', parser = 'json' }
rule = [{ redact = ['@card', '@email', '@ip', '@secret'] }]
destination = { url = '-', format = 'json' }
[governor]
window = '1s'
";
/// The file `rounds` gets a byte for each time that the lines were sent.
const FLOOD: &str = "cd trial && exec $F run --config config \
                     < <(while [ ! -e stop ] && cat ../logs/*; do echo >>rounds; done)";

struct Outcome {
    neighbour_speed: f64,
    cores: f64,
    eps: f64,
    was_limited: bool,
}

/// Keeps half of the cores busy for [`MEASURED`], and returns how much work they did.
fn neighbour() -> f64 {
    let started = Instant::now();
    let work = || {
        let mut rounds = 0.0;
        while started.elapsed() < MEASURED {
            (0..10_000u64).for_each(|number| _ = black_box(number));
            rounds += 1.0;
        }
        rounds
    };
    let count = thread::available_parallelism().map_or(1, usize::from).div_ceil(2);
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|_| scope.spawn(work)).collect();
        threads.into_iter().flat_map(thread::ScopedJoinHandle::join).sum()
    })
}

fn measure(bench: &Bench<'_>, setting: &str, round_events: u64) -> Result<Outcome> {
    let folder = bench.trial_folder();
    data::make_empty(&folder)?;
    fs::write(folder.join("config"), [PIPELINE, setting].concat())?;
    nix::unistd::sync();
    let alone = neighbour();

    let mut daemon = Daemon::start(&mut bench.shell(FLOOD), Stdio::null(), &folder.join("log"))?;
    sleep(WARM_UP);
    daemon.check_alive()?;
    let state = StateReader::open(folder.join("state"))?;
    let (cpu_s, read, started) = (daemon.usage()?.cpu_s, state.ledger()?.totals().read, Instant::now());
    let neighbour_speed = neighbour() / alone;
    let (cpu_s, elapsed_s) = (daemon.usage()?.cpu_s - cpu_s, started.elapsed().as_secs_f64());
    let read_after = state.ledger()?.totals().read;
    let was_limited = SafeguardStatus::read(&state)?.is_some_and(|it| it.governor == State::Limiting);

    File::create(folder.join("stop"))?;
    ensure!(daemon.child.wait()?.success(), "{}", daemon.stderr_tail());
    let sent = fs::metadata(folder.join("rounds"))?.len() * round_events;
    let delivered = state.ledger()?.totals().delivered;
    ensure!(delivered == sent, "it delivered {delivered} events of {sent}");
    let eps = (read_after - read) as f64 / elapsed_s;
    Ok(Outcome { neighbour_speed, cores: cpu_s / elapsed_s, eps, was_limited })
}

pub(super) fn run(bench: &Bench<'_>) -> Result<()> {
    let logs = one_file(Style::Json, ROUND_EVENTS).scaled(bench.scale).write(&bench.folder.join("logs"))?;
    let mut outcomes = SETTINGS.map(|_| Vec::new());
    for _ in 0..bench.runs {
        for ((name, setting), outcomes) in SETTINGS.iter().zip(&mut outcomes) {
            outcomes.push(measure(bench, setting, logs.digest.events).context(*name)?);
        }
    }
    for ((name, _), outcomes) in SETTINGS.iter().zip(&outcomes) {
        let middle = |value: fn(&Outcome) -> f64| median(outcomes.iter().map(value)).unwrap_or_default();
        let (speed, cores, eps) =
            (middle(|it| it.neighbour_speed * 100.0), middle(|it| it.cores), middle(|it| it.eps));
        let limited = outcomes.iter().filter(|it| it.was_limited).count();
        println!("| {name} | {speed:.0}% | {cores:.2} | {eps:.0} | {limited} of {} |", outcomes.len());
    }
    Ok(())
}
