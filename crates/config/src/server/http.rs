//! Any server that takes JSON in a POST, as a destination.

use fishweir_conditions::Template;
use fishweir_engine::Builder;
use fishweir_event::Format;

use super::bulk::BulkServer;
use super::url::OptionType::Switch;
use super::url::{Options, Syntax, Url};
use crate::address;
use crate::destination::{DestinationKind, Target};
use crate::document::Keys;
use crate::error::{Invalid, Result};

const SYNTAX: Syntax = Syntax {
    form: "http://[USER@]HOST[:PORT][,HOST[:PORT]]/PATH[?QUERY][#OPTIONS]",
    ports: Some((80, 443)),
    accepts: |it| !it.hosts.is_empty(),
    has_properties: false,
    takes_template: false,
};
const OPTIONS: &Options = &[("array", Switch)];

pub(crate) struct HttpDestination {
    /// Its URL has no path, and has the options as its query, like that of any other server.
    server: BulkServer,
    /// The path and the query, which are the server's own and are sent as they were written.
    path: String,
}

impl HttpDestination {
    fn url(&self) -> Result<Url> {
        self.path.parse::<Template>().map_err(|error| Invalid::new(error).key("url"))?;
        let mut url = self.server.parse_url(&SYNTAX, OPTIONS)?;
        url.location.path = vec![self.path.clone()];
        Ok(url)
    }
}

impl DestinationKind for HttpDestination {
    fn read(keys: &mut Keys<'_>) -> Self {
        let mut server = BulkServer::read(keys);
        let whole = std::mem::take(&mut server.server.url);
        let (rest, options) =
            address::after_scheme(&whole).split_once('#').unwrap_or((address::after_scheme(&whole), ""));
        let (hosts, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        server.server.url = format!("{}://{hosts}?{options}", address::scheme(&whole).unwrap_or_default());
        Self { server, path: format!("/{}", path.strip_prefix('/').unwrap_or(path)) }
    }

    fn check(&self) -> Result<Target> {
        Ok(Target::Server(self.url()?.location))
    }

    #[cfg(feature = "http")]
    fn build(&self, builder: Builder, _: Format) -> Result<Builder> {
        use fishweir_connectors::http::HttpSink;
        let url = self.url()?;
        let sink = HttpSink::new(&self.server.http_server(&url)?, &self.path).map_err(Invalid::new)?;
        Ok(builder.sink(url.switch("array").into_iter().fold(sink, HttpSink::array)))
    }

    #[cfg(not(feature = "http"))]
    fn build(&self, _: Builder, _: Format) -> Result<Builder> {
        Err(Invalid::missing_feature("http"))
    }
}
