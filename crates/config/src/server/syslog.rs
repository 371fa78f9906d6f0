//! A syslog server as a destination.

#[cfg(feature = "syslog")]
use fishweir_connectors::syslog::{Framing, Part, SyslogSink};
use fishweir_engine::Builder;
use fishweir_event::Format;

use super::Server;
use super::url::OptionType::{Count, Fingerprints, Size, Switch, Text};
use super::url::{Location, Options, Syntax, Url};
use crate::destination::{DestinationKind, Target};
use crate::document::Keys;
use crate::error::{Invalid, Result, ensure};

const TCP: Syntax = Syntax {
    form: "syslog+tcp://HOST[:PORT]",
    ports: Some((514, 6514)),
    accepts: |it: &mut Location| it.hosts.len() == 1 && it.path.is_empty(),
    has_properties: false,
    // They are in its options.
    takes_template: true,
};
const UDP: Syntax = Syntax { form: "syslog+udp://HOST[:PORT]", ..TCP };
const MESSAGE: &Options = &[
    ("unchanged", Switch),
    ("max_size", Size { min_kib: 1, max_kib: 16 << 10 }),
    ("facility", Text),
    ("severity", Text),
    ("host", Text),
    ("app", Text),
    ("pid", Text),
    ("msgid", Text),
    ("message", Text),
    ("structured_data", Text),
];
const OVER_TCP: &Options =
    &[("framing", Text), ("confirm", Switch), ("ca", Text), ("fingerprint", Fingerprints)];
const OVER_UDP: &Options = &[("rate", Count { max: 10_000_000 })];

pub(crate) struct SyslogDestination {
    server: Server,
    is_udp: bool,
}

impl SyslogDestination {
    fn url(&self) -> Result<Url> {
        let (syntax, own) = if self.is_udp { (UDP, OVER_UDP) } else { (TCP, OVER_TCP) };
        let has_tls = self.server.tls.is_some() || crate::address::has_tls(&self.server.url);
        ensure(!(self.is_udp && has_tls), "url", "there is no TLS over UDP: use syslog+tls://")?;
        let url = self.server.parse_url(&syntax, &[MESSAGE, own].concat())?;
        ensure(url.user.is_none() && url.password.is_none(), "url", "syslog has no user or password")?;
        Ok(url)
    }

    /// Applies the URL's options to the sink for `endpoint`.
    #[cfg(feature = "syslog")]
    fn sink(&self, url: &Url, endpoint: &fishweir_connectors::Endpoint) -> Result<SyslogSink> {
        let wrong =
            |key: &'static str| move |cause| Invalid::new(format!("the option {key}: {cause}")).key("url");
        let sink = if self.is_udp { SyslogSink::udp(endpoint) } else { SyslogSink::tcp(endpoint) };
        let mut sink = sink.map_err(Invalid::new)?;
        for (key, part) in [
            ("facility", Part::Facility),
            ("severity", Part::Severity),
            ("host", Part::Host),
            ("app", Part::App),
            ("pid", Part::Pid),
            ("msgid", Part::MsgId),
            ("message", Part::Message),
        ] {
            if let Some(template) = url.options.get(key) {
                sink = sink.template(part, template).map_err(wrong(key))?;
            }
        }
        if let Some(id) = url.options.get("structured_data") {
            sink = sink.structured_data(id).map_err(wrong("structured_data"))?;
        }
        if let Some(bytes) = url.size("max_size") {
            sink = sink.max_message_bytes(bytes).map_err(wrong("max_size"))?;
        }
        sink = match url.options.get("framing").map(|it| it.to_ascii_lowercase()).as_deref() {
            None | Some("counted") => sink,
            Some("lines") => sink.framing(Framing::Lines),
            Some(_) => return Err(Invalid::new("the option framing is counted or lines").key("url")),
        };
        let rate = url.count("rate").and_then(|rate| std::num::NonZeroU32::new(rate as u32));
        sink = rate.into_iter().fold(sink, SyslogSink::rate);
        sink = url.switch("unchanged").into_iter().fold(sink, SyslogSink::unchanged);
        Ok(url.switch("confirm").into_iter().fold(sink, SyslogSink::confirm))
    }
}

impl DestinationKind for SyslogDestination {
    fn read(keys: &mut Keys<'_>) -> Self {
        Self { server: Server::read(keys, &[]), is_udp: keys.kind == "syslog+udp://" }
    }

    fn check(&self) -> Result<Target> {
        let url = self.url()?;
        // The TLS files are left to `build`.
        #[cfg(feature = "syslog")]
        self.sink(&url, &fishweir_connectors::Endpoint { tls: None, ..self.server.endpoint(&url) })?;
        Ok(Target::Server(url.location))
    }

    fn takes_format(&self) -> bool {
        true
    }

    #[cfg(feature = "syslog")]
    fn build(&self, builder: Builder, format: Format) -> Result<Builder> {
        let url = self.url()?;
        Ok(builder.sink(self.sink(&url, &self.server.endpoint(&url))?.format(format)))
    }

    #[cfg(not(feature = "syslog"))]
    fn build(&self, _: Builder, _: Format) -> Result<Builder> {
        Err(Invalid::missing_feature("syslog"))
    }
}
