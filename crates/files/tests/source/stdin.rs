use std::io::{self, Cursor, Read};
use std::task::Waker;
use std::time::Duration;

use fishweir_event::source::{Flow, Mode, Start, Turn};
use fishweir_event::{Batch, Changes, Notice, Now, Source};
use fishweir_files::Stdin;

use crate::log_folder::gzip;

fn drain(bytes: Vec<u8>) -> (Vec<String>, Vec<Notice>) {
    let mut source = Stdin::from_reader("pipe", Cursor::new(bytes));
    source.open(Start::new(Mode::ToEnd, Waker::noop().clone())).unwrap();
    let mut lines = Vec::new();
    loop {
        let (mut batch, mut changes) = (Batch::new(), Changes::default());
        let flow = source.poll(Turn::new(Now::system(), &mut batch, &mut changes)).unwrap();
        lines.extend(batch.events().map(|event| event.text().into_owned()));
        match flow {
            Flow::Done => return (lines, changes.notices),
            _ => std::thread::yield_now(),
        }
    }
}

#[test]
fn a_pipe_is_read_to_its_last_unterminated_line_whether_plain_or_compressed() {
    let lines: Vec<_> = (0..100_000).map(|n| format!("line {n}")).chain(["y".repeat(900_000)]).collect();
    let bytes = lines.join("\r\n").into_bytes();
    assert!(drain(gzip(&bytes)) == (lines.clone(), vec![]));
    assert!(drain(bytes) == (lines, vec![]));
    assert_eq!(drain(Vec::new()), (vec![], vec![]));
}

#[test]
fn a_pipe_that_ends_in_mid_archive_is_reported() {
    let archive = gzip(b"2026-12-30 10:15:02\ntwo\n");
    let (lines, notices) = drain(archive[..archive.len() - 4].to_vec());
    assert_eq!((lines, notices.len()), (vec!["2026-12-30 10:15:02".to_owned(), "two".to_owned()], 1));
}

#[test]
fn a_stop_takes_what_was_written_while_reading_paused() {
    struct Trickle;
    impl Read for Trickle {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            std::thread::sleep(Duration::from_millis(5));
            (&b"a line\n"[..]).read(buffer)
        }
    }
    let (mut source, mut start) =
        (Stdin::from_reader("pipe", Trickle), Start::new(Mode::Follow, Waker::noop().clone()));
    start.gather_delay = Duration::from_secs(60);
    source.open(start).unwrap();
    let mut read = |stopping| {
        let (mut batch, mut changes) = (Batch::new(), Changes::default());
        let mut turn = Turn::new(Now::system(), &mut batch, &mut changes);
        turn.stopping = stopping;
        (source.poll(turn).unwrap(), batch.len())
    };
    let mut lines = 0;
    while lines < 12 {
        std::thread::sleep(Duration::from_millis(1));
        lines += read(false).1;
    }
    let last = read(true);
    assert!(matches!(last, (Flow::Done, 1..)), "{last:?}");
}
