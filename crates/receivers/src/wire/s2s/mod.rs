//! The protocol of Splunk's forwarders, versions 2 to 4. Splunk publishes no specification of it.

mod input;
mod pairs;
mod record;
mod streams;
mod v4;

use std::sync::Arc;
use std::time::Duration;

use fishweir_event::End;
use flate2::{Decompress, FlushDecompress, Status};

use super::carry::Carry;
use super::labels::{self, Names};
use super::{Collector, Flush, Replies, Session, Violation};
use crate::Token;
use input::{Input, RECORD_BYTES, Stop, TOO_LONG, put_number};
use pairs::Message;
use record::Record;
use streams::{EVERY_CHANNEL, Streams};
use v4::Channels;

pub(super) const FORBIDDEN_INDEX: Violation =
    Violation("a record names an index that its token may not write to");
const BAD_TOKEN: Violation = Violation("the forwarder's token is missing, unknown or disabled");

/// The most that is inflated, or decoded from compressed messages, in one step.
const STEP_BYTES: usize = 256 << 10;
/// The most that a sender can make us hold before it has shown a token that is required.
const HANDSHAKE_BYTES: usize = 16 << 10;
/// The most that one connection may hold in unfinished events before they are delivered as they are.
const TAILS_BYTES: usize = 8 << 20;
/// How long an unfinished line waits. A forwarder gives up on an acknowledgement after five minutes.
const TAIL_TIMEOUT: Duration = Duration::from_secs(120);

const CLONE_CHANNEL: u8 = 0xf8;
const COMPRESS: u8 = 0xf9;
const ACK: u8 = 0xfb;
const EVENT: u8 = 0xfc;
const CLOSE_CHANNEL: u8 = 0xfd;
const OPEN_CHANNEL: u8 = 0xfe;
const TIME_ZONES: u8 = 0xff;

pub(crate) struct ForwarderSession {
    /// Holds inflated bytes once compression is on.
    carry: Carry,
    reader: Reader,
    inflater: Option<Decompress>,
    /// Whether the inflater has more to give.
    is_inflating: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Greeting,
    /// Version 3 has been announced, and the sender waits for an answer to its next message.
    Capabilities,
    Pairs,
    Records,
}

struct Reader {
    phase: Phase,
    channels: Channels,
    assembly: Assembly,
    /// Any of these admits a sender. With none, all are admitted.
    tokens: Arc<[Token]>,
    wants_acks: bool,
    /// What follows the record that turned compression on, and has yet to be inflated.
    deflated: Option<Vec<u8>>,
    /// Whether it stopped with whole records still unread.
    is_paused: bool,
    /// The bytes that compressed messages have come to in this step.
    step_bytes: usize,
}

/// Turns records into events.
struct Assembly {
    /// The name in the greeting, or else the sender's address.
    sender: Vec<u8>,
    token: Option<Token>,
    streams: Streams,
    /// Ids whose bytes are all in events.
    acks: Vec<u64>,
}

impl ForwarderSession {
    pub(crate) fn new(peer: &str, tokens: Arc<[Token]>) -> Self {
        let assembly =
            Assembly { sender: peer.into(), token: None, streams: Streams::default(), acks: Vec::new() };
        let reader = Reader {
            phase: Phase::Greeting,
            channels: Channels::default(),
            assembly,
            tokens,
            wants_acks: false,
            deflated: None,
            is_paused: false,
            step_bytes: 0,
        };
        Self { carry: Carry::default(), reader, inflater: None, is_inflating: false }
    }

    /// For the body of one request, which has records and no greeting.
    pub(super) fn over_http(peer: &str, token: &Token) -> Self {
        let mut session = Self::new(peer, Arc::default());
        (session.reader.phase, session.reader.assembly.token) = (Phase::Records, Some(token.clone()));
        session
    }

    pub(super) fn check_complete(&self) -> Result<(), Violation> {
        self.carry.bytes().is_empty().then_some(()).ok_or(Violation("the last record is cut off"))
    }

    fn decode(&mut self, input: &[u8], out: &mut Collector, replies: &mut Replies) -> Result<(), Violation> {
        let Self { carry, reader, inflater, is_inflating } = self;
        reader.step_bytes = 0;
        let was_paused = std::mem::take(&mut reader.is_paused);
        let Some(inflater) = inflater else {
            carry.feed(input, |bytes| reader.read_plain(bytes, out, replies))?;
            *is_inflating = reader.deflated.is_some();
            *inflater = is_inflating.then(|| Decompress::new(true));
            return Ok(());
        };
        let mut inflated = Vec::new();
        let deflated = reader.deflated.get_or_insert_default();
        deflated.extend_from_slice(input);
        if !was_paused {
            inflated.reserve_exact(STEP_BYTES.min(4096 + 16 * deflated.len()));
            let before = inflater.total_in();
            let status = inflater.decompress_vec(deflated, &mut inflated, FlushDecompress::None);
            let status = status.map_err(|_| Violation("the compressed stream is damaged"))?;
            *deflated = deflated[(inflater.total_in() - before) as usize..].to_vec();
            if status == Status::StreamEnd {
                inflater.reset(true);
            }
            *is_inflating = !deflated.is_empty() || inflated.len() == inflated.capacity();
        }
        carry.feed(&inflated, |bytes| reader.read(bytes, out, replies))
    }

