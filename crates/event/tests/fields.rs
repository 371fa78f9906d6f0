//! Each parser, through the public interface.
#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;

use fishweir_event::{
    Batch, Entry, Event, FieldEntry, FieldParser, Flags, Parsed, Parser, ParserState, TextRules, Timestamp,
    Value,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

fn batch_of<T: AsRef<[u8]>>(lines: &[T]) -> Batch {
    let mut batch = Batch::new();
    lines.iter().for_each(|line| batch.push(0, Timestamp::default(), line.as_ref()));
    batch
}

/// `name=text` or `name:json` for each field, or `unparsed`.
fn describe(event: Event<'_>) -> String {
    if event.flags().contains(Flags::UNPARSED) {
        assert_eq!(event.fields().count(), 0);
        return "unparsed".to_owned();
    }
    let field = |(name, value): (&[u8], Value<'_>)| {
        let sign = if matches!(value, Value::Json(_)) { ':' } else { '=' };
        format!("{}{sign}{}", String::from_utf8_lossy(name), value.text())
    };
    event.fields().map(field).collect::<Vec<_>>().join("|")
}

fn parse_with<T: AsRef<[u8]>>(parser: &mut FieldParser, state: &mut ParserState, lines: &[T]) -> Vec<String> {
    let mut batch = batch_of(lines);
    let before = batch.buffer().to_vec();
    let parsed = parser.parse(state, &mut batch, 0);
    assert!(batch.buffer().starts_with(&before));
    let described: Vec<_> = batch.events().map(describe).collect();
    assert_eq!(parsed.unparsed as usize, described.iter().filter(|fields| *fields == "unparsed").count());
    assert_eq!(parsed.filtered as usize, lines.len() - described.len());
    described
}

fn parse<T: AsRef<[u8]>>(parser: &Parser, lines: &[T]) -> Vec<String> {
    parse_with(&mut FieldParser::new(parser).unwrap(), &mut ParserState::default(), lines)
}

#[track_caller]
fn expect(parser: &Parser, cases: &[(&str, &str)]) {
    let (lines, wanted): (Vec<_>, Vec<_>) = cases.iter().copied().unzip();
    assert_eq!(parse(parser, &lines), wanted);
}

fn columns(names: &[&str]) -> Parser {
    Parser::Columns(names.iter().map(|&name| name.to_owned()).collect())
}

#[test]
fn json_members_become_fields_and_nested_values_stay_json() {
    expect(
        &Parser::Json,
        &[
            (r#" {"a": "x", "n": -1.50e3, "o": {"b": [1, null]}} "#, r#"a=x|n:-1.50e3|o:{"b": [1, null]}"#),
            (r#"{"k\u00e9y":"\"\\\/\n\ud83d\ude00"}"#, "kéy=\"\\/\n😀"),
            (r#"{"cut":"\ud83d!"}"#, "cut=\u{fffd}!"),
            (r#"{"id":123456789012345678901234567890}"#, "id:123456789012345678901234567890"),
            ("{}", ""),
            ("[1]", "unparsed"),
            (r#"{"a":"b\n"} x"#, "unparsed"),
            (r#"{"a":1,}"#, "unparsed"),
            (r#"{"a":01}"#, "unparsed"),
            (r#"{"a":NaN,"b":[-Infinity, 1],"c":"NaN\n"}"#, "a=NaN|b:[\"-Infinity\", 1]|c=NaN\n"),
            (r#"{"a":NaN,}"#, "unparsed"),
        ],
    );
}

#[test]
fn events_past_the_limits_of_depth_and_fields_stay_unparsed() {
    let nested = |depth: usize| format!(r#"{{"a":{}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1));
    let parses = |parser, line: String| parse(&parser, &[line]) != ["unparsed"];
    assert!(parses(Parser::Json, nested(100)));
    assert!(!parses(Parser::Json, nested(101)));
    assert!(!parses(Parser::Json, nested(500_000)));
    assert!(parses(Parser::Logfmt, "a=1 ".repeat(4096)));
    assert!(!parses(Parser::Logfmt, "a=1 ".repeat(4097)));
}

#[test]
fn logfmt_reads_pairs_and_does_not_take_a_sentence_for_keys() {
    expect(
        &Parser::Logfmt,
        &[
            (r#"a=1  msg="say \"hi\"\t\x41" url=/x?y=z"#, "a=1|msg=say \"hi\"\tA|url=/x?y=z"),
            (r#"a= b="" retry dir="D:\logs" "#, r"a=|b=|retry=|dir=D:\logs"),
            (r"a='GET /x y' b='' c='it's ok' d='\' x'", "a=GET /x y|b=|c=it's ok|d=' x"),
            ("a='tis b=2", "a='tis|b=2"),
            ("server started port=80", "unparsed"),
            (r#"a="open"#, "unparsed"),
            (r#"a="x"y"#, "unparsed"),
            ("=1", "unparsed"),
            (" ", "unparsed"),
        ],
    );
}

#[test]
fn access_logs_parse_in_the_combined_and_the_common_form() {
    expect(
        &Parser::Combined,
        &[
            (
                r#"::1 - - [02/Jan/2027:03:04:05 +0000] "GET /a b HTTP/1.1" 200 17 "-" "x \"y\" \x22z""#,
                r#"client=::1|timestamp=02/Jan/2027:03:04:05 +0000|method=GET|path=/a b|protocol=HTTP/1.1|status:200|bytes:17|user_agent=x "y" "z"#,
            ),
            (r#"h - a [b] [t] "-" 408 -"#, "client=h|user=a [b]|timestamp=t|status:408"),
            (r#"h - "" [t] "-" 401 9"#, r#"client=h|user=""|timestamp=t|status:401|bytes:9"#),
            (
                r#"h id u [t] "\x16\x03" 000 0 0.2"#,
                "client=h|ident=id|user=u|timestamp=t|request=\x16\x03|status:0|bytes:0|extra=0.2",
            ),
            (
                r#"h - - [t] "" 400 0 "r" "a" "10.0.0.1""#,
                r#"client=h|timestamp=t|request=|status:400|bytes:0|referer=r|user_agent=a|extra="10.0.0.1""#,
            ),
            (r#"shop:80 h - u [t] "-" 200 -"#, "vhost=shop:80|client=h|user=u|timestamp=t|status:200"),
            (r#"a, b,c - - [t] "-" 200 -"#, "client=a|forwarded_for=a, b,c|timestamp=t|status:200"),
            (
                r#"shop a, b - - [t] "-" 200 -"#,
                "vhost=shop|client=a|forwarded_for=a, b|timestamp=t|status:200",
            ),
            (r#"10.0.0.1 10.0.0.2 - - [t] "-" 200 -"#, "unparsed"),
            (r#"h - - [t] "GET / HTTP/1.1" ok 1"#, "unparsed"),
            (r#"h - - [t] "GET / HTTP/1.1" 200 1 "-" "cut sho"#, "unparsed"),
        ],
    );
}

#[test]
fn w3c_rows_take_the_names_of_the_last_fields_line() {
    expect(
        &Parser::W3c,
        &[
            ("before any", "unparsed"),
            ("#Version: 1.0", ""),
            ("#Fields: date cs-uri sc-status ", ""),
            ("2027-01-02  /a - ", "date=2027-01-02|cs-uri=/a"),
            (r#"d "a ""b"" c" "-""#, r#"date=d|cs-uri=a "b" c|sc-status=-"#),
            ("too few", "unparsed"),
            ("one too many here", "unparsed"),
            ("#fields\tx\ty\tz", ""),
            ("a b\t\tc", "x=a b|y=|z=c"),
            ("a b\t\t", "x=a b|y=|z="),
            ("\t\tc", "x=|y=|z=c"),
            ("#Fields:", "unparsed"),
            ("1 2 3", "unparsed"),
        ],
    );
}

#[test]
fn w3c_columns_survive_a_restart() {
    let (mut parser, mut read) = (FieldParser::new(&Parser::W3c).unwrap(), ParserState::default());
    parse_with(&mut parser, &mut read, &["#Fields: a b"]);
    let saved = serde_json::to_string(&read).unwrap();
    assert_eq!(parse_with(&mut parser, &mut serde_json::from_str(&saved).unwrap(), &["1 2"]), ["a=1|b=2"]);
    assert_eq!(parse_with(&mut parser, &mut ParserState::default(), &["1 2"]), ["unparsed"]);
    assert_eq!(
        parse_with(&mut parser, &mut read, &[format!("#Fields: {}", "x".repeat(20_000))]),
        ["unparsed"]
    );
    assert_eq!(read, ParserState::default());
}

#[test]
fn a_fields_line_that_a_rule_drops_still_names_the_columns() {
    let rules = TextRules::new(&["^#".to_owned()], &[]).unwrap();
    let (mut parser, mut state) =
        (FieldParser::new(&Parser::W3c).unwrap().with_rules(rules), ParserState::default());
    let lines = ["#Fields: a", "#Date: x", "1", "#Fields: b", "2", "#Fields: c"];
    assert_eq!(parse_with(&mut parser, &mut state, &lines), ["a=1", "b=2"]);
    assert_eq!(parse_with(&mut parser, &mut state, &["3"]), ["c=3"]);
}

#[test]
fn csv_with_given_names_takes_the_delimiter_that_fits_them() {
    expect(
        &Parser::CsvColumns(vec!["a".into(), "b".into()]),
        &[
            (r#"1,"x, ""y""""#, r#"a=1|b=x, "y""#),
            ("1,5;2,5", "a=1,5|b=2,5"),
            ("1\t", "a=1|b="),
            ("1", "unparsed"),
        ],
    );
}

#[test]
fn messages_that_arrive_singly_are_not_taken_for_a_csv_header() {
    expect(&Parser::Csv, &[("ann,red", "unparsed"), ("bo,blue", "unparsed")]);
}

#[test]
fn syslog_lines_give_their_header_and_their_message() {
    expect(
        &Parser::Syslog,
        &[
            ("Dec  3 10:15:02 web1 sshd[7]: Accepted key", "host=web1|app=sshd|pid=7|message=Accepted key"),
            ("2026-12-30T10:15:02.5+01:00 web1 sudo:   ann : ls", "host=web1|app=sudo|message=ann : ls"),
            ("Dec 30 10:15:02 wrt daemon.info dhcp[7]: up", "host=wrt|app=dhcp|pid=7|message=up"),
            ("Dec 30 10:15:02 web1 last message repeated", "host=web1|message=last message repeated"),
            (
                r#"<34>1 - h a - M [x k="\]"] hi"#,
                "facility=auth|severity=crit|host=h|app=a|msgid=M|message=hi|x.k=]",
            ),
            ("note: no header", "unparsed"),
        ],
    );
}

#[test]
fn cef_and_leef_are_read_after_any_header() {
    let device = "device_vendor=V|device_product=P|device_version=1|event_id=7";
    let cef = |rest: &str| format!("cef_version=0|{device}|{rest}");
    expect(
        &Parser::Cef,
        &[
            (
                r"Dec 30 10:15:02 fw CEF:0|V|P|1|7|a\|b|5|src=192.0.2.1 msg=x \= y\nz|w request=/a?b=c e= p=C:\\d",
                &cef("name=a|b|cef_severity=5|src=192.0.2.1|msg=x = y\nz|w|request=/a?b=c|e=|p=C:\\d"),
            ),
            ("CEF:0|V|P|1|7|n|Low", &cef("name=n|cef_severity=Low")),
            ("CEF:0|V|P", "unparsed"),
        ],
    );
    let leef = |version: &str| format!("leef_version={version}|{device}|a=x y|b=2");
    expect(
        &Parser::Leef,
        &[
            ("LEEF:1.0|V|P|1|7|a=x y\tb=2", &leef("1.0")),
            ("LEEF:1.0|V|P|1|7|a=x y b=2", &leef("1.0")),
            ("<13>fw LEEF:2.0|V|P|1|7|^|a=x y^b=2", &leef("2.0")),
            ("LEEF:2.0|V|P|1|7|x7c|a=x y|b=2|", &leef("2.0")),
            ("CEF:0|V|P|1|7|n|5|", "unparsed"),
        ],
    );
}

#[test]
fn a_regex_gives_the_named_groups_that_took_part() {
    let parser = Parser::Regex(r"^(?<who>\w+)( is (?<age>\d+))?$".to_owned());
    expect(&parser, &[("ann is 7", "who=ann|age=7"), ("zoë", "who=zoë"), ("?", "unparsed")]);
    let parser = Parser::Regex(r"a(?<n>\d)|b(?<m>\d)".to_owned());
    expect(&parser, &[("a1 b2", "n=1"), ("xa b2 a1", "m=2")]);
}

#[test]
fn a_byte_that_is_not_utf8_costs_no_fields() {
    assert_eq!(parse(&Parser::Json, &[&b"{\"a\":\"caf\xe9\"}"[..], b"{\"b\":1}"]), ["a=caf\u{fffd}", "b:1"]);
    assert_eq!(
        parse(&Parser::Regex(r"^(?<a>\S+) (?<b>.)".to_owned()), &[b"caf\xe9s x"]),
        ["a=caf\u{fffd}s|b=x"]
    );
}

#[test]
fn earlier_events_earlier_fields_and_split_parts_are_left_alone() {
    let mut batch = batch_of(&["a=1", "stream=fake b=2"]);
    let (name, value) = (batch.append(b"stream"), batch.append(b"stderr"));
    batch.push_field(FieldEntry { name, value, is_json: false });
    let part = batch.append(b"c=3");
    batch.push_entry(Entry::new(part, Timestamp::default(), 0, Flags::SPLIT));
    let parsed = FieldParser::new(&Parser::Logfmt).unwrap().parse(&mut ParserState::default(), &mut batch, 1);
    assert_eq!(parsed, Parsed::default());
    assert_eq!(batch.events().map(describe).collect::<Vec<_>>(), ["", "stream=fake|b=2|stream=stderr", ""]);
    assert_eq!(batch.events().nth(1).unwrap().field("stream"), Some(Value::Text(b"stderr")));
}

#[test]
fn parsers_that_could_not_work_are_refused_with_the_cause() {
    for (parser, cause) in [
        (columns(&[]), "has 0 columns"),
        (columns(&["a", "b", "a"]), "column 3"),
        (Parser::Regex(r"(\d+)".to_owned()), "no named group"),
        (Parser::Regex("(?<a>".to_owned()), "unclosed group"),
    ] {
        let error = FieldParser::new(&parser).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_parser_is_configured_by_a_name_in_any_case_or_by_a_table() {
    let read = serde_json::from_value::<Parser>;
    assert_eq!(read(json!("W3C")).unwrap(), Parser::W3c);
    assert_eq!(read(json!({"columns": ["a"]})).unwrap(), columns(&["a"]));
    assert!(read(json!("xml")).unwrap_err().to_string().contains("use json, logfmt"));
    assert!(read(json!({"columns": ["a"], "regex": "a"})).is_err());
    for parser in every_parser() {
        assert_eq!(read(serde_json::to_value(&parser).unwrap()).unwrap(), parser);
    }
}

fn every_parser() -> [Parser; 12] {
    let regex = Parser::Regex(r"(?<a>\w*)(?<b>.)?".to_owned());
    use Parser::*;
    let named = CsvColumns(vec!["a".into(), "b".into()]);
    [Json, Logfmt, Combined, W3c, columns(&["a", "b"]), regex, Csv, Tsv, named, Syslog, Cef, Leef]
}

fn json_object() -> impl Strategy<Value = serde_json::Value> {
    let text = || r#"[a-c"\\/\x00\x1f\n é😀]{0,12}"#;
    let leaf = prop_oneof![
        text().prop_map(|text| json!(text)),
        any::<Option<bool>>().prop_map(|flag| json!(flag)),
        any::<i16>().prop_map(|number| json!(number)),
        (-40..40).prop_map(|power| json!(1.5 * 10_f64.powi(power))),
    ];
    let value = leaf.prop_recursive(3, 12, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(|items| json!(items)),
            prop::collection::btree_map(text(), inner, 0..3).prop_map(|members| json!(members)),
        ]
    });
    prop::collection::btree_map(text(), value, 0..4).prop_map(|members| json!(members))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn json_fields_are_what_serde_json_reads(object in json_object(), pretty: bool) {
        let text = if pretty { format!("{object:#}") } else { object.to_string() };
        let mut batch = batch_of(&[&text]);
        FieldParser::new(&Parser::Json).unwrap().parse(&mut ParserState::default(), &mut batch, 0);
        let event = batch.events().next().unwrap();
        let fields: BTreeMap<_, _> = event.fields().map(|(name, value)| (str::from_utf8(name).unwrap(), match value {
            Value::Text(_) => json!(value.text()),
            Value::Json(json) => serde_json::from_slice(json).unwrap(),
        })).collect();
        prop_assert_eq!(event.flags(), Flags::NONE);
        prop_assert_eq!(json!(fields), serde_json::from_str::<serde_json::Value>(&text).unwrap());
    }

    #[test]
    fn damaged_json_parses_exactly_when_serde_json_accepts_it(object in json_object(), new in r#"[\\"{}\[\],:.eux01+\x0c\t -]?"#) {
        let text = object.to_string();
        let lines: Vec<_> = text.char_indices().map(|(at, old)| [&text[..at], &new, &text[at + old.len_utf8()..]].concat()).collect();
        for (line, fields) in lines.iter().zip(parse(&Parser::Json, &lines)) {
            let valid = line.trim_start().starts_with('{') && serde_json::from_str::<serde::de::IgnoredAny>(line).is_ok();
            prop_assert_eq!(fields != "unparsed", valid, "{}", line);
        }
    }

    #[test]
    fn no_parser_changes_the_text_of_any_event(
        lines in prop::collection::vec(prop::string::bytes_regex(
            r##"(h - - \[t\] "|#Fields:|\{"|a=|\\u|\] "|" 200 |HTTP/|(C|LE)EF:0\|{4,7}|<1>1 - |NaN|[ '|\t"\\=\[\]:,}a0é-]|(?-u:\xff)){0,12}"##).unwrap(), 0..20),
    ) {
        static PARSERS: std::sync::LazyLock<[FieldParser; 12]> =
            std::sync::LazyLock::new(|| every_parser().map(|parser| FieldParser::new(&parser).unwrap()));
        for mut parser in PARSERS.clone() {
            let mut batch = batch_of(&lines);
            parser.parse(&mut ParserState::default(), &mut batch, 0);
            prop_assert_eq!(&batch.events().map(|event| event.bytes()).collect::<Vec<_>>(), &lines);
        }
    }
}
