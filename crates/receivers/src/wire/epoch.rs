//! Epoch times as senders write them.

use fishweir_event::Timestamp;

/// Reads seconds, milliseconds, microseconds or nanoseconds since the epoch, whichever its size suggests.
/// The digits are read exactly: a float would round the fraction.
pub(super) fn read(text: &[u8]) -> Option<Timestamp> {
    let (number, exponent) = match text.iter().position(|byte| byte | 0x20 == b'e') {
        Some(at) => (&text[..at], str::from_utf8(&text[at + 1..]).ok()?.parse::<u8>().ok()?),
        None => (text, 0),
    };
    let mut parts = number.splitn(2, |&byte| byte == b'.');
    let (whole, fraction) =
        (parts.next().filter(|whole| !whole.is_empty())?, parts.next().unwrap_or_default());
    let mut fraction = fraction.iter().copied().chain(std::iter::repeat(b'0'));
    let whole = digits(digits(0, whole.iter().copied())?, fraction.by_ref().take(exponent.into()))?;
    let places = match whole {
        ..100_000_000_000 => 9,
        100_000_000_000..100_000_000_000_000 => 6,
        100_000_000_000_000..100_000_000_000_000_000 => 3,
        _ => 0,
    };
    digits(whole, fraction.take(places)).map(Timestamp::from_nanos)
}

/// `lead` with more decimal digits after it.
#[inline]
fn digits(lead: i64, mut more: impl Iterator<Item = u8>) -> Option<i64> {
    more.try_fold(lead, |sum, digit| sum.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_unit_follows_from_the_size_and_no_digit_is_rounded() {
        let read = |text: &str| super::read(text.as_bytes()).map(|time| time.as_nanos());
        for text in
            ["1800000000.25", "1800000000250", "1800000000250000", "1800000000250000000", "1.80000000025E+9"]
        {
            assert_eq!(read(text), Some(1_800_000_000_250_000_000), "{text}");
        }
        assert_eq!(read("1800000000.1234567899"), Some(1_800_000_000_123_456_789));
        for text in ["", ".5", "-1", "noon", "99999999999", "1e200"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
