//! How far a profile acts.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// From the boldest to the most cautious.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(try_from = "Value")]
#[value(rename_all = "PascalCase")]
pub enum Mode {
    #[default]
    Active,
    DryRun,
    // To kubectl and Helm, `Off` without quotes is false. Whoever types it is in a hurry.
    #[value(alias = "false")]
    Off,
}

impl TryFrom<Value> for Mode {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value.as_str() {
            Some("Active") => Ok(Self::Active),
            Some("DryRun") => Ok(Self::DryRun),
            _ if value == "Off" || value == false => Ok(Self::Off),
            _ => Err(format!("{value} is not a mode: write Active, DryRun or Off")),
        }
    }
}

impl JsonSchema for Mode {
    fn schema_name() -> Cow<'static, str> {
        "Mode".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-preserve-unknown-fields": true, "enum": ["Active", "DryRun", "Off", false]})
    }
}
