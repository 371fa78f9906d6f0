//! A scratch folder, with `logs/` and a state in it, in which the command runs.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

const PROGRAM: &str = env!("CARGO_BIN_EXE_fishweir");
const NOBODY: u32 = 65_534;

pub(crate) struct Site {
    dir: TempDir,
}

/// How a command ended.
#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Ran {
    pub(crate) fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }

    /// Asserts the exit status, and that standard error has `message`.
    #[track_caller]
    pub(crate) fn ends(self, code: i32, message: &str) -> Self {
        assert!(self.code == Some(code) && self.err.contains(message), "{:?}: {}", self.code, self.err);
        self
    }
}

/// A process that a failing test does not leave behind.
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

#[track_caller]
pub(crate) fn eventually(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60), "it never came about");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Distinct lines of uneven length.
pub(crate) fn lines(numbers: std::ops::Range<usize>) -> String {
    numbers
        .map(|number| format!("2027-01-02T03:04:05Z request={number} {}\n", "x".repeat(number % 70)))
        .collect()
}

impl Site {
    pub(crate) fn new() -> Self {
        let site = Self { dir: tempfile::tempdir().unwrap() };
        fs::create_dir(site.path("logs")).unwrap();
        site
    }

    pub(crate) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(crate) fn append(&self, name: &str, text: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        File::options().create(true).append(true).open(path).unwrap().write_all(text.as_ref()).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The command with the arguments `words`, which are split at spaces.
    pub(crate) fn command(&self, words: &str) -> Command {
        self.command_at(PROGRAM, words)
    }

    fn command_at(&self, program: &str, words: &str) -> Command {
        let mut command = Command::new(program);
        command.args(words.split_whitespace()).current_dir(&self.dir).stdin(Stdio::null());
        command.env("FISHWEIR_STATE", "state").env("HOME", self.path("home")).env("TZ", "UTC");
        command.env_remove("XDG_STATE_HOME");
        command
    }

    pub(crate) fn run(&self, words: &str) -> Ran {
        Ran::of(&mut self.command(words))
    }

    /// Runs the command as a user to whom file permissions apply.
    pub(crate) fn run_unprivileged(&self, words: &str) -> Ran {
        if !rustix::process::geteuid().is_root() {
            return self.run(words);
        }
        // Through a descriptor, because the build folder may be in root's home.
        let mut command = self.command_at("/proc/self/fd/0", words);
        Ran::of(command.stdin(File::open(PROGRAM).unwrap()).uid(NOBODY).gid(NOBODY))
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub(crate) fn ok(&self, words: &str) -> String {
        self.run(words).ends(0, "").out
    }

    #[track_caller]
    pub(crate) fn json(&self, words: &str) -> Vec<Value> {
        self.ok(words).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Starts a command with pipes for its input and output. Its standard error goes to the file `stderr`.
    pub(crate) fn start(&self, words: &str) -> Running {
        let stderr = File::create(self.path("stderr")).unwrap();
        Running(
            self.command(words).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr).spawn().unwrap(),
        )
    }

    #[track_caller]
    pub(crate) fn wait_stored(&self, text: &str) {
        eventually(|| self.run("cat").out == text);
    }
}
