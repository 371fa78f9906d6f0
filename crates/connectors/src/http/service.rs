//! Asking a service until it answers: signing, throttling, retries and expired tokens.

use std::io::Read;
use std::net::IpAddr;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use chrono::DateTime;
use fishweir_event::source::StopSignal;
use fishweir_event::{Fault, FaultKind, Timestamp};
use fishweir_net::Tls;
use ureq::http::{self, Uri};
use ureq::{Agent, Body};

use super::{EXCERPT_CHARS, Endpoint, Reply, Request, agent, encode, misconfigured, unreachable};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than any service holds a long poll.
const SILENCE_LIMIT: Duration = Duration::from_mins(2);
/// For a reply that is read whole.
const REPLY_TIMEOUT: Duration = Duration::from_mins(10);
const REPLY_LIMIT_BYTES: u64 = 64 << 20;
/// As many as a job can have workers.
const IDLE_CONNECTIONS: usize = 20;

const ATTEMPTS: u32 = 6;
/// Throttling is no failure, so it is borne for longer.
const THROTTLED_ATTEMPTS: u32 = 16;
const FIRST_DELAY: Duration = Duration::from_millis(200);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// A service that asks for a longer wait is left until the next run.
const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(15);
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// What a reply means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Judgement {
    Success,
    /// Too many requests: wait, and ask again.
    Throttled,
    /// The service is in trouble: wait, and ask again a few times.
    Unavailable,
    /// The credentials may have expired: renew them, and ask once more. A second time, they are wrong.
    Expired,
    /// The credentials are wrong, so no other request would fare better. The fault is fatal.
    Denied,
    /// This request will not work, though others may.
    Refused,
}

impl Judgement {
    pub(crate) fn of_status(status: u16) -> Self {
        match status {
            200..300 => Self::Success,
            401 => Self::Expired,
            429 => Self::Throttled,
            408 | 500 | 502..=504 => Self::Unavailable,
            _ => Self::Refused,
        }
    }
}

/// What is particular to one vendor's HTTP.
pub(crate) trait Dialect: Send + Sync + 'static {
    /// Adds credentials to one attempt, and their secrets to [`Request::secrets`]. A fault is not retried.
    fn sign(&self, request: &mut Request, stop: &StopSignal) -> Result<(), Fault>;

    /// Forgets credentials that the service has called expired.
    fn expire(&self) {}

    /// What a reply means. A successful one from [`Service::open`] has no body yet.
    fn judge(&self, reply: &Reply) -> Judgement {
        Judgement::of_status(reply.status)
    }

    /// The service's own words for a failure. By default, the code and message of a JSON error.
    fn describe(&self, reply: &Reply) -> Option<String> {
        let body: serde_json::Value = reply.json().ok()?;
        let places =
            ["/error", "/error/code", "/error/status", "/error/message", "/error_description", "/message"];
        let words: Vec<_> = places.iter().filter_map(|place| body.pointer(place)?.as_str()).collect();
        (!words.is_empty()).then(|| words.join(": "))
    }
}

/// Sends no credentials, as to an emulator.
#[derive(Clone, Copy)]
pub(crate) struct Anonymous;

impl Dialect for Anonymous {
    fn sign(&self, _: &mut Request, _: &StopSignal) -> Result<(), Fault> {
        Ok(())
    }
}

/// One origin, and how to talk to it. Nothing is ever sent to another, and no redirect is followed. Clones
/// share their connections.
#[derive(Clone)]
pub(crate) struct Service {
    agent: Agent,
    endpoint: Endpoint,
    /// The URL that it was given, without a last slash.
    base: String,
    dialect: Arc<dyn Dialect>,
    attempts: u32,
    timeout: Duration,
    limit_bytes: u64,
    bears_throttling: bool,
}

/// The host, the port, and whether there is TLS.
fn origin(url: &str) -> Option<(String, u16, bool)> {
    let uri: Uri = url.parse().ok()?;
    let has_tls = *uri.scheme()? == http::uri::Scheme::HTTPS;
    let authority = uri.authority().filter(|it| !it.as_str().contains('@') && !it.host().is_empty())?;
    let port = match authority.as_str().strip_prefix(authority.host())? {
        "" => {
            if has_tls {
                443
            } else {
                80
            }
        }
        _ => authority.port_u16()?,
    };
    let host = authority.host().trim_matches(['[', ']']).to_ascii_lowercase();
    (has_tls || *uri.scheme()? == http::uri::Scheme::HTTP).then_some((host, port, has_tls))
}

