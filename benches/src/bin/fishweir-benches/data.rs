//! The files that a case reads.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use fishweir_benches::lines::{Lines, Style};
use flate2::{Compression, write::GzEncoder};

use crate::digest::Digest;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Data {
    pub(crate) style: Style,
    pub(crate) files: u64,
    pub(crate) events_per_file: u64,
    pub(crate) encoding: Encoding,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Encoding {
    Plain,
    Gzip,
    /// Little-endian, with a byte-order mark.
    Utf16,
}

/// Data on disk.
pub(crate) struct Logs {
    pub(crate) data: Data,
    pub(crate) folder: PathBuf,
    pub(crate) first_file: PathBuf,
    pub(crate) digest: Digest,
}

impl Data {
    /// Scales the number of files if there are several, and else the number of events.
    pub(crate) fn scaled(self, scale: f64) -> Self {
        let scaled = |count: u64| (count as f64 * scale).ceil() as u64;
        match self.files {
            1 => Self { events_per_file: scaled(self.events_per_file), ..self },
            _ => Self { files: scaled(self.files), ..self },
        }
    }

    /// Replaces `folder` with one that holds the data.
    pub(crate) fn write(self, folder: &Path) -> Result<Logs> {
        make_empty(folder)?;
        let extension = if self.encoding == Encoding::Gzip { "log.gz" } else { "log" };
        let path = |number: u64| folder.join(format!("app{number}.{extension}"));
        let (mut lines, mut digest) = (Lines::new(self.style, 1), Digest::default());
        for number in 0..self.files {
            let mut file = File::create(path(number))?;
            if self.encoding == Encoding::Gzip {
                let mut archive = GzEncoder::new(file, Compression::default());
                self.write_events(&mut lines, &mut digest, &mut archive)?;
                archive.finish()?;
            } else {
                self.write_events(&mut lines, &mut digest, &mut file)?;
            }
        }
        Ok(Logs { data: self, folder: folder.to_owned(), first_file: path(0), digest })
    }

    fn write_events(self, lines: &mut Lines, digest: &mut Digest, out: &mut dyn Write) -> Result<()> {
        let mut out = BufWriter::with_capacity(64 << 10, out);
        let mut write = |text: &str| match self.encoding {
            Encoding::Utf16 => text.encode_utf16().try_for_each(|unit| out.write_all(&unit.to_le_bytes())),
            _ => out.write_all(text.as_bytes()),
        };
        if self.encoding == Encoding::Utf16 {
            write("\u{feff}")?;
        }
        if let Some(header) = lines.header() {
            digest.add(header.as_bytes());
            write(&format!("{header}\n"))?;
        }
        let mut event = String::new();
        for _ in 0..self.events_per_file {
            lines.next(&mut event)?;
            digest.add(event.as_bytes());
            event.push('\n');
            write(&event)?;
        }
        Ok(out.flush()?)
    }
}

pub(crate) fn make_empty(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    Ok(fs::create_dir(folder)?)
}
