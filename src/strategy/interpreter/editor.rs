//! Changes a script's text a statement at a time, and leaves the rest as its author wrote it.

use crate::script::{Effects, Syntax, Token, TokenKind, Verb, tokens};

/// A statement, or a command with a backslash.
pub struct Item {
    /// The blanks and comments before it.
    lead: String,
    pub text: String,
    /// Its semicolon, if it has one.
    end: String,
    /// In the script as it was; 0 if it is new.
    pub line: u32,
    /// How many `\if`s it is inside.
    depth: usize,
    /// None for a command.
    pub sql: Option<(Verb, Effects)>,
}

impl Item {
    pub fn is(&self, verb: Verb) -> bool {
        self.sql.as_ref().is_some_and(|(own, _)| *own == verb)
    }

    pub fn mentions(&self, name: &str) -> bool {
        self.sql
            .as_ref()
            .is_some_and(|(_, effects)| effects.mentions(&name.to_lowercase()))
    }

    fn command(&self) -> Option<String> {
        let word = self.text.strip_prefix('\\')?.split_whitespace().next()?;
        Some(word.to_ascii_lowercase())
    }

    fn is_capture(&self) -> bool {
        self.command()
            .is_some_and(|word| word == "gset" || word == "aset")
    }
}

pub struct Editor {
    pub items: Vec<Item>,
    syntax: Syntax,
}

impl Editor {
    pub fn new(text: &str, syntax: Syntax) -> Self {
        let (mut items, mut blanks) = (Vec::<Item>::new(), String::new());
        let (mut line, mut depth, mut is_open) = (1, 0_usize, false);
        for token in tokens(text, syntax) {
            match (token.kind, items.last_mut().filter(|_| is_open)) {
                (TokenKind::Blank, _) => blanks += token.text,
                (_, Some(open)) if [";", "\\;"].contains(&token.text) => {
                    (open.end, is_open) = (std::mem::take(&mut blanks) + token.text, false);
                }
                (kind, Some(open)) if kind != TokenKind::Meta => {
                    open.text += &(std::mem::take(&mut blanks) + token.text)
                }
                (kind, _) => {
                    let lead = std::mem::take(&mut blanks);
                    let mut item = Item {
                        lead,
                        text: token.text.into(),
                        end: String::new(),
                        line,
                        depth,
                        sql: None,
                    };
                    match item.command().as_deref() {
                        Some("if") => depth += 1,
                        Some("endif") => depth = depth.saturating_sub(1),
                        _ => {}
                    }
                    is_open = kind != TokenKind::Meta && token.text != ";";
                    item.sql = is_open.then(|| (Verb::Read, Effects::default()));
                    items.push(item);
                }
            }
            line += token.text.matches('\n').count() as u32;
        }
        for item in items.iter_mut().filter(|item| item.sql.is_some()) {
            item.sql = Some(Effects::of(&item.text, syntax));
        }
        Self { items, syntax }
    }

    pub fn text(&self) -> String {
        let parts = self
            .items
            .iter()
            .flat_map(|item| [&item.lead, &item.text, &item.end]);
        parts.map(String::as_str).collect::<String>() + "\n"
    }

    /// The place of the statement that was sent as `text`, to which a cure may have added a clause.
    pub fn find(&self, text: &str) -> Option<usize> {
        let is_it = |item: &Item| {
            item.line > 0
                && item.sql.is_some()
                && (text.starts_with(&item.text) || item.text.starts_with(text))
        };
        let exact = self
            .items
            .iter()
            .position(|item| item.sql.is_some() && item.text == text);
        exact.or_else(|| self.items.iter().position(is_it))
    }

    pub fn replace(&mut self, place: usize, text: String) {
        self.items[place].sql = Some(Effects::of(&text, self.syntax));
        self.items[place].text = text;
    }

    /// Puts the lines of `text` before the item at `place`. Returns how many items that makes.
    pub fn insert(&mut self, place: usize, text: &str) -> usize {
        if let Some(open) = self.items[..place]
            .last_mut()
            .filter(|item| item.sql.is_some() && item.end.is_empty())
        {
            open.end = ";".into();
        }
        let next = self.items.get(place);
        let indent = next
            .and_then(|next| next.lead.rsplit_once('\n'))
            .map_or("", |(_, indent)| indent);
        let indent = format!("\n{}", if indent.trim().is_empty() { indent } else { "" });
        let depth = next.map_or(0, |next| next.depth);
        let mut new = Self::new(&text.replace('\n', &indent), self.syntax).items;
        new.iter_mut()
            .for_each(|item| (item.line, item.depth) = (0, item.depth + depth));
        new[0].lead = match self.items.get_mut(place) {
            Some(next) => std::mem::replace(&mut next.lead, indent),
            None => indent,
        };
        let count = new.len();
        self.items.splice(place..place, new);
        count
    }

    /// The place after the statement at `place`, and after its `\gset`.
    pub fn after(&self, place: usize) -> usize {
        place + 1 + usize::from(self.items.get(place + 1).is_some_and(Item::is_capture))
    }

    fn remove(&mut self, place: usize) -> Item {
        let removed = self.items.remove(place);
        // A comment before it stays.
        if let Some(next) = self
            .items
            .get_mut(place)
            .filter(|next| next.lead.trim().is_empty())
        {
            next.lead.clone_from(&removed.lead);
        }
        removed
    }

    /// The place of the `BEGIN` of the transaction that the item at `place` is in.
    pub fn begin_of(&self, place: usize) -> Option<usize> {
        let ends = |item: &Item| {
            item.depth <= self.items[place].depth
                && (item.is(Verb::Commit) || item.is(Verb::Rollback))
        };
        let latest = self.items[..place]
            .iter()
            .rposition(|item| item.is(Verb::Begin) || ends(item))?;
        self.items[latest].is(Verb::Begin).then_some(latest)
    }

