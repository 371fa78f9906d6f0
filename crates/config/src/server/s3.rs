//! A bucket as a destination. Its settings are keys, or options of its URL for the command line.

use std::path::PathBuf;
use std::time::Duration;

use fishweir_engine::Builder;
use fishweir_event::Format;
use fishweir_files::Compression;
use fishweir_governor::Bytes;
use fishweir_net::Tls;
use serde::Deserialize;
#[cfg(feature = "aws-s3")]
use {fishweir_connectors::aws::Aws, fishweir_connectors::aws::S3Sink};

use super::url::OptionType::{Size, Text};
use super::url::{OptionType, Options, Syntax, Url};
use crate::cloud::Login;
use crate::cloud::aws::AwsKeys;
use crate::destination::{DestinationKind, OwnObjects, Target};
use crate::document::Keys;
use crate::error::{Invalid, Result, ensure};
use crate::{address, values};

const SYNTAX: Syntax = Syntax {
    form: "s3://BUCKET[/PREFIX]",
    ports: Some((0, 0)),
    accepts: |it| matches!(it.hosts[..], [(_, 0)]),
    has_properties: false,
    takes_template: false,
};
const OPTIONS: &Options = &[
    ("roll_size", Size { min_kib: 1, max_kib: 1 << 20 }),
    ("roll_every", OptionType::Duration),
    ("compress", Text),
    ("region", Text),
    ("endpoint", Text),
];

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Rolling {
    roll_size: Option<Bytes>,
    #[serde(deserialize_with = "values::duration")]
    roll_every: Option<Duration>,
    #[serde(deserialize_with = "values::parsed")]
    compress: Option<Compression>,
}

#[cfg_attr(not(feature = "aws-s3"), allow(dead_code, reason = "only the connector reads them"))]
pub(crate) struct S3Destination {
    url: String,
    rolling: Rolling,
    login: AwsKeys,
    tls: Option<Tls>,
    folder: PathBuf,
}

/// The keys, overridden by the URL's options.
#[cfg_attr(not(feature = "aws-s3"), allow(dead_code, reason = "only the connector reads them"))]
struct Settings<'a> {
    url: Url,
    bucket: &'a str,
    prefix: &'a str,
    login: AwsKeys,
    roll_bytes: Option<usize>,
    roll_every: Option<Duration>,
    compress: Option<Compression>,
}

impl S3Destination {
    fn settings(&self) -> Result<Settings<'_>> {
        let whole = address::after_scheme(&self.url);
        let (rest, query) = whole.split_once('?').unwrap_or((whole, ""));
        // As in AWS's own tools, the prefix is not percent-encoded.
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        // A secret key may have a slash, and so reach into the prefix.
        let has_login = bucket.contains('@') || bucket.contains(':') && whole.contains('@');
        ensure(!has_login, "url", "it takes no keys: set AWS_ACCESS_KEY_ID, or access_key_id in the config")?;
        let mut url = Url::parse(&format!("s3://{bucket}?{query}"), &SYNTAX, OPTIONS)
            .map_err(|invalid| invalid.key("url"))?;
        let mut login = self.login.clone();
        login.region = url.options.get("region").cloned().or(login.region);
        login.endpoint = url.options.get("endpoint").cloned().or(login.endpoint);
        url.location.path =
            vec![prefix.trim_end_matches('/').to_owned(), login.endpoint.clone().unwrap_or_default()];

        let roll_bytes = url.size("roll_size").or(self.rolling.roll_size.map(values::size));
        let is_allowed = roll_bytes.is_none_or(|bytes| (1 << 10..=1 << 30).contains(&bytes));
        ensure(is_allowed, "roll_size", "it is from 1KiB to 1GiB")?;
        let roll_every = url.duration("roll_every").or(self.rolling.roll_every);
        let allowed = Duration::from_secs(1)..=Duration::from_hours(1);
        ensure(roll_every.is_none_or(|time| allowed.contains(&time)), "roll_every", "it is from 1s to 1h")?;
        let compress = url.options.get("compress").map(|name| name.parse()).transpose();
        let compress =
            compress.map_err(|_| Invalid::new("the option compress is gzip or zstd").key("url"))?;
        let compress = compress.or(self.rolling.compress);
        Ok(Settings { url, bucket, prefix, login, roll_bytes, roll_every, compress })
    }
}

#[cfg(feature = "aws-s3")]
impl Settings<'_> {
    fn sink(&self, aws: &Aws) -> Result<S3Sink> {
        let sink =
            S3Sink::new(aws, self.bucket, self.prefix).map_err(|fault| Invalid::new(fault).key("url"))?;
        let sink = self.roll_bytes.into_iter().fold(sink, S3Sink::roll_bytes);
        let sink = self.roll_every.into_iter().fold(sink, S3Sink::roll_every);
        Ok(self.compress.into_iter().fold(sink, S3Sink::compress))
    }
}

impl DestinationKind for S3Destination {
    fn read(keys: &mut Keys<'_>) -> Self {
        let (url, folder) = (keys.url.clone().unwrap_or_default(), keys.folder.to_owned());
        Self { url, rolling: keys.take(), login: keys.take(), tls: values::tls(keys), folder }
    }

    fn check(&self) -> Result<Target> {
        let settings = self.settings()?;
        settings.login.check()?;
        #[cfg(feature = "aws-s3")]
        settings.sink(&settings.login.without_secrets())?;
        Ok(Target::Server(settings.url.location))
    }

    fn own_objects(&self) -> Option<OwnObjects> {
        let Settings { login, bucket, prefix, .. } = self.settings().ok()?;
        Some(OwnObjects { endpoint: login.endpoint, bucket: bucket.to_owned(), prefix: prefix.to_owned() })
    }

    #[cfg(feature = "aws-s3")]
    fn build(&self, builder: Builder, _: Format) -> Result<Builder> {
        let settings = self.settings()?;
        Ok(builder.sink(settings.sink(&settings.login.with_secrets(&self.folder, self.tls.as_ref())?)?))
    }

    #[cfg(not(feature = "aws-s3"))]
    fn build(&self, _: Builder, _: Format) -> Result<Builder> {
        Err(Invalid::missing_feature("aws-s3"))
    }
}
