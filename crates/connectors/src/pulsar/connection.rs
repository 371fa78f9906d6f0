//! One blocking connection to a broker.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use fishweir_event::{Fault, FaultKind};
use fishweir_net::Secret;
use fishweir_net::rustls::pki_types::ServerName;
use fishweir_net::rustls::{ClientConfig, ClientConnection, StreamOwned};
use pulsar::message::proto::base_command::Type;
use pulsar::message::proto::{BaseCommand, CommandConnect, CommandPing, CommandPong, ServerError};

use super::frame::{self, Frame};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// A broker drops a client that has been silent for 30 s after a ping, and a paused one does not hear pings.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const READ_BYTES: usize = 256 << 10;
/// The first with Key_Shared subscriptions.
const PROTOCOL_VERSION: i32 = 14;

/// A `BaseCommand` of the kind `$kind`, whose member `$member` is `$value`.
macro_rules! command {
    ($kind:ident, $member:ident: $value:expr) => {
        BaseCommand { r#type: Type::$kind.into(), $member: Some($value), ..BaseCommand::default() }
    };
}
pub(super) use command;

/// How every broker is reached.
pub(super) struct Access {
    pub(super) token: Option<Secret>,
    pub(super) tls: Option<Arc<ClientConfig>>,
}

impl Access {
    /// What a person must mend is fatal.
    pub(super) fn refusal(&self, error: ServerError, message: &str) -> Fault {
        use ServerError::*;
        let needs_mending = matches!(
            error,
            AuthenticationError
                | AuthorizationError
                | InvalidTopicName
                | NotAllowedError
                | SubscriptionNotFound
                | TopicNotFound
        );
        let message =
            self.token.iter().fold(message.to_owned(), |it, token| it.replace(token.expose(), "..."));
        let message: String = message.chars().take_while(|letter| !letter.is_control()).take(300).collect();
        let kind = if needs_mending { FaultKind::Fatal } else { FaultKind::Temporary };
        Fault::new(kind, format!("the broker says {}: {message}", error.as_str_name()))
    }
}

/// Where to connect, and through that proxy to which broker. Both are `host:port`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Route {
    pub(super) address: String,
    pub(super) behind: Option<String>,
}

trait Channel: Read + Write + Send {}
impl<T: Read + Write + Send> Channel for T {}

pub(super) struct Connection {
    address: String,
    access: Arc<Access>,
    socket: TcpStream,
    channel: Box<dyn Channel>,
    timeout: Duration,
    piece: Vec<u8>,
    input: BytesMut,
    output: Vec<u8>,
    /// What came unasked while an answer was awaited.
    unasked: Vec<Frame>,
    requests: u64,
    /// Spent in reading, since anything came.
    silence: Duration,
    pinged_at: Instant,
}

pub(super) fn trouble(cause: impl ToString) -> Fault {
    Fault::new(FaultKind::Temporary, cause.to_string())
}

fn connect(address: &str, access: &Access) -> io::Result<(TcpStream, Box<dyn Channel>)> {
    let mut socket = Err(io::Error::other("the name has no address"));
    for address in address.to_socket_addrs()? {
        socket = socket.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
    }
    let socket = socket?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(ANSWER_TIMEOUT))?;
    socket.set_write_timeout(Some(ANSWER_TIMEOUT))?;
    let plain = socket.try_clone()?;
    let Some(tls) = &access.tls else { return Ok((socket, Box::new(plain))) };
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    let client = ClientConnection::new(tls.clone(), name).map_err(io::Error::other)?;
    Ok((socket, Box::new(StreamOwned::new(client, plain))))
}

impl Connection {
    pub(super) fn open(route: &Route, access: &Arc<Access>) -> Result<Self, Fault> {
        let Route { address, behind } = route.clone();
        let (socket, channel) = connect(&address, access).map_err(|error| trouble(error).at(&address))?;
        let (input, output, unasked, requests, silence) = Default::default();
        let mut connection = Self {
            address,
            access: access.clone(),
            socket,
            channel,
            timeout: ANSWER_TIMEOUT,
            piece: vec![0; READ_BYTES],
            input,
            output,
            unasked,
            requests,
            silence,
            pinged_at: Instant::now(),
        };
        connection.ask(|_| {
            command!(Connect, connect: CommandConnect {
                client_version: concat!("fishweir-", env!("CARGO_PKG_VERSION")).to_owned(),
                auth_method_name: access.token.as_ref().map(|_| "token".to_owned()),
                auth_data: access.token.as_ref().map(|token| token.expose().into()),
                protocol_version: Some(PROTOCOL_VERSION),
                proxy_to_broker_url: behind,
                ..CommandConnect::default()
            })
        })?;
        Ok(connection)
    }

