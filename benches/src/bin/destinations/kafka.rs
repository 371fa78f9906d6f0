//! Kafka in both directions, beside rdkafka, on librdkafka's mock cluster.

use std::hint::black_box;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use fishweir::connectors::kafka::{KafkaSink, Topic};
use fishweir::sink;
use fishweir_benches::stopwatch::{Stopwatch, Timing};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message};

use crate::Bench;

/// The mock keeps five megabytes of each partition, which bounds the events that can be read back.
const PARTITIONS: i32 = 64;
const TIMEOUT: Duration = Duration::from_mins(1);

struct Record {
    key: Vec<u8>,
    value: Vec<u8>,
    headers: Vec<(String, Vec<u8>)>,
}

fn consume(
    bench: &Bench,
    brokers: &str,
    mut take: impl FnMut(&rdkafka::message::BorrowedMessage<'_>),
) -> Result<Timing> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("group.id", fastrand::u64(..).to_string());
    config.set("auto.offset.reset", "earliest").set("fetch.queue.backoff.ms", "10");
    let (consumer, mut stopwatch): (BaseConsumer, _) = (config.create()?, None);
    consumer.subscribe(&["read"])?;
    for _ in 0..bench.events {
        // A poll also ends, with nothing, when partitions are assigned.
        let record = (0..3).find_map(|_| consumer.poll(TIMEOUT));
        take(&record.context("the mock cluster kept too few records")??);
        // Joining the group takes seconds.
        stopwatch.get_or_insert_with(Stopwatch::start);
    }
    Ok(stopwatch.context("there are no events")?.read())
}

fn produce(brokers: &str, records: &[Record]) -> Result<Timing> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("enable.idempotence", "true").set("compression.type", "lz4");
    config.set("partitioner", "murmur2_random").set("queue.buffering.max.messages", "0");
    let stopwatch = Stopwatch::start();
    let producer: BaseProducer = config.create()?;
    for (count, Record { key, value, headers }) in records.iter().enumerate() {
        let add = |all: OwnedHeaders, (key, value): &(String, Vec<u8>)| {
            all.insert(Header { key, value: Some(value) })
        };
        let headers = headers.iter().fold(OwnedHeaders::new_with_capacity(8), add);
        producer
            .send(BaseRecord::to("written").key(key).payload(value).headers(headers))
            .map_err(|it| it.0)?;
        if count.is_multiple_of(100) {
            producer.poll(Duration::ZERO);
        }
    }
    producer.flush(TIMEOUT)?;
    Ok(stopwatch.read())
}

/// Reads into a sink that only counts. With `is_queued` the events pass through the store, as a worker's do.
fn read(bench: &Bench, brokers: &str, is_queued: bool) -> Result<Timing> {
    bench.clear_state();
    let source = Topic::new(brokers, "read").source(&fastrand::u64(..).to_string());
    let (mut left, mut stopwatch, (report, reported)) = (bench.events, None, mpsc::channel());
    let count = sink::from_fn(move |batch| {
        let stopwatch = stopwatch.get_or_insert_with(Stopwatch::start);
        left = left.saturating_sub(batch.len() as u64);
        if left == 0 {
            report.send(stopwatch.read())?;
        }
        Ok(())
    });
    let builder = bench.pipeline().source(source.map_err(|fault| anyhow!("{fault}"))?).sink(count);
    let events = if is_queued { builder.store() } else { builder }.run_to_end()?.events;
    ensure!(events == bench.events, "{events} events were read");
    Ok(reported.try_recv()?)
}

pub(crate) fn measure(bench: &Bench) -> Result<()> {
    let cluster = MockCluster::new(1)?;
    ["read", "written"].into_iter().try_for_each(|topic| cluster.create_topic(topic, PARTITIONS, 1))?;
    let brokers = &cluster.bootstrap_servers();
    let sink = |topic| KafkaSink::new(&Topic::new(brokers, topic)).map_err(|fault| anyhow!("{fault}"));
    bench.time_from_files(sink("read")?)?;
    let mut records = Vec::new();
    consume(bench, brokers, |record| {
        let [key, value] = [record.key(), record.payload()].map(|bytes| bytes.unwrap_or_default().to_vec());
        let headers = record.headers().into_iter().flat_map(Headers::iter);
        let headers = headers.map(|it| (it.key.to_owned(), it.value.unwrap_or_default().to_vec())).collect();
        records.push(Record { key, value, headers });
    })?;

    let (queued, whole) =
        (|| bench.time_from_queue(sink("written")?), || bench.time_from_files(sink("written")?));
    let bare = || produce(brokers, &records);
    bench
        .compare("kafka", &[("bare rdkafka", &bare), ("from the queue", &queued), ("from files", &whole)])?;

    let bare = || {
        consume(bench, brokers, |record| {
            black_box(record.payload());
            record.headers().into_iter().flat_map(Headers::iter).for_each(|header| _ = black_box(header));
        })
    };
    let (direct, queued) = (|| read(bench, brokers, false), || read(bench, brokers, true));
    bench.compare(
        "kafka-source",
        &[("bare rdkafka", &bare), ("to a sink", &direct), ("through the store", &queued)],
    )
}
