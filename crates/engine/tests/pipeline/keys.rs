//! Limits by key, and shares within a source, on virtual time.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fishweir_engine::{Builder, ErrorKind, Pipeline};
use fishweir_event::source::{Flow, Mode, Turn};
use fishweir_event::{Decoding, Metadata, NoticeKind, Source, StreamId};
use fishweir_files::Files;
use fishweir_governor::{Action, CollectorSettings, GovernorSettings};
use fishweir_store::MemoryState;
use fishweir_testkit::Collector;
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::fakes::{Scripted, numbers};
use crate::stepped::{Run, rng};

const SECOND: Duration = Duration::from_secs(1);

/// Limits the input that has this name.
type AddLimit<'a> = &'a dyn Fn(Builder, &str) -> Builder;

/// The delivered lines, by the last part of their source.
#[derive(Clone, Default)]
struct Delivered(Collector);

impl Delivered {
    fn from(&self, source: impl Source) -> Builder {
        let sink = self.0.clone();
        Pipeline::builder("").source(source).sink(sink).without_feeds().commit_interval(Duration::ZERO)
    }

    fn of(&self, source: &str) -> Vec<String> {
        let events =
            self.0.events().into_iter().filter(|it| it.metadata().source.rsplit('/').next() == Some(source));
        events.map(|event| event.text().into_owned()).collect()
    }
}

fn limit(rate: &str, action: Action) -> CollectorSettings {
    CollectorSettings { limit: Some(rate.parse().unwrap()), action: Some(action) }
}

fn lines(name: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("pod={name:5} n={number:07}")).collect()
}

fn write(dir: &Path, name: &str, lines: &[String]) {
    fs::create_dir_all(dir).unwrap();
    fs::write(dir.join(name), lines.join("\n") + "\n").unwrap();
}

fn messages(run: &Run) -> Vec<String> {
    let notices = run.monitor.status().committed.notices.into_iter();
    notices.filter(|notice| notice.kind == NoticeKind::Safeguard).map(|notice| notice.message).collect()
}

/// Every 100 ms for ten seconds, a flood of 1,000 lines and then one line of a quiet pod.
fn pods() -> impl Source {
    let mut tick = 0;
    Scripted(move |turn: Turn<'_>| {
        let due = SECOND / 10 * tick;
        if turn.now.monotonic >= due && tick < 100 {
            for (name, events) in [("noisy", 1000), ("quiet", 1)] {
                turn.batch.begin_run(StreamId::default(), Arc::new(Metadata::new("node", name, "pod")));
                (0..events).for_each(|number| turn.batch.push(number, turn.now.wall, b"123456789"));
            }
            tick += 1;
        }
        Ok(Flow::Idle(SECOND / 10))
    })
}

#[test]
fn a_quiet_pod_beside_a_noisy_one_keeps_all_its_lines_under_every_limit_that_drops() {
    let governor = GovernorSettings {
        eps_threshold: "500".parse().unwrap(),
        events_threshold: 1,
        window: SECOND / 10,
        action: Action::Drop,
        ..Default::default()
    };
    let limits: [AddLimit<'_>; 5] = [
        &|builder, name| builder.limit(name, limit("500/s", Action::Drop)),
        &|builder, name| builder.limit(name, limit("5kB/s", Action::Drop)),
        &|builder, name| {
            builder.limit(name, limit("500/s", Action::Drop)).limit_by(name, "source".parse().unwrap())
        },
        &|builder, name| {
            builder.limit(name, limit("500/s", Action::Drop)).limit_by(name, "host".parse().unwrap())
        },
        &|builder, _| builder.governor(governor),
    ];
    for limit in limits {
        let (delivered, source) = (Delivered::default(), pods());
        let name = source.name().to_owned();
        let mut run =
            Run::new(limit(delivered.from(source), &name), Mode::Follow, &MemoryState::new().unwrap());
        run.until(SECOND * 11);
        let noisy = delivered.of("noisy").len() as u64;
        assert!(delivered.of("quiet").len() == 100 && (5000..6600).contains(&noisy), "{noisy}");
        assert_eq!(run.balanced_totals().dropped, 100_000 - noisy);
    }
}

