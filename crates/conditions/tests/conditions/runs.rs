//! What a run's metadata and an event's time decide, and selectors.

use fishweir_conditions::{Condition, Selector};
use fishweir_event::Timestamp;

use crate::{TIME, after, condition, event, metadata, select};

#[test]
fn metadata_decides_what_it_can() {
    let metadata = metadata("web1", &[("dc", "eu")]);
    for (text, expected) in [
        ("host = 'web1' and dc = 'eu'", Some(true)),
        ("host = 'web1' or status = 200", Some(true)),
        ("not (dc = 'eu' or status = 200)", Some(false)),
        ("host > 5 and status = 200", Some(false)),
        ("host = 'web1' and status = 200", None),
        ("rack is null", None),
        ("fields.host = 'web1'", None),
        ("now() > '2020-01-01'", None),
    ] {
        assert_eq!(condition(text).for_labels(&metadata), expected, "{text}");
    }
}

#[test]
fn the_time_range_is_as_narrow_as_the_comparisons() {
    let just_after = Timestamp::from_nanos(TIME.as_nanos() + 1);
    for (text, expected) in [
        ("time >= '2027-01-02 10:00Z' and a = 1", (Some(TIME), None)),
        ("not (time <= '2027-01-02 10:00Z' or now() < time)", (Some(just_after), Some(after(600)))),
        ("time between now() - interval '10m' and '2027-01-02 10:01Z'", (Some(TIME), Some(after(60)))),
        ("time = '2027-01-02 10:00Z' or time = now()", (Some(TIME), Some(after(600)))),
        ("time > now() or a = 1", (None, None)),
        ("time > received", (None, None)),
        ("time not between 1 and 2", (None, None)),
    ] {
        assert_eq!(condition(text).time_range(), expected, "{text}");
    }
}

#[test]
fn no_match_is_outside_the_time_range() {
    let (mut random, mut batch) = (fastrand::Rng::with_seed(7), event("{}"));
    (-3..3).for_each(|second| batch.push(0, after(second), b""));
    for _ in 0..300 {
        let mut text = "a is null".to_owned();
        for _ in 0..random.usize(1..4) {
            let mut sides = ["time".to_owned(), format!("now() - {}", random.u32(597..604))];
            random.shuffle(&mut sides);
            let comparison = random.choice(["=", "!=", "<", "<=", ">", ">=", "is distinct from"]).unwrap();
            let (not, join) =
                (random.choice(["", "not"]).unwrap(), random.choice(["and", "or not"]).unwrap());
            text = format!("{not} (({} {comparison} {}) {join} {text})", sides[0], sides[1]);
        }
        select(&text, &batch);
    }
}

#[test]
fn a_selector_needs_its_input_and_its_condition() {
    let (batch, mut selected) = (event(r#"{"a":1}"#), Vec::new());
    let from_web =
        |text: Option<&str>| Selector { sources: vec!["web".to_owned()], condition: text.map(condition) };
    for (selector, input, expected) in [
        (Selector::default(), "any", true),
        (from_web(None), "web", true),
        (from_web(None), "mail", false),
        (from_web(Some("a = 1")), "mail", false),
        (from_web(Some("a = 2")), "web", false),
        (from_web(Some("now() = received")), "web", true),
    ] {
        selector.select(input, &batch, &mut selected);
        assert_eq!(selected, [expected], "{selector:?}");
        assert_eq!(selector.matches(input, &batch.events().next().unwrap()), expected);
    }
}

#[test]
fn a_condition_is_stored_as_its_text() {
    let json = r#""a  == 1""#;
    assert_eq!(serde_json::to_string(&serde_json::from_str::<Condition>(json).unwrap()).unwrap(), json);
    assert!(serde_json::from_str::<Condition>(r#""a &&""#).unwrap_err().to_string().contains("column 3"));
}
