//! Knowing a statement again in the text that a server shows of it.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::{Syntax, TokenKind, tokens};

/// The comment that ends a script's statement as it is sent. Two lines may differ only in their values.
pub fn tag(line: u32, text: &str) -> String {
    let hash = FxBuildHasher.hash_one(text) as u16;
    format!(" /* lockbench {line}.{hash:04x} */")
}

/// On one line, with no comments, and with `?` for each value or list of values.
pub fn without_values(text: &str, syntax: Syntax) -> String {
    let mut shape = String::new();
    for token in tokens(text, syntax) {
        let is_number = token
            .text
            .trim_start_matches('$')
            .starts_with(|first: char| first.is_ascii_digit());
        match token.kind {
            TokenKind::Text if token.text.starts_with("/*") => {}
            TokenKind::Blank if shape.ends_with(' ') => {}
            TokenKind::Blank => shape.push(' '),
            // MySQL reads double quotes as a string, unless told otherwise.
            TokenKind::QuotedName if syntax == Syntax::MySql && token.text.starts_with('"') => {
                push_value(&mut shape)
            }
            TokenKind::Word if is_number => push_value(&mut shape),
            TokenKind::Symbol if token.is("?") => push_value(&mut shape),
            TokenKind::Symbol if token.is(")") && shape.ends_with("(-?") => {
                shape.truncate(shape.len() - "(-?".len());
                push_value(&mut shape)
            }
            TokenKind::Word | TokenKind::QuotedName | TokenKind::Symbol => {
                shape.push_str(token.text)
            }
            _ => push_value(&mut shape),
        }
    }
    shape.trim().into()
}

/// A value joins the `$` of a placeholder, and the decimal or the list that it continues.
fn push_value(shape: &mut String) {
    let before = shape.strip_suffix('$').unwrap_or(shape);
    let mut links = ["?.", "?,", "?, ", "?,-", "?, -"].into_iter();
    let kept = links.find_map(|link| before.strip_suffix(link));
    shape.truncate(kept.unwrap_or(before).len());
    shape.push('?');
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
