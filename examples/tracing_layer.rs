//! Sends the program's `tracing` events through a pipeline, and prints them as JSON. It needs the feature `tracing`.

use std::error::Error;

use fishweir::{Format, Metadata, Pipeline, Push, PushLayer, StdoutSink};
use tracing::{Level, error, info, info_span};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

fn main() -> Result<(), Box<dyn Error>> {
    let state = tempfile::tempdir()?;
    let (source, pusher) = Push::new(Metadata::new("web1", "checkout", "tracing"));
    let pipeline =
        Pipeline::builder(state.path()).source(source).sink(StdoutSink::new(Format::Json)).spawn()?;
    let layer = PushLayer::new(pusher).flush_at(Level::ERROR);
    tracing_subscriber::registry().with(layer.with_filter(LevelFilter::INFO)).init();

    info_span!("request", path = "/orders").in_scope(|| {
        info!(order = 17, total = 9.5, "order placed");
        // This returns once both events are on disk.
        error!(order = 17, retry = false, "payment refused");
    });

    // The subscriber is never dropped, so it is this that commits and delivers the last events.
    pipeline.shutdown()?;
    Ok(())
}
