//! The process under test, from one start until it is killed or stopped.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::{TOKEN, senders};

const SAMPLE_EVERY: Duration = Duration::from_millis(250);
const TICKS_PER_S: f64 = 100.0;

/// Each gauge's name, and how far it may rise within one lifetime: by a factor, plus an amount. The margin
/// allows for the files and connections that come and go.
const GAUGES: [(&str, f64, f64); 3] = [("MiB", 1.2, 4.0), ("descriptors", 1.0, 12.0), ("threads", 1.0, 2.0)];

/// The binary under test, its working folder and the address of its console.
pub(crate) struct Deployment {
    pub(crate) binary: PathBuf,
    pub(crate) dir: PathBuf,
    pub(crate) console: SocketAddr,
}

/// Dropping it kills it.
pub(crate) struct Process<'a> {
    deployment: &'a Deployment,
    child: Child,
}

/// What was measured between one start and the kill that followed.
pub(crate) struct Lifetime {
    span: Duration,
    is_long: bool,
    pub(crate) reloads: usize,
    cpu_s: f64,
    samples: Vec<[f64; GAUGES.len()]>,
}

impl Deployment {
    pub(crate) fn command(&self, verb: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command.args([verb, "--config", "fishweir.toml"]).current_dir(&self.dir).stdin(Stdio::null());
        command.env("FISHWEIR_TOKEN", TOKEN).env("no_proxy", "127.0.0.1");
        command
    }

    pub(crate) fn start(&self) -> Result<Process<'_>> {
        let log = File::options().create(true).append(true).open(self.dir.join("stderr"))?;
        Ok(Process { deployment: self, child: self.command("run").stderr(log).spawn()? })
    }

    fn status(&self) -> Option<Value> {
        serde_json::from_slice(&self.command("status").arg("--json").output().ok()?.stdout).ok()
    }

    pub(crate) fn has_synced(&self) -> bool {
        self.status().is_some_and(|status| !status["nodes"][0]["synced"].is_null())
    }

    pub(crate) fn has_nothing_queued(&self) -> bool {
        self.status().is_some_and(|status| status["running"] == true && status["queued"] == 0)
    }
}

impl Process<'_> {
    /// Watches it for `span`, and kills it.
    pub(crate) fn run_and_kill(
        mut self,
        span: Duration,
        is_long: bool,
        mut reloads: impl FnMut() -> bool,
    ) -> Result<Lifetime> {
        let (end, mut lifetime) =
            (Instant::now() + span, Lifetime { span, is_long, reloads: 0, cpu_s: 0.0, samples: Vec::new() });
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            thread::sleep(left.min(SAMPLE_EVERY));
            self.check_alive()?;
            lifetime.samples.push(self.sample()?);
            // An answer also shows that it has come far enough to handle signals.
            let is_due = lifetime.samples.len().is_multiple_of(4);
            if is_due
                && senders::request(self.deployment.console, "GET /metrics", "Bearer", "").unwrap_or(false)
                && reloads()
            {
                kill_process(Pid::from_child(&self.child), Signal::HUP)?;
                lifetime.reloads += 1;
            }
        }
        // The name before the bracket may hold spaces. User and system time are the 14th and 15th values.
        let stat = fs::read_to_string(self.proc("stat"))?;
        let ticks = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
        lifetime.cpu_s = ticks.map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_PER_S;
        Ok(lifetime)
    }

    /// Stops it cleanly once `is_done` holds or `timeout` runs out, and returns whether it held.
    pub(crate) fn stop_when(mut self, is_done: impl Fn() -> bool, timeout: Duration) -> Result<bool> {
        let (end, mut has_held) = (Instant::now() + timeout, false);
        while !has_held && Instant::now() < end {
            thread::sleep(SAMPLE_EVERY);
            self.check_alive()?;
            has_held = is_done();
        }
        kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        let status = self.child.wait()?;
        ensure!(status.success(), "after SIGTERM it ended with {status}");
        Ok(has_held)
    }

    fn check_alive(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => bail!("it ended by itself, with {status}"),
            None => Ok(()),
        }
    }

    fn proc(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.child.id())
    }

    fn sample(&self) -> Result<[f64; GAUGES.len()]> {
        let status = fs::read_to_string(self.proc("status"))?;
        let value = |key: &str| {
            let text = status.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next());
            text.and_then(|text| text.parse::<f64>().ok()).with_context(|| format!("its status has no {key}"))
        };
        Ok([value("VmRSS:")? / 1024.0, fs::read_dir(self.proc("fd"))?.count() as f64, value("Threads:")?])
    }
}

impl Drop for Process<'_> {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

impl Lifetime {
    /// The median of one gauge in each quarter of the lifetime.
    fn quarters(&self, gauge: usize) -> [f64; 4] {
        std::array::from_fn(|quarter| {
            let part =
                &self.samples[self.samples.len() * quarter / 4..self.samples.len() * (quarter + 1) / 4];
            let mut values: Vec<_> = part.iter().map(|sample| sample[gauge]).collect();
            values.sort_by(f64::total_cmp);
            values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
        })
    }
}

/// Prints the long lifetimes, and returns whether each was flat from its second quarter to its last.
pub(crate) fn report(lifetimes: &[Lifetime]) -> bool {
    let mut is_flat = true;
    for lifetime in lifetimes.iter().filter(|lifetime| lifetime.is_long) {
        let (seconds, reloads) = (lifetime.span.as_secs_f64(), lifetime.reloads);
        let load = 100.0 * lifetime.cpu_s / seconds;
        println!(
            "\na life of {seconds:.0} s, with {reloads} reloads, at {load:.0}% of a core; median of each quarter:"
        );
        for (gauge, (name, factor, amount)) in GAUGES.into_iter().enumerate() {
            let [first, second, third, last] = lifetime.quarters(gauge);
            let peak = lifetime.samples.iter().map(|sample| sample[gauge]).fold(0.0, f64::max);
            let holds = last <= second * factor + amount;
            let verdict = if holds { "flat" } else { "RISING" };
            println!(
                "{name:<14}{first:>9.1}{second:>9.1}{third:>9.1}{last:>9.1}   peak {peak:>6.1}   {verdict}"
            );
            is_flat &= holds;
        }
    }
    is_flat
}
