//! Pulsar, beside the `pulsar` crate's consumer, which acknowledges each entry at its last message.

use std::hint::black_box;
use std::io::{BufReader, BufWriter, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::{Context, Result};
use bytes::BytesMut;
use fishweir::connectors::pulsar::Subscription;
use futures_util::TryStreamExt;
use prost::Message as _;
use pulsar::message::proto::base_command::Type;
use pulsar::message::proto::*;
use pulsar::message::{Codec, Message};
use pulsar::{Consumer, Payload, Pulsar, SubType, TokioExecutor};
use tokio_util::codec::Encoder;

use crate::{Bench, Case, PATIENCE, Sample, Stopwatch};

/// As many as the source grants.
const PERMITS: u32 = 10_000;

struct Broker {
    url: String,
    /// What follows the command in each distinct entry's frame.
    tails: Vec<Vec<u8>>,
    batch: usize,
    entries: u64,
    report: mpsc::Sender<Sample>,
}

fn tail(lines: &[String]) -> Result<Vec<u8>> {
    let (mut metadata, mut data) = (MessageMetadata::default(), Vec::new());
    metadata.num_messages_in_batch = (lines.len() > 1).then_some(lines.len() as i32);
    for line in lines {
        if lines.len() > 1 {
            let head = SingleMessageMetadata { payload_size: line.len() as i32, ..Default::default() };
            data.extend((head.encoded_len() as u32).to_be_bytes().into_iter().chain(head.encode_to_vec()));
        }
        data.extend(line.bytes());
    }
    let (command, mut frame) = (BaseCommand::default(), BytesMut::new());
    let head_bytes = 8 + command.encoded_len();
    Codec.encode(Message { command, payload: Some(Payload { metadata, data }) }, &mut frame)?;
    Ok(frame[head_bytes..].to_vec())
}

fn send(out: &mut impl Write, command: &[u8], tail: &[u8]) -> Result<()> {
    let sizes = [4 + command.len() + tail.len(), command.len()].map(|size| (size as u32).to_be_bytes());
    [sizes.as_flattened(), command, tail].iter().try_for_each(|part| Ok(out.write_all(part)?))
}

fn id(entry_id: u64) -> MessageIdData {
    MessageIdData { ledger_id: 1, entry_id, ..MessageIdData::default() }
}

impl Broker {
    fn converse(&self, stream: TcpStream) -> Result<()> {
        stream.set_nodelay(true)?;
        let (mut input, mut out) =
            (BufReader::new(stream.try_clone()?), BufWriter::with_capacity(256 << 10, stream));
        let (mut sent, mut acknowledged, mut permits, mut stopwatch, mut frame) = (0, 0, 0, None, Vec::new());
        loop {
            let mut size = [0; 4];
            input.read_exact(&mut size)?;
            frame.resize(u32::from_be_bytes(size) as usize, 0);
            input.read_exact(&mut frame)?;
            let command = BaseCommand::decode(&frame[4..])?;
            if let Some(ack) = &command.ack {
                acknowledged += ack.message_id.len() as u64;
                let _ = stopwatch
                    .take_if(|_| acknowledged == self.entries)
                    .map(|it: Stopwatch| self.report.send(it.read()));
            } else if let Some(CommandFlow { consumer_id, message_permits }) = command.flow {
                stopwatch = stopwatch.or_else(|| (sent == 0).then(Stopwatch::start));
                permits += i64::from(message_permits);
                while permits > 0 && sent < self.entries {
                    // Encoding a whole `BaseCommand` would take longer than all the rest.
                    let message = CommandMessage { consumer_id, message_id: id(sent), ..Default::default() };
                    frame.clear();
                    frame.extend([1 << 3, Type::Message as u8, 9 << 3 | 2]);
                    message.encode_length_delimited(&mut frame)?;
                    send(&mut out, &frame, &self.tails[sent as usize % self.tails.len()])?;
                    (sent, permits) = (sent + 1, permits - self.batch as i64);
                }
            } else if let Some(reply) = self.answer(command) {
                send(&mut out, &reply.encode_to_vec(), &[])?;
            }
            out.flush()?;
        }
    }

    fn answer(&self, command: BaseCommand) -> Option<BaseCommand> {
        let mut reply = BaseCommand::default();
        let kind = match command.r#type() {
            Type::Connect => {
                reply.connected = Some(CommandConnected::default());
                Type::Connected
            }
            Type::Ping => {
                reply.pong = Some(CommandPong {});
                Type::Pong
            }
            Type::PartitionedMetadata => {
                let answer = reply.partition_metadata_response.insert(Default::default());
                (answer.request_id, answer.partitions) = (command.partition_metadata?.request_id, Some(0));
                answer.response = Some(0);
                Type::PartitionedMetadataResponse
            }
            Type::Lookup => {
                let answer = reply.lookup_topic_response.insert(Default::default());
                (answer.request_id, answer.broker_service_url) =
                    (command.lookup_topic?.request_id, Some(self.url.clone()));
                answer.set_response(command_lookup_topic_response::LookupType::Connect);
                Type::LookupResponse
            }
            Type::GetLastMessageId => {
                let answer = reply.get_last_message_id_response.insert(Default::default());
                (answer.request_id, answer.last_message_id) =
                    (command.get_last_message_id?.request_id, id(self.entries - 1));
                Type::GetLastMessageIdResponse
            }
            _ => {
                let request_id = command
                    .subscribe
                    .map(|it| it.request_id)
                    .or(command.close_consumer.map(|it| it.request_id))?;
                reply.success = Some(CommandSuccess { request_id, schema: None });
                Type::Success
            }
        };
        Some(BaseCommand { r#type: kind.into(), ..reply })
    }
}

async fn consume(url: &str, events: usize, batch: usize) -> Result<Consumer<Vec<u8>, TokioExecutor>> {
    let client = Pulsar::builder(url, TokioExecutor).build().await?;
    let builder = client.consumer().with_topic("logs").with_subscription("bare").with_batch_size(PERMITS);
    let mut consumer = builder.with_subscription_type(SubType::Failover).build::<Vec<u8>>().await?;
    for count in 1..=events {
        let message =
            tokio::time::timeout(PATIENCE, consumer.try_next()).await??.context("the topic has ended")?;
        black_box(&message.payload.data);
        if count % batch == 0 {
            consumer.ack(&message).await?;
        }
    }
    Ok(consumer)
}

/// With `batch` messages in each entry.
pub(crate) fn measure(bench: &Bench, batch: usize) -> Result<()> {
    let (listener, (report, reports)) = (TcpListener::bind("127.0.0.1:0")?, mpsc::channel());
    let (address, tails) =
        (listener.local_addr()?, bench.lines.chunks(batch).map(tail).collect::<Result<_>>()?);
    let (url, entries) = (format!("pulsar://{address}"), (bench.events / batch) as u64);
    let broker = Arc::new(Broker { url: url.clone(), tails, batch, entries, report });
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let broker = broker.clone();
            thread::spawn(move || broker.converse(stream));
        }
    });
    // It goes on sending acknowledgements after the last message has been taken.
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let bare = || {
        runtime.block_on(async {
            consume(&url, bench.events, batch).await?.close().await.map_err(anyhow::Error::from)
        })?;
        Ok(bench.events)
    };
    let source = || Subscription::new(address.to_string(), "logs").source();
    let name = &format!("pulsar, {batch} to an entry");
    bench.compare(&Case {
        name,
        library: "bare pulsar",
        reports: Some(reports),
        bare: &bare,
        source: &source,
    })
}
