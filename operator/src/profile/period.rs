//! A length of time as it is written in a spec, such as `10s` or `1h30m`.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use jiff::SignedDuration;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// What both the API server's `duration()` and our parser read, and read alike.
const PATTERN: &str = "^([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,7}s)?$";

/// A whole number of seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Period(u64);

impl Period {
    pub(crate) const fn seconds(seconds: u64) -> Self {
        Self(seconds)
    }

    pub(crate) fn duration(self) -> Duration {
        Duration::from_secs(self.0)
    }

    /// Makes the API server refuse a period outside these bounds.
    pub(super) fn between(least: &'static str, most: &'static str) -> impl FnMut(&mut Schema) {
        move |schema| {
            let rule = format!(
                "self != '' && self.matches('{PATTERN}') \
                 && duration(self) >= duration('{least}') && duration(self) <= duration('{most}')"
            );
            let message =
                format!("must be from {least} to {most}, in whole hours, minutes and seconds, as in 1m30s");
            schema.insert("x-kubernetes-validations".into(), json!([{"rule": rule, "message": message}]));
        }
    }
}

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse::<SignedDuration>()
            .ok()
            .and_then(|duration| duration.as_secs().try_into().ok())
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a length of time such as 10s or 1h30m"))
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

    #[test]
    fn periods_are_read_as_the_api_server_reads_them() {
        for (text, seconds) in [("0s", 0), ("90s", 90), ("1m30s", 90), ("007m", 420), ("2160h", 7_776_000)] {
            let period = Period::try_from(text.to_owned()).unwrap();
            assert_eq!(period, Period::seconds(seconds), "{text}");
            assert_eq!(Period::try_from(period.to_string()), Ok(period));
        }
        for text in ["", "10", "-5s", "soon"] {
            assert!(Period::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
