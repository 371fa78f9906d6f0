//! The interfaces that an embedder calls, in this process.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fishweir::sink::{self, Route};
use fishweir::{Batch, Builder, Fault, Files, Metadata, Mode, Pipeline, PullError, Push, Pusher, Sink};
use fishweir::{NewEvent, PushLayer, StreamId, Timestamp};
use fishweir_benches::lines::Style;
use tracing_subscriber::layer::SubscriberExt;

use super::Bench;
use crate::data::{Data, Encoding, make_empty};
use crate::measure::{STALL_TIMEOUT, Sample};

const BATCH_EVENTS: usize = 1000;

pub(super) fn run(bench: &Bench<'_>) -> Result<()> {
    let events = bench.scaled(5_000_000);
    let data = Data { style: Style::Access, files: 1, events_per_file: events, encoding: Encoding::Plain };
    let file = data.write(&bench.folder.join("logs"))?.first_file;
    let text = fs::read_to_string(&file)?;
    let lines: Vec<_> = text.lines().collect();
    let state = bench.folder.join("state");
    // `work` returns its count of events, and may start the clock again.
    let time = |name, work: &dyn Fn(Builder, &mut Instant) -> Result<u64>| {
        bench.time(name, Some(events), || {
            make_empty(&state)?;
            let mut start = Instant::now();
            let found = work(Pipeline::builder(&state), &mut start)?;
            let value = start.elapsed().as_secs_f64();
            ensure!(found == events, "{name}: {found} events of {events}");
            Ok(Sample { value, ..Sample::default() })
        })
    };
    time("a file to a closure", &|builder, _| {
        let count = Arc::new(AtomicU64::new(0));
        let counter = count.clone();
        let sink = sink::from_fn(move |batch| {
            counter.fetch_add(read_each(batch), Ordering::Relaxed);
            Ok(())
        });
        builder.source(Files::new(&file)).sink(sink).run_to_end()?;
        Ok(count.load(Ordering::Relaxed))
    })?;
    time("a file, pulled", &|builder, _| pull(builder.source(Files::new(&file))))?;
    time("a file, pulled by a task", &|builder, _| {
        pollster::block_on(pull_async(builder.source(Files::new(&file))))
    })?;
    time("pushed one by one, to the store", &|builder, _| {
        push(builder, |pusher| Ok(lines.iter().try_for_each(|line| pusher.send(line))?))
    })?;
    time("pushed one by one by a task, to the store", &|builder, _| {
        push(builder, |pusher| pollster::block_on(send_async(pusher, &lines)))
    })?;
    time("pushed with three fields, to the store", &|builder, _| {
        push(builder, |pusher| send_events(pusher, &lines))
    })?;
    time("logged with tracing, to the store", &|builder, _| push(builder, |pusher| log(pusher, &lines)))?;
    time("pushed in batches, to the store", &|builder, _| {
        push(builder, |pusher| send_batches(pusher, &lines))
    })?;
    time("draining a queue", &|builder, start| drain(builder.source(Files::new(&file)), events, start))
}

fn read_each(batch: &Batch) -> u64 {
    batch.events().filter(|event| !event.text().is_empty()).count() as u64
}

fn pull(builder: Builder) -> Result<u64> {
    let (mut pull, mut count) = (builder.pull(Mode::ToEnd)?, 0);
    loop {
        match pull.recv() {
            Ok(delivery) => {
                count += read_each(&delivery);
                delivery.ack();
            }
            Err(PullError::Ended) => return Ok(pull.finish().map(|_| count)?),
            Err(error) => return Err(error.into()),
        }
    }
}

async fn pull_async(builder: Builder) -> Result<u64> {
    let (mut pull, mut count) = (builder.pull(Mode::ToEnd)?, 0);
    loop {
        match pull.recv_async().await {
            Ok(delivery) => {
                count += read_each(&delivery);
                delivery.ack();
            }
            Err(PullError::Ended) => return Ok(pull.finish_async().await.map(|_| count)?),
            Err(error) => return Err(error.into()),
        }
    }
}

fn metadata() -> Metadata {
    Metadata::new("web1", "bench", "access")
}

fn push(builder: Builder, send: impl Fn(&Pusher) -> Result<()>) -> Result<u64> {
    let (source, pusher) = Push::new(metadata());
    let pipeline = builder.source(source).spawn()?;
    send(&pusher)?;
    drop(pusher);
    Ok(pipeline.wait()?.events)
}

async fn send_async(pusher: &Pusher, lines: &[&str]) -> Result<()> {
    for line in lines {
        pusher.send_async(line).await?;
    }
    Ok(())
}

fn send_events(pusher: &Pusher, lines: &[&str]) -> Result<()> {
    for (number, &line) in lines.iter().enumerate() {
        let event =
            NewEvent::new(line).field("number", number)?.field("cached", true)?.field("zone", "eu")?;
        pusher.send_event(&event)?;
    }
    Ok(())
}

/// Each event has two fields of its own, and one of its span.
fn log(pusher: &Pusher, lines: &[&str]) -> Result<()> {
    let _default =
        tracing::subscriber::set_default(tracing_subscriber::registry().with(PushLayer::new(pusher.clone())));
    let _span = tracing::info_span!("request", zone = "eu").entered();
    lines.iter().enumerate().for_each(|(number, line)| tracing::info!(number, cached = true, "{line}"));
    ensure!(pusher.dropped() == 0, "the layer dropped events");
    Ok(())
}

fn send_batches(pusher: &Pusher, lines: &[&str]) -> Result<()> {
    let (mut batch, metadata, mut positions) = (Batch::new(), Arc::new(metadata()), 0..);
    for chunk in lines.chunks(BATCH_EVENTS) {
        let now = Timestamp::now();
        batch.clear();
        batch.begin_run(StreamId(1), metadata.clone());
        for (line, position) in chunk.iter().zip(&mut positions) {
            batch.push(position, now, line.as_bytes());
        }
        pusher.send_batch(&batch, None)?;
    }
    Ok(())
}

/// A destination behind the queue, which takes nothing until its gate's sender is dropped.
struct Gated(Receiver<()>, Arc<AtomicU64>);

impl Sink for Gated {
    fn route(&self) -> Route {
        Route::Queued
    }

    fn write(&mut self, batch: &Batch) -> Result<(), Fault> {
        let _ = self.0.recv();
        self.1.fetch_add(read_each(batch), Ordering::Relaxed);
        Ok(())
    }
}

fn drain(builder: Builder, events: u64, start: &mut Instant) -> Result<u64> {
    let ((opener, gate), count) = (mpsc::channel(), Arc::new(AtomicU64::new(0)));
    let pipeline = builder.sink(Gated(gate, count.clone())).spawn_to_end()?;
    while pipeline.status().ledger.totals().read < events {
        ensure!(start.elapsed() < 4 * STALL_TIMEOUT, "the queue does not hold {events} events");
        sleep(Duration::from_millis(5));
    }
    *start = Instant::now();
    drop(opener);
    pipeline.wait()?;
    Ok(count.load(Ordering::Relaxed))
}
