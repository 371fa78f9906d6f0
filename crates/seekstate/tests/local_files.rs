//! The catalog, on real files.
#![cfg(test)]
#![cfg(feature = "fs")]

use std::fs;
use std::path::Path;

use fishweir_seekstate::{AdvanceError, Catalog, FileVerdict, LocalFiles};

/// Reads what is new, and returns each file's verdict with that.
fn read(catalog: &mut Catalog, folder: &Path) -> Vec<(FileVerdict, String)> {
    let mut files = LocalFiles::new();
    let scan = files.scan(folder).unwrap();
    let decisions = catalog.resolve(&scan, &[], &mut files, 0).decisions;
    let mut found = Vec::new();
    for (file, decision) in scan.iter().zip(decisions) {
        let mut new = Vec::new();
        if let Some(stream) = decision.stream {
            new = fs::read(&file.path).unwrap().split_off(decision.offset as usize);
            catalog.advance_past(stream, &new, file, &mut files).unwrap();
        }
        found.push((decision.verdict, String::from_utf8(new).unwrap()));
    }
    found
}

#[test]
fn a_log_is_followed_through_a_rename_and_archives_and_folders_are_left_alone() {
    let (dir, mut catalog) = (tempfile::tempdir().unwrap(), Catalog::new());
    let path = |name| dir.path().join(name);
    fs::write(path("app.log"), "one\n").unwrap();
    assert_eq!(read(&mut catalog, dir.path()), [(FileVerdict::New, "one\n".into())]);

    fs::write(path("app.log"), "one\ntwo\n").unwrap();
    fs::rename(path("app.log"), path("app.log.1")).unwrap();
    fs::write(path("app.log"), "three\n").unwrap();
    fs::write(path("other.gz"), b"\x1f\x8b\x08 packed\n").unwrap();
    fs::create_dir(path("folder")).unwrap();
    let expected = [(FileVerdict::New, "three\n"), (FileVerdict::ReadOn, "two\n"), (FileVerdict::Ignore, "")];
    assert_eq!(read(&mut catalog, dir.path()), expected.map(|(verdict, text)| (verdict, text.to_owned())));
}

#[test]
fn a_file_that_is_replaced_after_the_scan_is_not_taken_for_the_old_one() {
    let (dir, mut catalog, mut files) = (tempfile::tempdir().unwrap(), Catalog::new(), LocalFiles::new());
    let log = dir.path().join("app.log");
    fs::write(&log, "header\n").unwrap();
    let scan = files.scan(dir.path()).unwrap();
    let stream = catalog.resolve(&scan, &[], &mut files, 0).decisions[0].stream.unwrap();
    fs::rename(&log, dir.path().join("app.log.1")).unwrap();
    fs::write(&log, "header\nnew\n").unwrap();
    let outcome = catalog.advance_past(stream, b"header\nnew\n", &scan[0], &mut files);
    assert!(matches!(outcome, Err(AdvanceError::Unreadable { .. })), "{outcome:?}");
    assert!(files.scan(dir.path().join("absent")).unwrap_err().to_string().contains("absent"));
}
