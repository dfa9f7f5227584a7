//! Knowing a statement again in the text that a server shows of it.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use regex::Regex;
use rustc_hash::FxBuildHasher;

use super::{Syntax, TokenKind, tokens};

/// The comment that ends a script's statement as it is sent. Two lines may differ only in their values.
pub fn tag(line: u32, text: &str) -> String {
    let hash = FxBuildHasher.hash_one(text) as u16;
    format!(" /* lockbench {line}.{hash:04x} */")
}

/// On one line, with no comments, and with `?` for each value or list of values.
pub fn without_values(text: &str, syntax: Syntax) -> String {
    static VALUES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\$\?|\(-\?\)|\?\.\?|\?(?:, ?-?\?)+").expect("the pattern is fixed")
    });
    let mut shape = String::new();
    for token in tokens(text, syntax) {
        let is_number = token
            .text
            .trim_start_matches('$')
            .starts_with(|it: char| it.is_ascii_digit());
        match token.kind {
            TokenKind::Text if token.text.starts_with("/*") => {}
            TokenKind::Blank if shape.ends_with(' ') => {}
            TokenKind::Blank => shape.push(' '),
            // MySQL reads double quotes as a string, unless told otherwise.
            TokenKind::QuotedName if syntax == Syntax::MySql && token.text.starts_with('"') => {
                shape.push('?')
            }
            TokenKind::Word if is_number => shape.push('?'),
            TokenKind::Word | TokenKind::QuotedName | TokenKind::Symbol => {
                shape.push_str(token.text)
            }
            _ => shape.push('?'),
        }
    }
    let once = VALUES.replace_all(shape.trim(), "?");
    VALUES.replace_all(&once, "?").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_value_is_left() {
        let cases = [
            (
                "SELECT  a1 FROM t\n WHERE b = 'it''s' AND c IN (1, 2.5, -3) -- 7",
                Syntax::Postgres,
                "SELECT a1 FROM t WHERE b = ? AND c IN (?)",
            ),
            (
                "SELECT $$secret$$, \"Name\" FROM t WHERE id = $1 /* key 9 */",
                Syntax::Postgres,
                "SELECT ?, \"Name\" FROM t WHERE id = ?",
            ),
            (
                "UPDATE `t` SET a = \"secret\", b = 0x1F WHERE c = 'cut sho",
                Syntax::MySql,
                "UPDATE `t` SET a = ?, b = ? WHERE c = ?",
            ),
            (
                "SELECT /*+ MAX_EXECUTION_TIME(9) */ a FROM t WHERE id = :key1",
                Syntax::MySql,
                "SELECT a FROM t WHERE id = ?",
            ),
        ];
        for (text, syntax, shape) in cases {
            assert_eq!(without_values(text, syntax), shape);
        }
    }
}
