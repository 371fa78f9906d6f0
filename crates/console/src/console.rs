//! Setting a console up, and stopping it.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener};
use std::path::PathBuf;
use std::thread::JoinHandle;

use fishweir_event::threads;
use fishweir_net::Secret;
use tokio::sync::oneshot;

use crate::access::AccessControl;
use crate::routes::Routes;
use crate::server::Server;

/// The settings of a console, from which [`spawn`](Self::spawn) starts one.
#[derive(Debug)]
#[must_use = "a console does nothing until it is spawned"]
pub struct Console {
    state_dir: PathBuf,
    address: SocketAddr,
    token: Option<Secret>,
    hosts: Vec<String>,
}

/// Why a console did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConsoleError {
    /// Other machines could reach it, and it has no token.
    #[error("the console on {0} could be reached from other machines, so it needs a token")]
    NeedsToken(SocketAddr),
    /// The system refused the address, or a thread.
    #[error("the console cannot listen on {address}: {cause}")]
    Listen {
        /// The address.
        address: SocketAddr,
        /// What the system reported.
        cause: io::Error,
    },
}

impl Console {
    /// Where a console listens unless it is told otherwise.
    pub const DEFAULT_ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 8470));

    /// A console for the state folder `state_dir`. Until that exists, requests for data get an error.
    pub fn new(state_dir: impl AsRef<std::path::Path>) -> Self {
        let state_dir = state_dir.as_ref().to_owned();
        Self { state_dir, address: Self::DEFAULT_ADDRESS, token: None, hosts: Vec::new() }
    }

    /// Listens on `address`. Port 0 takes any free one.
    pub fn address(self, address: SocketAddr) -> Self {
        Self { address, ..self }
    }

    /// Requires `token` on every request that reads data or makes a change.
    pub fn token(self, token: Secret) -> Self {
        Self { token: Some(token), ..self }
    }

    /// Also answers under the host name `name`, as behind a proxy. IP addresses and `localhost` always
    /// work, and with a token so does this machine's name.
    pub fn host(mut self, name: impl Into<String>) -> Self {
        self.hosts.push(name.into());
        self
    }

    /// Checks its settings, without listening.
    ///
    /// # Errors
    ///
    /// If the address is not loopback and there is no token.
    pub fn validate(&self) -> Result<(), ConsoleError> {
        let is_protected = self.token.is_some() || self.address.ip().to_canonical().is_loopback();
        if is_protected { Ok(()) } else { Err(ConsoleError::NeedsToken(self.address)) }
    }

    /// Starts it.
    ///
    /// # Errors
    ///
    /// If the address is not loopback and there is no token, or it cannot be listened on.
    pub fn spawn(self) -> Result<RunningConsole, ConsoleError> {
        self.validate()?;
        let Self { state_dir, address, token, hosts } = self;
        let start = || {
            let listener = TcpListener::bind(address)?;
            let (address, (stop, stopped)) = (listener.local_addr()?, oneshot::channel());
            let server = Server::new(listener, Routes::new(state_dir, AccessControl::new(token, hosts)))?;
            let thread = threads::spawn("weir-console", || server.run(stopped))?;
            Ok(RunningConsole { address, running: Some((stop, thread)) })
        };
        start().map_err(|cause| ConsoleError::Listen { address, cause })
    }
}

/// A console that is listening. Dropping it stops it.
#[derive(Debug)]
#[must_use = "dropping a console stops it"]
pub struct RunningConsole {
    address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl RunningConsole {
    /// The address that it listens on, with the port that it got.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// What to open in a browser on this machine.
    pub fn url(&self) -> String {
        if self.address.ip().is_unspecified() {
            format!("http://localhost:{}/", self.address.port())
        } else {
            format!("http://{}/", self.address)
        }
    }
}

impl Drop for RunningConsole {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            // A request's panic is caught by its task, and `drop` has no way to report any other.
            let _ = thread.join();
        }
    }
}
