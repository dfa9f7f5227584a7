//! Splits SQL into tokens, as far as is needed to find its ends, its variables and its tables.

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Syntax {
    #[default]
    Postgres,
    MySql,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TokenKind {
    /// White space, or a comment that the server ignores.
    Blank,
    /// A keyword, a name or a number.
    Word,
    QuotedName,
    /// A string, or a comment that MySQL reads.
    Text,
    /// `:name`
    Variable,
    /// `:'name'`
    QuotedVariable,
    /// From a backslash to the end of its line, or `\;`.
    Meta,
    Symbol,
    /// A string or comment that never ends.
    Unclosed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Token<'a> {
    pub kind: TokenKind,
    pub text: &'a str,
}

impl Token<'_> {
    pub fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    pub fn is_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(word))
    }

    /// Where it stands in the `text` that it was cut from.
    pub fn start_in(&self, text: &str) -> usize {
        self.text.as_ptr().addr() - text.as_ptr().addr()
    }

    /// Without its quotes, and in lower case; none if it is no name.
    pub fn name(&self) -> Option<String> {
        let is_name = matches!(self.kind, TokenKind::Word | TokenKind::QuotedName);
        is_name.then(|| self.text.trim_matches(['"', '`']).to_lowercase())
    }
}

/// What a string literal means; none if `literal` is no string.
pub fn string_value(literal: &str, syntax: Syntax) -> Option<String> {
    if let Some((tag, _)) = literal
        .strip_prefix('$')
        .and_then(|rest| rest.split_once('$'))
    {
        let quote = tag.len() + 2;
        return literal.get(quote..literal.len() - quote).map(String::from);
    }
    let is_mysql = syntax == Syntax::MySql;
    let has_escapes = is_mysql || literal.starts_with(['e', 'E']);
    let literal = literal.trim_start_matches(['e', 'E']);
    let quote = literal
        .chars()
        .next()
        .filter(|first| "'\"".contains(*first))?;
    let mut rest = literal[1..].strip_suffix(quote)?;
    let mut value = String::new();
    while let Some(character) = rest.chars().next() {
        rest = &rest[character.len_utf8()..];
        if character != quote && (character != '\\' || !has_escapes) {
            value.push(character);
            continue;
        }
        let escaped = rest.chars().next()?;
        // PostgreSQL's \101, \x41 and \u0041.
        let (start, most, radix) = match escaped {
            _ if is_mysql => (0, 0, 8),
            'x' => (1, 2, 16),
            'u' => (1, 4, 16),
            'U' => (1, 8, 16),
            _ => (0, 3, 8),
        };
        let digits = rest[start..]
            .chars()
            .take(most)
            .take_while(|digit| digit.is_digit(radix));
        let end = start + digits.count();
        if let Ok(code) = u32::from_str_radix(&rest[start..end], radix) {
            value.push(char::from_u32(code)?);
            rest = &rest[end..];
            continue;
        }
        rest = &rest[escaped.len_utf8()..];
        value.extend((is_mysql && "%_".contains(escaped)).then_some('\\'));
        value.push(match escaped {
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'b' => '\u{8}',
            'f' if !is_mysql => '\u{c}',
            '0' => '\0',
            'Z' if is_mysql => '\u{1a}',
            other => other,
        });
    }
    Some(value)
}

/// Together they make up all of `text`.
pub fn tokens(text: &str, syntax: Syntax) -> impl Iterator<Item = Token<'_>> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let (before, rest) = text.as_bytes().split_at(start);
        let (kind, length) = scan(rest, before.last().copied(), syntax)?;
        let (kind, length) = length.map_or((TokenKind::Unclosed, rest.len()), |it| (kind, it));
        start += length;
        let text = &text[start - length..start];
        Some(Token { kind, text })
    })
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

/// The length of the variable's name at the start of `bytes`, or 0.
pub(super) fn name_length(bytes: &[u8]) -> usize {
    match bytes.first() {
        Some(b'0'..=b'9') => 0,
        _ => run(bytes, is_in_name),
    }
}

