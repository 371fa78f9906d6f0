use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use anyhow::{Result, anyhow};
use fishweir::conditions::Condition;
use fishweir::files::{FilePlan, PlannedAction};
use fishweir::{Rule, RuleSet, Source};
use fishweir_config::{Config, ConsoleAddress, DestinationConfig, RouteConfig, SourceConfig};
use serde::Serialize;

use super::probe;
use crate::args::PipelineArgs;
use crate::exit::Exit;
use crate::output::Column::Left;
use crate::output::text::count;
use crate::output::{Out, Table, Verbosity, say};
use crate::service::Settings;
use crate::writable;

const EXAMPLES: &str = "\
It takes what `run` takes, and reads the secrets and certificates that those name. It changes nothing, uses no
network, and works while a pipeline runs. With --quiet it does not look at the logs.

Exit status: 0 if all is well, 1 if something cannot be read or written, 2 if the config or a flag is bad.

Examples:
  fishweir check --config fishweir.toml
  fishweir check /var/log --exclude '*.gz'
  fishweir check --quiet --config fishweir.toml && systemctl reload fishweir";

/// Check a config, and show its rules, its routes and which files a run would read
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Check {
    /// As for `run`
    #[arg(long, value_name = "ADDR")]
    console: Option<ConsoleAddress>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pipeline: PipelineArgs,
}

#[derive(Serialize)]
struct Row {
    action: &'static str,
    source: Option<String>,
    file: String,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
}

const FAIL: &str = "fail";

impl Check {
    pub(super) fn run(self) -> Result<Exit> {
        let Settings { config, state_dir, .. } = Settings::load(&self.pipeline, self.console)?;
        let mut builder = config.builder(&state_dir)?;
        builder.validate()?;
        let outputs: Vec<_> = config.destinations.iter().filter_map(DestinationConfig::file_path).collect();
        let mut is_writable = true;
        for path in outputs.iter().chain([&state_dir]) {
            if let Err(error) = writable::check(path) {
                say(format_args!("fishweir: {}: {error:#}", path.display()));
                is_writable = false;
            }
        }
        if self.pipeline.verbosity() == Verbosity::Quiet {
            return Ok(Exit::done_if(is_writable));
        }

        let rows = config.files().map(|files| plan(files, &state_dir, &config.destinations)).transpose();
        let mut rows = rows.inspect_err(|_| say("The config is valid"))?.unwrap_or_default();
        for journal in config.sources.iter().filter_map(SourceConfig::journal) {
            rows.extend(journal.unreadable().into_iter().map(|(path, detail)| {
                let (source, file) = (Some(journal.name().to_owned()), path.to_string_lossy().into_owned());
                Row { action: FAIL, source, file, detail, note: None }
            }));
        }
        Out::print_unless_closed(|out| self.print(out, &rows))?;
        say_notes(&rows);
        let [read, wait, skip, fail] = ["read", "wait", "skip", FAIL]
            .map(|action| rows.iter().filter(|row| row.action == action).count());
        let files = format!(
            ": {} to read, {wait} to wait for, {skip} to skip, {fail} that cannot be read",
            count(read as u64, "file")
        );
        say(format_args!("The config is valid{}", if rows.is_empty() { "" } else { &files }));
        let is_stored = config.destinations.is_empty() || config.destinations.iter().any(|it| it.is_store());
        let sinks: Vec<_> =
            is_stored.then_some("the store").into_iter().chain(builder.sink_names()).collect();
        say(format_args!("Events go to {}; state is in {}", sinks.join(", "), state_dir.display()));
        say_rules(&config.rules)?;
        say_routes(&config, builder.sink_names());
        Ok(Exit::done_if(is_writable && fail == 0))
    }

    fn print(&self, out: &mut Out, rows: &[Row]) -> Result<()> {
        if self.json || rows.is_empty() {
            return rows.iter().try_for_each(|row| out.json(row));
        }
        let mut table = Table::new(&[Left("ACTION"), Left("SOURCE"), Left("FILE"), Left("DETAIL")]);
        for Row { action, source, file, detail, .. } in rows {
            table.row(&[action, &source.as_deref().unwrap_or("-"), file, detail]);
        }
        out.table(&table)
    }
}

