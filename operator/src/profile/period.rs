//! A length of time as it is written in a spec, such as `10s` or `1h30m`.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use ncclscope_model::units;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// What both the API server and our parser read, and read alike, once spaces are taken out.
const PATTERN: &str =
    "^([0-9]{1,3}d)?([0-9]{1,5}([.][0-9]{1,2})?h)?([0-9]{1,6}([.][0-9])?m(in)?)?([0-9]{1,7}s(ec)?)?$";
/// The seconds in such a text, in CEL, whose `duration()` knows no days and only the short units.
const SECONDS: &str = "(t.contains('d') ? int(t.split('d')[0]) * 86400 : 0) \
                       + duration('0s' + t.substring(t.indexOf('d') + 1).replace('in', '').replace('ec', '')).getSeconds()";

/// A whole number of seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Period(u64);

impl Period {
    pub const fn seconds(seconds: u64) -> Self {
        Self(seconds)
    }

    pub fn duration(self) -> Duration {
        Duration::from_secs(self.0)
    }

    /// Makes the API server refuse a period outside these bounds.
    pub fn between(least: &'static str, most: &'static str) -> impl FnMut(&mut Schema) {
        move |schema| {
            let [from, to] =
                [least, most].map(|text| units::duration(text).expect("a bound is a period").as_secs());
            let rule = format!(
                "[self.replace(' ', '')].all(t, t != '' && t.matches('{PATTERN}') \
                 && [{SECONDS}].all(s, s >= {from} && s <= {to}))"
            );
            let message = format!("must be from {least} to {most}, with units of d, h, m or s, as in 1m30s");
            schema.insert("x-kubernetes-validations".into(), json!([{"rule": rule, "message": message}]));
        }
    }
}

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let duration =
            units::duration(&text).map_err(|advice| format!("{text:?} is not a length of time: {advice}"))?;
        let is_whole = duration.subsec_nanos() == 0;
        is_whole
            .then_some(Self(duration.as_secs()))
            .ok_or_else(|| format!("{text:?} is not a whole number of seconds"))
    }
}

/// In one unit, which Prometheus reads too.
impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            seconds if seconds % 3600 == 0 => write!(f, "{}h", seconds / 3600),
            seconds if seconds % 60 == 0 => write!(f, "{}m", seconds / 60),
            seconds => write!(f, "{seconds}s"),
        }
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        period.to_string()
    }
}

impl JsonSchema for Period {
    fn schema_name() -> Cow<'static, str> {
        "Period".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "maxLength": 24})
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ncclscope_fuzz::{fuzz, made_of};

    #[test]
    fn periods_are_read_as_the_api_server_reads_them() {
        let ninety = ["90s", "1m30s", "1m 30s", "1.5m", "1 min 30 sec"].map(|text| (text, 90));
        let others = [("0s", 0), ("007m", 420), ("2160h", 7_776_000), ("7d", 604_800), ("1d0.35h", 87_660)];
        for (text, seconds) in ninety.into_iter().chain(others) {
            let period = Period::try_from(text.to_owned()).unwrap();
            assert_eq!(period, Period::seconds(seconds), "{text}");
            assert_eq!(Period::try_from(period.to_string()), Ok(period));
        }
        for text in ["", "10", "-5s", "soon", "500ms", "1m30"] {
            assert!(Period::try_from(text.to_owned()).is_err(), "{text}");
        }
    }

    #[test]
    fn any_text_is_refused_or_is_a_period_that_reads_back_and_fits_a_clock() {
        let pieces = &["0", "15s", "2h", "999999d", "99999999999", ".", "d", "m", "min", "s", " ", "-", "é"];
        fuzz(5000, made_of(pieces), |text| {
            let Ok(period) = Period::try_from(text) else { return false };
            assert_eq!(Period::try_from(period.to_string()), Ok(period));
            assert!(crate::fixtures::at(0).checked_add(period.duration()).is_ok());
            true
        });
    }
}
