//! The S3 destination: its objects, their names, and that each event is in one.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fishweir_connectors::aws::{S3, S3Sink};
use fishweir_connectors::jobs::Scheduled;
use fishweir_engine::{Builder, Push};
use fishweir_event::{Batch, Entry, Event, FaultKind, Flags, Metadata, Sink, Timestamp};
use fishweir_files::Compression;
use fishweir_test_support::eventually;
use fishweir_test_support::http::{Request, Response, Server};
use fishweir_testkit::Collector;
use percent_encoding::percent_decode_str;

use super::bucket::{Bucket, gzip};
use super::{aws, xml_error};
use crate::fixture::{Fixture, awkward, batch, describe, numbered, numbers};

struct Archive {
    server: Server,
    bucket: Bucket,
    objects: Arc<Mutex<BTreeMap<String, Vec<u8>>>>,
}

impl Archive {
    /// `interfere` sees the number of each upload after the object is stored, and may replace the reply.
    fn new(interfere: impl Fn(usize, &Request) -> Option<Response> + Send + Sync + 'static) -> Self {
        let (bucket, objects) = (Bucket::default(), Arc::<Mutex<BTreeMap<_, _>>>::default());
        let (served, kept, uploads) = (bucket.clone(), objects.clone(), AtomicUsize::new(0));
        let server = Server::start(move |request| {
            if request.method != "PUT" {
                return served.answer(request);
            }
            let key = percent_decode_str(&request.path()["/logs/".len()..]).decode_utf8().unwrap();
            served.put(&key, request.body.clone());
            let is_new = kept.lock().unwrap().insert(key.into_owned(), request.body.clone()).is_none();
            interfere(uploads.fetch_add(1, SeqCst), request).unwrap_or_else(|| match is_new {
                false if request.header("if-none-match") == "*" => xml_error(412, "PreconditionFailed"),
                _ => Response::new(200, ""),
            })
        });
        Self { server, bucket, objects }
    }

    fn sink(&self, prefix: &str) -> S3Sink {
        S3Sink::new(&aws(&self.server), "logs", prefix).unwrap()
    }

    fn keys(&self) -> Vec<String> {
        self.objects.lock().unwrap().keys().cloned().collect()
    }

    /// The messages of all objects, which are numbers, in order. Only the first gzip member is read.
    fn numbers(&self) -> Vec<String> {
        let mut found = Vec::new();
        for (key, body) in self.objects.lock().unwrap().iter() {
            let text = match key.ends_with(".gz") {
                true => std::io::read_to_string(flate2::read::GzDecoder::new(&body[..])).unwrap(),
                false => String::from_utf8(zstd::decode_all(&body[..]).unwrap()).unwrap(),
            };
            let events = text.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
            found.extend(events.map(|event| event["message"].as_str().unwrap().to_owned()));
        }
        found.sort_by_key(|text| text.parse::<u64>().unwrap());
        found
    }
}

/// Starts a pipeline that does not end by itself, and gives it `batches`.
fn follow(
    builder: Builder,
    sink: S3Sink,
    batches: &[Batch],
) -> (fishweir_engine::Pipeline, fishweir_engine::Pusher) {
    let (source, pusher) = Push::new(Metadata::default());
    let pipeline = builder.source(source).sink(sink).spawn().unwrap();
    for batch in batches {
        pusher.send_batch(batch, None).unwrap();
        pusher.flush().unwrap();
    }
    (pipeline, pusher)
}

