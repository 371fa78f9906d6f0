//! A systemd journal into the store, beside the journalctl that has to print it first.

use std::fs::{self, File};
use std::io::{BufWriter, Write};

use anyhow::{Result, ensure};
use fishweir_benches::lines::{Lines, Style};

use super::Bench;
use crate::measure::Sample;
use crate::process::run_to_end;

const UNITS: [&str; 4] = ["nginx", "shop", "search", "mail"];

pub(super) fn run(bench: &Bench<'_>) -> Result<()> {
    let entries = bench.scaled(500_000);
    write_export(bench, entries)?;
    fs::create_dir(bench.folder.join("journal"))?;
    run_to_end(
        &bench
            .shell("/lib/systemd/systemd-journal-remote -o \"$PWD/journal/a.journal\" - <export; rm export"),
    )?;

    let alone =
        || run_to_end(&bench.shell("exec journalctl -D journal -o export >/dev/null")).map(Sample::new);
    let ours = || {
        let sample =
            bench.ingest(&format!("[[source]]\nurl = 'journald://{}/journal'", bench.folder.display()))?;
        let stored = bench.shell("cd trial && $F cat | wc -l").output()?.stdout;
        let stored: u64 = str::from_utf8(&stored)?.trim().parse()?;
        ensure!(stored == entries, "it stored {stored} entries of {entries}");
        Ok(sample)
    };
    bench.compare("journal", entries, &[("journalctl -o export", &alone), ("fishweir", &ours)])
}

/// Entries with the fields that journald gives to a line of a service's output.
fn write_export(bench: &Bench<'_>, entries: u64) -> Result<()> {
    let mut out = BufWriter::new(File::create(bench.folder.join("export"))?);
    let text = Lines::new(Style::Access, 2).text(entries)?;
    for (number, line) in text.lines().enumerate() {
        let (since_boot, index) = (1 + number * 1000, number / 3 % UNITS.len());
        let (time, unit, pid) = (1_767_225_600_000_000 + since_boot, UNITS[index], 800 + index);
        writeln!(
            out,
            "__REALTIME_TIMESTAMP={time}\n__MONOTONIC_TIMESTAMP={since_boot}\n_BOOT_ID={:032x}\n_TRANSPORT=stdout\n\
             _STREAM_ID={pid:032x}\nPRIORITY=6\nSYSLOG_FACILITY=3\nSYSLOG_IDENTIFIER={unit}\nMESSAGE={line}\n_PID={pid}\n\
             _UID=33\n_GID=33\n_COMM={unit}\n_EXE=/usr/sbin/{unit}\n_CMDLINE=/usr/sbin/{unit} --foreground\n\
             _CAP_EFFECTIVE=0\n_SYSTEMD_CGROUP=/system.slice/{unit}.service\n_SYSTEMD_UNIT={unit}.service\n\
             _SYSTEMD_SLICE=system.slice\n_SYSTEMD_INVOCATION_ID={pid:032x}\n_MACHINE_ID={:032x}\n_HOSTNAME=web1\n",
            1, 2
        )?;
    }
    Ok(out.flush()?)
}
