//! Figures as people read them: about three significant digits, and a dash for none.

use crate::model::Joined;

const NONE: &str = "-";

fn significant(number: f64) -> String {
    match number.abs() {
        0.0 => "0".into(),
        99.95.. => grouped(number),
        9.995.. => format!("{number:.1}"),
        _ => format!("{number:.2}"),
    }
}

/// 12,345
pub fn grouped(number: f64) -> String {
    let digits = format!("{:.0}", number.abs());
    let groups: Vec<_> = digits
        .as_bytes()
        .rchunks(3)
        .rev()
        .map(String::from_utf8_lossy)
        .collect();
    format!(
        "{}{}",
        if number < 0.0 { "-" } else { "" },
        groups.join(",")
    )
}

pub fn number(value: impl Into<Option<f64>>) -> String {
    value.into().map_or(NONE.into(), significant)
}

pub fn time(micros: impl Into<Option<f64>>) -> String {
    match micros.into() {
        None => NONE.into(),
        Some(micros @ ..999.5) => format!("{}us", significant(micros)),
        Some(micros @ ..999_500.0) => format!("{}ms", significant(micros / 1e3)),
        Some(micros) => format!("{}s", significant(micros / 1e6)),
    }
}

/// Never rounds to 0% or 100% what is not exactly that.
pub fn percent(share: impl Into<Option<f64>>) -> String {
    match share.into().map(|share| share * 100.0) {
        None => NONE.into(),
        Some(0.0) => "0%".into(),
        Some(0.0..0.1) => "<0.1%".into(),
        Some(percent @ 0.1..9.95) => format!("{percent:.1}%"),
        Some(percent @ 99.0..100.0) => format!("{:.2}%", (percent * 100.0 + 1e-6).floor() / 100.0),
        Some(percent) => format!("{percent:.0}%"),
    }
}

/// "a, b and c"
pub fn listed<S: AsRef<str>>(items: &[S]) -> String {
    match items {
        [] => String::new(),
        [only] => only.as_ref().into(),
        [most @ .., last] => {
            format!("{} and {}", most.iter().joined(", "), last.as_ref())
        }
    }
}

/// A longer list is not read.
const MOST_LISTED: usize = 4;

/// The first few, and how many more there are.
pub fn some_of(mut items: Vec<String>) -> String {
    if items.len() > MOST_LISTED {
        let more = items.drain(MOST_LISTED - 1..).len();
        items.push(format!("{more} more"));
    }
    listed(&items)
}

/// A few by name, and more as "7 strategies".
pub fn named<S: AsRef<str>>(names: &[S], plural: &str) -> String {
    match names.len() {
        ..=MOST_LISTED => listed(names),
        count => format!("{count} {plural}"),
    }
}

/// A length of time that is only an estimate.
pub fn roughly(seconds: f64) -> String {
    match seconds {
        ..120.0 => counted(seconds.ceil() as u64, "second"),
        ..7200.0 => counted((seconds / 60.0).round() as u64, "minute"),
        _ => counted((seconds / 3600.0).round() as u64, "hour"),
    }
}

/// "1 trial", "3 trials"
pub fn counted(count: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        grouped(count as f64),
        if count == 1 { "" } else { "s" }
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_three_digits_and_does_not_flatter() {
        assert_eq!(
            [1_234_567.0, 99.96, 0.5].map(number),
            ["1,234,567", "100", "0.50"]
        );
        assert_eq!(
            [12.34, 999.7, 2_500_000.0].map(time),
            ["12.3us", "1.00ms", "2.50s"]
        );
        assert_eq!(
            [0.00001, 0.25, 0.999, 0.99999, 1.0].map(percent),
            ["<0.1%", "25%", "99.90%", "99.99%", "100%"]
        );
    }
}
