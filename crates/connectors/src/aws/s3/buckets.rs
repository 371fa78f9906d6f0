//! Sends each bucket's requests to the bucket's own region.

use std::collections::HashMap;

use fishweir_event::Fault;
use fishweir_event::source::StopSignal;
use parking_lot::Mutex;

use crate::aws::client::session::{Location, domain, is_region};
use crate::aws::client::{Client, S3_API, Session};
use crate::cloud::{RequestError, Service, encode};
use crate::fault::temporary;

/// Used when no region is set. Every region's reply names the region that a bucket is in.
const FIRST_GUESS: &str = "us-east-1";

/// Checks a bucket's name, which becomes part of a host name or a path.
pub(super) fn check(bucket: &str) -> Result<(), String> {
    let is_valid = bucket.starts_with(|first: char| first.is_ascii_alphanumeric())
        && bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    if is_valid { Ok(()) } else { Err(format!("{bucket:?} is not the name of a bucket")) }
}

/// The path of `key` in a request to its bucket.
pub(super) fn path_of(key: &str) -> String {
    key.split('/').map(|segment| format!("/{}", encode(segment))).collect()
}

fn url(endpoint: Option<&str>, bucket: &str, region: &str) -> String {
    match endpoint {
        Some(endpoint) => format!("{}/{bucket}", endpoint.trim_end_matches('/')),
        // S3's wildcard certificates cover only a name that is one lower-case label.
        None if is_region(bucket) => format!("https://{bucket}.s3.{region}.{}", domain(region)),
        None => format!("https://s3.{region}.{}/{bucket}", domain(region)),
    }
}

pub(super) struct Buckets {
    session: Session,
    endpoint: Option<String>,
    region: String,
    clients: Mutex<HashMap<String, Client>>,
}

impl Buckets {
    pub(super) fn new(session: &Session, likely: Option<&str>, stop: &StopSignal) -> Result<Self, Fault> {
        let Location { region, endpoint } = session.locate(&S3_API, stop)?;
        let region = region.unwrap_or_else(|| likely.unwrap_or(FIRST_GUESS).to_owned());
        Ok(Self { session: session.clone(), endpoint, region, clients: Mutex::default() })
    }

    fn client(&self, bucket: &str, moved_to: Option<&str>) -> Result<Client, Fault> {
        let mut clients = self.clients.lock();
        let cached = clients.get(bucket).filter(|it| moved_to.is_none_or(|region| region == it.region));
        if let Some(client) = cached {
            return Ok(client.clone());
        }
        check(bucket).map_err(temporary)?;
        let region = moved_to.unwrap_or(&self.region);
        let client =
            self.session.client_at(&S3_API, &url(self.endpoint.as_deref(), bucket, region), region)?;
        clients.insert(bucket.to_owned(), client.clone());
        Ok(client)
    }

    /// Calls `send` with the bucket's service, and again if the refusal says that the bucket is in another region.
    pub(super) fn request<T>(
        &self,
        bucket: &str,
        send: impl Fn(&Service) -> Result<T, RequestError>,
    ) -> Result<T, RequestError> {
        let client = self.client(bucket, None)?;
        let result = send(&client.service);
        let region = result.as_ref().err().and_then(|error| error.reply()?.header("x-amz-bucket-region"));
        match region.filter(|region| *region != client.region && is_region(region)) {
            Some(region) => send(&self.client(bucket, Some(region))?.service),
            None => result,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_is_a_host_only_where_its_name_can_be_one() {
        assert_eq!(url(None, "logs", "eu-west-1"), "https://logs.s3.eu-west-1.amazonaws.com");
        assert_eq!(url(None, "a.logs", "cn-north-1"), "https://s3.cn-north-1.amazonaws.com.cn/a.logs");
        assert_eq!(url(Some("http://127.0.0.1:9000/"), "logs", "x"), "http://127.0.0.1:9000/logs");
        assert!(["", "..", "s3://logs", "a/b", "a#", "a@b"].iter().all(|name| check(name).is_err()));
    }
}
