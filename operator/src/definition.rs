//! The CustomResourceDefinitions, made from the Rust types.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::fault::NcclFault;
use crate::probe::NcclProbe;
use crate::profile::NcclProfile;

/// Each with the module that has its types.
fn definitions() -> [(&'static str, Value); 3] {
    let column = |name, kind, path| json!({"name": name, "type": kind, "jsonPath": path});
    let profile_columns = json!([
        column("Ready", "string", r#".status.conditions[?(@.type=="Ready")].status"#),
        column("Jobs", "integer", ".status.totals.jobs"),
        column("Matched", "integer", ".status.pods.matched"),
        column("Reporting", "integer", ".status.pods.reporting"),
        column("Health", "string", ".status.health"),
        column("Findings", "integer", ".status.totals.openFindings"),
        column("Worst Finding", "string", ".status.worstFinding"),
        column("Age", "date", ".metadata.creationTimestamp"),
    ]);
    let probe_columns = json!([
        column("Phase", "string", ".status.phase"),
        column("Reason", "string", r#".status.conditions[?(@.type=="Passed")].reason"#),
        column("Targets", "integer", ".status.totals.targets"),
        column("Tested", "integer", ".status.totals.tested"),
        column("Worst Link", "string", ".status.worstLink"),
        column("Last Run", "date", ".status.finishedAt"),
        column("Age", "date", ".metadata.creationTimestamp"),
    ]);
    let wide = |name, path| json!({"name": name, "type": "string", "jsonPath": path, "priority": 1});
    let fault_columns = json!([
        column("Node", "string", ".spec.node"),
        column("NIC", "string", ".spec.nic"),
        column("Peer", "string", ".spec.peerNode"),
        column("Kind", "string", ".status.kind"),
        column("Cause", "string", ".status.cause"),
        column("State", "string", ".status.state"),
        column("Node State", "string", ".status.nodeState"),
        column("Jobs", "integer", ".status.jobCount"),
        column("GPU-Hours Lost", "number", ".status.lostGPUHours"),
        column("Last Seen", "date", ".status.lastSeenAt"),
        wide("Shared", ".spec.shared"),
        wide("Message", ".status.message"),
    ]);
    [
        ("profile", for_users(definition::<NcclProfile>(profile_columns))),
        ("probe", for_users(definition::<NcclProbe>(probe_columns))),
        ("fault", for_the_operator(definition::<NcclFault>(fault_columns))),
    ]
}

fn definition<K: CustomResourceExt>(columns: Value) -> Value {
    let mut crd = json!(K::crd());
    // Otherwise `helm uninstall` would delete every object of the kind, and the findings in them.
    crd["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    crd["spec"]["versions"][0]["additionalPrinterColumns"] = columns;
    tidy(&mut crd);
    crd
}

fn for_users(mut crd: Value) -> Value {
    let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    schema["properties"]["spec"]["default"] = json!({});
    // kstatus takes an object with no status for done.
    schema["properties"]["status"]["default"] = json!({"observedGeneration": -1});
    schema.as_object_mut().expect("a schema is an object").remove("required");
    crd
}

/// With one writer, an object is stored whole, and so is never seen without its status.
fn for_the_operator(mut crd: Value) -> Value {
    crd["spec"]["versions"][0].as_object_mut().expect("a version is an object").remove("subresources");
    crd
}

/// Removes what would make the API server warn or a GitOps tool see drift, and unwraps comments,
/// since `kubectl explain` wraps them itself.
fn tidy(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Object(fields) => {
            fields.retain(|key, value| match key.as_str() {
                "format" => !value.as_str().is_some_and(|format| format.starts_with("uint")),
                "categories" | "shortNames" => *value != json!([]),
                _ => true,
            });
            if let Some(Value::String(description)) = fields.get_mut("description") {
                *description = description.replace('\n', " ");
            }
            fields.values_mut().for_each(tidy);
        }
        _ => {}
    }
}

/// serde_yaml writes version 1.2, and leaves `Off` bare, which kubectl would read as false.
fn yaml(crd: &Value) -> String {
    serde_yaml::to_string(crd).expect("JSON is YAML").replace(" Off\n", " \"Off\"\n")
}

mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn the_committed_definitions_match_the_types() {
        for (module, crd) in definitions() {
            let yaml = format!("# Generated from operator/src/{module}. Do not edit.\n{}", yaml(&crd));
            for folder in ["crds", "charts/ncclscope/files"] {
                let copy = format!("{folder}/nccl{module}s.yaml");
                let path = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(&copy);
                if std::env::var_os("REGENERATE").is_some() {
                    std::fs::write(&path, &yaml).unwrap();
                }
                assert!(
                    std::fs::read_to_string(&path).is_ok_and(|committed| committed == yaml),
                    "{copy} is out of date. Run: REGENERATE=1 cargo test --workspace --lib definition"
                );
            }
        }
    }

    #[test]
    fn every_field_is_explained() {
        fn check(path: &str, schema: &Value) {
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                let path = format!("{path}.{name}");
                assert!(field["description"].is_string(), "{path} has no description");
                check(&path, field);
                check(&path, &field["items"]);
            }
        }
        for (module, crd) in definitions() {
            check(module, &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]);
        }
    }
}
