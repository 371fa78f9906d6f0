//! The server's side of HTTP/1.1, as far as benchmarks need it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

/// Reads the next request's body into `body`, and returns its `Content-Encoding` if it has one.
pub(crate) fn read_request(
    stream: &mut BufReader<TcpStream>,
    body: &mut Vec<u8>,
) -> io::Result<Option<String>> {
    let lines = stream.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty());
    let head: Vec<_> = lines.map(|line| line.to_lowercase()).collect();
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
    let length = header("content-length: ").and_then(|length| length.parse().ok());
    body.resize(length.ok_or(io::ErrorKind::UnexpectedEof)?, 0);
    stream.read_exact(body)?;
    Ok(header("content-encoding: ").map(str::to_owned))
}

pub(crate) fn reply(stream: &mut BufReader<TcpStream>, body: &str) -> io::Result<()> {
    let reply = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    stream.get_mut().write_all(reply.as_bytes())
}
