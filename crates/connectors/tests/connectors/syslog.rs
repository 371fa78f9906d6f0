//! The syslog destination's messages, and what it loses when a server goes.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::thread;
use std::time::Duration;

use fishweir_connectors::syslog::{Framing, Part, SyslogSink};
use fishweir_connectors::{Endpoint, Tls};
use fishweir_event::{Batch, FaultKind, FieldEntry, Format, Sink};
use fishweir_receivers::{Protocol, Receiver};
use fishweir_testkit::Collector;

use crate::fixture::{Fixture, awkward, batch, numbered, numbers};

const HEADER: &str = "<14>1 2023-11-14T22:13:20.012345Z web1 app - - -";
const FORGED: &str = "<34>1 2026-01-01T00:00:00Z other su - - - forged";

fn listen() -> (TcpListener, SyslogSink) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let sink = SyslogSink::tcp(&Endpoint::new("127.0.0.1", listener.local_addr().unwrap().port())).unwrap();
    (listener, sink)
}

fn read_connection(listener: &TcpListener) -> String {
    std::io::read_to_string(listener.accept().unwrap().0).unwrap()
}

/// All that the sink writes for `batch`.
fn sent(batch: &Batch, configure: impl FnOnce(SyslogSink) -> SyslogSink) -> String {
    let (listener, sink) = listen();
    let (mut sink, server) = (configure(sink), thread::spawn(move || read_connection(&listener)));
    sink.write(batch).and_then(|()| sink.flush()).unwrap();
    server.join().unwrap()
}

fn counted(mut stream: &str) -> Vec<&str> {
    let mut messages = Vec::new();
    while let Some((count, rest)) = stream.split_once(' ') {
        let message;
        (message, stream) = rest.split_at(count.parse().unwrap());
        messages.push(message);
    }
    assert_eq!(stream, "");
    messages
}

fn with_fields(text: &str, fields: &[(&str, &str)]) -> Batch {
    let mut batch = batch(0, [text]);
    for (name, value) in fields {
        let (name, value) = (batch.append(name.as_bytes()), batch.append(value.as_bytes()));
        batch.push_field(FieldEntry { name, value, is_json: false });
    }
    batch
}

#[test]
fn no_text_or_value_makes_a_second_message_or_leaves_its_place() {
    let events = batch(0, [&format!("a\n{FORGED}\r\0"), FORGED, ""]);
    assert_eq!(
        counted(&sent(&events, |sink| sink)),
        [&format!("{HEADER} a\n{FORGED}\r\0"), &format!("{HEADER} {FORGED}"), HEADER]
    );
    assert_eq!(
        sent(&events, |sink| sink.framing(Framing::Lines)),
        format!("{HEADER} a#012{FORGED}#015#000\n{HEADER} {FORGED}\n{HEADER}\n")
    );
    let long = "m".repeat(40);
    let fields = [("level", "ERROR2"), ("app", "a b\né"), ("msgid", &long), ("x] =\"", "\"]\\\n")];
    assert_eq!(
        counted(&sent(&with_fields("t", &fields), |sink| sink.structured_data("f@32473").unwrap())),
        [format!(
            "<11>1 2023-11-14T22:13:20.012345Z web1 a_b___ - {} [f@32473 fishweir_id=\"00000000000000ab-0\" \
             source=\"/var/log/app.log\" sourcetype=\"app\" index=\"main\" level=\"ERROR2\" app=\"a b#012é\" \
             msgid=\"{long}\" x____=\"\\\"\\]\\\\#012\"] t",
            &long[..32]
        )]
    );
}

