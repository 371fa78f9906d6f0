//! One log into many templated files. Its lines go to each file in turn, so every commit syncs them all.

use std::fs::{self, File};
use std::io::{BufWriter, Write};

use anyhow::{Result, ensure};
use fishweir_benches::lines::Style;

use super::{Bench, Contender};
use crate::cases::one_file;
use crate::digest::{Digest, each_line};

const EVENTS: u64 = 1_000_000;

pub(super) fn run(bench: &Bench<'_>) -> Result<()> {
    let logs = one_file(Style::Access, EVENTS).scaled(bench.scale).write(&bench.folder.join("logs"))?;
    let mut keyed = BufWriter::new(File::create(bench.folder.join("keyed.log"))?);
    let (mut expected, mut number) = (Digest::default(), 0);
    each_line(File::open(&logs.first_file)?, |line| {
        let line = [format!("{:04} ", number % 5000).as_bytes(), line].concat();
        expected.add(&line);
        number += 1;
        Ok(keyed.write_all(&line).and_then(|()| keyed.write_all(b"\n"))?)
    })?;
    keyed.flush()?;

    // A file is named after the last `digits` of the four that start each line.
    let measure = |digits: usize, memory_limit: &str| {
        let sample = bench.ingest(&format!(
            "memory_limit = '{memory_limit}'\n\
             [[source]]\npaths = '../keyed.log'\nparser = {{ regex = '^[0-9]*(?<key>[0-9]{{{digits}}}) ' }}\n\
             [[destination]]\nurl = 'file:out/{{key}}'\n"
        ))?;
        let mut found = Digest::default();
        for entry in fs::read_dir(bench.trial_folder().join("out"))? {
            let entry = entry?;
            let name = entry.file_name();
            each_line(File::open(entry.path())?, |line| {
                ensure!(
                    line.get(4 - digits..4) == Some(name.as_encoded_bytes()),
                    "{name:?} has another's line"
                );
                found.add(line);
                Ok(())
            })?;
        }
        found.check(expected).map(|()| sample)
    };
    let contenders: [Contender<'_>; 3] = [
        ("10 files", &|| measure(1, "16MiB")),
        ("5,000 files", &|| measure(4, "16MiB")),
        ("5,000 files, 128 MiB", &|| measure(4, "128MiB")),
    ];
    bench.compare("templates", expected.events, &contenders)
}
