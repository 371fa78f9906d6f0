use super::*;

const TRACE: &str = "2026-12-30 10:15:02 ERROR failed\njava.lang.Error: due 2020-01-01 00:00:00\n\tat a.b(C.java:10)\n\n\
                     Caused by: 2021-01-01 00:00:00\n\t... 3 more";

fn container() -> Decoding {
    Decoding { container: true, ..plain() }
}

/// CRI records from `second stream tag text`.
fn cri(records: &[&str]) -> String {
    records.iter().map(|record| format!("2026-12-30T10:15:0{}Z{}\n", &record[..1], &record[1..])).collect()
}

#[test]
fn a_stack_trace_with_dates_in_it_is_one_event_with_either_line_ending() {
    for ending in ["\n", "\r\n"] {
        let text = format!("{TRACE}\n\n2026-12-30 10:15:03 INFO next\n").replace('\n', ending);
        for start in [EventStart::Timestamp, EventStart::Pattern(r"^\d{4}-.*\w$".into())] {
            let stream = read(multiline(start), &text);
            assert_eq!(stream.events(), [TRACE, "2026-12-30 10:15:03 INFO next"]);
            assert_eq!(stream.times(), ["2026-12-30T10:15:02Z", "2026-12-30T10:15:03Z"]);
        }
    }
}

#[test]
fn indented_lines_and_causes_continue_an_event() {
    let stream = read(multiline(EventStart::Indent), " stray\nError\n\tat a\nCaused by: b\n  at c\nnext\n");
    assert_eq!(stream.events(), [" stray", "Error\n\tat a\nCaused by: b\n  at c", "next"]);
}

#[test]
fn the_last_event_holds_the_cursor_until_the_stream_is_idle() {
    let mut stream = Stream::new(multiline(EventStart::Indent));
    assert_eq!(stream.write("one\ntwo\n more\n", End::More), Held::Event);
    assert_eq!(stream.cursor, 4);
    assert_eq!(stream.write(" half", End::More), Held::Line);
    assert_eq!(stream.write("", End::Idle), Held::Line);
    assert_eq!(stream.write("", End::Finished), Held::Nothing);
    assert_eq!(stream.events(), ["one", "two\n more", " half <unterminated>"]);
}

#[test]
fn an_event_over_the_limit_is_split_between_lines() {
    let decoding = Decoding { max_event_bytes: 16, ..multiline(EventStart::Indent) };
    let stream = read(decoding, "first\n second\n third\n fourth\nnext\n");
    assert_eq!(stream.events(), ["first\n second <split>", " third\n fourth <split>", "next"]);
}

#[test]
fn a_pretty_printed_object_has_the_time_inside_it() {
    let text = "{\n  \"msg\": \"up\",\n  \"time\": \"2026-12-30T10:15:02Z\"\n}\n";
    assert_eq!(read(multiline(EventStart::Pattern(r"^\{".into())), text).times(), ["2026-12-30T10:15:02Z"]);
}

#[test]
fn partial_lines_are_rejoined_when_stdout_and_stderr_interleave() {
    let mut stream = Stream::new(container());
    assert_eq!(stream.write(cri(&["1 stdout P o", "2 stderr P e", "3 stdout F ut"]), End::Idle), Held::Line);
    assert_eq!(stream.events(), ["out"]);
    let rest =
        ["4 stdout F 2020-01-01 00:00:00 b", "5 stderr P:x rr", "6 stderr F", "7 stdout F ", "8 stdout P c"];
    stream.write(cri(&rest), End::Finished);
    assert_eq!(stream.events(), ["out", "err", "2020-01-01 00:00:00 b", "c <unterminated>"]);
    assert_eq!(stream.times(), [1, 2, 4, 8].map(|second| format!("2026-12-30T10:15:0{second}Z")));
    assert_eq!(stream.seen[0].fields, ["stream=stdout"]);
    assert_eq!(stream.seen[1].fields, ["stream=stderr"]);
}

