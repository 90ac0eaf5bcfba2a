//! Tables: fitted to a terminal, and one row a line anywhere else.

use std::fmt::Display;

use comfy_table::{Attribute, Cell, Color, ColumnConstraint, ContentArrangement, Width, presets};
use serde::Serialize;

use super::{JsonArray, STDOUT_IS_TERMINAL, columns, print, text};
use crate::{
    cli::Form,
    failure::{Exit, Result},
};

const GAP: u16 = 2;
/// A column up to this wide is never wrapped.
const NARROW: u16 = 12;

pub fn cell(content: impl Display) -> Cell {
    Cell::new(text::clean(&content.to_string()))
}

pub fn optional(content: Option<impl Display>) -> Cell {
    content.map_or_else(|| Cell::new("-"), cell)
}

pub fn state(word: &str) -> Cell {
    match word {
        "succeeded" | "ready" => cell(word).fg(Color::DarkGreen),
        "running" => cell(word).fg(Color::DarkCyan),
        "failed" | "lost" | "quarantined" => cell(word).fg(Color::DarkRed),
        "held" | "paused" | "canceled" | "unreachable" | "draining" | "drained" => cell(word).fg(Color::DarkYellow),
        _ => cell(word),
    }
}

/// Laid out a page at a time. Columns only grow, so that later pages line up with the first.
pub struct Table {
    header: Vec<String>,
    widths: Vec<u16>,
}

impl Table {
    pub fn new(header: &'static [&'static str]) -> Self {
        Self::titled(header.iter().copied().map(str::to_owned).collect())
    }

    pub fn titled(header: Vec<String>) -> Self {
        Self { header, widths: Vec::new() }
    }

    pub fn page(&mut self, rows: impl IntoIterator<Item = Vec<Cell>>) -> String {
        let colored = *STDOUT_IS_TERMINAL
            && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
            && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
        self.lay_out(rows, columns(std::io::stdout()), colored)
    }

    fn lay_out(&mut self, rows: impl IntoIterator<Item = Vec<Cell>>, width: Option<u16>, colored: bool) -> String {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).force_no_tty().add_rows(rows);
        if table.is_empty() {
            return String::new();
        }
        if self.widths.is_empty() && !self.header.is_empty() {
            table.set_header(self.header.iter().map(|title| Cell::new(title).add_attribute(Attribute::Bold)));
        }
        if colored {
            table.enforce_styling().style_text_only();
        }
        let needed = table.column_max_content_widths();
        self.widths.resize(needed.len(), 0);
        self.widths.iter_mut().zip(needed).for_each(|(width, needed)| *width = needed.max(*width));
        let whole: usize = self.widths.iter().map(|width| usize::from(*width) + usize::from(GAP)).sum();
        let squeezed = width.filter(|width| whole > usize::from(*width));
        let least: usize = self.widths.iter().map(|width| usize::from(NARROW.min(*width) + GAP)).sum();
        if !self.header.is_empty() && width.is_some_and(|width| least > usize::from(width)) {
            return table.row_iter().map(|row| self.block(row, width, colored)).collect();
        }
        for (column, width) in table.column_iter_mut().zip(&self.widths) {
            column.set_padding((0, GAP));
            if squeezed.is_none() || *width <= NARROW {
                column.set_constraint(ColumnConstraint::Absolute(Width::Fixed(width.saturating_add(GAP))));
            }
        }
        if let Some(width) = squeezed {
            table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width);
        }
        table.trim_fmt() + "\n"
    }

    /// A row with each cell on a line of its own, for a terminal that is too narrow for the columns.
    fn block(&self, row: &comfy_table::Row, width: Option<u16>, colored: bool) -> String {
        let fields = self.header.iter().zip(row.cell_iter()).filter(|(_, value)| !value.content().is_empty());
        let fields = fields.map(|(title, value)| vec![Cell::new(title).add_attribute(Attribute::Bold), value.clone()]);
        Self::new(&[]).lay_out(fields, width, colored) + "\n"
    }
}

/// A name and a value on each line. Those without a value are left out.
pub fn print_fields<'a>(fields: impl IntoIterator<Item = (&'a str, Option<Cell>)>) -> Result<()> {
    print(Table::new(&[]).page(fields.into_iter().filter_map(|(name, value)| Some(vec![cell(name), value?]))))
}

pub trait Row: Serialize {
    const HEADER: &'static [&'static str];

    fn cells(&self) -> Vec<Cell>;
}

/// A list in the form that was asked for.
pub enum Listing {
    Json(JsonArray),
    Table(Table),
}

impl Listing {
    pub fn of<T: Row>(form: Form) -> Self {
        if form.json { Self::Json(JsonArray::default()) } else { Self::Table(Table::new(T::HEADER)) }
    }

    pub fn extend(&mut self, page: &[impl Row]) -> Result<()> {
        match self {
            Self::Json(array) => array.extend(page),
            Self::Table(table) => print(table.page(page.iter().map(Row::cells))),
        }
    }

    pub fn finish(self, when_empty: &str) -> Result {
        match self {
            Self::Json(array) => array.finish()?,
            Self::Table(table) if table.widths.is_empty() => super::say(when_empty),
            Self::Table(_) => {}
        }
        Ok(Exit::Success)
    }

    pub fn print<T: Row>(form: Form, entries: &[T], when_empty: &str) -> Result {
        let mut listing = Self::of::<T>(form);
        listing.extend(entries)?;
        listing.finish(when_empty)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_pages_line_up_with_the_first() {
        let mut table = Table::new(&["INDEX", "STATE"]);
        assert_eq!(table.lay_out([vec![cell(1), state("failed")]], None, false), "INDEX  STATE\n1      failed\n");
        assert_eq!(table.lay_out([vec![cell(2), state("pending")]], None, false), "2      pending\n");
    }

    #[test]
    fn a_long_cell_wraps_only_on_a_terminal() {
        let row = || [vec![state("succeeded"), cell("word ".repeat(30))]];
        assert_eq!(Table::new(&[]).lay_out(row(), None, false).lines().count(), 1);
        let fitted = Table::new(&[]).lay_out(row(), Some(40), false);
        assert!(fitted.starts_with("succeeded  word") && fitted.lines().all(|line| line.len() <= 40), "{fitted}");
    }
}