    fn settle(&mut self, replies: &mut Replies) {
        for id in self.reader.assembly.acks.drain(..).filter(|_| self.reader.wants_acks) {
            replies.once_stored.push(ACK);
            put_number(id, &mut replies.once_stored);
        }
        self.reader.assembly.acks.shrink_to(64);
    }
}

impl Session for ForwarderSession {
    fn feed(&mut self, input: &[u8], out: &mut Collector, replies: &mut Replies) -> Result<(), Violation> {
        let outcome = self.decode(input, out, replies);
        if self.reader.assembly.streams.held_bytes() > TAILS_BYTES.max(4 * out.limit_bytes()) {
            self.flush(Flush::Pressure, out, replies);
        }
        self.settle(replies);
        outcome?;
        let limit_bytes = if self.reader.is_admitted() { RECORD_BYTES } else { HANDSHAKE_BYTES };
        match self.carry.bytes().len() > limit_bytes && !self.reader.is_paused {
            true if self.reader.is_admitted() => Err(TOO_LONG),
            true => Err(BAD_TOKEN),
            false => Ok(()),
        }
    }

    fn has_backlog(&self) -> bool {
        self.reader.is_paused || self.is_inflating
    }

    fn flush(&mut self, why: Flush, out: &mut Collector, replies: &mut Replies) {
        let assembly = &mut self.reader.assembly;
        match why {
            Flush::Silence(silence) if silence < TAIL_TIMEOUT => {
                if out.multiline_timeout().is_some_and(|timeout| silence >= timeout) {
                    assembly.flush(EVERY_CHANNEL, End::Idle, out);
                }
            }
            Flush::Silence(_) | Flush::Pressure | Flush::End => {
                assembly.flush(EVERY_CHANNEL, End::Gap, out);
                assembly.streams = Streams::default();
            }
        }
        self.settle(replies);
    }

    fn held_bytes(&self) -> usize {
        let Reader { channels, assembly, deflated, .. } = &self.reader;
        let deflated_bytes = deflated.as_ref().map_or(0, Vec::capacity);
        self.carry.held_bytes() + channels.held_bytes + assembly.streams.held_bytes() + deflated_bytes
    }

    fn replies(&self) -> bool {
        true
    }
}

impl Reader {
    fn is_admitted(&self) -> bool {
        self.tokens.is_empty() || self.assembly.token.is_some()
    }

    /// Reads bytes as they came from the sender, and sets aside those that turn out to be compressed.
    fn read_plain(
        &mut self,
        bytes: &[u8],
        out: &mut Collector,
        replies: &mut Replies,
    ) -> Result<usize, Violation> {
        let used = if self.deflated.is_some() { 0 } else { self.read(bytes, out, replies)? };
        let Some(deflated) = &mut self.deflated else { return Ok(used) };
        deflated.extend_from_slice(&bytes[used..]);
        Ok(bytes.len())
    }

    /// Reads whole records until the batch is full or compression begins. Returns the bytes that it used.
    fn read(&mut self, bytes: &[u8], out: &mut Collector, replies: &mut Replies) -> Result<usize, Violation> {
        let (mut rest, was_compressed) = (bytes, self.deflated.is_some());
        while !rest.is_empty() && self.deflated.is_some() == was_compressed {
            if out.is_full() || self.step_bytes >= STEP_BYTES {
                self.is_paused = true;
                break;
            }
            let mut input = Input(rest);
            match self.read_one(&mut input, out, replies) {
                Ok(()) => rest = input.0,
                Err(Stop::Incomplete) => break,
                Err(Stop::Bad(violation)) => return Err(violation),
            }
        }
        Ok(bytes.len() - rest.len())
    }

