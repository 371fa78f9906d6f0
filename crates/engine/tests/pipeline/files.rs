//! The file source, as a program wraps it and changes its paths.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use fishweir_engine::{Builder, ErrorKind, Pipeline};
use fishweir_event::source::{Flow, Start, Turn};
use fishweir_event::{EventId, Fault, Source, sink};
use fishweir_files::Files;
use fishweir_store::Offsets;
use fishweir_test_support::eventually;
use parking_lot::Mutex;
use tempfile::tempdir;

struct Wrapper(Files);

impl Source for Wrapper {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn open(&mut self, start: Start) -> Result<(), Fault> {
        self.0.open(start)
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        self.0.poll(turn)
    }
}

#[derive(Clone, Default)]
struct Delivered(Arc<Mutex<Vec<(String, EventId)>>>);

impl Delivered {
    fn pipeline(&self, dir: &Path) -> Builder {
        let events = self.0.clone();
        Pipeline::builder(dir.join("state")).sink(sink::from_fn(move |batch| {
            events.lock().extend(batch.events().map(|event| (event.text().into_owned(), event.id())));
            Ok(())
        }))
    }

    fn sorted(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.0.lock().iter().map(|(line, _)| line.clone()).collect();
        lines.sort();
        lines
    }
}

fn append(path: &Path, line: &str) {
    let mut file = File::options().create(true).append(true).open(path).unwrap();
    file.write_all(format!("{line}\n").as_bytes()).unwrap();
}

#[test]
fn a_wrapped_source_runs_beside_another_once_it_does_what_the_error_says() {
    let (dir, delivered) = (tempdir().unwrap(), Delivered::default());
    let log = dir.path().join("app.log");
    let run = |wrapped| {
        delivered.pipeline(dir.path()).source(Files::new(&log)).source(Wrapper(wrapped)).run_to_end()
    };
    let error = run(Files::new(&log).named("audit")).unwrap_err();
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains("`Files::separate`"), "{error}");

    for line in ["one", "two"] {
        append(&log, line);
        run(Files::new(&log).separate("audit")).unwrap();
    }
    assert_eq!(delivered.sorted(), ["one", "one", "two", "two"]);
    assert_eq!(delivered.0.lock().iter().map(|(_, id)| *id).collect::<HashSet<_>>().len(), 4);
}

#[test]
fn the_backlog_of_separate_files_is_measured_through_a_rotation() {
    let dir = tempdir().unwrap();
    let log = dir.path().join("app.log");
    append(&log, "one");
    let files = Files::new(&log).separate("audit");
    Delivered::default().pipeline(dir.path()).source(files).run_to_end().unwrap();
    append(&log, "two");
    fs::rename(&log, dir.path().join("app.log.1")).unwrap();
    append(&log, "three");
    let node = Offsets::open(dir.path().join("state")).unwrap().node("local").unwrap();
    assert_eq!(node.unread_bytes, "two\nthree\n".len() as u64);
}

#[test]
fn paths_are_added_and_removed_while_it_runs_and_resume_after_a_restart() {
    let (dir, delivered) = (tempdir().unwrap(), Delivered::default());
    let [a, b] = ["a.log", "b.log"].map(|name| dir.path().join(name));
    let start = || {
        let files = Files::default().start_at_end(true);
        (files.paths(), delivered.pipeline(dir.path()).source(files).spawn().unwrap())
    };
    let (paths, pipeline) = start();
    for (log, name) in [(&a, "a"), (&b, "b")] {
        append(log, &format!("history of {name}"));
        paths.add(log).unwrap();
        append(log, &format!("{name}1"));
    }
    eventually(|| delivered.sorted() == ["a1", "b1"]);
    assert!(paths.remove(&a).unwrap());
    append(&a, "a2");
    append(&b, "b2");
    eventually(|| delivered.sorted().len() > 2);
    pipeline.shutdown().unwrap();
    assert_eq!(delivered.sorted(), ["a1", "b1", "b2"]);
    assert!(paths.add(&a).is_err());

    let (paths, pipeline) = start();
    paths.add_all([&a, &b]).unwrap();
    eventually(|| delivered.sorted().len() > 3);
    pipeline.shutdown().unwrap();
    assert_eq!(delivered.sorted(), ["a1", "a2", "b1", "b2"]);
}