#[test]
fn docker_records_are_unescaped_rejoined_and_parsed() {
    let text = r#"{"log":"{\"a\":\"\u003c","stream":"stdout","time":"2026-12-30T10:15:02.5Z"}
{"log":"plain\n","stream":"stderr","time":"2026-12-30T10:15:03Z"}
{"time":"2026-12-30T10:15:04Z","attrs":{"tag":"x"},"stream":"stdout","log":"b\"}\r\n"}
no wrapper
"#;
    let stream = read(Decoding { parser: Some(Parser::Json), ..container() }, text);
    assert_eq!(stream.events(), [r#"{"a":"<b"}"#, "plain <unparsed>", "no wrapper <unparsed>"]);
    assert_eq!(stream.seen[0].fields, ["a=<b", "stream=stdout"]);
    assert_eq!(stream.times()[0], "2026-12-30T10:15:02.500Z");
    assert_eq!(stream.unparsed, 2);
}

#[test]
fn an_event_gets_the_attrs_of_its_first_docker_record() {
    let record = |log: &str, attrs: &str| {
        format!("{{\"log\":\"{log}\",\"stream\":\"stdout\",{attrs}\"time\":\"2026-12-30T10:15:02Z\"}}\n")
    };
    let (web, db) = (r#""attrs":{"tag":"web"},"#, r#""attrs":{"tag":"db"},"#);
    let records =
        [("a", web), ("b\\n", db), ("c\\n", web), ("d\\n", db), ("e\\n", ""), ("f\\n", r#""attrs":{,"#)];
    let text = records.map(|(log, attrs)| record(log, attrs)).concat();
    let stream = read(plain().for_containers(), &text);
    assert_eq!(stream.events(), ["ab", "c", "d", "e", "f"]);
    let attrs: Vec<_> = stream.seen.iter().map(|it| it.fields[1..].concat()).collect();
    let [web, db] = [r#"attrs={"tag":"web"}"#, r#"attrs={"tag":"db"}"#];
    assert_eq!(attrs, [web, web, db, "", ""]);
    assert_eq!(read(container(), &text).seen[0].fields, ["stream=stdout"]);

    let redacting = Decoding { redact: vec![crate::Redaction::new(r"we\S+")], ..plain().for_containers() };
    let attrs: Vec<_> = read(redacting, &text).seen.iter().map(|it| it.fields[1..].concat()).collect();
    let hidden = r#"attrs={"tag":"[REDACTED]"}"#;
    assert_eq!(attrs, [hidden, hidden, db, "", ""]);
}

#[test]
fn docker_text_keeps_its_backslashes_and_bytes() {
    let rest = r#"","stream":"stdout","attrs":{"time":"x"},"time":"2026-12-30T10:15:02Z"}"#.as_bytes();
    let logs: [&[u8]; 3] = [br"C:\\n", br"ew\n", b"caf\xe9\\t\\n"];
    let stream = read(container(), logs.map(|log| [br#"{"log":""#, log, rest, b"\n"].concat()).concat());
    assert_eq!(stream.events(), [r"C:\new", "caf\u{fffd}\t"]);
    assert_eq!(stream.seen[1].bytes, b"caf\xe9\t");
}

#[test]
fn a_trace_on_stderr_is_whole_and_does_not_wait_for_a_busy_stdout() {
    let mut stream = Stream::new(Decoding { container: true, ..multiline(EventStart::Indent) });
    let records = ["1 stderr F Error", "1 stdout F a", "1 stderr F  at b", "2 stdout F c", "5 stdout F d"];
    assert_eq!(stream.write(cri(&records), End::More), Held::Event);
    assert_eq!(stream.events(), ["Error\n at b", "a", "c"]);
    assert_eq!(stream.write(cri(&["5 stdout F  e", "5 stdout P  f"]), End::Idle), Held::Line);
    stream.write(cri(&["6 stdout F g"]), End::Idle);
    assert_eq!(stream.events()[3..], ["d\n e", " fg"]);
}

#[test]
fn a_container_line_over_the_limit_is_split_and_adds_up() {
    let records =
        ["1 stdout P 0123456789", "1 stdout P abcdefghijklmnopqrstuvwxyz", "1 stdout F !", "2 stdout F ok"];
    let stream = read(Decoding { container: true, ..limited(16) }, cri(&records));
    let parts = ["0123456789 <split>", "abcdefghijklmnop <split>", "qrstuvwxyz <split>", "! <split>", "ok"];
    assert_eq!(stream.events(), parts);
}

#[test]
fn a_window_always_makes_progress_past_a_partial_line_that_never_ends() {
    let other = format!("2 stderr F {}", "e".repeat(4000));
    let mut stream = Stream::new(Decoding { container: true, ..limited(4096) });
    let records = [vec!["1 stdout P begun"], vec![&other; 300], vec!["3 stdout F ended"]].concat();
    stream.written = cri(&records).into_bytes();
    while stream.cursor < stream.written.len() {
        assert!(stream.call(stream.decoder.window_bytes(), End::More, usize::MAX).consumed > 0);
    }
    let events = stream.events();
    assert_eq!((&*events[0], &*events[301], events.len()), ("begun <split>", "ended <split>", 302));
}
