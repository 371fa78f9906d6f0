use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

/// 2027-01-02T00:00:00Z
const MODIFIED: Timestamp = Timestamp::from_nanos(1_798_848_000_000_000_000);

/// The time of each line of one stream, or `-`, and the stream's note.
fn stream(format: Option<&str>, zone: &str, lines: &[&str]) -> (Vec<String>, Option<String>) {
    let (mut finder, mut state) = (TimeFinder::new(format, Some(zone)).unwrap(), TimeState::default());
    let mut time = |line: &&str| finder.find(&mut state, line.as_bytes(), MODIFIED);
    let times = lines.iter().map(|line| time(line).map_or("-".into(), |time| time.to_string())).collect();
    (times, state.take_note())
}

fn times(lines: &[&str]) -> Vec<String> {
    stream(None, "UTC", lines).0
}

/// Lines whose timestamp is where a message's text cannot be.
const OWN: &[&str] = &[
    "2026-12-30T10:15:02Z a",
    "2026-12-30t10:15:02z",
    "2026-12-30 12:15:02,000 +0200 INFO b",
    "2026-12-30T15:45:02+05:30 host app: due 2020-01-01T00:00:00Z",
    "2026-12-30 10:15:02 status installed libc6:amd64",
    "2026/12/30 10:15:02 [error] 7#7: d",
    "2026.12.30 10:15:02.000000 [ 1 ] {} <Information> up",
    "2026-12-30 10:15:02,192.0.2.1,GET",
    "2026-12-30 10:15:02,45,GET",
    "2026:12:30-10:15:02 utm ulogd[7]: up",
    "2026-12-30-11.15.02.000000+060 I1234E512 LEVEL: Event",
    "2026-12-30_10-15-02 up",
    "20261230-10:15:2:0|Steps|up",
    "[2026-12-30][10:15:02] up",
    "\"12/30/2026\";\"1:15:02 PM +0300\";up",
    "2026年12月30日 10:15:02 up",
    "2026年12月30日 上午10时15分02秒 up",
    "2026. 12. 30. 오전 10:15:02 up",
    "12月 30, 2026 10:15:02 上午 org.example.Main start",
    "30-Dez-2026 10:15:02.000 INFO [main] up",
    "30. Dez. 2026 10:15:02 up",
    "déc. 30, 2026 10:15:02 AM org.example.Main start",
    "dic 30 10:15:02 host app: up",
    "30 de diciembre de 2026 10:15:02 up",
    "30 ДЕК. 2026 г., 10:15:02 up",
    "December 30th, 2026 at 10:15:02 up",
    "Dec-30-26 10:15:02 up",
    "30Dec2026 10:15:02 accept",
    "@400000006b34d9b000000000 up",
    "<134>1 1798625702.000000000 mx flows",
    "id=fw msg='a b' time='2026-12-30 10:15:02'",
    "2026-12-30 10:15:02 -10 degrees",
    "2026-12-30 10:15:02 -12.5 dBm",
    "2026-12-30T10:15:02Z web1 nginx: 192.0.2.1 - - [01/Jan/2020:00:00:00 +0000] \"GET /\"",
    "2026-12-30 11:15:02.000 CET [77] LOG:  up",
    "2026-12-30 02:15:02 PST [77] LOG:  up",
    "2026-12-30 07:15:02.000 -03 [77] LOG:  up",
    "2026-12-30 18:15:02 GMT+8 up",
    "2026-12-30\t10:15:02\tFRA2",
    "20261230T101502Z up",
    "\"2026-12-30 10:15:02\",\"csv\"",
    "192.0.2.1 - - [30/Dec/2026:05:15:02 -0500] \"GET /?at=2020-01-01T00:00:00 HTTP/1.1\" 200 5",
    "example.org:443 2001:db8::10:15 - bob [30/DEC/2026:10:15:02 +0000] \"GET /\"",
    "[Wed Dec 30 10:15:02.000000 2026] [core:notice] c",
    "Wed Dec 30 11:15:02 CET 2026 up",
    "Wed, 30 Dec 2026 10:15:02 GMT",
    "Dec 30 10:15:02 2001:db8::1 nginx: 192.0.2.1 - - [01/Jan/2020:00:00:00 +0000] \"GET /\"",
    "<34>dec 30 10:15:02 host su: failed",
    "<34>1 2026-12-30T10:15:02Z host su - - - failed",
    "<189>117: *Dec 30 10:15:02.000 UTC: %LINK-5-CHANGED",
    "<190>2026 Dec 30 10:15:02 switch %ETHPORT",
    "<189>date=2026-12-30 time=10:15:02 devname=fw",
    r#"date=2026-12-30 time=03:15:02 msg="a tz=+0100" eventtime=1 tz="-0700" type="traffic""#,
    "date=2026-12-30,time=15:45:02,devname=fw,tz=+0530",
    r#"date=2026-12-30 time=11:15:02 timezone="Africa/Lagos" log_id=1"#,
    "2026-12-30 11:15:02 WAT [77] LOG:  up",
    "Wed Dec 30 12:15:02 CAT 2026 up",
    "Dec 30, 2026 10:15:02 AM org.example.Main start",
    "December 30, 2026 1:15:02\u{202f}PM +0300",
    "30-Dec-2026 10:15:02.000 INFO [main] up",
    "[30-Dec-2026 10:15:02 UTC] PHP Warning",
    "[30-Dec-2026 11:15:02 Europe/Berlin] PHP Warning",
    "[30-Dec-2026 07:15:02 America/Argentina/Buenos_Aires] PHP Warning",
    "2026-12-30 10:15:02 Input/output error",
    "2026-12-30 1:15:02 p.m. +0300",
    "4711:M 30 Dec 2026 10:15:02.000 * Ready",
    "I1230 10:15:02.000000    7 main.go:1] up",
    "E20261230 10:15:02.000000 7 main.cc:1] up",
    "I, [2026-12-30T10:15:02.000000 #7]  INFO -- : up",
    "INFO  [main] 2026-12-30 10:15:02,000 Daemon.java:1 - up",
    "[GIN] 2026/12/30 - 10:15:02 | 200 |",
    "\x1b[2m2026-12-30T10:15:02Z\x1b[0m INFO up",
    "12/30/2026 10:15:02 AM up",
    "30/12/2026 10:15:02 up",
    "30.12.2026 10:15:02 up",
    "12-30 10:15:02.000  77  77 I Tag: up",
    "1798625702.000    45 192.0.2.1 TCP_MISS/200",
    r#"{"level":"info","ts":1798625702.0,"msg":"e"}"#,
    r#"{"ts":1.798625702e+09}"#,
    r#"{"msg":"\"ts\":1500000000 at 2020-01-01 00:00:00","req":{"ts":1500000000},"ts":1798625702000}"#,
    r#"{"time":12.5, "date":"2020-01-01 00:00", "@timestamp" : "2026-12-30T10:15:02Z"}"#,
    r#"{"t":{"$date":"2026-12-30T10:15:02.000+00:00"},"s":"I"}"#,
    r#"{"__REALTIME_TIMESTAMP":"1798625702000000"}"#,
    r#"level=info msg="time=2020-01-01T00:00:00Z" time="2026-12-30T10:15:02Z""#,
    "ts=1798625702000000000 caller=main.go:1",
    "type=LOGIN msg=audit(1798625702.000:42): f",
];

