//! Reaching each bucket in its own region.

use std::collections::HashMap;

use fishweir_event::source::StopSignal;
use fishweir_event::{Fault, FaultKind};
use parking_lot::Mutex;

use crate::aws::session::{Place, domain, is_region};
use crate::aws::{Client, S3_API, Session};
use crate::http::{Reply, Service};

/// Any region says where a bucket is, so none need be set.
const FIRST_GUESS: &str = "us-east-1";

/// A bucket's name becomes part of a host's, or of a path.
pub(super) fn check(bucket: &str) -> Result<(), String> {
    let is_valid = bucket.starts_with(|first: char| first.is_ascii_alphanumeric())
        && bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    if is_valid { Ok(()) } else { Err(format!("{bucket:?} is not the name of a bucket")) }
}

fn url(endpoint: Option<&str>, bucket: &str, region: &str) -> String {
    match endpoint {
        Some(endpoint) => format!("{}/{bucket}", endpoint.trim_end_matches('/')),
        // S3's certificates cover one label, in lower case and with no dot in it.
        None if is_region(bucket) => format!("https://{bucket}.s3.{region}.{}", domain(region)),
        None => format!("https://s3.{region}.{}/{bucket}", domain(region)),
    }
}

pub(super) struct Buckets<'a> {
    session: &'a Session,
    endpoint: Option<String>,
    region: String,
    clients: Mutex<HashMap<String, Client>>,
}

impl<'a> Buckets<'a> {
    pub(super) fn new(session: &'a Session, likely: Option<&str>, stop: &StopSignal) -> Result<Self, Fault> {
        let Place { region, endpoint } = session.place(&S3_API, stop)?;
        let region = region.unwrap_or_else(|| likely.unwrap_or(FIRST_GUESS).to_owned());
        Ok(Self { session, endpoint, region, clients: Mutex::default() })
    }

    fn client(&self, bucket: &str, moved_to: Option<&str>) -> Result<Client, Fault> {
        let mut clients = self.clients.lock();
        if let Some(client) =
            clients.get(bucket).filter(|it| moved_to.is_none_or(|region| region == it.region))
        {
            return Ok(client.clone());
        }
        check(bucket).map_err(|cause| Fault::new(FaultKind::Temporary, cause))?;
        let region = moved_to.unwrap_or(&self.region);
        let client =
            self.session.client_at(&S3_API, &url(self.endpoint.as_deref(), bucket, region), region)?;
        clients.insert(bucket.to_owned(), client.clone());
        Ok(client)
    }

    /// Calls `ask` with the bucket's service, and again if the refusal says that it is in another region. A
    /// refusal comes with its fault.
    pub(super) fn ask<T>(
        &self,
        bucket: &str,
        ask: impl Fn(&Service) -> Result<Result<T, Reply>, Fault>,
    ) -> Result<Result<T, (Reply, Fault)>, Fault> {
        let mut client = self.client(bucket, None)?;
        let mut answer = ask(&client.service)?;
        if let Err(refusal) = &answer
            && let Some(region) = refusal.header("x-amz-bucket-region")
            && region != client.region
            && is_region(region)
        {
            client = self.client(bucket, Some(region))?;
            answer = ask(&client.service)?;
        }
        Ok(answer.map_err(|reply| {
            let fault = client.service.refusal(&reply);
            (reply, fault)
        }))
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
