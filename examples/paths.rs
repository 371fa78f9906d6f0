//! Follows each job's log only while the job runs, and leaves out what the log held before.

use std::error::Error;
use std::fs::File;
use std::io::Write;
use std::sync::mpsc;

use fishweir::{Files, Pipeline, sink};

fn main() -> Result<(), Box<dyn Error>> {
    let dir = tempfile::tempdir()?;
    let files = Files::default().start_at_end(true);
    let (paths, (sender, lines)) = (files.paths(), mpsc::channel());
    let pipeline = Pipeline::builder(dir.path().join("state"))
        .source(files)
        .sink(sink::from_fn(move |batch| {
            batch.events().try_for_each(|event| sender.send(event.text().into_owned()))?;
            Ok(())
        }))
        .spawn()?;

    for job in ["backup", "report"] {
        let path = dir.path().join(format!("{job}.log"));
        let mut log = File::create(&path)?;
        writeln!(log, "yesterday's {job} is done")?;
        paths.add(&path)?;
        writeln!(log, "today's {job} is done")?;
        println!("{}", lines.recv()?);
        paths.forget(&path)?;
    }
    pipeline.shutdown()?;
    Ok(())
}
