//! The seeds of the property tests. It is a crate of its own so that testing a core crate builds no other.

use std::hash::{BuildHasher, RandomState};

use proptest::test_runner::{Config, RngSeed};

/// Runs `cases` cases from `seed`, unless `FISHWEIR_SEED` is another number, or `random` for a fresh one.
///
/// # Panics
///
/// If that variable is anything else.
#[expect(clippy::expect_used, reason = "a mistyped seed must not pass for a run with it")]
pub fn config(cases: u32, seed: u64) -> Config {
    let defaults = Config::default();
    let seed = match (defaults.rng_seed, std::env::var("FISHWEIR_SEED").as_deref()) {
        // proptest's own variable overrides whatever is returned here.
        (RngSeed::Fixed(seed), _) => seed,
        (_, Ok("random")) => RandomState::new().hash_one(()),
        (_, Ok(text)) => text.parse().expect("FISHWEIR_SEED must be a number or `random`"),
        (_, Err(_)) => seed,
    };
    // The test harness shows this only if the test fails.
    eprintln!("to repeat this run, set FISHWEIR_SEED={seed}");
    Config { cases, rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..defaults }
}
