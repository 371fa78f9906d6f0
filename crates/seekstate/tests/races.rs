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