#[test]
fn the_source_reads_back_the_same_events() {
    for compression in [Compression::Gzip, Compression::Zstd] {
        let (archive, mut odd, kept) = (Archive::new(|_, _| None), awkward(), Collector::new());
        let span = odd.append_line(b"caf\xe9 \0");
        odd.push_entry(Entry::new(span, Timestamp::from_nanos(-1), 8, Flags::SPLIT | Flags::UNTERMINATED));
        let (batches, sent) = ([odd, batch(9, numbers(0..5000))], Collector::new());
        let builder = Fixture::new();
        let (pipeline, _pusher) =
            follow(builder.builder().sink(sent.clone()), archive.sink("a").compress(compression), &batches);
        eventually(|| sent.events().len() == 5002);
        pipeline.shutdown().unwrap();
        builder.send(&[], archive.sink("a").compress(compression)).unwrap();
        archive.bucket.put("b.fishweir.json.gz", gzip("{\"message\":\"no event\"}\n"));

        let source = Scheduled::new("job", S3::listing(&aws(&archive.server), "logs", "").unwrap());
        Fixture::new().builder().source(source).sink(kept.clone()).run_to_end().unwrap();
        let whole = |it: Event<'_>| {
            format!("{} {} {:?} {:?} {:?}", it.id(), describe(it), it.bytes(), it.flags(), it.field("status"))
        };
        let (strays, back): (Vec<_>, Vec<_>) =
            kept.events().into_iter().partition(|it| it.metadata().host == "logs");
        let [mut back, mut sent] =
            [back, sent.events()].map(|all| all.iter().map(|it| whole(it.as_event())).collect::<Vec<_>>());
        back.sort();
        sent.sort();
        assert!(back == sent, "{:?}", back.iter().zip(&sent).find(|(a, b)| a != b));
        assert!(strays.iter().map(|it| it.flags()).eq([Flags::UNPARSED]));
    }
}

#[test]
fn a_value_stays_in_its_segment_and_no_key_is_too_long() {
    let (archive, long) = (Archive::new(|_, _| None), "é".repeat(900));
    let values = ["a", "../b", "..", " ..", "", "c?d#e\n", "a", &long, &format!("{long}x")];
    let sink = archive.sink("in/{message}/{time:%Y/%m}/{message}{message}/{user}/");
    Fixture::new().send(&[batch(0, values)], sink).unwrap();
    let keys = archive.keys();
    assert!(keys.iter().all(|key| key.len() <= 1024 && key.split('/').count() == 7), "{keys:?}");
    let segments: Vec<_> = keys.iter().map(|key| key.split('/').nth(1).unwrap()).collect();
    assert_eq!(segments[..6], [" %2E%2E", "%2E.%2Fb", "%2E.", "_empty", "a", "c?d#e%0A"]);
    assert!(segments.len() == 8 && segments[6] != segments[7]);
    assert!(keys[4].starts_with("in/a/2023/11/aa/_missing/"));
    for prefix in ["a//b", "/a", "{host}/../b", "{host", &"{host}/".repeat(13), &"a".repeat(257)] {
        assert_eq!(
            S3Sink::new(&aws(&archive.server), "logs", prefix).err().unwrap().kind(),
            FaultKind::Config
        );
    }
}

#[test]
fn objects_roll_by_size_and_by_time_and_may_be_larger_than_the_memory_limit() {
    let (archive, fixture, hour) = (Archive::new(|_, _| None), Fixture::new(), Duration::from_hours(1));
    // Each batch gives about 200 KB of JSON.
    let sink = archive.sink("").roll_bytes(4 << 20).roll_every(hour);
    let (pipeline, _pusher) =
        follow(fixture.builder().memory_limit_bytes(1 << 20), sink, &numbered(30, 1000));
    eventually(|| pipeline.status().ledger.totals().delivered > 0);
    let uploaded = archive.numbers().len();
    assert!(archive.keys().len() == 1 && (15_000..25_000).contains(&uploaded), "{uploaded}");
    assert_eq!(pipeline.status().ledger.totals().delivered, uploaded as u64);
    pipeline.shutdown().unwrap();

    let sink = archive.sink("").roll_every(Duration::from_millis(50));
    let (_pipeline, _pusher) = follow(fixture.builder(), sink, &[batch(30_000, ["30000"])]);
    eventually(|| archive.numbers().len() > 30_000);
    assert_eq!(archive.numbers(), numbers(0..30_001));
}

