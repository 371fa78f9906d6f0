//! A node that writes and rotates logs, and the commands that pull them from it.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::sshd::{Sshd, tool};
use crate::workdir::{Output, Running, Workdir};

pub(super) const WITH_KEY: &str = "--ssh-key id";

/// Naming a key, even one that is absent, stops `ssh` from trying those in the user's `~/.ssh`.
const CLIENT_CONFIG: &str = "IdentityFile absent\nGlobalKnownHostsFile /dev/null\n";

pub(super) struct Node {
    pub(super) sshd: Sshd,
    pub(super) dir: Workdir,
    /// What the store should hold. [`append`](Self::append) adds to it.
    pub(super) expected: String,
    random: fastrand::Rng,
}

impl Node {
    pub(super) fn start() -> Self {
        Self::with_password(None)
    }

    pub(super) fn with_password(password: Option<&str>) -> Self {
        let dir = Workdir::new();
        dir.append("ssh_config", CLIENT_CONFIG);
        let sshd = Sshd::start(&dir, password);
        Self { sshd, dir, expected: String::new(), random: fastrand::Rng::with_seed(1) }
    }

    pub(super) fn address(&self) -> String {
        format!("127.0.0.1:{}", self.sshd.port)
    }

    /// Appends `count` lines that compress poorly to a file in `logs/`.
    pub(super) fn append(&mut self, name: impl AsRef<Path>, count: usize) {
        let start = self.expected.len();
        for _ in 0..count {
            self.expected.extend((0..60).map(|_| self.random.alphanumeric()).chain(['\n']));
        }
        self.dir.append(Path::new("logs").join(name), &self.expected[start..]);
    }

    /// Has logrotate rename and compress `logs/app.log`, and create an empty one.
    pub(super) fn rotate(&self) {
        let rule = format!("{:?} {{\nrotate 99\ncreate\ncompress\n}}\n", self.dir.path("logs/app.log"));
        fs::write(self.dir.path("logrotate.conf"), rule).unwrap();
        self.run_tool("logrotate", "-f -s logrotate.state logrotate.conf");
    }

    #[track_caller]
    pub(super) fn run_tool(&self, name: &str, args: &str) {
        Output::of(&mut tool(&self.dir, name, args)).exits(0, "");
    }

    /// Sets the shell script through which new sessions send their output, so that it can cut or freeze them.
    pub(super) fn set_filter(&self, script: &str) {
        // A running shell is still reading the old file, so that one is replaced and not overwritten.
        fs::write(self.dir.path("filter.new"), script).unwrap();
        fs::rename(self.dir.path("filter.new"), self.dir.path("filter")).unwrap();
    }

    /// How many bytes the SFTP server has sent, in all sessions.
    pub(super) fn sent_bytes(&self) -> u64 {
        self.dir.path("sent").metadata().map_or(0, |sent| sent.len())
    }

    /// The command, cut off from the user's SSH settings, agent and password.
    pub(super) fn command(&self, args: &str) -> Command {
        let mut command =
            self.dir.command(&format!("{args} --ssh-known-hosts known_hosts --ssh-config ssh_config"));
        command.env_remove("SSH_AUTH_SOCK").env_remove("FISHWEIR_SSH_PASSWORD");
        command
    }

    fn url(&self, pattern: &str) -> String {
        format!("ssh://logs@{}{}", self.address(), self.dir.path("logs").join(pattern).display())
    }

    /// `fishweir ingest` for `pattern` in `logs/`.
    pub(super) fn ingest_command(&self, pattern: &str, flags: &str) -> Command {
        let mut command = self.command(&format!("ingest {flags}"));
        command.arg(self.url(pattern));
        command
    }

    pub(super) fn try_ingest(&self, pattern: &str, flags: &str) -> Output {
        Output::of(&mut self.ingest_command(pattern, &format!("{WITH_KEY} {flags}")))
    }

    #[track_caller]
    pub(super) fn ingest(&self, pattern: &str) {
        self.try_ingest(pattern, "").exits(0, "");
    }

    /// Reads `logs/app.log` from two nodes: `a` is this one, and `b` is at the address `other`.
    pub(super) fn ingest_with_node(&self, other: &str, settings: &str) -> Output {
        let (path, address) = (self.dir.path("logs/app.log"), self.address());
        let nodes = format!("[{{ name = 'a', host = '{address}' }}, {{ name = 'b', host = '{other}' }}]");
        let config = format!(
            "[[source]]\npaths = [{path:?}]\n[source.ssh]\nuser = 'logs'\nnodes = {nodes}\n{settings}"
        );
        fs::write(self.dir.path("c.toml"), config).unwrap();
        Output::of(&mut self.command(&format!("ingest -c c.toml {WITH_KEY}")))
    }

    /// Starts `fishweir run` for `pattern` in `logs/`. Its standard error goes to the file `stderr`.
    pub(super) fn follow(&self, pattern: &str, timeout: &str) -> Running {
        let settings = format!("ssh = {{ timeout = '{timeout}', poll_interval = '250ms' }}");
        self.dir.append("c.toml", format!("[[source]]\nurl = '{}'\n{settings}\n", self.url(pattern)));
        let stderr = fs::File::create(self.dir.path("stderr")).unwrap();
        Running(self.command(&format!("run -c c.toml {WITH_KEY}")).stderr(stderr).spawn().unwrap())
    }

    #[track_caller]
    pub(super) fn assert_all_stored(&self) {
        let stored = self.dir.ok("cat");
        assert!(
            stored == self.expected,
            "{} bytes differ from the {} expected",
            stored.len(),
            self.expected.len()
        );
    }

    /// The status of each file, sorted and joined with spaces.
    pub(super) fn statuses(&self) -> String {
        let rows = self.dir.json("offsets --json");
        let mut statuses: Vec<_> = rows.iter().map(|row| row["status"].as_str().unwrap()).collect();
        statuses.sort_unstable();
        statuses.join(" ")
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for name in ["sshd.log", "stderr"] {
                eprintln!("{name}:\n{}", fs::read_to_string(self.dir.path(name)).unwrap_or_default());
            }
        }
    }
}
