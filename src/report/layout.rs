//! Plain text that fits a terminal.

use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, Table, presets};

use crate::model::Joined;

pub const WIDTH: usize = 100;

/// The columns in `words` are left-aligned and wrap if they must; the others hold figures.
pub fn table(
    header: &[&str],
    words: &[usize],
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(header.to_vec())
        .add_rows(rows);
    table
        .set_width(WIDTH as u16)
        .set_content_arrangement(ContentArrangement::Dynamic);
    let tight = table
        .column_max_content_widths()
        .iter()
        .map(|width| usize::from(*width) + 2)
        .sum::<usize>()
        > WIDTH + 2;
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((if index == 0 { 0 } else { 2 - u16::from(tight) }, 0));
        if !words.contains(&index) {
            column
                .set_constraint(ColumnConstraint::ContentWidth)
                .set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

pub fn paragraph(text: &str) -> String {
    hanging("", text)
}

/// `text` after `lead`, with its later lines indented to match.
pub fn hanging(lead: &str, text: &str) -> String {
    let indent = " ".repeat(lead.chars().count());
    let options =
        textwrap::Options::new(WIDTH).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(
        text,
        options.initial_indent(lead).subsequent_indent(&indent),
    )
}

/// The parts that are not empty, with a blank line between them.
pub fn sections(parts: impl IntoIterator<Item = String>) -> String {
    parts
        .into_iter()
        .filter(|part| !part.is_empty())
        .joined("\n\n")
}

pub fn lines(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().joined("\n")
}
