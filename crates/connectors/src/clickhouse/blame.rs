//! Whether an insert failed for its rows or for the server's state. Pure.
//!
//! ClickHouse has hundreds of error codes, and a view or a column's expression can give nearly any for one row. So
//! a code that is in neither list here is judged by what it does.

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
/// How often any other code must come before the rows are suspected.
const REPEATS: u32 = 3;
/// Once this many single rows in a row have met such a code, nothing shows that any row would pass.
const LONE_ROWS: u32 = 100;

#[derive(Default)]
pub(super) struct Blame {
    code: u32,
    repeats: u32,
    /// That of the last insert which met `code`.
    token: String,
    lone_rows: u32,
}

impl Blame {
    /// Hears that an insert of `rows` failed with `code`, and says whether they are suspected.
    pub(super) fn suspects_rows(&mut self, code: u32, token: &str, rows: u64) -> bool {
        if OF_VALUES.contains(&code) || OF_SERVER.contains(&code) {
            return OF_VALUES.contains(&code);
        }
        self.repeats = if self.code == code { self.repeats.saturating_add(1) } else { 1 };
        (self.code, self.token) = (code, token.to_owned());
        let is_lasting = self.repeats >= REPEATS;
        self.lone_rows = self.lone_rows.saturating_add((is_lasting && rows == 1).into());
        is_lasting && self.lone_rows <= LONE_ROWS
    }

    /// Hears that an insert was taken. If it had been refused before, that was not for its rows.
    pub(super) fn passed(&mut self, token: &str) {
        self.lone_rows = 0;
        if self.token == token {
            self.repeats = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_code_blames_rows_only_while_it_lasts_and_spares_some() {
        let mut blame = Blame::default();
        for _ in 0..5 {
            assert!(blame.suspects_rows(117, "a", 9) && !blame.suspects_rows(243, "a", 9));
            assert!(!blame.suspects_rows(36, "a", 9) && !blame.suspects_rows(36, "a", 9));
            blame.passed("a");
        }
        assert_eq!([(); 3].map(|()| blame.suspects_rows(36, "b", 9)), [false, false, true]);
        blame.passed("half of b");
        let blamed = (0..500).filter(|row| blame.suspects_rows(36, &row.to_string(), 1)).count();
        assert_eq!((blamed, blame.suspects_rows(469, "c", 1)), (100, true));
    }
}
