//! CSV, whose header and quotes span lines.

use super::*;

fn csv() -> Decoding {
    Decoding { parser: Some(Parser::Csv), ..plain() }
}

#[test]
fn rows_take_the_headers_names_however_the_file_was_saved() {
    let clean = "when,who,note\n2026-12-30 10:15:02,ann,\"a \"\"b\"\"\n\n2020-01-01 00:00:00\"\n2026-12-30 10:15:03,,ok\n";
    let rows = [
        "when=2026-12-30 10:15:02|who=ann|note=a \"b\"\n\n2020-01-01 00:00:00",
        "when=2026-12-30 10:15:03|who=|note=ok",
    ];
    for text in [
        clean.to_owned(),
        clean.replace(',', ";"),
        clean.replace(',', ", "),
        clean.replace("note\n", "note,\n").replace("ok", "ok,"),
        clean.replace(',', "\t"),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("Visits\n\n{clean}"),
        format!("sep=,\nVisits,,\n,,\n{clean},,\n"),
        format!("Visits, by day\n{clean}when,who,note\n"),
    ] {
        for stream in [read(csv(), &text), read_as_written(csv(), &text)] {
            assert_eq!(
                stream.fields().into_iter().filter(|it| !it.is_empty()).collect::<Vec<_>>(),
                rows,
                "{text}"
            );
            assert_eq!(stream.times().last().unwrap(), "2026-12-30T10:15:03Z");
        }
    }
}

#[test]
fn a_whole_row_does_not_wait_and_an_open_quote_does() {
    let mut stream = Stream::new(csv());
    assert_eq!(stream.write("a,b\n1,5\" disk\n", End::More), Held::Nothing);
    assert_eq!(stream.write("2,\"open\n", End::More), Held::Event);
    assert_eq!(stream.write("shut\"\n", End::More), Held::Nothing);
    assert_eq!(stream.fields(), ["", "a=1|b=5\" disk", "a=2|b=open\nshut"]);
}

#[test]
fn a_stray_quote_costs_only_its_own_row() {
    for last in ["3,\"z\"", "3,z"] {
        let stream = read(csv(), format!("a,b\n\"1,x\n2,y\n{last}\n"));
        assert_eq!(stream.fields(), ["", "unparsed", "a=2|b=y", "a=3|b=z"]);
    }
}

#[test]
fn odd_headers_and_rows_lose_nothing() {
    let stream = read(csv(), ", a ,a\n1,2,3,\n1,2\n1,2,3,4\n");
    assert_eq!(stream.fields(), ["", "column_1=1|a=2|a_3=3", "unparsed", "unparsed"]);
    let stream = read(csv(), "2026-12-30,ann,red\n2026-12-30,bo,blue\n");
    assert_eq!((stream.fields(), stream.unparsed), (vec!["unparsed".to_owned(); 2], 2));
}

#[test]
fn a_header_that_is_dropped_or_lies_before_the_cursor_still_names_the_columns() {
    assert_eq!(read(Decoding { drop: vec!["^a".into()], ..csv() }, "a,b\n1,2\n").fields(), ["a=1|b=2"]);
    let mut stream = Stream::new(Decoding { parser: Some(Parser::Tsv), ..plain() });
    stream.state = codec::encode(&stream.decoder.prime(b"a,x,y\tb\n1\t2\n3")).unwrap();
    stream.write("5\t6\n", End::More);
    assert_eq!(stream.fields(), ["a,x,y=5|b=6"]);
}

#[test]
fn a_last_column_is_no_fraction() {
    let stream = read(csv(), "at,id\n2026-12-30 10:15:02,1\n2026-12-30 10:15:03,2\n");
    assert_eq!(stream.times()[1..], ["2026-12-30T10:15:02Z", "2026-12-30T10:15:03Z"]);
}

#[test]
fn removing_quotes_never_forms_a_secret_that_redaction_missed() {
    let decoding = Decoding { redact: vec![Redaction::new("hunter2")], ..csv() };
    assert_eq!(read(decoding, "a,b\n\"hun\"ter2,\"c\"\n").fields()[1], "a=\"hun\"ter2|b=c");
}

#[test]
fn lines_that_each_end_a_quoted_value_and_begin_one_are_searched_once() {
    let row = "1,\"a".to_owned() + &"\nb\",\"c".repeat(1500) + "\nd\"";
    assert_eq!(read(csv(), format!("a,b\n{row}\n")).events(), ["a,b", &format!("{row} <unparsed>")]);
}
