//! How figures, and text that others wrote, are put in messages.

use ncclscope_model::Place;
use serde::{Deserialize, Deserializer};

/// To three figures: the rest is noise.
pub(crate) fn rounded(value: f64) -> u64 {
    format!("{value:.2e}").parse::<f64>().unwrap_or(value) as u64
}

/// As in "958 Mbit/s".
pub fn rate(bits_per_second: f64) -> String {
    let rate = rounded(bits_per_second) as f64;
    let (unit, name) =
        [(1e9, "G"), (1e6, "M")].into_iter().find(|&(unit, _)| rate >= unit).unwrap_or((1e3, "k"));
    format!("{} {name}bit/s", rate / unit)
}

/// As in "node3 (GPU 0000:9d:00)".
pub fn port(place: &Place) -> String {
    place.gpu.as_ref().map_or_else(|| place.node.clone(), |gpu| format!("{} (GPU {gpu})", place.node))
}

/// As in "48 KiB". It is exact, since it names a step of a sweep.
pub fn size(bytes: u64) -> String {
    let units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    match units.into_iter().find(|&(unit, _)| bytes >= unit && bytes.is_multiple_of(unit / 2)) {
        Some((unit, name)) => format!("{} {name}", bytes as f64 / unit as f64),
        None => format!("{bytes} B"),
    }
}

/// As in "27.6 us".
pub fn time(seconds: f64) -> String {
    match rounded(seconds * 1e9) as f64 {
        nanos if nanos >= 1e9 => format!("{} s", nanos / 1e9),
        nanos if nanos >= 1e6 => format!("{} ms", nanos / 1e6),
        nanos => format!("{} us", nanos / 1e3),
    }
}

/// As in "1 pair" and "2 pairs".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Short, and with nothing that a terminal would act on.
pub(crate) fn printable(text: &str) -> String {
    text.chars().map(|letter| if letter.is_control() { ' ' } else { letter }).take(700).collect()
}

/// Text from another host, made [`printable`] as it arrives.
#[derive(Deserialize)]
#[serde(from = "String")]
struct Foreign(String);

impl From<String> for Foreign {
    fn from(text: String) -> Self {
        Self(printable(&text))
    }
}

pub(crate) fn foreign<'a, D: Deserializer<'a>>(text: D) -> Result<String, D::Error> {
    Ok(Foreign::deserialize(text)?.0)
}

pub(crate) fn foreign_option<'a, D: Deserializer<'a>>(text: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<Foreign>::deserialize(text)?.map(|text| text.0))
}

pub(crate) fn foreign_list<'a, D: Deserializer<'a>>(texts: D) -> Result<Vec<String>, D::Error> {
    Ok(Vec::<Foreign>::deserialize(texts)?.into_iter().take(8).map(|text| text.0).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_exact_and_times_have_three_digits() {
        let sizes = [1, 1000, 1536, 4099, 3 << 19, 1 << 30].map(size);
        assert_eq!(sizes, ["1 B", "1000 B", "1.5 KiB", "4099 B", "1.5 MiB", "1 GiB"]);
        assert_eq!([27.61e-6, 0.012_34, 4.0].map(time), ["27.6 us", "12.3 ms", "4 s"]);
    }
}
