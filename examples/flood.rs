//! A flood is held to the EPS threshold and released, and every event of it arrives.

use std::error::Error;
use std::time::Duration;

use fishweir::governor::GovernorSettings;
use fishweir::{Metadata, Pipeline, Push};

fn main() -> Result<(), Box<dyn Error>> {
    let state = tempfile::tempdir()?;
    let (source, pusher) = Push::new(Metadata::new("web1", "flood", "app"));
    let governor = GovernorSettings {
        eps_threshold: "20k".parse()?,
        events_threshold: 2,
        window: Duration::from_millis(250),
        ..Default::default()
    };
    let pipeline = Pipeline::builder(state.path()).source(source).governor(governor).spawn()?;

    // Some 100,000 events a second. `send` waits once the governor holds the source and its buffer is full.
    let flood = std::thread::spawn(move || {
        for number in 0..120_000 {
            pusher.send(format!("request {number} failed"))?;
            if number % 1000 == 0 {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        pusher.flush().map(|()| pusher)
    });

    for notice in pipeline.notices() {
        println!("{:>7} stored  {notice}", pipeline.status().committed.events);
        if notice.message.starts_with("load has fallen") {
            break;
        }
    }
    let _pusher = flood.join().map_err(|_| "the flood's thread panicked")??;
    let report = pipeline.shutdown()?;
    println!("{} events stored, {} dropped", report.events, report.dropped);
    Ok(())
}
