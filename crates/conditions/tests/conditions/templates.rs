use std::time::Duration;

use fishweir_conditions::{Scalar, Template};
use fishweir_event::Timestamp;

use crate::{event, metadata};

fn template(text: &str) -> Template {
    text.parse().unwrap_or_else(|error| panic!("{text}: {error}"))
}

#[test]
fn values_are_escaped_and_the_templates_own_text_is_not() {
    let batch = event(r#"{"a":{"b":"x\/y"},"n":1.5,"user-agent":true,"a:b c":[1]}"#);
    for (text, expected) in [
        ("{host}/{ dc }/{a.b}é", "<web1>/<eu>/<x/y>é"),
        ("{n}{user-agent}{`a:b c`}{missing}", "<1.5><true><[1]><>"),
        ("{time:%Y/%m/%d %H:%M}|{received:%T%.3f}", "2027/01/02 10:00|10:01:30.000"),
        (
            "{time} {time:%s %z %Z %%} {time:%+}",
            "<2027-01-02T10:00:00Z> 1798884000 +0000 UTC % 2027-01-02T10:00:00+00:00",
        ),
        ("{'{'}{host}{'}'} {'%Y'} 100% %20%d0 {'%'}{n}", "{<web1>} %Y 100% %20%d0 %<1.5>"),
    ] {
        let mut out = Vec::new();
        template(text).render(&batch.events().next().unwrap(), &mut out, |value, out| {
            out.push(b'<');
            value.write(out);
            out.push(b'>');
        });
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }
}

#[test]
fn a_time_is_written_as_it_displays() {
    for nanos in [i64::MIN, -1, 0, 1_000, 120_000_000, 10_000_000_000, i64::MAX] {
        let (time, mut out) = (Timestamp::from_nanos(nanos), Vec::new());
        Scalar::Time(time).write(&mut out);
        assert_eq!(
            (Scalar::Text((&out).into()).to_time(), &out[..]),
            (Some(time), time.to_string().as_bytes())
        );
    }
}

#[test]
fn a_template_says_what_it_depends_on() {
    assert_eq!(
        ["", "a{'%'}b", "a{host}"].map(|text| template(text).literal().map(str::len)),
        [Some(0), Some(3), None]
    );
    let path = template("logs/a{host}-{index}.log");
    assert_eq!((path.prefix(), path.suffix(), path.depends_only_on_labels()), ("logs/a", ".log", true));
    for (text, is_per_run, seconds) in [
        ("{host}{dc}{received:%S}", true, None),
        ("{time:%Y}{rack}", false, Some(86_400.0)),
        ("{time:%F}{time:%p}", true, Some(3600.0)),
        ("{time:%R}{message}", false, Some(60.0)),
        ("{time:%c}", true, Some(1.0)),
        ("{time:%3f}", true, Some(1e-9)),
        ("{time}", true, Some(1e-9)),
    ] {
        let template = template(text);
        assert!(!template.depends_only_on_labels());
        assert_eq!(
            template.depends_only_on_run_and_time(&metadata("web1", &[("dc", "eu")])),
            is_per_run,
            "{text}"
        );
        assert_eq!(template.time_unit(), seconds.map(Duration::from_secs_f64), "{text}");
    }
}

#[test]
fn the_templates_of_other_tools_are_refused_with_a_hint() {
    for (text, column, hint) in [
        ("é/{{ host }}", 3, "{host}"),
        ("app-%Y-%m.log", 5, "{time:%Y-%m-%d}"),
        ("{%Y}", 1, "{time:%Y-%m-%d}"),
        ("%{host}", 1, "{host}"),
        ("$a/${host}", 4, "{'$'}{host}"),
        ("{.host}", 1, "{host}"),
        ("a{host", 2, "not closed"),
        ("a}", 2, "closes nothing"),
        ("{}", 1, "empty"),
        ("{'a", 1, "not closed"),
        (r#"{"a":1}"#, 1, "{'{'}"),
        ("{host:%Y}", 1, "only time"),
        ("{time:%Q}", 1, "strftime"),
        ("{time:%#z}", 1, "strftime"),
        ("{time:yyyy-MM-dd}", 1, "strftime"),
    ] {
        let error = text.parse::<Template>().unwrap_err();
        assert!(error.column() == column && error.to_string().contains(hint), "{text}: {error}");
    }
}
