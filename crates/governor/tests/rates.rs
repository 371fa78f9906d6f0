//! The governor, driven on virtual time.
#![cfg(test)]

use std::time::Duration;

use fishweir_governor::{
    Action, Amount, CollectorId, CollectorSettings, Governor, GovernorSettings, Hardware, KeyedLimit, State,
};
use proptest::prelude::*;

const WINDOW_S: u64 = 10;

/// A source of 100-byte events.
#[derive(Default)]
struct Producer {
    eps: u64,
    made_hundredths: u64,
    kept: u64,
    dropped: u64,
}

impl Producer {
    fn backlog(&self) -> u64 {
        self.made_hundredths / 100 - self.kept - self.dropped
    }
}

struct Rig {
    governor: Governor,
    ids: Vec<CollectorId>,
    /// The processor time that an event takes, that each 10 ms take without any, and that has been used.
    event_cost: Duration,
    overhead: Duration,
    cpu: Duration,
    producers: Vec<Producer>,
    now: Duration,
}

impl Rig {
    fn new(threshold: impl ToString, events_threshold: u32, action: Action, rates: &[u64]) -> Self {
        let settings = GovernorSettings {
            eps_threshold: threshold.to_string().parse().unwrap(),
            events_threshold,
            window: Duration::from_secs(WINDOW_S),
            action,
            ..Default::default()
        };
        let governor = Governor::new(settings, Hardware::default(), Duration::ZERO).unwrap();
        let [event_cost, overhead, cpu, now] = [Duration::ZERO; 4];
        let mut rig =
            Self { governor, ids: Vec::new(), event_cost, overhead, cpu, producers: Vec::new(), now };
        rates.iter().for_each(|eps| rig.add(*eps, None));
        rig
    }

    fn add(&mut self, eps: u64, limit: Option<&str>) {
        let settings = CollectorSettings { limit: limit.map(|text| text.parse().unwrap()), action: None };
        self.ids.push(self.governor.add_collector(format!("at {eps}"), settings));
        self.producers.push(Producer { eps, ..Default::default() });
    }

    /// Returns what each producer had admitted in that time.
    fn run(&mut self, seconds: u64) -> Vec<u64> {
        let mut admitted = vec![0; self.ids.len()];
        for _ in 0..seconds * 100 {
            for ((id, producer), admitted) in self.ids.iter().zip(&mut self.producers).zip(&mut admitted) {
                producer.made_hundredths += producer.eps;
                let allowance = self.governor.allowance(*id, self.now);
                let read = producer.backlog().min(allowance.events).min(allowance.bytes.div_ceil(100));
                let more = read < producer.backlog();
                let kept = self.governor.record(*id, Amount::new(read, read * 100), more, self.now);
                producer.kept += kept;
                producer.dropped += read - kept;
                *admitted += kept;
                self.cpu += self.event_cost * read as u32;
            }
            assert!(self.governor.poll_timeout() > self.now);
            self.now += Duration::from_millis(10);
            self.cpu += self.overhead;
            // Out of step with the windows, as a real sampler is.
            if self.now.as_millis() % 2500 == 10 {
                self.governor.record_cpu(self.cpu, 0, self.now);
            }
        }
        self.governor.handle_timeout(self.now);
        admitted
    }

    /// An automatic threshold of half a core, with events that take 10 µs each.
    fn automatic(action: Action, rates: &[u64]) -> Self {
        Self { event_cost: Duration::from_micros(10), ..Self::new("auto", 3, action, rates) }
    }

    /// Runs for two windows, and returns the cores that were in use.
    fn cores_used(&mut self) -> f64 {
        let before = self.cpu;
        self.run(2 * WINDOW_S);
        self.cpu.saturating_sub(before).as_secs_f64() / (2 * WINDOW_S) as f64
    }

    fn states(&mut self) -> Vec<State> {
        std::iter::from_fn(|| self.governor.poll_transition()).map(|change| change.to).collect()
    }
}

/// The rate above which max-min fairness cuts a demand, found by bisection.
fn fair_level(threshold: u64, rates: &[u64]) -> f64 {
    let (mut low, mut high) = (0.0, threshold as f64);
    for _ in 0..40 {
        let level = (low + high) / 2.0;
        let total: f64 = rates.iter().map(|eps| level.min(*eps as f64)).sum();
        *(if total > threshold as f64 { &mut high } else { &mut low }) = level;
    }
    low
}

