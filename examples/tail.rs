//! Reads log files into a closure. The second run gets only the line that was added in between.

use std::error::Error;
use std::fs::{self, File};
use std::io::Write;

use fishweir::{Files, Pipeline, sink};

fn main() -> Result<(), Box<dyn Error>> {
    let dir = tempfile::tempdir()?;
    let logs = dir.path().join("logs");
    fs::create_dir(&logs)?;
    let mut log = File::create(logs.join("app.log"))?;

    for lines in ["started\nlistening on :8080\n", "stopping\n"] {
        log.write_all(lines.as_bytes())?;
        let report = Pipeline::builder(dir.path().join("state"))
            .source(Files::new(format!("{}/*.log", logs.display())))
            .sink(sink::from_fn(|batch| {
                batch.events().for_each(|event| println!("{}", event.text()));
                Ok(())
            }))
            .run_to_end()?;
        println!("-- {} new events, {} bytes", report.events, report.bytes);
    }
    Ok(())
}