#[test]
fn templates_and_the_json_form_fill_a_message() {
    let parts = [
        (Part::Facility, "LOCAL3"),
        (Part::Severity, "warn"),
        (Part::Host, "{host}.example"),
        (Part::App, "{user}"),
        (Part::Pid, "{absent}"),
        (Part::MsgId, "s{status}"),
        (Part::Message, "{time:%Y} {tags}"),
    ];
    let stream = sent(&awkward(), |sink| {
        parts.iter().fold(sink, |sink, (part, text)| sink.template(*part, text).unwrap())
    });
    assert_eq!(
        counted(&stream),
        [r#"<156>1 2023-11-14T22:13:20.012345Z web1.example ann - s200 - 2023 {"a":1}"#]
    );

    let stream = sent(&batch(0, ["one", "two"]), |sink| sink.format(Format::Json));
    let text =
        |it: &str| serde_json::from_str::<serde_json::Value>(&it[HEADER.len()..]).unwrap()["message"].take();
    assert_eq!(counted(&stream).into_iter().map(text).collect::<Vec<_>>(), ["one", "two"]);
}

#[test]
fn a_long_event_goes_in_parts_that_each_have_the_header() {
    let (text, long) = (format!("{FORGED}{}", "é€".repeat(1000)), "x".repeat(600));
    let fields =
        [("facility", "auth"), ("severity", "crit"), ("long", &long), ("app", &long), ("pid", &long)];
    let stream = sent(&with_fields(&text, &fields), |sink| {
        let sink = sink.template(Part::Host, &long).unwrap().template(Part::MsgId, &long).unwrap();
        sink.max_message_bytes(1024).unwrap().structured_data("f@1").unwrap()
    });
    let messages = counted(&stream);
    assert!(messages.iter().all(|it| it.len() <= 1024 && it.starts_with("<34>1 2023-")));
    let parts = messages.iter().map(|it| it.split_once(" fishweir_omitted=\"8\"] ").unwrap().1);
    assert_eq!(parts.collect::<String>(), text);
}

#[test]
fn what_came_in_as_syslog_goes_out_unchanged_over_tls() {
    let (near, far, kept) = (Fixture::new(), Fixture::new(), Collector::new());
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let pem = far.0.path().join("pair.pem");
    std::fs::write(&pem, pair.cert.pem() + &pair.signing_key.serialize_pem()).unwrap();
    let both_ways = Tls { cert: Some(pem.clone()), ca: Some(pem.clone()), ..Tls::default() };
    let receiver = Receiver::new(Protocol::SyslogTcp, "127.0.0.1:0").tls(both_ways.clone());
    let address = receiver.local_address();
    let server = far.builder().source(receiver).sink(kept.clone()).spawn().unwrap();
    let sink = |tls| {
        let port = address.get().unwrap().port();
        SyslogSink::tcp(&Endpoint { tls: Some(tls), ..Endpoint::new("127.0.0.1", port) }).unwrap()
    };

    // Under TLS 1.3 a client's handshake ends before the server has refused its certificate.
    let mut stranger = sink(Tls { ca: Some(pem), ..Tls::default() });
    assert!(stranger.write(&awkward()).and_then(|()| stranger.flush()).is_err());

    let receiver = Receiver::new(Protocol::SyslogTcp, "127.0.0.1:0");
    let relay_address = receiver.local_address();
    let relay = near.builder().source(receiver).sink(sink(both_ways)).spawn().unwrap();
    let messages: [&[u8]; 3] = [
        b"<165>1 2026-03-04T05:06:07.1+02:00 h app 1 ID [a@1 b=\"c\"] \xef\xbb\xbftwo\nlines",
        b"<13>Mar  4 05:06:07 h su[1]: caf\xe9",
        b"<189>812: *Mar  4 05:06:07.123: %SYS-5-CONFIG_I: done",
    ];
    let mut sender = TcpStream::connect(relay_address.get().unwrap()).unwrap();
    for message in messages {
        sender.write_all(&[format!("{} ", message.len()).as_bytes(), message].concat()).unwrap();
    }
    fishweir_test_support::eventually(|| kept.events().len() >= messages.len());
    relay.shutdown().and(server.shutdown()).unwrap();
    assert_eq!(kept.events().iter().map(|it| it.bytes().to_vec()).collect::<Vec<_>>(), messages);

    let relayed = with_fields(FORGED, &[("facility", "auth"), ("severity", "crit")]);
    assert!(sent(&relayed, |sink| sink.unchanged(false)).ends_with(&format!("Z web1 app - - - {FORGED}")));
}

#[test]
fn a_flush_fails_unless_the_server_has_read_everything() {
    let (listener, mut sink) = listen();
    for read_bytes in [0, 10] {
        sink.open(None).and_then(|_| sink.write(&awkward())).unwrap();
        listener.accept().unwrap().0.read_exact(&mut vec![0; read_bytes]).unwrap();
        assert_eq!(sink.flush().err().unwrap().kind(), FaultKind::Temporary);
    }
    // The server reads all that has come and closes in good order, and then more comes.
    sink.open(None).and_then(|_| sink.write(&batch(0, [""]))).unwrap();
    listener.accept().unwrap().0.read_exact(&mut [0; HEADER.len() + 3]).unwrap();
    assert!(sink.write(&awkward()).and_then(|()| sink.flush()).is_err());
}

#[test]
fn a_server_that_drops_connections_loses_nothing() {
    let (listener, sink) = listen();
    thread::scope(|scope| {
        let server = scope.spawn(move || {
            let (mut texts, mut connections) = (Vec::new(), 0);
            while texts.len() < 3000 {
                connections += 1;
                if connections % 2 == 1 {
                    listener.accept().unwrap().0.read_exact(&mut [0; 100]).unwrap();
                } else {
                    let stream = read_connection(&listener);
                    texts.extend(counted(&stream).iter().map(|it| it[HEADER.len() + 1..].to_owned()));
                }
            }
            texts
        });
        Fixture::new().send(&numbered(6, 500), sink).unwrap();
        assert_eq!(server.join().unwrap(), numbers(0..3000));
    });
}

#[test]
fn a_connection_that_is_kept_open_is_replaced_if_the_server_closed_it_while_idle() {
    let (listener, sink) = listen();
    let mut sink = sink.confirm(false).framing(Framing::Lines);
    let mut send = |text| sink.write(&batch(0, [text])).and_then(|()| sink.flush()).map(drop).unwrap();
    send("1");
    send("2");
    listener.accept().unwrap().0.read_exact(&mut [0; 2 * (HEADER.len() + 3)]).unwrap();
    send("3");
    let server = thread::spawn(move || read_connection(&listener));
    drop(sink);
    assert_eq!(server.join().unwrap(), format!("{HEADER} 3\n"));
}

#[test]
fn a_datagram_is_one_line_and_a_closed_port_is_a_fault() {
    let server = UdpSocket::bind("127.0.0.1:0").unwrap();
    server.set_read_timeout(Some(Duration::from_mins(1))).unwrap();
    let mut sink = SyslogSink::udp(&Endpoint::new("127.0.0.1", server.local_addr().unwrap().port())).unwrap();
    sink.write(&batch(0, ["a\nb", "c"])).and_then(|()| sink.flush()).unwrap();
    for text in ["a#012b", "c"] {
        let mut buffer = [0; 100];
        let len = server.recv(&mut buffer).unwrap();
        assert_eq!(&buffer[..len], format!("{HEADER} {text}").as_bytes());
    }
    // The port stays ours, and now refuses every other sender.
    server.connect(server.local_addr().unwrap()).unwrap();
    assert!(sink.write(&awkward()).and_then(|()| sink.flush()).is_err());
    assert_eq!(sink.max_message_bytes(65_508).err().unwrap().kind(), FaultKind::Config);
}
