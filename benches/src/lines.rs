//! Seeded log lines that vary as real ones do: a few common values, a long tail, and random ids.

use std::fmt::{self, Write};

use chrono::DateTime;
use fastrand::Rng;

/// The format of the lines.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    /// The combined access log, 200 bytes on average.
    Access,
    /// `Access` behind an RFC 3164 header, from one of twenty hosts.
    Syslog,
    /// 40 bytes on average.
    Short,
    /// 8 KB on average.
    Long,
    /// 200 bytes on average, with no timestamp.
    Unstamped,
    /// One event in ten continues over indented lines.
    StackTraces,
    /// A JSON object, sometimes with escapes or nested values.
    Json,
    /// `key=value` pairs.
    Logfmt,
    /// `Columns` under a `#Fields` line.
    W3c,
    /// Values separated by spaces.
    Columns,
}

const WORDS: &[&str] = &[
    "items", "users", "cart", "search", "orders", "images", "session", "reviews", "stock", "invoice",
    "login", "export", "shipping", "coupons", "settings", "reports", "webhooks", "catalog", "payments",
    "avatars",
];
const AGENTS: &[&str] = &[
    "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/126.0.0.0 Safari/537.36",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) AppleWebKit/605.1.15 Mobile/15E148",
    "okhttp/4.12.0",
    "curl/8.5.0",
];
const METHODS: &[&str] = &["GET", "GET", "POST", "PUT", "DELETE"];
const STATUSES: &[u16] = &[200, 200, 200, 304, 302, 404, 500];
const LEVELS: &[&str] = &["INFO", "INFO", "WARN", "ERROR"];

/// An endless supply of lines.
pub struct Lines {
    style: Style,
    random: Rng,
    millis: i64,
    /// The current second, as access logs and as RFC 3339 write it.
    access_time: String,
    iso_time: String,
}

impl Lines {
    /// The same style and seed always give the same lines.
    pub fn new(style: Style, seed: u64) -> Self {
        let (access_time, iso_time) = Default::default();
        Self { style, random: Rng::with_seed(seed), millis: 1_767_225_600_000, access_time, iso_time }
    }

