//! How long the console takes to answer the Offsets page with 100,000 rows, for each sort and filter.
//!
//! Run it with `cargo bench -p fishweir-benches --bench offsets_page`. It exits 1 if a median is over 100 ms.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fishweir::console::Console;
use fishweir::event::{Changes, Checkpoint};
use fishweir::offsets::{Node, Row, Status};
use fishweir::store::{CommitGroup, OffsetColumn, StateWriter};
use fishweir::{StreamId, Timestamp};

const NODES: u64 = 100;
const FILES_A_NODE: u64 = 1000;
/// About what the file source saves for a large file.
const STATE_BYTES: usize = 450;
const RUNS: usize = 7;
const TARGET: Duration = Duration::from_millis(100);
const FILTERS: [&str; 9] = [
    "window=24h",
    "window=90d",
    "window=all&device=array-1",
    "window=all&file=SERVICE-7",
    "window=all&file=no-such-file",
    "window=all&type=service-3",
    "window=all&status=IN_PROGRESS",
    "window=30d&device=node&file=.gz&type=service-3&status=COMPLETE&sort=offset",
    "window=all&skip=1000",
];

fn fill(dir: &Path) -> Result<()> {
    let (mut group, mut random, now) = (CommitGroup::new(), fastrand::Rng::with_seed(1), Timestamp::now());
    for node in 0..NODES {
        let (mut changes, name) = (Changes::default(), format!("node-{node}"));
        changes.checkpoints.extend((0..FILES_A_NODE).map(|number| {
            let (kind, offset) = (format!("service-{}", number % 20), random.u64(..1 << 30));
            let file = format!("/var/log/storage/services/{kind}/access.log.{number}.gz");
            let status =
                [Status::InProgress, Status::Skipped].get(random.usize(..10)).unwrap_or(&Status::Complete);
            let updated_ns = now.as_nanos() - random.i64(0..100 * 86_400) * 1_000_000_000;
            let row = Row::new(name.as_str(), kind, file, *status, updated_ns);
            let row = Row { offset, size: offset, records: offset / 200, ..row };
            Checkpoint {
                stream: StreamId(random.u64(..)),
                range: offset..offset,
                row,
                state: vec![7; STATE_BYTES],
            }
        }));
        let device = format!("array-{}", node / 5);
        changes.node = Some(Node { name: name.clone(), device, error: None, synced_ns: None });
        group.add(&name, &name, 0, &mut changes);
    }
    Ok(StateWriter::open(dir)?.commit(&group, now)?)
}

/// The time from connecting to the last byte, and the number of rows that matched.
fn ask(address: SocketAddr, query: &str) -> Result<(Duration, u64)> {
    let (started, mut answer) = (Instant::now(), String::new());
    let mut stream = TcpStream::connect(address)?;
    stream.write_all(format!("GET /api/offsets?{query} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut answer)?;
    let took = started.elapsed();
    let page: serde_json::Value = serde_json::from_str(answer.split_once("\r\n\r\n").context("no body")?.1)?;
    ensure!(page["total"] == NODES * FILES_A_NODE, "{query}: {page}");
    Ok((took, page["matched"].as_u64().context("no count")?))
}

fn main() -> Result<()> {
    let dir = tempfile::tempdir()?;
    fill(dir.path())?;
    let console = Console::new(&dir).address(([127, 0, 0, 1], 0).into()).spawn()?;
    let sorts = OffsetColumn::ALL.iter().flat_map(|(_, name)| {
        [false, true].map(|reverse| format!("window=all&sort={name}&reverse={reverse}"))
    });
    let mut slowest = Duration::ZERO;
    println!("| Query | Rows matched | Median | Fastest |\n|---|--:|--:|--:|");
    for query in sorts.chain(FILTERS.map(String::from)) {
        let mut runs = (0..RUNS).map(|_| ask(console.address(), &query)).collect::<Result<Vec<_>>>()?;
        runs.sort_unstable();
        let (median, matched) = runs[RUNS / 2];
        println!("| `{query}` | {matched} | {} ms | {} ms |", median.as_millis(), runs[0].0.as_millis());
        slowest = slowest.max(median);
    }
    ensure!(slowest <= TARGET, "the slowest median is {slowest:?}, which is over {TARGET:?}");
    Ok(())
}
