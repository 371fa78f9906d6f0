//! Whole pipelines into servers on the loopback interface that fail on request.
#![allow(clippy::unwrap_used, clippy::panic)]

#[cfg(all(
    feature = "aws-cloudwatch-logs",
    feature = "aws-cloudwatch-metrics",
    feature = "aws-metadata",
    feature = "aws-s3"
))]
mod aws;
mod bulk;
mod clickhouse;
mod elasticsearch;
mod fixture;
#[cfg(all(feature = "google-monitoring", feature = "google-pubsub"))]
mod google;
mod hec;
mod http;
mod jobs;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "aws-kinesis")]
mod kinesis;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod loki;
#[cfg(any(feature = "azure-monitor", feature = "microsoft-365"))]
mod microsoft;
mod otlp;
#[cfg(any(
    feature = "aws-kinesis",
    all(feature = "google-monitoring", feature = "google-pubsub"),
    feature = "pulsar"
))]
#[cfg(feature = "pulsar")]
mod pulsar;
mod recorder;
mod syslog;
