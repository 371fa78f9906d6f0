//! Parses times that are written as a count since the epoch.

use super::scanner::{Scanner, require};
use super::stamp::{SECOND_NS, Stamp};

#[derive(Clone, Copy)]
pub(super) struct Epoch {
    pub(super) seconds: i64,
    pub(super) nanos: u32,
    /// A number with a decimal point is unlikely to be an id.
    pub(super) has_point: bool,
}

impl Epoch {
    pub(super) fn stamp(self) -> Option<Stamp> {
        Stamp::from_epoch(self.seconds, self.nanos)
    }
}

/// The seconds, milliseconds, microseconds or nanoseconds that `text` begins with, if between 2001 and 2100.
pub(super) fn read(text: &[u8]) -> Option<Epoch> {
    let mut scanner = Scanner(text);
    let (seconds, nanos, has_point) = match scanner.digits(10) {
        (seconds, 10) => {
            let (rest, len) = scanner.digits(9);
            require(len.is_multiple_of(3))?;
            let has_point = scanner.peek(0) == b'.' && scanner.peek(1).is_ascii_digit();
            scanner.skip(usize::from(has_point));
            let finer = if has_point { scanner.fraction() / 10u32.pow(len as u32) } else { 0 };
            (seconds, rest as u32 * 10u32.pow(9 - len as u32) + finer, has_point)
        }
        // Go's zap has written `1.798625702123e+09`.
        (lead, 1) if scanner.eat(b".") => {
            let (digits, len) = scanner.digits(18);
            require(scanner.eat(b"e+09") || scanner.eat(b"e9") || scanner.eat(b"E9"))?;
            let nanos = lead * 10u64.pow(18) + digits * 10u64.pow(18 - len as u32);
            (nanos / SECOND_NS as u64, (nanos % SECOND_NS as u64) as u32, true)
        }
        _ => return None,
    };
    require(!scanner.peek(0).is_ascii_alphanumeric() && !matches!(scanner.peek(0), b'-' | b'_' | b'.'))?;
    require((1_000_000_000..4_102_444_800).contains(&seconds))?;
    Some(Epoch { seconds: seconds as i64, nanos, has_point })
}

/// A TAI64N label, as daemontools, runit and s6 write. They count from ten seconds before the epoch.
pub(super) fn tai64n(text: &[u8]) -> Option<Stamp> {
    let digits = str::from_utf8(text.strip_prefix(b"@4000000")?.get(..17)?).ok()?;
    let value = u128::from_str_radix(digits, 16).ok()?;
    let (seconds, nanos) = ((value >> 32) as i64 - 10, value as u32);
    Stamp::from_epoch(seconds, nanos).filter(|_| i64::from(nanos) < SECOND_NS)
}
