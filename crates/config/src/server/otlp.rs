//! An OpenTelemetry collector or backend as a destination.

use fishweir_engine::Builder;
use fishweir_event::Format;

use super::bulk::BulkServer;
use super::url::Syntax;
use crate::destination::{DestinationKind, Target};
use crate::document::Keys;
use crate::error::{Invalid, Result};

const SYNTAX: Syntax = Syntax {
    form: "otlp://[USER@]HOST[:PORT][,HOST[:PORT]][/PREFIX]",
    ports: Some((4318, 4318)),
    // Vendors give their endpoints both with and without the path for logs.
    accepts: |it| {
        if it.path.ends_with(&["v1".into(), "logs".into()]) {
            it.path.truncate(it.path.len() - 2);
        }
        !it.hosts.is_empty()
    },
    has_properties: false,
    takes_template: false,
};

pub(crate) struct OtlpDestination(BulkServer);

impl DestinationKind for OtlpDestination {
    fn read(keys: &mut Keys<'_>) -> Self {
        Self(BulkServer::read(keys))
    }

    fn check(&self) -> Result<Target> {
        Ok(Target::Server(self.0.parse_url(&SYNTAX, &[])?.location))
    }

    #[cfg(feature = "otlp")]
    fn build(&self, builder: Builder, _: Format) -> Result<Builder> {
        use fishweir_connectors::otlp::OtlpSink;
        let url = self.0.parse_url(&SYNTAX, &[])?;
        let sink = OtlpSink::new(&self.0.http_server(&url)?, &url.location.path.join("/"));
        Ok(builder.sink(sink.map_err(Invalid::new)?))
    }

    #[cfg(not(feature = "otlp"))]
    fn build(&self, _: Builder, _: Format) -> Result<Builder> {
        Err(Invalid::missing_feature("otlp"))
    }
}
