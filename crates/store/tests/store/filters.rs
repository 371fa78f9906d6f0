use std::sync::Arc;

use fishweir_event::{Batch, Metadata, Sink, StreamId, Timestamp};
use fishweir_store::Filter;
use proptest::collection::vec;
use proptest::prelude::*;
use regex::bytes::RegexBuilder;
use tempfile::tempdir;

use crate::harness::{Harness, NOW, drain, numbers, seeded, segment};

const PATTERNS: [&str; 14] = [
    "ab",
    "^a",
    "b$",
    "^$",
    "",
    r"\Aa",
    r"b\z",
    "(?-m)^a.$",
    r"a\sb",
    "a[^c]*b",
    r"\bb\b",
    "(?s)a.*b|c",
    r"^\s",
    r"(?R)a\r$",
];

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn searching_a_whole_frame_finds_what_searching_each_event_would(texts in vec("[abc \r\n]{0,4}", 1..300)) {
        let dir = tempdir().unwrap();
        let mut harness = Harness::in_memory(dir.path(), 1 << 20);
        let mut batch = Batch::new();
        texts.iter().for_each(|text| batch.push(0, NOW, text.as_bytes()));
        harness.sink.write(&batch).unwrap();
        harness.commit_unsynced();
        for pattern in PATTERNS {
            let regex = RegexBuilder::new(pattern).multi_line(true).build().unwrap();
            let expected: Vec<_> = texts.iter().filter(|text| regex.is_match(text.as_bytes())).cloned().collect();
            let mut reader = harness.reader(Filter::new().grep(pattern).unwrap());
            let each = |batch: &Batch| batch.events().map(|event| event.text().into_owned()).collect();
            prop_assert_eq!(drain(|batch| reader.read(batch).unwrap(), each).0, expected, "{}", pattern);
        }
    }
}

#[test]
fn times_and_names_choose_events_and_rule_out_frames_unread() {
    let dir = tempdir().unwrap();
    let mut harness = Harness::in_memory(dir.path(), 1);
    let frames =
        [[("web1", "/var/log/a.log"), ("web2", "/var/log/app[1")], [("db1", "b.log"), ("db2", "b.log")]];
    let mut number = 0;
    for runs in frames {
        let mut batch = Batch::new();
        for (host, source) in runs {
            batch.begin_run(StreamId::from_name(host), Arc::new(Metadata::new(host, source, "app")));
            for _ in 0..2 {
                batch.push(0, Timestamp::from_nanos(number), number.to_string().as_bytes());
                number += 1;
            }
        }
        harness.sink.write(&batch).unwrap();
    }
    harness.commit_unsynced();
    let find = |filter| {
        let mut reader = harness.reader(filter);
        numbers(|batch| reader.read(batch).unwrap())
    };
    let (all, at) = (Filter::new, Timestamp::from_nanos);
    assert_eq!(find(all().since(at(3)).until(at(5))).0, [3, 4]);
    assert_eq!(find(all().host("web2").host("db?")).0, [2, 3, 4, 5, 6, 7]);
    assert_eq!(find(all().source("*.log").host("*1").grep("[15]").unwrap()).0, [1, 5]);
    assert_eq!(find(all().source("/var/log/app[1").sourcetype("app").index("main")).0, [2, 3]);
    assert!(find(all().host("web")).0.is_empty() && find(all().index("other")).0.is_empty());
    let meeting = |text: &str| all().condition(text.parse().unwrap());
    assert_eq!(find(meeting("host like 'db%' or message = '1'")).0, [1, 4, 5, 6, 7]);
    assert_eq!(
        find(meeting("message > 2").condition("host != 'db1'".parse().unwrap()).until(at(7))).0,
        [3, 6]
    );
    assert_eq!(find(all().stream(StreamId::from_name("web2"))).0, [2, 3]);
    let early = "time <= '1970-01-01T00:00:00.000000003Z'";
    assert_eq!(find(meeting(early)).0, [0, 1, 2, 3]);
    assert!(all().grep("(").unwrap_err().to_string().contains("unclosed"));

    let mut bytes = std::fs::read(segment(dir.path(), 4)).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(segment(dir.path(), 4), bytes).unwrap();
    assert_eq!([all(), all().host("web*"), all().until(at(4))].map(|filter| find(filter).1), [4, 0, 0]);
    let conditions = [early, "host = 'web1' and status = 200", "host = 'web1' or status = 200"];
    assert_eq!(conditions.map(|text| find(meeting(text)).1), [0, 0, 4]);
}
