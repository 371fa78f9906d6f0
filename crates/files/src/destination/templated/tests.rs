//! The sink, driven as a pipeline drives it, with a crash before each change to the disk in turn.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::sink::{Housekeeping, Setup};
use fishweir_event::{Batch, Fault, Format, Metadata, Sink, StreamId, Timestamp};
use fishweir_test_support::disk::{Faults, FaultyDisk};
use tempfile::TempDir;

use super::TemplatedFileSink;
use crate::destination::rolling::split_rolled;
use crate::{Compression, FileSink, Rolling};

const MEMORY_LIMIT_BYTES: usize = 1 << 20;

/// The host and the text of each event.
type Events = Vec<(String, String)>;

fn events(list: &[(&str, &str)]) -> Events {
    list.iter().map(|&(host, text)| (host.into(), text.into())).collect()
}

fn batch(events: &[(String, String)]) -> Batch {
    let mut batch = Batch::new();
    for (host, text) in events {
        batch.begin_run(StreamId::default(), Arc::new(Metadata::new(host, "test", "test")));
        batch.push(0, Timestamp::default(), text.as_bytes());
    }
    batch
}

struct Site {
    dir: TempDir,
    disk: FaultyDisk,
    template: &'static str,
    rolling: Rolling,
    mark: Option<Vec<u8>>,
    committed_groups: usize,
    notices: Vec<String>,
}

impl Site {
    fn new(template: &'static str) -> Self {
        let (dir, (disk, rolling, mark, notices)) = (tempfile::tempdir().unwrap(), Default::default());
        Self { dir, disk, template, rolling, mark, committed_groups: 0, notices }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().canonicalize().unwrap().join("out").join(name)
    }

    fn sink(&self) -> TemplatedFileSink {
        let (disk, template) = (Arc::new(self.disk.clone()), self.template.parse().unwrap());
        let sink = TemplatedFileSink::with_disk(disk, self.path(""), template, Format::Raw).unwrap();
        let mut sink = sink.rolling(self.rolling);
        let mut setup = Setup::default();
        (setup.state_dir, setup.memory_limit_bytes) =
            (Some(self.dir.path().join("state")), Some(MEMORY_LIMIT_BYTES));
        sink.set_up(&mut setup);
        sink
    }

    fn open(&mut self) -> Result<TemplatedFileSink, Fault> {
        self.open_sink(self.sink())
    }

    fn open_sink(&mut self, mut sink: TemplatedFileSink) -> Result<TemplatedFileSink, Fault> {
        self.notices.extend(sink.open(self.mark.as_deref())?.iter().map(ToString::to_string));
        self.commit(&mut sink, &[]).map(|()| sink)
    }

    /// Writes and syncs a group, and returns the mark that would commit it.
    fn sync(&mut self, sink: &mut TemplatedFileSink, events: &[(String, String)]) -> Result<Vec<u8>, Fault> {
        sink.write(&batch(events))?;
        let flushed = sink.flush()?;
        flushed.sync.map(|sync| sync()).transpose()?;
        self.notices.extend(sink.take_notices().iter().map(ToString::to_string));
        Ok(flushed.mark)
    }

    fn commit(&mut self, sink: &mut TemplatedFileSink, events: &[(String, String)]) -> Result<(), Fault> {
        let mark = self.sync(sink, events)?;
        self.disk.count_change()?;
        self.mark = Some(mark);
        Ok(())
    }

    /// Delivers the groups that are not yet committed.
    fn run(&mut self, groups: &[Events]) -> Result<(), Fault> {
        let mut sink = self.open()?;
        loop {
            if sink.next_due() == Some(Timestamp::MIN) {
                sink.run(Timestamp::default())?;
                sink.finish();
            }
            let Some(group) = groups.get(self.committed_groups) else { return Ok(()) };
            self.commit(&mut sink, group)?;
            self.committed_groups += 1;
        }
    }

    fn folders(&self) -> Vec<PathBuf> {
        let mut folders = vec![self.dir.path().to_owned()];
        for index in 0.. {
            let Some(folder) = folders.get(index) else { break };
            let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
            folders.extend(entries.filter(|path| path.is_dir() && !path.is_symlink()));
        }
        folders
    }

