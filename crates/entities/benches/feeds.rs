//! What monitoring costs: for each event, for each run, and for a pass over a million feeds.
#![allow(missing_docs, clippy::unwrap_used)]

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use fishweir_entities::{Monitor, Summary, TenantSettings, Time, Times};

const START: Time = Time::from_secs(1_800_000_000);

fn observing(criterion: &mut Criterion) {
    // As in a batch's index, the times lie 32 bytes apart.
    let entries: Vec<[i64; 4]> =
        (0..16_384).map(|n| [0, START.as_nanos() - n * 7_919 % 1_000, 0, 0]).collect();
    let sum_up = || Times::of(black_box(&entries).iter().map(|entry| entry[1]), START).unwrap();
    criterion.bench_function("times of 16384 events", |bencher| bencher.iter(sum_up));
    let mut monitor = Monitor::new(Vec::new(), [], START).unwrap();
    let summary = Summary::new("main", "access", "web1", sum_up());
    criterion.bench_function("observe a run", |bencher| {
        bencher.iter(|| monitor.observe(black_box(&summary), "files", START));
    });
}

fn passing(criterion: &mut Criterion) {
    let hours = Some("mon-fri 08:00-18:00 Europe/Paris".parse().unwrap());
    let settings = TenantSettings { max_feeds: 1_000_000, hours, ..Default::default() };
    let mut monitor = Monitor::new(vec![settings], [], START).unwrap();
    for feed in 0..1_000_000u64 {
        // Delays from seconds to a hundred days, in no order, so that every state and tier is there.
        let delay_s = (feed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 41) >> (feed % 12);
        let times = Times::of([START.minus_s(delay_s).as_nanos()], START).unwrap();
        monitor.observe(&Summary::new("main", feed.to_string(), "", times), "files", START);
    }
    let mut now = START;
    let mut pass = || {
        now = now.plus_s(300);
        monitor.handle_timeout(now);
        while monitor.poll_notice().is_some() {}
        std::hint::black_box(monitor.unsaved().count());
        monitor.mark_saved();
    };
    pass();
    let mut group = criterion.benchmark_group("a million feeds");
    group
        .sample_size(10)
        .bench_function("check, health tracker and inspector", |bencher| bencher.iter(&mut pass));
}

criterion_group!(benches, observing, passing);
criterion_main!(benches);
