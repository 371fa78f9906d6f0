//! Files in memory, and a small reader of them that is built on the catalog.

use fishweir_seekstate::{Catalog, FileVerdict, InMemory};

pub(crate) const NOW_NS: i64 = 1 << 60;

#[derive(Default)]
pub(crate) struct Fixture {
    pub(crate) files: InMemory,
    pub(crate) catalog: Catalog,
    pub(crate) written: Vec<String>,
    pub(crate) read: Vec<String>,
    /// Whether everything happens in one tick of the file system's clock.
    pub(crate) is_one_tick: bool,
}

impl Fixture {
    /// Has `app.log`, with `count` lines after a header.
    pub(crate) fn with_header(count: usize) -> Self {
        let mut logs = Self::default();
        logs.header("app.log");
        logs.append("app.log", count);
        logs
    }

    /// Has the file `path`, with `count` lines.
    pub(crate) fn with(path: &str, count: usize) -> Self {
        let mut logs = Self::default();
        logs.append(path, count);
        logs
    }

    pub(crate) fn lines(&mut self, count: usize) -> Vec<u8> {
        let first = self.written.len();
        self.written.extend((first..first + count).map(|n| format!("line {n} {}\n", "x".repeat(n * 7 % 90))));
        self.written[first..].concat().into_bytes()
    }

    pub(crate) fn append(&mut self, path: &str, count: usize) {
        let lines = self.lines(count);
        self.files.append(path, &lines);
    }

    pub(crate) fn header(&mut self, path: &str) {
        let header = format!("#Fields: {}\n", "column ".repeat(300));
        self.files.append(path, header.as_bytes());
        self.written.push(header);
    }

    pub(crate) fn copy(&mut self, from: &str, to: &str) {
        let bytes = self.files.get(from).unwrap_or_default().to_vec();
        self.files.write(to, &bytes);
    }

    /// Scans, and reads up to `most` lines of each file.
    pub(crate) fn read_some(&mut self, most: usize) -> Vec<FileVerdict> {
        let mut scan = self.files.scan();
        scan.iter_mut().filter(|_| self.is_one_tick).for_each(|file| file.stat.modified_ns = 1);
        let missing = self.catalog.iter().filter(|(_, record)| self.files.get(record.path()).is_none());
        let missing: Vec<_> = missing.map(|(stream, _)| stream).collect();
        let decisions = self.catalog.resolve(&scan, &missing, &mut self.files, NOW_NS).decisions;
        for (file, decision) in scan.iter().zip(&decisions) {
            let (Some(stream), Some(bytes)) = (decision.stream, self.files.get(&file.path)) else { continue };
            let offset = decision.offset as usize;
            let lines = bytes[offset..].split_inclusive(|&byte| byte == b'\n').take(most);
            let lines: Vec<_> =
                lines.filter(|line| line.ends_with(b"\n")).map(String::from_utf8_lossy).collect();
            let from = offset - self.catalog.get(stream).map_or(0, |record| record.window_len());
            let advanced = self.catalog.advance(stream, &bytes[from..offset + lines.concat().len()]);
            assert!(advanced.is_ok(), "{advanced:?}");
            self.read.extend(lines.into_iter().map(String::from));
        }
        decisions.iter().map(|decision| decision.verdict).collect()
    }

    pub(crate) fn read(&mut self) -> Vec<FileVerdict> {
        self.read_some(usize::MAX)
    }

    pub(crate) fn restart(&mut self) {
        self.catalog = self.catalog.iter().map(|(stream, record)| (stream, record.clone())).collect();
    }

    pub(crate) fn check(mut self) {
        self.written.sort();
        self.read.sort();
        assert!(self.read == self.written, "read {} lines of {}", self.read.len(), self.written.len());
    }
}
