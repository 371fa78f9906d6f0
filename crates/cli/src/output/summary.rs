//! Notices, and the closing summary of a run.

use std::path::Path;

use fishweir::{Mode, Notice, NoticeKind, Report};

use super::text::{count, size};
use super::{Verbosity, say};

const KINDS: [NoticeKind; 4] = [NoticeKind::Note, NoticeKind::Skipped, NoticeKind::Failed, NoticeKind::Lost];
/// The most causes that are shown for one kind of notice, and the most subjects for one cause.
const MAX_CAUSES: usize = 8;
const MAX_SUBJECTS: usize = 3;

pub(crate) fn notice(notice: &Notice) {
    say(format_args!("fishweir: {}: {notice}", notice.kind.as_str()));
}

/// Prints the run's notices, grouped by cause, with the most severe last.
pub(crate) fn notices(report: &Report, verbosity: Verbosity) {
    for kind in KINDS.into_iter().filter(|&kind| verbosity.shows(kind)) {
        let kept = report.notices.iter().filter(|notice| notice.kind == kind);
        let mut causes: Vec<Vec<&Notice>> = Vec::new();
        for notice in kept {
            match causes.iter_mut().find(|alike| alike[0].message == notice.message) {
                Some(alike) => alike.push(notice),
                None => causes.push(vec![notice]),
            }
        }
        causes.truncate(MAX_CAUSES);
        for alike in &causes {
            if let [only] = alike[..] {
                notice(only);
                continue;
            }
            say(format_args!("fishweir: {}: {}:", kind.as_str(), alike[0].message));
            alike.iter().take(MAX_SUBJECTS).for_each(|notice| say(format_args!("  {}", notice.subject)));
        }
        let shown = causes.iter().map(|alike| alike.len().min(MAX_SUBJECTS) as u64).sum();
        if let more @ 1.. = report.notice_count(kind).saturating_sub(shown) {
            say(format_args!("fishweir: {}: {more} more, which --verbose would list", kind.as_str()));
        }
    }
}

/// Prints what was committed, and where the state is.
pub(crate) fn totals(report: &Report, mode: Mode, state_dir: &Path) {
    let seconds = report.elapsed.as_secs_f64();
    let mut line = if report.bytes == 0 && report.read == 0 {
        if report.has_failures() || report.stopped { "Read nothing" } else { "Nothing new to read" }
            .to_owned()
    } else {
        let (events, files) = (count(report.read, "event"), count(report.files, "file"));
        let from = if report.files > 0 { format!(" from {files}") } else { String::new() };
        // A follower spends its time waiting, so its rate would say nothing.
        let rate = size((report.bytes as f64 / seconds) as u64);
        let pace =
            if mode == Mode::ToEnd { format!(" in {seconds:.3} s, at {rate}/s") } else { String::new() };
        format!("Read {events} ({}){from}{pace}", size(report.bytes))
    };
    let others = [
        (report.filtered, "event", "dropped by a rule"),
        (report.unrouted, "event", "taken by no destination"),
        (report.dropped, "event", "dropped"),
        (report.unparsed, "event", "kept unparsed"),
        (report.queued, "event", "still queued"),
        (u64::try_from(report.lost_bytes).unwrap_or(0), "byte", "lost"),
        (report.notice_count(NoticeKind::Skipped), "file", "skipped"),
        (report.notice_count(NoticeKind::Failed), "error", ""),
    ];
    for (number, noun, outcome) in others.into_iter().filter(|(number, ..)| *number > 0) {
        line += format!("; {} {outcome}", count(number, noun)).trim_end();
    }
    say(line);
    say(format_args!("State is in {}", state_dir.display()));
}
