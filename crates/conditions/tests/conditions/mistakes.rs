//! What is refused, and the limits.

use fishweir_conditions::{Condition, ConditionError};

use crate::{condition, event, select};

fn refusal(text: &str) -> ConditionError {
    text.parse::<Condition>().err().unwrap_or_else(|| panic!("{text} was accepted"))
}

#[test]
fn a_mistake_has_its_place_and_a_hint_and_repeats_no_literal() {
    // `^` marks the place.
    let cases = [
        ("^", "empty"),
        ("status >=^ ", "a value is missing"),
        ("a = 'hunter2' ^&& b = 2", "write and"),
        ("a = 'hunter2' || ^b = 2", "write or"),
        ("a like 'hunter2' || ^b like 'c'", "write or"),
        ("a like 'hunter2' || ^b = 1", "write or"),
        ("a is null || ^b is null", "write or"),
        ("(a = 1) || (^b = 2)", "write or"),
        ("a || ^b", "write or"),
        ("a != ^null", "is null"),
        ("a ^=~ 'hunter2'", "regexp"),
        ("a ^!~ 'hunter2'", "regexp"),
        ("a ^=> 1", ">="),
        ("a ^=== 1", "too many"),
        ("^!a", "write not"),
        ("a = 1 and\r\n  ^hunter2(b) = 1", "no such function"),
        ("^cast(a as int) = 1", "no such function"),
        ("^lower(a, 'hunter2') = 'b'", "lower(text)"),
        ("a regexp ^'hunter2('", "character 8"),
        ("a regexp ^'hunter2(?=a)'", "look-around"),
        (r"a regexp ^'hunter2\w{999}{999}'", "10 MiB"),
        ("a like ^b", "has to be a string"),
        ("a like ^'hunter2!' escape '!'", "escape character"),
        ("a like 'a' escape ^'hunter2'", "one character"),
        ("a = ^and b = 1", "a value is missing"),
        ("a regexp ^null 'hunter2'", "a value is missing"),
        ("a = _b ^'hunter2'", "quotes"),
        ("a = ^$hunter2", "variables"),
        ("^in = 1", "backticks"),
        ("in_cidr(a, ^'hunter2')", "10.0.0.0/8"),
        ("in_cidr(a, ^'10.0.0.0/33')", "not a network"),
        ("a = ^10.0.0.1", "quotes"),
        ("time > ^2027-01-02", "a date without quotes"),
        ("a = 1 and time < ^1/2/2027", "a date without quotes"),
        ("a = 'é' ^'hunter2'", "ends before"),
        ("a = 1 ^order by b", "ends before"),
        ("a = 1^; drop table b", "semicolon"),
        ("a = 1^)", "closes nothing"),
        ("(a = 1^", "a ) is missing"),
        ("a in (1 ^'hunter2')", "comma"),
        ("a in ^'hunter2'", "(1, 2)"),
        ("a in ^['hunter2']", "(1, 2)"),
        ("a in (^select b from c)", "select"),
        ("^where a = 1", "where"),
        ("a = ^'hunter2", "not closed"),
        ("^`a = 1", "backtick is not closed"),
        ("a = ^“hunter2”", "curly"),
        ("a is ^'hunter2'", "is null"),
        ("^1 < a < 5", "between"),
        ("a = 'b' or ^'hunter2'", "not a condition"),
        (r#"^"level" = 'hunter2'"#, "backticks"),
        ("time > ^'hunter2'", "not a time"),
        ("time > ^'2027-02-30'", "not a time"),
        ("time > now() - ^interval 'hunter2'", "not an interval"),
        ("time > now() - ^interval 1 month", "weeks"),
        ("case when a then 'hunter2'^", "end"),
    ];
    let mut failures = Vec::new();
    for (marked, expected) in cases {
        let before = marked.split('^').next().unwrap();
        let place = (before.split('\n').count(), before.rsplit('\n').next().unwrap().chars().count() + 1);
        let error = refusal(&marked.replacen('^', "", 1));
        let shown = format!("{error} {error:?}");
        if (error.line(), error.column()) != place || !shown.contains(expected) || shown.contains("hunter2") {
            failures.push(format!("{marked}: {error}"));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
    assert!(!format!("{:?}", condition("token = 'hunter2'")).contains("hunter2"));
}

fn on_small_stack(test: fn()) {
    #[allow(clippy::disallowed_methods, reason = "it needs a small stack")]
    std::thread::Builder::new().stack_size(512 << 10).spawn(test).unwrap().join().unwrap();
}

#[test]
fn long_lists_and_chains_work() {
    on_small_stack(|| {
        let batch = event(r#"{"a":9999,"b":1}"#);
        let join =
            |item: fn(usize) -> String, between| (0..10_000).map(item).collect::<Vec<_>>().join(between);
        for text in [
            format!("a in ({})", join(|n| format!("'{n:064}'"), ", ")),
            join(|n| format!("a = {n}"), " or "),
            format!("case a {} end", join(|n| format!("when {n} then true"), " ")),
            format!("b{} = 49001", "+b".repeat(49_000)),
        ] {
            assert_eq!(select(&text, &batch), [true]);
        }
    });
}

#[test]
fn nesting_works_up_to_its_limit_and_is_refused_beyond() {
    on_small_stack(|| {
        let batch = event(r#"{"a":1}"#);
        for (open, close, levels) in [
            ("(", ")", 1),
            ("not ", "", 1),
            ("- ", "", 1),
            ("abs(", ")", 1),
            ("a in (", ")", 0),
            ("not (", ")", 2),
            ("a and (a or (", "))", 4),
            ("case when ", " then a end", 1),
            ("a between 0 and (", ")", 2),
        ] {
            let nest =
                |depth: usize, middle| format!("{}{middle}{}", open.repeat(depth), close.repeat(depth));
            if let Some(depth) = 127_usize.checked_div(levels) {
                drop((select(&nest(depth, "a"), &batch), condition(&nest(depth, "a")).clone()));
                assert!(refusal(&nest(depth + 1, "a")).cause().contains("128 deep"), "{open}");
            }
            // A parser that tried each level twice would never finish these.
            refusal(&nest(60, "a +"));
            refusal(&nest(5000, "a"));
        }
    });
}

#[test]
fn text_beyond_the_limits_is_refused() {
    on_small_stack(|| {
        assert!(refusal(&format!("a = '{}'", "a".repeat(1 << 20))).cause().contains("1 MiB"));
        assert!(refusal(&format!("a{}", "+a".repeat(50_000))).cause().contains("100,000"));
        assert!(refusal(&"a".repeat(1025)).cause().contains("1024"));
        // Each of these leaves the parser with the deepest tree that fits.
        for link in ["+a", "=a", " is null", " or a"] {
            refusal(&format!("a{} = = ", link.repeat(49_990)));
        }
        refusal(&format!("a{}", "=a".repeat(49_990)));
    });
}
