//! One blocking connection to a broker.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use fishweir_event::{Fault, FaultKind};
use fishweir_net::rustls::pki_types::ServerName;
use fishweir_net::rustls::{ClientConfig, ClientConnection, StreamOwned};
use pulsar::message::proto::base_command::Type;
use pulsar::message::proto::{BaseCommand, CommandConnect, CommandPing, CommandPong, ServerError};

use super::Subscription;
use super::frame::{self, Frame};
use crate::fault::temporary;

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

/// The settings that every connection shares.
pub(super) struct Client {
    pub(super) subscription: Subscription,
    pub(super) tls: Option<Arc<ClientConfig>>,
}

impl Client {
    /// The fault for a broker's error. It is fatal if it needs an operator.
    pub(super) fn refusal(&self, error: ServerError, message: &str) -> Fault {
        use ServerError::*;
        let needs_operator = matches!(
            error,
            AuthenticationError
                | AuthorizationError
                | InvalidTopicName
                | NotAllowedError
                | SubscriptionNotFound
                | TopicNotFound
        );
        let token = self.subscription.token.iter();
        let message = token.fold(message.to_owned(), |it, token| it.replace(token.expose(), "..."));
        let message: String = message.chars().take_while(|letter| !letter.is_control()).take(300).collect();
        let kind = if needs_operator { FaultKind::Fatal } else { FaultKind::Temporary };
        Fault::new(kind, format!("the broker says {}: {message}", error.as_str_name()))
    }
}

/// The address to connect to and, if that is a proxy, the broker behind it. Both are `host:port`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Route {
    pub(super) address: String,
    pub(super) behind: Option<String>,
}

trait Channel: Read + Write + Send {}
impl<T: Read + Write + Send> Channel for T {}

pub(super) struct Connection {
    address: String,
    client: Arc<Client>,
    socket: TcpStream,
    channel: Box<dyn Channel>,
    timeout: Duration,
    read_buffer: Vec<u8>,
    input: BytesMut,
    output: Vec<u8>,
    /// Frames that the broker sent unprompted while a request was waiting for its answer.
    unsolicited: Vec<Frame>,
    requests: u64,
    /// The time spent reading since anything last arrived.
    silence: Duration,
    pinged_at: Instant,
}

fn connect(address: &str, client: &Client) -> io::Result<(TcpStream, Box<dyn Channel>)> {
    let mut socket = Err(io::Error::other("the name has no address"));
    for address in address.to_socket_addrs()? {
        socket = socket.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
    }
    let socket = socket?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(ANSWER_TIMEOUT))?;
    socket.set_write_timeout(Some(ANSWER_TIMEOUT))?;
    let plain = socket.try_clone()?;
    let Some(tls) = &client.tls else { return Ok((socket, Box::new(plain))) };
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    let session = ClientConnection::new(tls.clone(), name).map_err(io::Error::other)?;
    Ok((socket, Box::new(StreamOwned::new(session, plain))))
}

impl Connection {
    pub(super) fn open(route: &Route, client: &Arc<Client>) -> Result<Self, Fault> {
        let Route { address, behind } = route.clone();
        let (socket, channel) = connect(&address, client).map_err(|error| temporary(error).at(&address))?;
        let token = client.subscription.token.as_ref();
        let mut connection = Self {
            address,
            client: client.clone(),
            socket,
            channel,
            timeout: ANSWER_TIMEOUT,
            read_buffer: vec![0; READ_BYTES],
            input: BytesMut::new(),
            output: Vec::new(),
            unsolicited: Vec::new(),
            requests: 0,
            silence: Duration::ZERO,
            pinged_at: Instant::now(),
        };
        connection.ask(|_| {
            command!(Connect, connect: CommandConnect {
                            client_version: concat!("fishweir-", env!("CARGO_PKG_VERSION")).to_owned(),
            auth_method_name: token.map(|_| "token".to_owned()),
            auth_data: token.map(|token| token.expose().into()),
                            protocol_version: Some(PROTOCOL_VERSION),
                            proxy_to_broker_url: behind,
                            ..CommandConnect::default()
                        })
        })?;
        Ok(connection)
    }

    fn connection_fault(&self, cause: impl ToString) -> Fault {
        temporary(cause.to_string()).at(&self.address)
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
            sent.map_err(|error| self.connection_fault(error))?;
            self.output.clear();
        }
        Ok(())
    }

    /// Reads from the network, and returns whether anything arrived within `timeout`.
    pub(super) fn fill(&mut self, timeout: Duration) -> Result<bool, Fault> {
        if std::mem::replace(&mut self.timeout, timeout) != timeout {
            self.socket.set_read_timeout(Some(timeout)).map_err(|error| self.connection_fault(error))?;
        }
        match self.channel.read(&mut self.read_buffer) {
            Ok(0) => Err(self.connection_fault("the broker closed the connection")),
            Ok(count) => {
                self.input.extend_from_slice(&self.read_buffer[..count]);
                self.silence = Duration::ZERO;
                Ok(true)
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(false),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                self.silence += timeout;
                let is_dead = self.silence > PING_INTERVAL + ANSWER_TIMEOUT;
                if is_dead { Err(self.connection_fault("no answer")) } else { Ok(false) }
            }
            Err(error) => Err(self.connection_fault(error)),
        }
    }

    /// The next frame of those that have been read.
    pub(super) fn next(&mut self) -> Result<Option<Frame>, Fault> {
        if self.unsolicited.is_empty() { self.decode() } else { Ok(self.unsolicited.pop()) }
    }

    fn decode(&mut self) -> Result<Option<Frame>, Fault> {
        let frame = frame::read(&mut self.input).map_err(|cause| self.connection_fault(cause))?;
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
                    Type::CloseConsumer | Type::ReachedEndOfTopic => self.unsolicited.push(frame),
                    Type::Error => {
                        let error = frame.command.error.unwrap_or_default();
                        return Ok(Err(self.client.refusal(error.error(), &error.message)));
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
        Err(self.connection_fault("no answer"))
    }

    /// Like [`request`](Self::request), but a refusal is a fault like any other.
    pub(super) fn ask(&mut self, request: impl FnOnce(u64) -> BaseCommand) -> Result<BaseCommand, Fault> {
        self.request(request)?
    }
}
