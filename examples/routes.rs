//! Sends errors to one destination, and everything else to another.

use std::error::Error;

use fishweir::{Batch, Condition, Metadata, Pipeline, Push, Selector, Sink, sink};

fn print_as(label: &'static str) -> impl Sink {
    sink::from_fn(move |batch: &Batch| {
        batch.events().for_each(|event| println!("{label}: {}", event.text()));
        Ok(())
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let state = tempfile::tempdir()?;
    let (source, pusher) = Push::new(Metadata::new("web1", "checkout", "app"));
    let errors: Condition = "message like 'ERROR%'".parse()?;
    let pipeline = Pipeline::builder(state.path())
        .source(source)
        .named_sink("pager", print_as("pager"))
        .route("pager", Selector::from(errors))
        .named_sink("archive", print_as("archive"))
        .route_otherwise("archive")
        .spawn()?;

    for line in ["INFO placed order 1", "ERROR card declined for order 2", "INFO placed order 3"] {
        pusher.send(line)?;
    }
    pusher.flush()?;

    let report = pipeline.shutdown()?;
    println!("{} events routed, {} unrouted", report.events, report.unrouted);
    Ok(())
}
