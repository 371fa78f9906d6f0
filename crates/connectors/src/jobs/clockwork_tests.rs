use fishweir_event::Changes;
use fishweir_store::JobHistory;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const MINUTE: Duration = Duration::from_mins(1);
const FIVE_MINUTES: Duration = Duration::from_mins(5);
/// A midnight.
const MIDNIGHT: Timestamp = Timestamp::from_nanos(1_798_848_000_000_000_000);

/// A clockwork, with the history and the cursors that its source would keep.
struct Bench {
    schedule: Schedule,
    now: Now,
    clockwork: Clockwork,
    history: JobHistory,
    cursors: Vec<(String, Vec<u8>)>,
}

impl Bench {
    fn new(schedule: &str) -> Self {
        let (schedule, now) =
            (schedule.parse::<Schedule>().unwrap(), Now { wall: MIDNIGHT, ..Now::default() });
        let history = JobHistory::default();
        let clockwork = Clockwork::resume(schedule.clone(), FIVE_MINUTES, history.record(), now);
        Self { schedule, now, clockwork, history, cursors: Vec::new() }
    }

    fn pass(&mut self, time: Duration) {
        self.now = Now { monotonic: self.now.monotonic + time, wall: after(self.now.wall, time) };
    }

    fn step_clock(&mut self, seconds: i64) {
        self.now.wall = Timestamp::from_nanos(self.now.wall.as_nanos() + seconds * 1_000_000_000);
    }

    fn save(&mut self) {
        let mut changes = Changes::default();
        self.history.save(self.clockwork.next_run(self.now), self.clockwork.decided_until(), &mut changes);
        for (key, value) in changes.cursors {
            self.cursors.retain(|(old, _)| *old != key);
            self.cursors.extend(value.map(|value| (key, value)));
        }
    }

    fn tick(&mut self, is_requested: bool) -> Decision {
        let decision = self.clockwork.tick(self.now, is_requested);
        decision
            .skips
            .iter()
            .for_each(|it| self.history.skip(it.times.clone(), it.count, it.reason.as_str()));
        decision.start.inspect(|trigger| self.history.begin(*trigger, self.now.wall));
        self.save();
        decision
    }

    fn end_run(&mut self) {
        self.clockwork.end_run();
        self.history.end(false, self.now.wall);
        self.save();
    }

    fn restart(&mut self) {
        self.now.monotonic = Duration::ZERO;
        self.history = JobHistory::resume(&mut self.cursors.clone(), "test", "", 1);
        self.clockwork =
            Clockwork::resume(self.schedule.clone(), FIVE_MINUTES, self.history.record(), self.now);
    }

    /// A letter for each of some minutes: a run of no length, a skip, or neither.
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
    assert_eq!(Bench::new("* * * * *").minutes(12), "RssssRssssRs");
    assert_eq!(Bench::new("*/3 * * * *").minutes(13), "R..s..R..s..R");
    assert_eq!(Bench::new("7 * * * *").minutes(10), "R......R..");
}

#[test]
fn a_run_that_began_a_moment_late_does_not_cost_the_next() {
    let mut bench = Bench::new("every 5 minutes");
    bench.pass(Duration::from_secs(1));
    bench.tick(false);
    bench.end_run();
    bench.pass(Duration::from_secs(299));
    assert_eq!(bench.tick(false).start, Some(Trigger::Schedule));
}

#[test]
fn a_firing_during_a_run_is_skipped_and_a_request_ignores_the_interval() {
    let mut bench = Bench::new("every 5 minutes");
    bench.tick(false);
    bench.pass(FIVE_MINUTES);
    let time = bench.now.wall;
    assert_eq!(bench.tick(false).skips, [Skip { times: time..=time, count: 1, reason: Reason::Overlap }]);
    for _ in 0..2 {
        bench.end_run();
        assert_eq!(bench.tick(true).start, Some(Trigger::Request));
    }
}

#[test]
fn downtime_is_caught_up_by_one_run() {
    let mut bench = Bench::new("hourly");
    bench.minutes(1);
    bench.pass(Duration::from_hours(5));
    bench.restart();
    let times = after(MIDNIGHT, Duration::from_hours(1))..=after(MIDNIGHT, Duration::from_hours(4));
    let skips = vec![Skip { times, count: 4, reason: Reason::Missed }];
    assert_eq!(bench.tick(false), Decision { skips, start: Some(Trigger::Schedule) });
}