fn actions() -> impl Strategy<Value = Action> {
    prop_oneof![Just(Action::Wait), Just(Action::Drop)]
}

fn rates() -> impl Strategy<Value = Vec<u64>> {
    prop::collection::vec(prop_oneof![0..50u64, 0..5_000u64], 1..6)
}

proptest! {
    #![proptest_config(fishweir_test_seeds::config(32, 4))]

    #[test]
    fn every_event_is_admitted_waiting_or_counted_as_dropped(action in actions(), rates in rates()) {
        let mut rig = Rig::new(700, 1, action, &rates);
        rig.add(900, Some("20kB/s"));
        rig.run(30);
        for (status, producer) in rig.governor.status().collectors.iter().zip(&rig.producers) {
            let counted = status.admitted.events + status.dropped_events;
            prop_assert_eq!(counted + producer.backlog(), producer.eps * 30);
            prop_assert_eq!(status.admitted.bytes, producer.kept * 100);
            prop_assert_eq!(if action == Action::Wait { status.dropped_events } else { producer.backlog() }, 0);
        }
    }

    #[test]
    fn intake_is_never_over_the_limit_and_is_smooth(
        threshold in 100..3_000u64, action in actions(), rates in rates(),
    ) {
        let mut rig = Rig::new(threshold, 1, action, &rates);
        rig.add(10_000, None);
        rig.run(WINDOW_S);
        let mut total = 0;
        for second in 1..=25 {
            let admitted: u64 = rig.run(1).iter().sum();
            total += admitted;
            prop_assert!(total <= threshold * (second + 2), "{total} in {second} s");
            prop_assert!(admitted >= threshold / 2, "only {admitted} in second {second}");
        }
        prop_assert!(total >= threshold * 25);
    }

    #[test]
    fn shares_are_max_min_fair(threshold in 100..3_000u64, action in actions(), mut rates in rates()) {
        rates.push(10_000);
        let mut rig = Rig::new(threshold, 1, action, &rates);
        rig.run(2 * WINDOW_S);
        let level = fair_level(threshold, &rates);
        for (admitted, eps) in rig.run(40).into_iter().zip(rates) {
            let fair = level.min(eps as f64) * 40.0;
            prop_assert!((admitted as f64 - fair).abs() <= fair * 0.05 + 3.0, "{admitted}, not {fair}");
        }
    }

    #[test]
    fn limiting_starts_at_the_nth_window_in_a_row_and_not_before(
        nth in 1..5u32, loads in prop::collection::vec(prop_oneof![Just(100u64), 90..140u64], 1..10),
    ) {
        let mut rig = Rig::new(100, nth, Action::Wait, &[0]);
        let mut over = 0;
        for eps in loads {
            rig.producers[0].eps = eps;
            prop_assert_eq!(rig.run(WINDOW_S), [eps * WINDOW_S]);
            over = if eps > 100 { over + 1 } else { 0 };
            if over == nth {
                prop_assert_eq!(rig.governor.state(), State::Limiting);
                break;
            }
            prop_assert_eq!(rig.governor.state(), if eps >= 100 { State::Watching } else { State::Normal });
        }
    }

    #[test]
    fn it_releases_only_once_the_backlog_is_gone_and_the_load_is_well_down(
        action in actions(), flood in 1_100..3_000u64, near in 810..900u64, calm in 0..500u64,
    ) {
        let mut rig = Rig::new(1_000, 2, action, &[flood]);
        rig.run(3 * WINDOW_S);
        rig.producers[0].eps = near;
        rig.run(4 * WINDOW_S);
        rig.producers[0].eps = calm;
        while rig.producers[0].backlog() > 0 {
            rig.run(1);
        }
        rig.run(WINDOW_S - 1);
        prop_assert_eq!(rig.states(), [State::Watching, State::Limiting]);
        rig.run(2 * WINDOW_S + 1);
        prop_assert_eq!(rig.states(), [State::Normal]);
    }

    #[test]
    fn a_hard_limit_holds_in_every_state(action in actions(), eps in 1..2_000u64, in_bytes: bool) {
        let mut rig = Rig::new(1_000_000, 1, action, &[]);
        rig.add(5_000, Some(&if in_bytes { format!("{}B/s", eps * 100) } else { eps.to_string() }));
        let admitted = rig.run(20)[0];
        prop_assert!((eps * 20..=eps * 21 + 1).contains(&admitted), "{admitted}");
        prop_assert!(rig.governor.is_holding(rig.ids[0]));
    }

    #[test]
    fn a_slow_limit_admits_one_burst_and_then_its_rate(
        action in actions(), tenths in 1..200u32, period_s in prop_oneof![Just(1u32), Just(60), 2..90u32],
    ) {
        let amount = f64::from(tenths) / 10.0;
        let per_s = amount / f64::from(period_s);
        let mut rig = Rig::new(1_000_000, 1, action, &[]);
        rig.add(5_000, Some(&format!("{amount}/{period_s}s")));
        let burst = amount.max(1.0 + per_s.min(1.0));
        let (admitted, due) = (rig.run(120)[0] as f64, burst + per_s * 120.0);
        prop_assert!(admitted <= due + 0.01 && admitted >= due - 1.0 - per_s * 0.1, "{admitted}, not {due}");
    }

    #[test]
    fn changing_a_limit_again_and_again_renews_no_burst(
        action in actions(), limits in prop::collection::vec(50..500u64, 20),
    ) {
        let mut rig = Rig::new(1_000_000, 1, action, &[]);
        rig.add(50_000, Some("100"));
        rig.run(1);
        for eps in limits {
            prop_assert!(rig.governor.set_collector(rig.ids[0], limited(&eps.to_string()), rig.now));
            let admitted = rig.run(1)[0];
            prop_assert!(admitted.abs_diff(eps) <= eps / 10 + 1, "{admitted}, not {eps}");
        }
    }
}

