//! Logs on another machine, read over SFTP.
//!
//! The connection is made by OpenSSH's own `ssh`, so keys, agents, certificates, jump hosts and
//! `known_hosts` work as they do at the user's prompt, and no async runtime is needed.

mod client;
mod packet;
mod remote_file;
mod session;

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use fishweir_event::source::StopSignal;
use fishweir_seekstate::Stat;
use parking_lot::Mutex;

use crate::volume::{Handle, Kind, Remote, Volume};
use client::Target;
use remote_file::{RemoteFile, with_path_as_inode};
use session::Session;

/// Each open file can hold megabytes that were read ahead.
const MAX_OPEN: usize = 16;

/// A machine to pull logs from, for [`Files::on`](crate::Files::on). The remote machine needs only
/// an SSH server with SFTP. The local one needs OpenSSH's `ssh`, 8.4 or later for a password.
///
/// Whatever is not set here comes from `ssh`'s own configuration. A host whose key is not in
/// `known_hosts`, or differs from it, is always refused.
///
/// ```
/// use fishweir_files::{Files, Ssh};
///
/// let node = Ssh::new("web1.example.com").user("logs").key("/etc/fishweir/id_ed25519");
/// let source = Files::on(node, "/var/log/nginx/access.log");
/// ```
pub struct Ssh {
    target: Target,
    node: Option<String>,
    default_node: String,
    device: Option<String>,
    poll_interval: Duration,
    session: Option<Arc<Mutex<Session>>>,
    /// The attributes from the last listing, which save a round trip for each `stat`.
    listed: HashMap<OsString, (Kind, Stat)>,
}

impl Ssh {
    /// The machine `host`: a name, an address, or an alias from `ssh`'s configuration.
    pub fn new(host: impl Into<String>) -> Self {
        let target = Target { host: host.into(), timeout: Duration::from_secs(15), ..Target::default() };
        Self {
            default_node: target.host.clone(),
            target,
            node: None,
            device: None,
            poll_interval: Duration::from_secs(2),
            session: None,
            listed: HashMap::new(),
        }
    }

    /// Sets the port.
    #[must_use]
    pub fn port(mut self, port: u16) -> Self {
        let host = &self.target.host;
        self.default_node = if port == 22 { host.clone() } else { format!("{host}:{port}") };
        self.target.port = Some(port);
        self
    }

    /// Sets the user name.
    #[must_use]
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.target.user = Some(user.into());
        self
    }

    /// Logs in with the private key in this file, and no other.
    #[must_use]
    pub fn key(mut self, path: impl Into<PathBuf>) -> Self {
        self.target.key = Some(path.into());
        self
    }

    /// Sets the password, or the key's passphrase. It reaches `ssh` through its environment, and is
    /// never on a command line or a disk.
    #[must_use]
    pub fn password(mut self, password: impl Into<String>) -> Self {
        self.target.password = Some(password.into());
        self
    }

    /// Checks the host's key against this file, in place of the user's own.
    #[must_use]
    pub fn known_hosts(mut self, path: impl Into<PathBuf>) -> Self {
        self.target.known_hosts = Some(path.into());
        self
    }

    /// Makes `ssh` read this configuration file, in place of the user's and the system's.
    #[must_use]
    pub fn config(mut self, path: impl Into<PathBuf>) -> Self {
        self.target.config = Some(path.into());
        self
    }

    /// Sets how long the machine may stay silent before it counts as unreachable: 15 seconds by default.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.target.timeout = timeout;
        self
    }

    /// Sets how often files are checked for changes: every 2 seconds by default.
    #[must_use]
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.poll_interval = interval;
        self
    }

    /// Sets the name under which offsets are kept, which is also the events' host. By default both are the
    /// host, and offsets add any port other than 22. A renamed node starts again with a first sync.
    #[must_use]
    pub fn node(mut self, name: impl Into<String>) -> Self {
        self.node = Some(name.into());
        self
    }

    /// Sets the device that the node belongs to. By default the node is a device of its own.
    #[must_use]
    pub fn device(mut self, name: impl Into<String>) -> Self {
        self.device = Some(name.into());
        self
    }

    fn session(&self) -> io::Result<&Arc<Mutex<Session>>> {
        self.session.as_ref().ok_or_else(|| io::ErrorKind::NotConnected.into())
    }
}

impl fmt::Debug for Ssh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Ssh").field(&Volume::node(self)).finish()
    }
}

impl Volume for Ssh {
    fn node(&self) -> &str {
        self.node.as_ref().unwrap_or(&self.default_node)
    }

    fn host(&self) -> &str {
        self.node.as_ref().unwrap_or(&self.target.host)
    }

    fn remote(&self) -> Option<Remote> {
        let device = self.device.clone().unwrap_or_else(|| Volume::node(self).to_owned());
        Some(Remote { device, poll_interval: self.poll_interval })
    }

    fn validate(&self) -> Result<(), String> {
        if Volume::node(self) == "local" {
            return Err("a node cannot be called \"local\", which is this machine".to_owned());
        }
        self.target.validate()
    }

    fn connect(&mut self, stop: &StopSignal) -> io::Result<()> {
        self.listed.clear();
        if self.session.is_none() || self.connection_error().is_some() {
            self.session = None;
            self.session = Some(Arc::new(Mutex::new(Session::start(self.target.spawn(stop)?)?)));
        }
        Ok(())
    }

    fn connection_error(&self) -> Option<String> {
        self.session.as_ref()?.lock().failure().map(str::to_owned)
    }

    fn list(&mut self, folder: &Path) -> io::Result<Vec<(OsString, Kind)>> {
        let entries = self.session()?.lock().list(folder)?;
        self.listed = entries.iter().map(|(name, found)| (folder.join(name).into(), *found)).collect();
        Ok(entries.into_iter().map(|(name, (kind, _))| (name, kind)).collect())
    }

    fn stat(&mut self, path: &Path) -> io::Result<(Kind, Stat)> {
        let listed = self.listed.remove(path.as_os_str());
        let (kind, stat) = listed.map_or_else(|| self.session()?.lock().stat(path), Ok)?;
        Ok((kind, with_path_as_inode(stat, path)))
    }

    fn real_path(&mut self, path: &Path) -> io::Result<PathBuf> {
        self.session()?.lock().real_path(path)
    }

    fn open(&mut self, path: &Path) -> io::Result<Box<dyn Handle>> {
        Ok(Box::new(RemoteFile::open(self.session()?.clone(), path)?))
    }

    fn max_open(&self) -> usize {
        MAX_OPEN
    }
}
