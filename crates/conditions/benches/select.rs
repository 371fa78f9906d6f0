//! The cost of each kind of condition, and of templates, for each event.
#![allow(missing_docs, clippy::unwrap_used)]

use std::sync::Arc;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use fishweir_conditions::{Condition, Template};
use fishweir_event::{Batch, FieldParser, Metadata, Parser, ParserState, StreamId, Timestamp};

fn batch() -> Batch {
    let (mut batch, mut random) = (Batch::new(), fastrand::Rng::with_seed(1));
    batch.begin_run(StreamId::default(), Arc::new(Metadata::new("web1", "app.log", "app")));
    for position in 0..4096 {
        let line = serde_json::json!({
            "level": random.choice(["info", "info", "warn", "ERROR"]),
            "status": random.choice([200, 200, 200, 404, 503]),
            "path": format!("/{}/{}", random.choice(["api", "static"]).unwrap(), random.u32(..)),
            "client": format!("{}.0.0.{}", random.u8(9..12), random.u8(..)),
            "user": format!("user{}", random.u32(..20_000)),
            "text": "the request was served from the cache of the nearest region",
            "pod": {"namespace": random.choice(["shop", "mail"]), "name": "web-5d9c7b"},
        });
        batch.push(position, Timestamp::from_nanos(position as i64 * 1_000_000), line.to_string().as_bytes());
    }
    FieldParser::new(&Parser::Json).unwrap().parse(&mut ParserState::default(), &mut batch, 0);
    batch
}

fn conditions(criterion: &mut Criterion) {
    let (batch, mut selected) = (batch(), Vec::new());
    let users: Vec<_> = (0..10_000).map(|number| format!("'user{number}'")).collect();
    let mut group = criterion.benchmark_group("select");
    group.throughput(Throughput::Elements(batch.len() as u64));
    for (name, text) in [
        ("labels", "host like 'web%' and index = 'main'"),
        ("time", "time >= '1970-01-01 00:00:02'"),
        ("number", "status >= 500"),
        ("two fields", "level = 'ERROR' or status >= 500"),
        ("nested", "pod.namespace = 'shop'"),
        ("like", "message like '%timeout%'"),
        ("ilike", "message ilike '%timeout%'"),
        ("regexp", r"path regexp '^/api/\d+5$'"),
        ("lower", "lower(level) = 'error'"),
        ("in_cidr", "in_cidr(client, '10.0.0.0/8')"),
        ("list of 10,000", &format!("user in ({})", users.join(", "))),
    ] {
        let condition: Condition = text.parse().unwrap();
        group.bench_function(name, |b| b.iter(|| condition.select(&batch, &mut selected)));
    }
}

fn templates(criterion: &mut Criterion) {
    let (batch, mut out) = (batch(), Vec::new());
    let mut group = criterion.benchmark_group("render");
    group.throughput(Throughput::Elements(batch.len() as u64));
    for (name, text) in [("field", "{host}/{status}.log"), ("date", "{host}/{time:%Y-%m-%d}.log")] {
        let template: Template = text.parse().unwrap();
        group.bench_function(name, |b| {
            b.iter(|| {
                out.clear();
                batch
                    .events()
                    .for_each(|event| template.render(&event, &mut out, |value, out| value.write(out)));
            });
        });
    }
}

criterion_group!(benches, conditions, templates);
criterion_main!(benches);
