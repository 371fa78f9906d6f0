//! Elasticsearch or OpenSearch as a destination.

use fishweir_engine::Builder;
use fishweir_event::Format;

use super::bulk::BulkServer;
use super::url::OptionType::Text;
use super::url::{Options, Syntax, Url};
use crate::destination::{DestinationKind, Target};
use crate::document::Keys;
use crate::error::{Invalid, Result};

const SYNTAX: Syntax = Syntax {
    form: "elasticsearch://[USER@]HOST[:PORT][,HOST[:PORT]]/INDEX, or the same with opensearch://",
    ports: Some((9200, 9200)),
    accepts: |it| !it.hosts.is_empty() && !it.path.is_empty(),
    has_properties: false,
    takes_template: true,
};
const OPTIONS: &Options = &[("pipeline", Text)];

pub(crate) struct ElasticsearchIndex {
    server: BulkServer,
    #[cfg_attr(not(feature = "elasticsearch"), expect(dead_code, reason = "only the connector reads it"))]
    is_opensearch: bool,
}

impl ElasticsearchIndex {
    fn url(&self) -> Result<Url> {
        self.server.parse_url(&SYNTAX, OPTIONS)
    }
}

impl DestinationKind for ElasticsearchIndex {
    fn read(keys: &mut Keys<'_>) -> Self {
        Self { server: BulkServer::read(keys), is_opensearch: keys.kind == "opensearch://" }
    }

    fn check(&self) -> Result<Target> {
        Ok(Target::Server(self.url()?.location))
    }

    #[cfg(feature = "elasticsearch")]
    fn build(&self, builder: Builder, _: Format) -> Result<Builder> {
        use fishweir_connectors::elasticsearch::ElasticsearchSink;
        let url = self.url()?;
        let new = if self.is_opensearch { ElasticsearchSink::opensearch } else { ElasticsearchSink::new };
        let sink =
            new(&self.server.http_server(&url)?, &url.location.path.join("/")).map_err(Invalid::new)?;
        Ok(builder.sink(url.options.get("pipeline").into_iter().fold(sink, |sink, name| sink.pipeline(name))))
    }

    #[cfg(not(feature = "elasticsearch"))]
    fn build(&self, _: Builder, _: Format) -> Result<Builder> {
        Err(Invalid::missing_feature("elasticsearch"))
    }
}
