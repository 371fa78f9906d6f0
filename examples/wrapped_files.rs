//! A source that wraps `Files`, here to read some logs only while a switch is on, beside an ordinary `Files`.

use std::error::Error;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fishweir::source::{Flow, Start, Turn};
use fishweir::{Fault, Files, Pipeline, Source, sink};

struct Switched {
    files: Files,
    is_on: Arc<AtomicBool>,
}

impl Source for Switched {
    fn name(&self) -> &str {
        self.files.name()
    }

    fn open(&mut self, start: Start) -> Result<(), Fault> {
        self.files.open(start)
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        if turn.stopping || self.is_on.load(Ordering::Relaxed) {
            self.files.poll(turn)
        } else {
            Ok(Flow::Idle(Duration::from_secs(1)))
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let dir = tempfile::tempdir()?;
    let [app, debug] = ["app.log", "debug.log"].map(|name| dir.path().join(name));
    fs::write(&app, "started\n")?;
    fs::write(&debug, "read 3 settings\n")?;

    let is_on = Arc::new(AtomicBool::new(false));
    let pipeline = Pipeline::builder(dir.path().join("state"))
        .source(Files::new(app))
        .source(Switched { files: Files::new(debug).separate("debug"), is_on: is_on.clone() })
        .sink(sink::from_fn(|batch| {
            batch.events().for_each(|event| println!("{}", event.text()));
            Ok(())
        }))
        .spawn_to_end()?;
    is_on.store(true, Ordering::Relaxed);
    pipeline.wait()?;
    Ok(())
}
