//! The HTTP Event Collector: routes, authentication and replies.

mod acks;
mod codes;
mod envelope;

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fishweir_event::{DecodeState, End, Json, Timestamp};
use hyper::{Method, StatusCode};
use parking_lot::Mutex;

use super::http::{Api, BodyDecoder, Refusal, Reply, Request};
use super::labels::{self, RawLabels};
use super::s2s::ForwarderSession;
use super::{Collector, Flush, Replies, Session, epoch};
use crate::Token;
use acks::{ChannelId, Channels};
use codes::Code;
use envelope::Envelopes;

/// How much of a raw or forwarder body is decoded at a time.
const PIECE_BYTES: usize = 128 << 10;
/// The most ids in one poll.
const MAX_POLLED: usize = 100_000;

pub(crate) struct Hec {
    accounts: Vec<Arc<Account>>,
}

struct Account {
    token: Token,
    /// The source of events that name none.
    source: String,
    channels: Mutex<Channels>,
}

#[derive(Clone, Copy, PartialEq)]
enum Route {
    Event,
    Raw,
    Forwarder,
    Ack,
    Health,
}

#[derive(Default)]
struct Query {
    /// Host, source, sourcetype and index.
    names: [String; 4],
    token: Option<String>,
    channel: String,
    finds_time: bool,
    /// The time of the events that give none.
    time: Option<String>,
}

impl Query {
    fn read(request: &Request<'_>) -> Self {
        let mut query = Self::default();
        for (name, value) in form_urlencoded::parse(request.head.uri.query().unwrap_or_default().as_bytes()) {
            let value = value.into_owned();
            match &*name {
                "host" => query.names[0] = value,
                "source" => query.names[1] = value,
                "sourcetype" => query.names[2] = value,
                "index" => query.names[3] = value,
                "token" => query.token = Some(value),
                "time" => query.time = Some(value).filter(|time| !time.is_empty()),
                "channel" => query.channel = value,
                "auto_extract_timestamp" => {
                    query.finds_time = value.eq_ignore_ascii_case("true") || value == "1"
                }
                _ => {}
            }
        }
        query
    }
}

impl Hec {
    pub(crate) fn new(tokens: &[Token]) -> Self {
        let account = |token: &Token| {
            let source = format!("http:{}", token.name);
            Arc::new(Account { token: token.clone(), source, channels: Mutex::default() })
        };
        Self { accounts: tokens.iter().map(account).collect() }
    }

    fn authenticate(&self, request: &Request<'_>, query: &Query) -> Result<&Arc<Account>, Code> {
        let find = |offered: &[u8]| Token::position(self.accounts.iter().map(|it| &it.token), offered);
        let account = if let Some(offered) = &query.token {
            find(offered.as_bytes())
        } else if let Some(offered) = request.credentials("Splunk") {
            find(offered)
        } else if let Some(encoded) = request.credentials("Basic") {
            let pair = BASE64_STANDARD.decode(encoded).map_err(|_| Code::INVALID_AUTHORIZATION)?;
            find(pair.splitn(2, |&byte| byte == b':').nth(1).ok_or(Code::INVALID_AUTHORIZATION)?)
        } else {
            request.header("authorization").ok_or(Code::TOKEN_REQUIRED)?;
            return Err(Code::INVALID_AUTHORIZATION);
        };
        match account.map(|index| &self.accounts[index]) {
            None => Err(Code::INVALID_TOKEN),
            Some(account) if query.token.is_some() && !account.token.query_auth => Err(Code::QUERY_AUTH_OFF),
            Some(account) if account.token.disabled => Err(Code::TOKEN_DISABLED),
            Some(account) => Ok(account),
        }
    }

    fn health(&self, request: &Request<'_>, query: &Query) -> Reply {
        let code = match (self.authenticate(request, query), request.unhealthy) {
            (Err(Code::INVALID_TOKEN), _) => Code::HEALTH_INVALID_TOKEN,
            (Err(Code::TOKEN_DISABLED), _) => Code::HEALTH_TOKEN_DISABLED,
            (_, Some(Refusal::Stopping)) => Code::STOPPING,
            (_, Some(_)) => Code::QUEUES_FULL,
            (_, None) => Code::HEALTHY,
        };
        code.into()
    }
}

