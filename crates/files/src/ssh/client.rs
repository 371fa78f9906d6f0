//! Runs `ssh`, and turns its failures into errors that say what to do.

use std::fs::OpenOptions;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use fishweir_event::source::StopSignal;
use rustix::process::{Pid, Signal, kill_process_group};

/// How often a wait checks whether the pipeline is stopping.
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(100);
const PASSWORD_VARIABLE: &str = "FISHWEIR_SSH_ANSWER";
const MAX_STDERR_BYTES: u64 = 16 << 10;

/// These override the user's configuration, so that only SFTP crosses the connection and `ssh` never prompts.
const FIXED_OPTIONS: [&str; 10] = [
    "StrictHostKeyChecking=yes",
    "NoHostAuthenticationForLocalhost=no",
    "UpdateHostKeys=no",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    "ControlMaster=no",
    "LogLevel=ERROR",
];

/// Where to connect, and how to log in.
#[derive(Clone, Default)]
pub(super) struct Target {
    pub(super) host: String,
    pub(super) port: Option<u16>,
    pub(super) user: Option<String>,
    pub(super) key: Option<PathBuf>,
    pub(super) password: Option<String>,
    pub(super) known_hosts: Option<PathBuf>,
    pub(super) config: Option<PathBuf>,
    pub(super) timeout: Duration,
}

/// A running `ssh` whose other end is an SFTP server. Dropping it ends the process.
pub(super) struct Client {
    child: Child,
    socket: UnixStream,
    stderr: UnixStream,
    stop: StopSignal,
    target: Target,
    _askpass: Option<tempfile::TempDir>,
}

impl Target {
    /// Limits the characters of the host and user, because `ssh` passes them to a shell in a `ProxyCommand`.
    pub(super) fn validate(&self) -> Result<(), String> {
        let is_plain = |text: &str, others: &str| {
            !text.is_empty()
                && !text.starts_with('-')
                && text.chars().all(|c| c.is_alphanumeric() || others.contains(c))
        };
        match &self.user {
            _ if !is_plain(&self.host, ".-_:%") => Err(format!("{:?} is not a host name", self.host)),
            Some(user) if !is_plain(user, ".-_@\\+") => Err(format!("{user:?} is not a user name")),
            _ if self.timeout < Duration::from_secs(1) => Err("the timeout is less than a second".to_owned()),
            _ => Ok(()),
        }
    }

    fn command(&self) -> Command {
        let mut command = Command::new("ssh");
        let timeout_s = self.timeout.as_secs().min(86_400);
        command.args(FIXED_OPTIONS.iter().flat_map(|option| ["-o", option]));
        command.args(["-o", &format!("ConnectTimeout={timeout_s}")]);
        command.args(["-o", &format!("ServerAliveInterval={timeout_s}")]);
        match self.password {
            Some(_) => command.args(["-o", "BatchMode=no", "-o", "NumberOfPasswordPrompts=1"]),
            None => command.args(["-o", "BatchMode=yes"]),
        };
        if let Some(port) = self.port {
            command.arg("-p").arg(port.to_string());
        }
        if let Some(user) = &self.user {
            command.arg("-l").arg(user);
        }
        if let Some(config) = &self.config {
            command.arg("-F").arg(config);
        }
        if let Some(key) = &self.key {
            command.args(["-o", "IdentitiesOnly=yes", "-o"]).arg(path_option("IdentityFile", key));
        }
        if let Some(known_hosts) = &self.known_hosts {
            command.arg("-o").arg(path_option("UserKnownHostsFile", known_hosts));
        }
        command
    }

    /// The configured ciphers, reordered to put AES-GCM first. Processors accelerate it, so it is several
    /// times faster than OpenSSH's first choice. No cipher is added.
    fn ciphers(&self) -> Option<String> {
        let output = self.command().args(["-G", "--", &self.host]).stdin(Stdio::null()).output().ok()?;
        let settings = String::from_utf8_lossy(&output.stdout);
        let mut ciphers: Vec<_> =
            settings.lines().find_map(|line| line.strip_prefix("ciphers "))?.split(',').collect();
        ciphers.sort_by_key(|cipher| !cipher.contains("-gcm"));
        Some(format!("Ciphers={}", ciphers.join(",")))
    }

