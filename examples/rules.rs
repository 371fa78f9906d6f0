//! Parses events, drops the noise, and keeps secrets out of the state folder and the output.

use std::error::Error;

use fishweir::event::{Parser, Redaction};
use fishweir::rules::SetValue;
use fishweir::{Metadata, Pipeline, Push, Rule, RuleSet, sink};

fn main() -> Result<(), Box<dyn Error>> {
    let rules = RuleSet::new(&[
        Rule {
            parse: Some(Parser::Json),
            remove: vec!["password".into()],
            redact: vec![Redaction::new("@email")],
            ..Rule::default()
        },
        Rule { condition: Some("path = '/health'".parse()?), drop: true, ..Rule::default() },
        Rule {
            condition: Some("status >= 500".parse()?),
            set: [("index".into(), SetValue::Template("errors".parse()?))].into(),
            ..Rule::default()
        },
    ])?;

    let state = tempfile::tempdir()?;
    let (source, pusher) = Push::new(Metadata::new("web1", "checkout", "app"));
    let print = sink::from_fn(|batch| {
        batch.events().for_each(|event| println!("{} {}", event.metadata().index, event.text()));
        Ok(())
    });
    let pipeline = Pipeline::builder(state.path()).source(source).rules(rules).sink(print).spawn()?;

    pusher.send(r#"{"path":"/health","status":200}"#)?;
    pusher.send(r#"{"path":"/login","status":200,"user":"ann@example.org","password":"hunter2"}"#)?;
    pusher.send(r#"{"path":"/pay","status":503}"#)?;

    let report = pipeline.shutdown()?;
    println!("{} events delivered, {} filtered", report.events, report.filtered);
    Ok(())
}
