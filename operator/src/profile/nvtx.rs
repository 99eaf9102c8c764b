//! A profile's `nvtx`, which people write both as a switch and as a section.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Written")]
pub struct Nvtx {
    pub enabled: bool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "nvtx must be true, false, or a map such as {enabled: true}")]
enum Written {
    Switch(bool),
    Section {
        #[serde(default)]
        enabled: bool,
    },
}

impl From<Written> for Nvtx {
    fn from((Written::Switch(enabled) | Written::Section { enabled }): Written) -> Self {
        Self { enabled }
    }
}

impl JsonSchema for Nvtx {
    fn schema_name() -> Cow<'static, str> {
        "Nvtx".into()
    }

    /// Only a field with no type can take both forms.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-preserve-unknown-fields": true,
            "properties": {"enabled": {"type": "boolean", "description": "Defaults to false."}},
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::profile::Spec;

    #[test]
    fn both_forms_are_read_and_anything_else_is_explained() {
        let read = |nvtx| Spec::check(&json!({"nvtx": nvtx})).map(|(spec, _)| spec.nvtx.enabled);
        let forms = [json!(true), json!({"enabled": true}), json!(false), json!({}), json!(null)];
        assert_eq!(forms.map(|form| read(form).unwrap()), [true, true, false, false, false]);
        assert!(read(json!("yes")).unwrap_err().to_string().contains("must be true, false, or a map"));
    }
}
