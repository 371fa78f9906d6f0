//! What happened in a trial, kept short enough for an error message.

use std::collections::VecDeque;

const MAX_LINES: usize = 60;
/// Of calls that went well one after another, only the last few are shown, so that they do not push the faults out.
const SHOWN_SUCCESSES: usize = 3;

#[derive(Default)]
pub(super) struct History {
    lines: VecDeque<String>,
    successes: usize,
    last_successes: VecDeque<String>,
}

impl History {
    pub(super) fn note(&mut self, line: String) {
        self.end_successes();
        self.lines.push_back(line);
        self.lines.drain(..self.lines.len().saturating_sub(MAX_LINES));
    }

    pub(super) fn note_success(&mut self, line: String) {
        self.successes += 1;
        self.last_successes.push_back(line);
        if self.successes > SHOWN_SUCCESSES {
            self.last_successes.pop_front();
        }
    }

    pub(super) fn take_lines(&mut self) -> Vec<String> {
        self.end_successes();
        std::mem::take(&mut self.lines).into()
    }

    fn end_successes(&mut self) {
        let hidden = std::mem::take(&mut self.successes) - self.last_successes.len();
        self.lines.extend((hidden > 0).then(|| format!("(calls that went well: {hidden})")));
        self.lines.append(&mut self.last_successes);
    }
}