#[test]
fn a_noisy_file_is_held_alone_and_named_once_and_nothing_is_lost() {
    // Each line has 20 bytes.
    for (mode, rate) in [(Mode::Follow, "100/s"), (Mode::ToEnd, "100/s"), (Mode::Follow, "2kB/s")] {
        let (dir, delivered) = (tempfile::tempdir().unwrap(), Delivered::default());
        let files = [("loud", 2000), ("noisy", 2000), ("quiet", 90), ("still", 90)];
        files
            .iter()
            .for_each(|(name, count)| write(dir.path(), &format!("{name}.log"), &lines(name, *count)));
        let builder = delivered.from(Files::new(dir.path())).limit("files", limit(rate, Action::Wait));
        let builder = builder.limit_by("files", "source".parse().unwrap());
        let mut run = Run::new(builder, mode, &MemoryState::new().unwrap());
        run.until(SECOND / 100);
        assert_eq!((delivered.of("quiet.log").len(), delivered.of("still.log").len()), (90, 90));
        run.until(SECOND * 10);
        for name in ["loud.log", "noisy.log"] {
            assert!((1080..=1100).contains(&delivered.of(name).len()), "{}", delivered.of(name).len());
        }
        assert!(run.monitor.status().safeguards.inputs[0].is_held);
        run.until(SECOND * 100);
        files
            .iter()
            .for_each(|(name, count)| assert_eq!(delivered.of(&format!("{name}.log")), lines(name, *count)));
        let about_noisy: Vec<_> = messages(&run).into_iter().filter(|it| it.contains("noisy.log")).collect();
        assert!(about_noisy[0].contains("noisy.log\" is held to its limit of"), "{about_noisy:?}");
        if mode == Mode::Follow {
            assert!(about_noisy[1].ends_with("is within its limit again") && messages(&run).len() == 4);
            assert!(!run.monitor.status().safeguards.inputs[0].is_held);
        }
    }
}

#[test]
fn the_files_of_one_key_share_its_limit_evenly() {
    let (dir, delivered) = (tempfile::tempdir().unwrap(), Delivered::default());
    for (host, name) in [("web", "a"), ("web", "b"), ("web", "c"), ("db", "d")] {
        write(&dir.path().join(host), &format!("{name}.log"), &lines(name, 9000));
    }
    let files = Files::new(dir.path()).host_segment(dir.path().canonicalize().unwrap().components().count());
    let builder = delivered.from(files).limit("files", limit("300/s", Action::Wait));
    let mut run = Run::new(
        builder.limit_by("files", "host".parse().unwrap()),
        Mode::Follow,
        &MemoryState::new().unwrap(),
    );
    run.until(SECOND * 20);
    let counts = ["a.log", "b.log", "c.log", "d.log"].map(|name| delivered.of(name).len());
    assert!(counts[..3].iter().all(|count| (1900..=2400).contains(count)) && counts[3] > 6200, "{counts:?}");
}

#[test]
fn with_no_key_waiting_files_share_the_limit_and_the_quiet_one_is_done_first() {
    let (dir, delivered) = (tempfile::tempdir().unwrap(), Delivered::default());
    for (name, count) in [("a", 90_000), ("b", 9000), ("quiet", 100)] {
        write(dir.path(), &format!("{name}.log"), &lines(name, count));
    }
    let builder = delivered.from(Files::new(dir.path())).limit("files", limit("300/s", Action::Wait));
    let mut run = Run::new(builder, Mode::Follow, &MemoryState::new().unwrap());
    run.until(SECOND * 2);
    assert_eq!(delivered.of("quiet.log").len(), 100);
    run.until(SECOND * 20);
    assert!(delivered.of("a.log").len().abs_diff(delivered.of("b.log").len()) < 400);
}