    /// The line that a file begins with, if the style has one.
    pub fn header(&self) -> Option<&'static str> {
        let fields = "#Fields: date time c-ip cs-method cs-uri sc-status sc-bytes cs(User-Agent)";
        (self.style == Style::W3c).then_some(fields)
    }

    /// The next `count` events, each with a final newline.
    pub fn text(&mut self, count: u64) -> Result<String, fmt::Error> {
        let (mut text, mut line) = (String::new(), String::new());
        for _ in 0..count {
            self.next(&mut line)?;
            text.extend([&line, "\n"]);
        }
        Ok(text)
    }

    /// Replaces `out` with the next event, without a final newline.
    pub fn next(&mut self, out: &mut String) -> fmt::Result {
        self.tick();
        out.clear();
        let Self { style, random, access_time, iso_time, .. } = self;
        let millis = self.millis % 1000;
        let visitor = Rng::with_seed(skewed(random, 200_000) as u64).u64(..).to_le_bytes();
        let ip = std::net::Ipv4Addr::new(visitor[0] % 223 + 1, visitor[1], visitor[2], visitor[3]);
        let agent = AGENTS[usize::from(visitor[4]) % AGENTS.len()];
        let (method, status, level) = (pick(random, METHODS), pick(random, STATUSES), pick(random, LEVELS));
        let (section, word) = (pick(random, WORDS), pick(random, WORDS));
        let (item, size, id) = (skewed(random, 1_000_000), skewed(random, 90_000), random.u64(..));
        let path = format_args!("/{section}/{word}/{item}?r={:x}", id >> 32);
        match style {
            Style::Access | Style::Syslog => {
                if *style == Style::Syslog {
                    let (month, day, time) =
                        (&access_time[3..6], access_time[..2].trim_start_matches('0'), &iso_time[11..]);
                    let host = skewed(random, 20);
                    write!(out, "<190>{month} {day:>2} {time} web{host} nginx[{}]: ", 800 + host)?;
                }
                write!(out, r#"{ip} - - [{access_time}] "{method} {path} HTTP/1.1" {status} {size} "#)?;
                match random.u8(..4) {
                    0 => write!(out, r#""-" "{agent}""#),
                    _ => write!(
                        out,
                        r#""https://shop.example.com/{section}/?from=nav&p={}" "{agent}""#,
                        id % 9
                    ),
                }
            }
            Style::Short => write!(out, "{iso_time}Z {level} {word} {item}"),
            Style::Long => {
                write!(out, "{iso_time}.{millis:03}Z {level} {method} {path} body:")?;
                words(random, out, 6000..10_000)
            }
            Style::Unstamped => {
                write!(out, "{level} {ip} {method} {path} gave {status} after")?;
                words(random, out, 130..255)
            }
            Style::StackTraces => {
                write!(
                    out,
                    "{iso_time}.{millis:03}Z {level} [{section}] {method} {path} from {ip} trace={id:x}"
                )?;
                let frames = if random.u8(..10) == 0 { random.u8(5..30) } else { 0 };
                (0..frames).try_for_each(|_| {
                    let (class, line) = (pick(random, WORDS), random.u16(1..900));
                    write!(out, "\n\tat com.example.{section}.{class}.handle({class}.java:{line})")
                })
            }
            Style::Json => {
                write!(out, r#"{{"time":"{iso_time}.{millis:03}Z","level":"{level}","client":"{ip}","#)?;
                write!(out, r#""method":"{method}","path":"{path}","status":{status},"bytes":{size},"#)?;
                match random.u8(..8) {
                    0 => write!(out, r#""error":"no \"{word}\" in cache","trace":"{id:016x}"}}"#),
                    1 | 2 => {
                        write!(out, r#""user":{{"id":{item},"roles":["{word}"]}},"trace":"{id:016x}"}}"#)
                    }
                    _ => write!(out, r#""trace":"{id:016x}"}}"#),
                }
            }
            Style::Logfmt => {
                write!(out, "time={iso_time}.{millis:03}Z level={level} client={ip} method={method} ")?;
                write!(
                    out,
                    r#"path="{path}" status={status} bytes={size} msg="served {word}" trace={id:016x}"#
                )
            }
            Style::W3c | Style::Columns => {
                let (date, time, agent) = (&iso_time[..10], &iso_time[11..], agent.replace(' ', "+"));
                write!(out, "{date} {time} {ip} {method} {path} {status} {size} {agent}")
            }
        }
    }

    /// Advances the time, at about 200 events a second.
    fn tick(&mut self) {
        let second = self.millis / 1000;
        self.millis += self.random.i64(0..=10);
        if self.millis / 1000 != second || self.iso_time.is_empty() {
            let time = DateTime::from_timestamp_millis(self.millis).unwrap_or_default();
            self.access_time = time.format("%d/%b/%Y:%T %z").to_string();
            self.iso_time = time.format("%FT%T").to_string();
        }
    }
}

/// A number below `limit`, with small ones the most common.
fn skewed(random: &mut Rng, limit: usize) -> usize {
    (random.f64().powi(2) * limit as f64) as usize
}

fn pick<T: Copy>(random: &mut Rng, from: &[T]) -> T {
    from[skewed(random, from.len())]
}

fn words(random: &mut Rng, out: &mut String, size_bytes: std::ops::Range<usize>) -> fmt::Result {
    let size_bytes = random.usize(size_bytes);
    while out.len() < size_bytes {
        write!(out, " {}={}", pick(random, WORDS), skewed(random, 100_000))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_have_the_sizes_that_the_cases_state() {
        for (style, stated) in
            [(Style::Access, 200), (Style::Short, 40), (Style::Long, 8000), (Style::Unstamped, 200)]
        {
            let (mut lines, mut line, mut total) = (Lines::new(style, 1), String::new(), 0);
            for _ in 0..1000 {
                lines.next(&mut line).unwrap();
                total += line.len() + 1;
            }
            assert!(total.abs_diff(stated * 1000) < stated * 30, "{style:?}: {total} bytes in 1,000 lines");
        }
    }
}
