use std::fmt::{self, Write as _};
use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::text::escape;

/// One very long cell overflows its column, so that it does not widen every row.
const MAX_WIDTH: usize = 100;

/// A column's title, and its alignment.
#[derive(Clone, Copy)]
pub(crate) enum Column {
    Left(&'static str),
    Right(&'static str),
}

/// Aligned columns. Control characters in cells are escaped.
pub(crate) struct Table {
    columns: Vec<(Column, usize)>,
    /// Each cell, followed by a tab, which no escaped cell holds.
    cells: String,
    scratch: String,
    rows: usize,
}

impl Table {
    /// A table whose heading is left out if no column has a title.
    pub(crate) fn new(columns: &[Column]) -> Self {
        let titles: Vec<_> =
            columns.iter().map(|(Column::Left(title) | Column::Right(title))| title).collect();
        let columns = columns.iter().map(|&column| (column, 0)).collect();
        let mut table = Self { columns, cells: String::new(), scratch: String::new(), rows: 0 };
        if titles.iter().any(|title| !title.is_empty()) {
            table.row(&titles.iter().map(|title| title as _).collect::<Vec<_>>());
        }
        Self { rows: 0, ..table }
    }

    /// Adds a row. Cells that it lacks are empty.
    pub(crate) fn row(&mut self, cells: &[&dyn fmt::Display]) {
        for (index, (_, width)) in self.columns.iter_mut().enumerate() {
            self.scratch.clear();
            let _ = write!(self.scratch, "{}", cells.get(index).copied().unwrap_or(&""));
            let cell = escape(&self.scratch);
            *width = width_of(&cell).min(MAX_WIDTH).max(*width);
            self.cells.extend([&cell, "\t"]);
        }
        self.rows += 1;
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows == 0
    }

    pub(super) fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let (mut cells, mut line) = (self.cells.split_terminator('\t').peekable(), String::new());
        let spaces = " ".repeat(MAX_WIDTH);
        while cells.peek().is_some() {
            line.clear();
            for ((column, width), cell) in self.columns.iter().zip(&mut cells) {
                let padding = &spaces[..width.saturating_sub(width_of(cell))];
                line.extend(match column {
                    Column::Left(_) => [cell, padding, "  "],
                    Column::Right(_) => [padding, cell, "  "],
                });
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

fn width_of(cell: &str) -> usize {
    if cell.is_ascii() { cell.len() } else { cell.width() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_whatever_the_cells_hold() {
        let mut table = Table::new(&[Column::Left("FILE"), Column::Right("SIZE"), Column::Left("ERROR")]);
        table.row(&[&"日本語.log", &7]);
        table.row(&[&"a\tb", &12345, &"gone"]);
        let mut out = Vec::new();
        table.write(&mut out).unwrap();
        let lines = ["FILE         SIZE  ERROR", "日本語.log      7", r"a\tb        12345  gone", ""];
        assert_eq!(String::from_utf8(out).unwrap(), lines.join("\n"));
    }
}
