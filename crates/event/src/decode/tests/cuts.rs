//! Whatever the settings and the bytes, events do not depend on where reads are cut, once the stream's first
//! lines have been sampled.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "\n", "\n", "\n", "\n", "\r\n", "\r", "\0", "\0\0\0", " ", "\t", "\u{feff}", "a", "Ċਗ", "数据😀", "key=7",
    "some longer text", "2026-12-30 10:15:02", "2026-12-31T01:02:03.5Z", "Dec 30 10:15:02", "03/04/2026 10:15:02",
    "13/04/2026 10:15:02", "1798625702.5", "{\"ts\":1798625702}", "h - - [30/Dec/2026:05:15:02 -0500]",
    ",", "\"", "\nError: ", "\n\tat a(b)", "\n  File \"", "\npanic: ", "\ngoroutine 1 []:\n",
];

fn text(words: std::ops::Range<usize>) -> impl Strategy<Value = String> {
    prop::collection::vec(select(WORDS), words).prop_map(|words| words.concat())
}

fn container_log() -> impl Strategy<Value = String> {
    let record = (0..9, 0..5, select(&["stdout", "stderr"][..]), any::<bool>(), text(0..3));
    let record = record.prop_map(|(kind, second, stream, is_partial, text)| {
        let time = format!("2026-12-30T10:15:0{second}Z");
        let log = serde_json::json!(format!("{text}{}", if is_partial { "" } else { "\n" }));
        match kind {
            0 => text + "\n",
            1..5 => {
                format!("{time} {stream} {} {}\n", if is_partial { 'P' } else { 'F' }, text.replace('\n', ""))
            }
            _ => format!("{{\"log\":{log},\"stream\":\"{stream}\",\"time\":\"{time}\"}}\n"),
        }
    });
    prop::collection::vec(record, 0..20).prop_map(|records| records.concat())
}

fn case() -> impl Strategy<Value = (Decoding, Vec<u8>)> {
    let starts =
        [EventStart::Timestamp, EventStart::Indent, EventStart::Auto, EventStart::Pattern("^a".into())];
    let start = prop::option::of(select(starts.to_vec()));
    let log = prop_oneof![text(0..60).prop_map(|t| (false, t)), container_log().prop_map(|t| (true, t))];
    (log, start, select(&[16, 17, 41, 1000][..]), 0..6, 0..16, 0..3usize).prop_map(
        |((container, text), start, max_event_bytes, charset, extras, lost)| {
            let (encoding, mut bytes) = match charset {
                0 => (None, utf16(&format!("\u{feff}{text}"), u16::to_le_bytes)),
                1 => (Some("utf-16be"), utf16(&text, u16::to_be_bytes)),
                2 => (Some("gb18030"), encoding_rs::GB18030.encode(&text).0.into_owned()),
                _ => (None, text.into_bytes()),
            };
            bytes.truncate(bytes.len().saturating_sub(lost));
            let mut decoding = Decoding { container, max_event_bytes, ..plain() };
            (decoding.encoding, decoding.multiline) = (encoding.map(Into::into), start.map(Multiline::new));
            if extras == 0 {
                (decoding.drop, decoding.redact) = (vec!["longer".into()], vec![Redaction::new("key=.")]);
                decoding.parser = Some(Parser::Logfmt);
            } else if extras < 4 {
                decoding.parser = Some(Parser::Csv);
            }
            (decoding, bytes)
        },
    )
}

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() }
}

