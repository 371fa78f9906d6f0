//! Sends the program's own events through a pipeline, and waits until they are safe.

use std::error::Error;

use fishweir::{Edit, Metadata, Pipeline, Push, sink};

fn main() -> Result<(), Box<dyn Error>> {
    let state = tempfile::tempdir()?;
    let (source, pusher) = Push::new(Metadata::new("web1", "checkout", "app"));
    let pipeline = Pipeline::builder(state.path())
        .source(source)
        .edit(|event| if event.text().starts_with("DEBUG") { Edit::Drop } else { Edit::Keep })
        .sink(sink::from_fn(|batch| {
            batch.events().for_each(|event| println!("{} {}", event.time(), event.text()));
            Ok(())
        }))
        .spawn()?;

    for order in 1..=3 {
        pusher.send(format!("DEBUG pricing order {order}"))?;
        pusher.send(format!("INFO placed order {order}"))?;
    }
    // From here on the events survive a crash, even if the sink has yet to see them.
    pusher.flush()?;

    let report = pipeline.shutdown()?;
    println!("{} events delivered, {} filtered", report.events, report.filtered);
    Ok(())
}