#[test]
fn archives_under_a_limit_take_turns_with_a_live_log_and_each_is_read_whole() {
    for key in [None, Some("source")] {
        let (dir, delivered) = (tempfile::tempdir().unwrap(), Delivered::default());
        let names = ["a", "b", "c", "d", "e", "f"];
        for name in names {
            let file = fs::File::create(dir.path().join(format!("{name}.gz"))).unwrap();
            let mut packed = GzEncoder::new(file, Compression::fast());
            packed.write_all((lines(name, 3000).join("\n") + "\n").as_bytes()).unwrap();
            packed.finish().unwrap();
        }
        write(dir.path(), "live.log", &lines("live", 600));
        let builder = delivered.from(Files::new(dir.path())).limit("files", limit("300/s", Action::Wait));
        let builder =
            key.iter().fold(builder, |builder, key| builder.limit_by("files", key.parse().unwrap()));
        let mut run = Run::new(builder, Mode::Follow, &MemoryState::new().unwrap());
        run.until(SECOND * 8);
        assert_eq!(delivered.of("live.log"), lines("live", 600));
        run.until(SECOND * 65);
        names.iter().for_each(|name| assert_eq!(delivered.of(&format!("{name}.gz")), lines(name, 3000)));
    }
}

#[test]
fn many_quiet_files_do_not_each_need_a_turn_of_a_limit_in_bytes() {
    let (dir, delivered) = (tempfile::tempdir().unwrap(), Delivered::default());
    write(dir.path(), "noisy.log", &lines("noisy", 40_000));
    let names: Vec<_> = (0..400).map(|pod| format!("pod{pod}x")).collect();
    names.iter().for_each(|name| write(dir.path(), name, &lines(name, 2)));
    let builder = delivered.from(Files::new(dir.path())).limit("files", limit("15kB/s", Action::Wait));
    let mut run = Run::new(builder, Mode::Follow, &MemoryState::new().unwrap());
    run.until(SECOND * 4);
    assert!(names.iter().all(|name| delivered.of(name).len() == 2));
}

#[test]
fn a_field_within_one_file_makes_all_of_it_wait_or_loses_only_the_noisy_value() {
    let pod = |number: usize| if number % 20 == 19 { "quiet" } else { "noisy" };
    let all: Vec<_> = (0..1000).map(|number| format!("pod={} n={number}", pod(number))).collect();
    for action in [Action::Wait, Action::Drop] {
        let (dir, delivered) = (tempfile::tempdir().unwrap(), Delivered::default());
        write(dir.path(), "all.log", &all);
        let decoding = Decoding { parser: Some("logfmt".parse().unwrap()), ..Default::default() };
        let builder =
            delivered.from(Files::new(dir.path()).decoding(decoding)).limit("files", limit("100/s", action));
        let builder = builder.limit_by("files", "pod".parse().unwrap());
        let mut run = Run::new(builder, Mode::ToEnd, &MemoryState::new().unwrap());
        while run.step(&mut rng(1)) {}
        let kept = delivered.of("all.log");
        if action == Action::Wait {
            assert_eq!(kept, all);
            assert!((8.4..8.7).contains(&run.now.monotonic.as_secs_f64()), "{:?}", run.now);
        } else {
            assert_eq!((kept.len(), kept.iter().filter(|line| line.contains("quiet")).count()), (150, 50));
            assert_eq!(run.balanced_totals().dropped, 850);
        }
        assert!(
            matches!(&messages(&run)[..], [only] if only.starts_with("pod \"noisy\" is")),
            "{:?}",
            messages(&run)
        );
    }
}

#[test]
fn a_key_with_no_limit_or_that_is_no_label_or_field_is_a_mistake() {
    let limited =
        |key: &str| Pipeline::builder("").source(numbers(1)).limit_by("numbers", key.parse().unwrap());
    for (builder, cause) in [
        (limited("host"), "it has no limit"),
        (limited("time").limit("numbers", limit("1", Action::Wait)), "no label"),
    ] {
        let error = builder.run_to_end().unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(cause), "{error}");
    }
}
