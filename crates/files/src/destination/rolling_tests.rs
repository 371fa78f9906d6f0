//! Rolling and compression, with the power cut before each change to the disk in turn.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::io::{self, Read};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::disk::{Access, Disk, DiskFile, FileInfo, LocalDisk, Space};
use fishweir_event::sink::Housekeeping;
use fishweir_event::{Batch, Fault, Format, Sink, Timestamp};
use parking_lot::Mutex;

use super::{Compression, FileSink, Rolling};

const LINES: u64 = 7;

#[derive(Debug, Default)]
struct Power {
    changes_left: usize,
    synced_bytes: HashMap<u64, u64>,
    /// The changes to names since the folder was synced. A removal is a move to `attic`.
    moves: Vec<(PathBuf, PathBuf)>,
    attic: PathBuf,
}

/// The local disk, which stops after so many changes and knows what was synced.
#[derive(Clone, Debug)]
struct Fragile(Arc<Mutex<Power>>);

#[derive(Debug)]
struct FragileFile(Arc<dyn DiskFile>, Fragile);

impl Fragile {
    fn change<T>(&self, change: impl FnOnce(&mut Power) -> io::Result<T>) -> io::Result<T> {
        let mut power = self.0.lock();
        power.changes_left = power.changes_left.checked_sub(1).ok_or_else(|| io::Error::other("no power"))?;
        change(&mut power)
    }

    /// Loses what was not synced, except for the changes of name that `is_kept` picks by their new name.
    fn lose_power(&self, dir: &Path, is_kept: impl Fn(&Path, &Path) -> bool) {
        let power = &mut *self.0.lock();
        for (from, to) in power.moves.drain(..).rev().filter(|(_, to)| !is_kept(to, &power.attic)) {
            fs::rename(to, from).unwrap();
        }
        for name in LocalDisk.list(dir).unwrap() {
            let file = LocalDisk.open(&dir.join(name), Access::Write).unwrap();
            let FileInfo { id, size_bytes, .. } = file.info().unwrap();
            file.set_len(power.synced_bytes.get(&id.inode).map_or(0, |synced| size_bytes.min(*synced)))
                .unwrap();
        }
    }
}

impl Disk for Fragile {
    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(FragileFile(self.change(|_| LocalDisk.open(path, access))?, self.clone())))
    }
    fn info(&self, path: &Path) -> io::Result<FileInfo> {
        LocalDisk.info(path)
    }
    fn create_dir_all(&self, dir: &Path) -> io::Result<()> {
        LocalDisk.create_dir_all(dir)
    }
    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        LocalDisk.list(dir)
    }
    fn remove(&self, path: &Path) -> io::Result<()> {
        let attic = self.0.lock().attic.join(path.file_name().unwrap());
        self.rename(path, &attic)
    }
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.change(|power| fs::rename(from, to).map(|()| power.moves.push((from.into(), to.into()))))
    }
    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        self.change(|power| Ok(std::mem::take(&mut power.moves))).map(drop)
    }
    fn space(&self, dir: &Path) -> io::Result<Space> {
        LocalDisk.space(dir)
    }
}

impl DiskFile for FragileFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.0.read_at(buffer, offset)
    }
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.1.change(|_| self.0.write_at(bytes, offset))
    }
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.1.change(|_| self.0.append(bytes))
    }
    fn set_len(&self, size_bytes: u64) -> io::Result<()> {
        self.1.change(|_| self.0.set_len(size_bytes))
    }
    fn info(&self) -> io::Result<FileInfo> {
        self.0.info()
    }
    fn sync_data(&self) -> io::Result<()> {
        let FileInfo { id, size_bytes, .. } = self.0.info()?;
        self.1.change(|power| Ok(power.synced_bytes.insert(id.inode, size_bytes))).map(drop)
    }
    fn try_lock(&self) -> io::Result<bool> {
        self.0.try_lock()
    }
    fn label(&self) -> Option<Vec<u8>> {
        self.0.label()
    }
    fn set_label(&self, label: &[u8]) -> io::Result<()> {
        self.1.change(|_| self.0.set_label(label))
    }
    fn is_changed_since_boot(&self) -> io::Result<bool> {
        Ok(false)
    }
}

/// The committed mark, and the number of committed lines.
type Saved = (Option<Vec<u8>>, u64);

fn line(number: u64) -> Batch {
    let mut batch = Batch::new();
    batch.push(number, Timestamp::default(), format!("line {number}").as_bytes());
    batch
}

/// Drives a sink as a pipeline does.
fn run(disk: &Fragile, dir: &Path, compression: Compression, saved: &mut Saved) -> Result<(), Fault> {
    let rolling = Rolling { size_bytes: NonZeroU64::new(20), every: None, compression: Some(compression) };
    let mut sink = FileSink::on(Arc::new(disk.clone()), dir.join("out.log"), Format::Raw).rolling(rolling);
    sink.open(saved.0.as_deref())?;
    let mut written = saved.1;
    loop {
        sink.finish();
        let flushed = sink.flush()?;
        flushed.sync.map(|sync| sync()).transpose()?;
        // The commit can be what the power misses.
        disk.change(|_| Ok(()))?;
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
    type Keeps = Option<fn(&Path, &Path) -> bool>;
    let (kill, none, removals): (Keeps, Keeps, Keeps) =
        (None, Some(|_, _| false), Some(|to, attic| to.starts_with(attic)));
    for (keeps, compression, extension) in [
        (kill, Compression::Gzip, "gz"),
        (none, Compression::Zstd, "zst"),
        (removals, Compression::Zstd, "zst"),
    ] {
        for changes_left in 0.. {
            let (dir, attic) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
            let power = Power { changes_left, attic: attic.path().into(), ..Power::default() };
            let (disk, dir, mut saved) = (Fragile(Arc::new(Mutex::new(power))), dir.path(), Saved::default());
            let was_cut = run(&disk, dir, compression, &mut saved).is_err();
            keeps.into_iter().for_each(|is_kept| disk.lose_power(dir, is_kept));
            disk.0.lock().changes_left = usize::MAX;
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
