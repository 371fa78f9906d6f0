//! How fast chunks become events: framing, conversion, joining and event time together.
#![allow(missing_docs, clippy::unwrap_used)]

use std::hint::black_box;
use std::time::Duration;

use chrono::DateTime;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use fishweir_event::{Batch, Chunk, DecodeState, Decoder, Decoding, End, EventStart, Multiline, Timestamp};

const CHUNK_BYTES: usize = 512 << 10;
const START_MS: i64 = 1_798_625_702_000;
const ISO: &str = "%Y-%m-%dT%H:%M:%S%.3fZ INFO ~\n";

/// A log of `size_bytes` whose clock moves 37 ms for each use of `template`, a strftime format in which `~`
/// is filled with words up to `event_bytes`.
fn log(template: &str, event_bytes: usize, size_bytes: usize) -> String {
    let words = "worker 12 finished request: status ok, cache miss on shard 7 ".repeat(200);
    let mut log = String::new();
    for n in 0..size_bytes / event_bytes {
        let event =
            DateTime::from_timestamp_millis(START_MS + n as i64 * 37).unwrap().format(template).to_string();
        log += &event.replace('~', &words[n % 50..][..event_bytes + 1 - event.len()]);
    }
    log
}

fn decode(criterion: &mut Criterion) {
    let plain = Decoding::default;
    let joined = |start| Decoding { multiline: Some(Multiline::new(start)), ..plain() };
    let container = || Decoding { container: true, ..plain() };
    let text = |template: &str, event_bytes| log(template, event_bytes, CHUNK_BYTES).into_bytes();
    let utf16 = |template: &str| -> Vec<u8> {
        let text = format!("\u{feff}{}", log(template, 200, CHUNK_BYTES / 2));
        text.encode_utf16().flat_map(u16::to_le_bytes).collect()
    };
    let frames = "\tat org.example.service.Handler.handle(Handler.java:128)\n".repeat(9);
    let trace = format!("%F %T,%3f ERROR ~\njava.io.IOException: closed\n{frames}");
    let docker =
        |text: &str| format!("{{\"log\":\"{text}\\n\",\"stream\":\"stdout\",\"time\":\"%FT%T%.9fZ\"}}\n");
    let configured = Decoding { time_format: Some("%d/%m/%Y %H:%M:%S%.f".into()), ..plain() };
    let cases = [
        ("iso_40", plain(), text(ISO, 40)),
        ("iso_200", plain(), text(ISO, 200)),
        ("iso_8k", plain(), text(ISO, 8192)),
        ("local_200", plain(), text("%F %T,%3f INFO ~\n", 200)),
        (
            "access_200",
            plain(),
            text("192.0.2.17 - - [%d/%b/%Y:%T +0000] \"GET / HTTP/1.1\" 200 5 \"~\"\n", 200),
        ),
        ("syslog_200", plain(), text("%b %e %T web1 app[7]: ~\n", 200)),
        ("level_first_200", plain(), text("INFO [main] %F %T,%3f ~\n", 200)),
        ("mid_line_200", plain(), text("web1 billing %F %T ~\n", 200)),
        ("json_200", plain(), text("{\"level\":\"info\",\"msg\":\"~\",\"ts\":%s.%3f}\n", 200)),
        ("logfmt_200", plain(), text("level=info time=%FT%TZ msg=\"~\"\n", 200)),
        ("configured_200", configured, text("%d/%m/%Y %T%.3f ~\n", 200)),
        ("no_time_40", plain(), text("the ~\n", 40)),
        ("no_time_200", plain(), text("the ~\n", 200)),
        (
            "no_time_json_200",
            plain(),
            text("{\"level\":\"info\",\"id\":7,\"user\":\"bob\",\"msg\":\"~\"}\n", 200),
        ),
        ("multiline_single_200", joined(EventStart::Timestamp), text(ISO, 200)),
        ("multiline_timestamp", joined(EventStart::Timestamp), text(&trace, 700)),
        ("multiline_indent", joined(EventStart::Indent), text(&trace, 700)),
        ("multiline_auto", joined(EventStart::Auto), text(&trace, 700)),
        ("multiline_pattern", joined(EventStart::Pattern(r"^\d{4}-".into())), text(&trace, 700)),
        ("cri_200", container(), text("%FT%T%.9fZ stdout F ~\n", 200)),
        ("docker_200", container(), text(&docker("~"), 200)),
        ("docker_escaped_200", container(), text(&docker(r#"{\"msg\":\"~\"}"#), 200)),
        ("utf16_ascii", plain(), utf16("%F %T ~\r\n")),
        ("utf16_mixed", plain(), utf16("%F %T für 数据库 ~\r\n")),
        ("new_stream", plain(), log("%F %T ~\n", 200, 200).into_bytes()),
    ];

    let mut group = criterion.benchmark_group("decode");
    group.warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_secs(1));
    for (name, decoding, bytes) in cases {
        let (mut decoder, mut batch) = (Decoder::new(&decoding).unwrap(), Batch::new());
        batch.append(&bytes);
        let modified = Timestamp::from_nanos((START_MS + 3_600_000) * 1_000_000);
        group.throughput(Throughput::Bytes(bytes.len() as u64)).bench_function(name, |bencher| {
            bencher.iter(|| {
                // Clearing keeps the bytes, so the chunk need not be copied in again.
                batch.clear();
                let span = batch.fill(bytes.len());
                let chunk = Chunk { span, position: 0, end: End::Finished, max_events: usize::MAX, modified };
                black_box(decoder.decode(&mut DecodeState::default(), &mut batch, chunk))
            });
        });
    }
}

criterion_group!(benches, decode);
criterion_main!(benches);
