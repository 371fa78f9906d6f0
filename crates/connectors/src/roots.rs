//! The system's certificate authorities.

use fishweir_net::rustls::RootCertStore;

pub(crate) fn system_roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}

/// The configuration of a client, which trusts the system's authorities unless `tls` says whom to trust.
#[cfg(any(
    cloud_source,
    feature = "bulk",
    feature = "clickhouse",
    feature = "kubernetes",
    feature = "syslog"
))]
pub(crate) fn client_config(
    tls: &fishweir_net::Tls,
) -> Result<fishweir_net::rustls::ClientConfig, fishweir_event::Fault> {
    use crate::fault::misconfigured;
    let mut lacks_roots = false;
    let roots = || {
        let roots = system_roots();
        lacks_roots = roots.is_empty();
        roots
    };
    let config = tls.client(roots).map_err(misconfigured)?;
    if lacks_roots {
        return Err(misconfigured("this system has no certificate authorities: install them, or set tls.ca"));
    }
    Ok(config)
}
