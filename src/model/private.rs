//! The user's data inside text. A value is marked where it comes from the server, and the mark travels
//! with the text. The terminal then gets the value, and a saved file gets a placeholder.

use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::BuildHasher;

use regex::Captures;
use rustc_hash::FxBuildHasher;

use super::regex;

// Unicode keeps these for a program's own use. A mark is START, a kind, a hash, MIDDLE, the value, END.
const START: char = '\u{fdd0}';
const MIDDLE: char = '\u{fdd1}';
const END: char = '\u{fdd2}';

/// As a placeholder names it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DataKind {
    Text,
    Bytes,
    Number,
    Time,
}

/// Marks `shown` as the user's data. Marks of one `value` get one placeholder, however it is quoted or cut.
pub fn private(kind: DataKind, value: &str, shown: &str) -> String {
    let kind = format!("{kind:?}").to_lowercase();
    let hash = FxBuildHasher.hash_one(value);
    let shown = reveal(shown).replace([START, MIDDLE, END], "");
    format!("{START}{kind} {hash:x}{MIDDLE}{shown}{END}")
}

/// Marks a message that may quote the user's data anywhere.
pub fn private_message(message: &str) -> String {
    private(DataKind::Text, message, message)
}

/// `text` with its values, and without their marks.
pub fn reveal(text: &str) -> Cow<'_, str> {
    match text.contains(START) {
        true => regex!(&format!("{START}[a-z]* ?[0-9a-f]*{MIDDLE}?|{END}")).replace_all(text, ""),
        false => text.into(),
    }
}

/// `json` with a placeholder for each marked value. A mark whose end was cut off ends with its string.
pub fn withhold(json: &str) -> Cow<'_, str> {
    if !json.contains(START) {
        return json.into();
    }
    let value_pattern = regex!(&format!(
        r#"{START}([a-z]*) ?([0-9a-f]*)(?:[^"\\{END}]|\\.)*{END}?"#
    ));
    let mut numbers = HashMap::<String, HashMap<String, usize>>::new();
    value_pattern.replace_all(json, |mark: &Captures<'_>| {
        let of_kind = numbers.entry(mark[1].into()).or_default();
        let next = of_kind.len() + 1;
        let number = of_kind.entry(mark[2].into()).or_insert(next);
        format!("<{} {number}>", &mark[1])
    })
}

pub fn has_placeholder(text: &str) -> bool {
    regex!("<(text|bytes|number|time) [0-9]+>").is_match(text)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use serde_json::json;

    use super::*;

    #[test]
    fn one_value_has_one_placeholder_however_it_is_shown() {
        let [bare, quoted, other] = [("a@b", "a@b"), ("a@b", "'a@b'"), ("c", "c")]
            .map(|(value, shown)| private(DataKind::Text, value, shown));
        let text = format!(
            "{bare}, {other}, {quoted}, {}",
            private(DataKind::Number, "7", "7")
        );
        assert_eq!(reveal(&text), "a@b, c, 'a@b', 7");
        assert_eq!(withhold(&text), "<text 1>, <text 2>, <text 1>, <number 1>");
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_part_of_a_value_is_saved_wherever_its_text_is_cut(
            value in "[Z\"\\\\\n\u{fdd0}-\u{fdd2}]{0,12}",
            length in 0..50_usize,
        ) {
            let marked = private_message(&private_message(&value));
            let json = json!([format!("{marked:.length$}"), "next"]).to_string();
            let saved: Vec<String> = serde_json::from_str(&withhold(&json)).unwrap();
            prop_assert!(!saved[0].contains('Z') && saved[1] == "next");
        }
    }
}
