use fishweir_event::Changes;
use fishweir_store::JobHistory;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const MINUTE: Duration = Duration::from_mins(1);
const FIVE_MINUTES: Duration = Duration::from_mins(5);
const MIDNIGHT: Timestamp = Timestamp::from_nanos(1_798_848_000_000_000_000);

/// A scheduler, with the history and the cursors that its source would keep.
struct Harness {
    schedule: Schedule,
    now: Now,
    scheduler: Scheduler,
    history: JobHistory,
    cursors: Vec<(String, Vec<u8>)>,
}

impl Harness {
    fn new(schedule: &str) -> Self {
        let (schedule, now) =
            (schedule.parse::<Schedule>().unwrap(), Now { wall: MIDNIGHT, ..Now::default() });
        let history = JobHistory::default();
        let scheduler = Scheduler::resume(schedule.clone(), FIVE_MINUTES, history.record(), now);
        Self { schedule, now, scheduler, history, cursors: Vec::new() }
    }

    fn pass(&mut self, time: Duration) {
        self.now = Now { monotonic: self.now.monotonic + time, wall: after(self.now.wall, time) };
    }

    fn step_clock(&mut self, seconds: i64) {
        self.now.wall = Timestamp::from_nanos(self.now.wall.as_nanos() + seconds * 1_000_000_000);
    }

    fn save(&mut self) {
        let mut changes = Changes::default();
        self.history.save(self.scheduler.next_run(self.now), self.scheduler.decided_until(), &mut changes);
        for (key, value) in changes.cursors {
            self.cursors.retain(|(old, _)| *old != key);
            self.cursors.extend(value.map(|value| (key, value)));
        }
    }

    fn tick(&mut self, is_requested: bool) -> Decision {
        let decision = self.scheduler.tick(self.now, is_requested);
        decision
            .skips
            .iter()
            .for_each(|it| self.history.skip(it.times.clone(), it.count, it.reason.as_str()));
        decision.start.inspect(|trigger| self.history.begin(*trigger, self.now.wall));
        self.save();
        decision
    }

    fn end_run(&mut self) {
        self.scheduler.end_run();
        self.history.end(false, self.now.wall);
        self.save();
    }

    fn restart(&mut self) {
        self.now.monotonic = Duration::ZERO;
        self.history = JobHistory::resume(&mut self.cursors.clone(), "test", "", 1);
        self.scheduler =
            Scheduler::resume(self.schedule.clone(), FIVE_MINUTES, self.history.record(), self.now);
    }

    /// Advances `count` minutes, and returns a letter for each: `R` for an instant run, `s` for a skip, or `.`.
    fn minutes(&mut self, count: usize) -> String {
        let minute = |_| {
            let decision = self.tick(false);
            self.end_run();
            self.pass(MINUTE);
            match decision {
                Decision { start: Some(_), .. } => 'R',
                Decision { skips, .. } if skips.is_empty() => '.',
                _ => 's',
            }
        };
        (0..count).map(minute).collect()
    }
}

#[test]
fn a_new_job_runs_at_once_and_then_at_most_every_five_minutes() {
    assert_eq!(Harness::new("* * * * *").minutes(12), "RssssRssssRs");
    assert_eq!(Harness::new("*/3 * * * *").minutes(13), "R..s..R..s..R");
    assert_eq!(Harness::new("7 * * * *").minutes(10), "R......R..");
}

#[test]
fn a_run_that_began_a_moment_late_does_not_make_the_next_too_soon() {
    let mut harness = Harness::new("every 5 minutes");
    harness.pass(Duration::from_secs(1));
    harness.tick(false);
    harness.end_run();
    harness.pass(Duration::from_secs(299));
    assert_eq!(harness.tick(false).start, Some(Trigger::Schedule));
}

#[test]
fn a_firing_during_a_run_is_skipped_and_a_request_ignores_the_interval() {
    let mut harness = Harness::new("every 5 minutes");
    harness.tick(false);
    harness.pass(FIVE_MINUTES);
    let time = harness.now.wall;
    assert_eq!(
        harness.tick(false).skips,
        [Skip { times: time..=time, count: 1, reason: SkipReason::Overlap }]
    );
    for _ in 0..2 {
        harness.end_run();
        assert_eq!(harness.tick(true).start, Some(Trigger::Request));
    }
}

