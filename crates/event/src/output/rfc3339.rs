use chrono::{DateTime, Datelike};

use crate::Timestamp;

const NANOS: i64 = 1_000_000_000;
const DAY_S: i64 = 86_400;

/// Writes times as [`Timestamp`] displays them, going through the calendar only when the day changes.
pub(super) struct Rfc3339 {
    time: Timestamp,
    second: i64,
    day: i64,
    text: [u8; 32],
    len: usize,
}

impl Default for Rfc3339 {
    fn default() -> Self {
        let text = *b"1970-01-01T00:00:00Z            ";
        Self { time: Timestamp::default(), second: 0, day: 0, text, len: 20 }
    }
}

impl Rfc3339 {
    /// A block that begins with the text of `time`, and the length of that.
    #[inline]
    pub(super) fn text(&mut self, time: Timestamp) -> (&[u8; 32], usize) {
        if time != self.time {
            self.set(time);
        }
        (&self.text, self.len)
    }

    fn set(&mut self, time: Timestamp) {
        self.time = time;
        let (second, nanos) = (time.as_nanos().div_euclid(NANOS), time.as_nanos().rem_euclid(NANOS) as u32);
        if second != self.second {
            self.second = second;
            let (day, clock) = (second.div_euclid(DAY_S), second.rem_euclid(DAY_S) as u32);
            if day != self.day {
                self.day = day;
                let date = DateTime::from(time).date_naive();
                self.digits::<4>(0, date.year() as u32);
                self.digits::<2>(5, date.month());
                self.digits::<2>(8, date.day());
            }
            self.digits::<2>(11, clock / 3600);
            self.digits::<2>(14, clock / 60 % 60);
            self.digits::<2>(17, clock % 60);
        }
        self.text[19] = b'.';
        let mut end = 19;
        for (at, group, shown) in [
            (20, nanos / 1_000_000, nanos != 0),
            (23, nanos / 1000 % 1000, nanos % 1_000_000 != 0),
            (26, nanos % 1000, nanos % 1000 != 0),
        ] {
            if shown {
                self.digits::<3>(at, group);
                end = at + 3;
            }
        }
        self.text[end] = b'Z';
        self.len = end + 1;
    }

    #[inline]
    fn digits<const N: usize>(&mut self, at: usize, mut value: u32) {
        for digit in self.text[at..at + N].iter_mut().rev() {
            *digit = b'0' + (value % 10) as u8;
            value /= 10;
        }
    }
}
