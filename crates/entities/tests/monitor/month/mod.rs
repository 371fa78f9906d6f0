//! Thirty days of noisy feeds under the default settings, with restarts and a change of the clocks.

mod shapes;

use std::collections::BTreeMap;
use std::ops::Range;

use fastrand::Rng;
use fishweir_entities::{State, Summary, Time, Times};

use crate::rig::{DAY, HOUR, Rig, START, key};
use shapes::{Shape, Traffic};

const DAYS: u64 = 30;
const LEARNING_DAYS: u64 = 7;

/// A time in which a feed sends only a share of its events.
struct Incident {
    name: &'static str,
    during: Range<Time>,
    share: f64,
    /// It must be flagged by then.
    deadline: Time,
    flagged: Option<Time>,
}

struct Feed {
    name: String,
    traffic: Traffic,
    incidents: Vec<Incident>,
    /// Whether what is sent while the pipeline is stopped is lost, as over UDP, or waits, as in a file.
    is_lossy: bool,
    unread: Vec<Times>,
    state: State,
}

#[derive(Debug, Default)]
struct Tally {
    feed_days: u64,
    false_alarms: u64,
    /// How many were flagged in time, and how many there were.
    incidents: BTreeMap<&'static str, (u64, u64)>,
}

fn incidents(traffic: &Traffic, start: Time, rng: &mut Rng) -> Vec<Incident> {
    let mut moment = |days: Range<u64>| start.plus_s(60 * rng.u64(days.start * 1_440..days.end * 1_440));
    let incident = |name, from: Time, length_s, share, within_s| Incident {
        name,
        during: from..from.plus_s(length_s),
        share,
        deadline: from.plus_s(within_s),
        flagged: None,
    };
    if traffic.shape.is_steady() {
        let mut kinds = [("stop", 0.0), ("drop", 0.2), ("flood", 50.0)];
        kinds.rotate_left(moment(0..1).as_secs() as usize / 60 % 3);
        let weeks = kinds.into_iter().zip([8..14, 15..21, 22..29]);
        let is_flood_possible = |name: &str| name != "flood" || traffic.per_minute >= 60.0;
        let weeks = weeks.filter(|((name, _), _)| is_flood_possible(name));
        weeks.map(|((name, share), days)| incident(name, moment(days), 2 * HOUR, share, 600)).collect()
    } else if let Some(run) = traffic.next_night(moment(8..26)) {
        // It must be flagged before the next night's run could hide it.
        vec![incident("missed night", run.minus_s(4 * HOUR), 16 * HOUR, 0.0, 24 * HOUR)]
    } else {
        Vec::new()
    }
}