    pub(super) fn spawn(&self, stop: &StopSignal) -> io::Result<Client> {
        let mut command = self.command();
        if let Some(ciphers) = self.ciphers() {
            command.args(["-o", &ciphers]);
        }
        let askpass =
            self.password.as_ref().map(|password| set_up_askpass(password, &mut command)).transpose()?;
        let ((socket, child_socket), (stderr, child_stderr)) = (UnixStream::pair()?, UnixStream::pair()?);
        socket.set_read_timeout(Some(STOP_CHECK_INTERVAL))?;
        socket.set_write_timeout(Some(self.timeout))?;
        stderr.set_read_timeout(Some(STOP_CHECK_INTERVAL))?;
        let child = (command.args(["-T", "-s", "--", &self.host, "sftp"]))
            .stdin(OwnedFd::from(child_socket.try_clone()?))
            .stdout(OwnedFd::from(child_socket))
            .stderr(OwnedFd::from(child_stderr))
            // Ctrl-C is for the pipeline, which then ends `ssh` itself.
            .process_group(0)
            .spawn()
            .map_err(|error| refused(format!("cannot run ssh ({error}): install OpenSSH's client")))?;
        Ok(Client { child, socket, stderr, stop: stop.clone(), target: self.clone(), _askpass: askpass })
    }

    /// Turns what `ssh` printed into a cause and its remedy.
    fn explain(&self, printed: &str) -> io::Error {
        let (host, port) = (&self.host, self.port.unwrap_or(22));
        let file = self.known_hosts.as_deref().unwrap_or(Path::new("~/.ssh/known_hosts")).display();
        let entry = if port == 22 { host.clone() } else { format!("[{host}]:{port}") };
        let add = format!("ssh-keyscan -p {port} {host} >> {file}");
        let mut lines =
            printed.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('@'));
        if printed.contains("IDENTIFICATION HAS CHANGED") {
            refused(format!(
                "its host key has changed, so it was refused. If that is expected, check the new key with its \
                 administrator, then run: ssh-keygen -f {file} -R '{entry}' && {add}"
            ))
        } else if printed.contains("Host key verification failed") {
            refused(format!(
                "its host key is unknown, so it was refused. Check the key with its administrator, then run: {add}"
            ))
        } else if printed.contains("Permission denied") {
            refused(format!(
                "the login was refused; check the user and the key, agent or password: {}",
                lines.collect::<Vec<_>>().join(" ")
            ))
        } else if printed.contains("subsystem request failed") {
            refused("its SSH server does not offer SFTP".to_owned())
        } else {
            disconnected(lines.next().unwrap_or("the connection was closed"))
        }
    }
}

/// An option whose value is a path, which `ssh` would otherwise split at spaces and expand at `%`.
fn path_option(name: &str, path: &Path) -> String {
    let path = path.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%");
    format!("{name}=\"{path}\"")
}

/// `ssh` takes a password only from a terminal or from an askpass program, so this writes such a program.
fn set_up_askpass(password: &str, command: &mut Command) -> io::Result<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    let program = folder.path().join("askpass");
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o700).open(&program)?;
    writeln!(file, "#!/bin/sh\nexec printenv {PASSWORD_VARIABLE}")?;
    command.env("SSH_ASKPASS", program).env("SSH_ASKPASS_REQUIRE", "force").env(PASSWORD_VARIABLE, password);
    Ok(folder)
}

/// An error for which retrying soon is pointless.
fn refused(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, message)
}

pub(super) fn disconnected(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::NotConnected, message.into())
}

impl Client {
    pub(super) fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.socket.write_all(bytes).map_err(|_| self.exit_error())
    }

    /// Fills `buffer`, unless the other end stays silent for too long or the pipeline is stopping.
    pub(super) fn receive(&mut self, mut buffer: &mut [u8]) -> io::Result<()> {
        use io::ErrorKind::{Interrupted, TimedOut, WouldBlock};
        let mut silent_since = None;
        while !buffer.is_empty() {
            match self.socket.read(buffer) {
                Ok(read @ 1..) => (buffer, silent_since) = (&mut buffer[read..], None),
                Err(error) if matches!(error.kind(), Interrupted | TimedOut | WouldBlock) => {
                    let timeout = self.target.timeout;
                    if self.stop.is_raised()
                        || silent_since.get_or_insert_with(Instant::now).elapsed() >= timeout
                    {
                        return Err(disconnected(format!("it gave no answer for {} s", timeout.as_secs())));
                    }
                }
                _ => return Err(self.exit_error()),
            }
        }
        Ok(())
    }

    fn exit_error(&mut self) -> io::Error {
        let mut printed = Vec::new();
        // This read times out if a jump host's `ssh` still holds the socket. The bytes read until then are kept.
        let _ = (&self.stderr).take(MAX_STDERR_BYTES).read_to_end(&mut printed);
        self.target.explain(&String::from_utf8_lossy(&printed))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // The session never changes anything on the server, so it needs no clean shutdown.
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
    }
}