/// `the events of web where status = 200`
fn selection(sources: &[String], condition: Option<&Condition>) -> String {
    let of = if sources.is_empty() { String::new() } else { format!(" of {}", sources.join(", ")) };
    match condition {
        None if sources.is_empty() => "every event".to_owned(),
        None => format!("the events{of}"),
        Some(condition) => {
            let lines: Vec<_> = condition.to_string().lines().map(|line| line.trim().to_owned()).collect();
            format!("the events{of} where {}", lines.join(" ").trim())
        }
    }
}

fn say_rules(rules: &[Rule]) -> Result<()> {
    for ((number, rule), identity) in (1..).zip(rules).zip(RuleSet::new(rules)?.identities()) {
        let name = rule.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        let events = selection(&rule.sources, rule.condition.as_ref());
        say(format_args!("Rule {number}{name}, on {events}: {}", identity.actions.join(", ")));
    }
    Ok(())
}

/// `sink_names` has a name for each destination but the store.
fn say_routes<'a>(config: &Config, mut sink_names: impl Iterator<Item = &'a str>) {
    if config.destinations.iter().all(|it| it.route == RouteConfig::default()) {
        return;
    }
    for destination in &config.destinations {
        let name = if destination.is_store() { "the store" } else { sink_names.next().unwrap_or_default() };
        let events = match &destination.route {
            RouteConfig { otherwise: true, .. } => "the events that no `where` or `sources` takes".to_owned(),
            route => selection(&route.sources, route.condition.as_ref()),
        };
        say(format_args!("Route: {name} gets {events}"));
    }
    let mut names: Vec<_> =
        config.unrouted_sources().map(|it| it.name().unwrap_or("a source with no name")).collect();
    names.dedup();
    if !names.is_empty() {
        say(format_args!(
            "fishweir: warning: events of {} may go nowhere, and would be counted as unrouted; \
             a destination with `otherwise = true` would take them",
            names.join(", ")
        ));
    }
}

/// Prints each note once, however many files have it.
fn say_notes(rows: &[Row]) {
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        if let Some(note) = &row.note {
            files.entry(note).or_default().push(&row.file);
        }
    }
    for (note, files) in files {
        let others = match files.len() as u64 - 1 {
            0 => String::new(),
            others => format!(" and {} (--json names them)", count(others, "other file")),
        };
        say(format_args!("fishweir: note: {}{others}: {note}", files[0].escape_debug()));
    }
}

fn plan(files: fishweir::Files, state_dir: &Path, destinations: &[DestinationConfig]) -> Result<Vec<Row>> {
    let mut start = probe::start(state_dir, files.name())?;
    start.own_paths.extend(destinations.iter().filter_map(DestinationConfig::file_path));
    start.own_files.extend(destinations.iter().filter_map(DestinationConfig::own_files));
    Ok(files.plan(start).map_err(|fault| anyhow!("{fault}"))?.into_iter().map(row).collect())
}

fn row(FilePlan { path, source, action, note, .. }: FilePlan) -> Row {
    // A scan does not open a file that has not changed, so it would miss a revoked permission.
    let is_followed = source.is_some() && matches!(action, PlannedAction::Read(_) | PlannedAction::Wait(_));
    let open_error = is_followed.then(|| File::open(&path).err()).flatten();
    let (action, detail) = match open_error.map_or(action, |error| PlannedAction::Fail(error.to_string())) {
        PlannedAction::Read(0) => ("read", "from its start".to_owned()),
        PlannedAction::Read(offset) => ("read", format!("from byte {offset}")),
        PlannedAction::Wait(why) => ("wait", why),
        PlannedAction::Skip(why) => ("skip", why),
        PlannedAction::Fail(why) => (FAIL, why),
    };
    Row { action, source, file: path.to_string_lossy().into_owned(), detail, note }
}
