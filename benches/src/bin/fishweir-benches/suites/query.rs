//! A top ten from `query`, beside the same from `cat`, `jq` and `sort`.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs::{self, File};

use anyhow::{Context, Result, ensure};
use fishweir_benches::lines::Style;
use serde::Deserialize;

use super::{Bench, Contender};
use crate::cases::one_file;
use crate::digest::each_line;
use crate::measure::Sample;
use crate::process::run_to_end;

const EVENTS: u64 = 10_000_000;
const QUERY: &str = "$F query --json 'select client, count(*) as n from events group by client order by n desc, client limit 10'";
/// `head` would break the pipe, which counts as a failure.
const PIPELINE: &str = "export LC_ALL=C; $F cat --format json | jq -r .fields.client | sort -T . | uniq -c \
                        | sort -k1,1nr -k2 | sed -n 1,10p";

#[derive(Debug, Deserialize, PartialEq)]
struct Row {
    client: String,
    #[serde(default)]
    n: u64,
}

fn top_ten(log: File) -> Result<Vec<Row>> {
    let mut counts = HashMap::<String, u64>::new();
    each_line(log, |line| {
        *counts.entry(serde_json::from_slice::<Row>(line)?.client).or_default() += 1;
        Ok(())
    })?;
    let mut rows: Vec<_> = counts.into_iter().map(|(client, n)| (Reverse(n), client)).collect();
    rows.sort();
    Ok(rows.into_iter().take(10).map(|(Reverse(n), client)| Row { client, n }).collect())
}

fn row_of_uniq(line: &str) -> Result<Row> {
    let (n, client) = line.trim().split_once(' ').context("a line has no count")?;
    Ok(Row { client: client.to_owned(), n: n.parse()? })
}

pub(super) fn run(bench: &Bench<'_>) -> Result<()> {
    let logs = one_file(Style::Json, EVENTS).scaled(bench.scale).write(&bench.folder.join("logs"))?;
    let expected = top_ten(File::open(&logs.first_file)?)?;
    fs::write(bench.folder.join("config"), "[[source]]\npaths = ['logs/*']\nparser = 'json'\n")?;
    run_to_end(&bench.shell("$F ingest --config config && rm -r logs"))?;
    let measure = |line: &str, read_row: fn(&str) -> Result<Row>| {
        let sample = Sample::new(run_to_end(&bench.shell(&format!("{line} >answer")))?);
        let answer = fs::read_to_string(bench.folder.join("answer"))?;
        let rows = answer.lines().map(read_row).collect::<Result<Vec<_>>>()?;
        ensure!(rows == expected, "it gave {rows:?}, for {expected:?}");
        Ok(sample)
    };
    let contenders: [Contender<'_>; 2] = [
        ("fishweir", &|| measure(QUERY, |line| Ok(serde_json::from_str(line)?))),
        ("cat, jq, sort and uniq", &|| measure(PIPELINE, row_of_uniq)),
    ];
    bench.compare("query", logs.digest.events, &contenders)
}
