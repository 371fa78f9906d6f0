use std::path::PathBuf;

use anyhow::Result;
use fishweir_config::{SourceConfig, Tls};

use crate::exit::usage;

/// The files of the receivers whose scheme ends in `+tls`.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Receivers with +tls")]
pub(super) struct TlsArgs {
    /// The certificate and any intermediate ones, in PEM
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its private key [default: in the certificate's file]
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Require client certificates from these authorities
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_ca: Option<PathBuf>,
}

impl TlsArgs {
    pub(super) fn into_tls(self, sources: &[SourceConfig]) -> Result<Option<Tls>> {
        if self.tls_cert.is_none() {
            return Ok(None);
        }
        if !sources.iter().any(SourceConfig::is_tls_receiver) {
            return Err(usage("--tls-cert: no source uses TLS; add +tls to its scheme, as in hec+tls://"));
        }
        // The flags replace a source's own table, which must not turn off its check of clients unnoticed.
        let mut receivers = sources.iter().filter(|source| source.is_tls_receiver());
        if self.tls_ca.is_none()
            && receivers.any(|source| source.tls.as_ref().is_some_and(|tls| tls.ca.is_some()))
        {
            return Err(usage(
                "--tls-cert replaces the config's tls settings, which have a ca: give --tls-ca too",
            ));
        }
        Ok(Some(Tls { cert: self.tls_cert, key: self.tls_key, ca: self.tls_ca, ..Tls::default() }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ca_of_a_client_does_not_stop_the_flags_of_a_receiver() {
        let text = "[[source]]\nurl = 'kafka+tls://127.0.0.1/logs'\ntls.ca = 'ca.pem'";
        let mut sources = fishweir_config::Config::parse(text, "f.toml").unwrap().sources;
        sources.extend(SourceConfig::from_words(["hec+tls://127.0.0.1:0".into()]));
        let flags = TlsArgs { tls_cert: Some("cert.pem".into()), tls_key: None, tls_ca: None };
        assert!(flags.into_tls(&sources).is_ok());
    }
}