impl Api for Hec {
    fn route(&self, request: &Request<'_>) -> Result<Box<dyn BodyDecoder>, Reply> {
        let path = request.head.uri.path().strip_prefix("/services/collector").ok_or(Code::NOT_FOUND)?;
        let route = match path {
            "" | "/event" | "/event/1.0" => Route::Event,
            "/raw" | "/raw/1.0" => Route::Raw,
            "/s2s" | "/s2s/1.0" => Route::Forwarder,
            "/ack" | "/ack/1.0" => Route::Ack,
            "/health" | "/health/1.0" => Route::Health,
            _ => return Err(Code::NOT_FOUND.into()),
        };
        let allow = Some(if route == Route::Health { "GET,HEAD,OPTIONS" } else { "POST,OPTIONS" });
        let query = Query::read(request);
        match (&request.head.method, route == Route::Health) {
            // Docker's driver asks this, with no token, before it starts.
            (&Method::OPTIONS, _) => return Err(Reply { allow, ..Reply::new(StatusCode::OK, "") }),
            (&Method::GET | &Method::HEAD, true) => return Err(self.health(request, &query)),
            (&Method::POST, false) => {}
            _ => return Err(Reply { allow, ..Code::WRONG_METHOD.into() }),
        }
        let account = self.authenticate(request, &query)?.clone();
        let time =
            query.time.as_ref().map(|time| epoch::read(time.trim().as_bytes()).ok_or(Code::INVALID_FORMAT));
        let time = time.transpose()?;
        let channel = account.token.ack.then(|| channel(request, &query, &account)).transpose()?;
        let format = match route {
            Route::Raw => Format::Raw { state: Box::default(), used: 0 },
            Route::Forwarder => {
                let session = ForwarderSession::over_http(request.peer, &account.token);
                Format::Forwarder { session: Box::new(session), used: 0 }
            }
            Route::Ack => {
                let channel = channel.ok_or(Code::ACK_DISABLED)?;
                return Ok(Box::new(Poll { account, channel, acks: Err(Code::NO_DATA) }));
            }
            Route::Event | Route::Health => Format::Envelopes(Envelopes::default()),
        };
        let sender = Sender { account, query, time, peer: request.peer.to_owned() };
        Ok(Box::new(Post { sender, channel, format, refused: None }))
    }

    fn refuse(&self, _: &Request<'_>, refusal: Refusal) -> Reply {
        let code = match refusal {
            Refusal::Busy => Code::BUSY,
            Refusal::Stopping => Code::STOPPING,
            Refusal::TooLarge => Code::TOO_LARGE,
            Refusal::Unreadable => Code::INVALID_FORMAT,
            Refusal::UnknownEncoding => Code::UNKNOWN_ENCODING,
        };
        code.into()
    }
}

fn channel(request: &Request<'_>, query: &Query, account: &Account) -> Result<ChannelId, Code> {
    let text = request.header("x-splunk-request-channel").unwrap_or(query.channel.as_bytes());
    let error = if text.is_empty() { Code::CHANNEL_MISSING } else { Code::INVALID_CHANNEL };
    let id = ChannelId::read(text).ok_or(error)?;
    account.channels.lock().open(id, request.monotonic).then_some(id).ok_or(Code::CHANNELS_FULL)
}

/// What a request's token, query and address contribute to its events.
struct Sender {
    account: Arc<Account>,
    query: Query,
    time: Option<Timestamp>,
    peer: String,
}

impl Sender {
    /// Labels the events that follow, unless a label is too long or their index is not the token's to use.
    #[inline]
    fn label(&self, stated: RawLabels<'_>, out: &mut Collector) -> Result<(), Code> {
        let Account { token, source, .. } = &*self.account;
        let names = labels::or(stated, self.query.names.each_ref().map(|name| name.as_bytes()));
        if !token.allows(names[3]) {
            return Err(Code::INCORRECT_INDEX);
        }
        if labels::is_too_long(names) {
            return Err(Code::LONG_LABEL);
        }
        let fallback = [self.peer.as_bytes(), source.as_bytes(), b"httpevent", b"main"];
        out.label(labels::or(names, token.defaults()), fallback);
        Ok(())
    }
}

enum Format {
    Envelopes(Envelopes),
    Raw { state: Box<DecodeState>, used: usize },
    Forwarder { session: Box<ForwarderSession>, used: usize },
}

/// A request that sends events.
struct Post {
    sender: Sender,
    channel: Option<ChannelId>,
    format: Format,
    /// Why decoding stopped before the end of the body.
    refused: Option<Code>,
}