fn limited(rate: &str) -> CollectorSettings {
    CollectorSettings { limit: Some(rate.parse().unwrap()), action: None }
}

#[test]
fn the_burst_is_one_period_of_the_rate_and_at_least_one_event() {
    for (rate, burst, wait_s) in
        [("10/min", 10, 6.0), ("0.5/s", 1, 1.0), ("1/h", 1, 3599.0), ("2.5/s", 2, 0.2)]
    {
        let mut rig = Rig::new(1_000_000, 1, Action::Drop, &[]);
        rig.add(0, Some(rate));
        assert_eq!(rig.governor.record(rig.ids[0], Amount::new(50, 5000), false, rig.now), burst, "{rate}");

        let mut keyed = KeyedLimit::new(rate.parse().unwrap());
        assert_eq!(keyed.allowance(0, rig.now).unwrap().events, burst, "{rate}");
        keyed.spend(0, Amount::new(burst, 1), rig.now);
        let ready_at = keyed.allowance(0, rig.now).unwrap_err();
        assert!((ready_at.as_secs_f64() - wait_s).abs() < 1e-6, "{rate}: {ready_at:?}");
        assert_eq!(keyed.allowance(0, ready_at).unwrap().events, 1, "{rate}");
    }
}

#[test]
fn a_collector_keeps_its_counts_when_its_limit_is_lifted_or_its_action_changes() {
    let mut rig = Rig::new(1_000_000, 1, Action::Wait, &[]);
    rig.add(1_000, Some("10/min"));
    assert_eq!(rig.run(5), [10]);
    rig.governor.set_collector(rig.ids[0], CollectorSettings::default(), rig.now);
    assert!(!rig.governor.is_holding(rig.ids[0]));
    assert_eq!(rig.run(1), [5_990]);
    let dropping = CollectorSettings { action: Some(Action::Drop), ..limited("10/min") };
    rig.governor.set_collector(rig.ids[0], dropping, rig.now);
    rig.run(1);
    let status = &rig.governor.status().collectors[0];
    assert_eq!((status.admitted.events, status.dropped_events), (6_010, 990));
}

#[test]
fn a_removed_collector_leaves_its_share_to_the_others_and_its_id_to_none() {
    let mut rig = Rig::new(900, 1, Action::Wait, &[5_000, 6_000, 7_000]);
    rig.run(2 * WINDOW_S);
    let (id, producer) = (rig.ids.remove(0), rig.producers.remove(0));
    assert_eq!(rig.governor.remove_collector(id).unwrap().admitted.events, producer.kept);
    rig.run(2);
    assert!(rig.run(10).iter().all(|admitted| admitted.abs_diff(4_500) < 50));

    rig.add(0, Some("1/h"));
    assert!(
        rig.governor.remove_collector(id).is_none() && !rig.governor.set_collector(id, limited("1"), rig.now)
    );
    assert_eq!(rig.governor.allowance(id, rig.now), Amount::UNLIMITED);
    let names: Vec<_> = rig.governor.status().collectors.into_iter().map(|it| it.name).collect();
    assert_eq!(names, ["at 6000", "at 7000", "at 0"]);
}

