//! A node of 110 pods under a steady load, with rotation and pod churn, left alone and killed.
//!
//! Both tools unwrap CRI records and write JSON lines with each event's path. fishweir also joins stack traces, and adds
//! the pod's fields. Neither has an API server.

mod node;

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::Bench;
use crate::data;
use crate::digest::each_line;
use crate::process::Daemon;
use crate::report::median;
use crate::tools::{self, Tool};
use node::{Node, UPKEEP_INTERVAL};

pub(crate) const NAME: &str = "kubernetes";
pub(crate) const HEADER: &str = "| Kills | Tool | Share of a core | Times fishweir's | Events | Lost, at most | Repeated, at most \
                                 | Peak RSS |\n|--:|---|--:|--:|--:|--:|--:|--:|";

const EVENTS_A_SECOND: f64 = 10_000.0;
const MEASURED: Duration = Duration::from_secs(30);
const KILLS: [u32; 2] = [0, 5];
/// How long a tool stays down, while the logs go on being written and rotated.
const DOWNTIME: Duration = Duration::from_millis(1500);
/// An output that has not grown for this long is complete.
const QUIET: Duration = Duration::from_secs(6);

#[derive(Default)]
struct Outcome {
    cpu_s: f64,
    peak_bytes: u64,
    events: usize,
    lost: usize,
    repeated: usize,
}

#[derive(Deserialize)]
struct JsonEvent {
    #[serde(alias = "log")]
    message: String,
    fields: Option<Fields>,
}

#[derive(Deserialize)]
struct Fields {
    #[serde(rename = "kubernetes.pod")]
    pod: String,
}

fn start(bench: &Bench<'_>, tool: Tool) -> Result<Daemon> {
    let folder = bench.trial_folder();
    let mut command =
        bench.shell("cd trial && exec $F run pods --preset kubernetes --to file:output --format json");
    if tool != Tool::Fishweir {
        let input = tools::fluent_bit_tail(&folder.join("pods"), &folder, tool == Tool::FluentBit);
        let input = input.replace("/pods/*\n  key message", "/pods/*/*/*.log");
        let rest = format!(
            "  multiline.parser cri\n  path_key source\n  refresh_interval 1\n\
             [OUTPUT]\n  name file\n  match *\n  path {}\n  file output\n  format plain\n",
            folder.display()
        );
        fs::write(folder.join("config"), [tools::FLUENT_BIT_SERVICE, &input, &rest].concat())?;
        command = Command::new(Tool::FluentBit.to_string());
        command.arg("-c").arg(folder.join("config"));
    }
    Daemon::start(&mut command, Stdio::null(), &folder.join("log"))
}

impl Outcome {
    /// Adds what `daemon` has used, and kills it.
    fn kill(&mut self, mut daemon: Daemon) -> Result<()> {
        daemon.check_alive()?;
        let usage = daemon.usage()?;
        (self.cpu_s, self.peak_bytes) = (self.cpu_s + usage.cpu_s, self.peak_bytes.max(usage.peak_bytes));
        Ok(())
    }

    fn count(&mut self, output: File, tool: Tool) -> Result<()> {
        let mut copies = vec![0_usize; self.events];
        each_line(output, |line| {
            let event = serde_json::from_slice::<JsonEvent>(line).ok();
            let mut words = event.iter().flat_map(|event| event.message.split(' '));
            let number = words.next().and_then(|word| word.strip_prefix("event=")?.parse::<usize>().ok());
            if let Some(count) = number.and_then(|number| copies.get_mut(number)) {
                *count += 1;
            }
            // A frame of a trace or a part of a line that came alone would not name its pod.
            let pod = event.as_ref().and_then(|event| Some(event.fields.as_ref()?.pod.as_str()));
            let is_whole = pod.is_some() && pod == words.next();
            ensure!(is_whole || tool != Tool::Fishweir, "an event is not whole, or has the wrong pod");
            Ok(())
        })?;
        self.lost = copies.iter().filter(|count| **count == 0).count();
        self.repeated = copies.iter().map(|count| count.saturating_sub(1)).sum();
        Ok(())
    }
}

fn measure(bench: &Bench<'_>, tool: Tool, kills: u32, length: Duration) -> Result<Outcome> {
    let (folder, mut outcome) = (bench.trial_folder(), Outcome::default());
    data::make_empty(&folder)?;
    let mut node = Node::new(folder.join("pods"))?;
    nix::unistd::sync();
    let mut daemon = Some(start(bench, tool)?);
    let (started, life) = (Instant::now(), length / (kills + 1));
    let (mut upkept, mut killed) = (started, 0);
    while started.elapsed() < length || daemon.is_none() {
        let elapsed = started.elapsed();
        while (node.events as f64) < elapsed.min(length).as_secs_f64() * EVENTS_A_SECOND {
            node.write_event()?;
        }
        if upkept.elapsed() >= UPKEEP_INTERVAL {
            node.upkeep()?;
            upkept = Instant::now();
        }
        if daemon.is_none() && elapsed >= life * killed + DOWNTIME.min(life / 2) {
            daemon = Some(start(bench, tool)?);
        } else if let Some(daemon) = daemon.take_if(|_| killed < kills && elapsed >= life * (killed + 1)) {
            outcome.kill(daemon)?;
            killed += 1;
        }
        sleep(Duration::from_millis(1));
    }
    let size = || fs::metadata(folder.join("output")).map_or(0, |it| it.len());
    let mut before = None;
    while before.replace(size()) != Some(size()) {
        sleep(QUIET);
    }
    daemon.into_iter().try_for_each(|daemon| outcome.kill(daemon))?;
    outcome.events = node.events;
    outcome.count(File::open(folder.join("output"))?, tool)?;
    let Outcome { lost, repeated, .. } = outcome;
    ensure!(tool != Tool::Fishweir || lost + repeated == 0, "it lost {lost} events, and repeated {repeated}");
    Ok(outcome)
}

pub(super) fn run(bench: &Bench<'_>) -> Result<()> {
    let length = MEASURED.mul_f64(bench.scale.max(0.2));
    let mut tools = vec![Tool::Fishweir];
    if bench.peers.contains(&Tool::FluentBit) {
        tools.extend([Tool::FluentBit, Tool::FluentBitPolling]);
    }
    for kills in KILLS {
        let mut outcomes: Vec<_> = tools.iter().map(|_| Vec::new()).collect();
        for _ in 0..bench.runs {
            for (tool, outcomes) in tools.iter().zip(&mut outcomes) {
                outcomes.push(measure(bench, *tool, kills, length).with_context(|| tool.to_string())?);
            }
        }
        for (tool, own) in tools.iter().zip(&outcomes) {
            let most = |value: fn(&Outcome) -> usize| own.iter().map(value).max().unwrap_or_default();
            let share =
                median(own.iter().map(|it| it.cpu_s / length.as_secs_f64())).unwrap_or_default() * 100.0;
            let ratio = median(own.iter().zip(&outcomes[0]).map(|(it, ours)| it.cpu_s / ours.cpu_s));
            let (events, lost, repeated) = (most(|it| it.events), most(|it| it.lost), most(|it| it.repeated));
            let (ratio, peak_mib) = (ratio.unwrap_or_default(), most(|it| (it.peak_bytes >> 20) as usize));
            println!(
                "| {kills} | {tool} | {share:.2}% | {ratio:.2} | {events} | {lost} | {repeated} | {peak_mib} MiB |"
            );
        }
    }
    Ok(())
}