#[test]
fn lost_replies_and_refusals_repeat_nothing() {
    let archive = Archive::new(|upload, request| match upload % 5 {
        0 => Some(Response::hang_up()),
        2 => Some(xml_error(409, "ConditionalRequestConflict")),
        3 if request.header("if-none-match") == "*" => Some(xml_error(501, "NotImplemented")),
        _ => None,
    });
    Fixture::new().send(&numbered(8, 100), archive.sink("{host}").roll_bytes(30_000)).unwrap();
    assert_eq!((archive.keys().len(), archive.numbers()), (4, numbers(0..800)));
}

#[test]
fn a_roll_that_was_cut_short_is_made_again_under_the_same_names_whatever_the_settings() {
    let archive = Archive::new(|upload, _| (upload == 0).then(|| xml_error(403, "AccessDenied")));
    let (fixture, batches) = (Fixture::new(), numbered(6, 100));
    let (source, pusher) = Push::new(Metadata::default());
    let builder = fixture.builder().give_up_after(Duration::ZERO).source(source);
    let pipeline = builder.sink(archive.sink("a")).spawn_to_end().unwrap();
    for batch in &batches[..3] {
        pusher.send_batch(batch, None).unwrap();
        pusher.flush().unwrap();
    }
    drop(pusher);
    let error = pipeline.wait().unwrap_err();
    assert!(error.to_string().contains("AccessDenied") && error.report().unwrap().queued == 300, "{error}");

    fixture.send(&batches[3..], archive.sink("a").roll_bytes(1).compress(Compression::Zstd)).unwrap();
    assert_eq!(archive.numbers(), numbers(0..600));
    assert_eq!(archive.keys().iter().filter(|key| key.ends_with(".zst")).count(), 3);
}

#[test]
fn a_missing_bucket_ends_the_destination_and_a_forbidden_listing_does_not() {
    let open = |status, code| {
        let server = Server::script([xml_error(status, code)]);
        S3Sink::new(&aws(&server), "logs", "").unwrap().open(None).map(drop).map_err(|fault| fault.kind())
    };
    assert_eq!(open(404, "NoSuchBucket"), Err(FaultKind::Fatal));
    assert_eq!(open(403, "InvalidAccessKeyId"), Err(FaultKind::Fatal));
    assert_eq!(open(403, "AccessDenied"), Ok(()));
}

#[test]
fn the_mark_and_the_names_are_stable() {
    let archive = Archive::new(|_, _| None);
    let mut sink = archive.sink("a");
    sink.open(Some(&[1, 7, 1])).and_then(|_| sink.write(&awkward())).unwrap();
    assert_eq!(sink.flush().unwrap().mark, [1, 8, 0]);
    assert_eq!(archive.keys(), ["a/19700101T000000Z-2d1d282e85e4fa12f898ba6a919131cb.fishweir.json.zst"]);
    assert!(sink.open(Some(&[2, 7])).unwrap_err().to_string().contains("later version"));
}

#[test]
fn a_source_can_skip_what_its_own_pipeline_writes() {
    let archive = Archive::new(|_, _| None);
    for (number, prefix) in (0..).zip(["a", "a/old", "b/{host}"]) {
        Fixture::new().send(&[batch(number, [prefix])], archive.sink(prefix)).unwrap();
    }
    archive.bucket.put("a/app.log.gz", gzip("plain\n"));
    let objects = S3::listing(&aws(&archive.server), "logs", "").unwrap().skip_written("other", "a/old");
    let (objects, kept) =
        (objects.skip_written("logs", "a/").skip_written("logs", "b/{host}"), Collector::new());
    Fixture::new().builder().source(Scheduled::new("job", objects)).sink(kept.clone()).run_to_end().unwrap();
    let mut texts: Vec<_> = kept.events().iter().map(|it| it.as_event().text().to_string()).collect();
    texts.sort();
    assert_eq!(texts, ["a/old", "plain"]);
}