    fn lost(&self, cause: impl ToString) -> Fault {
        trouble(cause).at(&self.address)
    }

    /// Queues `command` for the next [`flush`](Self::flush).
    pub(super) fn send(&mut self, command: BaseCommand) {
        frame::write(&command, &mut self.output);
    }

    /// Sends what is queued. It must be called every few seconds.
    pub(super) fn flush(&mut self) -> Result<(), Fault> {
        if self.pinged_at.elapsed() >= PING_INTERVAL {
            self.pinged_at = Instant::now();
            self.send(command!(Ping, ping: CommandPing {}));
        }
        if !self.output.is_empty() {
            let sent = self.channel.write_all(&self.output).and_then(|()| self.channel.flush());
            sent.map_err(|error| self.lost(error))?;
            self.output.clear();
        }
        Ok(())
    }

    /// Reads from the network, and says whether anything came within `timeout`.
    pub(super) fn fill(&mut self, timeout: Duration) -> Result<bool, Fault> {
        if std::mem::replace(&mut self.timeout, timeout) != timeout {
            self.socket.set_read_timeout(Some(timeout)).map_err(|error| self.lost(error))?;
        }
        match self.channel.read(&mut self.piece) {
            Ok(0) => Err(self.lost("the broker closed the connection")),
            Ok(count) => {
                self.input.extend_from_slice(&self.piece[..count]);
                self.silence = Duration::ZERO;
                Ok(true)
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(false),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                self.silence += timeout;
                if self.silence > PING_INTERVAL + ANSWER_TIMEOUT {
                    Err(self.lost("no answer"))
                } else {
                    Ok(false)
                }
            }
            Err(error) => Err(self.lost(error)),
        }
    }

    /// The next frame of those that have been read.
    pub(super) fn next(&mut self) -> Result<Option<Frame>, Fault> {
        if self.unasked.is_empty() { self.decode() } else { Ok(self.unasked.pop()) }
    }

    fn decode(&mut self) -> Result<Option<Frame>, Fault> {
        let frame = frame::read(&mut self.input).map_err(|cause| self.lost(cause))?;
        if frame.as_ref().is_some_and(|frame| frame.command.ping.is_some()) {
            self.send(command!(Pong, pong: CommandPong {}));
        }
        Ok(frame)
    }

    /// Sends a request, which is given its id, and waits for the answer. Messages that come first are dropped.
    /// The inner fault is the broker's refusal, after which the connection can still be used.
    pub(super) fn request(
        &mut self,
        request: impl FnOnce(u64) -> BaseCommand,
    ) -> Result<Result<BaseCommand, Fault>, Fault> {
        self.requests += 1;
        self.send(request(self.requests));
        let started = Instant::now();
        while started.elapsed() < ANSWER_TIMEOUT {
            self.flush()?;
            while let Some(frame) = self.decode()? {
                match frame.command.r#type() {
                    Type::CloseConsumer | Type::ReachedEndOfTopic => self.unasked.push(frame),
                    Type::Error => {
                        let error = frame.command.error.unwrap_or_default();
                        return Ok(Err(self.access.refusal(error.error(), &error.message)));
                    }
                    Type::Connected
                    | Type::Success
                    | Type::LookupResponse
                    | Type::PartitionedMetadataResponse
                    | Type::GetLastMessageIdResponse => return Ok(Ok(frame.command)),
                    _ => {}
                }
            }
            self.fill(Duration::from_secs(1))?;
        }
        Err(self.lost("no answer"))
    }

    /// The same, where a refusal is a fault like any other.
    pub(super) fn ask(&mut self, request: impl FnOnce(u64) -> BaseCommand) -> Result<BaseCommand, Fault> {
        self.request(request)?
    }
}
