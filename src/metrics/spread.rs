//! Distributions of times, as they are kept and saved.

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{Deserializer, Serializer, V2DeflateSerializer, V2Serializer};
use serde::{Deserialize, Serialize};

/// A histogram of nanoseconds that grows to take any value.
pub(super) fn histogram(digits: u8) -> Histogram<u64> {
    Histogram::new(digits).expect("the precision is valid")
}

pub(super) fn note(histogram: &mut Histogram<u64>, nanos: u64) {
    histogram.record(nanos).expect("it grows as needed");
}

/// A histogram in HdrHistogram's V2 encoding, some fifty times smaller than a live one.
/// It is saved compressed and in base 64, as in an interval log.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Packed(Box<[u8]>);

impl Packed {
    pub(super) fn new(histogram: &Histogram<u64>) -> Self {
        let mut bytes = Vec::new();
        V2Serializer::new()
            .serialize(histogram, &mut bytes)
            .expect("counts stay far below 2^63");
        Self(bytes.into())
    }

    pub fn unpack(&self) -> Histogram<u64> {
        let mut histogram = Deserializer::new()
            .deserialize(&mut &self.0[..])
            .expect("it was packed here");
        histogram.auto(true);
        histogram
    }
}

impl TryFrom<String> for Packed {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let bytes = BASE64_STANDARD
            .decode(text)
            .map_err(|error| format!("a histogram is damaged: {error}"))?;
        let histogram = Deserializer::new()
            .deserialize(&mut &bytes[..])
            .map_err(|error| format!("a histogram is damaged: {error}"))?;
        Ok(Self::new(&histogram))
    }
}

impl From<Packed> for String {
    fn from(packed: Packed) -> Self {
        let mut bytes = Vec::new();
        V2DeflateSerializer::new()
            .serialize(&packed.unpack(), &mut bytes)
            .expect("counts stay far below 2^63");
        BASE64_STANDARD.encode(bytes)
    }
}

/// A distribution's figures in microseconds, with the histogram that they come from.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub count: u64,
    pub min: Option<f64>,
    pub mean: Option<f64>,
    pub p50: Option<f64>,
    pub p90: Option<f64>,
    pub p99: Option<f64>,
    pub p999: Option<f64>,
    pub max: Option<f64>,
    pub histogram: Option<Packed>,
}

impl Spread {
    pub(super) fn new(histogram: &Histogram<u64>) -> Self {
        if histogram.is_empty() {
            return Self::default();
        }
        let micros = |nanos: u64| Some(nanos as f64 / 1e3);
        let at = |quantile| micros(histogram.value_at_quantile(quantile));
        Self {
            count: histogram.len(),
            min: micros(histogram.min()),
            mean: Some(histogram.mean().round() / 1e3),
            p50: at(0.5),
            p90: at(0.9),
            p99: at(0.99),
            p999: at(0.999),
            max: micros(histogram.max()),
            histogram: Some(Packed::new(histogram)),
        }
    }

    /// Adds the histograms; percentiles are never averaged.
    pub fn add(&mut self, other: &Self) {
        match (&self.histogram, &other.histogram) {
            (Some(mine), Some(theirs)) => {
                let mut sum = mine.unpack();
                sum.add(theirs.unpack()).expect("it grows as needed");
                *self = Self::new(&sum);
            }
            (None, Some(_)) => self.clone_from(other),
            (_, None) => {}
        }
    }

    /// The p99 of all the `parts` together, with each left out in turn.
    pub fn p99s_leaving_one_out(parts: &[&Self]) -> Vec<f64> {
        let histograms = || {
            parts
                .iter()
                .filter_map(|part| Some(part.histogram.as_ref()?.unpack()))
        };
        let mut all = histogram(3);
        histograms().for_each(|part| all.add(part).expect("it grows as needed"));
        let without = |part: Histogram<u64>| {
            let mut rest = all.clone();
            rest.subtract(part).expect("the part is in the sum");
            rest.value_at_quantile(0.99) as f64 / 1e3
        };
        histograms().map(without).collect()
    }

    /// Each pair is a time in microseconds, and how often it occurred.
    #[cfg(test)]
    pub fn of_counts(counts: impl IntoIterator<Item = (f64, u64)>) -> Self {
        let mut histogram = histogram(3);
        for (micros, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
            histogram.record_n((micros * 1e3) as u64, count).unwrap();
        }
        Self::new(&histogram)
    }

    /// The sum of all its times, in microseconds.
    pub fn total(&self) -> f64 {
        self.mean.unwrap_or(0.0) * self.count as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spread(values: impl IntoIterator<Item = u64>) -> Spread {
        let mut histogram = histogram(3);
        values
            .into_iter()
            .for_each(|value| histogram.record(value).unwrap());
        Spread::new(&histogram)
    }

    #[test]
    fn adding_equals_recording_together_also_after_saving() {
        let saved = serde_json::to_string(&spread(1..=990)).unwrap();
        let mut sum: Spread = serde_json::from_str(&saved).unwrap();
        sum.add(&spread([3_600_000_000_000; 10]));
        assert_eq!((sum.count, sum.p50, sum.p99), (1000, Some(0.5), Some(0.99)));
        assert!((sum.p999.unwrap() / 3.6e9 - 1.0).abs() < 0.001);
    }

    #[test]
    fn an_empty_spread_has_no_figures() {
        assert_eq!(
            (spread([]).count, spread([]).p50, spread([]).max),
            (0, None, None)
        );
    }
}
