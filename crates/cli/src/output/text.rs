//! Names, numbers and times as people read them.

use std::borrow::Cow;
use std::fmt;

use bytesize::ByteSize;
use chrono::{DateTime, Local, Utc};
use fishweir::Timestamp;

/// Whether a terminal would act on it, or reorder the line for it.
pub(crate) fn is_control(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with its control characters spelt out, so that it stays text, on one line.
pub(crate) fn escape(text: &str) -> Cow<'_, str> {
    spell_controls(text, |letter| letter.escape_default().to_string())
}

/// Like [`escape`], for one line of JSON, which stays valid.
pub(crate) fn escape_json(json: &str) -> Cow<'_, str> {
    spell_controls(json, |letter| format!("\\u{:04x}", u32::from(letter)))
}

fn spell_controls(text: &str, spell: fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(is_control) {
        return text.into();
    }
    text.chars().map(|letter| if is_control(letter) { spell(letter) } else { letter.into() }).collect()
}

/// `1 file`, or `12,000 files`.
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

pub(crate) fn size(bytes: u64) -> impl fmt::Display {
    ByteSize(bytes).display().si()
}

/// In the system's zone, to the second.
pub(crate) fn local_time(time: Timestamp) -> impl fmt::Display {
    let time = DateTime::<Utc>::from(time).with_timezone(&Local).naive_local();
    chrono::SubsecRound::trunc_subsecs(time, 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelt_out_and_other_text_is_kept() {
        assert_eq!(escape("a\n\x1b[2J\u{9b}\u{202e}é日"), r"a\n\u{1b}[2J\u{9b}\u{202e}é日");
    }
}
