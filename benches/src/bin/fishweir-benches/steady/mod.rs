//! What an ordinary load costs: processor time, bytes sent to the disk, syncs and latency.

mod arrivals;
mod load;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::stat::{major, minor};

use crate::cases::Destination;
use crate::measure::{STALL_TIMEOUT, Sample};
use crate::process::Daemon;
use crate::report::percentile;
use crate::tools::{Tool, Trial};
use crate::traffic::Traffic;
use crate::{receive, report};
use arrivals::Arrivals;
use load::Sender;
pub(crate) use load::{Load, Origin};

const WARM_UP: Duration = Duration::from_secs(3);
const MEASURED: Duration = Duration::from_secs(20);

pub(crate) const HEADER: &str = "| Case | Tool | Share of a core | Range | Times fishweir's | Disk bytes for each of log \
                                 | Device flushes a second | p99 | Store, of raw | Requests a second | Peak RSS |\n\
                                 |---|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|";

/// What a steady load costs besides CPU time.
#[derive(Clone, Copy)]
pub(crate) struct Costs {
    disk_ratio: f64,
    flushes_a_second: Option<f64>,
    p99_s: f64,
    store_ratio: Option<f64>,
    requests_a_second: Option<f64>,
}

/// The cells that follow a row's ratio.
pub(crate) fn cells(samples: &[Sample]) -> [Option<String>; 5] {
    let median =
        |cost: fn(Costs) -> Option<f64>| report::median(samples.iter().filter_map(|it| cost(it.costs?)));
    let tenths = |value: f64| format!("{value:.1}");
    [
        median(|it| Some(it.disk_ratio)).map(tenths),
        median(|it| it.flushes_a_second).map(tenths),
        median(|it| Some(it.p99_s)).map(report::seconds),
        median(|it| it.store_ratio).map(|ratio| format!("{:.0}%", ratio * 100.0)),
        median(|it| it.requests_a_second).map(tenths),
    ]
}

pub(crate) fn measure(trial: &Trial<'_>, load: Load) -> Result<Sample> {
    // The lines go to a copy, which leaves the data as it is for the next trial.
    let logs = trial.logs.data.write(&trial.folder.join("logs"))?;
    let (at_collector, collector) = (trial.case.to == Destination::Hec).then(Arrivals::at_collector).unzip();
    let trial = &Trial { logs: &logs, collector, ..*trial };
    let (mut daemon, address) = match load.origin {
        Origin::Syslog => {
            receive::start(trial, Traffic::SyslogTcp { connections: 1 }).map(|it| (it.0, Some(it.1)))?
        }
        Origin::Files | Origin::ShortLived => (trial.start()?, None),
    };
    // The lines that the files held at the start are delivered before measuring begins.
    let mut expected = if address.is_some() { 0 } else { logs.digest.events as usize };
    let (arrivals, _cat) = match at_collector {
        Some(arrivals) => (arrivals, None),
        None => watch_output(trial, &mut daemon)?,
    };
    wait_for(&arrivals, expected, &mut daemon)?;

    let mut sender = Sender::new(load, &logs, address)?;
    expected += sender.send_for(WARM_UP)?.len();
    nix::unistd::sync();
    let (before, flushes, requests) = (daemon.usage()?, device_flushes(trial.folder), arrivals.requests());
    let (written_bytes, stored_bytes) = (daemon.written_bytes()?, store_bytes(trial));
    let started = Instant::now();
    let sent = sender.send_for(MEASURED.mul_f64(trial.scale.max(0.1)))?;
    let (after, elapsed_s) = (daemon.usage()?, started.elapsed().as_secs_f64());
    let sent_bytes = sent.iter().map(|line| line.size_bytes).sum::<usize>() as f64;
    let mut costs = Costs {
        disk_ratio: (daemon.written_bytes()? - written_bytes) as f64 / sent_bytes,
        flushes_a_second: device_flushes(trial.folder)
            .zip(flushes)
            .map(|(now, then)| (now - then) as f64 / elapsed_s),
        p99_s: 0.0,
        store_ratio: trial.uses_store().then(|| (store_bytes(trial) - stored_bytes) as f64 / sent_bytes),
        requests_a_second: (trial.case.to == Destination::Hec)
            .then(|| (arrivals.requests() - requests) as f64 / elapsed_s),
    };

    wait_for(&arrivals, expected + sent.len(), &mut daemon)?;
    if trial.tool == Tool::Fishweir {
        daemon.stop()?;
    }
    ensure!(arrivals.count() == expected + sent.len(), "it repeated lines");
    let delay = |line: &load::Sent| {
        Ok((arrivals.of(line.hash).context("a line is missing")? - line.at).as_secs_f64())
    };
    costs.p99_s = percentile(&sent.iter().map(delay).collect::<Result<Vec<_>>>()?, 0.99);
    Ok(Sample { costs: Some(costs), ..Sample::new(((after.cpu_s - before.cpu_s) / elapsed_s, after)) })
}

/// Starts to note when lines arrive. The store is read by a process that must be kept until the end.
fn watch_output(trial: &Trial<'_>, daemon: &mut Daemon) -> Result<(Arrivals, Option<Daemon>)> {
    if !trial.uses_store() {
        fs::File::options().append(true).create(true).open(trial.output())?;
        return Ok((Arrivals::in_output(fs::File::open(trial.output())?), None));
    }
    while !trial.folder.join("state/lock").exists() {
        daemon.check_alive()?;
        sleep(Duration::from_millis(20));
    }
    let mut cat =
        Daemon::start(trial.fishweir("cat").arg("--follow"), Stdio::piped(), &trial.folder.join("follow"))?;
    Ok((Arrivals::in_output(cat.child.stdout.take().context("no pipe")?), Some(cat)))
}

fn wait_for(arrivals: &Arrivals, lines: usize, daemon: &mut Daemon) -> Result<()> {
    let started = Instant::now();
    while arrivals.count() < lines {
        daemon.check_alive()?;
        ensure!(started.elapsed() < STALL_TIMEOUT / 3, "it delivered {} lines of {lines}", arrivals.count());
        sleep(Duration::from_millis(20));
    }
    Ok(())
}

fn store_bytes(trial: &Trial<'_>) -> u64 {
    let segments = fs::read_dir(trial.folder.join("state/segments")).into_iter().flatten().flatten();
    segments.filter_map(|segment| Some(segment.metadata().ok()?.len())).sum()
}

/// How often the device that holds `folder` has been told to flush its cache, by any process.
fn device_flushes(folder: &Path) -> Option<u64> {
    let device = fs::metadata(folder).ok()?.dev();
    let own = format!("/sys/dev/block/{}:{}", major(device), minor(device));
    // A partition's flushes are counted for its disk.
    let disk = if Path::new(&own).join("partition").exists() { format!("{own}/..") } else { own };
    fs::read_to_string(format!("{disk}/stat")).ok()?.split_whitespace().nth(15)?.parse().ok()
}
