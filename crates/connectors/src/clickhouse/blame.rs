//! Whether an insert failed for its rows or for the server's state. Pure.
//!
//! ClickHouse has hundreds of error codes, and a view or a column's expression can give nearly any for one row. So
//! a code that is in neither list here is judged by where the server met it, or else by how long it lasts.

use std::time::{Duration, Instant};

/// The codes that can only be about values: text that does not parse, a number out of range, a constraint.
const OF_VALUES: [u32; 32] = [
    6, 19, 25, 26, 27, 38, 41, 69, 70, 72, 117, 128, 130, 131, 153, 190, 321, 349, 376, 395, 407, 441, 467,
    469, 490, 563, 621, 632, 675, 676, 691, 760,
];
/// The codes of trouble with memory, disks, time, the network, replicas or quotas. An insert of no rows can pass
/// in spite of them, and after some the rows may be in the table, so that halves of them would repeat.
const OF_SERVER: [u32; 72] = [
    3, 32, 33, 40, 74, 75, 76, 86, 95, 96, 107, 159, 160, 164, 172, 173, 198, 201, 202, 203, 204, 209, 210,
    216, 218, 225, 236, 241, 242, 243, 244, 252, 254, 265, 279, 285, 286, 289, 294, 297, 319, 341, 364, 369,
    394, 415, 425, 439, 473, 497, 499, 500, 510, 516, 519, 521, 574, 586, 667, 692, 693, 707, 733, 735, 745,
    762, 776, 777, 778, 999, 1000, 1001,
];
/// How often any other code must come from working on values before the rows are suspected.
const REPEATS: u32 = 3;
/// How long it must last if it comes from elsewhere. Splitting for a fault of the server's would reject good rows.
pub(super) const LASTING: Duration = Duration::from_mins(5);
/// Once this many single rows in a row have met such a code, nothing shows that any row would pass.
const LONE_ROWS: u32 = 100;

/// An insert that the server refused, though it takes one of no rows.
pub(super) struct Refused<'a> {
    pub(super) code: u32,
    pub(super) message: &'a str,
    pub(super) token: &'a str,
    pub(super) rows: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Rows,
    Server,
    /// It is the rows' if it lasts.
    Unknown,
}

/// The inserts that have met one code of neither list.
struct Failures {
    code: u32,
    count: u32,
    first: Instant,
    last: Instant,
    last_token: String,
}

#[derive(Default)]
pub(super) struct Blame {
    failures: Option<Failures>,
    lone_rows: u32,
}

/// The server adds these words to an error from a function or a conversion. A dictionary's source is another server.
fn arose_from_values(message: &str) -> bool {
    let is_of_function =
        message.contains("while executing 'FUNCTION ") && !message.contains("'FUNCTION dict");
    is_of_function || message.contains("while converting ")
}

impl Blame {
    pub(super) fn failed(&mut self, refused: &Refused<'_>, now: Instant) -> Cause {
        let Refused { code, message, token, rows } = *refused;
        if OF_VALUES.contains(&code) {
            return Cause::Rows;
        } else if OF_SERVER.contains(&code) {
            return Cause::Server;
        }
        // Retries come within seconds, so after a long pause this is another fault.
        let earlier = self.failures.take().filter(|it| it.code == code && now - it.last < LASTING);
        let (count, first) = earlier.map_or((1, now), |it| (it.count.saturating_add(1), it.first));
        self.failures = Some(Failures { code, count, first, last: now, last_token: token.to_owned() });
        if now - first < LASTING && !(count >= REPEATS && arose_from_values(message)) {
            return Cause::Unknown;
        }
        self.lone_rows = self.lone_rows.saturating_add((rows == 1).into());
        if self.lone_rows <= LONE_ROWS { Cause::Rows } else { Cause::Server }
    }

    /// Hears that an insert was taken. If it had been refused before, that was not for its rows.
    pub(super) fn passed(&mut self, token: &str) {
        self.lone_rows = 0;
        self.failures.take_if(|it| it.last_token == token);
    }
}

#[cfg(test)]
mod tests {
    use super::Cause::{Rows, Server, Unknown};
    use super::*;

    const OF_FUNCTION: &str = "bad: while executing 'FUNCTION match('a', m) UInt8 : 4'";

    #[test]
    fn an_unknown_code_from_a_function_blames_rows_only_while_it_lasts_and_spares_some() {
        let (mut blame, now) = (Blame::default(), Instant::now());
        let fail = |blame: &mut Blame, code, token: &str, rows| {
            blame.failed(&Refused { code, message: OF_FUNCTION, token, rows }, now)
        };
        for _ in 0..5 {
            let causes = [117, 243, 36, 36].map(|code| fail(&mut blame, code, "a", 9));
            assert_eq!(causes, [Rows, Server, Unknown, Unknown]);
            blame.passed("a");
        }
        assert_eq!([(); 3].map(|()| fail(&mut blame, 36, "b", 9)), [Unknown, Unknown, Rows]);
        blame.passed("half of b");
        let blamed = (0..500).filter(|row| fail(&mut blame, 36, &row.to_string(), 1) == Rows).count();
        assert_eq!((blamed, fail(&mut blame, 469, "c", 1)), (100, Rows));
    }

    #[test]
    fn an_unknown_code_from_elsewhere_blames_rows_only_after_minutes_without_a_break() {
        for message in ["Logical error", "no source: while executing 'FUNCTION dictGet('d', 'a', m)'"] {
            let (mut blame, start) = (Blame::default(), Instant::now());
            let refused = Refused { code: 49, message, token: "a", rows: 1 };
            let mut fail = |second| blame.failed(&refused, start + Duration::from_secs(second));
            assert!((0..300).all(|second| fail(second) == Unknown));
            assert_eq!([300, 301, 9000, 9001].map(fail), [Rows, Rows, Unknown, Unknown]);
        }
    }
}