#[test]
fn what_a_removed_collector_read_is_load_in_that_window_alone() {
    let mut rig = Rig::new(1_000, 2, Action::Wait, &[5_000, 0]);
    rig.run(WINDOW_S - 1);
    rig.governor.remove_collector(rig.ids.remove(0));
    rig.producers.remove(0);
    rig.run(2 * WINDOW_S);
    assert_eq!(rig.states(), [State::Watching, State::Normal]);
}

#[test]
fn a_flood_leaves_a_quiet_source_untouched_and_loses_nothing_by_waiting() {
    for action in [Action::Wait, Action::Drop] {
        let mut rig = Rig::new(1_000, 1, action, &[10_000, 10]);
        rig.run(WINDOW_S + 1);
        for _ in 0..20 {
            let admitted = rig.run(1);
            assert!((985..=995).contains(&admitted[0]) && admitted[1] == 10, "{admitted:?}");
        }
        assert!(rig.governor.is_holding(rig.ids[0]) && !rig.governor.is_holding(rig.ids[1]));
        let change = rig.governor.poll_transition().unwrap().to_string();
        assert!(change.ends_with("10010 events/s against a threshold of 1000, most from \"at 10000\""));
        rig.producers[0].eps = 0;
        rig.run(240);
        assert_eq!(rig.producers[0].kept == 310_000, action == Action::Wait);
        assert_eq!(rig.governor.state(), State::Normal);
    }
}

#[test]
fn a_quiet_source_that_sends_in_bursts_has_nothing_dropped() {
    let mut rig = Rig::new(1_000, 1, Action::Drop, &[10_000, 10_000, 10_000, 0]);
    for _ in 0..3 {
        rig.run(30);
        rig.producers[3].made_hundredths += 2_000 * 100;
    }
    assert_eq!((rig.producers[3].kept, rig.producers[3].dropped), (4_000, 0));
}

#[test]
fn idle_collectors_take_nothing_from_a_busy_one() {
    let mut rig = Rig::new(1_000, 1, Action::Wait, &[10_000]);
    for _ in 0..200 {
        rig.governor.add_collector("idle", CollectorSettings::default());
    }
    rig.run(WINDOW_S + 1);
    assert!((4_990..=5_010).contains(&rig.run(5)[0]));
}

#[test]
fn an_indivisible_batch_is_kept_whole_and_paid_for_by_its_sender_alone() {
    let mut rig = Rig::new(1_000, 1, Action::Wait, &[10_000, 10]);
    rig.run(WINDOW_S);
    assert_eq!(rig.governor.record(rig.ids[0], Amount::new(5_000, 1), true, rig.now), 5_000);
    assert_eq!(rig.run(4), [0, 40]);
    assert!(rig.run(1)[0] > 0);
}

#[test]
fn a_backlog_keeps_the_limit_on_while_the_destination_is_stalled() {
    let mut rig = Rig::new(1_000, 1, Action::Wait, &[10_000]);
    rig.run(2 * WINDOW_S);
    rig.governor.handle_timeout(Duration::from_secs(1 << 40));
    assert_eq!(rig.governor.state(), State::Limiting);
    assert_eq!(rig.governor.status().history.len(), 60);
}

#[test]
fn a_backlog_behind_a_hard_limit_does_not_keep_the_limit_on() {
    let mut rig = Rig::new(1_000, 1, Action::Wait, &[10_000]);
    rig.add(5_000, Some("100"));
    rig.run(WINDOW_S);
    rig.producers[0].eps = 0;
    rig.run(2 * WINDOW_S);
    assert_eq!(rig.states(), [State::Limiting, State::Normal]);
}

#[test]
fn sleeping_until_each_deadline_gets_the_whole_rate() {
    let mut rig = Rig::new(1_000_000, 1, Action::Wait, &[]);
    rig.add(0, Some("333"));
    let mut admitted = 0;
    while rig.now < Duration::from_secs(30) {
        let events = rig.governor.allowance(rig.ids[0], rig.now).events;
        admitted += rig.governor.record(rig.ids[0], Amount::new(events, events), true, rig.now);
        assert!(rig.governor.poll_timeout() > rig.now);
        rig.now = rig.governor.poll_timeout();
    }
    assert!((333 * 30..=333 * 31).contains(&admitted), "{admitted}");
}

