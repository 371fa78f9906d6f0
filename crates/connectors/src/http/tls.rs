//! TLS for ureq with fishweir's own settings, because ureq's cannot pin a certificate.

use std::fmt;
use std::io::{Read, Write};
use std::sync::Arc;

use fishweir_event::Fault;
use fishweir_net::Tls;
use fishweir_net::rustls::pki_types::ServerName;
use fishweir_net::rustls::{ClientConfig, ClientConnection, StreamOwned};
use ureq::Error;
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, Either, LazyBuffers, NextTimeout, Transport, TransportAdapter,
};

use crate::Endpoint;
use crate::roots::{client_config, system_roots};

#[derive(Debug)]
pub(super) struct TlsConnector {
    endpoint: Endpoint,
    config: Option<Arc<ClientConfig>>,
}

impl TlsConnector {
    pub(super) fn new(endpoint: &Endpoint) -> Result<Self, Fault> {
        let config = endpoint.tls.as_ref().map(client_config).transpose()?;
        Ok(Self { endpoint: endpoint.clone(), config: config.map(Arc::new) })
    }

    /// Any host other than the endpoint is a proxy, to which the endpoint's pinned certificates do not apply.
    fn config_for(&self, host: &str, port: u16) -> Result<Arc<ClientConfig>, Error> {
        let is_endpoint = host.eq_ignore_ascii_case(&self.endpoint.host) && port == self.endpoint.port;
        if let Some(config) = self.config.as_ref().filter(|_| is_endpoint) {
            return Ok(config.clone());
        }
        let tls = Tls { fingerprints: Vec::new(), ..self.endpoint.tls.clone().unwrap_or_default() };
        Ok(Arc::new(tls.client(system_roots).map_err(std::io::Error::other)?))
    }
}

impl<In: Transport> Connector<In> for TlsConnector {
    type Out = Either<In, TlsTransport>;

    fn connect(
        &self,
        details: &ConnectionDetails<'_>,
        below: Option<In>,
    ) -> Result<Option<Self::Out>, Error> {
        let Some(below) = below else { return Ok(None) };
        if !details.needs_tls() || below.is_tls() {
            return Ok(Some(Either::A(below)));
        }
        let host = details.uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(std::io::Error::other)?;
        let config = self.config_for(host, details.uri.port_u16().unwrap_or(443))?;
        let mut stream = StreamOwned::new(
            ClientConnection::new(config, name)?,
            TransportAdapter::new(below.boxed(), details.current_time.clone()),
        );
        stream.sock.set_timeout(details.timeout);
        stream.conn.complete_io(&mut stream.sock)?;
        let buffers =
            LazyBuffers::new(details.config.input_buffer_size(), details.config.output_buffer_size());
        Ok(Some(Either::B(TlsTransport { stream, buffers })))
    }
}

pub(super) struct TlsTransport {
    stream: StreamOwned<ClientConnection, TransportAdapter>,
    buffers: LazyBuffers,
}

impl Transport for TlsTransport {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        self.stream.sock.set_timeout(timeout);
        self.stream.write_all(&self.buffers.output()[..amount])?;
        // rustls reports a socket error on flush, and not on write.
        Ok(self.stream.flush()?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.stream.sock.set_timeout(timeout);
        let count = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(count);
        Ok(count > 0)
    }

    fn is_open(&mut self) -> bool {
        self.stream.sock.get_mut().is_open()
    }

    fn is_tls(&self) -> bool {
        true
    }
}

impl fmt::Debug for TlsTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsTransport").finish_non_exhaustive()
    }
}
