//! A stable merge sort of lines by time, which spills to a temporary file.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use fishweir::Timestamp;

const MEMORY_LIMIT_BYTES: usize = 32 << 20;
const BUFFER_BYTES: usize = 64 << 10;

type Line = (Timestamp, Range<usize>);

pub(super) struct Sorter {
    limit_bytes: usize,
    text: Vec<u8>,
    lines: Vec<Line>,
    /// It has no name, so nothing is left behind. Each line in it follows its time and its length.
    file: Option<File>,
    /// The parts of the file that are each in order, oldest first.
    runs: Vec<Range<u64>>,
}

/// Reads one run of the file.
struct Run<'a>(&'a File, Range<u64>);

impl Read for Run<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(file, rest) = self;
        let wanted = (rest.end - rest.start).min(buffer.len() as u64) as usize;
        file.read_at(&mut buffer[..wanted], rest.start).inspect(|read| rest.start += *read as u64)
    }
}

impl Sorter {
    pub(super) fn new() -> Self {
        Self {
            limit_bytes: MEMORY_LIMIT_BYTES,
            text: Vec::new(),
            lines: Vec::new(),
            file: None,
            runs: Vec::new(),
        }
    }

    pub(super) fn push(&mut self, time: Timestamp, line: &[u8]) -> Result<()> {
        if self.text.len() + self.lines.len() * size_of::<Line>() >= self.limit_bytes {
            self.spill().with_context(spill_failure)?;
        }
        self.lines.push((time, self.text.len()..self.text.len() + line.len()));
        self.text.extend_from_slice(line);
        Ok(())
    }

    /// Gives `write` all the lines in order, many at a time.
    pub(super) fn finish(mut self, mut write: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut out = Vec::new();
        let mut write_if_full = |out: &mut Vec<u8>| match out.len() {
            ..BUFFER_BYTES => Ok(()),
            _ => write(out).map(|()| out.clear()),
        };
        if self.file.is_some() {
            self.spill().with_context(spill_failure)?;
        }
        self.lines.sort_by_key(|(time, _)| *time);
        for (_, line) in self.lines {
            out.extend_from_slice(&self.text[line]);
            write_if_full(&mut out)?;
        }
        if let Some(file) = &self.file {
            let open = |run| BufReader::with_capacity(BUFFER_BYTES, Run(file, run));
            let mut runs: Vec<_> = self.runs.into_iter().map(open).collect();
            // Of equal times, the earlier run's comes first, which keeps the sort stable.
            let mut heads = BinaryHeap::new();
            for (index, run) in runs.iter_mut().enumerate() {
                heads.extend(read_time(run).with_context(spill_failure)?.map(|time| Reverse((time, index))));
            }
            while let Some(Reverse((_, index))) = heads.pop() {
                let next = read_line(&mut runs[index], &mut out).and_then(|()| read_time(&mut runs[index]));
                heads.extend(next.with_context(spill_failure)?.map(|time| Reverse((time, index))));
                write_if_full(&mut out)?;
            }
        }
        write(&out)
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, self.file.insert(file));
        let start = out.stream_position()?;
        self.lines.sort_by_key(|(time, _)| *time);
        for (time, line) in self.lines.drain(..) {
            out.write_all(&time.as_nanos().to_le_bytes())?;
            out.write_all(&line.len().to_le_bytes())?;
            out.write_all(&self.text[line])?;
        }
        self.text.clear();
        out.flush()?;
        self.runs.push(start..out.stream_position()?);
        Ok(())
    }
}

fn spill_failure() -> String {
    format!(
        "--sort needs a temporary file in {} (TMPDIR names another folder)",
        std::env::temp_dir().display()
    )
}

fn read_time(run: &mut impl BufRead) -> io::Result<Option<i64>> {
    if run.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut time = [0; size_of::<i64>()];
    run.read_exact(&mut time).map(|()| Some(i64::from_le_bytes(time)))
}

fn read_line(run: &mut impl Read, out: &mut Vec<u8>) -> io::Result<()> {
    let (mut length, start) = ([0; size_of::<usize>()], out.len());
    run.read_exact(&mut length)?;
    out.resize(start + usize::from_le_bytes(length), 0);
    run.read_exact(&mut out[start..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sort_is_stable_however_often_it_spills() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut lines: Vec<_> = (0..3000)
            .map(|number| (random.i64(-20..20), format!("{number:0$}\n", random.usize(..90))))
            .collect();
        let sorted = [500, 100_000, MEMORY_LIMIT_BYTES].map(|limit_bytes| {
            let (mut sorter, mut out) = (Sorter { limit_bytes, ..Sorter::new() }, Vec::new());
            for (time, line) in &lines {
                sorter.push(Timestamp::from_nanos(*time), line.as_bytes()).unwrap();
            }
            assert_eq!(sorter.runs.is_empty(), limit_bytes == MEMORY_LIMIT_BYTES);
            sorter.finish(|lines| Ok(out.write_all(lines)?)).unwrap();
            out
        });
        lines.sort_by_key(|(time, _)| *time);
        let expected: String = lines.into_iter().map(|(_, line)| line).collect();
        assert!(sorted.iter().all(|out| out == expected.as_bytes()));
    }
}
