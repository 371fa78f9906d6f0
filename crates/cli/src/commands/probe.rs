use std::path::{Path, PathBuf};
use std::task::Waker;

use anyhow::{Result, anyhow};
use fishweir::files::{self, Files, SeekPoint};
use fishweir::offsets::{Row, Status};
use fishweir::seekstate::{FileVerdict, Record};
use fishweir::source::Start;
use fishweir::store::{SavedSource, StateError, StateReader};
use fishweir::{Mode, Source, Timestamp};

use crate::args::StateArgs;
use crate::exit::Exit;
use crate::output::Column::{Left, Right};
use crate::output::text::{count, local_time};
use crate::output::{Out, Table};

const EXAMPLES: &str = "\
It changes nothing, and works while a pipeline runs. It answers for the config's sources, or with no config for
`fishweir ingest FILE`.

Examples:
  fishweir probe /var/log/syslog
  fishweir probe /var/log/syslog.2.gz --config fishweir.toml";

/// Show a file's hashes, record and history, and what a run would do with it and why
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Probe {
    /// The file to look at
    file: PathBuf,
    #[command(flatten)]
    state: StateArgs,
}

impl Probe {
    pub(super) fn run(self) -> Result<Exit> {
        let (config, state_dir) = self.state.load()?;
        let files = config.files().unwrap_or_else(|| Files::new(&self.file));
        let start = start(&state_dir, files.name())?;
        let probe = files.probe(&self.file, start).map_err(|fault| anyhow!("{fault}"))?;
        Out::print(|out| {
            out.table(&summary(&probe))?;
            out.line("")?;
            let Some((row, record)) = &probe.saved else {
                return out.line(format_args!("It has no record in {}", state_dir.display()));
            };
            out.line(format_args!("Its record in {}", state_dir.display()))?;
            out.table(&saved(row, record))?;
            if probe.history.is_empty() {
                return Ok(());
            }
            out.line("")?;
            out.line("Its history, newest first")?;
            out.table(&history(&probe.history))
        })?;
        Ok(Exit::Done)
    }
}

pub(super) fn start(state_dir: &Path, source: &str) -> Result<Start, StateError> {
    let saved = match StateReader::open(state_dir) {
        Err(StateError::Missing { .. }) => SavedSource::default(),
        state => state?.load(source)?,
    };
    let mut start = Start::new(Mode::ToEnd, Waker::noop().clone());
    (start.checkpoints, start.cursors) = (saved.checkpoints, saved.cursors);
    start.own_paths.extend(std::path::absolute(state_dir));
    Ok(start)
}

fn summary(probe: &files::Probe) -> Table {
    let mut table = Table::new(&[Left(""), Left("")]);
    table.row(&[&"file", &probe.path.display()]);
    if let Some(record) = &probe.fresh {
        describe(&mut table, record);
    }
    match &probe.decision {
        Some(decision) => {
            table.row(&[&"verdict", &format_args!("{}: {}", decision.verdict, decision.reason)])
        }
        None => table.row(&[&"verdict", &"no source covers it, or it is excluded"]),
    }
    table.row(&[&"a run would", &action(probe)]);
    table
}

fn action(probe: &files::Probe) -> String {
    let Some(decision) = &probe.decision else { return "not read it".to_owned() };
    let row = probe.row.as_ref();
    match (decision.verdict, row.map(|row| row.status), row.map_or(decision.offset, |row| row.offset)) {
        (FileVerdict::Hold, ..) => "wait, and look at it again".to_owned(),
        (FileVerdict::Ignore, ..) => "not read it until it changes".to_owned(),
        (_, Some(Status::Skipped), _) => {
            "skip it: a rotation that was there at the first sync, or too old".to_owned()
        }
        (_, Some(Status::Complete), _) => "read nothing: it is complete".to_owned(),
        (_, _, offset) if is_at_end(probe, offset) => "read nothing until it grows".to_owned(),
        (_, _, 0) => "read it from the start".to_owned(),
        (_, _, offset) => format!("read it from byte {offset}"),
    }
}

/// An archive's offsets count decompressed bytes, so its size says nothing about them.
fn is_at_end(probe: &files::Probe, offset: u64) -> bool {
    probe.fresh.as_ref().is_some_and(|record| !record.is_archive() && record.stat().size <= offset)
}

fn describe(table: &mut Table, record: &Record) {
    let (stat, (hash, length)) = (record.stat(), record.head());
    let packing = if record.is_archive() { ", compressed" } else { "" };
    table.row(&[&"size", &format_args!("{}{packing}", count(stat.size, "byte"))]);
    table.row(&[&"modified", &local_time(Timestamp::from_nanos(stat.modified_ns))]);
    table.row(&[&"head hash", &format_args!("{hash:016x}, of the first {}", count(length as u64, "byte"))]);
}

fn saved(row: &Row, record: &Record) -> Table {
    let mut table = Table::new(&[Left(""), Left("")]);
    table.row(&[&"file", &row.file]);
    describe(&mut table, record);
    table.row(&[&"seek pointer", &record.cursor().offset]);
    table.row(&[&"seek hash", &format_args!("{:016x}", record.cursor().window_hash)]);
    table.row(&[&"source", &record.source()]);
    table.row(&[&"records", &row.records]);
    table.row(&[&"status", &row.status]);
    table.row(&[&"updated", &local_time(Timestamp::from_nanos(row.updated_ns))]);
    if let Some(error) = &row.error {
        table.row(&[&"error", error]);
    }
    table
}

fn history(points: &[SeekPoint]) -> Table {
    let columns = [Left("REACHED"), Right("CHECKPOINT"), Left("SEEK HASH"), Left("RUNNING CRC"), Left("")];
    let mut table = Table::new(&columns);
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".to_owned());
    for SeekPoint { time, offset, anchor, reread, .. } in points {
        table.row(&[
            &or_dash(time.map(|time| local_time(time).to_string())),
            offset,
            &or_dash(anchor.map(|anchor| format!("{:016x}", anchor.window_hash))),
            &or_dash(anchor.map(|anchor| format!("{:016x}", anchor.crc))),
            &reread.map(|reason| format!("re-read: {reason}")).unwrap_or_default(),
        ]);
    }
    table
}
