//! `[vhost] client ident user [timestamp] "request" status bytes`, then perhaps `"referer" "user agent"`.

use std::net::IpAddr;

use memchr::{memchr, memrchr};

use super::builder::FieldBuilder;
use super::quoted::{self, Quoted};
use crate::Span;

pub(super) const NAMES: [&str; 15] = [
    "client",
    "ident",
    "user",
    "timestamp",
    "method",
    "path",
    "protocol",
    "request",
    "status",
    "bytes",
    "referer",
    "user_agent",
    "extra",
    "vhost",
    "forwarded_for",
];

pub(super) fn read(text: &[u8], names: &[Span; NAMES.len()], builder: &mut FieldBuilder<'_>) -> Option<()> {
    let [
        client,
        ident,
        user,
        timestamp,
        method,
        path,
        protocol,
        request,
        status,
        bytes,
        referer,
        agent,
        extra,
        vhost,
        forwarded_for,
    ] = *names;

    // A user's name may hold spaces and brackets, but its quotes are escaped.
    let quote = memchr::memchr_iter(b'"', text).find(|&at| text[..at].ends_with(b"] "))?;
    let bracket = memrchr(b'[', &text[..quote])?;
    let before = text[..bracket].strip_suffix(b" ")?;
    let (addresses, identity, name) = match client_and_user(before) {
        Some(parts) => parts,
        None => {
            let (host, rest) = word(before);
            // With two addresses, it is unknown which is the client's and which its proxy's.
            if str::from_utf8(host).ok()?.parse::<IpAddr>().is_ok() {
                return None;
            }
            plain(vhost, host, builder)?;
            client_and_user(rest)?
        }
    };
    let comma = addresses.iter().position(|&byte| byte == b',');
    plain(client, &addresses[..comma.unwrap_or(addresses.len())], builder)?;
    if comma.is_some() {
        plain(forwarded_for, addresses, builder)?;
    }
    plain(ident, identity, builder)?;
    plain(user, name, builder)?;
    plain(timestamp, &text[bracket + 1..quote - 2], builder)?;

    let (line, rest) = quoted::split(&text[quote + 1..])?;
    let (verb, target) = word(line.inside);
    match memrchr(b' ', target).filter(|&space| target[space + 1..].starts_with(b"HTTP/")) {
        Some(space) => {
            for (name, inside) in [(method, verb), (path, &target[..space]), (protocol, &target[space + 1..])]
            {
                string(name, Quoted { inside, ..line }, builder)?;
            }
        }
        None => string(request, line, builder)?,
    }

    let (code, rest) = word(rest.strip_prefix(b" ")?);
    let (size, mut rest) = word(rest);
    number(status, code, builder)?;
    number(bytes, size, builder)?;
    if let Some((from, after)) = rest.strip_prefix(b"\"").and_then(quoted::split)
        && let Some(after) = after.strip_prefix(b" \"")
    {
        let browser;
        (browser, rest) = quoted::split(after)?;
        if rest.first().is_some_and(|byte| !byte.is_ascii_whitespace()) {
            return None;
        }
        string(referer, from, builder)?;
        string(agent, browser, builder)?;
    }
    match rest.trim_ascii() {
        [] => Some(()),
        rest => plain(extra, rest, builder),
    }
}

/// Splits `text` into the client or forwarded-for list, the ident and the user. Fails if it has more words.
#[inline]
fn client_and_user(text: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    let end = memchr::memchr_iter(b' ', text).find(|&at| !text[..at].ends_with(b","))?;
    let (identity, name) = word(&text[end + 1..]);
    let is_whole = end > 0 && !identity.is_empty() && !name.is_empty();
    (is_whole && (identity == b"-" || !name.contains(&b' '))).then_some((&text[..end], identity, name))
}

/// Splits `text` around its first space.
#[inline]
fn word(text: &[u8]) -> (&[u8], &[u8]) {
    memchr(b' ', text).map_or((text, &text[text.len()..]), |space| (&text[..space], &text[space + 1..]))
}

#[inline]
fn plain(name: Span, inside: &[u8], builder: &mut FieldBuilder<'_>) -> Option<()> {
    string(name, Quoted { inside, has_escapes: false }, builder)
}

#[inline]
fn string(name: Span, value: Quoted<'_>, builder: &mut FieldBuilder<'_>) -> Option<()> {
    if value.inside == b"-" {
        return Some(());
    }
    let value = value.span(builder);
    builder.text(name, value)
}

#[inline]
fn number(name: Span, mut digits: &[u8], builder: &mut FieldBuilder<'_>) -> Option<()> {
    if digits == b"-" {
        return Some(());
    }
    // nginx writes the status `000`, and JSON allows no leading zeros.
    while let [b'0', _, ..] = digits {
        digits = &digits[1..];
    }
    if digits.is_empty() || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    builder.json(name, builder.span(digits))
}