    /// Makes one transaction of all from the statement at `place` to the last write. Returns where that
    /// statement is then, and whether anything had to change.
    pub fn enclose(&mut self, mut place: usize) -> (usize, bool) {
        let last_write = self.items.iter().rposition(|item| item.is(Verb::Write));
        let mut last = last_write.unwrap_or(self.items.len() - 1).max(place);
        let (depth, is_open) = (self.items[place].depth, self.begin_of(place).is_some());
        let (mut begin, mut has_changed) = ("BEGIN".to_owned(), !is_open);
        for inner in (place..last).rev() {
            let item = &self.items[inner];
            if item.is(Verb::Begin) || (item.is(Verb::Commit) && item.depth <= depth) {
                let removed = self.remove(inner);
                begin = if removed.is(Verb::Begin) {
                    removed.text
                } else {
                    begin
                };
                (last, has_changed) = (last - 1, true);
            }
        }
        if has_changed && !self.items[last..].iter().any(|item| item.is(Verb::Commit)) {
            self.insert(self.items.len(), "COMMIT;");
        }
        if !is_open {
            let outermost = self.items[..=place]
                .iter()
                .rposition(|item| item.depth == 0)
                .unwrap_or(0);
            place += self.insert(outermost, &format!("{begin};"));
        }
        (place, has_changed)
    }

    /// The first place from `start` to `end` at which all of `variables` have the values that they have at `end`.
    pub fn earliest(&self, start: usize, end: usize, variables: &[String]) -> usize {
        let sets = |place: &usize| {
            let item = &self.items[*place];
            let words = Vec::from_iter(item.text.split_whitespace());
            variables
                .iter()
                .any(|variable| match item.command().as_deref() {
                    Some("set") => words.get(1) == Some(&variable.as_str()),
                    _ if item.is_capture() => {
                        let (read, column) = (
                            &self.items[place - 1],
                            variable.strip_prefix(words.get(1).unwrap_or(&"")),
                        );
                        column.is_some_and(|column| {
                            read.mentions(column) || read.text.contains("SELECT *")
                        })
                    }
                    _ => false,
                })
        };
        let place = (start..end).rfind(sets).map_or(start, |place| place + 1);
        if self.items[place].depth == 0 {
            place
        } else {
            end
        }
    }

    pub fn words(&self, place: usize) -> Vec<Token<'_>> {
        tokens(&self.items[place].text, self.syntax)
            .filter(|token| token.kind != TokenKind::Blank)
            .collect()
    }

    /// Each column that the statement's conditions equate with a variable or a literal, and that value.
    pub fn equations(&self, place: usize) -> Vec<(String, String)> {
        let words = self.words(place);
        let conditions = &words[words
            .iter()
            .position(|word| word.is("WHERE"))
            .unwrap_or(words.len())..];
        let is_value = |word: &Token<'_>| match word.kind {
            TokenKind::Word => word.text.parse::<i64>().is_ok(),
            kind => matches!(
                kind,
                TokenKind::Variable | TokenKind::QuotedVariable | TokenKind::Text
            ),
        };
        let is_equation = |three: &&[Token<'_>]| three[1].is("=") && is_value(&three[2]);
        let equations = conditions.windows(3).filter(is_equation);
        equations
            .filter_map(|three| Some((three[0].name()?, three[2].text.to_owned())))
            .collect()
    }

    /// The text of the statement's `WHERE`, if it has just one.
    pub fn condition(&self, place: usize) -> Option<&str> {
        let (words, text) = (self.words(place), &self.items[place].text);
        let [start] = Vec::from_iter((0..words.len()).filter(|word| words[*word].is("WHERE")))[..]
        else {
            return None;
        };
        let end = words[start..]
            .iter()
            .find(|word| word.is_any(&["RETURNING", "FOR", "ORDER", "LIMIT", "LOCK"]));
        Some(
            text[words.get(start + 1)?.start_in(text)
                ..end.map_or(text.len(), |end| end.start_in(text))]
                .trim_end(),
        )
    }

    pub fn variables_in(&self, text: &str) -> Vec<String> {
        let is_variable = |token: &Token<'_>| {
            matches!(token.kind, TokenKind::Variable | TokenKind::QuotedVariable)
        };
        tokens(text, self.syntax)
            .filter(is_variable)
            .map(|token| token.text.trim_matches([':', '\'']).into())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn enclosed(text: &str) -> String {
        let mut editor = Editor::new(text, Syntax::Postgres);
        assert_eq!(editor.text().trim_end(), text);
        editor.enclose(editor.find("SELECT n FROM c").unwrap());
        editor.text().replace('\n', "|")
    }

    #[test]
    fn a_read_and_its_write_come_into_one_transaction() {
        let (read, write) = ("SELECT n FROM c \\gset", "UPDATE c SET n = :n + 1");
        let whole = format!("BEGIN;|{read}|{write};|COMMIT;|");
        assert_eq!(enclosed(&format!("{read}\n{write}")), whole);
        assert_eq!(
            enclosed(&format!("{read}\nBEGIN;\n{write};\nCOMMIT;")),
            whole
        );
        assert_eq!(
            enclosed(&format!(
                "BEGIN;\n{read}\nCOMMIT;\nBEGIN;\n{write};\nCOMMIT;"
            )),
            whole
        );
        assert_eq!(
            enclosed(&format!("-- why\n\\if 1\n  {read}\n  {write};\n\\endif")),
            format!("-- why|BEGIN;|\\if 1|  {read}|  {write};|\\endif|COMMIT;|")
        );
    }
}
