//! Texts with placeholders, such as `/buy/{key}?n={amount}`. Each value is encoded for where it lands.

use std::borrow::Cow;
use std::fmt::Write;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::model::{Item, Key, Operation, regex};
use crate::script::{Slot, Value, Variables};
use crate::workload::{Keys, Workload, suggestion};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');
const NAMES: [&str; 9] = [
    "key",
    "key2",
    "keys",
    "amount",
    "amount2",
    "amounts",
    "id",
    "operation",
    "port",
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Encoding {
    /// For a URL or a form, and for a header of `http`.
    Percent,
    /// For a header of a request, which gets each value as it is.
    Verbatim,
    Json,
    Xml,
}

impl Encoding {
    /// Encodes a value that stands within quotes, where the format has those.
    pub fn within_text(self) -> fn(&str) -> String {
        match self {
            Self::Percent => |value| utf8_percent_encode(value, RESERVED).to_string(),
            Self::Verbatim => str::to_owned,
            Self::Xml => |value| minijinja::HtmlEscape(value).to_string(),
            Self::Json => |value| {
                let string = serde_json::Value::from(value).to_string();
                string[1..string.len() - 1].into()
            },
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Placeholder {
    /// By its place in the operation, from 0.
    Key(usize),
    /// All the keys, with commas between them.
    Keys,
    /// That of the key at this place.
    Amount(usize),
    Amounts,
    Id,
    Operation,
    Port,
    Variable(Slot),
}

/// Gives the variable that a placeholder stands for, where there are variables.
pub type Lookup<'a> = Option<&'a dyn Fn(&str) -> Option<Slot>>;

struct Part {
    text_before: String,
    placeholder: Placeholder,
    /// Whether it stands within a JSON string.
    is_quoted: bool,
}

pub struct Template {
    parts: Vec<Part>,
    end: String,
    pub encoding: Encoding,
}

/// What the placeholders of one request stand for.
pub struct Values<'a> {
    pub workload: &'a Workload,
    pub operation: &'a Operation,
    pub variables: &'a Variables,
    pub first_id: u64,
    pub port: u16,
}

/// A key as the service knows it: its text in the trace, or else its number in its table.
pub fn key_text(keys: &Keys, number: Key) -> Cow<'_, str> {
    let trace = keys.trace.as_ref();
    trace.map_or_else(|| number.to_string().into(), |trace| trace.text(number))
}

impl Placeholder {
    fn named(name: &str) -> Result<Self, String> {
        let unknown = || {
            format!(
                "unknown placeholder {{{name}}}; {}",
                suggestion(name, NAMES)
            )
        };
        let word = name.trim_end_matches(|last: char| last.is_ascii_digit());
        let number = Some(&name[word.len()..]).filter(|digits| !digits.is_empty());
        Ok(match (word, number.map_or(Ok(1), str::parse::<usize>)) {
            ("key", Ok(number @ 1..)) => Self::Key(number - 1),
            ("amount", Ok(number @ 1..)) => Self::Amount(number - 1),
            _ if number.is_some() => return Err(unknown()),
            ("keys", _) => Self::Keys,
            ("amounts", _) => Self::Amounts,
            ("id", _) => Self::Id,
            ("operation", _) => Self::Operation,
            ("port", _) => Self::Port,
            _ => return Err(unknown()),
        })
    }
}

impl Template {
    pub fn parse(text: &str, encoding: Encoding, lookup: Lookup<'_>) -> Result<Self, String> {
        let token_pattern = regex!(r#"\\.|"|\$?\{(\w+(?:\.\w+)?)\}"#);
        let mut parts = Vec::new();
        let mut start = 0;
        let mut is_quoted = false;
        for token in token_pattern.captures_iter(text) {
            let whole = token.get(0).expect("a match has a whole");
            is_quoted ^= whole.as_str() == "\"";
            let name = token.get(1).map(|name| name.as_str()).filter(|name| {
                !whole.as_str().starts_with('$') && (lookup.is_some() || !name.contains('.'))
            });
            if let Some(name) = name {
                let placeholder = match lookup.and_then(|lookup| lookup(name)) {
                    Some(slot) => Placeholder::Variable(slot),
                    None => Placeholder::named(&name.to_lowercase())?,
                };
                parts.push(Part {
                    text_before: text[start..whole.start()].into(),
                    placeholder,
                    is_quoted,
                });
                start = whole.end();
            }
        }
        Ok(Self {
            parts,
            end: text[start..].into(),
            encoding,
        })
    }

    pub fn has(&self, placeholder: Placeholder) -> bool {
        self.parts
            .iter()
            .any(|part| part.placeholder == placeholder)
    }

    /// Changes its fixed text, and none of the values that will stand in it.
    pub fn map_text(
        &mut self,
        mut change: impl FnMut(&str) -> Result<String, String>,
    ) -> Result<(), String> {
        for text in self
            .parts
            .iter_mut()
            .map(|part| &mut part.text_before)
            .chain([&mut self.end])
        {
            *text = change(text)?;
        }
        Ok(())
    }

    pub fn render(&self, values: &Values<'_>) -> String {
        let Values {
            workload,
            operation,
            ..
        } = values;
        let mut text = String::with_capacity(self.end.len() + 64);
        let items = operation.items_as_drawn();
        for part in &self.parts {
            text += &part.text_before;
            let items = match part.placeholder {
                Placeholder::Key(place) | Placeholder::Amount(place) => {
                    items.get(place..=place).unwrap_or_default()
                }
                _ => &items,
            };
            let mut add_each = |add: &dyn Fn(&mut String, &Item)| {
                for (place, item) in items.iter().enumerate() {
                    text.extend((place > 0).then_some(','));
                    add(&mut text, item);
                }
            };
            match part.placeholder {
                Placeholder::Key(_) | Placeholder::Keys => add_each(&|text, item| {
                    let (keys, number) = workload.locate(item.key);
                    match &keys.trace {
                        Some(trace) => self.add_text(text, part, &trace.text(number)),
                        None => *text += itoa::Buffer::new().format(number),
                    }
                }),
                Placeholder::Amount(_) | Placeholder::Amounts => {
                    add_each(&|text, item| *text += itoa::Buffer::new().format(item.amount))
                }
                Placeholder::Variable(slot) => {
                    match values.variables.get(slot).unwrap_or(&Value::Null) {
                        Value::Null if self.encoding == Encoding::Json && !part.is_quoted => {
                            text += "null"
                        }
                        Value::Null => {}
                        value @ (Value::Text(_) | Value::Bytes(_)) => {
                            self.add_text(&mut text, part, &value.to_string())
                        }
                        value => _ = write!(text, "{value}"),
                    }
                }
                Placeholder::Id => _ = write!(text, "{}", values.first_id + operation.number),
                Placeholder::Port => _ = write!(text, "{}", values.port),
                Placeholder::Operation => {
                    let name = workload.operation.keys().nth(operation.class);
                    self.add_text(&mut text, part, name.map_or("", String::as_str));
                }
            }
        }
        text + &self.end
    }

    fn add_text(&self, text: &mut String, part: &Part, value: &str) {
        let quote = (self.encoding == Encoding::Json && !part.is_quoted).then_some('"');
        text.extend(quote);
        *text += &self.encoding.within_text()(value);
        text.extend(quote);
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::workload::{Source, Stream, stream};

    /// Renders for an operation with that name, on the keys 7 and 3.
    fn render(text: &str, encoding: Encoding, name: &str) -> String {
        let mut workload = Source::new("test", "operation.a.kind = 'debit'\n[strategy.a]")
            .load()
            .unwrap();
        let (_, spec) = workload.operation.pop().unwrap();
        workload.operation.insert(name.into(), spec);
        let operation = Operation::new(crate::model::Kind::Debit, 2, &[7, 3]);
        let values = Values {
            workload: &workload,
            operation: &operation,
            variables: &Variables::default(),
            first_id: 0,
            port: 80,
        };
        Template::parse(text, encoding, None)
            .unwrap()
            .render(&values)
    }

    #[test]
    fn the_first_key_is_the_one_drawn_first() {
        let url = render(
            ":{port}/{operation}/{key}/{key2}?n={amount}&all={keys}",
            Encoding::Percent,
            "a/b c",
        );
        assert_eq!(url, ":80/a%2Fb%20c/7/3?n=2&all=7,3");
    }

    #[test]
    fn any_text_stays_text_in_json_and_in_a_url() {
        let mut random = stream(1, 0, Stream::Backoff, 0);
        let awkward: Vec<_> = "\"\\{}&?/#% \n<é,a".chars().collect();
        for _ in 0..300 {
            let name: String = (0..6)
                .map(|_| awkward[random.random_range(0..awkward.len())])
                .collect();
            let body = render(
                r#"{"a\"": "x{operation}", "b": {operation}, "c": {key}}"#,
                Encoding::Json,
                &name,
            );
            let expected = serde_json::json!({"a\"": format!("x{name}"), "b": name, "c": 7});
            assert_eq!(
                serde_json::from_str::<serde_json::Value>(&body).unwrap(),
                expected
            );
            let url = url::Url::parse(&render("http://h/?q={operation}", Encoding::Percent, &name))
                .unwrap();
            assert_eq!(
                Vec::from_iter(url.query_pairs()),
                [("q".into(), name.into())]
            );
        }
    }
}
