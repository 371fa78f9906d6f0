//! Splits each order into an event for each item, and sends the costly ones to a destination of their own.

use std::error::Error;

use fishweir::{Event, EventEditor, Metadata, Pipeline, Push, Sink, sink};

/// Reads a line such as `ann: tea=4 kettle=120`.
fn split_order(event: Event<'_>, editor: &mut EventEditor<'_>) {
    let text = event.text();
    let Some((customer, items)) = text.split_once(": ") else {
        editor.set_index("other");
        return;
    };
    for (item, price) in items.split(' ').filter_map(|item| item.split_once('=')) {
        editor.emit(item).set_field("customer", customer).set_field("price", price.parse::<u32>().ok());
    }
    editor.set_index("items").drop_event();
}

fn print_as(label: &'static str) -> impl Sink {
    sink::from_fn(move |batch| {
        batch.events().for_each(|it| println!("{label}: {} {} {}", it.id(), it.metadata().index, it.text()));
        Ok(())
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let state = tempfile::tempdir()?;
    let (source, pusher) = Push::new(Metadata::new("web1", "checkout", "app"));
    for line in ["ann: tea=4 kettle=120", "the shop is closing", "bob: cup=9"] {
        pusher.send(line)?;
    }
    drop(pusher);

    let report = Pipeline::builder(state.path())
        .source(source)
        .transform("split orders", split_order)
        // A condition sees the fields that the transform has set.
        .named_sink("costly", print_as("costly"))
        .route("costly", "price >= 100".parse::<fishweir::Condition>()?.into())
        .sink_if(print_as("items"), |event| event.field("customer").is_some())
        .named_sink("rest", print_as("rest"))
        .route_otherwise("rest")
        .run_to_end()?;
    println!("{} events delivered, {} filtered", report.events, report.filtered);
    Ok(())
}