#[test]
fn a_collector_that_drops_is_held_until_a_whole_window_passes_without_a_drop() {
    let mut rig = Rig::new(1_000_000, 1, Action::Drop, &[]);
    rig.add(1_000, Some("100"));
    rig.run(WINDOW_S);
    rig.producers[0].eps = 10;
    rig.run(1);
    assert!(rig.governor.is_holding(rig.ids[0]));
    rig.run(WINDOW_S);
    assert!(!rig.governor.is_holding(rig.ids[0]));
}

#[test]
fn a_lasting_flood_is_held_to_its_share_of_the_processors_as_its_cost_changes() {
    let mut rig = Rig::automatic(Action::Wait, &[90_000, 100]);
    rig.overhead = Duration::from_millis(1);
    rig.run(3 * WINDOW_S);
    assert_eq!((rig.producers[0].backlog(), rig.states()), (0, vec![State::Watching, State::Limiting]));
    for cost_us in [10, 40, 7] {
        rig.event_cost = Duration::from_micros(cost_us);
        rig.run(5 * WINDOW_S);
        let used = rig.cores_used();
        assert!((0.48..=0.52).contains(&used), "{used} cores at {cost_us} µs");
        assert_eq!(rig.producers[1].backlog(), 0);
    }
    rig.producers[0].eps = 100;
    rig.run(30 * WINDOW_S);
    assert_eq!(
        (rig.producers[0].backlog(), rig.producers[0].dropped, rig.states()),
        (0, 0, vec![State::Normal])
    );
}

#[test]
fn a_short_catch_up_and_a_load_within_the_share_are_never_slowed() {
    let mut rig = Rig::automatic(Action::Wait, &[0]);
    for eps in [200_000, 48_000, 10, 200_000, 0] {
        rig.producers[0].eps = eps;
        rig.run(if eps == 200_000 { WINDOW_S } else { 6 * WINDOW_S });
        assert_eq!(rig.producers[0].backlog(), 0);
    }
    assert!(!rig.states().contains(&State::Limiting));
}

#[test]
fn a_burst_after_the_last_measurement_is_not_charged_the_cost_of_a_trickle() {
    let mut rig = Rig::automatic(Action::Wait, &[10]);
    rig.overhead = Duration::from_micros(50);
    rig.run(2 * WINDOW_S - 1);
    rig.producers[0].eps = 90_000;
    rig.run(1);
    assert_eq!(rig.states(), []);
}

#[test]
fn an_automatic_threshold_drops_nothing_and_holds_only_those_that_can_wait() {
    let mut rig = Rig::automatic(Action::Drop, &[90_000]);
    assert_eq!(rig.run(10 * WINDOW_S), [9_000_000]);
    assert_eq!(rig.states(), [State::Watching]);

    let mut rig = Rig::automatic(Action::Wait, &[90_000, 90_000]);
    rig.governor.set_can_wait(rig.ids[0], false);
    rig.run(6 * WINDOW_S);
    let admitted = rig.run(WINDOW_S);
    assert!(admitted[0] == 900_000 && (240_000..=260_000).contains(&admitted[1]), "{admitted:?}");
    rig.governor.set_can_wait(rig.ids[0], true);
    assert!((240_000..=260_000).contains(&rig.run(WINDOW_S)[0]));
}

#[test]
fn time_that_events_do_not_cause_never_stops_the_reading() {
    let mut rig = Rig::automatic(Action::Wait, &[900]);
    rig.overhead = Duration::from_millis(9);
    rig.run(20 * WINDOW_S);
    assert_eq!((rig.producers[0].backlog(), rig.states()), (0, vec![]));
}

#[test]
fn new_events_are_not_charged_for_a_queue_that_is_emptied() {
    let mut rig = Rig::automatic(Action::Wait, &[5000]);
    for _ in 0..10 * WINDOW_S {
        rig.cpu += rig.event_cost * 90_000;
        rig.governor.record_cpu(rig.cpu, 90_000, rig.now);
        rig.run(1);
    }
    assert_eq!((rig.producers[0].backlog(), rig.states()), (0, vec![]));
}
