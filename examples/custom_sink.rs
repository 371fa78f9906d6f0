//! A sink that gets each event exactly once, although it fails halfway through a batch.

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, Write};

use fishweir::sink::Flushed;
use fishweir::{Batch, Fault, Metadata, Notice, Pipeline, Push, Sink};

/// Appends a line for each event to a file that nothing else writes.
struct Shouter {
    file: File,
    has_failed: bool,
}

impl Sink for Shouter {
    fn name(&self) -> &str {
        "shouter"
    }

    /// The mark is the file's length at the last commit. Whatever follows it is about to be written again.
    fn open(&mut self, mark: Option<&[u8]>) -> Result<Vec<Notice>, Fault> {
        if let Some(mark) = mark {
            self.file.set_len(u64::from_le_bytes(mark.try_into()?))?;
        }
        Ok(Vec::new())
    }

    fn write(&mut self, batch: &Batch) -> Result<(), Fault> {
        for event in batch.events() {
            writeln!(self.file, "{}", event.text().to_uppercase())?;
            if !std::mem::replace(&mut self.has_failed, true) {
                return Err(io::Error::other("a failure, for show").into());
            }
        }
        Ok(())
    }

    /// The sync runs on another thread, while later batches are written.
    fn flush(&mut self) -> Result<Flushed, Fault> {
        let (mark, file) = (self.file.metadata()?.len().to_le_bytes().to_vec(), self.file.try_clone()?);
        Ok(Flushed { mark, sync: Some(Box::new(move || Ok(file.sync_data()?))) })
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let dir = tempfile::tempdir()?;
    let path = dir.path().join("shouted.txt");
    let file = File::options().create(true).append(true).open(&path)?;

    let (source, pusher) = Push::new(Metadata::new("web1", "demo", "app"));
    ["one", "two", "three"].into_iter().try_for_each(|text| pusher.send(text))?;
    drop(pusher);

    let sink = Shouter { file, has_failed: false };
    let report = Pipeline::builder(dir.path().join("state")).source(source).sink(sink).run_to_end()?;
    report.notices.iter().for_each(|notice| println!("notice: {notice}"));
    print!("{}", fs::read_to_string(path)?);
    Ok(())
}
