//! What a job's agents export besides our own metrics, and where they push.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

const ENDPOINT_ADVICE: &str =
    "must be an address such as http://collector:4318, with no user or password in it";

/// Another profiler, whose metrics are exported too.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Compatibility {
    Inspector,
    Mosaic,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Otlp {
    /// An OTLP/HTTP collector, such as http://collector:4318. Each agent pushes its metrics there from inside its
    /// pod, every prometheus.interval. By default nothing is pushed.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 1024))]
    #[schemars(extend("x-kubernetes-validations" = [json!({
        "rule": "self.contains('://') ? self.matches('^ *(?i:https?)://[^/@ ]+(/[^ ]*)? *$') : !self.contains('@')",
        "message": ENDPOINT_ADVICE,
    })]))]
    pub endpoint: String,
    /// Headers for each push, such as X-Scope-OrgID. Whoever can read this profile or the pods can read them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 8))]
    pub headers: BTreeMap<String, String>,
    /// For HTTPS, the authorities to trust, in PEM. The image has none of its own.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 16384))]
    pub ca_bundle: String,
}

impl Otlp {
    /// These become a container's variables, and one that is too long or holds a NUL would keep the pod from starting.
    pub(super) fn problem(&self) -> Option<String> {
        let endpoint = self.endpoint.trim().to_ascii_lowercase();
        let (scheme, rest) = endpoint.split_once("://").unwrap_or(("http", &endpoint));
        let host = rest.split('/').next().unwrap_or_default();
        let is_plain = |text: &str, most: usize| text.len() <= most && !text.contains(char::is_control);
        let is_token = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let is_header =
            |(name, value): (&String, &String)| is_token(name) && name.len() <= 128 && is_plain(value, 2048);

        let (field, advice) = if self.endpoint.is_empty() {
            return None;
        } else if !matches!(scheme, "http" | "https")
            || host.is_empty()
            || host.contains(['@', ' '])
            || !is_plain(rest, 1024)
        {
            ("endpoint", ENDPOINT_ADVICE)
        } else if self.headers.len() > 8 || !self.headers.iter().all(is_header) {
            ("headers", "must be up to 8 HTTP headers, each value one line of up to 2048 bytes")
        } else if self.ca_bundle.len() > 16384 || self.ca_bundle.contains('\0') {
            ("caBundle", "must be up to 16384 bytes of certificates in PEM")
        } else if !self.ca_bundle.is_empty() && !self.ca_bundle.contains("-----BEGIN CERTIFICATE-----") {
            ("caBundle", "must be certificates in PEM as they are, not encoded again in base64")
        } else {
            return None;
        };
        Some(format!("spec.otlp.{field}: {advice}"))
    }
}
