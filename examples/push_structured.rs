//! Pushes an event with a time, labels and typed fields, and prints it as JSON.

use std::error::Error;
use std::time::{Duration, SystemTime};

use fishweir::{Format, Metadata, NewEvent, Pipeline, Push, StdoutSink};
use serde::Serialize;

#[derive(Serialize)]
struct Order {
    id: u64,
    total: f64,
    items: Vec<&'static str>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let state = tempfile::tempdir()?;
    let (source, pusher) = Push::new(Metadata::new("web1", "checkout", "app"));
    let pipeline =
        Pipeline::builder(state.path()).source(source).sink(StdoutSink::new(Format::Json)).spawn()?;

    let event = NewEvent::new("order placed")
        .time(SystemTime::now() - Duration::from_secs(60))
        .index("shop")
        .field("coupon", "SPRING")?
        .fields(Order { id: 17, total: 9.5, items: vec!["tea", "milk"] })?;
    pusher.send_event(&event)?;

    pipeline.shutdown()?;
    Ok(())
}
