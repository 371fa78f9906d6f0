//! Pushes events from several tasks, and takes them back as a stream. It needs the feature `async`.

use std::error::Error;

use fishweir::{Metadata, Mode, Pipeline, Push};
use futures_util::StreamExt;
use tokio::task::JoinSet;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let state = tempfile::tempdir()?;
    let (source, pusher) = Push::new(Metadata::new("web1", "checkout", "app"));
    let mut pull = Pipeline::builder(state.path()).source(source).pull(Mode::Follow)?;

    let mut orders = JoinSet::new();
    for order in 1..=3 {
        let pusher = pusher.clone();
        orders.spawn(async move {
            pusher.send_async(format!("placed order {order}")).await?;
            // From here on the event survives a crash.
            pusher.flush_async().await
        });
    }
    // The source ends with its last pusher, and then so does the stream.
    drop(pusher);

    while let Some(delivery) = pull.next().await {
        let delivery = delivery?;
        delivery.events().for_each(|event| println!("{}", event.text()));
        delivery.ack();
    }
    orders.join_all().await.into_iter().collect::<Result<(), _>>()?;
    println!("{} events committed", pull.finish_async().await?.events);
    Ok(())
}