#[test]
fn the_usual_formats_are_read_alone_and_after_any_other() {
    for line in OWN {
        assert_eq!(times(&[line]), ["2026-12-30T10:15:02Z"], "{line}");
        for before in OWN {
            assert_eq!(times(&[before, line])[1], "2026-12-30T10:15:02Z", "{line} after {before}");
        }
    }
}

#[test]
fn a_stamp_in_the_middle_of_a_line_is_read_where_a_stream_keeps_it() {
    for line in [
        "Start-Date: 2026-12-30  10:15:02",
        "update-alternatives 2026-12-30 10:15:02: run",
        "<187>9: gw2 LC/0/2/CPU0:Dec 30 10:15:02.000 : ifmgr[214]",
        "192.0.2.1, -, 12/30/26, 10:15:02, W3SVC1",
        "[1798625702] SERVICE ALERT",
        "261230 10:15:02 mysqld_safe starting",
        "261230 101502 148 INFO up",
        "20261230101502 up",
        "[12.30 10:15:02] up",
        "[7:7:1230/101502.000000:ERROR:main.cc(1)] up",
        "10:15:02 12/30/2026 up",
        "30 Dec 26 10:15:02 UTC up",
        "2 123456789010 eni-1 192.0.2.7 22 4249 1798625702 1798625762 ACCEPT",
        r#"web-1  | {"level":"info","ts":1798625702.0}"#,
        r#"{"user":{"created":"2019-01-01T08:00:00Z"},"loggedAt":"2026-12-30T10:15:02Z"}"#,
        r#"{"date":"2026-12-30","time":"10:15:02"}"#,
        "    2026-12-30 10:15:02 indented",
        r#"{"created":"2026-12-30T10:15:02Z"}"#,
    ] {
        assert_eq!(
            times(&[line, "other", line]),
            ["2026-12-30T10:15:02Z", "-", "2026-12-30T10:15:02Z"],
            "{line}"
        );
    }
}

