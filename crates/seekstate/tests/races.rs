//! Files that change between a scan's look at them and its decisions.

use fishweir_seekstate::{Catalog, FileVerdict, InMemory};

#[test]
fn a_rotation_that_became_a_copy_of_a_log_that_was_seen_empty_is_not_read() {
    let (mut files, mut catalog) = (InMemory::new(), Catalog::new());
    files.write("app.log", b"");
    files.write("app.log.1", b"old line\n");
    let stale = files.scan();
    files.write("app.log", b"first new line\nsecond new line\n");
    files.write("app.log.1", b"first new line\n");

    let decisions = catalog.resolve(&stale, &[], &mut files, 1 << 60).decisions;
    assert_eq!(decisions[1].verdict, FileVerdict::Hold);
    let decisions = catalog.resolve(&files.scan(), &[], &mut files, 1 << 60).decisions;
    assert_eq!([decisions[0].verdict, decisions[1].verdict], [FileVerdict::New, FileVerdict::Hold]);
}

#[test]
fn an_unread_rotation_that_grew_may_be_a_new_copy_with_its_inode_and_header() {
    let (mut files, mut catalog) = (InMemory::new(), Catalog::new());
    let generation = |lines: &str| format!("{}\n{lines}", "#".repeat(300)).into_bytes();
    files.write("app.log", &generation("first new line\nsecond new line\nthird new line\n"));
    files.write("app.log.1", &generation("old line\n"));
    catalog.resolve(&files.scan(), &[], &mut files, 1 << 60);
    files.write("app.log.1", &generation("first new line\nsecond new line\n"));

    let decisions = catalog.resolve(&files.scan(), &[], &mut files, 1 << 60).decisions;
    assert_eq!(decisions[1].verdict, FileVerdict::Hold);
}

#[test]
fn a_mirror_continues_an_unread_log_although_a_rotation_cannot_be_read() {
    let (mut files, mut catalog) = (InMemory::new(), Catalog::new());
    files.write("app.log", b"one\ntwo\n");
    catalog.resolve(&files.scan(), &[], &mut files, 1 << 60);
    files.remove("app.log");
    files.write("app.log", b"one\ntwo\nthree\n");
    files.write("app.log.1", b"old line\n");
    let scan = files.scan();
    files.remove("app.log.1");

    assert_eq!(catalog.resolve(&scan, &[], &mut files, 1 << 60).decisions[0].verdict, FileVerdict::ReadOn);
}

#[test]
fn a_dated_file_that_had_only_a_header_is_decided_again_when_it_grows() {
    let (mut files, mut catalog) = (InMemory::new(), Catalog::new());
    files.write("app.log-20270102", b"#Fields\n");
    let stream = catalog.resolve(&files.scan(), &[], &mut files, 1 << 60).decisions[0].stream.unwrap();
    catalog.advance(stream, b"#Fields\n").unwrap();
    files.append("app.log-20270102", b"a line of the log that is being copied to this inode\n");

    assert!(!catalog.confirm(stream, &files.scan()[0], &mut files).unwrap());
}

#[test]
fn a_held_file_with_the_inode_size_and_time_of_a_stream_may_still_be_its_file() {
    let (mut files, mut catalog) = (InMemory::new(), Catalog::new());
    let scan = |files: &InMemory| {
        let mut scan = files.scan();
        scan.iter_mut().for_each(|file| file.stat.born_ns = 0);
        scan
    };
    files.write("app.log.1", b"#Fields\n");
    let stream = catalog.resolve(&scan(&files), &[], &mut files, 1 << 60).decisions[0].stream.unwrap();
    catalog.advance(stream, b"#Fields\n").unwrap();
    files.rename("app.log.1", "app.log.2");
    catalog.resolve(&[], &[stream], &mut files, 1 << 60);
    files.write("app.log", b"#Fields\none\n");

    assert_eq!(
        catalog.resolve(&scan(&files), &[], &mut files, 1 << 60).decisions[1].verdict,
        FileVerdict::Hold
    );
    assert!(!catalog.get(stream).unwrap().was_overwritten());
}

#[test]
fn an_idle_file_that_is_half_overwritten_just_after_the_scan_is_held() {
    let (mut files, mut catalog) = (InMemory::new(), Catalog::new());
    files.write("app.log.1", b"the first old line\nthe second old line\n");
    let stream = catalog.resolve(&files.scan(), &[], &mut files, 1 << 60).decisions[0].stream.unwrap();
    catalog.advance(stream, b"the first old line\nthe second old line\n").unwrap();
    catalog.mark_for_recheck(stream);
    let scan = files.scan();
    files.write("app.log.1", b"one new line\nand a\nthe second old line\n");

    assert_eq!(catalog.resolve(&scan, &[], &mut files, 1 << 60).decisions[0].verdict, FileVerdict::Hold);
}
