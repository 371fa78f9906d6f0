//! Syslog and S3, to servers that discard what they get.

use std::net::TcpListener;
use std::{io, thread};

use anyhow::{Result, anyhow};
use fishweir::connectors::Endpoint;
use fishweir::connectors::syslog::SyslogSink;

use crate::Bench;

pub(crate) fn measure_syslog(bench: &Bench) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let endpoint = Endpoint::new("127.0.0.1", listener.local_addr()?.port());
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|mut it| _ = io::copy(&mut it, &mut io::sink()))
    });
    let sink =
        |confirms| SyslogSink::tcp(&endpoint).map(|it| it.confirm(confirms)).map_err(|it| anyhow!("{it}"));
    bench.compare(
        "Syslog over TCP",
        &[
            ("from the queue, with confirm=false", &|| bench.time_from_queue(sink(false)?)),
            ("from the queue", &|| bench.time_from_queue(sink(true)?)),
            ("from files", &|| bench.time_from_files(sink(true)?)),
        ],
    )
}

#[cfg(feature = "aws-s3")]
pub(crate) fn measure_s3(bench: &Bench) -> Result<()> {
    use fishweir::connectors::Secret;
    use fishweir::connectors::aws::{Aws, Keys, S3Sink};
    use fishweir::files::Compression::{Gzip, Zstd};
    use fishweir_test_support::http::{Response, Server};

    let mut aws = Aws::default();
    aws.endpoint = Some(Server::start_unrecorded(|_| Response::new(200, "")).url);
    (aws.region, aws.keys) = (Some("us-east-1".into()), Some(Keys::new("dummy", Secret::new("dummy")?)));
    aws.environment = Some([("AWS_EC2_METADATA_DISABLED".into(), "true".into())].into());
    let sink = |prefix, format| {
        S3Sink::new(&aws, "logs", prefix).map(|it| it.compress(format)).map_err(|it| anyhow!("{it}"))
    };
    bench.compare(
        "S3",
        &[
            ("gzip, from the queue", &|| bench.time_from_queue(sink("", Gzip)?)),
            ("zstd, from the queue", &|| bench.time_from_queue(sink("", Zstd)?)),
            ("gzip, from files, with a prefix for each", &|| bench.time_from_files(sink("{source}", Gzip)?)),
        ],
    )
}
