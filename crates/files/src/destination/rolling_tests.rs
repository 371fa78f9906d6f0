//! Rolling and compression, with the power cut before each change to the disk in turn.

use std::fs;
use std::io::{self, Read};
use std::num::NonZeroU64;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::disk::{Disk, LocalDisk};
use fishweir_event::sink::Housekeeping;
use fishweir_event::{Batch, Fault, Format, Sink, Timestamp};
use fishweir_test_support::disk::{Faults, FaultyDisk};

use super::{Compression, FileSink, Rolling};

const LINES: u64 = 7;

/// The committed mark, and the number of committed lines.
type Saved = (Option<Vec<u8>>, u64);

fn line(number: u64) -> Batch {
    let mut batch = Batch::new();
    batch.push(number, Timestamp::default(), format!("line {number}").as_bytes());
    batch
}

/// Drives a sink as a pipeline does.
fn run(disk: &FaultyDisk, dir: &Path, compression: Compression, saved: &mut Saved) -> Result<(), Fault> {
    let rolling = Rolling { size_bytes: NonZeroU64::new(20), every: None, compression: Some(compression) };
    let mut sink =
        FileSink::with_disk(Arc::new(disk.clone()), dir.join("out.log"), Format::Raw).rolling(rolling);
    sink.open(saved.0.as_deref())?;
    let mut written = saved.1;
    loop {
        sink.finish();
        let flushed = sink.flush()?;
        flushed.sync.map(|sync| sync()).transpose()?;
        // The power can also fail between the sync and the commit.
        disk.count_change()?;
        *saved = (Some(flushed.mark), written);
        if sink.next_due() == Some(Timestamp::MIN) {
            sink.run(Timestamp::default())?;
        } else if written < LINES {
            sink.write(&line(written))?;
            written += 1;
        } else {
            return Ok(());
        }
    }
}

/// The text of each file, oldest first.
fn contents(dir: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        LocalDisk.list(dir).unwrap().into_iter().map(|it| it.into_string().unwrap()).collect();
    names.retain(|name| !name.starts_with('.'));
    names.sort_by_key(|name| (name == "out.log", name.clone()));
    let read = |name: &String| {
        let file = fs::File::open(dir.join(name)).unwrap();
        let reader: Box<dyn Read> = match name.rsplit('.').next().unwrap() {
            "gz" => Box::new(flate2::read::GzDecoder::new(file)),
            "zst" => Box::new(zstd::Decoder::new(file).unwrap()),
            _ => Box::new(file),
        };
        format!("{name}: {}", io::read_to_string(reader).unwrap())
    };
    names.iter().map(read).collect()
}

#[test]
fn a_kill_or_a_power_cut_at_any_step_leaves_each_line_in_exactly_one_file() {
    #[derive(Clone, Copy, PartialEq)]
    enum Crash {
        Kill,
        PowerCut,
        /// Unsynced removals survive it, and unsynced renames do not.
        PowerCutKeepingRemovals,
    }
    for (crash, compression, extension) in [
        (Crash::Kill, Compression::Gzip, "gz"),
        (Crash::PowerCut, Compression::Zstd, "zst"),
        (Crash::PowerCutKeepingRemovals, Compression::Zstd, "zst"),
    ] {
        for changes_left in 0.. {
            let (dir, trash) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
            let (disk, dir, mut saved) = (FaultyDisk::default(), dir.path(), Saved::default());
            *disk.faults() = Faults {
                changes_left: Some(changes_left),
                has_rebooted: true,
                trash: Some(trash.path().into()),
                ..Faults::default()
            };
            let was_cut = run(&disk, dir, compression, &mut saved).is_err();
            if crash != Crash::Kill {
                disk.lose_power(dir, |to| crash == Crash::PowerCutKeepingRemovals && to.starts_with(&trash));
            }
            disk.faults().changes_left = None;
            run(&disk, dir, compression, &mut saved).unwrap();
            let expected = [
                format!("out.log-19700101-000000.000.{extension}: line 0\nline 1\nline 2\n"),
                format!("out.log-19700101-000000.001.{extension}: line 3\nline 4\nline 5\n"),
                "out.log: line 6\n".to_owned(),
            ];
            assert_eq!(contents(dir), expected, "cut after {changes_left} changes");
            if !was_cut {
                break;
            }
        }
    }
}

#[test]
fn a_file_from_an_earlier_period_is_rolled_at_once_and_an_empty_one_never() {
    let (dir, day) = (tempfile::tempdir().unwrap(), Duration::from_hours(24));
    let path = dir.path().join("out.log");
    fs::write(&path, "old\n").unwrap();
    fs::File::open(&path).unwrap().set_modified(std::time::UNIX_EPOCH + day / 2).unwrap();
    let mut sink =
        FileSink::new(path, Format::Raw).rolling(Rolling { every: Some(day), ..Rolling::default() });
    sink.open(None).unwrap();
    for days in 1..=2 {
        let midnight = Timestamp::from_nanos((day * days).as_nanos() as i64);
        assert_eq!(sink.next_due(), Some(midnight));
        sink.run(midnight).unwrap();
    }
    assert_eq!(contents(dir.path()), ["out.log-19700102-000000.000: old\n", "out.log: "]);
}
