use std::io;

use anyhow::Result;
use fishweir::event::Value;
use fishweir::{Event, Format, InputPreview, NoticeKind, Outcome, PreviewedEvent};
use fishweir_config::{Config, SourceConfig};
use serde_json::json;

use crate::args::PipelineArgs;
use crate::exit::{Exit, usage};
use crate::output::Column::Left;
use crate::output::text::{count, escape_json};
use crate::output::{Out, Table, Verbosity, say, summary};

const EXAMPLES: &str = "\
It takes what `ingest` takes, and reads files from their start, whatever has been read before. It changes no state,
writes to no destination, and works while a pipeline runs. It never listens for senders or reads a queue or a cloud
service: use --as to give such a source sample lines.

Examples:
  fishweir preview --config fishweir.toml
  fishweir preview access.log --parser combined -n 3 --json
  head sample.log | fishweir preview --config fishweir.toml --as firewall";

/// Show the first events of each source as they would be delivered, and where each would go
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Preview {
    /// How many events of each source, up to 10000
    #[arg(short = 'n', long, value_name = "N", default_value_t = 5)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=10_000))]
    events: u16,
    /// Read sample lines from standard input as the source of this name, and read no other
    #[arg(long = "as", value_name = "NAME")]
    sample_of: Option<String>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pipeline: PipelineArgs,
}

impl Preview {
    pub(super) fn run(self) -> Result<Exit> {
        let (mut config, state_dir) = self.pipeline.clone().load()?;
        config.sources.iter_mut().for_each(SourceConfig::read_from_start);
        let (builder, limit) = (config.builder(state_dir)?, usize::from(self.events));
        let inputs = match &self.sample_of {
            Some(name) => {
                let Some(source) = config.source_of(name) else {
                    let names = builder.input_names().collect::<Vec<_>>().join(", ");
                    return Err(usage(format!("--as: no source is called {name}; there are: {names}")));
                };
                // A source on several machines has an input for each.
                let inputs = source.inputs()?;
                let input = inputs.first().filter(|_| !inputs.contains(name)).unwrap_or(name);
                vec![builder.preview_sample(input, source.sample(name, io::stdin())?, limit)?]
            }
            None => builder.preview(limit)?,
        };
        Out::print_unless_closed(|out| {
            let mut events =
                inputs.iter().flat_map(|input| input.events.iter().map(move |it| (&input.name, it)));
            events.try_for_each(
                |(input, it)| if self.json { print_json(out, input, it) } else { print(out, input, it) },
            )
        })?;
        inputs.iter().for_each(|input| self.say_notes(input, &config));
        let mut notices = inputs.iter().flat_map(|input| &input.notices);
        Ok(Exit::done_if(notices.all(|notice| notice.kind < NoticeKind::Failed)))
    }

    fn say_notes(&self, input: &InputPreview, config: &Config) {
        let (verbosity, name) = (self.pipeline.verbosity(), &input.name);
        input.notices.iter().filter(|notice| verbosity.shows(notice.kind)).for_each(summary::notice);
        if verbosity == Verbosity::Quiet {
            return;
        }
        if input.is_skipped {
            let why = match config.source_of(name).is_some_and(SourceConfig::is_receiver) {
                true => "listening would take events from its senders",
                false => "reading its service could take messages from a queue, or from a running pipeline",
            };
            say(format_args!(
                "fishweir: note: {name}: not read, because {why}. To try it, pipe sample lines in and add --as {name}"
            ));
        } else if input.filtered > 0 {
            let dropped = count(input.filtered, "event");
            say(format_args!(
                "fishweir: note: {name}: not shown: {dropped} that the source's own `drop` removes"
            ));
        } else if input.events.is_empty() {
            say(format_args!(
                "fishweir: note: {name}: it has no events; `fishweir check` says why for each file"
            ));
        }
    }
}

