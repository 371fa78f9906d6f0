use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use fishweir_event::disk::{Disk, LocalDisk};
use fishweir_event::sink::{Housekeeping, Setup};
use fishweir_event::{Batch, FaultKind, Format, Notice, Sink, Timestamp};
use fishweir_test_support::disk::FaultyDisk;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::FileSink;

/// Drives a sink as a pipeline does, and keeps its mark as a state folder would.
struct Harness {
    dir: Arc<TempDir>,
    disk: FaultyDisk,
    sink: Option<FileSink>,
    mark: Option<Vec<u8>>,
    notices: Vec<Notice>,
}

fn batch(line: &str) -> Batch {
    let mut batch = Batch::new();
    batch.push(0, Timestamp::default(), line.as_bytes());
    batch
}

impl Harness {
    fn new() -> Self {
        Self::sharing(Arc::new(tempfile::tempdir().unwrap()))
    }

    fn sharing(dir: Arc<TempDir>) -> Self {
        Self { dir, disk: FaultyDisk::default(), sink: None, mark: None, notices: Vec::new() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn append_foreign(&self, text: &str) {
        File::options()
            .append(true)
            .create(true)
            .open(self.path("out"))
            .unwrap()
            .write_all(text.as_bytes())
            .unwrap();
    }

    fn stop(&mut self) -> &mut Self {
        self.sink = None;
        self
    }

    fn start(&mut self) -> &mut Self {
        self.stop().sink =
            Some(FileSink::with_disk(Arc::new(self.disk.clone()), self.path("out"), Format::Raw));
        self.reopen()
    }

    fn reopen(&mut self) -> &mut Self {
        self.notices = self.sink.as_mut().unwrap().open(self.mark.as_deref()).unwrap();
        self.commit()
    }

    fn write(&mut self, line: &str) -> &mut Self {
        self.sink.as_mut().unwrap().write(&batch(line)).unwrap();
        self
    }

    fn commit(&mut self) -> &mut Self {
        let sink = self.sink.as_mut().unwrap();
        let flushed = sink.flush().unwrap();
        flushed.sync.map(|sync| sync()).transpose().unwrap();
        self.notices.extend(sink.take_notices());
        self.mark = Some(flushed.mark);
        self
    }

    fn has_only_notice(&self, words: &str) -> bool {
        matches!(&self.notices[..], [notice] if notice.message.contains(words))
    }
}

#[test]
fn an_uncommitted_tail_is_cut_with_or_without_extended_attributes() {
    for has_labels in [true, false] {
        let mut harness = Harness::new();
        harness.disk.faults().lacks_labels = !has_labels;
        harness.start().write("a").commit().write("b").write("c").start().write("b").commit();
        assert_eq!((harness.read("out").as_str(), harness.notices.len()), ("a\nb\n", 0));
        assert!(has_labels || harness.path(".out.fishweir").exists());
    }
}

#[test]
fn a_run_with_nothing_new_keeps_its_mark_and_needs_no_sync() {
    let mut harness = Harness::new();
    harness.start().write("a").commit().stop();
    let mut sink = FileSink::new(harness.path("out"), Format::Raw);
    assert_eq!(sink.open(harness.mark.as_deref()).unwrap(), []);
    let flushed = sink.flush().unwrap();
    assert!(flushed.sync.is_none() && Some(flushed.mark) == harness.mark);
}

#[test]
fn an_existing_file_is_kept_and_its_last_line_is_ended_once() {
    let mut harness = Harness::new();
    harness.append_foreign("theirs");
    harness.start().write("a").start();
    assert_eq!(harness.read("out"), "theirs");
    assert_eq!(harness.write("a").write("b").read("out"), "theirs\na\nb\n");
}

#[test]
fn bytes_appended_after_a_clean_stop_or_a_crash_are_kept() {
    let mut harness = Harness::new();
    harness.start().write("a").commit().stop().append_foreign("x\n");
    assert!(harness.start().has_only_notice("something else appended"));
    harness.write("b").stop().append_foreign("y\n");
    assert_eq!(harness.start().write("b").read("out"), "a\nx\nb\ny\nb\n");
}

#[test]
fn bytes_appended_in_place_of_a_tail_that_was_cut_are_kept() {
    let mut harness = Harness::new();
    harness.start().write("a").commit().write("b").start().stop().append_foreign("x\n");
    assert_eq!(harness.start().read("out"), "a\nx\n");
}

#[test]
fn bytes_appended_while_running_are_kept_and_ours_after_them_are_cut() {
    let mut harness = Harness::new();
    harness.start().write("a").commit().append_foreign("x");
    assert_eq!(harness.write("b").start().write("b").read("out"), "a\nx\nb\n");
}

#[test]
fn two_state_folders_can_share_an_output_in_turn() {
    let mut first = Harness::new();
    let mut second = Harness::sharing(first.dir.clone());
    first.start().write("a").commit().write("b").stop();
    second.start().write("x").commit().write("y").start().stop();
    assert_eq!(first.start().write("b").read("out"), "a\nb\nx\nb\n");
}

#[test]
fn a_second_pipeline_on_the_same_file_is_refused() {
    let mut harness = Harness::new();
    harness.start().write("a");
    let fault = FileSink::new(harness.path("out"), Format::Raw).open(None).unwrap_err();
    assert!(fault.kind() == FaultKind::Fatal && fault.to_string().contains("another pipeline"));
}

#[test]
fn an_output_rotated_after_a_crash_loses_its_tail_and_a_fresh_file_goes_on() {
    let mut harness = Harness::new();
    harness.start().write("a").commit().write("b").stop();
    fs::rename(harness.path("out"), harness.path("out.1")).unwrap();
    assert!(harness.start().write("b").has_only_notice("rotated"));
    assert_eq!([harness.read("out.1"), harness.read("out")], ["a\n", "b\n"]);
}

#[test]
fn an_output_rotated_or_deleted_while_running_goes_on_in_a_fresh_file() {
    let mut harness = Harness::new();
    harness.start().write("a").commit().write("b");
    fs::rename(harness.path("out"), harness.path("out.1")).unwrap();
    harness.write("c").start().write("b").write("c").commit();
    assert_eq!([harness.read("out.1"), harness.read("out")], ["a\n", "b\nc\n"]);
    fs::remove_file(harness.path("out")).unwrap();
    harness.notices.clear();
    assert!(harness.write("d").commit().has_only_notice("removed"));
    assert_eq!(harness.read("out"), "d\n");
}

#[test]
fn an_output_truncated_while_running_gets_no_hole() {
    let mut harness = Harness::new();
    harness.start().write("a long line").commit();
    fs::write(harness.path("out"), "").unwrap();
    assert!(harness.write("b").start().write("b").commit().has_only_notice("truncated"));
    assert_eq!(harness.read("out"), "b\n");
}

#[test]
fn an_output_rewritten_to_the_claimed_length_is_not_cut() {
    let mut harness = Harness::new();
    harness.start().write("a").commit().write("b").stop();
    fs::write(harness.path("out"), "x\ny\n").unwrap();
    assert!(harness.start().has_only_notice("rewritten"));
    assert_eq!(harness.read("out"), "x\ny\n");
}

#[test]
fn a_full_disk_is_temporary_and_its_half_line_is_cut() {
    for restart in [Harness::reopen, Harness::start] {
        let mut harness = Harness::new();
        harness.start().write("a").commit().disk.faults().room_bytes = Some(3);
        let fault = harness.sink.as_mut().unwrap().write(&batch("too long")).unwrap_err();
        assert_eq!((fault.kind(), harness.read("out").as_str()), (FaultKind::Temporary, "a\ntoo"));
        harness.disk.faults().room_bytes = Some(100);
        assert_eq!(restart(&mut harness).write("too long").read("out"), "a\ntoo long\n");
    }
}

#[test]
fn missing_folders_are_made_and_a_folder_is_no_output() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("one/two/out.json");
    let mut sink = FileSink::new(&path, Format::Json);
    assert_eq!(sink.name(), format!("file:{}", path.display()));
    sink.open(None).unwrap();
    let mut encoded = Vec::new();
    Setup::of(&mut sink, 0).encoder().unwrap().encode(&batch("a"), &mut encoded).unwrap();
    sink.write_encoded(&batch("a"), &encoded).unwrap();
    sink.write(&batch("a")).unwrap();
    sink.flush().unwrap().sync.unwrap()().unwrap();
    assert_eq!(fs::read(&path).unwrap(), encoded.repeat(2));
    for wrong in [dir.path().join("one"), path.join("below")] {
        assert_eq!(FileSink::new(wrong, Format::Raw).open(None).unwrap_err().kind(), FaultKind::Config);
    }
}

#[test]
fn the_null_device_takes_any_number_of_pipelines() {
    let mut sinks = [(); 2].map(|()| FileSink::new("/dev/null", Format::Raw));
    for sink in &mut sinks {
        sink.open(Some(b"")).unwrap();
        sink.write(&batch("a")).unwrap();
        assert!(sink.flush().unwrap().sync.is_none());
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_fifo_is_written_as_a_stream() {
    let mut harness = Harness::new();
    let path = harness.path("out");
    rustix::fs::mkfifoat(rustix::fs::CWD, &path, rustix::fs::Mode::RWXU).unwrap();
    let reader = std::thread::spawn(move || fs::read_to_string(path).unwrap());
    harness.start().write("a").commit().write("b").commit().stop();
    assert_eq!(reader.join().unwrap(), "a\nb\n");
}

#[derive(Clone, Debug)]
enum Action {
    Write,
    Commit,
    /// A flush whose commit never comes, before a crash.
    FlushAndCrash,
    Crash,
    Reopen,
    Rotate,
    Foreign,
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_history_loses_a_line_and_only_interference_repeats_one(
        actions in prop::collection::vec(prop_oneof![
            6 => Just(Action::Write), 3 => Just(Action::Commit), 1 => Just(Action::FlushAndCrash),
            2 => Just(Action::Crash), 1 => Just(Action::Reopen), 1 => Just(Action::Rotate), 1 => Just(Action::Foreign),
        ], 0..40),
        has_labels: bool,
    ) {
        let mut harness = Harness::new();
        harness.disk.faults().lacks_labels = !has_labels;
        harness.start();
        let (mut committed, mut written, mut foreign, mut may_repeat) = (0, 0, Vec::new(), false);
        for (step, action) in actions.into_iter().chain([Action::Crash]).enumerate() {
            match action {
                Action::Write => {
                    harness.write(&format!("ours {written:02}"));
                    written += 1;
                }
                Action::Commit => {
                    harness.commit();
                    committed = written;
                }
                Action::FlushAndCrash | Action::Crash | Action::Reopen => {
                    if matches!(action, Action::FlushAndCrash) {
                        harness.sink.as_mut().unwrap().flush().unwrap();
                    }
                    if matches!(action, Action::Reopen) { harness.reopen() } else { harness.start() };
                    written = committed;
                }
                Action::Rotate | Action::Foreign => {
                    may_repeat |= written > committed;
                    if matches!(action, Action::Foreign) {
                        foreign.push(format!("theirs {step:02}"));
                        harness.append_foreign(&format!("theirs {step:02}\n"));
                    } else if harness.path("out").exists() {
                        fs::rename(harness.path("out"), harness.path(&format!("out.{step}"))).unwrap();
                    }
                }
            }
        }
        let names = LocalDisk.list(harness.dir.path()).unwrap().into_iter().map(|name| name.into_string().unwrap());
        let text: String = names.filter(|name| name.starts_with("out")).map(|name| harness.read(&name)).collect();
        let mut lines: Vec<_> = text.lines().collect();
        lines.sort_unstable();
        let expected: Vec<_> = (0..committed).map(|line| format!("ours {line:02}")).chain(foreign).collect();
        prop_assert!(expected.iter().all(|line| lines.contains(&line.as_str())), "{lines:?}");
        prop_assert!(may_repeat || lines == expected, "{lines:?}");
    }
}
