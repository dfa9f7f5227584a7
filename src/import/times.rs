//! Points in time, as dates or as numbers.

use jiff::civil::DateTime;
use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use regex::Regex;

use super::Notation;

/// A smaller number is a distance from some start, and not a time since 1970.
const EARLIEST_EPOCH: f64 = 1e8;
/// The days from 2000 to 2050 as a spreadsheet numbers them.
const SPREADSHEET_DAYS: std::ops::Range<f64> = 36_526.0..54_789.0;
/// Two neighbouring rows further apart than this are not times of the same traffic.
const WIDEST_GAP_YEARS: i64 = 10;
const MICROS_A_YEAR: i64 = 365 * 24 * 3600 * 1_000_000;
const CLOCKS: [&str; 6] = [
    "%H:%M:%S%.f",
    "%I:%M:%S%.f %p",
    "%H:%M:%S%.f %z",
    "%H:%M:%S%.f %:z",
    "%H:%M",
    "%I:%M %p",
];
/// As in MariaDB's logs: `260304  9:05:01`.
const MARIADB: &str = "%y%m%d %H:%M:%S";

/// Reads the times of one column.
pub struct Times {
    /// The patterns to try on what is not ISO 8601; the one that fitted last is first.
    patterns: Vec<String>,
    /// Microseconds in the unit that the column's name states.
    unit: Option<f64>,
    /// The time of the row before.
    previous: Option<i64>,
    /// Whether the first row was a date and time with no separators, like 20260304100059.
    is_compact: bool,
    /// Whether a date was met that the other order of day and month would read differently.
    pub met_slashes: bool,
}

impl Times {
    /// `day_first` says how to read 03/04/2026.
    pub fn new(column: &str, day_first: bool) -> Self {
        let slashed = if day_first { "%d/%m/%Y" } else { "%m/%d/%Y" };
        let dates = [
            slashed,
            "%Y/%m/%d",
            "%Y-%m-%d",
            "%d.%m.%Y",
            "%d %b %Y",
            "%d-%b-%Y",
            "%b %d, %Y",
        ];
        let camel_case = Regex::new("([a-z])([A-Z])").expect("the pattern is fixed");
        let name = camel_case.replace_all(column, "$1 $2").to_lowercase();
        let unit = match name
            .rsplit(|character: char| !character.is_alphanumeric())
            .find(|word| !word.is_empty())
        {
            Some("ms" | "millis" | "milliseconds") => Some(1e3),
            Some("us" | "µs" | "micros" | "microseconds") => Some(1.0),
            Some("ns" | "nanos" | "nanoseconds") => Some(1e-3),
            _ => None,
        };
        let patterns = dates
            .iter()
            .flat_map(|date| CLOCKS.map(|clock| format!("{date} {clock}")))
            .chain([MARIADB.into()])
            .collect();
        Self {
            patterns,
            unit,
            previous: None,
            is_compact: false,
            met_slashes: false,
        }
    }

    /// Reads a time as microseconds. A date with no zone is taken as UTC, as only the gaps matter.
    pub fn read(&mut self, text: &str) -> Result<i64, String> {
        let time = self.parse(text)?;
        let years = self
            .previous
            .replace(time)
            .map_or(0, |previous| time.saturating_sub(previous) / MICROS_A_YEAR);
        if years.abs() >= WIDEST_GAP_YEARS {
            return Err(format!(
                "`{text:.40}` lies {} years from the row before, so one of the two stands for a \
                 missing time; mend or remove that row",
                years.abs()
            ));
        }
        Ok(time)
    }

    fn parse(&mut self, text: &str) -> Result<i64, String> {
        let is_first = self.previous.is_none();
        let refuse = |why: &str| {
            format!(
                "`{text:.40}` {why}; write times like 2026-03-31 14:05:09.250, or as seconds \
                 since 1970"
            )
        };
        if text.contains(':') {
            return self
                .date(text.trim_end_matches(" UTC"))
                .ok_or_else(|| refuse("is not a date and time"));
        }
        if is_first && self.unit.is_none() {
            self.is_compact = compact_date(text).is_some();
            if text.len() == "20260304".len() && compact_date(&format!("{text}0000")).is_some() {
                return Err(refuse("looks like a date with no time of day"));
            }
        }
        if self.is_compact {
            return compact_date(text)
                .ok_or_else(|| refuse("is not a date and time like those above it"));
        }
        let number = text
            .parse()
            .ok()
            .or_else(|| Notation::of([text], false).read(text).ok());
        let number = number
            .filter(|number: &f64| number.abs() < 1e19)
            .ok_or_else(|| refuse("is not a time"))?;
        let by_size = match number.abs() {
            EARLIEST_EPOCH.. if text.contains(['e', 'E']) => {
                return Err(refuse("has lost its last digits"));
            }
            _ if is_first && self.unit.is_none() && SPREADSHEET_DAYS.contains(&number) => {
                return Err(refuse("could be seconds, or a spreadsheet's count of days"));
            }
            ..1e11 => 1e6,
            ..1e14 => 1e3,
            ..1e17 => 1.0,
            _ => 1e-3,
        };
        Ok((number * self.unit.unwrap_or(by_size)).round() as i64)
    }

