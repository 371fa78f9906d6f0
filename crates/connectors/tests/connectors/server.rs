//! An HTTP server whose every reply comes from a closure.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use fishweir_connectors::Endpoint;

pub(crate) struct Request {
    pub(crate) target: String,
    pub(crate) headers: HashMap<String, String>,
    pub(crate) body: Vec<u8>,
}

impl Request {
    pub(crate) fn parameter(&self, name: &str) -> Option<&str> {
        self.target.split(['?', '&']).find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }
}

/// With `None`, the connection is closed unanswered.
pub(crate) type Reply = Option<(u16, String)>;

pub(crate) fn serve(mut reply: impl FnMut(Request) -> Reply + Send + 'static) -> Endpoint {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = Endpoint::new("127.0.0.1", listener.local_addr().unwrap().port());
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let mut stream = BufReader::new(stream.unwrap());
            let mut head = stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
            let target = head.next().unwrap().split(' ').nth(1).unwrap().to_owned();
            let header =
                |line: String| line.split_once(": ").map(|(key, it)| (key.to_lowercase(), it.to_owned()));
            let headers: HashMap<_, _> = head.filter_map(header).collect();
            let mut body = vec![0; headers["content-length"].parse().unwrap()];
            stream.read_exact(&mut body).unwrap();
            if let Some((status, body)) = reply(Request { target, headers, body }) {
                let head =
                    format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}", body.len());
                stream.get_mut().write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
            }
        }
    });
    endpoint
}
