//! Pulsar, beside the `pulsar` crate's consumer, which acknowledges each entry at its last message.

use std::hint::black_box;
use std::sync::mpsc;

use anyhow::{Context, Result};
use fishweir::connectors::pulsar::Subscription;
use fishweir_benches::stopwatch::Stopwatch;
use fishweir_test_support::pulsar::{self as broker, Broker, Progress, Replay};
use futures_util::TryStreamExt;
use pulsar::{Consumer, Pulsar, SubType, TokioExecutor};

use crate::{Bench, Case, TIMEOUT};

/// The bare consumer grants the broker as many permits as fishweir's source does.
const PERMITS: u32 = 10_000;

async fn consume(url: &str, events: usize, batch: usize) -> Result<Consumer<Vec<u8>, TokioExecutor>> {
    let client = Pulsar::builder(url, TokioExecutor).build().await?;
    let builder = client.consumer().with_topic("logs").with_subscription("bare").with_batch_size(PERMITS);
    let mut consumer = builder.with_subscription_type(SubType::Failover).build::<Vec<u8>>().await?;
    for count in 1..=events {
        let message =
            tokio::time::timeout(TIMEOUT, consumer.try_next()).await??.context("the topic has ended")?;
        black_box(&message.payload.data);
        if count % batch == 0 {
            consumer.ack(&message).await?;
        }
    }
    Ok(consumer)
}

/// Measures a topic with `batch` messages in each entry.
pub(crate) fn measure(bench: &Bench, batch: usize) -> Result<()> {
    let payload = |lines: &[String]| if batch > 1 { broker::batch(lines) } else { broker::single(&lines[0]) };
    let broker = Broker::start(vec![bench.lines.chunks(batch).map(payload).collect()], None);
    let ((report, reports), mut stopwatch) = (mpsc::channel(), Stopwatch::start());
    let on_progress = Box::new(move |progress| match progress {
        Progress::Started => stopwatch = Stopwatch::start(),
        Progress::Finished => _ = report.send(stopwatch.read()),
    });
    broker.state().replay = Some(Replay { entries: (bench.events / batch) as u64, on_progress });
    let address = format!("127.0.0.1:{}", broker.port);
    let url = format!("pulsar://{address}");
    // The runtime outlives each consumer, because it is still sending acknowledgements after the last message has been taken.
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let bare = || {
        runtime.block_on(async {
            consume(&url, bench.events, batch).await?.close().await.map_err(anyhow::Error::from)
        })?;
        Ok(bench.events)
    };
    let source = || Subscription::new(address.clone(), "logs").source();
    let name = &format!("pulsar, {batch} to an entry");
    bench.compare(&Case {
        name,
        library: "bare pulsar",
        reports: Some(reports),
        bare: &bare,
        source: &source,
    })
}
