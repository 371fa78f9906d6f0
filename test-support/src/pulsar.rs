//! A Pulsar broker with one topic and one subscription, written from the binary protocol's specification.
//!
//! A benchmark counts this broker's time in its figures. So entries are encoded once, when they are published,
//! and a [`Replay`] records nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use parking_lot::{Mutex, MutexGuard};
use prost::Message as _;
use pulsar::Payload;
use pulsar::message::proto::base_command::Type;
use pulsar::message::proto::command_lookup_topic_response::LookupType;
use pulsar::message::proto::*;
use pulsar::message::{Codec, Message};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tokio_util::codec::Encoder;

use crate::listener::listen;

/// Messages are written to the socket once this many bytes of them are ready.
const WRITE_BYTES: usize = 256 << 10;
/// How often an idle connection looks for changes that a test has made to the [`State`].
const POLL_INTERVAL: Duration = Duration::from_millis(10);

macro_rules! command {
    ($kind:ident, $member:ident: $value:expr) => {
        BaseCommand { r#type: Type::$kind.into(), $member: Some($value), ..BaseCommand::default() }
    };
}

/// A payload of one message.
pub fn single(text: impl AsRef<[u8]>) -> Payload {
    let metadata = MessageMetadata { publish_time: 1_700_000_000_000, ..MessageMetadata::default() };
    Payload { metadata, data: text.as_ref().to_vec() }
}

/// A payload of several messages, as a producer that batches sends them.
pub fn batch(texts: &[String]) -> Payload {
    let mut batch = single("");
    batch.metadata.num_messages_in_batch = Some(texts.len() as i32);
    for text in texts {
        let head = SingleMessageMetadata { payload_size: text.len() as i32, ..Default::default() };
        batch.data.extend((head.encoded_len() as u32).to_be_bytes());
        batch.data.extend(head.encode_to_vec());
        batch.data.extend(text.bytes());
    }
    batch
}

/// A published payload, which is the unit that a consumer acknowledges.
pub struct Entry {
    /// What follows the command in the entry's frame: a checksum, the metadata and the data.
    encoded: Vec<u8>,
    messages: i64,
}

impl Entry {
    fn new(payload: Payload) -> Self {
        let (command, mut frame) = (BaseCommand::default(), BytesMut::new());
        let (head_bytes, messages) = (8 + command.encoded_len(), payload.metadata.num_messages_in_batch());
        Codec.encode(Message { command, payload: Some(payload) }, &mut frame).unwrap();
        Self { encoded: frame[head_bytes..].to_vec(), messages: messages.into() }
    }

    /// Flips a bit of the data, so that the checksum no longer matches.
    pub fn corrupt(&mut self) {
        *self.encoded.last_mut().unwrap() ^= 1;
    }
}

/// A benchmark's load. Every connection gets the whole of it, whatever an earlier one acknowledged.
pub struct Replay {
    /// How many entries to send, by repeating those of the partition.
    pub entries: u64,
    /// Called at the start and at the end of each consumer's reading.
    pub on_progress: Box<dyn FnMut(Progress) + Send>,
}

/// How far a consumer has got with a [`Replay`].
pub enum Progress {
    /// The first entry is about to be sent.
    Started,
    /// The last entry has been acknowledged.
    Finished,
}

/// What the broker holds, and how it behaves. A test may change it at any time.
#[derive(Default)]
pub struct State {
    /// The entries of each partition. With only one partition, the topic is not partitioned.
    pub partitions: Vec<Vec<Entry>>,
    /// The partition and the index of each acknowledged entry.
    pub acknowledged: BTreeSet<(usize, u64)>,
    /// Every command received, oldest first.
    pub received: Vec<BaseCommand>,
    /// The token that a client must present.
    pub token: Option<&'static str>,
    /// Lookups are redirected to the broker on this port.
    pub redirect: Option<u16>,
    /// Lookups name a broker on port 1, which the client must reach through this one.
    pub is_proxy: bool,
    /// This many subscribe commands are refused with `TooManyRequests`.
    pub throttled: usize,
    /// Changing this drops every connection.
    pub restarts: usize,
    /// Changing this closes every consumer, as when a topic moves to another broker.
    pub unloads: usize,
    /// While this is set, `acknowledged` and `received` are not added to.
    pub replay: Option<Replay>,
}

impl State {
    /// Adds an entry for each payload to the end of a partition.
    pub fn publish(&mut self, partition: usize, payloads: impl IntoIterator<Item = Payload>) {
        self.partitions[partition].extend(payloads.into_iter().map(Entry::new));
    }

    fn entry_count(&self, partition: usize) -> u64 {
        self.replay.as_ref().map_or(self.partitions[partition].len() as u64, |replay| replay.entries)
    }
}

/// A running broker. It serves until the process ends, even if this handle is dropped.
pub struct Broker {
    /// The port on 127.0.0.1.
    pub port: u16,
    state: Arc<Mutex<State>>,
}

impl Broker {
    /// Starts a broker whose topic holds the payloads of `partitions`.
    pub fn start(partitions: Vec<Vec<Payload>>, tls: Option<ServerConfig>) -> Self {
        let partitions = partitions.into_iter().map(|it| it.into_iter().map(Entry::new).collect()).collect();
        let state = Arc::new(Mutex::new(State { partitions, ..State::default() }));
        let (shared, tls) = (state.clone(), tls.map(Arc::new));
        let port = listen(move |socket: TcpStream| {
            socket.set_read_timeout(shared.lock().replay.is_none().then_some(POLL_INTERVAL)).ok()?;
            let port = socket.local_addr().ok()?.port();
            let connection = Connection { port, ..Connection::default() };
            match tls.clone() {
                Some(tls) => {
                    connection.serve(StreamOwned::new(ServerConnection::new(tls).ok()?, socket), &shared)
                }
                None => connection.serve(socket, &shared),
            }
        });
        Self { port, state }
    }

    /// Locks the state. The broker answers nothing until the guard is dropped.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

#[derive(Default)]
struct Consumer {
    partition: usize,
    next_entry: u64,
    /// How many more messages the client has asked for. A batch can take this below zero.
    permits: i64,
    /// [`State::unloads`] when the consumer subscribed.
    unloads: usize,
}

#[derive(Default)]
struct Connection {
    port: u16,
    consumers: BTreeMap<u64, Consumer>,
    output: Vec<u8>,
    /// Counted in a replay. A client may send its last acknowledgements after it has closed the consumer.
    acknowledged: u64,
}

fn message_id(entry_id: u64) -> MessageIdData {
    MessageIdData { ledger_id: 7, entry_id, ..MessageIdData::default() }
}

fn success(request_id: u64) -> BaseCommand {
    command!(Success, success: CommandSuccess { request_id, schema: None })
}

fn error(request_id: u64, error: ServerError, message: &str) -> BaseCommand {
    command!(Error, error: CommandError { request_id, error: error.into(), message: message.to_owned() })
}

fn write_frame(output: &mut Vec<u8>, command: &[u8], payload: &[u8]) {
    let sizes = [4 + command.len() + payload.len(), command.len()].map(|size| (size as u32).to_be_bytes());
    [sizes.as_flattened(), command, payload].into_iter().for_each(|part| output.extend_from_slice(part));
}

/// Takes the first frame from `input` if it is whole, and returns its command.
fn take_command<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (size, rest) = input.split_first_chunk()?;
    let (frame, rest) = rest.split_at_checked(u32::from_be_bytes(*size) as usize)?;
    *input = rest;
    frame.get(4..)
}

impl Connection {
    /// Serves until the client disconnects or the broker restarts.
    fn serve(mut self, mut stream: impl Read + Write, state: &Mutex<State>) -> Option<()> {
        let (mut input, mut buffer, restarts) = (Vec::new(), [0; 8 << 10], state.lock().restarts);
        loop {
            match stream.read(&mut buffer) {
                Ok(count @ 1..) => input.extend_from_slice(&buffer[..count]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                _ => return None,
            }
            let (mut state, mut unread) = (state.lock(), &input[..]);
            while let Some(command) = take_command(&mut unread) {
                let command = BaseCommand::decode(command).ok()?;
                if let Some(reply) = self.handle(&command, &mut state) {
                    write_frame(&mut self.output, &reply.encode_to_vec(), &[]);
                }
                if state.replay.is_none() {
                    state.received.push(command);
                }
            }
            input.drain(..input.len() - unread.len());
            loop {
                if state.restarts != restarts {
                    return None;
                }
                self.dispatch(&state);
                if self.output.is_empty() {
                    break;
                }
                // A client that is not reading blocks the write, and must not block the test too.
                MutexGuard::unlocked(&mut state, || stream.write_all(&self.output)).ok()?;
                self.output.clear();
            }
        }
    }

    /// Adds the entries that the consumers have permits for to the output, up to [`WRITE_BYTES`].
    fn dispatch(&mut self, state: &State) {
        let (output, mut command) = (&mut self.output, Vec::new());
        self.consumers.retain(|&consumer_id, consumer| {
            if consumer.unloads != state.unloads {
                let close = CommandCloseConsumer { consumer_id, request_id: u64::MAX };
                write_frame(output, &command!(CloseConsumer, close_consumer: close).encode_to_vec(), &[]);
                return false;
            }
            let (entries, end) =
                (&state.partitions[consumer.partition], state.entry_count(consumer.partition));
            while consumer.permits > 0 && consumer.next_entry < end && output.len() < WRITE_BYTES {
                let index = consumer.next_entry;
                consumer.next_entry += 1;
                if state.acknowledged.contains(&(consumer.partition, index)) {
                    continue;
                }
                // Encoding a whole `BaseCommand` would take longer than all the rest, so its two fields are
                // written directly: field 1 is the type, and field 9 the message.
                command.clear();
                command.extend([1 << 3, Type::Message as u8, 9 << 3 | 2]);
                let message =
                    CommandMessage { consumer_id, message_id: message_id(index), ..Default::default() };
                message.encode_length_delimited(&mut command).unwrap();
                let entry = &entries[index as usize % entries.len()];
                write_frame(output, &command, &entry.encoded);
                consumer.permits -= entry.messages;
            }
            true
        });
    }

    /// Carries out a command, and returns the reply if there is one.
    fn handle(&mut self, command: &BaseCommand, state: &mut State) -> Option<BaseCommand> {
        Some(match command.r#type() {
            Type::Connect => match (state.token, command.connect.as_ref()?.auth_data()) {
                (Some(token), given) if token.as_bytes() != given => error(
                    u64::MAX,
                    ServerError::AuthenticationError,
                    &format!("bad {}", given.escape_ascii()),
                ),
                _ => command!(Connected, connected: CommandConnected::default()),
            },
            Type::Ping => command!(Pong, pong: CommandPong {}),
            Type::PartitionedMetadata => {
                let count = state.partitions.len() as u32;
                command!(PartitionedMetadataResponse, partition_metadata_response: CommandPartitionedTopicMetadataResponse {
                    partitions: Some(if count > 1 { count } else { 0 }),
                    request_id: command.partition_metadata.as_ref()?.request_id,
                    response: Some(command_partitioned_topic_metadata_response::LookupType::Success.into()),
                    ..Default::default()
                })
            }
            Type::Lookup => {
                let port = if state.is_proxy { 1 } else { state.redirect.unwrap_or(self.port) };
                let response = state.redirect.map_or(LookupType::Connect, |_| LookupType::Redirect);
                command!(LookupResponse, lookup_topic_response: CommandLookupTopicResponse {
                    broker_service_url: Some(format!("pulsar://127.0.0.1:{port}")),
                    broker_service_url_tls: Some(format!("pulsar+ssl://127.0.0.1:{port}")),
                    response: Some(response.into()),
                    request_id: command.lookup_topic.as_ref()?.request_id,
                    authoritative: Some(true),
                    proxy_through_service_url: Some(state.is_proxy),
                    ..Default::default()
                })
            }
            Type::Subscribe if state.throttled > 0 => {
                state.throttled -= 1;
                error(command.subscribe.as_ref()?.request_id, ServerError::TooManyRequests, "slow down")
            }
            Type::Subscribe => {
                let CommandSubscribe { topic, consumer_id, request_id, .. } = command.subscribe.as_ref()?;
                let partition =
                    topic.split_once("-partition-").map_or(0, |(_, index)| index.parse().unwrap());
                let consumer = Consumer { partition, unloads: state.unloads, ..Consumer::default() };
                self.consumers.insert(*consumer_id, consumer);
                success(*request_id)
            }
            Type::GetLastMessageId => {
                let CommandGetLastMessageId { consumer_id, request_id } = command.get_last_message_id?;
                let partition = self.consumers[&consumer_id].partition;
                let done =
                    (0..).take_while(|entry| state.acknowledged.contains(&(partition, *entry))).count();
                command!(GetLastMessageIdResponse, get_last_message_id_response: CommandGetLastMessageIdResponse {
                    last_message_id: message_id(state.entry_count(partition).wrapping_sub(1)),
                    request_id,
                    consumer_mark_delete_position: Some(message_id((done as u64).wrapping_sub(1))),
                })
            }
            Type::CloseConsumer => {
                self.consumers.remove(&command.close_consumer?.consumer_id);
                success(command.close_consumer?.request_id)
            }
            Type::Flow => {
                let consumer = self.consumers.get_mut(&command.flow?.consumer_id)?;
                if let (Some(replay), 0) = (&mut state.replay, consumer.next_entry) {
                    (replay.on_progress)(Progress::Started);
                }
                consumer.permits += i64::from(command.flow?.message_permits);
                return None;
            }
            Type::Ack => {
                let CommandAck { consumer_id, message_id: ids, .. } = command.ack.as_ref()?;
                if let Some(replay) = &mut state.replay {
                    self.acknowledged += ids.len() as u64;
                    if self.acknowledged == replay.entries {
                        (replay.on_progress)(Progress::Finished);
                    }
                } else {
                    let partition = self.consumers.get(consumer_id)?.partition;
                    state.acknowledged.extend(ids.iter().map(|id| (partition, id.entry_id)));
                }
                return None;
            }
            _ => return None,
        })
    }
}