proptest! {
    #![proptest_config(config(1500))]

    #[test]
    fn events_do_not_depend_on_where_reads_are_cut(
        (decoding, bytes) in case(),
        reads in prop::collection::vec((1..90usize, 1..4usize), 1..8),
        first_line in select(&["no time", "2026-12-30 10:15:02", "web1 2026-12-30 10:15:02"][..]),
    ) {
        let sampled = |decoding| {
            let mut stream = Stream::new(decoding);
            let mut state = DecodeState::default();
            stream.decoder.finder.find(&mut state.time, first_line.as_bytes(), MODIFIED);
            stream.state = codec::encode(&state).unwrap();
            stream
        };
        let mut whole = sampled(decoding.clone());
        whole.write(&bytes, End::Finished);
        prop_assert!(bytes[whole.cursor..].iter().all(|&byte| byte == 0));
        prop_assert!(whole.positions().is_sorted_by(|a, b| a < b));
        let limit = if decoding.redact.is_empty() { decoding.max_event_bytes } else { usize::MAX };
        prop_assert!(whole.seen.iter().all(|seen| (1..=limit).contains(&seen.bytes.len())));

        let can_overshoot = decoding.container || decoding.encoding.is_some() || bytes.starts_with(&[0xff]);
        let mut cut = sampled(decoding);
        cut.written = bytes;
        let mut available = 0;
        for &(step, max_events) in reads.iter().cycle() {
            available += step;
            let (len, before) = (available - cut.cursor, cut.seen.len());
            let end = if available < cut.written.len() { End::More } else { End::Finished };
            let decoded = cut.call(len, end, max_events);
            prop_assert!(can_overshoot || cut.seen.len() - before <= max_events);
            let next = whole.seen.get(cut.seen.len());
            prop_assert!(next.is_none_or(|next| cut.cursor as u64 <= next.position));
            if end == End::More && len >= cut.decoder.window_bytes() && cut.written[available - 1] != 0 {
                prop_assert!(decoded.consumed > 0);
            }
            if end == End::Finished && decoded.held != Held::Limit {
                break;
            }
        }
        prop_assert_eq!(cut.events(), whole.events());
        // A stream whose first timestamp comes in a later read has already had the note that it has none.
        let notes = |stream: &Stream| {
            let notes = stream.notes.iter().flat_map(|note| note.split("; also, "));
            notes.filter(|note| !note.starts_with("no time")).map(str::to_owned).collect::<BTreeSet<_>>()
        };
        prop_assert_eq!(notes(&cut), notes(&whole));
        let state = |stream: &Stream| {
            let state: DecodeState = codec::decode(&stream.state).unwrap();
            (state.time.last(), DecodeState { time: state.time.format_only(), ..state })
        };
        prop_assert_eq!(state(&cut), state(&whole));
        prop_assert_eq!(
            (cut.seen, cut.cursor, cut.filtered, cut.unparsed),
            (whole.seen, whole.cursor, whole.filtered, whole.unparsed)
        );
    }
}

proptest! {
    #![proptest_config(config(500))]

    #[test]
    fn parts_add_up_to_the_lines(text in text(0..60), limit in 16..40usize) {
        let text = text.replace(['\0', '\u{feff}'], "") + "\n";
        let stream = read(limited(limit), &text);
        for seen in &stream.seen {
            prop_assert!(text.as_bytes()[seen.position as usize..].starts_with(&seen.bytes));
            prop_assert!(str::from_utf8(&seen.bytes).is_ok());
        }
        let parts: Vec<u8> = stream.seen.into_iter().flat_map(|seen| seen.bytes).collect();
        prop_assert_eq!(parts, text.lines().collect::<String>().into_bytes());
    }

    #[test]
    fn timeouts_and_restarts_never_lose_or_repeat_container_text(
        records in prop::collection::vec((0..2usize, any::<bool>(), any::<bool>(), 0..8usize), 0..40),
        limit in select(&[16, 1000][..]),
    ) {
        let decoding = Decoding { container: true, max_event_bytes: limit, ..multiline(EventStart::Indent) };
        let mut stream = Stream::new(decoding);
        let (names, mut expected) = (["stdout", "stderr"], [String::new(), String::new()]);
        for (n, (channel, is_partial, is_indented, end)) in records.into_iter().enumerate() {
            let (tag, indent) = (if is_partial { 'P' } else { 'F' }, if is_indented { " " } else { "" });
            stream.written.extend(format!("2026-12-30T10:15:02Z {} {tag} {indent}{n};\n", names[channel]).bytes());
            stream.call(usize::MAX, [End::Idle, End::Finished].get(end).copied().unwrap_or(End::More), 2);
            expected[channel] += &format!("{n};");
        }
        stream.write("", End::Finished);
        for (name, expected) in names.into_iter().zip(expected) {
            let own = stream.seen.iter().filter(|seen| seen.fields[0].ends_with(name));
            let text: Vec<u8> = own.flat_map(|seen| seen.bytes.clone()).filter(u8::is_ascii_graphic).collect();
            prop_assert_eq!(String::from_utf8_lossy(&text), expected);
        }
    }

    #[test]
    fn any_bytes_with_any_ending_are_accepted(
        (decoding, _) in case(),
        writes in prop::collection::vec(
            (prop::collection::vec(prop_oneof![any::<u8>(), select(&b"\0\0\n\r \xd8\xff\xfe"[..])], 0..40), 0..4usize),
            0..8,
        ),
    ) {
        let mut stream = Stream::new(decoding);
        for (bytes, end) in writes {
            stream.write(bytes, [End::More, End::Idle, End::Finished, End::Gap][end]);
        }
        stream.write("", End::Gap);
        prop_assert!(matches!(stream.written[stream.cursor..], [] | [0]));
        prop_assert!(stream.positions().is_sorted_by(|a, b| a < b));
    }
}
