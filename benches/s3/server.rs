//! An S3 with one bucket for each case, which only hands out bytes from memory.
//!
//! It is a process of its own, so that its CPU time is not counted.

use std::collections::HashMap;
use std::fmt::Write as _;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use anyhow::{Context, Result};
use flate2::write::GzEncoder;

use crate::Case;
use crate::lines::{Lines, Style};

const PAGE_KEYS: u64 = 1000;

/// Every object of a case has the same bytes.
fn body(case: &Case) -> Result<Vec<u8>> {
    let (mut lines, mut line, mut text) = (Lines::new(Style::Access, 1), String::new(), String::new());
    for _ in 0..case.lines {
        lines.next(&mut line)?;
        text.extend([&line, "\n"]);
    }
    if !case.is_gzip {
        return Ok(text.into_bytes());
    }
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(text.as_bytes())?;
    Ok(encoder.finish()?)
}

fn listing(case: &Case, size_bytes: usize, first: u64) -> Result<String> {
    let end = case.objects.min(first + PAGE_KEYS);
    let mut xml = format!(
        "<ListBucketResult><IsTruncated>{}</IsTruncated><NextContinuationToken>{end}</NextContinuationToken>",
        end < case.objects
    );
    for at in first..end {
        write!(
            xml,
            "<Contents><Key>logs/production/eu-west-1/2026/03/04/web_20260304T0505Z_{at:016}.log</Key>\
             <LastModified>2026-03-04T05:06:07.000Z</LastModified><ETag>&quot;{:032}&quot;</ETag>\
             <Size>{size_bytes}</Size><StorageClass>STANDARD</StorageClass></Contents>",
            0
        )?;
    }
    Ok(xml + "</ListBucketResult>")
}

fn answer(stream: TcpStream, buckets: &HashMap<&str, (&Case, Vec<u8>)>) -> Result<()> {
    stream.set_nodelay(true)?;
    let mut stream = BufReader::new(stream);
    loop {
        let head: Vec<_> =
            stream.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
        let target =
            head.first().and_then(|line| line.split(' ').nth(1)).context("the connection has ended")?;
        let (bucket, rest) = target[1..].split_once('/').context("no bucket")?;
        let ((case, object), page) = (buckets.get(bucket).context("no such bucket")?, String::new());
        let first = rest.split_once("continuation-token=").map_or(Ok(0), |(_, token)| token.parse())?;
        let page = if rest.starts_with('?') { listing(case, object.len(), first)? } else { page };
        let body = if page.is_empty() { object } else { page.as_bytes() };
        let head =
            format!("HTTP/1.1 200 OK\r\netag: \"{:032}\"\r\ncontent-length: {}\r\n\r\n", 0, body.len());
        let (start, rest) = body.split_at(body.len().min(32 << 10));
        stream.get_mut().write_all(&[head.as_bytes(), start].concat())?;
        stream.get_mut().write_all(rest)?;
    }
}

/// Prints its URL, and serves until standard input ends.
pub(crate) fn serve(cases: &[Case]) -> Result<()> {
    let buckets = cases.iter().map(|case| Ok((case.bucket, (case, body(case)?)))).collect::<Result<_>>()?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("http://{}", listener.local_addr()?);
    thread::scope(|scope| {
        scope.spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            std::process::exit(0)
        });
        for stream in listener.incoming() {
            let (stream, buckets) = (stream?, &buckets);
            scope.spawn(move || answer(stream, buckets));
        }
        Ok(())
    })
}
