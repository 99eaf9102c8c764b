//! What the agent is told of its job and of its metrics.
//!
//! It comes as variables, since an agent that met a flag that it did not know would never start. None is read from a
//! Secret: whoever may edit a profile could then have any Secret of the namespace sent to an endpoint of their own.

use serde_json::{Value, json};

use crate::names::{JOB_KIND_ANNOTATION, JOB_NAME_ANNOTATION};
use crate::profile::{Run, Spec};

pub(super) fn variables(spec: &Spec, run: &Run, cluster: &str) -> Vec<Value> {
    let annotation = |key| format!("metadata.annotations['{key}']");
    let mut fields = vec![
        ("NCCLSCOPE_NAMESPACE", "metadata.namespace".into()),
        ("NCCLSCOPE_POD_NAME", "metadata.name".into()),
        ("NCCLSCOPE_NODE_NAME", "spec.nodeName".into()),
    ];
    // No container starts with a NUL in a variable.
    if ![&run.kind, &run.name].iter().any(|text| text.contains('\0')) {
        fields.push(("NCCLSCOPE_JOB_KIND", annotation(JOB_KIND_ANNOTATION)));
        fields.push(("NCCLSCOPE_JOB_NAME", annotation(JOB_NAME_ANNOTATION)));
    }

    let Spec { prometheus, otlp, .. } = spec;
    let profilers: Vec<_> = prometheus.compatibility.iter().map(|profiler| format!("{profiler:?}")).collect();
    let mut values = vec![
        ("NCCLSCOPE_CLUSTER", cluster.into()),
        ("NCCLSCOPE_INTERVAL", format!("{}s", prometheus.interval.duration().as_secs().clamp(1, 120))),
        ("NCCLSCOPE_COMPATIBILITY", if profilers.is_empty() { "None".into() } else { profilers.join(",") }),
    ];
    if !otlp.endpoint.is_empty() {
        let escape = |text: &str| text.replace('%', "%25").replace(',', "%2C");
        let headers: Vec<_> =
            otlp.headers.iter().map(|(name, value)| format!("{name}={}", escape(value))).collect();
        values.extend([
            ("OTEL_EXPORTER_OTLP_ENDPOINT", otlp.endpoint.clone()),
            ("OTEL_EXPORTER_OTLP_HEADERS", headers.join(",")),
            ("NCCLSCOPE_OTLP_AUTHORITIES", otlp.ca_bundle.clone()),
        ]);
    }

    let field =
        |(name, path): (_, String)| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    // The kubelet would expand `$(NAME)`.
    let value = |(name, value): (_, String)| json!({"name": name, "value": value.replace('$', "$$")});
    values.retain(|(_, value)| !value.is_empty());
    fields.into_iter().map(field).chain(values.into_iter().map(value)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::fixtures::{gpu_pod, profile};

    fn variable(spec: &Value, job: &str, name: &str) -> Value {
        let pod = gpu_pod("p").owner("Job", job).admitted(spec.clone()).0;
        let variables = pod["spec"]["initContainers"][1]["env"].as_array().unwrap();
        variables.iter().find(|variable| variable["name"] == name).cloned().unwrap_or_default()
    }

    #[test]
    fn the_agent_gets_a_profiles_outputs_as_text() {
        let otlp = json!({"endpoint": "http://c/$(NCCLSCOPE_POD_NAME)", "headers": {"A": "1,b=%", "C": "d"}});
        let spec = json!({"otlp": otlp, "prometheus": {"compatibility": [], "interval": "1m"}});
        let value = |name| variable(&spec, "train", name)["value"].clone();
        assert_eq!(value("OTEL_EXPORTER_OTLP_ENDPOINT"), "http://c/$$(NCCLSCOPE_POD_NAME)");
        assert_eq!(value("OTEL_EXPORTER_OTLP_HEADERS"), "A=1%2Cb=%25,C=d");
        assert_eq!([value("NCCLSCOPE_COMPATIBILITY"), value("NCCLSCOPE_INTERVAL")], ["None", "60s"]);
    }

    #[test]
    fn by_default_it_pushes_nothing_and_no_name_keeps_it_from_starting() {
        let spec = json!({});
        assert_eq!(variable(&spec, "train", "NCCLSCOPE_COMPATIBILITY")["value"], "Inspector");
        assert_eq!(variable(&spec, "train", "OTEL_EXPORTER_OTLP_ENDPOINT"), Value::Null);
        assert_ne!(variable(&spec, "$(a)\n", "NCCLSCOPE_JOB_NAME")["valueFrom"], Value::Null);
        assert_eq!(variable(&spec, "a\0", "NCCLSCOPE_JOB_NAME"), Value::Null);
    }

    #[test]
    fn what_no_agent_could_use_is_a_problem_of_the_profile() {
        for (otlp, field) in [
            (json!({"endpoint": "grpc://c:4317"}), "endpoint"),
            (json!({"endpoint": "https://me:secret@c"}), "endpoint"),
            (json!({"endpoint": "c/\0"}), "endpoint"),
            (json!({"endpoint": "c", "headers": {"a": "b\r\nHost: d"}}), "headers"),
            (json!({"endpoint": "c", "caBundle": "LS0tLS1CRUdJTg=="}), "caBundle"),
        ] {
            let problem = profile("p", json!({"otlp": otlp})).problem().unwrap();
            assert!(problem.starts_with(&format!("spec.otlp.{field}: ")), "{problem}");
        }
        assert_eq!(profile("p", json!({"otlp": {"endpoint": " HTTPS://[fd00::1]:4318/ "}})).problem(), None);
    }
}
