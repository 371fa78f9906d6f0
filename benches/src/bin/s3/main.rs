//! The S3 source beside its bare HTTP library, which lists, fetches and decompresses the same objects.
//!
//! The bare client signs nothing, finds no lines and saves no offsets. It prints a Markdown table.

mod server;

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use fishweir::connectors::Secret;
use fishweir::connectors::aws::{Aws, Keys, S3};
use fishweir::connectors::jobs::Scheduled;
use fishweir::{Pipeline, sink};
use fishweir_benches::scratch_folder;
use fishweir_benches::stopwatch::{Stopwatch, Timing, median};
use flate2::read::MultiGzDecoder;

const WORKERS: usize = 4;

/// Measures the S3 source.
#[derive(Parser)]
struct Options {
    /// The number of 200-byte lines in each case
    #[arg(long, default_value_t = 4_000_000, value_parser = clap::value_parser!(u64).range(10_000..))]
    events: u64,
    /// The number of objects in the case of many small ones, which have 50 lines each
    #[arg(long, default_value_t = 20_000, value_parser = clap::value_parser!(u64).range(1..))]
    keys: u64,
    /// How many times each row is measured
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Only this case: large, gzip or small
    #[arg(long)]
    only: Option<String>,
    /// A folder on the disk to keep the state in [default: the one that holds this program]
    #[arg(long)]
    dir: Option<PathBuf>,
    #[arg(long, hide = true)]
    serve: bool,
}

struct Case {
    bucket: &'static str,
    objects: u64,
    /// The number of lines in each object.
    lines: u64,
    is_gzip: bool,
}

fn between<'a>(xml: &'a str, open: &'a str) -> impl Iterator<Item = &'a str> {
    xml.split(open).skip(1).filter_map(|rest| rest.split('<').next())
}

fn bare(url: &str, case: &Case, fetches: bool) -> Result<Timing> {
    let stopwatch = Stopwatch::start();
    let config = ureq::Agent::config_builder().proxy(None).max_idle_connections_per_host(WORKERS);
    let (agent, mut keys, mut token) = (ureq::Agent::from(config.build()), Vec::new(), "0".to_owned());
    loop {
        let list = format!("{url}/{}/?list-type=2&continuation-token={token}", case.bucket);
        let xml = agent.get(list).call()?.body_mut().read_to_string()?;
        keys.extend(between(&xml, "<Key>").map(str::to_owned));
        if !xml.contains("<IsTruncated>true") {
            break;
        }
        between(&xml, "<NextContinuationToken>").next().context("no token")?.clone_into(&mut token);
    }
    ensure!(keys.len() as u64 == case.objects, "not every key was listed");
    let keys = Mutex::new(keys.into_iter().filter(|_| fetches));
    let next = || keys.lock().ok()?.next();
    let work = || {
        let mut buffer = vec![0; 512 << 10];
        while let Some(key) = next() {
            let body = agent.get(format!("{url}/{}/{key}", case.bucket)).call()?.into_body().into_reader();
            let mut body: Box<dyn Read> =
                if case.is_gzip { Box::new(MultiGzDecoder::new(body)) } else { Box::new(body) };
            while body.read(&mut buffer)? > 0 {}
        }
        anyhow::Ok(())
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..WORKERS).map(|_| scope.spawn(work)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().map_err(|_| anyhow!("a worker panicked"))?)
    })?;
    Ok(stopwatch.read())
}

/// One run of the job, into a sink that keeps nothing.
fn job(url: &str, case: &Case, state: &Path, events: u64) -> Result<Timing> {
    let mut aws = Aws::default();
    (aws.endpoint, aws.region) = (Some(url.to_owned()), Some("us-east-1".to_owned()));
    aws.environment = Some(HashMap::from([("AWS_EC2_METADATA_DISABLED".to_owned(), "true".to_owned())]));
    aws.keys = Some(Keys::new("dummy", Secret::new("dummy")?));
    let objects = S3::listing(&aws, case.bucket, "").map_err(|fault| anyhow!("{fault}"))?;
    let stopwatch = Stopwatch::start();
    let source = Scheduled::new("s3", objects).workers(WORKERS);
    let report = Pipeline::builder(state).source(source).sink(sink::from_fn(|_| Ok(()))).run_to_end()?;
    let timing = stopwatch.read();
    ensure!(report.events == events && !report.has_failures(), "{report:?}");
    Ok(timing)
}

fn print(title: &str, objects: u64, timings: [Vec<Timing>; 2]) {
    let [bare, ours] = timings.map(median);
    let (rate, share) = (objects as f64 / ours.wall_s, bare.wall_s / ours.wall_s * 100.0);
    println!(
        "| {title} | {:.2} s | {:.2} s | {share:.0}% | {rate:.0} | {:.2} s | {:.2} s |",
        bare.wall_s, ours.wall_s, bare.cpu_s, ours.cpu_s
    );
}

fn main() -> Result<()> {
    let options = Options::parse();
    let mut cases = vec![
        Case { bucket: "large", objects: 8, lines: options.events / 8, is_gzip: false },
        Case { bucket: "gzip", objects: 200, lines: options.events / 200, is_gzip: true },
        Case { bucket: "small", objects: options.keys, lines: 50, is_gzip: false },
    ];
    cases.retain(|case| options.only.as_ref().is_none_or(|only| only == case.bucket));
    ensure!(!cases.is_empty(), "there is no such case");
    if options.serve {
        return server::serve(&cases);
    }
    let (mut server, mut url) = (Command::new(std::env::current_exe()?), String::new());
    server.args(std::env::args_os().skip(1)).arg("--serve").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut server = server.spawn()?;
    BufReader::new(server.stdout.take().context("no pipe")?).read_line(&mut url)?;
    let url = url.trim();

    println!("| Case | Bare | fishweir | Of the bare rate | Objects a second | Bare CPU | fishweir's CPU |");
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for case @ Case { objects, lines, .. } in &cases {
        let (mut first, mut again) = <([Vec<Timing>; 2], [Vec<Timing>; 2])>::default();
        for _ in 0..options.runs {
            let state = scratch_folder(options.dir.as_deref())?;
            first[0].push(bare(url, case, true)?);
            first[1].push(job(url, case, state.path(), objects * lines)?);
            again[0].push(bare(url, case, false)?);
            again[1].push(job(url, case, state.path(), 0)?);
        }
        print(
            &format!("{objects} objects of {lines} lines{}", if case.is_gzip { ", gzip" } else { "" }),
            *objects,
            first,
        );
        if case.bucket == "small" {
            print("The same after a restart, with nothing new", *objects, again);
        }
    }
    drop(server.stdin.take());
    server.wait()?;
    Ok(())
}