#[test]
fn fractions_twelve_hour_clocks_and_leap_seconds_are_exact() {
    for (line, time) in [
        ("2026-12-30 10:15:02,25 a", "2026-12-30T10:15:02.250Z"),
        ("2026-12-30 10:15:02,500:DEBUG:root:a", "2026-12-30T10:15:02.500Z"),
        ("2026-12-30 10:15:02,500,INFO,a", "2026-12-30T10:15:02.500Z"),
        ("2026-12-30 10:15:02,500. a", "2026-12-30T10:15:02.500Z"),
        ("20261231-0:0:1:5|a", "2026-12-31T00:00:01.005Z"),
        ("12/30/2026 1:15:02 PM;a", "2026-12-30T13:15:02Z"),
        ("12月 30, 2026 1:15:02 下午 a", "2026-12-30T13:15:02Z"),
        (r#"{"instant":{"epochSecond":1798625702,"nanoOfSecond":5000000}}"#, "2026-12-30T10:15:02.005Z"),
        ("2026-12-30 10:15:02:123 a", "2026-12-30T10:15:02.123Z"),
        ("2026-12-30T10:15:02.123456789012+01:00", "2026-12-30T09:15:02.123456789Z"),
        ("{\"time\":1798625702123.5}", "2026-12-30T10:15:02.123500Z"),
        ("12/30/2026 12:05:00 AM", "2026-12-30T00:05:00Z"),
        ("12/30/2026 12:05 pm", "2026-12-30T12:05:00Z"),
        ("Dec 30 10:15:02 pm-host app", "2026-12-30T10:15:02Z"),
        ("2016-12-31T23:59:60Z", "2017-01-01T00:00:00Z"),
    ] {
        assert_eq!(times(&[line]), [time], "{line}");
    }
}

#[test]
fn what_only_looks_like_a_time_is_not_one() {
    for line in [
        "1234567890 order shipped",
        "2025550123 called",
        "order 1698625702 shipped",
        "the order 1798625702 shipped",
        "a backup was made at 2026-12-30 10:15:02",
        "10:15:02:12:34:56 joined",
        "30 jui 2026 10:15:02",
        "1798625702-abc",
        r#"{"id":1698625702,"time":3000000000}"#,
        r#"{"time":"0001-01-01T00:00:00Z"}"#,
        "2026-02-30 10:15:02",
        "2026-13-12 10:15:02",
        "2026-12-30 24:15:02",
        "10.10.10.10:22 aa:10:15:02:cc",
        "Decimal 30 10:15:02",
        "score 3-1 10:15",
        "[   12.345678] usb 1-1",
    ] {
        assert_eq!(times(&[line]), ["-"], "{line}");
    }
}

#[test]
fn dates_in_messages_displace_neither_the_time_nor_what_was_learned() {
    let mut lines =
        vec!["13/04/2026 10:15:02 failed", "ValueError: 04/20/2020 00:00:00 is past", "1798625702 rows"];
    lines.extend(["    due 2027-01-01 00:00:00"; 4]);
    lines.push("11/04/2026 10:15:02 next");
    let (times, note) = stream(None, "UTC", &lines);
    assert_eq!(times[1..7], ["-"; 6]);
    assert_eq!((&*times[7], note), ("2026-04-11T10:15:02Z", None));
}

#[test]
fn a_banner_does_not_hide_the_streams_stamps_for_good() {
    let line = "web1 app 2026-12-30 10:15:02 up";
    assert_eq!(
        times(&["built 2020-01-01 00:00:00", line, line, line, line])[3..],
        ["2026-12-30T10:15:02Z"; 2]
    );
}

#[test]
fn a_missing_year_is_the_nearest_that_is_not_well_after_the_file_was_written() {
    let lines = ["Dec 31 23:59:59 a", "Jan  3 00:00:00 a", "May  1 00:00:00 a", "Feb 29 00:00:00 a"];
    let days: Vec<_> = times(&lines).iter().map(|time| time[..10].to_owned()).collect();
    assert_eq!(days, ["2026-12-31", "2027-01-03", "2026-05-01", "2024-02-29"]);
}

#[test]
fn a_file_that_has_grown_for_eleven_months_has_no_line_in_the_future() {
    let lines = ["Feb 10 00:00:00 a", "Jun 30 00:00:00 a", "Jul  4 00:00:00 a", "Jan  1 00:00:00 a"];
    let days: Vec<_> = times(&lines).iter().map(|time| time[..10].to_owned()).collect();
    assert_eq!(days, ["2026-02-10", "2026-06-30", "2026-07-04", "2027-01-01"]);
}

#[test]
fn a_guess_at_the_day_and_month_order_is_reported() {
    let (times, note) = stream(None, "UTC", &["01/02/2027 00:00:00 a"]);
    assert_eq!(times, ["2027-01-02T00:00:00Z"]);
    assert!(note.unwrap().contains("time_format"));
    assert!(stream(None, "UTC", &["26/12/30 10:15:02 a"]).1.is_some());
    let (times, note) = stream(None, "UTC", &["04/04/2026 00:00", "04/30/2026 00:00", "06/05/2026 00:00"]);
    assert_eq!((&*times[2], note), ("2026-06-05T00:00:00Z", None));
}

#[test]
fn the_hour_that_comes_twice_and_the_one_that_is_skipped_keep_the_log_in_order() {
    let clock = |day: &str, time_colons: &[&str]| {
        let lines: Vec<_> = time_colons.iter().map(|clock| format!("{day} {clock}:00 a")).collect();
        let times = stream(None, "america/new_york", &lines.iter().map(String::as_str).collect::<Vec<_>>()).0;
        times.iter().map(|time| time[11..16].to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(
        clock("2026-11-01", &["00:59", "01:00", "01:50", "01:49", "01:00", "01:55", "02:00"]),
        ["04:59", "05:00", "05:50", "05:49", "06:00", "06:55", "07:00"]
    );
    assert_eq!(
        clock("2026-03-08", &["01:59", "02:00", "02:30", "03:31"]),
        ["06:59", "07:00", "07:30", "07:31"]
    );
}

#[test]
fn a_w3c_log_is_in_utc_unless_a_zone_is_configured() {
    let lines = ["#Version: 1.0", "2026-12-30 10:15:02 192.0.2.1 GET /"];
    let (mut finder, mut state) = (TimeFinder::new(None, None).unwrap(), TimeState::default());
    let time = lines.iter().filter_map(|line| finder.find(&mut state, line.as_bytes(), MODIFIED)).last();
    assert_eq!(state.zone, state::StatedZone::UsuallyUtc);
    assert_eq!(time.unwrap().to_string(), "2026-12-30T10:15:02Z");
    assert_eq!(stream(None, "Asia/Tokyo", &lines).0[1], "2026-12-30T01:15:02Z");
}

#[test]
fn an_abbreviation_with_several_meanings_is_settled_by_the_zone_or_reported() {
    let read = |zone| stream(None, zone, &["2026-12-30 10:15:02 CST [7] LOG"]);
    assert_eq!(read("Asia/Shanghai"), (vec!["2026-12-30T02:15:02Z".into()], None));
    assert_eq!(read("America/Chicago"), (vec!["2026-12-30T16:15:02Z".into()], None));
    assert!(read("UTC").1.unwrap().contains("time_zone"));
}

#[test]
fn an_unknown_zone_is_reported_unless_one_is_configured_and_a_word_is_not() {
    let note = |format, zone, line: &str| {
        let (mut finder, mut state) = (TimeFinder::new(format, zone).unwrap(), TimeState::default());
        finder.find(&mut state, line.as_bytes(), MODIFIED).unwrap();
        state.take_note()
    };
    for (format, line) in [
        (None, "2026-12-30 10:15:02 YEKT up"),
        (None, "[30-Dec-2026 10:15:02 Europe/Atlantis] up"),
        (None, r#"date=2026-12-30 time=10:15:02 timezone="(GMT-8:00)Pacific Time""#),
        (Some("%F %T %Z"), "2026-12-30 10:15:02 MESZ up"),
    ] {
        assert!(note(format, None, line).unwrap().contains("not known"), "{line}");
        assert_eq!(note(format, Some("Asia/Yekaterinburg"), line), None, "{line}");
    }
    for word in ["GET /", "POST /", "CRIT disk", "ALERT disk", "INFO up", "Input/output error"] {
        assert_eq!(note(None, None, &format!("2026-12-30 10:15:02 {word}")), None, "{word}");
    }
    assert!(note(None, Some("UTC"), "2026-12-30 10:15:02 AST up").unwrap().contains("several meanings"));
}

#[test]
fn a_configured_format_is_found_anywhere_in_the_line() {
    for (format, line, time) in [
        ("%d/%m/%Y %H:%M:%S", "01/02/2026 11:15:02 a", "2026-02-01T10:15:02Z"),
        ("%Y-%m-%d %H:%M:%S,%f", "app é 2026-12-30 11:15:02,25 a", "2026-12-30T10:15:02.250Z"),
        ("%Y%m%d%H%M%S%z", "id=7 at=20261230101502Z", "2026-12-30T10:15:02Z"),
        ("%b %e %I:%M %p %Z", "[DEC 30 05:15 am EST] a", "2026-12-30T10:15:00Z"),
        ("%y%m%d %H%M%S", "261230 111502 a", "2026-12-30T10:15:02Z"),
        ("%H:%M:%S%.f", "11:15:02.5 [main] a", "2027-01-01T10:15:02.500Z"),
        ("%Y.%j", "2026.364 a", "2026-12-29T23:00:00Z"),
        ("%s", "job 7 at 1234567890", "2009-02-13T23:31:30Z"),
    ] {
        assert_eq!(stream(Some(format), "Europe/Paris", &[line]), (vec![time.into()], None), "{format}");
    }
    assert!(stream(Some("%d/%m/%Y"), "UTC", &["2026-12-30 10:15:02"]).1.unwrap().contains("does not match"));
}

#[test]
fn a_repeated_syslog_timestamp_still_takes_what_follows_it_and_the_time_of_receipt() {
    let new = || TimeFinder::new(None, Some("UTC")).unwrap();
    let mut used = new();
    for rest in [" web1", " pm", " nachm. a", " z", " CET a", " +0100 a", " 2020 a", ".5 a", " 10.0.0.1", ""]
    {
        for now in [MODIFIED, Timestamp::default()] {
            let read = |finder: &mut TimeFinder, rest, now| {
                finder.read_received(
                    &mut TimeState::default(),
                    format!("Jan  3 10:15:02{rest}").as_bytes(),
                    now,
                )
            };
            read(&mut used, " web1", MODIFIED).unwrap();
            assert_eq!(read(&mut used, rest, now), read(&mut new(), rest, now), "{rest}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_damaged_line_reads_the_same_whatever_the_finder_saw_before(
        line in select(OWN),
        edits in prop::collection::vec((0..60usize, prop_oneof![any::<u8>(), b' '..b';']), 0..3),
        len in 0..120usize,
        modified in prop_oneof![Just(MODIFIED.as_nanos()), any::<i64>(), Just(i64::MIN), Just(i64::MAX)],
        format in prop::option::weighted(0.2, select(&["%F %T%.f %z", "%T", "%s", "%b %d"][..])),
    ) {
        let mut damaged = line.as_bytes().to_vec();
        for (at, byte) in edits {
            damaged[at % line.len()] = byte;
        }
        damaged.truncate(len);
        let find = |finder: &mut TimeFinder, line| {
            finder.find(&mut TimeState::default(), line, Timestamp::from_nanos(modified))
        };
        let [mut fresh, mut used] = [(); 2].map(|()| TimeFinder::new(format, None).unwrap());
        find(&mut used, line.as_bytes());
        prop_assert_eq!(find(&mut used, &damaged), find(&mut fresh, &damaged));
    }
}
