//! Makes the events of simulated feeds, a minute at a time.

use std::f64::consts::TAU;
use std::fmt;

use chrono::{DateTime, Datelike, Timelike};
use chrono_tz::Tz;
use fastrand::Rng;
use fishweir_entities::{Time, Times};

use crate::rig::{DAY, HOUR};

const ZONES: [Tz; 4] =
    [Tz::Europe__Paris, Tz::America__New_York, Tz::America__Los_Angeles, Tz::Europe__London];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Shape {
    /// From half an event to 1,000 a second, around the clock.
    Steady,
    /// The same, with a daily wave of up to 40% either way, and weekends that are up to 30% quieter.
    Wavy,
    /// Busy on weekdays, from about 8 to 18, and otherwise silent.
    Office,
    /// The same, with a trickle at other times.
    OfficeWithTrickle,
    /// A job of up to an hour, at a local time that varies by up to an hour.
    Nightly,
    /// The same, from Monday to Friday.
    Weeknights,
    /// Short bursts at random, from every hour to every 3 days on average.
    Sporadic,
    /// One line every 1 to 3 minutes.
    Heartbeat,
    /// A batch every 10 to 60 minutes.
    Cron,
    /// On and off for heavy-tailed times.
    OnOff,
    /// Busy from 6 to 22, but not on Sundays.
    Shop,
    /// Two jobs a day, 8 hours apart.
    TwiceDaily,
    /// A few bursts in each working day.
    SporadicOffice,
    /// Steady, and growing or shrinking by up to 5% a day.
    Trending,
    /// A job on one night of the week.
    Weekly,
}

impl Shape {
    /// The shapes that the monitor's margins were chosen on.
    pub(super) const COMMON: &[Self] = &[
        Self::Steady,
        Self::Wavy,
        Self::Office,
        Self::OfficeWithTrickle,
        Self::Nightly,
        Self::Weeknights,
        Self::Sporadic,
    ];
    pub(super) const OTHER: &[Self] = &[
        Self::Heartbeat,
        Self::Cron,
        Self::OnOff,
        Self::Shop,
        Self::TwiceDaily,
        Self::SporadicOffice,
        Self::Trending,
        Self::Weekly,
    ];

    pub(super) fn is_steady(self) -> bool {
        matches!(self, Self::Steady | Self::Wavy | Self::Trending)
    }
}

pub(super) struct Traffic {
    pub(super) shape: Shape,
    pub(super) per_minute: f64,
    rng: Rng,
    start: Time,
    zone: Tz,
    /// From 0 to 1. What it varies depends on the shape.
    size: f64,
    /// The local hour of its job, or of its wave's top.
    hour: f64,
    /// The logarithms of the rate's noise: one that drifts over minutes, and one over a day.
    noise: [f64; 2],
    /// How many minutes of a burst are left, and by how much it multiplies the rate.
    burst: (u64, f64),
    /// The local day, how many hours its start and its end are off, and the length of its job.
    today: (u32, [f64; 3]),
    /// The local weekday, from Monday, and hour.
    local: (u32, f64),
}

impl fmt::Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} of size {:.2} at {:.0} a minute", self.shape, self.size, self.per_minute)
    }
}

fn normal(rng: &mut Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos()
}

fn poisson(rng: &mut Rng, mean: f64) -> u64 {
    if mean > 30.0 {
        return (mean + mean.sqrt() * normal(rng)).round() as u64;
    }
    let mut left = mean;
    std::iter::repeat_with(|| -(1.0 - rng.f64()).ln())
        .take_while(|gap| {
            left -= gap;
            left > 0.0
        })
        .count() as u64
}

impl Traffic {
    pub(super) fn new(shape: Shape, start: Time, mut rng: Rng) -> Self {
        let (per_minute, zone) = (30.0 * 2_000f64.powf(rng.f64()), ZONES[rng.usize(..ZONES.len())]);
        let (size, hour) = (rng.f64(), 1.0 + 4.0 * rng.f64());
        let (noise, burst, today, local) = Default::default();
        Self { shape, per_minute, rng, start, zone, size, hour, noise, burst, today, local }
    }

    /// About when its job next runs on a night that is followed by another, if it has a nightly one.
    pub(super) fn next_night(&self, after: Time) -> Option<Time> {
        let is_run = |time: &Time| {
            let local = DateTime::from_timestamp(time.as_secs(), 0).unwrap().with_timezone(&self.zone);
            local.hour() == self.hour as u32
                && (self.shape == Shape::Nightly || local.weekday().num_days_from_monday() < 5)
        };
        let mut hours = (0..7 * 24).map(|hours| after.plus_s(hours * HOUR));
        hours.find(is_run).filter(|_| matches!(self.shape, Shape::Nightly | Shape::Weeknights))
    }