impl Service {
    /// The service at `url`, which is `http[s]://HOST[:PORT][/PATH]`. Nothing connects yet.
    pub(crate) fn new(url: &str, tls: Option<&Tls>, dialect: impl Dialect) -> Result<Self, Fault> {
        let (host, port, has_tls) = origin(url)
            .filter(|_| !url.contains(['?', '#']))
            .ok_or_else(|| misconfigured("an endpoint is written https://HOST or http://HOST:PORT"))?;
        let endpoint = Endpoint { host, port, tls: has_tls.then(|| tls.cloned().unwrap_or_default()) };
        let config = Agent::config_builder()
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(SILENCE_LIMIT))
            .timeout_per_write(Some(SILENCE_LIMIT))
            .max_idle_connections(IDLE_CONNECTIONS)
            .max_idle_connections_per_host(IDLE_CONNECTIONS);
        Ok(Self {
            agent: agent(&endpoint, config)?,
            endpoint,
            base: url.trim_end_matches('/').to_owned(),
            dialect: Arc::new(dialect),
            attempts: ATTEMPTS,
            timeout: REPLY_TIMEOUT,
            limit_bytes: REPLY_LIMIT_BYTES,
            bears_throttling: true,
        })
    }

    /// Refuses a service that has no TLS, unless it is on this machine.
    pub(crate) fn confidential(self) -> Result<Self, Fault> {
        let Endpoint { host, tls, .. } = &self.endpoint;
        let is_loopback = host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
        if tls.is_some() || is_loopback {
            Ok(self)
        } else {
            Err(misconfigured("credentials are sent only over https"))
        }
    }

    /// Sets how often a request is tried when nothing answers, and how long a try at a whole reply may take.
    pub(crate) fn patience(self, attempts: u32, timeout: Duration) -> Self {
        Self { attempts, timeout, ..self }
    }

    /// Sets the size past which a reply that is read whole is a fault: 64 MiB by default.
    pub(crate) fn limit_bytes(self, limit_bytes: u64) -> Self {
        Self { limit_bytes, ..self }
    }

    /// Makes a throttled reply count as a refusal, for a caller that has other work to do meanwhile.
    pub(crate) fn leaving_throttling(self) -> Self {
        Self { bears_throttling: false, ..self }
    }

    pub(crate) fn is_throttling(&self, reply: &Reply) -> bool {
        self.dialect.judge(reply) == Judgement::Throttled
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Gives a successful reply. A fault names the host, and is [`FaultKind::Fatal`] for wrong credentials,
    /// [`FaultKind::Closed`] once `stop` is raised, and otherwise temporary.
    pub(crate) fn send(&self, request: &Request, stop: &StopSignal) -> Result<Reply, Fault> {
        self.try_send(request, stop)?.map_err(|reply| self.refusal(&reply))
    }

    /// Like [`send`](Self::send), but gives a [`Judgement::Refused`] reply to a caller that can act on it.
    pub(crate) fn try_send(
        &self,
        request: &Request,
        stop: &StopSignal,
    ) -> Result<Result<Reply, Reply>, Fault> {
        Ok(self.exchange(request, false, stop)?.map(|(reply, _)| reply))
    }

    /// Like [`try_send`](Self::try_send), for a body of any size, which the caller reads. Reading it is not
    /// retried, and fails after two minutes of silence.
    pub(crate) fn open(
        &self,
        request: &Request,
        stop: &StopSignal,
    ) -> Result<Result<(Reply, impl Read + Send + use<>), Reply>, Fault> {
        Ok(self.exchange(request, true, stop)?.map(|(reply, body)| (reply, body.into_reader())))
    }

    /// The fault for a reply that was not a success.
    pub(crate) fn refusal(&self, reply: &Reply) -> Fault {
        Fault::new(FaultKind::Temporary, self.words(reply)).at(&self.endpoint)
    }

    fn words(&self, reply: &Reply) -> String {
        let status = reply.status;
        match self.dialect.describe(reply) {
            Some(words) => {
                let line = words.trim().chars().take_while(|letter| !letter.is_control());
                format!("HTTP {status}: {}", line.take(EXCERPT_CHARS).collect::<String>())
            }
            None if (300..400).contains(&status) => {
                format!("HTTP {status}: a redirect, which is not followed")
            }
            None => reply.excerpt(),
        }
    }

    fn resolve(&self, url: &str) -> Result<String, Fault> {
        if url.starts_with('/') {
            return Ok(format!("{}{url}", self.base));
        }
        let found = origin(url);
        if found != origin(&self.base) {
            let other = found
                .map_or("something that is no URL".to_owned(), |it| Endpoint::new(it.0, it.1).to_string());
            let message =
                format!("it gave a link to {other}, which is not followed: credentials go to no other host");
            return Err(Fault::new(FaultKind::Temporary, message).at(&self.endpoint));
        }
        Ok(url.to_owned())
    }

    fn exchange(
        &self,
        request: &Request,
        is_streamed: bool,
        stop: &StopSignal,
    ) -> Result<Result<(Reply, Body), Reply>, Fault> {
        let url = self.resolve(&request.url)?;
        let fault = |kind, message: String| Fault::new(kind, message).at(&self.endpoint);
        let (mut failures, mut throttles, mut has_renewed) = (0, 0, false);
        loop {
            pause(Duration::ZERO, stop)?;
            let mut attempt = Request { url: url.clone(), ..request.clone() };
            self.dialect.sign(&mut attempt, stop)?;
            let (trouble, asked) = match self.attempt(&attempt, is_streamed) {
                Ok((mut reply, body)) => {
                    let judgement = self.dialect.judge(&reply);
                    if judgement != Judgement::Success {
                        strike_secrets(&attempt, &mut reply);
                    }
                    match judgement {
                        Judgement::Success => return Ok(Ok((reply, body))),
                        Judgement::Refused => return Ok(Err(reply)),
                        Judgement::Expired if !std::mem::replace(&mut has_renewed, true) => {
                            self.dialect.expire();
                            continue;
                        }
                        Judgement::Expired | Judgement::Denied => {
                            let message = format!("the credentials were refused: {}", self.words(&reply));
                            return Err(fault(FaultKind::Fatal, message));
                        }
                        Judgement::Throttled if !self.bears_throttling => return Ok(Err(reply)),
                        Judgement::Throttled => throttles += 1,
                        Judgement::Unavailable => failures += 1,
                    }
                    (self.words(&reply), retry_after(&reply, Timestamp::now()))
                }
                Err(ureq::Error::BodyExceedsLimit(limit)) => {
                    return Err(fault(
                        FaultKind::Temporary,
                        format!("a reply is over the limit of {limit} bytes"),
                    ));
                }
                Err(ureq::Error::Http(_) | ureq::Error::BadUri(_)) => {
                    return Err(fault(
                        FaultKind::Temporary,
                        "a name or a credential cannot be put in a request".into(),
                    ));
                }
                Err(error) => {
                    failures += 1;
                    (unreachable(error).to_string(), Duration::ZERO)
                }
            };
            let tries = failures + throttles;
            if asked > LONGEST_RETRY_AFTER {
                return Err(fault(
                    FaultKind::Temporary,
                    format!("{trouble} (it asks for a wait of {} s)", asked.as_secs()),
                ));
            } else if failures >= self.attempts || throttles >= THROTTLED_ATTEMPTS {
                return Err(fault(FaultKind::Temporary, format!("{trouble} (attempts: {tries})")));
            }
            pause(asked + backoff(if asked.is_zero() { tries } else { 1 }), stop)?;
            // The wait may have outlasted the new credentials too.
            has_renewed = false;
        }
    }

    fn attempt(&self, request: &Request, is_streamed: bool) -> Result<(Reply, Body), ureq::Error> {
        let head = http::Request::builder().method(request.method).uri(&request.url);
        let head = request.headers.iter().fold(head, |head, (name, value)| head.header(name, value));
        let timeout = (!is_streamed).then_some(self.timeout);
        let response = if matches!(request.method, "GET" | "HEAD" | "DELETE") && request.body.is_empty() {
            self.agent.run(self.agent.configure_request(head.body(())?).timeout_global(timeout).build())
        } else {
            let request = self.agent.configure_request(head.body(&request.body[..])?);
            self.agent.run(request.timeout_global(timeout).build())
        };
        let (head, mut rest) = response?.into_parts();
        let body = match is_streamed && head.status.is_success() {
            true => Vec::new(),
            false => rest.with_config().limit(self.limit_bytes).read_to_vec()?,
        };
        Ok((Reply { status: head.status.as_u16(), headers: head.headers, body }, rest))
    }
}

