//! A link's rate as it is written in a spec. Bytes taken for bits would have every healthy link accused,
//! so a unit that could be either is refused.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

const ADVICE: &str = "must be above zero, in a unit that tells bits from bytes: \
                      write 400G, 400Gbps or 400 Gbit/s for bits, or 50GB/s for bytes";

type Prefixes = &'static [(&'static str, f64)];

/// Each prefix goes with each unit of its row, which stands for so many bits. The API server's rule is
/// made from this too.
const SPELLINGS: &[(Prefixes, &[&str], f64)] = &[
    (DECIMAL, &["", "b", "bps", "b/s", "bit", "bit/s", "bits/s"], 1.0),
    (&[("g", 1e9)], &["", "bps", "bit", "bit/s", "bits/s"], 1.0),
    (DECIMAL, &["B/s"], 8.0),
    (&[("Mi", 1_048_576.0), ("Gi", 1_073_741_824.0)], &["B/s"], 8.0),
];
const DECIMAL: Prefixes = &[("M", 1e6), ("G", 1e9), ("T", 1e12)];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Rate {
    pub bits_per_second: u64,
}

/// Each way to write a unit, with its bits per second.
fn units() -> impl Iterator<Item = (String, f64)> {
    SPELLINGS.iter().flat_map(|&(prefixes, units, bits)| {
        prefixes.iter().flat_map(move |&(prefix, scale)| {
            units.iter().map(move |unit| (format!("{prefix}{unit}"), scale * bits))
        })
    })
}

impl TryFrom<String> for Rate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let read = || {
            let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
            let (_, scale) = units().find(|(known, _)| known == unit.trim())?;
            let bits_per_second = (number.trim().parse::<f64>().ok()? * scale).round() as u64;
            (bits_per_second > 0).then_some(Self { bits_per_second })
        };
        read().ok_or_else(|| format!("the rate {text:?} {ADVICE}"))
    }
}

impl From<Rate> for String {
    fn from(rate: Rate) -> Self {
        format!("{}G", rate.bits_per_second as f64 / 1e9)
    }
}

impl JsonSchema for Rate {
    fn schema_name() -> Cow<'static, str> {
        "Rate".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let units = units().map(|(unit, _)| unit).collect::<Vec<_>>().join("|");
        let rule = format!(
            "self.matches('^ *[0-9]{{1,6}}([.][0-9]{{1,3}})? *({units}) *$') && self.matches('[1-9]')"
        );
        json_schema!({
            "type": "string",
            "maxLength": 24,
            "x-kubernetes-validations": [{"rule": rule, "message": ADVICE}],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::{fuzz, made_of};

    fn read(text: &str) -> Result<u64, String> {
        Rate::try_from(text.to_owned()).map(|rate| rate.bits_per_second)
    }

    #[test]
    fn accepts_rates_as_people_write_them() {
        for text in ["400G", "400Gbps", "400 Gbit/s", "50GB/s", "400 Gb/s", "400gbps", " 0.4T ", "400000M"] {
            assert_eq!(read(text), Ok(400_000_000_000), "{text}");
        }
        assert_eq!(read("1GiB/s"), Ok(8 << 30));
    }

    #[test]
    fn rejects_by_name_what_could_be_bits_or_bytes_or_is_no_rate() {
        for text in ["400", "50GB", "400GBps", "400GBPS", "50gb/s", "400Gi", "400m", "0G", "-1G", "G", ""] {
            assert_eq!(read(text), Err(format!("the rate {text:?} {ADVICE}")));
        }
    }

    #[test]
    fn any_text_is_refused_or_is_a_rate_that_reads_back() {
        let pieces =
            &["0", "4", "400G", "99999999999", ".", "-", "M", "T", "Gi", "B/s", "bps", " ", "é", "inf"];
        fuzz(5000, made_of(pieces), |text| {
            let Ok(rate) = Rate::try_from(text) else { return false };
            let again = read(&String::from(rate)).unwrap();
            assert!(again.abs_diff(rate.bits_per_second) <= rate.bits_per_second >> 50, "{rate:?} {again}");
            true
        });
    }
}
