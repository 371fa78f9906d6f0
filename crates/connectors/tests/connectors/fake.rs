//! An HTTP service on the loopback interface, whose every answer comes from a closure.
#![allow(dead_code, reason = "each connector's tests use a part, and any may be built alone")]

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) method: String,
    /// The path and the query, as they were sent.
    pub(crate) target: String,
    /// By their names in lower case.
    pub(crate) headers: HashMap<String, String>,
    pub(crate) body: Vec<u8>,
}

fn pair(text: &[u8], name: &str) -> Option<String> {
    form_urlencoded::parse(text).find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

impl Request {
    pub(crate) fn path(&self) -> &str {
        self.target.split('?').next().unwrap()
    }

    /// A parameter of the query, unescaped.
    pub(crate) fn query(&self, name: &str) -> Option<String> {
        pair(self.target.split_once('?')?.1.as_bytes(), name)
    }

    /// A parameter of a form in the body, unescaped.
    pub(crate) fn form(&self, name: &str) -> Option<String> {
        pair(&self.body, name)
    }

    /// Empty if it was not sent.
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// `http://127.0.0.1:PORT`, for links.
    pub(crate) fn origin(&self) -> String {
        format!("http://{}", self.header("host"))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Answer {
    status: u16,
    headers: String,
    body: Vec<u8>,
    /// The connection is closed after this much of the body.
    cut: Option<usize>,
}

impl Answer {
    pub(crate) fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: String::new(), body: body.into(), cut: None }
    }

    pub(crate) fn json(status: u16, body: serde_json::Value) -> Self {
        Self::new(status, body.to_string()).header("content-type", "application/json")
    }

    /// Closes the connection unanswered.
    pub(crate) fn hang_up() -> Self {
        Self::new(0, "").cut_after(0)
    }

    pub(crate) fn header(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    pub(crate) fn cut_after(self, bytes: usize) -> Self {
        Self { cut: Some(bytes), ..self }
    }
}

pub(crate) struct Fake {
    pub(crate) port: u16,
    /// `http://127.0.0.1:PORT`.
    pub(crate) url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Fake {
    /// Each connection has a thread, so `answer` may block.
    pub(crate) fn serve(answer: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, requests) = (listener.local_addr().unwrap().port(), Arc::<Mutex<Vec<_>>>::default());
        let log = requests.clone();
        let answer = Arc::new(move |request: Request| {
            log.lock().unwrap().push(request.clone());
            answer(&request)
        });
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let (mut stream, answer) = (BufReader::new(stream.unwrap()), answer.clone());
                std::thread::spawn(move || while exchange(&mut stream, &*answer).is_some() {});
            }
        });
        Self { port, url: format!("http://127.0.0.1:{port}"), requests }
    }

    /// Gives `answers` in turn, and the last of them from then on.
    pub(crate) fn script(answers: impl Into<Vec<Answer>>) -> Self {
        let answers = Mutex::new(answers.into());
        Self::serve(move |_| {
            let mut answers = answers.lock().unwrap();
            if answers.len() > 1 { answers.remove(0) } else { answers[0].clone() }
        })
    }

    /// Every request so far.
    pub(crate) fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

/// Gives `None` when the connection has ended.
fn exchange(stream: &mut BufReader<TcpStream>, answer: &impl Fn(Request) -> Answer) -> Option<()> {
    let mut head = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = head.next()?;
    let mut words = first.split(' ').map(str::to_owned);
    let header =
        |line: String| line.split_once(':').map(|(key, it)| (key.to_lowercase(), it.trim().to_owned()));
    let headers: HashMap<_, _> = head.filter_map(header).collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body).ok()?;
    let Answer { status, headers, body, cut } =
        answer(Request { method: words.next()?, target: words.next()?, headers, body });
    if status != 0 {
        let head = format!("HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\n\r\n", body.len());
        stream.get_mut().write_all(&[head.as_bytes(), &body[..cut.unwrap_or(body.len())]].concat()).ok()?;
    }
    cut.is_none().then_some(())
}
