mod stream;

use std::collections::BTreeSet;
use std::io::Write;

use fishweir_connectors::aws::{Aws, Keys, Kinesis};
use fishweir_connectors::{Secret, StreamSource};
use fishweir_test_support::eventually;
use md5::{Digest, Md5};
use serde_json::json;

use crate::fixture::{Fixture, numbers};
use crate::recorder::Recorder;
use stream::{Shard, Stream, now_s};

fn settings(stream: &Stream) -> Kinesis {
    let mut aws = Aws::default();
    (aws.region, aws.endpoint) = (Some("eu-west-1".into()), Some(stream.server.url.clone()));
    aws.keys = Some(Keys::new("dummy", Secret::new("dummy").unwrap()));
    aws.environment = Some([("AWS_EC2_METADATA_DISABLED".into(), "true".into())].into());
    Kinesis::new(&aws, "logs")
}

fn source(stream: &Stream) -> StreamSource {
    settings(stream).source().unwrap()
}

fn ingest(fixture: &Fixture, source: StreamSource) -> Recorder {
    let recorder = Recorder::new();
    recorder.ingest(fixture, source).unwrap();
    recorder
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// Each text is under 124 bytes.
fn aggregated(texts: &[String]) -> Vec<u8> {
    let mut message = b"\x0a\x05inner".to_vec();
    for text in texts {
        message.extend(
            [0x1a, text.len() as u8 + 4, 0x08, 0, 0x1a, text.len() as u8].iter().chain(text.as_bytes()),
        );
    }
    [&[0xf3, 0x89, 0x9a, 0xc2], &message[..], &Md5::digest(&message)[..]].concat()
}

#[test]
fn parents_are_read_before_their_children_through_a_split_and_a_merge_and_nothing_twice() {
    let (stream, fixture) = (Stream::new(&[&[], &[0], &[0], &[1, 2]]), Fixture::new());
    for (shard, texts) in [0..3, 3..4, 4..9, 9..11].into_iter().enumerate() {
        stream.state().put(shard, numbers(texts));
    }
    let mut texts = ingest(&fixture, source(&stream)).texts();
    texts[3..9].sort();
    assert_eq!(texts, numbers(0..11));
    stream.state().put(3, numbers(11..12));
    assert_eq!(ingest(&fixture, source(&stream)).texts(), numbers(11..12));
    assert_eq!(stream.calls("GetShardIterator").len(), 5);
}

#[test]
fn a_split_is_followed_while_it_runs() {
    let (stream, recorder, fixture) = (Stream::new(&[&[]]), Recorder::new(), Fixture::new());
    stream.state().put(0, ["parent"]);
    let pipeline = recorder.follow(&fixture, source(&stream));
    eventually(|| recorder.texts().len() == 1);
    stream.state().put(0, ["last of the parent"]);
    stream.state().shards.push(Shard { parents: vec![0], ..Shard::default() });
    stream.state().put(1, ["child"]);
    eventually(|| recorder.texts().len() == 3);
    pipeline.shutdown().unwrap();
    assert_eq!(recorder.texts(), ["parent", "last of the parent", "child"]);
}

#[test]
fn throttling_empty_replies_and_expired_iterators_lose_nothing_and_hold_up_no_other_shard() {
    let stream = Stream::new(&[&[], &[]]);
    stream.state().put(0, numbers(1..4));
    stream.state().put(1, numbers(0..1));
    let throttled = "ProvisionedThroughputExceededException";
    stream.state().failures = [throttled, throttled, "", "ExpiredIteratorException"].into();
    let mut settings = settings(&stream);
    settings.readers = 1;
    let recorder = ingest(&Fixture::new(), settings.source().unwrap());
    assert_eq!((recorder.texts(), recorder.notices()), (numbers(0..4), Vec::new()));
    assert_eq!(stream.calls("GetShardIterator").len(), 3);
}

#[test]
fn many_shards_are_read_by_a_few_threads() {
    let stream = Stream::new(&[&[][..]; 200]);
    (0..200).for_each(|shard| stream.state().put(shard, [shard.to_string()]));
    let recorder = ingest(&Fixture::new(), source(&stream));
    assert_eq!(BTreeSet::from_iter(recorder.texts()), BTreeSet::from_iter(numbers(0..200)));
    assert_eq!((recorder.texts().len(), BTreeSet::from_iter(recorder.each(|it| it.id())).len()), (200, 200));
}

#[test]
fn a_restart_inside_an_aggregated_record_goes_on_from_the_next_event_with_the_same_ids() {
    let (stream, fixture, texts) = (Stream::new(&[&[]]), Fixture::new(), numbers(0..40_001));
    stream.state().put(0, [aggregated(&texts[..40_000]), texts[40_000].clone().into_bytes()]);
    let recorder = Recorder::down_after(1);
    let pipeline = recorder.follow(&fixture, source(&stream));
    eventually(|| pipeline.status().committed.events > 0 && !recorder.notices().is_empty());
    let _ = pipeline.shutdown();
    assert!(recorder.texts().len() < 40_000);
    recorder.recover();
    recorder.ingest(&fixture, source(&stream)).unwrap();
    assert!(recorder.texts() == texts);
    assert_eq!(stream.calls("GetShardIterator")[1]["ShardIteratorType"], "AT_SEQUENCE_NUMBER");
    assert!(ingest(&Fixture::new(), source(&stream)).each(|it| it.id()) == recorder.each(|it| it.id()));
    assert_eq!(
        recorder.each(|it| it.field("partition_key").unwrap().text().into_owned())[39_999..],
        ["inner", "outer"]
    );
}

#[test]
fn cloudwatch_logs_payloads_and_other_gzip_are_unpacked_and_damaged_gzip_is_kept() {
    let logs = |kind: &str| {
        let events = json!([
            { "id": "1", "timestamp": 1_700_000_000_123_i64, "message": "a \"quoted\" line\n" },
            { "id": "2", "timestamp": 1_700_000_001_000_i64, "message": "another" },
        ]);
        let payload = json!({ "messageType": kind, "owner": "123", "logGroup": "/app", "logStream": "web1", "logEvents": events });
        gzip(&payload.to_string())
    };
    let (stream, damaged) = (Stream::new(&[&[]]), gzip("cut short")[..14].to_vec());
    stream
        .state()
        .put(0, [logs("CONTROL_MESSAGE"), logs("DATA_MESSAGE"), gzip("{\"plain\":1}"), damaged.clone()]);
    let recorder = ingest(&Fixture::new(), source(&stream));
    let shown = recorder.each(|it| {
        let stream = it.field("log_stream").map(|it| it.text()).unwrap_or_default();
        format!("{} {} {stream} {}", it.time(), it.metadata().source, it.text())
    });
    assert_eq!(
        shown[..2],
        ["2023-11-14T22:13:20.123Z /app web1 a \"quoted\" line", "2023-11-14T22:13:21Z /app web1 another"]
    );
    assert!(shown[2].ends_with(" kinesis:logs  {\"plain\":1}"), "{}", shown[2]);
    assert_eq!(recorder.each(|it| it.bytes().to_vec())[3..], [damaged]);
    assert!(recorder.notices()[0].contains("cannot be decompressed, so it is kept as it is"));
}

#[test]
fn latest_is_the_time_of_the_first_run_so_nothing_between_runs_is_passed_over() {
    let (stream, fixture) = (Stream::new(&[&[]]), Fixture::new());
    stream.state().put(0, ["old"]);
    let mut settings = settings(&stream);
    settings.starts_at_latest = true;
    assert_eq!(ingest(&fixture, settings.source().unwrap()).texts(), [""; 0]);
    stream.state().shards[0].records.push((now_s(), b"between".into()));
    assert_eq!(ingest(&fixture, source(&stream)).texts(), ["between"]);
    let iterators = stream.calls("GetShardIterator");
    assert!(iterators[0] == iterators[1] && iterators[0]["ShardIteratorType"] == "AT_TIMESTAMP");
}

#[test]
fn what_aged_out_unread_is_reported_once_and_expired_shards_are_forgotten() {
    let (stream, fixture, recorder) = (Stream::new(&[&[], &[0]]), Fixture::new(), Recorder::new());
    stream.state().shards[0].records = vec![(now_s() - 7200.0, b"old".into()); 20];
    let pipeline = recorder.follow(&fixture, source(&stream));
    eventually(|| !recorder.texts().is_empty());
    pipeline.shutdown().unwrap();

    stream.state().shards[0].has_expired = true;
    stream.state().retention_hours = 1;
    stream.state().put(1, ["new"]);
    let recorder = ingest(&fixture, source(&stream));
    let [expired, aged] = &recorder.notices()[..] else { panic!("{:?}", recorder.notices()) };
    assert!(expired.starts_with("lost: a gap in shardId-000000000000: the shard has expired"), "{expired}");
    assert!(aged.starts_with("lost: a gap in shardId-000000000001: whatever arrived from"), "{aged}");
    assert_eq!(
        (recorder.texts(), ingest(&fixture, source(&stream)).notices()),
        (vec!["new".to_owned()], Vec::new())
    );
}

#[test]
fn wrong_credentials_and_a_missing_stream_are_each_one_clear_error() {
    for (code, calls) in [("UnrecognizedClientException", 2), ("ResourceNotFoundException", 1)] {
        let stream = Stream::new(&[&[]]);
        stream.state().refusal = Some(code);
        let error = Recorder::new().ingest(&Fixture::new(), source(&stream)).unwrap_err().to_string();
        assert!(error.ends_with(&format!("HTTP 400: {code}: refused")), "{error}");
        assert_eq!(stream.server.requests().len(), calls);
    }
}

#[test]
fn an_arn_goes_with_every_call() {
    let (stream, arn) = (Stream::new(&[&[]]), "arn:aws:kinesis:us-east-2:123456789012:stream/logs");
    let mut settings = settings(&stream);
    (settings.stream, settings.aws.region) = (arn.into(), None);
    ingest(&Fixture::new(), settings.source().unwrap());
    let requests = stream.server.requests();
    assert_eq!(requests.len(), 4);
    assert!(
        requests
            .iter()
            .all(|it| it.json()["StreamARN"] == arn && it.header("authorization").contains("/us-east-2/"))
    );
}

#[test]
fn a_record_that_was_sent_again_to_the_right_shard_comes_once_with_the_filter() {
    // The two shards have half of the hash keys each.
    let stream = Stream::new(&[&[], &[]]);
    for shard in 0..2 {
        stream.state().put(shard, [aggregated(&numbers(0..2)), b"plain".to_vec()]);
    }
    for (filters_hash_range, expected) in [(false, "0 0 1 1 plain plain"), (true, "0 1 plain plain")] {
        let mut settings = settings(&stream);
        settings.filters_hash_range = filters_hash_range;
        let mut texts = ingest(&Fixture::new(), settings.source().unwrap()).texts();
        texts.sort();
        assert_eq!(texts.join(" "), expected);
    }
}
