//! Shares among the streams of one collector, and limits by key, on virtual time.
#![cfg(test)]

use std::time::Duration;

use fishweir_governor::{
    Action, Amount, CollectorSettings, Governor, GovernorSettings, Hardware, KeyedLimit, Offer,
};
use proptest::prelude::*;

const TICK: Duration = Duration::from_millis(10);
const SECOND: Duration = Duration::from_secs(1);

/// What limits the streams to 1,000 events a second.
#[derive(Clone, Copy, Debug)]
enum Limit {
    Events,
    Bytes,
    Threshold,
    /// All the streams have the same key.
    Key,
}

const LIMITS: [Limit; 4] = [Limit::Events, Limit::Bytes, Limit::Threshold, Limit::Key];

type Trim = Box<dyn FnMut(&mut [Offer], Duration)>;

fn trimmer(limit: Limit) -> Trim {
    let (eps_threshold, rate) = match limit {
        Limit::Events => ("off", Some("1000/s")),
        Limit::Bytes => ("off", Some("100kB/s")),
        Limit::Threshold => ("1000", None),
        Limit::Key => {
            let mut keyed = KeyedLimit::new("1000/s".parse().unwrap());
            return Box::new(move |offers, now| keyed.trim(offers, now));
        }
    };
    let eps_threshold = eps_threshold.parse().unwrap();
    let settings =
        GovernorSettings { eps_threshold, events_threshold: 1, window: SECOND, ..Default::default() };
    let mut governor = Governor::new(settings, Hardware::default(), Duration::ZERO).unwrap();
    let own = CollectorSettings { limit: rate.map(|rate| rate.parse().unwrap()), action: Some(Action::Drop) };
    let id = governor.add_collector("pods", own);
    Box::new(move |offers, now| _ = governor.record_streams(id, offers, false, now))
}

fn offer(key: u64, stream: u64, events: u64) -> Offer {
    Offer { key, stream, amount: Amount::new(events, events * 100) }
}

/// Each stream has a rate, and sends once in so many ticks. Returns what each was offered and kept during `seconds`.
fn run(trim: &mut Trim, streams: &[(u64, u64)], seconds: std::ops::Range<u64>) -> Vec<(u64, u64)> {
    let mut counts = vec![(0, 0); streams.len()];
    for tick in seconds.start * 100 + 1..=seconds.end * 100 {
        let due = (0..).zip(streams).filter(|(stream, (_, ticks))| (tick + stream) % ticks == 0);
        let made = |eps, ticks| eps * (tick + 100) / 100 - eps * (tick + 100 - ticks) / 100;
        let mut offers: Vec<_> =
            due.map(|(stream, &(eps, ticks))| offer(0, stream, made(eps, ticks))).collect();
        offers.iter().for_each(|offer| counts[offer.stream as usize].0 += offer.amount.events);
        trim(&mut offers, TICK * tick as u32);
        offers.iter().for_each(|offer| counts[offer.stream as usize].1 += offer.amount.events);
    }
    counts
}

