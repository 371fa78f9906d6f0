//! Several threads give exactly what one gives.

use fastrand::Rng;

use super::*;
use crate::Format;

/// Lines for every parser, with headers that change, escapes, bad bytes and several forms of time.
const LINES: &[&[u8]] = &[
    br#"{"time":"2026-12-30T10:15:02Z","level":"info","note":"a \"b\" \u00e9","n":NUMBER,"to":""}"#,
    br#"{"user":{"id":NUMBER},"ratio":NaN,"token":"tok_NUMBER"}"#,
    b"{\"bad\":\"\xff NUMBER\"}",
    br#"time=2026-12-30T10:16:00Z msg="say \"NUMBER\"" empty="#,
    br#"10.0.0.1 - - [30/Dec/2026:10:15:02 +0000] "GET /NUMBER HTTP/1.1" 200 5 "-" "curl""#,
    b"#Fields: date time status",
    b"#Fields: time date size",
    b"#Fields: dropped name other",
    b"#Fields:",
    b"2026-12-30 10:15:02 NUMBER",
    br#"2026-12-30 - "a ""NUMBER"" b""#,
    b"Report",
    b"name,size",
    b"name;size;when",
    b"dropped,size,when,who",
    b"ann,NUMBER",
    b"\"b \"\"o\"\"\nb\",NUMBER",
    b"bob;NUMBER;2026-12-30T10:15:02Z",
    b"a\tb\tNUMBER",
    b"<34>Dec 30 10:15:02 web1 su[NUMBER]: failed",
    br#"<34>1 2026-12-30T10:15:02Z web1 app - - [id a="\"NUMBER"] body"#,
    br"CEF:0|Acme|Wall|1|NUMBER|Blocked|5|src=10.0.0.1 msg=a\=b",
    b"LEEF:1.0|Acme|Wall|1|NUMBER|src=10.0.0.1",
    br#"2026-12-30T10:15:02Z stdout F {"stream":"own","n":NUMBER}"#,
    b"2026-12-30T10:15:03Z stderr F ann,NUMBER",
    b"  at line NUMBER",
    b"",
];

fn random_decoding(random: &mut Rng) -> Decoding {
    let names = || vec!["a".to_owned(), "b".to_owned(), "c".to_owned()];
    let named = ["json", "logfmt", "combined", "w3c", "w3c", "csv", "csv", "tsv", "syslog", "cef", "leef"];
    let mut parsers = named.map(|name| name.parse().unwrap()).to_vec();
    parsers.extend([
        Parser::Columns(names()),
        Parser::CsvColumns(names()),
        Parser::Regex(r"(?<n>\d+)(?<rest>.*)".into()),
    ]);
    Decoding {
        parser: random.choice(parsers),
        container: random.u8(..5) == 0,
        drop: random.bool().then(|| "dropped".to_owned()).into_iter().collect(),
        redact: random.bool().then(|| Redaction::new(r"tok_\w+")).into_iter().collect(),
        time_zone: Some("UTC".into()),
        ..Decoding::default()
    }
}

fn random_text(random: &mut Rng) -> Vec<u8> {
    let lines = random.choose_multiple(LINES.iter(), LINES.len() / 2);
    let mut text = Vec::new();
    for _ in 0..random.usize(1..120) {
        let (line, number) = (lines[random.usize(..lines.len())], random.u16(..).to_string());
        match memchr::memmem::find(line, b"NUMBER") {
            Some(at) => text.extend([&line[..at], number.as_bytes(), &line[at + 6..]].concat()),
            None => text.extend(*line),
        }
        text.push(b'\n');
    }
    text
}

/// Decodes `text` in chunks of `chunk_bytes` into one batch. Returns what each call gave and left, and the JSON.
fn decode_all(
    threads: &ThreadPool,
    decoding: &Decoding,
    text: &[u8],
    chunk_bytes: usize,
) -> (Vec<(Decoded, DecodeState)>, Vec<String>, String) {
    let (mut decoder, mut state) = (Decoder::new(decoding).unwrap(), DecodeState::default());
    let (mut batch, mut calls, mut cursor) = (Batch::new(), Vec::new(), 0);
    for end in (chunk_bytes..text.len()).step_by(chunk_bytes).chain([text.len()]) {
        batch.begin_run(crate::StreamId(end as u64), Default::default());
        let (span, position) = (batch.append(&text[cursor..end]), cursor as u64);
        let end = if end == text.len() { End::Finished } else { End::More };
        let chunk = Chunk { span, position, end, max_events: usize::MAX, modified: MODIFIED };
        let decoded = decoder.decode_on(threads, &mut state, &mut batch, chunk);
        cursor += decoded.consumed;
        calls.push((decoded, state.clone()));
    }
    // JSON output leaves out a field whose name comes again, so the fields are also listed.
    let fields = batch.events().map(|event| format!("{:?}", event.fields().collect::<Vec<_>>())).collect();
    let mut json = b"stale".to_vec();
    Format::Json.encoder().unwrap().encode_on(threads, &batch, &mut json).unwrap();
    (calls, fields, String::from_utf8(json).unwrap())
}

#[test]
fn parsing_and_encoding_do_not_depend_on_the_number_of_threads() {
    let pools = [2, 3, 7].map(|size| ThreadPool::new(size).min_slice_bytes(1));
    for seed in 0..400 {
        let random = &mut Rng::with_seed(seed);
        let (decoding, text, chunk_bytes) =
            (random_decoding(random), random_text(random), random.usize(200..4000));
        let [one, many] = [&ThreadPool::default(), &pools[random.usize(..pools.len())]]
            .map(|threads| decode_all(threads, &decoding, &text, chunk_bytes));
        assert_eq!(one, many, "seed {seed}");
    }
}
