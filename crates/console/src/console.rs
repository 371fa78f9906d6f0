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
use crate::token::TokenFile;

/// The settings of a console, from which [`spawn`](Self::spawn) starts one.
#[derive(Debug)]
#[must_use = "a console does nothing until it is spawned"]
pub struct Console {
    state_dir: PathBuf,
    address: SocketAddr,
    token: Option<Secret>,
    hosts: Vec<String>,
}

/// Why a console did not start, or has no link.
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
    /// The token for changes could not be kept in the state folder.
    #[error("the console's token cannot be kept in {}: {cause}", path.display())]
    Token {
        /// The token's file.
        path: PathBuf,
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

    /// Requires `token` on every request that reads data or makes a change. Without one, reading needs none, and
    /// a change needs the one that the console makes and keeps in the state folder: see [`link`](Self::link).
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

    /// The address that lets a browser make changes, with the token from the state folder in it. The token is
    /// made if there is none. **Keep the link out of logs.** It is `None` if the console was given a
    /// [`token`](Self::token), which the browser then asks for.
    ///
    /// # Errors
    ///
    /// If the state folder does not exist yet, or the token cannot be written to it.
    pub fn link(&self) -> Result<Option<Secret>, ConsoleError> {
        self.token_file().map(|file| link(self.address, &file)).transpose()
    }

    fn token_file(&self) -> Option<TokenFile> {
        self.token.is_none().then(|| TokenFile::of(&self.state_dir))
    }

    /// Starts it.
    ///
    /// # Errors
    ///
    /// If the address is not loopback and there is no token, or it cannot be listened on.
    pub fn spawn(self) -> Result<RunningConsole, ConsoleError> {
        self.validate()?;
        let token_file = self.token_file();
        let Self { state_dir, address, token, hosts } = self;
        let start = || {
            let listener = TcpListener::bind(address)?;
            let (address, (stop, stopped)) = (listener.local_addr()?, oneshot::channel());
            // With no token it still shows everything and refuses every change, and `link` gives the cause.
            let _ = token_file.as_ref().map(TokenFile::read_or_make);
            let access = AccessControl::new(token, TokenFile::of(&state_dir), hosts);
            let server = Server::new(listener, Routes::new(state_dir, access))?;
            let thread = threads::spawn("weir-console", || server.run(stopped))?;
            Ok(RunningConsole { address, token_file, running: Some((stop, thread)) })
        };
        start().map_err(|cause| ConsoleError::Listen { address, cause })
    }
}

/// A console that is listening. Dropping it stops it.
#[derive(Debug)]
#[must_use = "dropping a console stops it"]
pub struct RunningConsole {
    address: SocketAddr,
    token_file: Option<TokenFile>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl RunningConsole {
    /// The address that it listens on, with the port that it got.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// What to open in a browser on this machine.
    pub fn url(&self) -> String {
        url(self.address)
    }

    /// As [`Console::link`], with the port that it got.
    ///
    /// # Errors
    ///
    /// As for that.
    pub fn link(&self) -> Result<Option<Secret>, ConsoleError> {
        self.token_file.as_ref().map(|file| link(self.address, file)).transpose()
    }
}

fn url(address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        format!("http://localhost:{}/", address.port())
    } else {
        format!("http://{address}/")
    }
}

/// A browser never sends what follows the `#`, so no proxy can log it.
fn link(address: SocketAddr, file: &TokenFile) -> Result<Secret, ConsoleError> {
    let text = format!("{}#token={}", url(address), file.read_or_make()?.expose());
    Secret::new(&text).map_err(|error| file.error(io::Error::other(error)))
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
