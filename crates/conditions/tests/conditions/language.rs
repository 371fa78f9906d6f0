//! What conditions mean where SQLite cannot say, or deliberately differs.

use fishweir_conditions::{Name, Scalar};

use crate::{event, select};

#[track_caller]
fn check(line: impl AsRef<[u8]>, truth: Option<bool>, conditions: &[&str]) {
    let batch = event(line);
    for text in conditions {
        let results = (select(text, &batch)[0], select(&format!("not ({text})"), &batch)[0]);
        assert_eq!(results, (truth == Some(true), truth == Some(false)), "{text}");
    }
}

#[test]
fn quotes_case_and_comments_are_read_as_in_sql() {
    let line = r#"{"level":"it's","user agent":"curl","a`b":1,"größe":2,"@version":"1","dir":"C:\\x"}"#;
    let conditions = [
        r#"level == "it's" AND level = 'it''s'"#,
        "`user agent` LIKE 'cu%' and `a``b` = 1 and größe = 2 and @version = 1",
        r"dir = 'C:\x' and dir like 'C:\%' and dir regexp '^C:\\'",
        "/* first */ Level is null -- second\r\n and LOWER(`host`) = 'web1'",
    ];
    check(line, Some(true), &conditions);
    assert_eq!(select("\u{feff}index = 'main'\r\n", &event(line)), [true]);
}

