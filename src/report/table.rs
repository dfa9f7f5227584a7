//! The one model of a table. The terminal, the page and a pull request's comment all show it.

use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, presets};
use serde::Serialize;

use super::layout::WIDTH;

/// In the terminal, a column of words that is no wider than this never wraps.
const WIDEST_UNWRAPPED: u16 = 24;

#[derive(Default, Serialize)]
pub struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
}

#[derive(Serialize)]
pub struct Column {
    pub name: String,
    pub is_words: bool,
}

#[derive(Default, Serialize)]
pub struct Row {
    /// Each cell's text, and its class in the page's style sheet.
    pub cells: Vec<(String, &'static str)>,
    pub class: &'static str,
    /// The strategy whose colour the page gives it.
    pub strategy: Option<String>,
}

/// Builds a table a column at a time, with a row for each item. A column is left out if all its
/// cells are empty or "-".
pub struct Builder<T> {
    items: Vec<T>,
    table: Table,
}

impl<T> Builder<T> {
    pub fn words(self, name: &str, text: impl Fn(&T) -> String) -> Self {
        self.column(name, true, |item| (text(item), ""))
    }

    pub fn figures(self, name: &str, text: impl Fn(&T) -> String) -> Self {
        self.column(name, false, |item| (text(item), ""))
    }

    pub fn column(
        mut self,
        name: &str,
        is_words: bool,
        cell: impl Fn(&T) -> (String, &'static str),
    ) -> Self {
        let cells = Vec::from_iter(self.items.iter().map(cell));
        if cells
            .iter()
            .any(|(text, _)| !text.is_empty() && text != "-")
        {
            let name = name.into();
            self.table.columns.push(Column { name, is_words });
            let rows = self.table.rows.iter_mut().zip(cells);
            rows.for_each(|(row, cell)| row.cells.push(cell));
        }
        self
    }

    /// Gives each row its class and its strategy.
    pub fn styled(mut self, style: impl Fn(&T) -> (&'static str, Option<String>)) -> Self {
        for (row, item) in self.table.rows.iter_mut().zip(&self.items) {
            (row.class, row.strategy) = style(item);
        }
        self
    }

    /// The table is empty if only the rows' names are left.
    pub fn build(self) -> Table {
        match self.table.columns.len() {
            0 | 1 => Table::default(),
            _ => self.table,
        }
    }
}

impl Table {
    pub fn of<T>(items: impl IntoIterator<Item = T>) -> Builder<T> {
        let items = Vec::from_iter(items);
        let mut table = Self::default();
        table.rows.resize_with(items.len(), Row::default);
        Builder { items, table }
    }

    /// For the terminal. A table that is too wide gets a header of two lines, and narrower gaps.
    pub fn text(&self) -> String {
        let mut table = comfy_table::Table::new();
        let names = self.columns.iter().map(|column| &column.name);
        table
            .load_style(presets::NOTHING)
            .set_width(WIDTH as u16)
            .set_content_arrangement(ContentArrangement::Dynamic)
            .set_header(names.clone())
            .add_rows(
                self.rows
                    .iter()
                    .map(|row| row.cells.iter().map(|(text, _)| text)),
            );
        let widths = table.column_max_content_widths();
        let least = widths.iter().map(|width| WIDEST_UNWRAPPED.min(*width) + 2);
        let is_tight = usize::from(least.sum::<u16>()) > WIDTH + 2;
        if is_tight {
            table.set_header(names.map(|name| match name.rfind([' ', '-']) {
                Some(gap) => format!("{}\n{}", name[..=gap].trim_end(), &name[gap + 1..]),
                None => format!("\n{name}"),
            }));
        }
        for (place, column) in table.column_iter_mut().enumerate() {
            column.set_padding((
                if place == 0 {
                    0
                } else {
                    2 - u16::from(is_tight)
                },
                0,
            ));
            if !self.columns[place].is_words {
                column.set_cell_alignment(CellAlignment::Right);
            }
            if widths[place] <= WIDEST_UNWRAPPED {
                column.set_constraint(ColumnConstraint::ContentWidth);
            }
        }
        if self.rows.is_empty() {
            String::new()
        } else {
            table.trim_fmt()
        }
    }
}
