//! Plain text that fits a terminal.

use crate::model::Joined;

pub const WIDTH: usize = 100;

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
