//! The cost of writing a batch in each format.
#![allow(missing_docs, clippy::unwrap_used)]

mod samples;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use fishweir_event::{Batch, FieldParser, Format, Parser, ParserState};

fn parsed(style: &str) -> Batch {
    let mut batch = samples::batch(style);
    let parser: Parser = style.parse().unwrap();
    FieldParser::new(&parser).unwrap().parse(&mut ParserState::default(), &mut batch, 0);
    batch
}

fn output(criterion: &mut Criterion) {
    let mut every_second_line = samples::batch("combined");
    let mut keep = false;
    every_second_line.retain(|_| {
        keep = !keep;
        keep
    });
    let mut group = criterion.benchmark_group("output");
    for (name, format, batch) in [
        ("raw", Format::Raw, samples::batch("combined")),
        ("raw, gathered", Format::Raw, every_second_line),
        ("json", Format::Json, samples::batch("combined")),
        ("json of json lines", Format::Json, samples::batch("json")),
        ("json with access-log fields", Format::Json, parsed("combined")),
        ("json with json fields", Format::Json, parsed("json")),
    ] {
        let mut scratch = Vec::new();
        group.throughput(Throughput::Elements(batch.len() as u64));
        group.bench_function(name, |b| b.iter(|| format.write(&batch, &mut scratch, &mut std::io::sink())));
    }
}

criterion_group!(benches, output);
criterion_main!(benches);
