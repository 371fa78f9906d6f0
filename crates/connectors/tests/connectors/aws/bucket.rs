//! The bucket `logs`, which lists two keys to a page.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Bound;
use std::sync::{Arc, Mutex};

use fishweir_offsets::Row;
use fishweir_store::{OffsetQuery, Offsets};
use fishweir_test_support::http::{Request, Response};
use percent_encoding::percent_decode_str;
use xxhash_rust::xxh3::xxh3_64;

use super::xml_error;
use crate::fixture::Fixture;

#[derive(Clone, Default)]
pub(super) struct Bucket(Arc<Mutex<BTreeMap<String, Vec<u8>>>>);

pub(super) fn etag(bytes: &[u8]) -> String {
    format!("{:016x}", xxh3_64(bytes))
}

pub(super) fn encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

pub(super) fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub(super) fn offsets(fixture: &Fixture) -> Offsets {
    Offsets::open(fixture.0.path().join("state")).unwrap()
}

pub(super) fn rows(fixture: &Fixture) -> Vec<Row> {
    let mut rows: Vec<_> =
        offsets(fixture).list(&OffsetQuery::default()).unwrap().rows.into_iter().map(|it| it.row).collect();
    rows.sort_by(|a, b| a.file.cmp(&b.file));
    rows
}

impl Bucket {
    pub(super) fn put(&self, key: &str, bytes: impl Into<Vec<u8>>) {
        self.0.lock().unwrap().insert(key.to_owned(), bytes.into());
    }

    /// `version` is one digit, and is also the second in which it was made.
    pub(super) fn put_version(&self, key: &str, version: usize, bytes: impl Into<Vec<u8>>) {
        self.put(&format!("{key}?{version}"), bytes);
    }

    pub(super) fn delete(&self, key: &str) {
        self.0.lock().unwrap().remove(key);
    }

    pub(super) fn answer(&self, request: &Request) -> Response {
        let objects = self.0.lock().unwrap();
        let key = percent_decode_str(request.path().strip_prefix("/logs/").unwrap()).decode_utf8().unwrap();
        if key.is_empty() {
            let (prefix, after) = (request.query("prefix").unwrap(), request.query("continuation-token"));
            let later = objects.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
            let page: Vec<_> = later.filter(|(key, _)| key.starts_with(&prefix)).take(2).collect();
            let entry = |(key, bytes): &(&String, &Vec<u8>)| {
                format!(
                    "<Contents><Key>{}</Key><ETag>&quot;{}&quot;</ETag><Size>{}</Size>\
                     <LastModified>2026-03-04T05:06:07.000Z</LastModified></Contents>",
                    encoded(key),
                    etag(bytes),
                    bytes.len()
                )
            };
            let next =
                page.get(1).map(|(key, _)| format!("<NextContinuationToken>{key}</NextContinuationToken>"));
            let xml = format!(
                "<ListBucketResult><EncodingType>url</EncodingType><IsTruncated>{}</IsTruncated>{}{}</ListBucketResult>",
                next.is_some(),
                next.unwrap_or_default(),
                page.iter().map(entry).collect::<String>()
            );
            return Response::new(200, xml);
        }
        let version = request.query("versionId");
        let key = version.as_ref().map_or_else(|| key.to_string(), |version| format!("{key}?{version}"));
        let Some(bytes) = objects.get(&key) else { return xml_error(404, "NoSuchKey") };
        let tag = format!("\"{}\"", etag(bytes));
        if !["", &tag].contains(&request.header("if-match")) {
            return xml_error(412, "PreconditionFailed");
        }
        let answer =
            match request.header("range").trim_matches(|it: char| !it.is_ascii_digit()).parse::<usize>() {
                Ok(from) => Response::new(206, &bytes[from..]).header(
                    "content-range",
                    format_args!("bytes {from}-{}/{}", bytes.len() - 1, bytes.len()),
                ),
                Err(_) => Response::new(200, &bytes[..]),
            };
        let second = version.as_deref().unwrap_or("7");
        answer
            .header("etag", tag)
            .header("last-modified", format_args!("Wed, 04 Mar 2026 05:06:0{second} GMT"))
    }
}
