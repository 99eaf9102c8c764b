//! Kubernetes' resource quantities, such as `200m` and `128Mi`.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};

/// A quantity as it was written.
#[derive(Clone, Debug, PartialEq, Serialize, derive_more::Display, derive_more::From)]
#[from(&str)]
pub(crate) struct Quantity(String);

impl Quantity {
    /// In cores, bytes or devices. `None` unless Kubernetes would read it as zero or more.
    pub(crate) fn amount(&self) -> Option<f64> {
        let text = self.0.trim();
        let text = text.strip_prefix('+').unwrap_or(text);
        let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let (number, suffix) = text.split_at(digits);
        let number: f64 = number.parse().ok()?;
        let power = |units: [&str; 6]| (1..).zip(units).find(|(_, unit)| *unit == suffix).map(|(n, _)| n);
        if let Some(power) = power(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
            return Some(number * 1024_f64.powi(power));
        }
        let exponent = match suffix {
            "" => 0,
            "m" => -3,
            "u" => -6,
            "n" => -9,
            _ => match power(["k", "M", "G", "T", "P", "E"]) {
                Some(power) => 3 * power,
                None => suffix.strip_prefix(['e', 'E'])?.parse().ok()?,
            },
        };
        // Parsed and not multiplied, so that 0.3 and 300m are the same number.
        format!("{number}e{exponent}").parse().ok()
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(from)? {
            serde_json::Value::String(text) => Ok(Self(text)),
            serde_json::Value::Number(number) => Ok(Self(number.to_string())),
            other => Err(serde::de::Error::custom(format!("{other} is not a quantity such as 200m"))),
        }
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "maxLength": 24,
            "pattern": r"^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGT]i|[mkMGT]|[eE][-+]?[0-9]{1,2})?$",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ncclscope_fuzz::{fuzz, made_of};

    #[test]
    fn quantities_are_read_as_kubernetes_reads_them() {
        let good = [("0", 0.0), ("300m", 0.3), (".3", 0.3), ("1.5Ki", 1536.0), ("2M", 2e6), ("12e3", 12e3)];
        let rare = [("+1", 1.0), (" 2 ", 2.0), ("500u", 5e-4), ("100n", 1e-7), ("1E", 1e18), ("1E+2", 100.0)];
        for (text, amount) in good.into_iter().chain(rare) {
            assert_eq!(Quantity::from(text).amount(), Some(amount), "{text}");
        }
        for text in ["", "Mi", "-1", "1 Gi", "128MB", "1K", "1.2.3", "inf"] {
            assert_eq!(Quantity::from(text).amount(), None, "{text}");
        }
    }

    #[test]
    fn any_text_is_refused_or_is_an_amount_that_reads_back() {
        let pieces =
            &["0", "7", "99999999999", ".", "+", "-", "e", "E", "m", "n", "Ki", "Ei", " ", "é", "NaN"];
        fuzz(5000, made_of(pieces), |text| {
            let Some(amount) = Quantity(text).amount() else { return false };
            assert!(
                amount >= 0.0
                    && (amount.is_infinite() || Quantity(amount.to_string()).amount() == Some(amount))
            );
            true
        });
    }
}
