use std::collections::BTreeSet;
use std::io::Write;
use std::time::Duration;

use fishweir_connectors::pulsar::Subscription;
use fishweir_connectors::{Secret, Tls};
use fishweir_test_support::eventually;
use fishweir_test_support::pulsar::{Broker, batch, single};
use pulsar::Payload;
use pulsar::message::proto::{CompressionType, KeyValue, MessageMetadata};

use crate::fixture::{Fixture, numbers};
use crate::recorder::Recorder;

fn compressed(mut payload: Payload, kind: CompressionType, compress: impl Fn(&[u8]) -> Vec<u8>) -> Payload {
    payload.metadata.set_compression(kind);
    payload.metadata.uncompressed_size = Some(payload.data.len() as u32);
    Payload { data: compress(&payload.data), ..payload }
}

fn holding(texts: &[String]) -> Broker {
    Broker::start(vec![texts.iter().map(single).collect()], None)
}

fn subscription(broker: &Broker) -> Subscription {
    let mut subscription = Subscription::new(format!("127.0.0.1:{}", broker.port), "logs");
    subscription.lull = Duration::from_hours(1);
    subscription
}

fn ingest(subscription: &Subscription) -> Recorder {
    let recorder = Recorder::new();
    recorder.ingest(&Fixture::new(), subscription.source().unwrap()).unwrap();
    recorder
}

#[test]
fn every_partition_is_read_from_its_start_once_and_far_past_the_first_permits() {
    let texts = numbers(0..30_002);
    let partitions = vec![
        texts[2..].chunks(500).map(batch).collect(),
        Vec::new(),
        texts[..2].iter().map(single).collect(),
    ];
    let broker = Broker::start(partitions, None);
    let recorder = ingest(&subscription(&broker));
    assert_eq!(BTreeSet::from_iter(recorder.texts()), BTreeSet::from_iter(texts));
    assert_eq!(
        (recorder.texts().len(), BTreeSet::from_iter(recorder.each(|it| it.id())).len()),
        (30_002, 30_002)
    );
    assert!(
        broker.state().received.iter().flat_map(|it| &it.subscribe).all(|it| it.initial_position == Some(1))
    );
    assert_eq!(broker.state().acknowledged.len(), 62);
    assert_eq!(ingest(&subscription(&broker)).texts().len(), 0);
}

#[test]
fn properties_and_keys_become_fields_and_the_time_comes_from_the_text_or_the_message() {
    let mut keyed = single("plain\r\n");
    keyed.metadata.partition_key = Some("web1".into());
    let mut bare = single("");
    bare.metadata.properties.push(KeyValue { key: "kind".into(), value: "a \"b\"".into() });
    bare.metadata.event_time = Some(1_600_000_000_000);
    let broker =
        Broker::start(vec![vec![keyed, bare, single(""), single("2026-03-04T05:06:07Z dated")]], None);
    let shown = ingest(&subscription(&broker)).each(|it| {
        let fields = ["partition_key", "kind"].map(|name| it.field(name).map_or("-".into(), |it| it.text()));
        format!("{} {} {} {}", it.time(), it.metadata().source, fields.join(" "), it.text())
    });
    let expected = [
        "2023-11-14T22:13:20Z pulsar:public/default/logs web1 - plain",
        r#"2020-09-13T12:26:40Z pulsar:public/default/logs - a "b" {"kind":"a \"b\""}"#,
        "2026-03-04T05:06:07Z pulsar:public/default/logs - - 2026-03-04T05:06:07Z dated",
    ];
    assert_eq!((shown, broker.state().acknowledged.len()), (expected.map(String::from).to_vec(), 4));
}

#[test]
fn each_compression_is_read_as_each_client_writes_it() {
    let texts = numbers(0..5000);
    let unended_zlib = |plain: &[u8]| {
        let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(plain).and_then(|()| encoder.flush()).unwrap();
        encoder.get_ref().clone()
    };
    let snappy_stream = |plain: &[u8]| {
        let mut encoder = snap::write::FrameEncoder::new(Vec::new());
        encoder.write_all(plain).unwrap();
        encoder.into_inner().unwrap()
    };
    let part = |at: usize| batch(&texts[at * 1000..][..1000]);
    let entries = vec![
        compressed(part(0), CompressionType::Lz4, |it| lz4::block::compress(it, None, false).unwrap()),
        compressed(part(1), CompressionType::Zlib, unended_zlib),
        compressed(part(2), CompressionType::Zstd, |it| zstd::bulk::compress(it, 1).unwrap()),
        compressed(part(3), CompressionType::Snappy, |it| {
            snap::raw::Encoder::new().compress_vec(it).unwrap()
        }),
        compressed(part(4), CompressionType::Snappy, snappy_stream),
    ];
    assert_eq!(ingest(&subscription(&Broker::start(vec![entries], None))).texts(), texts);
}

#[test]
fn chunks_are_joined_though_they_repeat_and_other_messages_come_between() {
    let text = numbers(0..2000).join(" ");
    let whole = compressed(single(&text), CompressionType::Zstd, |it| zstd::bulk::compress(it, 1).unwrap());
    let chunk = |at: usize| {
        let (uuid, chunk_id, num_chunks_from_msg) = (Some("a".into()), Some(at as i32), Some(3));
        let metadata = MessageMetadata { uuid, chunk_id, num_chunks_from_msg, ..whole.metadata.clone() };
        Payload { metadata, data: whole.data.chunks(whole.data.len().div_ceil(3)).nth(at).unwrap().to_vec() }
    };
    let broker = Broker::start(vec![vec![chunk(0), chunk(1), single("between"), chunk(1), chunk(2)]], None);
    assert_eq!(ingest(&subscription(&broker)).texts(), ["between", &text]);
    assert_eq!(broker.state().acknowledged.len(), 5);
}