    /// The text of each file, by name.
    fn files(&self) -> BTreeMap<String, String> {
        let paths = self.folders().into_iter().flat_map(|it| fs::read_dir(it).unwrap());
        let read = |path: PathBuf| {
            let name = path.strip_prefix(self.dir.path().join("out")).ok()?.to_str()?.to_owned();
            let bytes = fs::read(&path).ok().filter(|_| !name.ends_with(".fishweir"))?;
            let bytes = if name.ends_with(".zst") { zstd::decode_all(&*bytes).unwrap() } else { bytes };
            Some((name, String::from_utf8(bytes).unwrap()))
        };
        paths.filter_map(|entry| read(entry.unwrap().path())).collect()
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn append(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        let mut file = fs::File::options().create(true).append(true).open(self.path(name)).unwrap();
        file.write_all(text.as_bytes()).unwrap();
    }
}

#[test]
fn a_kill_or_a_power_cut_at_any_step_and_again_in_recovery_leaves_each_line_once() {
    for seed in 0..6 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut event = |number| (format!("h{}", rng.u8(..4)), format!("line {number}"));
        let groups =
            Vec::from_iter((0..4).map(|group| Vec::from_iter((0..3).map(|at| event(group * 3 + at)))));
        let mut expected = BTreeMap::<_, String>::new();
        for (host, text) in groups.iter().flatten() {
            *expected.entry(format!("{host}/out.log")).or_default() += &format!("{text}\n");
        }
        // An intent in a side file is not synced, so it does not survive a power cut.
        let (loses_power, lacks_labels) = (seed % 3 == 1, seed % 3 == 2);
        for changes_left in 0.. {
            let mut site = Site::new("{host}/out.log");
            if seed >= 3 {
                let (size_bytes, compression) = (NonZeroU64::new(10), Some(Compression::Zstd));
                site.rolling = Rolling { size_bytes, every: None, compression };
            }
            let mut crash = |changes_left| {
                *site.disk.faults() =
                    Faults { changes_left, lacks_labels, has_rebooted: loses_power, ..Faults::default() };
                let was_cut = site.run(&groups).is_err() || site.disk.faults().changes_left == Some(0);
                if loses_power {
                    site.disk.lose_power(site.dir.path(), |_| false);
                }
                was_cut
            };
            let was_cut = crash(Some(changes_left));
            crash(Some(rng.usize(..30)));
            assert!(!crash(None));

            let mut files = Vec::from_iter(site.files());
            files.sort_by_key(|(name, _)| split_rolled(name.as_bytes()).is_none());
            let mut found = BTreeMap::<_, String>::new();
            for (name, text) in files {
                let rolled = split_rolled(name.as_bytes());
                assert!(rolled.is_none_or(|(.., suffix)| suffix == ".zst"), "{name}");
                let live = rolled.map_or(name.len(), |(live, ..)| live.len());
                *found.entry(name[..live].to_owned()).or_default() += &text;
            }
            assert_eq!(found, expected, "seed {seed}, cut after {changes_left} changes");
            if !was_cut {
                break;
            }
        }
    }
}

#[test]
fn a_full_disk_at_any_byte_repeats_nothing() {
    let groups = [events(&[("a", "one"), ("b", "two")]), events(&[("a", "three"), ("c", "four")])];
    for room_bytes in 0..19 {
        let mut site = Site::new("{host}");
        site.disk.faults().room_bytes = Some(room_bytes);
        site.run(&groups).unwrap_err();
        site.disk.faults().room_bytes = None;
        site.run(&groups).unwrap();
        assert_eq!(Vec::from_iter(site.files().into_values()), ["one\nthree\n", "two\n", "four\n"]);
    }
}

#[test]
fn values_that_give_one_name_share_its_file_in_order_and_once() {
    let mut site = Site::new("{host}-{message}");
    let group = events(&[("x-y", "z"), ("x", "y-z"), ("x-y", "z")]);
    let mut sink = site.open().unwrap();
    site.commit(&mut sink, &group).unwrap();
    site.sync(&mut sink, &group).unwrap();
    site.run(&[group]).unwrap();
    assert_eq!(Vec::from_iter(site.files()), [("x-y-z".to_owned(), "z\ny-z\nz\n".repeat(2))]);
    assert_eq!(site.notices, [""; 0]);
}

