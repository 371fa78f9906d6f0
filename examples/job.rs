//! A scheduled job of your own: it pages through two services, and remembers how far it has come in each.
//!
//! `cargo run --example job`

use std::error::Error;

use fishweir::connectors::jobs::{Job, Metric, Run, Scheduled};
use fishweir::store::Jobs;
use fishweir::{Fault, Format, Metadata, Pipeline, StdoutSink};

/// Stands in for a request: up to two of the five orders of `shop`, from number `first` on.
fn fetch(shop: &str, first: u64) -> Vec<(u64, String)> {
    (first..5).take(2).map(|number| (number, format!("{shop} took order {number}"))).collect()
}

struct Orders;

impl Job for Orders {
    fn run(&self, run: &Run) -> Result<(), Fault> {
        // Each shop is a task, and the workers share them.
        run.each(["north", "south"], |shop, out| {
            out.begin(Metadata::new(shop, "orders", "order"));
            let saved = run.cursor(shop).and_then(|bytes| bytes.try_into().ok());
            let mut next = saved.map_or(0, u64::from_be_bytes);
            while let page @ [.., (last, _)] = &fetch(shop, next)[..] {
                page.iter().for_each(|(number, text)| out.push(*number, run.started(), text.as_bytes()));
                next = last + 1;
                out.set_cursor(shop, next.to_be_bytes().to_vec());
                // The page and the cursor commit as one, so a crash neither loses nor repeats an order.
                out.checkpoint()?;
            }
            out.push_metric(&Metric::new("shop", "orders").dimension("shop", shop), run.started(), next);
            Ok(())
        })
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let state = tempfile::tempdir()?;
    for _ in 0..2 {
        let source = Scheduled::new("orders", Orders).schedule("15 * * * *".parse()?).workers(2);
        // This runs it once. `spawn` would follow the schedule.
        Pipeline::builder(state.path()).source(source).sink(StdoutSink::new(Format::Raw)).run_to_end()?;
    }
    for run in Jobs::open(state.path())?.history("orders")?.iter().rev() {
        println!("run {} {} with {} events", run.number, run.outcome.as_str(), run.counts.events);
    }
    Ok(())
}