#[test]
fn a_message_that_cannot_be_read_is_reported_and_left_in_the_backlog() {
    let damaged = compressed(single("secret"), CompressionType::Zstd, |_| b"secret".to_vec());
    let broker =
        Broker::start(vec![vec![single("before"), damaged, single("bit rot"), single("after")]], None);
    broker.state().partitions[0][2].corrupt();
    let recorder = ingest(&subscription(&broker));
    assert_eq!(recorder.texts(), ["before", "after"]);
    let [notice] = &recorder.notices()[..] else { panic!("{:?}", recorder.notices()) };
    assert!(
        notice.starts_with("error: message 7:1 of persistent://public/default/logs cannot be read"),
        "{notice}"
    );
    assert_eq!(broker.state().acknowledged, [(0, 0), (0, 3)].into());
}

#[test]
fn nothing_is_acknowledged_before_it_is_delivered_so_a_restart_in_mid_run_loses_nothing() {
    let (broker, recorder, fixture) = (holding(&numbers(0..1)), Recorder::down_after(1), Fixture::new());
    let pipeline = recorder.follow(&fixture, subscription(&broker).source().unwrap());
    eventually(|| broker.state().acknowledged.len() == 1);
    broker.state().publish(0, numbers(1..5).iter().map(single));
    eventually(|| recorder.notices().iter().any(|it| it.contains("down")));
    let _ = pipeline.shutdown();
    assert_eq!((recorder.texts(), broker.state().acknowledged.len()), (numbers(0..1), 1));
    assert_eq!(ingest(&subscription(&broker)).texts(), numbers(1..5));
}

#[test]
fn reading_goes_on_after_throttling_an_unload_and_a_lost_connection_with_the_same_ids() {
    let (broker, recorder, fixture) = (holding(&numbers(0..1)), Recorder::new(), Fixture::new());
    broker.state().throttled = 2;
    let pipeline = recorder.follow(&fixture, subscription(&broker).source().unwrap());
    for round in 1..=3 {
        eventually(|| broker.state().acknowledged.len() == round);
        let mut state = broker.state();
        *if round == 1 { &mut state.unloads } else { &mut state.restarts } += 1;
        if round < 3 {
            state.publish(0, [single(round.to_string())]);
        }
    }
    pipeline.shutdown().unwrap();
    assert_eq!(recorder.texts(), numbers(0..3));
    broker.state().acknowledged.clear();
    assert_eq!(ingest(&subscription(&broker)).each(|it| it.id()), recorder.each(|it| it.id()));
}

#[test]
fn a_run_to_the_end_does_not_wait_for_ever_for_a_message_that_another_consumer_has() {
    let broker = holding(&numbers(0..3));
    broker.state().acknowledged.insert((0, 2));
    let mut subscription = subscription(&broker);
    subscription.lull = Duration::from_secs(1);
    assert_eq!(ingest(&subscription).texts(), numbers(0..2));
}

#[test]
fn a_lookup_follows_a_redirect_and_goes_through_a_proxy() {
    let (front, owner) = (holding(&[]), holding(&numbers(0..2)));
    front.state().redirect = Some(owner.port);
    assert_eq!(ingest(&subscription(&front)).texts(), numbers(0..2));
    assert!(owner.state().received.iter().flat_map(|it| &it.lookup_topic).all(|it| it.authoritative()));

    let proxy = holding(&numbers(0..2));
    proxy.state().is_proxy = true;
    assert_eq!(ingest(&subscription(&proxy)).texts(), numbers(0..2));
    let behind = proxy
        .state()
        .received
        .iter()
        .flat_map(|it| it.connect.clone()?.proxy_to_broker_url)
        .collect::<Vec<_>>();
    assert_eq!(behind, ["127.0.0.1:1"]);
}

#[test]
fn tls_and_a_token_are_used_and_a_wrong_token_is_one_clear_error() {
    let (fixture, identity) =
        (Fixture::new(), rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    let pem = Some(fixture.0.path().join("identity.pem"));
    std::fs::write(pem.as_ref().unwrap(), identity.cert.pem() + &identity.signing_key.serialize_pem())
        .unwrap();
    let tls = Tls { cert: pem.clone(), key: None, ca: pem, ..Tls::default() };
    let broker = Broker::start(vec![vec![single("safe")]], Some(tls.server().unwrap()));
    broker.state().token = Some("open-sesame");
    let mut subscription = subscription(&broker);
    (subscription.tls, subscription.token) = (Some(tls), Secret::new("shut-sesame").ok());

    let recorder = Recorder::new();
    let error = recorder.ingest(&fixture, subscription.source().unwrap()).unwrap_err().to_string();
    assert!(error.ends_with("the broker says AuthenticationError: bad ..."), "{error}");
    assert_eq!(broker.state().received.len(), 1);
    subscription.token = Secret::new("open-sesame").ok();
    assert_eq!(ingest(&subscription).texts(), ["safe"]);
}
