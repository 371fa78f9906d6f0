//! The cost of each parser, and of rules.
#![allow(missing_docs, clippy::unwrap_used)]

mod samples;

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use fishweir_event::{Batch, FieldParser, Parser, ParserState, Redaction, TextRules};

fn time(criterion: &mut Criterion, group: &str, name: &str, style: &str, mut work: impl FnMut(&mut Batch)) {
    let sample = samples::batch(style);
    // As in a pipeline, the batch's memory is reused.
    let batch = std::cell::RefCell::new(Batch::new());
    let refill = || {
        let mut batch = batch.borrow_mut();
        batch.clear();
        sample.events().for_each(|event| batch.push(0, event.time(), event.bytes()));
    };
    criterion.benchmark_group(group).throughput(Throughput::Elements(sample.len() as u64)).bench_function(
        name,
        |b| {
            b.iter_batched(refill, |()| work(&mut batch.borrow_mut()), BatchSize::PerIteration);
        },
    );
}

fn parsers(criterion: &mut Criterion) {
    let columns = "date time ip method path query status bytes agent".split(' ').map(String::from).collect();
    let pattern =
        r#"^(?<client>\S+) \S+ \S+ \[(?<time>[^\]]+)\] "(?<request>[^"]*)" (?<status>\d+) (?<rest>.*)"#;
    let words = r"(?<date>[\d-]+) (?<time>\S+) (?<ip>[\w.]+) (?<method>\w+) (?<path>.*?) - (?<status>\w+) (?<size>\w+)";
    for (name, style, parser) in [
        ("json", "json", Parser::Json),
        ("logfmt", "logfmt", Parser::Logfmt),
        ("combined", "combined", Parser::Combined),
        ("columns", "columns", Parser::Columns(columns)),
        ("regex", "combined", Parser::Regex(pattern.to_owned())),
        ("regex of words", "columns", Parser::Regex(words.to_owned())),
        ("regex, unanchored", "combined", Parser::Regex(r#"" (?<status>\d+) (?<bytes>\d+)"#.to_owned())),
    ] {
        let mut parser = FieldParser::new(&parser).unwrap();
        time(criterion, "parse", name, style, |batch| {
            assert_eq!(parser.parse(&mut ParserState::default(), batch, 0).unparsed, 0);
        });
    }
}

fn rules(criterion: &mut Criterion) {
    for (name, drop, redact) in [
        ("a word that is absent", Some("healthz"), None),
        ("an anchor", Some("^DEBUG"), None),
        ("a third dropped", Some("curl/"), None),
        ("a secret that is absent", None, Some(r"password=\S+")),
        ("a card number that is absent", None, Some(r"\b\d{4}( \d{4}){3}\b")),
        ("every line redacted", None, Some(r"^\S+")),
    ] {
        let (drop, redact) = (drop.map(String::from), redact.map(Redaction::new));
        let mut rules = TextRules::new(drop.as_slice(), redact.as_slice()).unwrap();
        time(criterion, "rules", name, "combined", |batch| {
            rules.apply(batch, 0);
        });
    }
}

criterion_group!(benches, parsers, rules);
criterion_main!(benches);
