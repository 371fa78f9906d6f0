//! A sender for each receiver. One that fails goes on with new lines, on a new connection.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use crate::stream::Stream;
use crate::{Load, TOKEN};

const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    SyslogTcp,
    SyslogUdp,
    Hec,
    Ingest,
    Forwarder,
}

pub(crate) const KINDS: [Kind; 5] =
    [Kind::SyslogTcp, Kind::SyslogUdp, Kind::Hec, Kind::Ingest, Kind::Forwarder];

/// A connection that lasts, and what has been sent on it.
struct Link {
    stream: TcpStream,
    records: usize,
    sent_bytes: usize,
}

impl Kind {
    pub(crate) fn scheme(self) -> &'static str {
        match self {
            Self::SyslogTcp => "syslog+tcp",
            Self::SyslogUdp => "syslog+udp",
            Self::Hec => "hec",
            Self::Ingest => "ingest",
            Self::Forwarder => "s2s",
        }
    }

    pub(crate) fn send(self, to: SocketAddr, load: &Load) -> Result<Stream> {
        let (mut stream, mut link) = (Stream::new(self.scheme()), None);
        let socket = UdpSocket::bind("127.0.0.1:0")?;
        load.pace(|count| {
            let text = stream.lines(count);
            let is_acknowledged = match self {
                Self::SyslogUdp => text
                    .lines()
                    .try_for_each(|it| socket.send_to(it.as_bytes(), to).map(drop))
                    .map(|()| false),
                Self::SyslogTcp => {
                    linked(&mut link, to).and_then(|it| it.stream.write_all(text.as_bytes())).map(|()| false)
                }
                Self::Forwarder => linked(&mut link, to).and_then(|it| it.forward(&text)).map(|()| true),
                Self::Hec => {
                    let body: String =
                        text.lines().map(|line| json!({ "event": line }).to_string()).collect();
                    request(to, "POST /services/collector/event", "Splunk", &body)
                }
                Self::Ingest => {
                    let body: Value = text.lines().map(|line| json!({ "body": line })).collect();
                    request(to, "POST /events", "Bearer", &body.to_string())
                }
            };
            match is_acknowledged {
                Ok(true) => stream.promise(count),
                Ok(false) => {}
                Err(_) => link = None,
            }
            Ok(())
        })?;
        Ok(stream)
    }
}

fn connect(to: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect_timeout(&to, PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    Ok(stream)
}

fn linked(link: &mut Option<Link>, to: SocketAddr) -> io::Result<&mut Link> {
    match link {
        Some(link) => Ok(link),
        None => Ok(link.insert(Link { stream: connect(to)?, records: 0, sent_bytes: 0 })),
    }
}

/// Returns whether the answer was 200. Each request has a connection of its own, so a leak of them would show.
pub(crate) fn request(to: SocketAddr, line: &str, scheme: &str, body: &str) -> io::Result<bool> {
    let (mut stream, mut answer) = (connect(to)?, Vec::new());
    let head =
        format!("{line} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nAuthorization: {scheme} {TOKEN}");
    stream.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
    stream.read_to_end(&mut answer)?;
    Ok(answer.starts_with(b"HTTP/1.1 200"))
}

impl Link {
    /// Sends `text` as a chunk of a forwarder's file, and waits for its acknowledgement.
    fn forward(&mut self, text: &str) -> io::Result<()> {
        let mut out = Vec::new();
        if self.records == 0 {
            out.extend(format!("{:\0<400}", "--splunk-cooked-mode-v3--").bytes());
            out.extend(b"\0\0\0\x40\0\0\0\x01\0\0\0\x13__s2s_capabilities\0\0\0\0\x14ack=1;compression=0\0");
            out.extend(
                b"\0\0\0\0\0\0\0\x05_raw\0\xfe\x01\x0bsource::/a\x0bhost::web1\x11sourcetype::soak\0\0",
            );
        }
        let id = self.records + 2;
        out.extend(b"\xfc\x01\x37\x07");
        for number in [self.sent_bytes, 0, id, 0, text.len()] {
            push_number(&mut out, number);
        }
        out.extend(text.bytes());
        self.stream.write_all(&out)?;
        (self.records, self.sent_bytes) = (self.records + 1, self.sent_bytes + text.len());

        let (mut wanted, mut replies, mut byte) = (vec![0xfb], Vec::new(), [0]);
        push_number(&mut wanted, id);
        while !replies.ends_with(&wanted) {
            self.stream.read_exact(&mut byte)?;
            replies.extend(byte);
        }
        Ok(())
    }
}

/// Seven bits a byte, lowest first.
fn push_number(out: &mut Vec<u8>, number: usize) {
    out.push((number & 0x7f) as u8 | if number > 0x7f { 0x80 } else { 0 });
    if number > 0x7f {
        push_number(out, number >> 7);
    }
}
