//! The forwarder protocol, without sockets.

use fishweir_event::{Decoding, EventStart, Multiline};
use fishweir_receivers::Protocol;
use fishweir_receivers::offline::Outcome;
use proptest::prelude::*;

use crate::harness::{described, fields, labels, offline, seeded, texts, token};
use crate::s2s::*;

fn receive(parts: &[Vec<u8>], ends: bool) -> Outcome {
    offline(Protocol::Forwarder, &[], Decoding::default()).stream([&parts.concat()[..]], ends)
}

#[test]
fn chunks_are_joined_per_channel_and_acknowledged_only_when_their_last_line_is_whole() {
    let mut parts = vec![handshake(), channel(1, "/a", &[]), channel(2, "/b", &[])];
    parts.push(record(1, CHUNK, 2, &[], b"2026-03-03T08:00:00Z one\ncaf\xc3"));
    parts.push(record(2, CHUNK, 3, &[key("_MetaData:Index", "ops")], "other\n"));
    assert_eq!(acks(&receive(&parts, false).reply), [3]);

    parts.push(record(1, CHUNK, 4, &[], b"\xa9\nlast"));
    assert_eq!(acks(&receive(&parts, false).reply), [3, 2]);

    parts.push(record(1, DONE, 5, &[], ""));
    let outcome = receive(&parts, false);
    assert_eq!(acks(&outcome.reply), [3, 2, 5, 4]);
    let seen: Vec<_> = outcome
        .batch
        .events()
        .map(|e| format!("{} {} {}", &e.time().to_string()[11..], labels(e), e.text()))
        .collect();
    let expected = [
        "08:00:00Z web1 /a app main 2026-03-03T08:00:00Z one",
        "11:00:00Z web1 /b app ops other",
        "08:00:00Z web1 /a app main café",
        "08:00:00Z web1 /a app main last",
    ];
    assert_eq!(seen, expected);
}

#[test]
fn multi_line_settings_apply_across_chunks() {
    let decoding = Decoding { multiline: Some(Multiline::new(EventStart::Indent)), ..Decoding::default() };
    let bytes = [
        handshake(),
        channel(1, "/a", &[]),
        record(1, CHUNK, 2, &[], "boom\n at a\n"),
        record(1, CHUNK, 3, &[], " at b\nnext\n"),
    ];
    let outcome = offline(Protocol::Forwarder, &[], decoding).stream([&bytes.concat()[..]], false);
    assert_eq!(
        (texts(&outcome.batch), acks(&outcome.reply)),
        (vec!["boom\n at a\n at b".to_owned()], vec![2])
    );
}

