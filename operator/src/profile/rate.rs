//! A link's rate as it is written in a spec. The API server's rule is made from the parser's own units.

use std::borrow::Cow;

use ncclscope_model::units::{self, RATE_ADVICE, rate_units};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rate {
    pub bits_per_second: u64,
}

impl TryFrom<String> for Rate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        units::rate(&text).map(|bits_per_second| Self { bits_per_second })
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
        let units = rate_units().map(|(unit, _)| unit).collect::<Vec<_>>().join("|");
        let rule = format!(
            "self.matches('^ *[0-9]{{1,6}}([.][0-9]{{1,3}})? *({units}) *$') && self.matches('[1-9]')"
        );
        json_schema!({
            "type": "string",
            "maxLength": 24,
            "x-kubernetes-validations": [{"rule": rule, "message": RATE_ADVICE}],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ncclscope_fuzz::{fuzz, made_of};

    fn read(text: &str) -> Result<u64, String> {
        Rate::try_from(text.to_owned()).map(|rate| rate.bits_per_second)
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
