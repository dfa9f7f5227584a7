//! Numbers with either decimal mark, and with grouped thousands.

/// How one file writes its numbers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Notation {
    /// The file's decimal mark; none if no number gave it away.
    decimal_mark: Option<char>,
    suspect_comma: bool,
}

fn compact(text: &str) -> String {
    text.chars()
        .filter(|character| !character.is_whitespace() && !"'’_".contains(*character))
        .collect()
}

fn read(text: &str, decimal_mark: char) -> Option<f64> {
    let group_mark = if decimal_mark == '.' { ',' } else { '.' };
    let (whole, fraction) = text.split_once(decimal_mark).unwrap_or((text, ""));
    let mut groups = whole.split(group_mark);
    let first = groups.next()?.trim_start_matches(['+', '-']);
    let well_grouped = (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && groups.all(|group| group.len() == 3);
    let plain = if fraction.is_empty() {
        whole.replace(group_mark, "")
    } else {
        format!("{}.{fraction}", whole.replace(group_mark, ""))
    };
    plain
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && (well_grouped || !whole.contains(group_mark)))
}

impl Notation {
    /// The first number that can be read in only one way settles it for all.
    pub fn of<'a>(numbers: impl IntoIterator<Item = &'a str>, suspect_comma: bool) -> Self {
        let decimal_mark = numbers.into_iter().map(compact).find_map(|text| {
            match (read(&text, '.'), read(&text, ',')) {
                (Some(_), None) => Some('.'),
                (None, Some(_)) => Some(','),
                _ => None,
            }
        });
        Self {
            decimal_mark,
            suspect_comma,
        }
    }

    pub fn read(self, given: &str) -> Result<f64, String> {
        let text = compact(given);
        let number = read(&text, self.decimal_mark.unwrap_or('.')).ok_or_else(|| {
            format!("`{given}` is not a number like the others; write it like 1234.5")
        })?;
        match read(&text, ',') {
            Some(other)
                if self.decimal_mark.is_none()
                    && other != number
                    && (self.suspect_comma || text.contains(',')) =>
            {
                Err(format!(
                    "`{given}` could be {number} or {other}; write it without a thousands \
                     separator, or with another number of decimals"
                ))
            }
            _ => Ok(number),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Notation;

    fn all(numbers: &[&str], suspect_comma: bool) -> Option<Vec<f64>> {
        let notation = Notation::of(numbers.iter().copied(), suspect_comma);
        numbers
            .iter()
            .map(|number| notation.read(number).ok())
            .collect()
    }

    #[test]
    fn one_clear_number_settles_the_rest() {
        assert_eq!(
            all(&["1,652", "64.9", "1 000", "1e3"], false),
            Some(vec![1652.0, 64.9, 1000.0, 1000.0])
        );
        assert_eq!(
            all(&["1.652", "64,9", "1.234,5"], true),
            Some(vec![1652.0, 64.9, 1234.5])
        );
        assert_eq!(all(&["1.652", "7"], false), Some(vec![1.652, 7.0]));
    }

    #[test]
    fn what_is_ambiguous_or_mixed_is_refused() {
        for (numbers, suspect_comma) in [
            (["1,652", "7"], false),
            (["1.652", "7"], true),
            (["1.5", "2,5"], false),
            (["NaN", "1"], false),
        ] {
            assert_eq!(all(&numbers, suspect_comma), None, "{numbers:?}");
        }
    }
}