#[test]
fn a_whole_event_keeps_its_lines_time_and_fields() {
    let members = [
        [vec![0x42, 0], number(246_913)].concat(),
        vec![0x42, 4, 0xea, 0x0f],
        vec![0x4a, 46, 48],
        vec![0x11, 0, 0, 5],
        [vec![0x1b], string("json"), vec![6, 4]].concat(),
        [vec![0x07], string("tag"), string("x")].concat(),
        [vec![0x03], string("tag"), vec![9]].concat(),
    ];
    let clone = b"\xf8\x01\x02\x0bsource::/c\0\0\0\0".to_vec();
    let outcome = receive(
        &[handshake(), channel(1, "/a", &["csv"]), clone, record(2, WHOLE, 2, &members, "a\"\"bc\n\\\"hi")],
        false,
    );
    let event = outcome.batch.events().next().unwrap();
    assert_eq!(
        (event.time().to_string(), labels(event)),
        ("2026-03-03T11:00:00.123456Z".into(), "web1 /c app main".into())
    );
    assert_eq!(fields(event), r#"csv=a"bc json="hi tag=["x","9"] timestamp=none"#);
    assert_eq!(outcome.batch.len(), 1);
}

#[test]
fn heartbeats_are_neither_stored_nor_acknowledged() {
    let heartbeat = record(1, 0x20d, 0, &[key("MetaData:Sourcetype", "sourcetype::fwd-hb")], "HB");
    let outcome =
        receive(&[handshake(), b"\xff\x03UTC\xfe\x01\x01\x01\x01\x01\x00".to_vec(), heartbeat], true);
    assert_eq!((outcome.batch.len(), acks(&outcome.reply), outcome.violation), (0, vec![], None));
}

#[test]
fn what_is_unknown_ends_the_connection_unacknowledged() {
    let unknown = [
        vec![0xf0, 1],
        record(1, WHOLE | 0x8000, 3, &[], "x"),
        record(1, WHOLE, 3, &[[vec![0x2b], string("n"), vec![1]].concat()], "x"),
        record(9, WHOLE, 3, &[], "x"),
        [vec![0xfd, 1], record(1, WHOLE, 3, &[], "x")].concat(),
        [vec![0xff], number(1 << 30)].concat(),
    ];
    for bad in unknown {
        let outcome = receive(
            &[
                handshake(),
                channel(1, "/a", &[]),
                record(1, WHOLE, 2, &[], "kept"),
                bad,
                record(1, WHOLE, 4, &[], "late"),
            ],
            true,
        );
        assert!(outcome.violation.is_some());
        assert_eq!((texts(&outcome.batch), acks(&outcome.reply)), (vec!["kept".to_owned()], vec![2]));
    }
    assert!(receive(&[b"GET / HTTP/1.1\r\n".to_vec()], true).violation.is_some());
}

#[test]
fn versions_2_and_3_arrive_plain_or_compressed() {
    let first = [
        ("_raw", "one\ntw"),
        ("_time", "1772535600"),
        ("MetaData:Host", "host::$decideOnStartup"),
        ("_meta", r#"team::"web ops""#),
    ];
    let second = [
        ("_raw", "o"),
        ("MetaData:Host", "host::$decideOnStartup"),
        ("_done", "_done"),
        ("__s2s_eventId", "9"),
    ];
    for encode in [message, compressed_message] {
        let old = receive(&[greeting("v2"), encode(&first), encode(&second)], false);
        assert_eq!((texts(&old.batch), &old.reply), (vec!["one".into(), "two".into()], &vec![]));
        let event = old.batch.events().next().unwrap();
        assert_eq!(
            (labels(event), event.field("team").unwrap().text()),
            ("greeter s2s s2s main".into(), "web ops".into())
        );

        let newer = receive(
            &[greeting("v3"), encode(&[("__s2s_capabilities", "ack=1")]), encode(&first), encode(&second)],
            false,
        );
        assert_eq!((described(&newer.batch), acks(&newer.reply)), (described(&old.batch), vec![9]));
    }
}

#[test]
fn a_required_token_comes_before_any_data() {
    let attempt = |offered: &[(&str, &str)]| {
        let start = [greeting("v3"), message(&[("__s2s_capabilities", "ack=1")]), message(offered)].concat();
        let bytes = [start, channel(1, "/a", &[]), record(1, WHOLE, 2, &[], "x")].concat();
        offline(Protocol::Forwarder, &[token("shop")], Decoding::default())
            .stream([&bytes[..]], true)
            .batch
            .len()
    };
    assert_eq!(
        [
            attempt(&[("__s2s_token", "shop")]),
            attempt(&[("__s2s_token", "sho")]),
            attempt(&[("_raw", "x\n")])
        ],
        [1, 0, 0]
    );
}

#[test]
fn a_stream_that_inflates_a_thousandfold_arrives_whole() {
    let records: Vec<_> = (0..60)
        .flat_map(|id| record(1, CHUNK, id + 2, &[], format!("{}\n", "x".repeat(99)).repeat(640)))
        .collect();
    let outcome = receive(&[handshake(), compressed(&[channel(1, "/a", &[]), records].concat())], false);
    assert_eq!((outcome.batch.len(), acks(&outcome.reply)), (60 * 640, (2..62).collect()));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn lines_do_not_depend_on_chunks_reads_or_compression(
        text in "([a-zé]{1,40}\r?\n){1,20}",
        chunk_bytes in 8..90_usize,
        read_bytes in 1..300_usize,
        is_compressed: bool,
    ) {
        let chunks = text.as_bytes().chunks(chunk_bytes).flat_map(|chunk| record(1, CHUNK, 2, &[], chunk));
        let records: Vec<_> = channel(1, "/a", &[]).into_iter().chain(chunks).collect();
        let bytes = [handshake(), if is_compressed { compressed(&records) } else { records }].concat();
        let outcome = offline(Protocol::Forwarder, &[], Decoding::default()).stream(bytes.chunks(read_bytes), false);
        prop_assert_eq!(texts(&outcome.batch), text.lines().collect::<Vec<_>>());
        prop_assert_eq!(acks(&outcome.reply).len(), text.len().div_ceil(chunk_bytes));
    }
}
