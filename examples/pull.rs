//! Takes batches from a pipeline, and acknowledges each once it is safe.

use std::error::Error;

use fishweir::{Metadata, Mode, Pipeline, PullError, Push};

fn main() -> Result<(), Box<dyn Error>> {
    let state = tempfile::tempdir()?;
    let (source, pusher) = Push::new(Metadata::new("web1", "demo", "app"));
    ["started", "listening on :8080"].into_iter().try_for_each(|text| pusher.send(text))?;
    drop(pusher);

    let mut pull = Pipeline::builder(state.path()).source(source).pull(Mode::ToEnd)?;
    // A batch that is dropped without a verdict comes again.
    println!("putting back {} events", pull.recv()?.len());
    loop {
        match pull.recv() {
            Ok(delivery) => {
                delivery.events().for_each(|event| println!("{}", event.text()));
                delivery.ack();
            }
            Err(PullError::Ended) => break,
            Err(error) => return Err(error.into()),
        }
    }
    println!("{} events committed", pull.finish()?.events);
    Ok(())
}