fn run(bytes: &[u8], belongs: impl Fn(u8) -> bool) -> usize {
    bytes.iter().take_while(|byte| belongs(**byte)).count()
}

/// The next token's kind and, if it ends, its length.
fn scan(rest: &[u8], previous: Option<u8>, syntax: Syntax) -> Option<(TokenKind, Option<usize>)> {
    use TokenKind::*;
    let is_mysql = syntax == Syntax::MySql;
    let line = || Some(run(rest, |byte| byte != b'\n'));
    // As in the slice `a[1:n]`, or the label `again:LOOP`.
    let follows_value = previous.is_some_and(|byte| is_in_name(byte) || byte == b']');
    Some(match rest {
        [] => return None,
        [first, ..] if first.is_ascii_whitespace() => {
            (Blank, Some(run(rest, |byte| byte.is_ascii_whitespace())))
        }
        [b'-', b'-', more @ ..]
            if !is_mysql || more.first().is_none_or(u8::is_ascii_whitespace) =>
        {
            (Blank, line())
        }
        [b'#', ..] if is_mysql => (Blank, line()),
        [b'/', b'*', b'!' | b'+', ..] | [b'/', b'*', b'M', b'!', ..] => {
            (Text, comment(rest, !is_mysql))
        }
        [b'/', b'*', ..] => (Blank, comment(rest, !is_mysql)),
        [b'\'', ..] => (Text, quoted(rest, is_mysql)),
        [b'"', ..] if is_mysql => (Text, quoted(rest, true)),
        [b'"', ..] => (QuotedName, quoted(rest, false)),
        [b'`', ..] if is_mysql => (QuotedName, quoted(rest, false)),
        [b'e' | b'E', b'\'', ..] if !is_mysql => (Text, quoted(&rest[1..], true).map(|it| it + 1)),
        [b'$', tag @ ..] if !is_mysql && tag.get(name_length(tag)) == Some(&b'$') => {
            let (quote, body) = rest.split_at(name_length(tag) + 2);
            let end = body.windows(quote.len()).position(|part| part == quote);
            (Text, end.map(|end| end + 2 * quote.len()))
        }
        [b':', b':' | b'=', ..] => (Symbol, Some(2)),
        [b':', b'\'', name @ ..]
            if name_length(name) > 0 && name.get(name_length(name)) == Some(&b'\'') =>
        {
            (QuotedVariable, Some(name_length(name) + 3))
        }
        [b':', name @ ..] if name_length(name) > 0 && !follows_value => {
            (Variable, Some(name_length(name) + 1))
        }
        [b'\\', b';', ..] => (Meta, Some(2)),
        [b'\\', ..] => {
            let mut pairs = rest.windows(2);
            let end = pairs.position(|pair| pair[1] == b'\n' && pair[0] != b'\\');
            (Meta, Some(end.map_or(rest.len(), |end| end + 1)))
        }
        [first, ..] if is_in_name(*first) => (
            Word,
            Some(run(rest, |byte| is_in_name(byte) || byte == b'$')),
        ),
        _ => (Symbol, Some(1)),
    })
}

fn quoted(bytes: &[u8], has_escapes: bool) -> Option<usize> {
    let quote = bytes[0];
    let mut place = 1;
    loop {
        place += match *bytes.get(place)? {
            b'\\' if has_escapes => 2,
            byte if byte != quote => 1,
            _ if bytes.get(place + 1) == Some(&quote) => 2,
            _ => return Some(place + 1),
        };
    }
}

fn comment(bytes: &[u8], nests: bool) -> Option<usize> {
    let (mut place, mut depth) = (2, 1);
    while depth > 0 {
        (place, depth) = match bytes.get(place..place + 2)? {
            b"*/" => (place + 2, depth - 1),
            b"/*" if nests => (place + 2, depth + 1),
            _ => (place + 1, depth),
        };
    }
    Some(place)
}
