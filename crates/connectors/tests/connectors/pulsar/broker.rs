//! A Pulsar broker with one topic and one subscription, written from the binary protocol's specification.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{ErrorKind, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::BytesMut;
use fishweir_net::rustls::{ServerConfig, ServerConnection, StreamOwned};
use pulsar::Payload;
use pulsar::message::proto::base_command::Type;
use pulsar::message::proto::command_lookup_topic_response::LookupType;
use pulsar::message::proto::*;
use pulsar::message::{Codec, Message};
use tokio_util::codec::{Decoder, Encoder};

/// A message that holds this is damaged on its way out.
pub(super) const ROT: &str = "bit rot";

macro_rules! command {
    ($kind:ident, $member:ident: $value:expr) => {
        BaseCommand { r#type: Type::$kind.into(), $member: Some($value), ..BaseCommand::default() }
    };
}

#[derive(Default)]
pub(super) struct State {
    /// One for a topic that is not partitioned.
    pub(super) partitions: Vec<Vec<Payload>>,
    /// Partitions and entries.
    pub(super) acknowledged: BTreeSet<(usize, u64)>,
    pub(super) token: Option<&'static str>,
    /// Lookups are sent on to this port.
    pub(super) redirect: Option<u16>,
    pub(super) is_proxy: bool,
    /// So many subscriptions are refused as too many requests.
    pub(super) throttled: usize,
    /// Changing it drops every connection, or closes every consumer.
    pub(super) restarts: usize,
    pub(super) unloads: usize,
    pub(super) heard: Vec<BaseCommand>,
}

#[derive(Clone)]
pub(super) struct Broker {
    pub(super) port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct Consumer {
    partition: usize,
    next: u64,
    permits: i64,
    unloads: usize,
}

fn id(entry_id: u64) -> MessageIdData {
    MessageIdData { ledger_id: 7, entry_id, ..MessageIdData::default() }
}

fn refuse(request_id: u64, error: ServerError, message: &str) -> BaseCommand {
    command!(Error, error: CommandError { request_id, error: error.into(), message: message.to_owned() })
}

impl Broker {
    pub(super) fn start(partitions: Vec<Vec<Payload>>, tls: Option<ServerConfig>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State { partitions, ..State::default() }));
        let broker = Self { port: listener.local_addr().unwrap().port(), state };
        let (server, tls) = (broker.clone(), tls.map(Arc::new));
        std::thread::spawn(move || {
            for socket in listener.incoming().map(Result::unwrap) {
                socket.set_read_timeout(Some(Duration::from_millis(10))).unwrap();
                let (server, tls) = (server.clone(), tls.clone());
                std::thread::spawn(move || match tls {
                    Some(tls) => server.serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), socket)),
                    None => server.serve(socket),
                });
            }
        });
        broker
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn serve(&self, mut stream: impl Read + Write) -> Option<()> {
        let (mut input, mut consumers, restarts) = (BytesMut::new(), BTreeMap::new(), self.state().restarts);
        while self.state().restarts == restarts {
            let (mut piece, mut frames) = ([0; 4096], Vec::new());
            match stream.read(&mut piece) {
                Ok(count @ 1..) => input.extend_from_slice(&piece[..count]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                _ => return None,
            }
            while let Some(Message { command, .. }) = Codec.decode(&mut input).ok()? {
                frames.extend(
                    self.answer(command, &mut consumers).map(|command| Message { command, payload: None }),
                );
            }
            self.dispatch(&mut consumers, &mut frames);
            let mut output = BytesMut::new();
            frames.into_iter().for_each(|frame| Codec.encode(frame, &mut output).unwrap());
            if let Some(at) = output.windows(ROT.len()).position(|it| it == ROT.as_bytes()) {
                output[at] ^= 1;
            }
            stream.write_all(&output).ok()?;
        }
        None
    }

    fn dispatch(&self, consumers: &mut BTreeMap<u64, Consumer>, frames: &mut Vec<Message>) {
        let state = self.state();
        consumers.retain(|&consumer_id, consumer| {
            if consumer.unloads != state.unloads {
                let command = command!(CloseConsumer, close_consumer: CommandCloseConsumer { consumer_id, request_id: u64::MAX });
                frames.push(Message { command, payload: None });
                return false;
            }
            for payload in &state.partitions[consumer.partition][consumer.next as usize..] {
                if consumer.permits <= 0 {
                    break;
                } else if !state.acknowledged.contains(&(consumer.partition, consumer.next)) {
                    let message = CommandMessage { consumer_id, message_id: id(consumer.next), ..Default::default() };
                    frames.push(Message { command: command!(Message, message: message), payload: Some(payload.clone()) });
                    consumer.permits -= i64::from(payload.metadata.num_messages_in_batch());
                }
                consumer.next += 1;
            }
            true
        });
    }

    fn answer(&self, command: BaseCommand, consumers: &mut BTreeMap<u64, Consumer>) -> Option<BaseCommand> {
        let mut state = self.state();
        state.heard.push(command.clone());
        let success = |request_id| command!(Success, success: CommandSuccess { request_id, schema: None });
        Some(match command.r#type() {
            Type::Connect => match (state.token, command.connect?.auth_data()) {
                (Some(token), given) if token.as_bytes() != given => refuse(
                    u64::MAX,
                    ServerError::AuthenticationError,
                    &format!("bad {}", given.escape_ascii()),
                ),
                _ => command!(Connected, connected: CommandConnected::default()),
            },
            Type::PartitionedMetadata => {
                command!(PartitionedMetadataResponse, partition_metadata_response: CommandPartitionedTopicMetadataResponse {
                    partitions: Some(state.partitions.len() as u32).filter(|count| *count > 1),
                    request_id: command.partition_metadata?.request_id,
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
                    request_id: command.lookup_topic?.request_id,
                    authoritative: Some(true),
                    proxy_through_service_url: Some(state.is_proxy),
                    ..Default::default()
                })
            }
            Type::Subscribe if state.throttled > 0 => {
                state.throttled -= 1;
                refuse(command.subscribe?.request_id, ServerError::TooManyRequests, "slow down")
            }
            Type::Subscribe => {
                let CommandSubscribe { topic, consumer_id, request_id, .. } = command.subscribe?;
                let partition =
                    topic.split_once("-partition-").map_or(0, |(_, index)| index.parse().unwrap());
                consumers.insert(
                    consumer_id,
                    Consumer { partition, unloads: state.unloads, ..Consumer::default() },
                );
                success(request_id)
            }
            Type::GetLastMessageId => {
                let CommandGetLastMessageId { consumer_id, request_id } = command.get_last_message_id?;
                let partition = consumers[&consumer_id].partition;
                let done =
                    (0..).take_while(|entry| state.acknowledged.contains(&(partition, *entry))).count();
                command!(GetLastMessageIdResponse, get_last_message_id_response: CommandGetLastMessageIdResponse {
                    last_message_id: id((state.partitions[partition].len() as u64).wrapping_sub(1)),
                    request_id,
                    consumer_mark_delete_position: Some(id((done as u64).wrapping_sub(1))),
                })
            }
            Type::CloseConsumer => {
                consumers.remove(&command.close_consumer?.consumer_id);
                success(command.close_consumer?.request_id)
            }
            Type::Flow => {
                consumers.get_mut(&command.flow?.consumer_id)?.permits +=
                    i64::from(command.flow?.message_permits);
                return None;
            }
            Type::Ack => {
                let ack = command.ack?;
                let partition = consumers.get(&ack.consumer_id)?.partition;
                state.acknowledged.extend(ack.message_id.iter().map(|id| (partition, id.entry_id)));
                return None;
            }
            _ => return None,
        })
    }
}
