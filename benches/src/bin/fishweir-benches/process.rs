//! Runs programs, and measures their own use of CPU and memory.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, kill};
use nix::sys::time::TimeValLike;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub(crate) cpu_s: f64,
    pub(crate) peak_bytes: u64,
}

/// Runs `command` to its end, and returns its seconds and usage.
///
/// A child's peak memory starts from its parent's, so a fresh copy of this program, which holds next to
/// nothing, is the parent: see [`launch`].
pub(crate) fn run_to_end(command: &Command) -> Result<(f64, Usage)> {
    let mut launcher = Command::new(std::env::current_exe()?);
    let done = launcher.arg("--launch").arg(command.get_program()).args(command.get_args()).output()?;
    ensure!(done.status.success(), "{}", last_lines(&done.stderr));
    Ok(serde_json::from_slice(&done.stdout)?)
}

/// Runs a program, and prints what [`run_to_end`] returns.
pub(crate) fn launch(words: &[OsString]) -> Result<()> {
    let (program, arguments) = words.split_first().context("no program to launch")?;
    let start = Instant::now();
    let status = Command::new(program).args(arguments).stdout(Stdio::null()).status()?;
    let wall_s = start.elapsed().as_secs_f64();
    ensure!(status.success(), "{status}");
    let used = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let cpu_s = (used.user_time() + used.system_time()).num_microseconds() as f64 / 1e6;
    let usage = Usage { cpu_s, peak_bytes: used.max_rss() as u64 * 1024 };
    println!("{}", serde_json::to_string(&(wall_s, usage))?);
    Ok(())
}

/// A program that runs until it is told to stop. Dropping it kills it.
pub(crate) struct Daemon {
    pub(crate) child: Child,
    pub(crate) started: Instant,
    log: PathBuf,
}

impl Daemon {
    pub(crate) fn start(command: &mut Command, stdout: Stdio, log: &Path) -> Result<Self> {
        command.stdin(Stdio::null()).stdout(stdout).stderr(File::create(log)?);
        let started = Instant::now();
        Ok(Self { child: command.spawn()?, started, log: log.to_owned() })
    }

    pub(crate) fn check_alive(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => bail!("{status}: {}", self.stderr_tail()),
            None => Ok(()),
        }
    }

    /// The end of what it wrote to stderr.
    pub(crate) fn stderr_tail(&self) -> String {
        last_lines(&fs::read(&self.log).unwrap_or_default())
    }

    /// Its usage so far.
    pub(crate) fn usage(&self) -> Result<Usage> {
        let cpu_s = Duration::from(clock_getcpuclockid(self.pid()?)?.now()?).as_secs_f64();
        Ok(Usage { cpu_s, peak_bytes: self.number("status", "VmHWM:")? * 1024 })
    }

    /// The bytes that it has caused to be sent to the disk.
    pub(crate) fn written_bytes(&self) -> Result<u64> {
        self.number("io", "write_bytes:")
    }

    /// The number after `key` in one of its files under `/proc`.
    fn number(&self, file: &str, key: &str) -> Result<u64> {
        let text = fs::read_to_string(format!("/proc/{}/{file}", self.child.id()))?;
        let value = text.lines().find_map(|line| line.strip_prefix(key)).context("it has ended")?;
        Ok(value.trim_end_matches("kB").trim().parse()?)
    }

    fn pid(&self) -> Result<Pid> {
        Ok(Pid::from_raw(self.child.id().try_into()?))
    }

    /// Asks it to stop, and waits until it has.
    pub(crate) fn stop(mut self) -> Result<()> {
        self.check_alive()?;
        kill(self.pid()?, Signal::SIGTERM)?;
        let asked = Instant::now();
        while self.child.try_wait()?.is_none() {
            ensure!(asked.elapsed() < Duration::from_secs(30), "still running 30 s after SIGTERM");
            sleep(Duration::from_millis(10));
        }
        if self.child.wait()?.success() { Ok(()) } else { self.check_alive() }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn last_lines(log: &[u8]) -> String {
    let log = String::from_utf8_lossy(log);
    let lines: Vec<_> = log.lines().collect();
    lines[lines.len().saturating_sub(3)..].join("; ")
}