/// Rules are numbered from 1, as `check` lists them.
fn rule_numbers(previewed: &PreviewedEvent) -> Vec<usize> {
    previewed.rules.iter().map(|index| index + 1).collect()
}

fn print(out: &mut Out, input: &str, previewed: &PreviewedEvent) -> Result<()> {
    let mut table = Table::new(&[Left(""), Left("")]);
    table.row(&[&"from", &input]);
    previewed.batch.events().for_each(|event| describe(&mut table, event));
    if !previewed.rules.is_empty() {
        let numbers: Vec<_> = rule_numbers(previewed).iter().map(ToString::to_string).collect();
        table.row(&[&"rules", &numbers.join(", ")]);
    }
    match &previewed.outcome {
        Outcome::Delivered(destinations) => {
            for it in destinations {
                table.row(&[&"goes to", it.target.as_ref().unwrap_or(&it.destination)]);
            }
        }
        Outcome::DroppedByRule(index) => table.row(&[&"dropped", &format_args!("by rule {}", index + 1)]),
        Outcome::Unrouted => table.row(&[&"unrouted", &"no destination takes it"]),
        _ => table.row(&[&"dropped"]),
    }
    out.table(&table)?;
    out.line("")
}

fn describe(table: &mut Table, event: Event<'_>) {
    let metadata = event.metadata();
    table.row(&[&"time", &event.time()]);
    let labels = [&metadata.host, &metadata.source, &metadata.sourcetype, &metadata.index];
    let labels = ["host", "source", "sourcetype", "index"].into_iter().zip(labels);
    table.row(&[
        &"labels",
        &labels.map(|(name, value)| format!("{name}={value:?}")).collect::<Vec<_>>().join(" "),
    ]);
    for (index, line) in event.text().split('\n').enumerate() {
        table.row(&[&if index == 0 { "message" } else { "" }, &line]);
    }
    let fixed = metadata.fields.iter().map(|(name, value)| (name.as_bytes(), Value::Text(value.as_bytes())));
    let is_hidden = |name: &[u8]| metadata.fields.iter().any(|(fixed, _)| fixed.as_bytes() == name);
    let field = |(name, value): (&[u8], Value<'_>)| match value {
        Value::Text(_) => format!("{}={:?}", String::from_utf8_lossy(name), value.text()),
        Value::Json(_) => format!("{}={}", String::from_utf8_lossy(name), value.text()),
    };
    let fields: Vec<_> =
        event.fields().filter(|(name, _)| !is_hidden(name)).chain(fixed).map(field).collect();
    let flags: Vec<_> = event.flags().names().collect();
    for (title, text) in [("fields", fields.join(" ")), ("flags", flags.join(", "))] {
        if !text.is_empty() {
            table.row(&[&title, &text]);
        }
    }
}

fn print_json(out: &mut Out, input: &str, previewed: &PreviewedEvent) -> Result<()> {
    let (outcome, destinations, dropped_by) = match &previewed.outcome {
        Outcome::Delivered(destinations) => ("delivered", &destinations[..], None),
        Outcome::DroppedByRule(index) => ("dropped", &[][..], Some(index + 1)),
        Outcome::Unrouted => ("unrouted", &[][..], None),
        _ => ("dropped", &[][..], None),
    };
    let destinations: Vec<_> =
        destinations.iter().map(|it| json!({ "name": it.destination, "target": it.target })).collect();
    let rest = json!({
        "from": input, "rules": rule_numbers(previewed), "outcome": outcome, "dropped_by": dropped_by,
        "destinations": destinations,
    });
    // The event's own object is extended as text, so that it keeps the order and the numbers that it is delivered with.
    let mut event = Vec::new();
    Format::Json.write(&previewed.batch, &mut Vec::new(), &mut event)?;
    let event = String::from_utf8_lossy(event.strip_suffix(b"}\n").unwrap_or(&event));
    out.line(escape_json(&format!("{event},{}", &rest.to_string()[1..])))
}