    fn read_one(
        &mut self,
        input: &mut Input<'_>,
        out: &mut Collector,
        replies: &mut Replies,
    ) -> Result<(), Stop> {
        match self.phase {
            Phase::Greeting => return self.greeting(input),
            Phase::Capabilities => return self.message(input, out, replies),
            Phase::Pairs if matches!(input.0, [..CLONE_CHANNEL, ..]) => {
                return self.message(input, out, replies);
            }
            Phase::Pairs if !self.is_admitted() => return Err(BAD_TOKEN.into()),
            Phase::Pairs | Phase::Records => self.phase = Phase::Records,
        }
        match input.byte()? {
            EVENT => self.assembly.add(&self.channels.event(input)?, out)?,
            opcode @ (OPEN_CHANNEL | CLONE_CHANNEL) => {
                let id = self.channels.open(input, opcode == CLONE_CHANNEL)?;
                self.assembly.flush(id..=id, End::Finished, out);
            }
            CLOSE_CHANNEL => {
                let id = input.number()?;
                self.channels.close(id);
                self.assembly.flush(id..=id, End::Finished, out);
            }
            TIME_ZONES => _ = input.string()?,
            COMPRESS if self.deflated.is_none() => self.deflated = Some(Vec::new()),
            _ => return Err(Violation("a record is of an unknown kind").into()),
        }
        Ok(())
    }

    fn greeting(&mut self, input: &mut Input<'_>) -> Result<(), Stop> {
        const STEM: &[u8] = b"--splunk-cooked-mode-";
        if !STEM.iter().zip(input.0).all(|(expected, byte)| expected == byte) {
            return Err(Violation(
                "it is not a forwarder sending cooked data, or it uses TLS where this receiver does not",
            )
            .into());
        }
        let [signature, name, _port] = [input.bytes(128)?, input.bytes(256)?, input.bytes(16)?]
            .map(|padded| padded.split(|&byte| byte == 0).next().unwrap_or_default());
        self.phase = match &signature[STEM.len()..] {
            b"v2--" | b"v2--:C" => Phase::Pairs,
            b"v3--" => Phase::Capabilities,
            _ => return Err(Violation("its protocol version is not 2, 3 or 4").into()),
        };
        if !name.is_empty() {
            self.assembly.sender = name.to_vec();
        }
        Ok(())
    }

    fn message(
        &mut self,
        input: &mut Input<'_>,
        out: &mut Collector,
        replies: &mut Replies,
    ) -> Result<(), Stop> {
        let message = Message::read(input, if self.is_admitted() { RECORD_BYTES } else { HANDSHAKE_BYTES })?;
        self.step_bytes += message.len();
        let (record, control) = message.parse()?;
        if let Some(offered) = control.token.filter(|_| !self.tokens.is_empty()) {
            let token = Token::find(&self.tokens, |it| it, offered).filter(|token| !token.disabled);
            self.assembly.token = Some(token.ok_or(BAD_TOKEN)?.clone());
        }
        if std::mem::replace(&mut self.phase, Phase::Pairs) == Phase::Capabilities
            && let Some(capabilities) = control.capabilities
        {
            self.wants_acks = capabilities.split(|&byte| byte == b';').any(|item| item == b"ack=1");
            let answer = format!(
                "cap_response=success;cap_flush_key=true;idx_can_send_hb=false;idx_can_recv_token={};\
                 request_certificate=false;v4=true;channel_limit=300;pl=7",
                !self.tokens.is_empty()
            );
            pairs::write("__s2s_control_msg", &answer, &mut replies.at_once);
        }
        if !self.is_admitted() && !record.raw.is_empty() {
            return Err(BAD_TOKEN.into());
        }
        Ok(self.assembly.add(&record, out)?)
    }
}

impl Assembly {
    fn fallback(sender: &[u8]) -> Names<'_> {
        [sender, b"s2s", b"s2s", b"main"]
    }

    fn add(&mut self, record: &Record<'_>, out: &mut Collector) -> Result<(), Violation> {
        if record.is_control() {
            return Ok(());
        }
        let mut names = record.names;
        if names[0] == b"$decideOnStartup" {
            names[0] = &self.sender;
        }
        // An input that names no index gets this from the forwarder's stock settings.
        if names[3] == b"default" {
            names[3] = b"";
        }
        if let Some(token) = &self.token {
            token.allows(names[3]).then_some(()).ok_or(FORBIDDEN_INDEX)?;
            names = labels::or(names, token.defaults());
        }
        let fallback = Self::fallback(&self.sender);
        let is_chunk = !record.is_whole && !record.is_metric && !record.raw.is_empty();
        if is_chunk {
            self.streams.add(record, names, fallback, out, &mut self.acks);
        } else {
            if !record.raw.is_empty() || record.is_metric {
                out.label(names, fallback);
                record.add_whole(out)?;
            }
            self.acks.extend((record.id != 0).then_some(record.id));
        }
        if record.is_done {
            self.flush(record.channel..=record.channel, End::Finished, out);
        }
        Ok(())
    }

    fn flush(&mut self, channels: std::ops::RangeInclusive<u64>, end: End, out: &mut Collector) {
        self.streams.flush(channels, end, Self::fallback(&self.sender), out, &mut self.acks);
    }
}
