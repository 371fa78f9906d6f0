//! The seeds that every test run tries, and proof that the simulation can fail.

use std::ops::Range;

use fishweir_simulation::{Simulation, SyncSite};

fn pass(seeds: Range<u64>) {
    for seed in seeds {
        let simulation = Simulation::new(seed);
        assert_eq!(simulation.run().failure, None, "\n{}seed {seed}", simulation.traced().run().trace);
    }
}

#[test]
fn each_recoverable_line_is_committed_once() {
    pass(0..300);
}

#[test]
fn a_seed_reproduces_its_run_whether_or_not_it_is_traced() {
    for seed in 0..40 {
        let [first, mut second] = [(); 2].map(|()| Simulation::new(seed).traced().run());
        assert!(first == second && !first.trace.is_empty(), "seed {seed}");
        second.trace.clear();
        assert_eq!(Simulation::new(seed).run(), second, "seed {seed}");
    }
}

#[test]
fn leaving_out_any_one_sync_breaks_a_seed_that_passes_with_it() {
    for site in SyncSite::ALL {
        let seed = (0..5000).find(|seed| Simulation::new(*seed).without_sync(site).run().failure.is_some());
        let seed = seed.unwrap_or_else(|| panic!("no seed needs {site:?}"));
        println!("{site:?}: seed {seed}");
        pass(seed..seed + 1);
    }
}
