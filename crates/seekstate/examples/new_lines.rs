//! Prints the lines that a folder's logs have gained since the last run, whatever rotated meanwhile:
//! `cargo run -p fishweir-seekstate --features fs --example new_lines -- FOLDER STATE_FILE`.

use std::error::Error;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::time::UNIX_EPOCH;
use std::{env, fs};

use fishweir_seekstate::{Catalog, File, LocalFiles, Record, StreamId};

const CHUNK_BYTES: usize = 1 << 20;

fn main() -> Result<(), Box<dyn Error>> {
    let [folder, state] = <[PathBuf; 2]>::try_from(Vec::from_iter(env::args_os().skip(1).map(Into::into)))
        .map_err(|_| "usage: new_lines FOLDER STATE_FILE")?;
    let saved: Vec<(StreamId, Record)> =
        if state.try_exists()? { serde_json::from_slice(&fs::read(&state)?)? } else { Vec::new() };
    let (mut catalog, mut files) = (Catalog::from_iter(saved), LocalFiles::new());

    // A copy is held until its original has been read, so scan again for as long as there is something new.
    while read_folder(&mut catalog, files.scan(&folder)?, &mut files)? {}

    // This comes after the printing, so a crash repeats lines and loses none.
    let draft = state.with_added_extension("new");
    fs::write(&draft, serde_json::to_vec(&Vec::from_iter(catalog.iter()))?)?;
    Ok(fs::rename(draft, state)?)
}

/// Returns whether it printed anything.
fn read_folder(
    catalog: &mut Catalog,
    scan: Vec<File>,
    files: &mut LocalFiles,
) -> Result<bool, Box<dyn Error>> {
    let is_missing = |record: &Record| scan.binary_search_by(|file| file.path.cmp(record.path())).is_err();
    let missing = Vec::from_iter(catalog.iter().filter(|(_, it)| is_missing(it)).map(|(stream, _)| stream));
    let now_ns = UNIX_EPOCH.elapsed()?.as_nanos().try_into()?;
    let mut found =
        Vec::from_iter(scan.iter().zip(catalog.resolve(&scan, &missing, files, now_ns).decisions));
    found.sort_by_key(|(file, _)| file.stat.modified_ns);

    let mut has_printed = false;
    for (file, decision) in found {
        let Some(stream) = decision.stream else { continue };
        let mut reader = BufReader::new(fs::File::open(&file.path)?);
        reader.seek(SeekFrom::Start(decision.offset))?;
        while let Some(lines) = whole_lines(&mut reader)? {
            catalog.advance_past(stream, &lines, file, files)?;
            io::stdout().write_all(&lines)?;
            has_printed = true;
        }
    }
    Ok(has_printed)
}

/// About a chunk of lines. A last line with no newline is left for the next run.
fn whole_lines(reader: &mut BufReader<fs::File>) -> io::Result<Option<Vec<u8>>> {
    let mut lines = Vec::new();
    while lines.len() < CHUNK_BYTES {
        let len = reader.read_until(b'\n', &mut lines)?;
        if len == 0 || !lines.ends_with(b"\n") {
            lines.truncate(lines.len() - len);
            reader.seek_relative(-(len as i64))?;
            break;
        }
    }
    Ok(Some(lines).filter(|lines| !lines.is_empty()))
}
