//! Reads each event's fields into a struct, and keeps the events that do not fit.

use std::error::Error;

use fishweir::event::Parser;
use fishweir::{Decoding, Files, Mode, OwnedEvent, Pipeline};

#[derive(Debug, serde::Deserialize)]
struct Request<'a> {
    path: &'a str,
    status: u16,
    user: Option<u64>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let dir = tempfile::tempdir()?;
    let log = dir.path().join("app.log");
    std::fs::write(&log, "path=/cart status=200 user=17\npath=/pay status=503\npath=/ status=unknown\n")?;

    let files = Files::new(&log).decoding(Decoding { parser: Some(Parser::Logfmt), ..Decoding::default() });
    let mut pull = Pipeline::builder(dir.path().join("state")).source(files).pull(Mode::ToEnd)?;
    let mut odd: Vec<OwnedEvent> = Vec::new();
    while let Ok(delivery) = pull.recv() {
        for event in delivery.events() {
            match event.deserialize() {
                Ok(Request { path, status, user }) => println!("{status} for {path}, user {user:?}"),
                Err(error) => {
                    println!("{error}");
                    odd.push(event.to_owned_event());
                }
            }
        }
        delivery.ack();
    }
    pull.finish()?;

    // The batches are gone, and the owned events are not.
    println!("{}", serde_json::to_string_pretty(&odd)?);
    Ok(())
}