/// Runs one feed of each of `shapes`, and adds what happened to `tallies`.
fn simulate(seed: u64, shapes: &[Shape], tallies: &mut BTreeMap<Shape, Tally>) {
    let mut rng = Rng::with_seed(seed);
    // Europe's clocks change on the 28th of March, and America's on the 14th.
    let start = START.plus_s(60 * rng.u64(0..7 * 1_440));
    let (judged_from, end) = (start.plus_s(LEARNING_DAYS * DAY), start.plus_s(DAYS * DAY));
    let feed = |(number, shape): (usize, &Shape)| {
        let traffic = Traffic::new(*shape, start, rng.fork());
        let (incidents, is_lossy) = (incidents(&traffic, start, &mut rng), shape.is_steady() && rng.bool());
        let unread = Vec::new();
        Feed { name: number.to_string(), traffic, incidents, is_lossy, unread, state: State::Green }
    };
    let mut feeds: Vec<_> = shapes.iter().enumerate().map(feed).collect();
    let (mut rig, mut stopped_until) = (Rig::new("{}"), Some(start));
    rig.now = start;
    while rig.now < end {
        let minute = rig.now;
        rig.now = minute.plus_s(60);
        // A monitor that is not running can flag nothing, so restarts keep clear of what must be flagged quickly.
        let is_near =
            |it: &Incident| it.during.start.minus_s(HOUR) < minute && minute < it.during.start.plus_s(600);
        if rng.u64(0..2 * 1_440) == 0 && !feeds.iter().flat_map(|feed| &feed.incidents).any(is_near) {
            stopped_until = Some(minute.plus_s(60 * [0, 0, 1, 2, 10, 40][rng.usize(0..6)]));
        }
        if stopped_until.take_if(|until| *until <= minute).is_some() {
            rig.restart("{}");
        }
        for feed in &mut feeds {
            let share =
                feed.incidents.iter().find(|it| it.during.contains(&minute)).map_or(1.0, |it| it.share);
            feed.unread.extend(feed.traffic.events(minute, share));
            if stopped_until.is_none() {
                for times in feed.unread.drain(..) {
                    let summary = Summary::new("main", &feed.name, "", Times { arrival: rig.now, ..times });
                    rig.monitor.observe(&summary, &feed.name, rig.now);
                }
            } else if feed.is_lossy {
                feed.unread.clear();
            }
        }
        if stopped_until.is_some() {
            continue;
        }
        rig.monitor.handle_timeout(rig.now);
        while rig.monitor.poll_notice().is_some() {}
        for feed in &mut feeds {
            let change = rig.monitor.record(&key(&feed.name)).and_then(|record| record.changes().last());
            let state = change.map_or(State::Green, |change| change.to);
            let is_new = std::mem::replace(&mut feed.state, state) == State::Green;
            if state == State::Green {
                continue;
            }
            let is_during =
                |it: &&mut Incident| it.during.start < rig.now && rig.now <= it.during.end.max(it.deadline);
            match feed.incidents.iter_mut().find(is_during).filter(|it| it.flagged.is_none()) {
                Some(incident) => incident.flagged = Some(rig.now),
                None if is_new && rig.now >= judged_from => {
                    let row = rig.row(&feed.name);
                    let day = rig.now.since_s(start) / DAY;
                    println!(
                        "seed {seed}, day {day}, {}: {} (limit {} s): {}",
                        rig.now,
                        feed.traffic,
                        row.delay_limit_s,
                        row.news()
                    );
                    tallies.entry(feed.traffic.shape).or_default().false_alarms += 1;
                }
                None => {}
            }
        }
    }
    for feed in feeds {
        let tally = tallies.entry(feed.traffic.shape).or_default();
        tally.feed_days += DAYS - LEARNING_DAYS;
        for Incident { name, during, deadline, flagged, .. } in feed.incidents {
            let (in_time, all) = tally.incidents.entry(name).or_default();
            let is_in_time = flagged.is_some_and(|at| at <= deadline);
            (*in_time, *all) = (*in_time + u64::from(is_in_time), *all + 1);
            if !is_in_time {
                let after_s = flagged.map(|at| at.since_s(during.start));
                let day = during.start.since_s(start) / DAY;
                println!("seed {seed}, day {day}: {}: {name} flagged after {after_s:?} s", feed.traffic);
            }
        }
    }
}

fn survey(seeds: Range<u64>, shapes: &[Shape]) -> Vec<Tally> {
    let mut tallies = BTreeMap::new();
    seeds.for_each(|seed| simulate(seed, shapes, &mut tallies));
    tallies.iter().for_each(|(shape, tally)| println!("{shape:?}: {tally:?}"));
    tallies.into_values().collect()
}

fn assert_few_false_alarms(tallies: &[Tally]) {
    let sum = |count: fn(&Tally) -> u64| tallies.iter().map(count).sum::<u64>();
    assert!(100 * sum(|tally| tally.false_alarms) < sum(|tally| tally.feed_days));
}

#[test]
fn stops_drops_and_missed_nights_are_flagged_with_few_false_alarms() {
    let tallies = survey(0..3, Shape::COMMON);
    assert_few_false_alarms(&tallies);
    assert!(tallies.iter().flat_map(|tally| tally.incidents.values()).all(|(in_time, all)| in_time == all));
}

/// It prints the figures that the manual gives.
#[test]
#[ignore = "it takes minutes without optimisation"]
fn many_months_have_few_false_alarms() {
    survey(1_000..1_020, Shape::OTHER);
    assert_few_false_alarms(&survey(1_000..1_100, Shape::COMMON));
}