#[test]
fn a_restart_repeats_only_a_run_that_did_not_succeed_and_only_after_the_interval() {
    let mut bench = Bench::new("daily");
    bench.tick(false);
    bench.pass(MINUTE);
    bench.restart();
    assert_eq!(bench.minutes(12), "....R.......");
    bench.restart();
    assert_eq!(bench.minutes(3), "...");
}

#[test]
fn a_clock_that_was_years_ahead_holds_nothing_up() {
    let mut bench = Bench::new("* * * * *");
    bench.minutes(5);
    bench.step_clock(20 * 365 * 86_400);
    assert_eq!(bench.tick(false).skips[0].count, COUNT_LIMIT);
    bench.end_run();
    bench.step_clock(-20 * 365 * 86_400);
    bench.restart();
    assert_eq!(bench.minutes(7), ".ssssRs");
}

#[derive(Clone, Debug)]
enum Happening {
    Pass(u64),
    EndRun,
    Restart(u64),
    Step(i64),
}

fn schedules() -> impl Strategy<Value = &'static str> {
    prop::sample::select(&["* * * * *", "*/3 * * * *", "every 5 minutes", "1,2,30 * * * *", "hourly"][..])
}

fn happenings(other: impl Strategy<Value = Happening> + 'static) -> impl Strategy<Value = Vec<Happening>> {
    let pass = (0..400u64).prop_map(Happening::Pass);
    prop::collection::vec(prop_oneof![6 => pass, 3 => Just(Happening::EndRun), 1 => other], 0..200)
}

/// Gives each decision, and checks that no two runs overlap or come too
/// close together.
fn play(bench: &mut Bench, happenings: Vec<Happening>) -> Vec<Decision> {
    let (mut elapsed, mut last_start, mut is_running) = (0, None, false);
    let play = |happening| {
        if let Happening::Pass(seconds) | Happening::Restart(seconds) = happening {
            elapsed += seconds;
            bench.pass(Duration::from_secs(seconds));
        }
        match happening {
            Happening::Pass(_) => {}
            Happening::EndRun => bench.end_run(),
            Happening::Restart(_) => bench.restart(),
            Happening::Step(seconds) => bench.step_clock(seconds),
        }
        is_running &= matches!(happening, Happening::Pass(_) | Happening::Step(_));
        let decision = bench.tick(false);
        if decision.start.is_some() {
            assert!(!std::mem::replace(&mut is_running, true));
            assert!(last_start.replace(elapsed).is_none_or(|last| elapsed - last >= 295));
        }
        decision
    };
    happenings.into_iter().map(play).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(9), ..ProptestConfig::default() })]

    #[test]
    fn every_firing_is_run_or_recorded_once_through_restarts(
        schedule in schedules(),
        happenings in happenings((0..7200u64).prop_map(Happening::Restart)),
    ) {
        let mut bench = Bench::new(schedule);
        bench.tick(false);
        bench.end_run();
        let decisions = play(&mut bench, happenings);
        let run = decisions.iter().filter(|it| it.start == Some(Trigger::Schedule)).count() as u64;
        let skipped: u64 = decisions.iter().flat_map(|it| &it.skips).map(|it| it.count).sum();
        let firings = std::iter::successors(bench.schedule.next_after(MIDNIGHT), |it| bench.schedule.next_after(*it));
        prop_assert_eq!(run + skipped, firings.take_while(|it| *it <= bench.now.wall).count() as u64);
        prop_assert!(bench.cursors.len() as u64 <= JobHistory::LENGTH + 1);
    }

    #[test]
    fn no_step_of_the_clock_crowds_runs_or_keeps_the_next_from_its_stated_time(
        schedule in schedules(),
        happenings in happenings((-9000..9000i64).prop_map(Happening::Step)),
    ) {
        let mut bench = Bench::new(schedule);
        play(&mut bench, happenings);
        bench.end_run();
        let wait = bench.clockwork.next_run(bench.now).unwrap().since(bench.now.wall);
        prop_assert!(wait <= Duration::from_mins(65));
        for _ in 0..wait.as_secs() {
            prop_assert_eq!(bench.clockwork.tick(bench.now, false).start, None);
            bench.pass(Duration::from_secs(1));
        }
        prop_assert!(bench.tick(false).start.is_some());
    }
}