#[test]
fn downtime_is_caught_up_by_one_run() {
    let mut harness = Harness::new("hourly");
    harness.minutes(1);
    harness.pass(Duration::from_hours(5));
    harness.restart();
    let times = after(MIDNIGHT, Duration::from_hours(1))..=after(MIDNIGHT, Duration::from_hours(4));
    let skips = vec![Skip { times, count: 4, reason: SkipReason::Missed }];
    assert_eq!(harness.tick(false), Decision { skips, start: Some(Trigger::Schedule) });
}

#[test]
fn a_restart_repeats_only_a_run_that_did_not_succeed_and_only_after_the_interval() {
    let mut harness = Harness::new("daily");
    harness.tick(false);
    harness.pass(MINUTE);
    harness.restart();
    assert_eq!(harness.minutes(12), "....R.......");
    harness.restart();
    assert_eq!(harness.minutes(3), "...");
}

#[test]
fn a_clock_that_was_years_ahead_holds_nothing_up() {
    let mut harness = Harness::new("* * * * *");
    harness.minutes(5);
    harness.step_clock(20 * 365 * 86_400);
    assert_eq!(harness.tick(false).skips[0].count, COUNT_LIMIT);
    harness.end_run();
    harness.step_clock(-20 * 365 * 86_400);
    harness.restart();
    assert_eq!(harness.minutes(7), ".ssssRs");
}

#[derive(Clone, Debug)]
enum Action {
    Pass(u64),
    EndRun,
    Restart(u64),
    Step(i64),
}

fn schedules() -> impl Strategy<Value = &'static str> {
    prop::sample::select(&["* * * * *", "*/3 * * * *", "every 5 minutes", "1,2,30 * * * *", "hourly"][..])
}

fn actions(other: impl Strategy<Value = Action> + 'static) -> impl Strategy<Value = Vec<Action>> {
    let pass = (0..400u64).prop_map(Action::Pass);
    prop::collection::vec(prop_oneof![6 => pass, 3 => Just(Action::EndRun), 1 => other], 0..200)
}

/// Returns each decision, and checks that no two runs overlap or come too close together.
fn play(harness: &mut Harness, actions: Vec<Action>) -> Vec<Decision> {
    let (mut elapsed, mut last_start, mut is_running) = (0, None, false);
    let play = |action| {
        if let Action::Pass(seconds) | Action::Restart(seconds) = action {
            elapsed += seconds;
            harness.pass(Duration::from_secs(seconds));
        }
        match action {
            Action::Pass(_) => {}
            Action::EndRun => harness.end_run(),
            Action::Restart(_) => harness.restart(),
            Action::Step(seconds) => harness.step_clock(seconds),
        }
        is_running &= matches!(action, Action::Pass(_) | Action::Step(_));
        let decision = harness.tick(false);
        if decision.start.is_some() {
            assert!(!std::mem::replace(&mut is_running, true));
            assert!(last_start.replace(elapsed).is_none_or(|last| elapsed - last >= 295));
        }
        decision
    };
    actions.into_iter().map(play).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(9), ..ProptestConfig::default() })]

    #[test]
    fn every_firing_is_run_or_recorded_once_through_restarts(
        schedule in schedules(),
        actions in actions((0..7200u64).prop_map(Action::Restart)),
    ) {
        let mut harness = Harness::new(schedule);
        harness.tick(false);
        harness.end_run();
        let decisions = play(&mut harness, actions);
        let run = decisions.iter().filter(|it| it.start == Some(Trigger::Schedule)).count() as u64;
        let skipped: u64 = decisions.iter().flat_map(|it| &it.skips).map(|it| it.count).sum();
        let firings = std::iter::successors(harness.schedule.next_after(MIDNIGHT), |it| harness.schedule.next_after(*it));
        prop_assert_eq!(run + skipped, firings.take_while(|it| *it <= harness.now.wall).count() as u64);
        prop_assert!(harness.cursors.len() as u64 <= JobHistory::LENGTH + 1);
    }

    #[test]
fn a_jump_of_the_clock_neither_brings_runs_closer_nor_delays_the_next(
        schedule in schedules(),
        actions in actions((-9000..9000i64).prop_map(Action::Step)),
    ) {
        let mut harness = Harness::new(schedule);
        play(&mut harness, actions);
        harness.end_run();
        let wait = harness.scheduler.next_run(harness.now).unwrap().since(harness.now.wall);
        prop_assert!(wait <= Duration::from_mins(65));
        for _ in 0..wait.as_secs() {
            prop_assert_eq!(harness.scheduler.tick(harness.now, false).start, None);
            harness.pass(Duration::from_secs(1));
        }
        prop_assert!(harness.tick(false).start.is_some());
    }
}