    fn date(&mut self, text: &str) -> Option<i64> {
        let (civil, offset) = match Pieces::parse(text) {
            Ok(iso) => (
                DateTime::from_parts(iso.date(), iso.time()?),
                iso.to_numeric_offset(),
            ),
            Err(_) => {
                self.met_slashes |= text.find('/').is_some_and(|place| place <= 2);
                let text = &match text.rsplit_once(',') {
                    Some((whole, fraction)) if whole.contains(':') => format!("{whole}.{fraction}"),
                    _ => text.to_owned(),
                };
                let attempt = |pattern: &String| {
                    let parsed = strtime::parse(pattern, text).ok()?;
                    // A year of two digits would let 03/04/26 pass as year, month and day.
                    Some((
                        parsed
                            .to_datetime()
                            .ok()
                            .filter(|civil| civil.year() > 1900)?,
                        parsed.offset(),
                    ))
                };
                let (place, read) = self
                    .patterns
                    .iter()
                    .enumerate()
                    .find_map(|(place, pattern)| Some((place, attempt(pattern)?)))?;
                self.patterns.swap(0, place);
                read
            }
        };
        let nanos = offset
            .unwrap_or(Offset::UTC)
            .to_timestamp(civil)
            .ok()?
            .as_nanosecond();
        Some(((nanos + 500) / 1_000) as i64)
    }
}

/// Reads 202603041000, 20260304100059, 20260304100059.25 and 20260304100059250. As times since
/// 1970 they would lie in 1976 or in 2612.
fn compact_date(text: &str) -> Option<i64> {
    let (digits, fraction) = match text.split_once(['.', ',']) {
        None if text.len() == "20260304100059250".len() => text.split_at_checked(14)?,
        parts => parts.unwrap_or((text, "0")),
    };
    let seconds = match digits.len() {
        12 => "00",
        14 => "",
        _ => return None,
    };
    let civil =
        DateTime::strptime("%Y%m%d%H%M%S%.f", format!("{digits}{seconds}.{fraction}")).ok()?;
    let time = Offset::UTC.to_timestamp(civil).ok()?;
    (1990..2100)
        .contains(&civil.year())
        .then(|| time.as_microsecond())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Times;

    #[test]
    fn every_spelling_of_a_moment_is_the_same_moment() {
        for text in [
            "2026-03-31T14:05:09.25Z",
            "2026-03-31 14:05:09,250",
            "2026-03-31 16:05:09.25+02",
            "2026-03-31 16:05:09.25 +0200",
            "2026-03-31 14:05:09.25 UTC",
            "2026/03/31 14:05:09.25",
            "31.03.2026 14:05:09.25",
            "31/03/2026 2:05:09.25 PM",
            "20260331140509.25",
            "20260331140509250",
            "1774965909.25",
            "1774965909,25",
            "1774965909250",
            "1,774,965,909,250",
            "1774965909250000",
            "1774965909250000000",
        ] {
            assert_eq!(
                Times::new("at", true).read(text),
                Ok(1_774_965_909_250_000),
                "{text}"
            );
        }
    }

    #[test]
    fn mariadb_pads_the_hour_with_a_space() {
        let read = |text| Times::new("at", true).read(text).unwrap();
        assert_eq!(read("260304  9:05:01"), read("2026-03-04 09:05:01"));
        assert_eq!(read("261229 19:05:01"), read("2026-12-29 19:05:01"));
    }

    #[test]
    fn a_number_is_in_the_unit_of_its_column() {
        assert_eq!(
            Times::new("offsetNs", true).read("200000000000"),
            Ok(200_000_000)
        );
        assert_eq!(
            ["t", "Offset (ms)"].map(|column| Times::new(column, true).read("2")),
            [Ok(2_000_000), Ok(2_000)]
        );
    }

    #[test]
    fn a_compact_date_counts_sixty_seconds_to_the_minute() {
        let mut times = Times::new("at", true);
        let [before, after] =
            ["20260304100059", "20260304100100"].map(|text| times.read(text).unwrap());
        assert_eq!(after - before, 1_000_000);
        assert!(times.read("20260304100075").is_err());
    }

    #[test]
    fn a_stand_in_for_a_missing_time_is_refused() {
        for pair in [
            ["0", "1774965909"],
            ["1774965909250", "0"],
            ["2026-03-31 14:05:09", "1970-01-01 00:00:00"],
        ] {
            let mut times = Times::new("at", true);
            times.read(pair[0]).unwrap();
            assert!(
                times.read(pair[1]).unwrap_err().contains("56 years"),
                "{pair:?}"
            );
        }
    }

    #[test]
    fn what_may_mean_two_things_is_refused() {
        for text in [
            "46112.58",
            "1.77497E+12",
            "03/04/26 10:00:00",
            "2026-03-31",
            "20260331",
            "soon",
            "",
        ] {
            assert!(Times::new("at", true).read(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn dates_and_epoch_numbers_agree(micros in 200_000_000_000_000_i64..4_000_000_000_000_000) {
            let date = jiff::Timestamp::from_microsecond(micros).unwrap().to_string();
            for text in [date, micros.to_string(), format!("{}.{:06}", micros / 1_000_000, micros % 1_000_000)] {
                prop_assert_eq!(Times::new("at", true).read(&text), Ok(micros));
            }
        }
    }
}
