//! Rotations that are compressed.

use std::io;

use fishweir_seekstate::{Catalog, Contents, Decision, File, InMemory, Located, Record, StreamId};

use crate::fixture::NOW_NS;

/// Files with no birth times, of which those named as archives count as compressed.
#[derive(Default)]
struct Folder(InMemory);

impl Folder {
    fn resolve(&mut self, catalog: &mut Catalog) -> Vec<Decision> {
        let mut scan = self.0.scan();
        scan.iter_mut().for_each(|file| file.stat.born_ns = 0);
        catalog.resolve(&scan, &[], self, NOW_NS).decisions
    }
}

impl Contents for Folder {
    fn read(&mut self, file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(file, offset, buffer)
    }

    fn locate(&mut self, stream: StreamId, record: &Record) -> io::Result<Option<Located>> {
        let mut located = self.0.locate(stream, record)?;
        located.iter_mut().for_each(|it| it.stat.born_ns = 0);
        Ok(located)
    }

    fn is_archive(&mut self, file: &File) -> io::Result<bool> {
        Ok(file.path.extension().is_some_and(|it| it == "gz"))
    }
}

#[test]
fn an_archive_with_the_inode_and_header_of_an_unread_plain_file_is_not_that_file() {
    let (mut files, mut catalog) = (Folder::default(), Catalog::new());
    files.0.write("app.log.2", b"#Fields\n");
    files.resolve(&mut catalog);
    // The next generation's archive gets the inode.
    files.0.rename("app.log.2", "app.log.2.gz");
    files.0.write("app.log.2.gz", b"#Fields\none\ntwo\n");

    let stream = files.resolve(&mut catalog)[0].stream.unwrap();
    assert!(catalog.get(stream).unwrap().is_archive());
}
