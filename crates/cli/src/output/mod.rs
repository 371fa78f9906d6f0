//! What the command prints: data on standard output, and everything else on standard error.

pub(crate) mod answer;
mod progress;
mod safeguards;
pub(crate) mod summary;
mod table;
pub(crate) mod text;

use std::fmt;
use std::io::{self, BufWriter, StdoutLock, Write};

use anyhow::{Context, Result};
use fishweir::NoticeKind;
pub(crate) use progress::Progress;
pub(crate) use safeguards::Safeguards;
use serde::Serialize;
pub(crate) use table::{Column, Table};

use crate::exit::is_closed_pipe;

/// How much goes to standard error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verbosity {
    Quiet,
    Normal,
    Verbose,
}

impl Verbosity {
    pub(crate) fn shows(self, kind: NoticeKind) -> bool {
        self > Self::Quiet || kind >= NoticeKind::Failed
    }
}

/// Writes one line to standard error, with control characters escaped. A failure is ignored,
/// because there is nowhere to report it.
pub(crate) fn say(line: impl fmt::Display) {
    let _ = io::stderr().write_all(format!("{}\n", text::escape(&line.to_string())).as_bytes());
}

/// Buffered standard output, for everything but events.
pub(crate) struct Out(BufWriter<StdoutLock<'static>>);

impl Out {
    /// Calls `write`, then flushes.
    pub(crate) fn print(write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let mut out = Self(BufWriter::with_capacity(64 << 10, io::stdout().lock()));
        write(&mut out)?;
        out.0.flush().context("standard output")
    }

    /// Like [`print`](Self::print), for a command whose exit status counts even if nobody reads the output.
    pub(crate) fn print_unless_closed(write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        Self::print(write).or_else(|error| if is_closed_pipe(&error) { Ok(()) } else { Err(error) })
    }

    /// Prints each value as one line of JSON.
    pub(crate) fn print_json(values: impl IntoIterator<Item = impl Serialize>) -> Result<()> {
        Self::print(|out| values.into_iter().try_for_each(|value| out.json(&value)))
    }

    /// Writes a line, with control characters escaped.
    pub(crate) fn line(&mut self, line: impl fmt::Display) -> Result<()> {
        writeln!(self.0, "{}", text::escape(&line.to_string())).context("standard output")
    }

    /// Writes the command's own text as it is.
    pub(crate) fn bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.write_all(bytes).context("standard output")
    }

    /// Writes `value` as one line of JSON.
    pub(crate) fn json(&mut self, value: &impl Serialize) -> Result<()> {
        let written = serde_json::to_writer(&mut self.0, value).map_err(io::Error::from);
        written.and_then(|()| self.0.write_all(b"\n")).context("standard output")
    }

    fn writer(&mut self) -> impl Write {
        &mut self.0
    }

    pub(crate) fn table(&mut self, table: &Table) -> Result<()> {
        table.write(&mut self.0).context("standard output")
    }
}
