//! What the governor costs for each batch.
#![allow(missing_docs, clippy::unwrap_used)]

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};
use fishweir_governor::{Amount, CollectorSettings, Governor, GovernorSettings, Hardware};

fn batch(criterion: &mut Criterion) {
    for (name, threshold) in [("normal", "off"), ("limiting", "1000")] {
        let settings = GovernorSettings { eps_threshold: threshold.parse().unwrap(), ..Default::default() };
        let mut governor = Governor::new(settings, Hardware::default(), Duration::ZERO).unwrap();
        let ids = [(); 16].map(|()| governor.add_collector("files", CollectorSettings::default()));
        let mut turn = 0;
        criterion.bench_function(name, |bencher| {
            bencher.iter(|| {
                turn += 1;
                let (id, now) = (ids[turn % ids.len()], Duration::from_millis(turn as u64));
                let read = governor.allowance(id, now).least(black_box(Amount::new(16_384, 512 << 10)));
                governor.record(id, read, true, now)
            });
        });
    }
}

criterion_group!(benches, batch);
criterion_main!(benches);