#[test]
fn two_names_of_one_file_are_cut_back_together() {
    let mut site = Site::new("{host}");
    let mut sink = site.open().unwrap();
    site.commit(&mut sink, &events(&[("one", "kept")])).unwrap();
    fs::hard_link(site.path("one"), site.path("two")).unwrap();
    let group = events(&[("one", "1"), ("two", "2")]);
    site.sync(&mut sink, &group).unwrap();
    site.run(&[group]).unwrap();
    assert_eq!(site.read("one"), "kept\n1\n2\n");
}

#[test]
fn it_takes_no_more_batches_while_unwritten_groups_fill_its_memory() {
    let mut site = Site::new("{host}");
    let mut sink = site.open().unwrap();
    let line = "x".repeat(MEMORY_LIMIT_BYTES / 5);
    let mut hosts = (0..).map(|host| batch(&[(host.to_string(), line.clone())]));
    let mut fill = |sink: &mut TemplatedFileSink| {
        let mut count = 0;
        while count < 10 && sink.next_due().is_none() {
            sink.write(&hosts.next().unwrap()).unwrap();
            count += 1;
        }
        (count, sink.flush().unwrap().sync)
    };
    let [first, second, third] = [(); 3].map(|()| fill(&mut sink));
    assert_eq!([first.0, second.0, third.0], [3, 2, 0]);
    first.1.unwrap()().unwrap();
    assert_eq!(fill(&mut sink).0, 3);
}

#[test]
fn only_our_own_uncommitted_bytes_are_cut() {
    let mut site = Site::new("{host}.log");
    site.append("before.log", "theirs, unfinished");
    let mut sink = site.open().unwrap();
    site.commit(&mut sink, &events(&[("after", "kept"), ("rotated", "kept")])).unwrap();
    site.sync(&mut sink, &events(&["before", "after", "new", "rotated"].map(|host| (host, "ours")))).unwrap();
    site.append("after.log", "theirs\n");
    fs::rename(site.path("rotated.log"), site.path("rotated.log.1")).unwrap();
    site.open().unwrap();
    let texts = ["before.log", "after.log", "new.log", "rotated.log.1"].map(|name| site.read(name));
    assert_eq!(texts, ["theirs, unfinished", "kept\nours\ntheirs\n", "", "kept\n"]);
    assert!(site.notices.iter().any(|it| it.contains("after.log") && it.contains("repeat")));
}

#[test]
fn a_commit_costs_the_same_however_many_files_there_have_been() {
    let cost = |earlier_files: usize| {
        let mut site = Site::new("{host}.log");
        let mut sink = site.open().unwrap();
        let earlier = Vec::from_iter((0..earlier_files).map(|it| (it.to_string(), "old".to_owned())));
        site.commit(&mut sink, &earlier).unwrap();
        site.disk.faults().changes_left = Some(usize::MAX);
        site.commit(&mut sink, &events(&[("new", "line")])).unwrap();
        site.open().unwrap();
        assert!(site.mark.unwrap().len() < 32);
        site.disk.faults().changes_left
    };
    assert_eq!(cost(1), cost(500));
}

#[test]
fn a_name_that_cannot_be_written_gets_an_overflow_file_of_its_own() {
    let mut site = Site::new("{host}/out.log");
    site.append("folder/out.log/inside", "");
    site.append("file", "");
    std::os::unix::fs::symlink(site.dir.path(), site.path("link")).unwrap();
    let mut plain = FileSink::new(site.path("locked/out.log"), Format::Raw);
    plain.open(None).unwrap();
    let group = events(&["file", "folder", "link", "locked", "fine"].map(|host| (host, host)));
    let mut sink = site.open().unwrap();
    site.sync(&mut sink, &group).unwrap();
    site.run(&[group]).unwrap();
    let overflow = site.files().into_iter().filter(|(name, _)| name.starts_with("_overflow-"));
    assert_eq!(Vec::from_iter(overflow.map(|(_, text)| text)), ["file\n", "folder\n", "link\n", "locked\n"]);
    assert_eq!(site.read("fine/out.log"), "fine\n");
    assert!(site.notices.len() == 8 && !site.dir.path().join("out.log").exists(), "{:?}", site.notices);
}

