//! Syslog: RFC 3164 and 5424 messages, in datagrams or in either framing of RFC 6587.

mod frame;
mod header;

use fishweir_event::{Flags, Span, Timestamp};

use super::Collector;
use super::collector::Word;
pub(crate) use frame::SyslogSession;
use header::Header;

#[rustfmt::skip]
const FACILITIES: [&str; 24] = [
    "kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv", "ftp", "ntp",
    "audit", "alert", "clock", "local0", "local1", "local2", "local3", "local4", "local5", "local6", "local7",
];
const SEVERITIES: [&str; 8] = ["emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"];
const FACILITY: Word = Word(32, "facility");
const SEVERITY: Word = Word(33, "severity");
const APP: Word = Word(34, "app");
const PID: Word = Word(35, "pid");
const MSGID: Word = Word(36, "msgid");
/// Later parameters are still in the message.
const MAX_PARAMETERS: usize = 256;

/// Where messages come from.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    /// The sender's address, which stands in for a host that a message does not name.
    pub(crate) peer: &'a str,
    pub(crate) source: &'a str,
}

impl Origin<'_> {
    #[inline]
    fn label(self, host: &[u8], out: &mut Collector) {
        out.label([host, b"", b"", b""], [self.peer.as_bytes(), self.source.as_bytes(), b"syslog", b"main"]);
    }
}

/// Adds the message of one datagram.
pub(crate) fn datagram(bytes: &[u8], origin: Origin<'_>, out: &mut Collector) {
    message(without_ending(bytes), Flags::NONE, origin, out, |_, _| {});
}

#[inline]
fn without_ending(mut text: &[u8]) -> &[u8] {
    while let [rest @ .., b'\n' | b'\r' | 0] = text {
        text = rest;
    }
    text
}

/// Adds a message, or its first part, and tells `seen` its host and time. The header is read after
/// redaction, so that no field holds what a rule removed.
#[inline]
fn message(
    text: &[u8],
    flags: Flags,
    origin: Origin<'_>,
    out: &mut Collector,
    seen: impl FnOnce(&[u8], Timestamp),
) {
    if text.is_empty() {
        return;
    }
    out.screen(text, |out, text, _| {
        let header = Header::read(text, out);
        let time = out.configured_time(text).or(header.time).unwrap_or(out.now());
        origin.label(header.host, out);
        let span = out.push(text, time, flags);
        add_fields(&header, text, span, out);
        seen(header.host, time);
    });
}

#[inline]
fn add_fields(header: &Header<'_>, text: &[u8], span: Span, out: &mut Collector) {
    let (facility, severity) = (usize::from(header.priority / 8), usize::from(header.priority % 8));
    let levels = [
        (FACILITY, Word(facility, FACILITIES[facility])),
        (SEVERITY, Word(24 + severity, SEVERITIES[severity])),
    ];
    for (name, value) in levels {
        let (name, value) = (out.word(name), out.word(value));
        out.found_field(name, value);
    }
    // A value that lies in the event's text takes no more room, here or in the store.
    let place = |part: &[u8], out: &mut Collector| {
        if span.len() < text.len() {
            return out.append([part]);
        }
        let start = span.start as usize + (part.as_ptr().addr() - text.as_ptr().addr());
        Span::new(start..start + part.len())
    };
    for (name, value) in [(APP, header.app), (PID, header.pid), (MSGID, header.msgid)] {
        if !value.is_empty() {
            let (name, value) = (out.word(name), place(value, out));
            out.found_field(name, value);
        }
    }
    for (id, name, value) in header.parameters().take(MAX_PARAMETERS) {
        let name = out.append([id, b".", name]);
        let value =
            if value.contains(&b'\\') { out.append(header::unescaped(value)) } else { place(value, out) };
        out.found_field(name, value);
    }
}