impl Post {
    fn decode(&mut self, body: &[u8], out: &mut Collector) -> Result<bool, Code> {
        match &mut self.format {
            Format::Envelopes(envelopes) => envelopes.step(body, &self.sender, out),
            Format::Raw { .. } if body.trim_ascii_start().is_empty() => Err(Code::NO_DATA),
            Format::Raw { state, used } => {
                self.sender.label(RawLabels::default(), out)?;
                Ok(raw(body, self.sender.time.unwrap_or(out.now()), state, used, out))
            }
            Format::Forwarder { session, used } => {
                let len = if session.has_backlog() { 0 } else { PIECE_BYTES.min(body.len() - *used) };
                let mut outcome = session.receive(&body[*used..*used + len], out, &mut Replies::default());
                *used += len;
                let is_done = outcome.is_err() || *used == body.len() && !session.has_backlog();
                if is_done {
                    session.flush(Flush::End, out, &mut Replies::default());
                    outcome = outcome.and(session.check_complete());
                }
                outcome.map(|()| is_done).map_err(|violation| match violation {
                    super::s2s::FORBIDDEN_INDEX => Code::INCORRECT_INDEX,
                    _ => Code::INVALID_FORMAT,
                })
            }
        }
    }
}

/// Decodes the next piece of a raw body, and returns whether it was the last. `time` is for lines with none.
fn raw(body: &[u8], time: Timestamp, state: &mut DecodeState, used: &mut usize, out: &mut Collector) -> bool {
    let rest = &body[*used..];
    let mut len = PIECE_BYTES;
    while len < rest.len() {
        let consumed = out.lines(state, *used as u64, [&rest[..len], b""], End::More, time);
        if consumed > 0 {
            *used += consumed;
            return false;
        }
        len *= 2;
    }
    // The end of the request ends its last line as well as a newline would.
    let ending: &[u8] = if rest.ends_with(b"\n") || rest.ends_with(b"\0") { b"" } else { b"\n" };
    out.lines(state, *used as u64, [rest, ending], End::Finished, time);
    true
}

impl BodyDecoder for Post {
    fn step(&mut self, body: &[u8], out: &mut Collector) -> bool {
        let outcome = self.decode(body, out);
        if matches!(self.format, Format::Raw { .. }) {
            out.drop_blank_events();
        }
        self.refused = outcome.err();
        outcome.unwrap_or(true)
    }

    fn reply(self: Box<Self>) -> Reply {
        let Some(code) = self.refused else {
            let ack = self.channel.map(|id| ("ackId", self.sender.account.channels.lock().issue(id)));
            return Code::SUCCESS.reply_with(ack);
        };
        let accepted = if let Format::Envelopes(envelopes) = &self.format { envelopes.accepted() } else { 0 };
        // Splunk counts from 1 for this code alone.
        let number = accepted as u64 + u64::from(code == Code::INCORRECT_INDEX);
        code.reply_with((code != Code::NO_DATA).then_some(("invalid-event-number", number)))
    }
}

/// A request that polls for the acknowledgements of earlier requests.
struct Poll {
    account: Arc<Account>,
    channel: ChannelId,
    acks: Result<BTreeSet<u64>, Code>,
}

fn polled(body: &[u8]) -> Option<BTreeSet<u64>> {
    let (mut list, mut acks, mut is_valid) = (None, BTreeSet::new(), true);
    let rest = Json::read_object(body, |name, value| {
        list = list.or((name.as_bytes() == br#""acks""#).then_some(value))
    })?;
    Json::read_array(list?.as_bytes(), |ack| {
        match str::from_utf8(ack.as_bytes()).ok().and_then(|text| text.parse().ok()) {
            Some(ack) if acks.len() < MAX_POLLED => _ = acks.insert(ack),
            _ => is_valid = false,
        }
    })?;
    (is_valid && !acks.is_empty() && rest.trim_ascii().is_empty()).then_some(acks)
}

impl BodyDecoder for Poll {
    fn step(&mut self, body: &[u8], _: &mut Collector) -> bool {
        if !body.is_empty() {
            self.acks = polled(body).ok_or(Code::INVALID_FORMAT);
        }
        true
    }

    fn reply(self: Box<Self>) -> Reply {
        let acks = match self.acks {
            Ok(acks) => acks,
            Err(code) => return code.into(),
        };
        let mut channels = self.account.channels.lock();
        let answers: Vec<_> =
            acks.iter().map(|&ack| format!(r#""{ack}":{}"#, channels.report(self.channel, ack))).collect();
        Reply::new(StatusCode::OK, format!(r#"{{"acks":{{{}}}}}"#, answers.join(",")))
    }

    fn has_events(&self) -> bool {
        false
    }
}