#[test]
fn no_value_can_name_a_file_in_the_state_folder() {
    let mut site = Site::new("../{host}/{message}");
    site.append("../state/state.db", "a database");
    site.run(&[events(&[("state", "state.db"), ("stately", "home")])]).unwrap();
    assert_eq!([site.read("../state/state.db"), site.read("../stately/home")], ["a database", "home\n"]);
    assert!(matches!(&site.notices[..], [notice] if notice.contains("it is in the state folder")));
}

#[test]
fn files_past_the_limit_share_one_overflow_file_until_the_next_hour() {
    let mut site = Site::new("{host}");
    let mut sink = site.open_sink(site.sink().max_files(NonZeroUsize::new(2).unwrap())).unwrap();
    for _ in 0..2 {
        site.commit(&mut sink, &events(&["a", "b", "c", "d", "a"].map(|host| (host, host)))).unwrap();
    }
    let mut later = batch(&events(&[("c", "later")]));
    later.set_received(Timestamp::from_nanos(3_600_000_000_000));
    sink.write(&later).unwrap();
    site.commit(&mut sink, &[]).unwrap();
    let texts = Vec::from_iter(site.files().into_values());
    assert_eq!(texts, ["c\nd\nc\nd\n", "a\na\na\na\n", "b\nb\n", "later\n"]);
    assert!(matches!(&site.notices[..], [notice] if notice.contains("max_files")));
}

#[test]
fn files_that_get_no_more_events_are_rolled_even_after_a_restart_and_other_logs_never() {
    let (mut site, day) = (Site::new("{host}.log"), Duration::from_hours(24));
    site.rolling = Rolling { size_bytes: None, every: Some(day), compression: Some(Compression::Zstd) };
    site.append("app.log", "theirs\n");
    site.run(&[events(&[("earlier", "one")])]).unwrap();
    fs::File::open(site.path("earlier.log")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    let midnight = |days: u32| Timestamp::from_nanos((day * days).as_nanos() as i64);
    let mut sink = site.open().unwrap();
    sink.run(midnight(1)).unwrap();
    site.commit(&mut sink, &events(&[("idle", "two")])).unwrap();
    assert_eq!(sink.next_due(), Some(midnight(2)));
    sink.run(midnight(2)).unwrap();
    sink.finish();
    let expected = [
        ("app.log", "theirs\n"),
        ("earlier.log-19700102-000000.000.zst", "one\n"),
        ("idle.log-19700103-000000.000.zst", "two\n"),
    ];
    assert_eq!(Vec::from_iter(site.files()), events(&expected));
}

#[test]
fn its_files_are_told_from_other_logs_and_a_log_that_is_read_is_not_written() {
    for lacks_labels in [false, true] {
        let mut site = Site::new("{host}.log");
        site.disk.faults().lacks_labels = lacks_labels;
        ["app.log", "app.log.1", "web.log.2.gz"].iter().for_each(|name| site.append(name, "theirs\n"));
        site.append("empty.log", "");
        let mut plain = FileSink::new(site.path("plain.log"), Format::Raw);
        plain.open(None).and_then(|_| plain.write(&batch(&events(&[("other", "pipeline")])))).unwrap();
        let group = events(&[("web", "one"), ("app", "two")]);
        let mut sink = site.open().unwrap();
        sink.own_files().reserve_for_reading(&site.path("app.log"));
        site.commit(&mut sink, &group).unwrap();
        // After a restart, events can come before the source has looked.
        site.run(&[group]).unwrap();
        assert_eq!(site.read("app.log"), "theirs\n");

        let own = site.sink().own_files();
        let names = site.files().into_keys().filter(|name| !own.contains(&site.path(name)));
        assert_eq!(Vec::from_iter(names), ["app.log", "app.log.1", "empty.log", "plain.log"]);
        assert!(own.contains(&site.path("web.log-20270102-085500.000.gz")));
        assert!(!own.contains(Path::new("/var/log/web.log")));
    }
}
