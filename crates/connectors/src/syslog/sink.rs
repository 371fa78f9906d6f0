//! The destination and its settings.

use std::num::NonZeroU32;
use std::time::Duration;

use fishweir_event::sink::{Flushed, Route};
use fishweir_event::{Batch, Fault, Format, Notice, Sink};

use super::message::Messages;
use super::tcp::Tcp;
use super::udp::Udp;
use super::{Framing, Part};
use crate::Endpoint;
use crate::fault::misconfigured;

/// The longest header leaves room for text in this.
const MIN_MESSAGE_BYTES: usize = 1 << 10;
const MAX_FRAME_BYTES: usize = 16 << 20;
const MAX_DATAGRAM_BYTES: usize = 65_507;
/// Frames are gathered into writes of this size.
const WRITE_BYTES: usize = 256 << 10;

/// Sends events to a syslog server.
///
/// An event that came in as syslog goes out as it came. Any other gets an RFC 5424 header. Over TCP, events are
/// committed only once the server's program has read them.
///
/// ```
/// use fishweir_connectors::Endpoint;
/// use fishweir_connectors::syslog::{Part, SyslogSink};
///
/// let sink = SyslogSink::tcp(&Endpoint::new("localhost", 514))?.template(Part::App, "shop-{sourcetype}")?;
/// # Ok::<(), fishweir_event::Fault>(())
/// ```
pub struct SyslogSink {
    name: String,
    messages: Messages,
    transport: Transport,
    framing: Framing,
    frames: Vec<u8>,
}

enum Transport {
    Tcp(Box<Tcp>),
    Udp(Udp),
}

impl SyslogSink {
    /// A sink called `syslog+tcp://HOST:PORT`. It uses TLS if `endpoint` does.
    ///
    /// # Errors
    ///
    /// [`FaultKind::Config`](fishweir_event::FaultKind::Config), if the TLS settings cannot be used.
    pub fn tcp(endpoint: &Endpoint) -> Result<Self, Fault> {
        Ok(Self::new(format!("syslog+tcp://{endpoint}"), Transport::Tcp(Box::new(Tcp::new(endpoint)?))))
    }

    /// A sink called `syslog+udp://HOST:PORT`. Some servers split a datagram into lines, so line breaks are
    /// escaped as in [`Framing::Lines`].
    ///
    /// # Errors
    ///
    /// [`FaultKind::Config`](fishweir_event::FaultKind::Config), if `endpoint` asks for TLS.
    pub fn udp(endpoint: &Endpoint) -> Result<Self, Fault> {
        if endpoint.tls.is_some() {
            return Err(misconfigured("there is no TLS over UDP"));
        }
        Ok(Self::new(format!("syslog+udp://{endpoint}"), Transport::Udp(Udp::new(endpoint))))
    }

    fn new(name: String, transport: Transport) -> Self {
        let messages = Messages::new(matches!(transport, Transport::Udp(_)));
        Self { name, messages, transport, framing: Framing::default(), frames: Vec::new() }
    }

    /// Fills `part` from a [`Template`](fishweir_conditions::Template), in each message that is not sent unchanged.
    ///
    /// # Errors
    ///
    /// If `template` is not valid, or is fixed text that names no facility or severity.
    pub fn template(mut self, part: Part, template: &str) -> Result<Self, Fault> {
        self.messages.header.set_template(part, template).map(|()| self)
    }

    /// Sends each event's id, labels and fields as an element of structured data, such as `fields@32473`.
    ///
    /// # Errors
    ///
    /// If `id` is not a name, `@` and an enterprise number, in up to 32 characters.
    pub fn structured_data(mut self, id: &str) -> Result<Self, Fault> {
        self.messages.header.set_element(id).map(|()| self)
    }

    /// Sets the longest message: 8,000 bytes by default. A longer event is sent in parts, each with a header.
    ///
    /// # Errors
    ///
    /// If `bytes` is under 1 KiB, or over 16 MiB, or more than a datagram holds.
    pub fn max_message_bytes(mut self, bytes: usize) -> Result<Self, Fault> {
        let limit =
            if matches!(self.transport, Transport::Udp(_)) { MAX_DATAGRAM_BYTES } else { MAX_FRAME_BYTES };
        if !(MIN_MESSAGE_BYTES..=limit).contains(&bytes) {
            return Err(misconfigured(format!(
                "a message's limit is from {MIN_MESSAGE_BYTES} to {limit} bytes"
            )));
        }
        self.messages.max_bytes = bytes;
        Ok(self)
    }

    /// Whether what came in as syslog goes out as it came, which it does by default. If not, it gets a new header.
    #[must_use]
    pub fn unchanged(mut self, keeps_syslog: bool) -> Self {
        self.messages.keeps_syslog = keeps_syslog;
        self
    }

    /// With [`Format::Json`], every event gets a header, and its JSON form is the text.
    #[must_use]
    pub fn format(mut self, format: Format) -> Self {
        self.messages.format = format;
        self
    }

    /// Sets how messages are told apart over TCP.
    #[must_use]
    pub fn framing(mut self, framing: Framing) -> Self {
        if let Transport::Tcp(_) = self.transport {
            (self.framing, self.messages.escapes_delimiters) = (framing, framing == Framing::Lines);
        }
        self
    }

    /// Over TCP, whether each commit closes the connection and waits for the server to close it too, which shows
    /// that it has read everything. By default it does. If not, a server that stops loses what it had not read.
    #[must_use]
    pub fn confirm(mut self, confirms: bool) -> Self {
        if let Transport::Tcp(tcp) = &mut self.transport {
            tcp.confirms = confirms;
        }
        self
    }

    /// Over UDP, the most messages in a second: 10,000 by default.
    #[must_use]
    pub fn rate(mut self, per_second: NonZeroU32) -> Self {
        if let Transport::Udp(udp) = &mut self.transport {
            udp.interval = Duration::from_secs(1) / per_second.get();
        }
        self
    }
}

impl Sink for SyslogSink {
    fn name(&self) -> &str {
        &self.name
    }

    fn route(&self) -> Route {
        Route::Queued
    }

    fn open(&mut self, _: Option<&[u8]>) -> Result<Vec<Notice>, Fault> {
        self.frames.clear();
        match &mut self.transport {
            Transport::Tcp(tcp) => tcp.disconnect(),
            Transport::Udp(udp) => udp.disconnect(),
        }
        Ok(Vec::new())
    }

    fn write(&mut self, batch: &Batch) -> Result<(), Fault> {
        let Self { messages, transport, framing, frames, .. } = self;
        match transport {
            Transport::Udp(udp) => messages.each(batch, |message| udp.send(message))?,
            Transport::Tcp(tcp) => {
                messages.each(batch, |message| {
                    if frames.len() >= WRITE_BYTES {
                        tcp.send(frames)?;
                        frames.clear();
                    }
                    framing.write(message, frames)
                })?;
                tcp.send(frames)?;
                frames.clear();
            }
        }
        Ok(())
    }

    /// The wait is here and not in a sync, so that the next connection cannot overtake this one.
    fn flush(&mut self) -> Result<Flushed, Fault> {
        match &mut self.transport {
            Transport::Tcp(tcp) => tcp.flush()?,
            Transport::Udp(udp) => udp.flush()?,
        }
        Ok(Flushed::default())
    }
}
