//! `fishweir feeds --check`, which acts as a Nagios plugin.

use anyhow::Result;
use fishweir::entities::{Check, FeedRow, State};

use crate::output::Out;

/// Nagios keeps only the first few kilobytes.
const MAX_DETAIL_LINES: usize = 20;

/// Prints the verdict, and exits with it: its statuses are not those of the other commands.
pub(super) fn print_and_exit(rows: Result<Vec<FeedRow>>) -> ! {
    let (verdict, lines) = match rows {
        Ok(rows) if rows.is_empty() => {
            (Check::Unknown, vec!["FEEDS UNKNOWN - there are no feeds to check".to_owned()])
        }
        Ok(rows) => report(&rows),
        Err(error) => (Check::Unknown, vec![without_bars(&format!("FEEDS UNKNOWN - {error:#}"))]),
    };
    // The status is the answer, even if nobody reads the text.
    let _ = Out::print(|out| lines.iter().try_for_each(|line| out.line(line)));
    std::process::exit(verdict as i32)
}

fn report(rows: &[FeedRow]) -> (Check, Vec<String>) {
    let verdict = Check::of(rows);
    let is_acknowledged = |row: &FeedRow| row.state >= State::Orange && row.ack.is_some();
    let in_state =
        |state: &State| rows.iter().filter(|row| row.state == *state && !is_acknowledged(row)).count();
    let mut counts: Vec<_> = State::ALL.iter().rev().map(|state| (state.as_str(), in_state(state))).collect();
    counts.push(("acknowledged", rows.iter().filter(|row| is_acknowledged(row)).count()));
    let summary: Vec<_> =
        counts.iter().filter(|it| it.1 > 0).map(|(word, count)| format!("{count} {word}")).collect();
    let figures: Vec<_> = counts.iter().map(|(word, count)| format!("{word}={count}")).collect();
    let word = format!("{verdict:?}").to_uppercase();
    let first = format!("FEEDS {word} - {} | {}", summary.join(", "), figures.join(" "));
    let late = rows.iter().filter(|row| row.state >= State::Orange && !is_acknowledged(row));
    let details =
        late.take(MAX_DETAIL_LINES).map(|row| without_bars(&format!("{} is {}", row.key(), row.news())));
    (verdict, [first].into_iter().chain(details).collect())
}

/// To Nagios, a `|` starts performance data.
fn without_bars(text: &str) -> String {
    text.replace('|', r"\u{7c}")
}