#[test]
fn words_of_sql_are_names() {
    let words = "user date timestamp from to end interval escape distinct select where order group key value values \
                 left position current_user exists all any array filter over at div xor match collate length now e x";
    for word in words.split(' ') {
        let text =
            format!("{word} = 1 and 1 = {word} and {word} in ({word}) and case when {word} then {word} end");
        check(format!(r#"{{"{word}":1}}"#), Some(true), &[&text]);
    }
}

#[test]
fn dots_reach_into_json_and_are_part_of_names() {
    let line = r#"{"a":{"b":{"c":1},"x.y":"é\n","list":[5,{"in":true}],"k\u0065y":null,"user-agent":2},"a.b":{"d":3},
        "log.level":"warn","twice":{"old":1},"twice":{"new":1,"new":2},"text":"{\"a\":1}"}"#;
    let conditions = [
        "a.b.c = 1 and a.b.d = 3 and log.level = 'warn' and length(a.x.y) = 2",
        "a.list.0 = 5 and a.list.1.in and a.list.2 is null and a.list like '[5,%'",
        "a.key is null and a.`user-agent` = 2 and `a`.b.`c` = 1 and `a.b.c` = 1",
        "twice.old is null and twice.new = 2 and text.a is null and a.b.c.d is null and log is null",
    ];
    check(line, Some(true), &conditions);
}

#[test]
fn labels_hide_fields_and_a_runs_fields_win() {
    let line = r#"{"host":"inner","time":5,"dc":"us","fields":{"env":"prod","host":"deep"}}"#;
    let conditions = [
        "host = 'web1' and source = 'app.log' and sourcetype = 'app' and index = 'main'",
        "fields.host = 'inner' and fields.time = 5 and dc = 'eu' and fields.dc = 'eu'",
        "fields.env = 'prod' and fields.fields.host = 'deep' and fields.message is null",
    ];
    check(line, Some(true), &conditions);
}

#[test]
fn text_compares_as_a_number_or_a_boolean_only_if_it_is_one() {
    let line = r#"{"n":"0500","r":" 1.5e1 ","word":"-","nan":"NaN","ok":"TRUE","id":18446744073709551615}"#;
    let conditions = [
        "n = 500 and n != '500' and n > 99 and n < '99' and r = 15 and n + r = 515",
        "word != 500 and word not in (1, 2, 3, 4) and n in (1, 2, 3, 500.0) and 500 in ('a', 'b', 'c', n)",
        "ok and ok = true and ok is true and word is not true and word is not false and true || '' = 'true'",
        "id = '18446744073709551615' and id != '18446744073709551614' and id > 1e19",
        "5.5 % 2 = 1.5 and 2 * 3 || 4 = 64 and abs(-9223372036854775807 - 1) > 0",
    ];
    check(line, Some(true), &conditions);
    check(line, None, &["word > 500", "word < 500", "word + 1 = 1", "nan > 0", "word", "1e308 * 10 > 0"]);
}

#[test]
fn times_compare_with_text_numbers_and_intervals() {
    let line = r#"{"at":"2027-01-02T10:05:00Z","epoch":1798884000}"#;
    let conditions = [
        "time = '2027-01-02 10:00z' and time = '2027-01-02t11:00:00.000+01:00' and time = '2027-01-02 05:00 -05'",
        "time = '2027-01-02T10:00Z' and time = '2027-01-02 10:00:00 UTC' and '2027-01-01' < time",
        "time between '0001-01-01' and '9999-12-31' and time in ('2027-01-02 10:00Z', 1, 2, 3)",
        "time = timestamp '2027-01-02 10:00Z' and time > DATE '2027-01-01'",
        "time = epoch and time < at and at = now() - interval '5 minutes' and at - time = 300",
        "time = now() - INTERVAL 10 MINUTE and time + interval '10' minutes = now()",
        "received - time = interval '1m 30s' and time + interval '-500ms' = '2027-01-02 09:59:59.5Z'",
        "time like '2027-01-02T10:00:00Z' and time + 0.25 like '%:00.250Z'",
    ];
    check(line, Some(true), &conditions);
    check(line, None, &["time > host", "time * 2 > 0", "time + time > 0"]);
}

#[test]
fn patterns_and_functions_know_unicode_and_survive_other_bytes() {
    let conditions = [
        "name ilike 'éCOLE%' and name not like 'éCOLE%' and name like '_cole 1__!%' escape '!'",
        "lower(name) = 'école 100%' and upper(name) = 'ÉCOLE 100%' and length(name) = 10",
        r"name regexp '(?i)^é\w+' and name not regexp '^c' and name rlike '\d%$' and trim(' a ') = 'a'",
        "contains(name, '0%') and contains(name, part) and starts_with(name, 'É') and ends_with(name, '%')",
    ];
    check(r#"{"name":"École 100%","part":100}"#, Some(true), &conditions);
    let conditions = [
        "message like 'caf%OK'",
        "message ilike 'caf%ok'",
        "lower(message) like '%ok'",
        "length(message) = 7",
    ];
    check(b"caf\xe9\nOK", Some(true), &conditions);
}

#[test]
fn in_cidr_reads_addresses_as_logs_write_them() {
    let line = r#"{"v4":"10.1.2.3","port":"10.1.2.3:80","mapped":"::ffff:10.1.2.3","v6":"[fd00::1]:443","word":"-"}"#;
    for name in ["v4", "port", "mapped"] {
        for network in ["10.0.0.0/8", "10.1.2.3", "10.1.2.9/24", "0.0.0.0/0", "::ffff:10.0.0.0/104"] {
            check(line, Some(true), &[&format!("in_cidr({name}, '{network}')")]);
        }
        check(line, Some(false), &[&format!("in_cidr({name}, '10.1.2.4/30', '::/0')")]);
    }
    check(line, Some(true), &["in_cidr(v6, '10.0.0.0/8', 'fc00::/7')"]);
    check(line, None, &["in_cidr(word, '0.0.0.0/0')", "in_cidr(missing, '::/0')"]);
}

#[test]
fn a_name_gives_typed_values_and_displays_as_it_parses() {
    let batch = event(r#"{"a":{"b":1.5,"c":[1]},"user agent":"curl"}"#);
    let event = batch.events().next().unwrap();
    for (text, value) in [
        ("a.b", Scalar::Real(1.5)),
        ("a.`c`", Scalar::Json(b"[1]")),
        ("user agent", Scalar::Text(b"curl".into())),
        ("time", Scalar::Time(crate::TIME)),
        ("` {``}`", Scalar::Null),
    ] {
        let name: Name = text.parse().unwrap();
        assert_eq!((name.value(&event), name.to_string().parse()), (value, Ok(name)));
    }
    assert_eq!(
        ["host", "fields.host", "time"].map(|text| text.parse::<Name>().unwrap().is_label()),
        [true, false, false]
    );
    assert!(["", "``", "`a", "{host}"].iter().all(|text| text.parse::<Name>().is_err()));
}
