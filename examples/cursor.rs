//! Tails a log with no state folder. The lines and the cursor are saved together, so each run resumes exactly, even
//! after a rotation.

use std::error::Error;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use fishweir::{Cursor, Files, Tail};

/// Stands in for your database.
#[derive(Default)]
struct Database {
    lines: Vec<String>,
    cursor: Option<Vec<u8>>,
}

fn run(log: &Path, database: &mut Database) -> std::io::Result<()> {
    let cursor = database.cursor.as_ref().map(Cursor::from_bytes).transpose()?.unwrap_or_default();
    let mut tail = Tail::to_end(Files::new(log), cursor)?;
    while let Some(batch) = tail.recv()? {
        batch.notices().iter().for_each(|notice| eprintln!("{notice}"));
        // These two belong in one transaction.
        database.lines.extend(batch.events().map(|event| event.text().into_owned()));
        database.cursor = Some(batch.cursor().to_bytes());
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let (dir, mut database) = (tempfile::tempdir()?, Database::default());
    let log = dir.path().join("app.log");
    let mut file = File::create(&log)?;
    writeln!(file, "started")?;
    run(&log, &mut database)?;
    println!("{:?}", database.lines);

    writeln!(file, "rotating")?;
    fs::rename(&log, dir.path().join("app.log.1"))?;
    fs::write(&log, "rotated\n")?;
    run(&log, &mut database)?;
    println!("{:?}", database.lines);
    Ok(())
}
