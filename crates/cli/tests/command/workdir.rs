//! A scratch folder, with `logs/` and the state folder, in which the command runs.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use fishweir_test_support::eventually;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_fishweir");

pub(crate) struct Workdir(TempDir);

/// The exit status and output of a command that has ended.
#[derive(Debug)]
pub(crate) struct Output {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Output {
    pub(crate) fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    /// Asserts the exit status, and that standard error contains `message`.
    #[track_caller]
    pub(crate) fn exits(self, code: i32, message: &str) -> Self {
        assert!(self.code == Some(code) && self.stderr.contains(message), "{:?}: {}", self.code, self.stderr);
        self
    }
}

/// A child process that is killed on drop, so that a failing test leaves none behind.
pub(crate) struct Running(pub(crate) Child);

impl Running {
    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub(crate) fn wait(&mut self) -> ExitStatus {
        eventually(|| self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// Distinct lines of uneven length.
pub(crate) fn lines(numbers: std::ops::Range<usize>) -> String {
    numbers
        .map(|number| format!("2027-01-02T03:04:05Z request={number} {}\n", "x".repeat(number % 70)))
        .collect()
}

impl Workdir {
    pub(crate) fn new() -> Self {
        let dir = Self(tempfile::tempdir().unwrap());
        fs::create_dir(dir.path("logs")).unwrap();
        dir
    }

    pub(crate) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn append(&self, name: impl AsRef<Path>, text: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        File::options().create(true).append(true).open(path).unwrap().write_all(text.as_ref()).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The command with `args`, which are split at spaces.
    pub(crate) fn command(&self, args: &str) -> Command {
        self.command_for(PROGRAM, args)
    }

    pub(crate) fn command_for(&self, program: impl AsRef<Path>, args: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        command.args(args.split_whitespace()).current_dir(&self.0).stdin(Stdio::null());
        command.env("FISHWEIR_STATE", "state").env("HOME", self.path("home")).env("TZ", "UTC");
        command.env_remove("XDG_STATE_HOME");
        command
    }

    pub(crate) fn run(&self, args: &str) -> Output {
        Output::of(&mut self.command(args))
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub(crate) fn ok(&self, args: &str) -> String {
        self.run(args).exits(0, "").stdout
    }

    #[track_caller]
    pub(crate) fn json(&self, args: &str) -> Vec<Value> {
        self.ok(args).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Starts a command with pipes for its input and output. Its standard error goes to the file `stderr`.
    pub(crate) fn start(&self, args: &str) -> Running {
        let stderr = File::create(self.path("stderr")).unwrap();
        Running(
            self.command(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr).spawn().unwrap(),
        )
    }

    /// Waits until the store holds exactly `text`.
    #[track_caller]
    pub(crate) fn wait_stored(&self, text: &str) {
        eventually(|| self.run("cat").stdout == text);
    }
}
