//! Checks that an output holds each event once, in any order.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use xxhash_rust::xxh3::xxh3_64;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Digest {
    pub(crate) events: u64,
    /// With a newline after each event.
    pub(crate) size_bytes: u64,
    sum: u64,
}

#[derive(Deserialize)]
struct JsonEvent<'a> {
    #[serde(borrow)]
    message: Cow<'a, str>,
    #[serde(borrow, default)]
    fields: HashMap<&'a str, IgnoredAny>,
}

impl Digest {
    pub(crate) fn add(&mut self, event: &[u8]) {
        self.events += 1;
        self.size_bytes += event.len() as u64 + 1;
        self.sum = self.sum.wrapping_add(xxh3_64(event));
    }

    pub(crate) fn of_raw(output: impl Read) -> Result<Self> {
        let mut digest = Self::default();
        each_line(output, |line| {
            digest.add(line);
            Ok(())
        })?;
        Ok(digest)
    }

    /// Also checks that every event but a directive has `field`.
    pub(crate) fn of_json(output: impl Read, field: Option<&str>) -> Result<Self> {
        let mut digest = Self::default();
        each_line(output, |line| {
            let number = digest.events + 1;
            let event: JsonEvent =
                serde_json::from_slice(line).with_context(|| format!("line {number} of the output"))?;
            if let Some(field) = field.filter(|_| !event.message.starts_with('#')) {
                ensure!(event.fields.contains_key(field), "line {number} of the output has no field {field}");
            }
            digest.add(event.message.as_bytes());
            Ok(())
        })?;
        Ok(digest)
    }

    pub(crate) fn check(self, expected: Self) -> Result<()> {
        ensure!(self.events == expected.events, "delivered {} events of {}", self.events, expected.events);
        ensure!(self == expected, "delivered the right number of events, but with other text");
        Ok(())
    }
}

/// Skips a last line with no newline, which its writer has not finished.
pub(crate) fn each_line(output: impl Read, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let (mut output, mut line) = (BufReader::with_capacity(256 << 10, output), Vec::new());
    while output.read_until(b'\n', &mut line)? > 0 {
        line.strip_suffix(b"\n").map(&mut take).transpose()?;
        line.clear();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_order_of_events_may_differ() {
        let digest = |text: &str| Digest::of_raw(text.as_bytes()).unwrap();
        assert!(digest("b\nc\na\n").check(digest("a\nb\nc\n")).is_ok());
        for wrong in ["a\nb\n", "a\nb\nc", "a\nb\nb\n", "a\nb\nc\nc\n"] {
            assert!(digest(wrong).check(digest("a\nb\nc\n")).is_err(), "{wrong:?}");
        }
    }

    #[test]
    fn an_event_without_the_parsed_field_fails_the_check() {
        let output = &b"{\"message\":\"a\",\"fields\":{\"status\":200}}\n"[..];
        assert_eq!(Digest::of_json(output, Some("status")).unwrap(), Digest::of_raw(&b"a\n"[..]).unwrap());
        assert!(Digest::of_json(output, Some("path")).is_err());
    }
}
