//! Prints the answer to a query.

use std::fmt::Display;

use anyhow::Result;
use fishweir::query::{Answer, Value};
use serde::ser::{Serialize, Serializer};

use super::text::escape;
use super::{Column, Out, Table};

/// A longer answer is printed as several tables, so that it need not fit in memory.
const TABLE_ROWS: usize = 10_000;
const BAR_CELLS: usize = 40;
const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

pub(crate) fn json(answer: &Answer, out: &mut Out) -> Result<()> {
    answer.for_each_row(|row| out.json(&Object(answer.columns(), row)))
}

struct Object<'a>(&'a [String], &'a [Value<'a>]);

impl Serialize for Object<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let json = |value: &Value<'_>| match value {
            Value::Null => serde_json::Value::Null,
            Value::Integer(number) => (*number).into(),
            Value::Real(number) => (*number).into(),
            Value::Text(text) => text.as_ref().into(),
        };
        serializer.collect_map(self.0.iter().zip(self.1.iter().map(json)))
    }
}

pub(crate) fn csv(answer: &Answer, is_terminal: bool, out: &mut Out) -> Result<()> {
    let cell = |value: &Value<'_>| {
        let Value::Text(text) = value else { return value.to_string() };
        // A spreadsheet would run such text as a formula. After an apostrophe it stays text.
        let is_formula =
            text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
        format!(
            "{}{}",
            if is_formula { "'" } else { "" },
            if is_terminal { escape(text) } else { text.clone() }
        )
    };
    let mut writer = csv::Writer::from_writer(out.writer());
    let mut write = |row: &[Value<'_>]| {
        // Unwrapped, so that a closed pipe is recognised.
        writer.write_record(row.iter().map(cell)).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => anyhow::Error::from(error),
            other => anyhow::anyhow!("{other:?}"),
        })
    };
    write(&answer.columns().iter().map(|title| Value::Text(title.into())).collect::<Vec<_>>())?;
    answer.for_each_row(write)?;
    Ok(writer.flush()?)
}

/// A value as a table shows it, and as a number if it is one.
type Cell = (String, Option<f64>);

pub(crate) fn table(answer: &Answer, is_terminal: bool, out: &mut Out) -> Result<()> {
    let (mut rows, mut draws_bars) = (Vec::new(), is_terminal);
    answer.for_each_row(|row| {
        if rows.len() == TABLE_ROWS {
            draws_bars = false;
            out.table(&lay_out(answer.columns(), &std::mem::take(&mut rows), false))?;
        }
        rows.push(row.iter().map(|value| (shown(value), value.number())).collect());
        anyhow::Ok(())
    })?;
    out.table(&lay_out(answer.columns(), &rows, draws_bars))
}

/// Twelve digits hide the noise of adding up reals. JSON and CSV have them all.
fn shown(value: &Value<'_>) -> String {
    let rounded = |number: f64| format!("{number:.11e}").parse().map_or(Value::Real(number), Value::Real);
    if let Value::Real(number) = value { rounded(*number).to_string() } else { value.to_string() }
}

fn lay_out(titles: &[String], rows: &[Vec<Cell>], draws_bars: bool) -> Table {
    let is_numeric =
        |column: usize| rows.iter().all(|row| row[column].1.is_some() || row[column].0.is_empty());
    let align = |column| if is_numeric(column) { Column::Right("") } else { Column::Left("") };
    let mut table = Table::new(&(0..titles.len()).map(align).chain([Column::Left("")]).collect::<Vec<_>>());
    table.row(&titles.iter().map(|title| title as _).collect::<Vec<_>>());

    // Bars suit an amount for each of several things: two columns or more, of which the last is never negative.
    let amounts: Option<Vec<_>> =
        rows.iter().map(|row| row.last()?.1.filter(|amount| *amount >= 0.0)).collect();
    let amounts = amounts.filter(|_| draws_bars && titles.len() > 1 && rows.len() > 1).unwrap_or_default();
    let largest = amounts.iter().copied().fold(0.0, f64::max);
    for (index, row) in rows.iter().enumerate() {
        let bar = amounts.get(index).map(|amount| bar(amount / largest)).unwrap_or_default();
        table.row(&row.iter().map(|(text, _)| text as &dyn Display).chain([&bar as _]).collect::<Vec<_>>());
    }
    table
}

fn bar(share: f64) -> String {
    let eighths = (share * (BAR_CELLS * 8) as f64).ceil() as usize;
    "█".repeat(eighths / 8) + EIGHTHS[eighths % 8]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(amounts: [f64; 2]) -> String {
        let row =
            |(name, amount): (&str, f64)| vec![(name.to_owned(), None), (amount.to_string(), Some(amount))];
        let rows: Vec<_> = ["a", "b"].into_iter().zip(amounts).map(row).collect();
        let mut out = Vec::new();
        lay_out(&["host".to_owned(), "n".to_owned()], &rows, true).write(&mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn bars_are_in_proportion_and_only_for_amounts() {
        assert_eq!(printed([80.0, 3.0]), format!("host   n\na     80  {}\nb      3  █▌\n", "█".repeat(40)));
        assert_eq!(printed([0.0, 0.0]), "host  n\na     0\nb     0\n");
        assert_eq!(printed([5.0, -1.0]), "host   n\na      5\nb     -1\n");
    }
}
