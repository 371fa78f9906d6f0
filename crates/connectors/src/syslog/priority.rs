//! The numbers of facilities and severities, from the names that logs give them.

use fishweir_event::SyslogHeader;

pub(super) const USER: usize = 1;
pub(super) const INFO: usize = 6;

/// What logging libraries call the severities.
const LEVELS: [(&str, usize); 13] = [
    ("emergency", 0),
    ("panic", 0),
    ("critical", 2),
    ("fatal", 2),
    ("error", 3),
    ("severe", 3),
    ("warn", 4),
    ("information", 6),
    ("informational", 6),
    ("trace", 7),
    ("verbose", 7),
    ("fine", 7),
    ("finest", 7),
];

fn among(names: &[&str], text: &[u8]) -> Option<usize> {
    let number = || str::from_utf8(text).ok()?.parse().ok().filter(|number| *number < names.len());
    names.iter().position(|name| name.as_bytes().eq_ignore_ascii_case(text)).or_else(number)
}

pub(super) fn facility(text: &[u8]) -> Option<usize> {
    among(&SyslogHeader::FACILITIES, text.trim_ascii())
}

pub(super) fn severity(text: &[u8]) -> Option<usize> {
    // OpenTelemetry has steps within a level, such as `ERROR2`.
    let text = match text.trim_ascii() {
        [name @ .., b'2'..=b'4'] if name.last().is_some_and(u8::is_ascii_alphabetic) => name,
        text => text,
    };
    let level = || LEVELS.iter().find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(text));
    among(&SyslogHeader::SEVERITIES, text).or_else(|| level().map(|(_, number)| *number))
}
