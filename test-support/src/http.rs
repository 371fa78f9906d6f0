//! An HTTP/1.1 server on the loopback interface, whose responses come from a closure.
//!
//! Benchmarks count this server's time in their figures. So a connection reuses its request's buffers, and
//! cloning a [`Response`] does not copy its body.

use std::fmt::Display;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::listener::listen;

/// This much of a body is written together with the head, so that a small response takes one system call.
const FIRST_WRITE_BYTES: usize = 32 << 10;

/// A request that has been read in full.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// Such as `GET`.
    pub method: String,
    /// The path and the query, as they were sent.
    pub target: String,
    /// As many bytes as `Content-Length` announced. Chunked bodies are not supported.
    pub body: Vec<u8>,
    /// The request line and the header lines.
    head: String,
}

fn form_value(form: &[u8], name: &str) -> Option<String> {
    form_urlencoded::parse(form).find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

impl Request {
    /// The target without its query.
    pub fn path(&self) -> &str {
        self.target.split_once('?').map_or(&self.target, |(path, _)| path)
    }

    /// A parameter of the query, unescaped.
    pub fn query(&self, name: &str) -> Option<String> {
        form_value(self.target.split_once('?')?.1.as_bytes(), name)
    }

    /// A parameter of the form in the body, unescaped.
    pub fn form(&self, name: &str) -> Option<String> {
        form_value(&self.body, name)
    }

    /// A header's value, or an empty string if the header was not sent. The case of `name` does not matter.
    pub fn header(&self, name: &str) -> &str {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(':'));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value.trim())
    }

    /// The body, parsed. Panics if the body is not JSON.
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// `http://127.0.0.1:PORT`, for links back to the server.
    pub fn origin(&self) -> String {
        format!("http://{}", self.header("host"))
    }

    /// Replaces this request with the next on `stream`. Returns `None` if the connection has ended.
    fn read_next(&mut self, stream: &mut BufReader<TcpStream>) -> Option<()> {
        self.head.clear();
        while !self.head.ends_with("\r\n\r\n") {
            stream.read_line(&mut self.head).ok().filter(|length| *length > 0)?;
        }
        let mut words = self.head.split(' ');
        words.next()?.clone_into(&mut self.method);
        words.next()?.clone_into(&mut self.target);
        if self.header("expect") == "100-continue" {
            stream.get_mut().write_all(b"HTTP/1.1 100 Continue\r\n\r\n").ok()?;
        }
        self.body.resize(self.header("content-length").parse().unwrap_or(0), 0);
        stream.read_exact(&mut self.body).ok()
    }
}

/// What the server does about a request.
#[derive(Clone, Debug)]
pub struct Response {
    status: u16,
    headers: String,
    body: Arc<Vec<u8>>,
    ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    KeepAlive,
    CloseAfterBodyBytes(usize),
    CloseUnanswered,
}

impl Response {
    /// A response whose only header is `Content-Length`.
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: String::new(), body: Arc::new(body.into()), ending: Ending::KeepAlive }
    }

    /// A response with a JSON body, and its `Content-Type`.
    pub fn json(status: u16, body: serde_json::Value) -> Self {
        Self::new(status, body.to_string()).header("content-type", "application/json")
    }

    /// Closes the connection, and sends nothing.
    pub fn hang_up() -> Self {
        Self { ending: Ending::CloseUnanswered, ..Self::new(0, "") }
    }

    /// Adds a header, even if there is already one of that name.
    pub fn header(mut self, name: &str, value: impl Display) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    /// Announces the whole body, but closes the connection after sending this many bytes of it.
    pub fn cut_after(self, bytes: usize) -> Self {
        Self { ending: Ending::CloseAfterBodyBytes(bytes), ..self }
    }

    /// Returns `None` if the connection is to be closed.
    fn write_to(&self, stream: &mut TcpStream) -> Option<()> {
        let Self { status, headers, body, ending } = self;
        let sent = match *ending {
            Ending::KeepAlive => &body[..],
            Ending::CloseAfterBodyBytes(bytes) => &body[..bytes],
            Ending::CloseUnanswered => return None,
        };
        let head = format!("HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\n\r\n", body.len());
        let (first, rest) = sent.split_at(sent.len().min(FIRST_WRITE_BYTES));
        stream.write_all(&[head.as_bytes(), first].concat()).ok()?;
        stream.write_all(rest).ok()?;
        (*ending == Ending::KeepAlive).then_some(())
    }
}

/// A running server. It serves until the process ends, even if this handle is dropped.
pub struct Server {
    /// The port on 127.0.0.1.
    pub port: u16,
    /// `http://127.0.0.1:PORT`.
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// Answers each request with `respond`, and records it for [`requests`](Self::requests).
    ///
    /// Each connection has a thread of its own, so `respond` may block.
    pub fn start(respond: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let recorded = requests.clone();
        let server = Self::start_unrecorded(move |request| {
            recorded.lock().push(request.clone());
            respond(request)
        });
        Self { requests, ..server }
    }

    /// Like [`start`](Self::start), but records nothing. This is for benchmarks and long runs.
    pub fn start_unrecorded(respond: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        let port = listen(move |stream| -> Option<()> {
            let (mut stream, mut request) = (BufReader::new(stream), Request::default());
            loop {
                request.read_next(&mut stream)?;
                respond(&request).write_to(stream.get_mut())?;
            }
        });
        Self { port, url: format!("http://127.0.0.1:{port}"), requests: Arc::default() }
    }

    /// Sends `responses` in order, and then the last of them for every further request.
    pub fn script(responses: impl Into<Vec<Response>>) -> Self {
        let responses = Mutex::new(responses.into());
        Self::start(move |_| {
            let mut responses = responses.lock();
            if responses.len() > 1 { responses.remove(0) } else { responses[0].clone() }
        })
    }

    /// Every request recorded so far, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().clone()
    }
}