proptest! {
    #![proptest_config(fishweir_test_seeds::config(64, 4))]

    #[test]
    fn shares_are_max_min_fair_however_the_streams_are_batched(
        limit in prop::sample::select(&LIMITS),
        mut streams in prop::collection::vec((prop_oneof![0..80u64, 0..5_000u64], 1..25u64), 1..8),
    ) {
        streams.push((10_000, 1));
        let mut trim = trimmer(limit);
        run(&mut trim, &streams, 0..10);
        let counts = run(&mut trim, &streams, 10..50);
        let total = |level: u64| streams.iter().map(|(eps, _)| level.min(*eps)).sum::<u64>();
        let level = (0..=1000).rfind(|level| total(*level) <= 1000).unwrap();
        for (&(offered, kept), &(eps, _)) in counts.iter().zip(&streams) {
            let fair = level.min(eps) * 40;
            prop_assert!(kept.abs_diff(fair) <= fair / 20 + 25, "{kept}, not {fair}");
            prop_assert!(eps >= 80 || kept == offered, "a quiet stream kept {kept} of {offered}");
        }
        let kept: u64 = counts.iter().map(|(_, kept)| kept).sum();
        prop_assert!((39_000..=41_000).contains(&kept), "{kept}");
    }

    #[test]
    fn nothing_is_dropped_within_the_limit_and_nothing_passes_two_seconds_ahead_of_it(
        batches in prop::collection::vec((0..300u32, prop::collection::vec(0..900u64, 1..30)), 1..30),
    ) {
        let (mut trim, mut now, mut level) = (trimmer(Limit::Events), Duration::ZERO, 0u64);
        for (ticks, sizes) in batches {
            (now, level) = (now + TICK * ticks, level.saturating_sub(10 * u64::from(ticks)));
            let mut offers: Vec<_> = (0..).zip(&sizes).map(|(stream, size)| offer(0, stream, *size)).collect();
            trim(&mut offers, now);
            let (offered, kept) = (sizes.iter().sum::<u64>(), offers.iter().map(|it| it.amount.events).sum::<u64>());
            prop_assert!(kept == offered || level + offered > 1000);
            level += kept;
            prop_assert!(level <= 2000, "{level}");
        }
    }
}

#[test]
fn a_quiet_stream_that_comes_after_many_floods_keeps_its_burst() {
    for limit in LIMITS {
        let mut trim = trimmer(limit);
        trim(&mut [offer(0, 0, 5000)], Duration::ZERO);
        (0..8).for_each(|stream| trim(&mut [offer(0, stream, 5000)], SECOND));
        let mut quiet = [offer(0, 99, 100)];
        trim(&mut quiet, SECOND);
        assert_eq!(quiet[0].amount.events, 100, "{limit:?}");
    }
}

#[test]
fn an_event_that_is_larger_than_the_limit_takes_nothing_from_a_quiet_stream() {
    let mut trim = trimmer(Limit::Bytes);
    for tick in 0..3000 {
        let noisy = Offer { key: 0, stream: 0, amount: Amount::new(1, 250_000) };
        let mut offers = [noisy, offer(0, 1, 1)];
        trim(&mut offers, TICK * tick);
        assert_eq!(offers[1].amount.events, 1, "at tick {tick}");
    }
}

#[test]
fn each_key_gets_the_whole_rate_and_idle_keys_are_forgotten() {
    let mut limit = KeyedLimit::new("100/s".parse().unwrap());
    let mut kept = [0; 3];
    for tick in 0..=1000 {
        let mut offers = [offer(1, 1, 50), offer(2, 2, 7), offer(3, 3, u64::from(tick % 2))];
        limit.trim(&mut offers, TICK * tick);
        kept.iter_mut().zip(offers).for_each(|(kept, offer)| *kept += offer.amount.events);
    }
    assert_eq!(kept, [1100, 1100, 500]);
    assert!(limit.least_allowance(SECOND * 10).is_err());
    limit.spend(4, Amount::new(1, 1), SECOND * 12);
    assert_eq!(limit.tracked_keys(), 1);
}

#[test]
fn past_the_bound_on_keys_the_quiet_ones_lose_nothing_and_the_noisy_one_stays_limited() {
    let (mut limit, now) = (KeyedLimit::new("100/s".parse().unwrap()), Duration::ZERO);
    limit.spend(0, Amount::new(100, 1), now);
    let mut offers: Vec<_> = (1..35_000).map(|key| offer(key, key, 2)).collect();
    limit.trim(&mut offers, now);
    assert!(offers.iter().all(|offer| offer.amount.events == 2));
    assert!(limit.tracked_keys() <= KeyedLimit::MAX_KEYS && limit.allowance(0, now).is_err());
    assert!(!limit.has_overflowed());
    (1..20_000).for_each(|key| limit.spend(key, Amount::new(100, 1), now));
    assert!(limit.has_overflowed());
}
