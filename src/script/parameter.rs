//! A place in a statement that takes a value: a variable, or a string with variables in it.

use super::lexer::name_length;
use super::{Names, Slot, Syntax, Token, TokenKind, Value, Variables, string_value};

#[derive(Debug, Clone, PartialEq)]
pub enum Parameter {
    /// `:name`
    Variable(Slot),
    /// `:'name'`
    AsText(Slot),
    /// `'user_:u'`: the text before each name, and after the last. A name that is no variable stays.
    Template(Vec<(String, Slot)>, String),
}

impl Parameter {
    /// None if the token is sent as it stands.
    pub fn of(token: Token<'_>, syntax: Syntax, names: &mut Names) -> Option<Self> {
        let name = token.text.trim_matches([':', '\'']);
        match token.kind {
            TokenKind::Variable => Some(Self::Variable(names.add(name))),
            TokenKind::QuotedVariable => Some(Self::AsText(names.add(name))),
            TokenKind::Text if token.text.contains(':') => {
                Self::template(&string_value(token.text, syntax)?, names)
            }
            _ => None,
        }
    }

    fn template(text: &str, names: &mut Names) -> Option<Self> {
        let (mut parts, mut taken) = (Vec::new(), 0);
        for (colon, _) in text.match_indices(':') {
            let (before, after) = (&text[..colon], &text[colon + 1..]);
            let name = &after[..name_length(after.as_bytes())];
            if name.is_empty() || before.ends_with(':') {
                continue;
            }
            let slot = match before.ends_with(char::is_alphanumeric) {
                true => names.add_doubtful(name),
                false => names.add(name),
            };
            parts.push((text[taken..colon].to_owned(), slot));
            taken = colon + 1 + name.len();
        }
        (!parts.is_empty()).then(|| Self::Template(parts, text[taken..].into()))
    }

    /// Each of its variables, and whether that must be set.
    pub fn variables(&self) -> Vec<(Slot, bool)> {
        match self {
            Self::Variable(slot) | Self::AsText(slot) => vec![(*slot, true)],
            Self::Template(parts, _) => parts.iter().map(|(_, slot)| (*slot, false)).collect(),
        }
    }

    pub fn value(&self, variables: &Variables, names: &Names) -> Result<Value, String> {
        let get = |slot: &Slot| variables.get(*slot).ok_or_else(|| names.unset(*slot));
        let as_text = |value: &Value| match value {
            Value::Null | Value::Text(_) | Value::Bytes(_) => value.clone(),
            _ => Value::Text(value.to_string().into()),
        };
        let (parts, end) = match self {
            Self::Variable(slot) => return get(slot).map(Value::as_sent),
            Self::AsText(slot) => return get(slot).map(as_text),
            Self::Template(parts, end) => (parts, end),
        };
        let mut text = String::new();
        for (before, slot) in parts {
            text += before;
            match variables.get(*slot) {
                Some(whole) if parts.len() == 1 && before.is_empty() && end.is_empty() => {
                    return Ok(as_text(whole));
                }
                Some(Value::Null) => {}
                // As PostgreSQL spells it, and so pgbench.
                Some(Value::Bool(truth)) => text.push(if *truth { 't' } else { 'f' }),
                Some(value) => text += &value.to_string(),
                None => text.extend([":", names.name(*slot)]),
            }
        }
        Ok(Value::Text((text + end).into()))
    }
}