    fn advance(&mut self, minute: Time) {
        self.local.1 += 1.0 / 60.0;
        if minute == self.start || minute.as_secs() % 3_600 == 0 {
            let local = DateTime::from_timestamp(minute.as_secs(), 0).unwrap().with_timezone(&self.zone);
            let hour = f64::from(local.hour()) + f64::from(local.minute()) / 60.0;
            self.local = (local.weekday().num_days_from_monday(), hour);
            if self.today.0 != local.ordinal() {
                self.today =
                    (local.ordinal(), [self.rng.f64() - 0.5, self.rng.f64() - 0.5, 0.05 + self.rng.f64()]);
            }
        }
        // Standard deviations of 15% and 10%.
        for (noise, (keeps, deviation)) in self.noise.iter_mut().zip([(0.7f64, 0.15), (0.999, 0.1)]) {
            *noise = keeps * *noise + deviation * (1.0 - keeps * keeps).sqrt() * normal(&mut self.rng);
        }
        self.burst.0 = self.burst.0.saturating_sub(1);
        // Four bursts a day, of up to 4 minutes at up to 10 times the rate.
        if self.shape != Shape::OnOff && self.rng.u64(..360) == 0 {
            self.burst = (self.rng.u64(1..=4), 2.0 + 8.0 * self.rng.f64());
        }
    }

    /// The share of its full rate at which it sends in this minute.
    fn level(&mut self, minute: Time) -> f64 {
        let ((weekday, hour), [early, late, length]) = (self.local, self.today.1);
        let on = |is_on: bool| f64::from(u8::from(is_on));
        let open = |from: f64, to: f64| (hour - from - early).min(to + late - hour).clamp(0.0, 1.0);
        let lunch = if (12.0..13.0).contains(&hour) { 0.5 } else { 1.0 };
        let office = on(weekday < 5) * open(7.5, 18.5) * lunch;
        let job = |at: f64| on((0.0..length).contains(&(hour - at - 2.0 * self.size * early)));
        let minutes = minute.since_s(self.start) / 60;
        match self.shape {
            Shape::Steady => 1.0,
            Shape::Wavy => {
                let weekend = if weekday < 5 { 1.0 } else { 1.0 - 0.3 * self.size };
                weekend * (1.0 - 0.4 * self.size * (TAU * (hour - self.hour) / 24.0).cos())
            }
            Shape::Office => office,
            Shape::OfficeWithTrickle => office + 0.001 * 50f64.powf(self.size),
            Shape::Nightly => job(self.hour),
            Shape::Weeknights => on(weekday < 5) * job(self.hour),
            Shape::Sporadic => on(self.rng.f64() < 1.0 / (60.0 * 72f64.powf(self.size))) * 0.1,
            Shape::Heartbeat => on(minutes.is_multiple_of(1 + (3.0 * self.size) as u64)),
            Shape::Cron => on(minutes.is_multiple_of(10 + (50.0 * self.size) as u64)),
            Shape::OnOff => {
                if self.burst.0 == 0 {
                    let minutes = (20.0 * ((0.5 + self.size) * normal(&mut self.rng)).exp()).ceil();
                    self.burst = (minutes as u64, 1.0 - self.burst.1);
                }
                1.0
            }
            Shape::Shop => on(weekday < 6) * open(6.0, 22.0),
            Shape::TwiceDaily => job(self.hour) + job(self.hour + 8.0),
            Shape::SporadicOffice => on(self.rng.f64() < office * (1.0 + 9.0 * self.size) / 600.0) * 0.1,
            Shape::Trending => (0.95 + 0.1 * self.size).powf(minute.since_s(self.start) as f64 / DAY as f64),
            Shape::Weekly => on(weekday == 6) * job(self.hour),
        }
    }

    /// The events of the minute that begins then, when it sends `share` of what it would.
    pub(super) fn events(&mut self, minute: Time, share: f64) -> Option<Times> {
        self.advance(minute);
        // A burst would undo a drop, so there is none during one.
        let level = self.level(minute) * if self.burst.0 > 0 && share >= 1.0 { self.burst.1 } else { 1.0 };
        let mean = share * level * self.per_minute * (self.noise[0] + self.noise[1]).exp();
        let count =
            if self.shape == Shape::Heartbeat { u64::from(mean > 0.0) } else { poisson(&mut self.rng, mean) };
        // The first and the last of so many times, spread evenly at random.
        let mut edge = || (60.0 * (1.0 - self.rng.f64().powf(1.0 / count as f64))).min(59.0) as u64;
        let oldest = minute.plus_s(edge());
        let newest = if count > 1 { minute.plus_s(59 - edge()).max(oldest) } else { oldest };
        (count > 0).then_some(Times { count, oldest, newest, newest_valid: Some(newest), arrival: newest })
    }
}
