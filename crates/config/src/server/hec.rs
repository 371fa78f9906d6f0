//! A Splunk HTTP Event Collector as a destination.

use fishweir_engine::Builder;
use fishweir_event::Format;

use super::url::OptionType::{Duration, Switch};
use super::url::{Options, Syntax, Url};
use super::{Server, bulk};
use crate::destination::{DestinationKind, Target};
use crate::document::Keys;
use crate::error::{Invalid, Result};

/// Splunk's own pages show URLs with some or all of this path, so it is allowed and ignored.
const USUAL_PATH: [&str; 5] = ["services", "collector", "event", "1.0", ""];

pub(super) const SYNTAX: Syntax = Syntax {
    form: "hec://HOST[:PORT][,HOST[:PORT]]",
    ports: Some((8088, 8088)),
    accepts: |it| {
        !it.hosts.is_empty() && it.path.drain(..).zip(USUAL_PATH).all(|(part, usual)| part == usual)
    },
    has_properties: false,
    takes_template: false,
};
const OPTIONS: &Options = &[("ack", Switch), ("ack_timeout", Duration)];

pub(crate) struct HecDestination(Server);

impl HecDestination {
    fn url(&self) -> Result<Url> {
        self.0.parse_url(&SYNTAX, &[OPTIONS, bulk::SENDING].concat())
    }
}

impl DestinationKind for HecDestination {
    fn read(keys: &mut Keys<'_>) -> Self {
        Self(Server::read(keys, Server::SECRET_KEYS))
    }

    fn check(&self) -> Result<Target> {
        Ok(Target::Server(self.url()?.location))
    }

    #[cfg(feature = "hec")]
    fn build(&self, builder: Builder, _: Format) -> Result<Builder> {
        use fishweir_connectors::hec::HecSink;
        let url = self.url()?;
        let in_url = url.password.as_ref().or(url.user.as_ref());
        let token = self.0.secret(in_url, crate::source::receiver::TOKEN_VARIABLE)?;
        let mut sink = HecSink::with_server(&self.0.http_server(&url), &token).map_err(Invalid::new)?;
        sink = url.switch("ack").into_iter().fold(sink, HecSink::require_ack);
        Ok(builder.sink(url.duration("ack_timeout").into_iter().fold(sink, HecSink::ack_timeout)))
    }

    #[cfg(not(feature = "hec"))]
    fn build(&self, _: Builder, _: Format) -> Result<Builder> {
        Err(Invalid::missing_feature("hec"))
    }
}
