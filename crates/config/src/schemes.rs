//! The table of every kind of source and destination.
//!
//! The messages that list kinds, such as which ones a key or a flag is for, are made from it too.

use std::sync::Arc;

use self::Reader::{Destination, Service, Source};
use crate::destination::{DestinationKind, local};
use crate::document::Keys;
use crate::server::{clickhouse, elasticsearch, hec, http, kafka, loki, otlp, s3, syslog};
use crate::source::{SourceKind, files, journald, receiver, ssh, stdin};
use crate::{address, cloud};

pub(crate) const FILES: &str = "files";
pub(crate) const STDIN: &str = "standard input";
pub(crate) const SSH_NODES: &str = "paths on ssh.nodes";
pub(crate) const STORE: &str = "store";
pub(crate) const STDOUT: &str = "- for standard output";
pub(crate) const FILE: &str = "file:PATH";

/// A name that ends in `://` is chosen by a URL with that scheme, with or without `+tls`.
const SCHEMES: &[(&str, Reader)] = &[
    source::<files::FileSource>(FILES),
    source::<stdin::StdinSource>(STDIN),
    source::<ssh::SshSource>(SSH_NODES),
    source::<ssh::SshSource>("ssh://"),
    source::<journald::JournaldSource>("journald://"),
    source::<receiver::ReceiverSource>("syslog+tcp://"),
    source::<receiver::ReceiverSource>("syslog+udp://"),
    source::<receiver::ReceiverSource>("hec://"),
    source::<receiver::ReceiverSource>("ingest://"),
    source::<receiver::ReceiverSource>("fluent://"),
    source::<receiver::ReceiverSource>("s2s://"),
    source::<receiver::ReceiverSource>("otlp://"),
    source::<kafka::KafkaTopic>("kafka://"),
    source::<kafka::KafkaTopic>("eventhubs://"),
    service::<cloud::aws_cloudwatch_logs::CloudWatchLogsConfig>(),
    service::<cloud::aws_cloudwatch_metrics::CloudWatchMetricsConfig>(),
    service::<cloud::aws_metadata::InventoryConfig>(),
    service::<cloud::aws_s3::S3Config>(),
    service::<cloud::azure_monitor::AzureMonitorConfig>(),
    service::<cloud::aws_kinesis::KinesisConfig>(),
    service::<cloud::google::MonitoringConfig>(),
    service::<cloud::google::PubSubConfig>(),
    service::<cloud::microsoft_365::Microsoft365Config>(),
    service::<cloud::pulsar::PulsarConfig>(),
    destination::<local::StoreDestination>(STORE),
    destination::<local::StdoutDestination>(STDOUT),
    destination::<local::FileDestination>(FILE),
    destination::<clickhouse::ClickHouseTable>("clickhouse://"),
    destination::<kafka::KafkaTopic>("kafka://"),
    destination::<kafka::KafkaTopic>("eventhubs://"),
    destination::<otlp::OtlpDestination>("otlp://"),
    destination::<hec::HecDestination>("hec://"),
    destination::<elasticsearch::ElasticsearchIndex>("elasticsearch://"),
    destination::<elasticsearch::ElasticsearchIndex>("opensearch://"),
    destination::<loki::LokiDestination>("loki://"),
    destination::<http::HttpDestination>("http://"),
    destination::<http::HttpDestination>("https://"),
    destination::<syslog::SyslogDestination>("syslog+tcp://"),
    destination::<syslog::SyslogDestination>("syslog+udp://"),
    destination::<s3::S3Destination>("s3://"),
];

/// The destinations that need a cargo feature, and whether this build has it. Every build still reads and checks them, so
/// that it can name the feature.
const OPTIONAL: &[(&[&str], bool)] = &[
    (&["clickhouse://"], cfg!(feature = "clickhouse")),
    (&["elasticsearch://", "opensearch://"], cfg!(feature = "elasticsearch")),
    (&["hec://"], cfg!(feature = "hec")),
    (&["http://", "https://"], cfg!(feature = "http")),
    (&["loki://"], cfg!(feature = "loki")),
    (&["otlp://"], cfg!(feature = "otlp")),
    (&["s3://"], cfg!(feature = "aws-s3")),
    (&["syslog+tcp://", "syslog+udp://"], cfg!(feature = "syslog")),
];
/// The same, for those that are also sources.
const KAFKA: (&[&str], bool) = (&["kafka://", "eventhubs://"], cfg!(feature = "kafka"));

pub(crate) type ReadSource = fn(&mut Keys<'_>) -> Box<dyn SourceKind>;
pub(crate) type ReadDestination = fn(&mut Keys<'_>) -> Arc<dyn DestinationKind>;

/// The function with which a kind takes its keys.
#[derive(Clone, Copy)]
enum Reader {
    Source(ReadSource),
    /// A source that is chosen by a table of its name, such as `[source.aws_s3]`.
    Service(ReadSource),
    Destination(ReadDestination),
}

const fn source<K: SourceKind + 'static>(name: &'static str) -> (&'static str, Reader) {
    (name, Source(|keys| Box::new(K::read(keys))))
}

const fn service<S: cloud::Service>() -> (&'static str, Reader) {
    (S::KEY, Service(|keys| Box::new(cloud::CloudSource::<S>::read(keys))))
}

const fn destination<K: DestinationKind + 'static>(name: &'static str) -> (&'static str, Reader) {
    (name, Destination(|keys| Arc::new(K::read(keys))))
}

pub(crate) fn sources() -> impl Iterator<Item = (&'static str, ReadSource)> + Clone {
    SCHEMES.iter().filter_map(|&(name, reader)| match reader {
        Source(read) | Service(read) => Some((name, read)),
        Destination(_) => None,
    })
}

pub(crate) fn service_keys() -> impl Iterator<Item = &'static str> {
    SCHEMES.iter().filter(|(_, reader)| matches!(reader, Service(_))).map(|&(name, _)| name)
}

pub(crate) fn destinations() -> impl Iterator<Item = (&'static str, ReadDestination)> + Clone {
    SCHEMES.iter().filter_map(|&(name, reader)| match reader {
        Destination(read) => Some((name, read)),
        Source(_) | Service(_) => None,
    })
}

/// The schemes of the sources that this build can run.
pub(crate) fn built_sources() -> Vec<&'static str> {
    let names = sources().map(|(name, _)| name).filter(|name| name.ends_with("://"));
    names.filter(|name| is_built(name, &[KAFKA])).collect()
}

/// The destinations that this build can run.
pub(crate) fn built_destinations() -> Vec<&'static str> {
    let names = destinations().map(|(name, _)| name);
    names.filter(|name| is_built(name, &[KAFKA]) && is_built(name, OPTIONAL)).collect()
}

fn is_built(name: &str, optional: &[(&[&str], bool)]) -> bool {
    optional.iter().all(|(names, has_feature)| *has_feature || !names.contains(&name))
}

/// The name in the table that `url` asks for, if it has a scheme.
pub(crate) fn name_of(url: &str) -> Option<String> {
    let scheme = address::scheme(url)?;
    let plain =
        if scheme == "syslog+tls" { "syslog+tcp" } else { scheme.strip_suffix("+tls").unwrap_or(&scheme) };
    Some(format!("{plain}://"))
}

/// Joins names as in `a, b or c`.
pub(crate) fn join(names: &[&str], conjunction: &str) -> String {
    match names {
        [first @ .., last] if !first.is_empty() => format!("{} {conjunction} {last}", first.join(", ")),
        _ => names.concat(),
    }
}
