//! Decides whether an insert failed because of its rows or because of the server. It does no I/O.
//!
//! ClickHouse has hundreds of error codes, and a view or a column's expression can return nearly any of them for
//! one bad row. So a code that is in neither list here is judged by where in the server it arose, or else by how
//! long it persists.

use std::time::{Duration, Instant};

/// The codes that can only be about values: text that does not parse, a number out of range, a constraint.
const VALUE_CODES: [u32; 32] = [
    6, 19, 25, 26, 27, 38, 41, 69, 70, 72, 117, 128, 130, 131, 153, 190, 321, 349, 376, 395, 407, 441, 467,
    469, 490, 563, 621, 632, 675, 676, 691, 760,
];
/// The codes for problems with memory, disks, time, the network, replicas or quotas. An empty insert can succeed
/// despite them. After some of them the rows may be in the table, so splitting the insert would repeat rows.
const SERVER_CODES: [u32; 72] = [
    3, 32, 33, 40, 74, 75, 76, 86, 95, 96, 107, 159, 160, 164, 172, 173, 198, 201, 202, 203, 204, 209, 210,
    216, 218, 225, 236, 241, 242, 243, 244, 252, 254, 265, 279, 285, 286, 289, 294, 297, 319, 341, 364, 369,
    394, 415, 425, 439, 473, 497, 499, 500, 510, 516, 519, 521, 574, 586, 667, 692, 693, 707, 733, 735, 745,
    762, 776, 777, 778, 999, 1000, 1001,
];
/// How often an unlisted code must arise from a function or a conversion before the rows are blamed.
const REPEATS: u32 = 3;
/// How long an unlisted code must persist if it arises elsewhere. Splitting an insert over a server fault would
/// reject good rows.
pub(super) const BLAME_ROWS_AFTER: Duration = Duration::from_mins(5);
/// Once this many single-row inserts in a row have failed with unlisted codes, the server is blamed, because no
/// row seems to pass.
const SINGLE_ROW_LIMIT: u32 = 100;

/// An insert that the server refused, although it accepts an empty one.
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
    /// The rows are blamed if the error persists.
    Unknown,
}

/// The consecutive inserts that failed with the same unlisted code.
struct Failures {
    code: u32,
    count: u32,
    first: Instant,
    last: Instant,
    last_token: String,
}

#[derive(Default)]
pub(super) struct Diagnosis {
    failures: Option<Failures>,
    single_row_failures: u32,
}

/// The server adds these words to an error from a function or a conversion. Dictionary functions are left out,
/// because they can fail when another server does.
fn arose_from_values(message: &str) -> bool {
    let is_of_function =
        message.contains("while executing 'FUNCTION ") && !message.contains("'FUNCTION dict");
    is_of_function || message.contains("while converting ")
}

impl Diagnosis {
    pub(super) fn failed(&mut self, refused: &Refused<'_>, now: Instant) -> Cause {
        let Refused { code, message, token, rows } = *refused;
        if VALUE_CODES.contains(&code) {
            return Cause::Rows;
        } else if SERVER_CODES.contains(&code) {
            return Cause::Server;
        }
        // Retries come within seconds, so after a long pause this is another fault.
        let earlier = self.failures.take().filter(|it| it.code == code && now - it.last < BLAME_ROWS_AFTER);
        let (count, first) = earlier.map_or((1, now), |it| (it.count.saturating_add(1), it.first));
        self.failures = Some(Failures { code, count, first, last: now, last_token: token.to_owned() });
        if now - first < BLAME_ROWS_AFTER && !(count >= REPEATS && arose_from_values(message)) {
            return Cause::Unknown;
        }
        self.single_row_failures = self.single_row_failures.saturating_add((rows == 1).into());
        if self.single_row_failures <= SINGLE_ROW_LIMIT { Cause::Rows } else { Cause::Server }
    }

    /// Records a successful insert. If the same insert failed before, its rows were not the cause.
    pub(super) fn passed(&mut self, token: &str) {
        self.single_row_failures = 0;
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
        let (mut diagnosis, now) = (Diagnosis::default(), Instant::now());
        let fail = |diagnosis: &mut Diagnosis, code, token: &str, rows| {
            diagnosis.failed(&Refused { code, message: OF_FUNCTION, token, rows }, now)
        };
        for _ in 0..5 {
            let causes = [117, 243, 36, 36].map(|code| fail(&mut diagnosis, code, "a", 9));
            assert_eq!(causes, [Rows, Server, Unknown, Unknown]);
            diagnosis.passed("a");
        }
        assert_eq!([(); 3].map(|()| fail(&mut diagnosis, 36, "b", 9)), [Unknown, Unknown, Rows]);
        diagnosis.passed("half of b");
        let blamed = (0..500).filter(|row| fail(&mut diagnosis, 36, &row.to_string(), 1) == Rows).count();
        assert_eq!((blamed, fail(&mut diagnosis, 469, "c", 1)), (100, Rows));
    }

    #[test]
    fn an_unknown_code_from_elsewhere_blames_rows_only_after_minutes_without_a_break() {
        for message in ["Logical error", "no source: while executing 'FUNCTION dictGet('d', 'a', m)'"] {
            let (mut diagnosis, start) = (Diagnosis::default(), Instant::now());
            let refused = Refused { code: 49, message, token: "a", rows: 1 };
            let mut fail = |second| diagnosis.failed(&refused, start + Duration::from_secs(second));
            assert!((0..300).all(|second| fail(second) == Unknown));
            assert_eq!([300, 301, 9000, 9001].map(fail), [Rows, Rows, Unknown, Unknown]);
        }
    }
}
