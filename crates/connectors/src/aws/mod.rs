//! Sources in Amazon Web Services. Each takes an [`Aws`], which says where the service is and who is asking.
#![allow(dead_code, unused_imports, reason = "each connector uses a part, and any may be built alone")]

mod client;
mod credentials;
#[cfg(feature = "aws-kinesis")]
mod kinesis;
#[cfg(feature = "aws-cloudwatch-logs")]
mod logs;
#[cfg(feature = "aws-metadata")]
mod metadata;
#[cfg(feature = "aws-cloudwatch-metrics")]
mod metrics;
mod platform;
#[cfg(feature = "aws-s3")]
mod s3;
mod session;
mod xml;

pub(crate) use client::{Api, Client, error_code};
#[cfg(feature = "aws-kinesis")]
pub use kinesis::Kinesis;
#[cfg(feature = "aws-cloudwatch-logs")]
pub use logs::CloudWatchLogs;
#[cfg(feature = "aws-metadata")]
pub use metadata::Inventory;
#[cfg(feature = "aws-cloudwatch-metrics")]
pub use metrics::CloudWatchMetrics;
#[cfg(feature = "aws-s3")]
pub use s3::S3;
pub(crate) use session::Session;
pub use session::{Aws, Keys};

const S3_API: Api = Api { name: "s3", variable: "S3", version: "2006-03-01", target: "" };