fn strike_secrets(request: &Request, reply: &mut Reply) {
    let mut text = String::from_utf8_lossy(&reply.body).into_owned();
    for secret in request.secrets.iter().map(|secret| secret.expose()) {
        text = text.replace(secret, "[secret]").replace(&encode(secret).to_string(), "[secret]");
    }
    reply.body = text.into_bytes();
}

/// The wait that a reply asks for, in seconds or until a date.
fn retry_after(reply: &Reply, now: Timestamp) -> Duration {
    let text = reply.header("retry-after").unwrap_or_default().trim();
    let until = || Some(Timestamp::from(DateTime::parse_from_rfc2822(text).ok()?.to_utc()).since(now));
    text.parse().ok().map(Duration::from_secs).or_else(until).unwrap_or_default()
}

/// The wait after `failures` in a row: doubling up to half a minute, and less by up to half at random, so that
/// workers fall out of step.
pub(crate) fn backoff(failures: u32) -> Duration {
    let full = FIRST_DELAY.saturating_mul(1 << failures.saturating_sub(1).min(16)).min(LONGEST_DELAY);
    full.mul_f64(0.5 + fastrand::f64() / 2.0)
}

/// The fault of work that was cut short by a stop.
pub(crate) fn stopped() -> Fault {
    Fault::new(FaultKind::Closed, "the pipeline is stopping")
}

/// Sleeps, or fails with [`stopped`] as soon as `stop` is raised.
pub(crate) fn pause(duration: Duration, stop: &StopSignal) -> Result<(), Fault> {
    let started = Instant::now();
    while !stop.is_raised() {
        match duration.saturating_sub(started.elapsed()) {
            Duration::ZERO => return Ok(()),
            left => thread::sleep(left.min(STOP_CHECK_INTERVAL)),
        }
    }
    Err(stopped())
}
