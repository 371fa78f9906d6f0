//! A source that pages through a table, and resumes after the last row that was committed.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use fishweir::source::{Flow, Start, Turn};
use fishweir::{Fault, Metadata, Mode, Pipeline, Source, StreamId, sink};

struct AuditTable {
    rows: Vec<&'static str>,
    next: usize,
    mode: Mode,
    metadata: Arc<Metadata>,
}

impl AuditTable {
    fn new(rows: &[&'static str]) -> Self {
        let metadata = Arc::new(Metadata::new("db1", "audit", "audit"));
        Self { rows: rows.to_vec(), next: 0, mode: Mode::ToEnd, metadata }
    }
}

impl Source for AuditTable {
    fn name(&self) -> &str {
        "audit"
    }

    fn open(&mut self, start: Start) -> Result<(), Fault> {
        if let Some(saved) = start.cursor("next") {
            self.next = str::from_utf8(saved)?.parse()?;
        }
        self.mode = start.mode;
        Ok(())
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        // The rows can be read again, so there is nothing to hand over.
        if turn.stopping {
            return Ok(Flow::Done);
        }
        turn.batch.begin_run(StreamId::from_name("audit"), self.metadata.clone());
        for row in self.rows.iter().skip(self.next).take(turn.allowance.events.min(100)) {
            turn.batch.push(self.next as u64, turn.now.wall, row.as_bytes());
            turn.changes.read_bytes += row.len() as u64;
            self.next += 1;
        }
        if !turn.batch.is_empty() {
            // This is committed together with the batch, never before it.
            turn.changes.cursors.push(("next".to_owned(), Some(self.next.to_string().into_bytes())));
        }
        Ok(match self.mode {
            _ if self.next < self.rows.len() => Flow::More,
            Mode::ToEnd => Flow::Done,
            Mode::Follow => Flow::Idle(Duration::from_secs(1)),
        })
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let state = tempfile::tempdir()?;
    let rows = ["user 17 signed in", "user 17 changed a password", "user 17 signed out"];
    for known in [2, 3] {
        println!("the table has {known} rows");
        Pipeline::builder(state.path())
            .source(AuditTable::new(&rows[..known]))
            .sink(sink::from_fn(|batch| {
                batch.events().for_each(|event| println!("  {} {}", event.id(), event.text()));
                Ok(())
            }))
            .run_to_end()?;
    }
    Ok(())
}
